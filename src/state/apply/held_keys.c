/*
 * held_keys.c
 *		Applying held records whose rows the application has inserted, or given their keys.
 *
 * A sync that writes a key applies that key's records itself.  Nothing tells sphook of the
 * application's own writes, so the waiting keys are looked for in the table, many in a statement.
 * That writes nothing unless a row is found.
 *
 * A key that cannot be applied is left to a job, so that its error is shown and retried.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/timestamp.h"

#include "cache/config_cache.h"
#include "compat.h"
#include "exec/call.h"
#include "jobs/enqueue.h"
#include "state/apply/held_keys.h"
#include "state/apply/settlement.h"
#include "state/record/record_store.h"
#include "state/table/target_keys.h"
#include "store/event_store.h"

#define KEYS_PER_STATEMENT 1000

/* The work on one key. */
typedef struct Arrived
{
	const char *key;
	Following following;
	const RowOutcome *outcome;
} Arrived;

/* The name of one track for each target_id that has a track which holds, in their order. */
static void *
load_holding_tracks(const char *name)
{
	static Statement select = {"SELECT min(name) FROM sphook.track_config"
							   " WHERE on_missing = 'hold' GROUP BY target_id ORDER BY target_id"};
	List **names = palloc0(sizeof(List *));
	uint64 count = query_read_latest(&select, NO_ARGS);

	for (uint64 i = 0; i < count; i++)
		*names = lappend(*names, result_string(SPI_tuptable, i, 0));
	return names;
}

const Track *
next_holding_track(int64 after_target_id)
{
	static ConfigCache holding = {load_holding_tracks, CONFIG_ANYTHING};

	foreach_ptr (const char, name, *(List **) config_lookup(&holding, "all"))
	{
		const Track *track = track_find(name);

		if (track && track->target_id > after_target_id)
			return track;
	}
	return NULL;
}

static void
keep_existing(Target *row, void *keys)
{
	*(List **) keys = target_existing_keys(row, *(List **) keys);
}

bool
find_existing_keys(const Track *track, List **keys, int timeout_ms)
{
	Target row = {.track = track, .table_lock = AccessShareLock, .no_wait = true};

	return *keys == NIL || target_run(&row, keep_existing, keys, timeout_ms) == NULL;
}

/* Returns the next keys, and sets *last to the time since which the last of them has waited. */
static List *
next_waiting_keys(const Track *track, const HeldScan *scan, int64 count, TimestampTz *last)
{
	static Statement select = {
		"SELECT key, waiting_since FROM sphook.row_store"
		" WHERE target_id = $1 AND waiting_since >= $2 AND waiting_since < $3"
		" ORDER BY waiting_since DESC FETCH FIRST ($4) ROWS WITH TIES",
		.generic = true, .index_order = true};
	List *keys = NIL;
	RoleScope scope;
	uint64 found;

	owner_begin(&scope);
	found = query_read_latest(&select, ARGS(arg_int64(track->target_id), arg_time(scan->since),
											arg_time(scan->before ? scan->before : DT_NOEND),
											arg_int64(count)));
	for (uint64 i = 0; i < found; i++)
	{
		keys = lappend(keys, result_string(SPI_tuptable, i, 0));
		*last = DatumGetTimestampTz(result_value(SPI_tuptable, i, 1));
	}
	owner_end(&scope);
	return keys;
}

/* The work for target_run(). */
static void
follow_key(Target *row, void *arg)
{
	Arrived *arrived = arg;

	arrived->following =
		(Following){.scope = SCOPE_CHANGES, .keeps_records = true, .must_lock = true};
	arrived->outcome = follow_records(&arrived->following, row, arrived->key, NULL, false);
}

/* The event's timeline would otherwise end with its being deferred. */
static void
log_applied(const RowOutcome *outcome)
{
	static OwnTable log = {"transition_log",
						   "at, source, event_id, track, cause, transition, from_state, to_state"};
	const Track *track = outcome->row->track;

	own_table_insert(&log, ARGS(arg_time(GetCurrentTimestamp()), arg_text(track->source),
								arg_text(outcome->event_id), arg_text(track->name),
								arg_text("retry"), arg_text("applied"),
								arg_text(outcome->change.from_word), arg_text(outcome->row->word)));
}

/* A job needs its event's content.  Without that, only the next scan tries again. */
static void
leave_to_job(const Target *row, const char *key, const char *record_id, const char *why,
			 int sqlerrcode)
{
	const Track *track = row->track;
	const Claim *leader = record_view(record_load(track->source, track->records, record_id), track,
									  row->words.machine, NIL)
							  ->leader;
	EventRecord event;

	if (leader && event_store_fetch(track->source, leader->event->id, &event) && event.body)
		(void) enqueue_transition(track->name, &(JobSubject){track->source, event.event_id, key},
								  end_of_waiting(track), why, sqlerrcode);
}

/* Returns whether the key's records have been given to its row. */
static bool
apply_key(int64 target_id, const char *key, int timeout_ms)
{
	/* One track's pass leads to those of the key's other tracks. */
	foreach_ptr (const KeyLink, link, row_key_load(target_id, key)->links)
	{
		Target row = {
			.track = track_find(link->track), .table_lock = RowExclusiveLock, .no_wait = true};
		Arrived arrived = {key};
		ErrorData *error;

		if (row.track == NULL || row.track->target_id != target_id || row.track->rules == NULL)
			continue;
		if ((error = target_run(&row, follow_key, &arrived, timeout_ms)) != NULL)
		{
			if (row.words.machine)
				leave_to_job(&row, key, link->record_id, error->message, error->sqlerrcode);
			return false;
		}
		enqueue_outcome_jobs(arrived.following.outcomes, NULL);
		if (arrived.outcome->change.has_changed && arrived.outcome->event_id)
			log_applied(arrived.outcome);
		return arrived.outcome->woken != NIL;
	}
	return false;
}

static int
time_left_ms(TimestampTz deadline)
{
	return (int) TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline);
}

/* Those of the keys whose rows exist, or NIL if the table cannot be read now. */
static List *
arrived_keys(const Track *track, List *keys, int timeout_ms)
{
	Target row = {.track = track, .table_lock = AccessShareLock, .no_wait = true};
	ErrorData *error = keys ? target_run(&row, keep_existing, &keys, timeout_ms) : NULL;
	List *fitting = NIL;

	if (error == NULL || ERRCODE_TO_CATEGORY(error->sqlerrcode) != ERRCODE_DATA_EXCEPTION)
		return error ? NIL : keys;

	/* If the key column's type has changed, a key that no longer fits must not stop the rest. */
	foreach_ptr (char, key, keys)
		if (target_takes_key(&row, key, timeout_ms))
			fitting = lappend(fitting, key);
	return find_existing_keys(track, &fitting, timeout_ms) ? fitting : NIL;
}

bool
apply_held_keys(const Track *track, HeldScan *scan, int max_rows, TimestampTz deadline)
{
	int64 wanted = Min(scan->limit - scan->seen, KEYS_PER_STATEMENT);
	TimestampTz last = 0;
	List *keys = next_waiting_keys(track, scan, wanted, &last);
	int count = list_length(keys);
	int applied = 0;

	foreach_ptr (const char, key, arrived_keys(track, keys, Max(time_left_ms(deadline), 1)))
	{
		int timeout_ms = time_left_ms(deadline);

		/* The keys that have been applied wait no longer, so reading the batch again gets on. */
		if (applied > 0 && (applied == max_rows || timeout_ms == 0))
			return true;
		if (timeout_ms > 0 && apply_key(track->target_id, key, timeout_ms))
		{
			applied++;
			scan->applied++;
		}
	}
	scan->before = last;
	scan->seen += count;
	return count >= wanted && scan->seen < scan->limit;
}

/* sphook.defer_held_key(track text, target_id bigint, key text) */
PG_FUNCTION_INFO_V1(sphook_defer_held_key);

Datum
sphook_defer_held_key(PG_FUNCTION_ARGS)
{
	Target row = {.track = track_get(string_argument(fcinfo, 0)), .table_lock = AccessShareLock};
	const RowKey *key = row_key_load(PG_GETARG_INT64(1), string_argument(fcinfo, 2));
	ErrorData *error = target_open(&row, 0);

	if (error)
		ReThrowError(error);
	foreach_ptr (KeyLink, link, key->links)
		if (strcmp(link->track, row.track->name) == 0)
			leave_to_job(&row, key->key, link->record_id, NULL, 0);
	PG_RETURN_VOID();
}
