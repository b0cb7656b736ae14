/*
 * unused.c
 *		Events that a track covers and could not use.
 *
 * An authentic event must never go unused without a trace.  sphook.unused_event
 * has at most one row for each event and track, written in the transaction that
 * applied the event.  Health, the metrics and the report count those rows.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "compat.h"
#include "state/apply/unused.h"
#include "store/own_table.h"

void
record_unused_event(const Track *track, const char *event_id, UnusedReason reason,
					const char *detail)
{
	static const char *const reasons[] = {[UNUSED_UNTRUSTED] = "untrusted",
										  [UNUSED_WRONG_MODE] = "wrong_mode",
										  [UNUSED_UNREADABLE_BODY] = "unreadable_body",
										  [UNUSED_MISSING_KEY] = "missing_key",
										  [UNUSED_UNKNOWN_STATE] = "unknown_state",
										  [UNUSED_REFUSED] = "refused"};
	static OwnTable unused = {"unused_event", "event_id, source, track, at, reason, detail"};

	Assert(reason > UNUSED_FILTERED);
	(void) own_table_insert_new(&unused,
								ARGS(arg_text(event_id), arg_text(track->source),
									 arg_text(track->name), arg_time(GetCurrentTimestamp()),
									 arg_text(reasons[reason]), arg_text(detail)));
}

void
forget_unused_event(const char *source, const char *event_id)
{
	static OwnTable by_event = {"unused_event", "event_id, source, track", "event_id, source"};
	static OwnTable by_track = {"unused_event", "event_id, source, track",
								"event_id, source, track"};
	List *rows = own_table_fetch_all(&by_event, ARGS(arg_text(event_id), arg_text(source)));

	foreach_ptr (const Arg, row, rows)
		(void) own_table_delete(&by_track, row, 3);
}
