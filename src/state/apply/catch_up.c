/*
 * catch_up.c
 *		Bringing a sync's rows up to date from the records that its source already has.
 *
 * Registering a sync applies the first records at once, which for most sources is all of them.
 * Jobs that have no event apply the rest, a batch each, and sphook.sync_progress says where
 * they have got to.  A record that cannot be applied now is left to a job of its own.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/memutils.h"

#include "compat.h"
#include "exec/call.h"
#include "jobs/enqueue.h"
#include "state/apply/rekey.h"
#include "state/apply/stored_record.h"
#include "state/record/record_store.h"
#include "state/record/transfer.h"
#include "text/pattern.h"

#define RECORDS_AT_REGISTRATION 1000

/* Past 64 subtransactions that write, every other session's visibility checks slow down. */
#define RECORDS_PER_JOB 50

/* How long one record may wait for its row.  After a batch's first failure, it is shorter. */
#define RECORD_TIMEOUT_MS 1000
#define SHORT_TIMEOUT_MS 20

/* A batch ends at this many failures, which bounds its time if every row is locked. */
#define MAX_FAILURES 50

static OwnTable progress = {"sync_progress", "track, after_id", "track"};

/* Returns false if the record had to be left to a job. */
static bool
apply_record(const Track *sync, const char *record_id, int timeout_ms)
{
	const RecordAttempt *attempt = apply_stored_record(sync, record_id, false, timeout_ms);
	const RecordLink *link;

	if (!attempt->has_failed)
		return true;
	link = record_find_link(record_load(sync->source, sync->records, record_id), sync);
	enqueue_record_job(sync, record_id, link ? link->key : NULL, attempt->why_waiting,
					   attempt->sqlerrcode);
	return false;
}

static List *
next_record_ids(const Track *sync, const char *after, int count)
{
	static Statement select = {
		"SELECT id FROM sphook.record_store"
		" WHERE source = $1 AND object = $2 AND id > $3 AND event_id IS NOT NULL"
		" ORDER BY id LIMIT $4",
		.generic = true, .index_order = true};
	List *ids = NIL;
	RoleScope scope;
	uint64 found;

	owner_begin(&scope);
	found = query_read_latest(&select, ARGS(arg_text(sync->source), arg_text(sync->records),
											arg_text(after), arg_int64(count)));
	for (uint64 i = 0; i < found; i++)
		ids = lappend(ids, result_string(SPI_tuptable, i, 0));
	owner_end(&scope);
	return ids;
}

static void
leave_to_next_job(const Track *sync, const char *after)
{
	(void) own_table_delete(&progress, ARGS(arg_text(sync->name)));
	own_table_insert(&progress, ARGS(arg_text(sync->name), arg_text(after)));
	(void) enqueue_transition(sync->name, &(JobSubject){sync->source}, end_of_waiting(sync), NULL,
							  0);
}

static void
apply_batch(const Track *sync, const char *after, int count)
{
	MemoryContext batch =
		AllocSetContextCreate(CurrentMemoryContext, "sphook catch-up", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(batch);
	List *ids = next_record_ids(sync, after, count);
	MemoryContext one = AllocSetContextCreate(batch, "sphook record", ALLOCSET_DEFAULT_SIZES);
	int failures = 0;
	int done = 0;

	MemoryContextSwitchTo(one);
	for (; done < list_length(ids) && failures < MAX_FAILURES; done++)
	{
		failures += !apply_record(sync, list_nth(ids, done),
								  failures > 0 ? SHORT_TIMEOUT_MS : RECORD_TIMEOUT_MS);
		MemoryContextReset(one);
	}
	if (done == count || done < list_length(ids))
		leave_to_next_job(sync, list_nth(ids, done - 1));
	else
		(void) own_table_delete(&progress, ARGS(arg_text(sync->name)));
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(batch);
}

void
catch_up_further(const Track *sync)
{
	const Arg *row = own_table_fetch(&progress, ARGS(arg_text(sync->name)));

	if (row && sync->rules)
		apply_batch(sync, string_of_arg(row[1]), RECORDS_PER_JOB);
}

const char *
retry_record(const Track *track, const char *record_id, int timeout_ms, int *sqlerrcode)
{
	const RecordAttempt *attempt = apply_stored_record(track, record_id, true, timeout_ms);

	if (!attempt->has_failed)
		follow_transfers(&attempt->settlement, timeout_ms);
	*sqlerrcode = attempt->sqlerrcode;

	/* Only a transfer gives a record a new row to wait for.  Any other may have been deleted. */
	return attempt->has_failed || has_transfers(track) ? attempt->why_waiting : NULL;
}

/* sphook.catch_up(sync text, missed_events text[]) */
PG_FUNCTION_INFO_V1(sphook_catch_up);

Datum
sphook_catch_up(PG_FUNCTION_ARGS)
{
	const Track *sync = track_get(required_argument(fcinfo, 0, "sync"));
	List *missed = patterns_from_array(PG_GETARG_DATUM(1));

	lock_source_for_registration(sync->source);
	foreach_ptr (const char, event_id, missed)
		(void) enqueue_transition(sync->name, &(JobSubject){sync->source, event_id},
								  end_of_waiting(sync), NULL, 0);
	if (missed != NIL)
		leave_to_next_job(sync, "");
	else
		apply_batch(sync, "", RECORDS_AT_REGISTRATION);
	PG_RETURN_VOID();
}
