/*
 * stored_record.c
 *		Applying a record as it is stored, when no event has come.
 *
 * The job for a record that must wait names the record, and none of its events.  Those may have
 * been pruned or erased, and applying an old one again could queue work that is no longer due.
 */
#include "postgres.h"

#include "jobs/enqueue.h"
#include "jobs/failure_codes.h"
#include "state/apply/stored_record.h"
#include "state/apply/transition.h"

RecordAttempt *
apply_stored_record(const Track *track, const char *record_id, bool no_wait, int timeout_ms)
{
	RecordAttempt *attempt = palloc0(sizeof(RecordAttempt));
	Settlement *settlement = &attempt->settlement;
	ErrorData *error;

	*settlement =
		(Settlement){.row = {.track = track, .table_lock = RowExclusiveLock, .no_wait = no_wait},
					 .record_id = record_id,
					 .incoming = {.track = track}};
	error = run_settlement(settlement, timeout_ms);
	attempt->has_failed = error != NULL;
	if (error)
		attempt->why_waiting = describe_settlement_error(settlement, error, &attempt->sqlerrcode);
	else if (settlement->outcome && !settlement->outcome->row->found &&
			 track->on_missing == MISSING_WAIT)
	{
		attempt->why_waiting = NO_ROW_DETAIL;
		attempt->sqlerrcode = ERRCODE_NO_ROW;
	}
	return attempt;
}

void
enqueue_record_job(const Track *track, const char *record_id, const char *key,
				   const char *why_waiting, int sqlerrcode)
{
	JobSubject subject = {track->source, .key = key ? key : record_id, .record_id = record_id};

	(void) enqueue_transition(track->name, &subject, end_of_waiting(track), why_waiting,
							  sqlerrcode);
}
