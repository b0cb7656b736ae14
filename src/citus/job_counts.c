/*
 * job_counts.c
 *		On Citus, keeping count of each event's unfinished jobs.
 *
 * On one server, sphook.events derives processed_at from the job tables.  Once
 * events are distributed that is impossible, because the view's expressions run
 * on the workers and the job tables stay on the coordinator.  The view then
 * shows event_store.processed_at, and a trigger on sphook.job_queue, which
 * exists only in such a database, keeps that column and open_jobs up to date.
 *
 * Several subscriptions share an event's row, and a duplicate's receipt waits
 * for an update of that row.  The trigger therefore only collects the changes,
 * and they are written just before commit.  A consumer may keep its transaction
 * open for as long as it likes without holding an event's row.  The rows are
 * the last locks that the transaction takes, and are taken in a fixed order.
 *
 * A transaction that holds an event's row for longer, as a replay or a redaction
 * does, first locks the event's jobs.  Runners skip those jobs, and so never reach
 * a commit that would have to wait for the row.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "citus/citus.h"
#include "citus/job_counts.h"
#include "citus/metadata.h"
#include "exec/column_arrays.h"

/* Each row searches the array of ids, so the arrays are kept short. */
#define MAX_EVENTS_PER_UPDATE 256

typedef struct CountChange
{
	const char *source;
	const char *event_id;
	int change;
	SubTransactionId subxact;
} CountChange;

/* The transaction's CountChanges, oldest first, in TopTransactionContext. */
static List *pending_changes = NIL;

static int
compare_events(const ListCell *left, const ListCell *right)
{
	const CountChange *a = lfirst(left);
	const CountChange *b = lfirst(right);
	int by_source = strcmp(a->source, b->source);

	return by_source != 0 ? by_source : strcmp(a->event_id, b->event_id);
}

/* Takes rows of an event's id and a change, and adds each change to that event's count. */
static void
update_events(const char *source, const ColumnArrays *rows)
{
#define NEW_COUNT                                                                                  \
	"open_jobs + ($3::int[])[array_position($1::text[], event_id COLLATE \"default\")]"

	/* IS NOT DISTINCT FROM leaves the planner no index but the primary key. */
	static Statement update = {"UPDATE sphook.event_store SET open_jobs = " NEW_COUNT ","
							   " processed_at = CASE WHEN " NEW_COUNT " <= 0 THEN $4 END"
							   " WHERE event_id = ANY ($1) AND source IS NOT DISTINCT FROM $2"};

	query_run(&update, ARGS(columns_array(rows, 0), arg_text(source), columns_array(rows, 1),
							arg_time(GetCurrentTimestamp())));
}

/* Writes changes that are sorted by event, with one statement for each run of a source's events. */
static void
write_changes(const List *sorted)
{
	ColumnArrays rows = {0};
	int nrows = 0;
	int sum = 0;
	ListCell *cell;

	foreach (cell, sorted)
	{
		const CountChange *item = lfirst(cell);
		const ListCell *next = lnext(sorted, cell);

		sum += item->change;
		if (next && compare_events(cell, next) == 0)
			continue;
		columns_add_row(&rows, ARGS(arg_text(item->event_id), arg_int32(sum)));
		nrows++;
		sum = 0;

		if (next == NULL || nrows == MAX_EVENTS_PER_UPDATE ||
			strcmp(item->source, ((CountChange *) lfirst(next))->source) != 0)
		{
			update_events(item->source, &rows);
			rows = (ColumnArrays){0};
			nrows = 0;
		}
	}
}

/* Callbacks run last to first, so this runs before Citus prepares the workers' transactions. */
static void
job_counts_xact_callback(XactEvent event, void *arg)
{
	List *changes = pending_changes;
	RoleScope scope;

	pending_changes = NIL;
	if (changes == NIL || (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE))
		return;

	list_sort(changes, compare_events);
	PushActiveSnapshot(GetTransactionSnapshot());
	if (LockTimeout > 0)
		send_lock_timeout_to_workers();
	owner_begin(&scope);
	write_changes(changes);
	owner_end(&scope);
	PopActiveSnapshot();
}

/* An aborted subtransaction's changes, and those of its children, are the end of the list. */
static void
job_counts_subxact_callback(SubXactEvent event, SubTransactionId subxact, SubTransactionId parent,
							void *arg)
{
	while (event == SUBXACT_EVENT_ABORT_SUB && pending_changes != NIL &&
		   ((CountChange *) llast(pending_changes))->subxact >= subxact)
		pending_changes = list_delete_last(pending_changes);
}

void
lock_counted_jobs(const char *source, const char *event_id)
{
	static Statement lock = {"SELECT FROM sphook.job_queue WHERE event_id = $1 AND source = $2"
							 " ORDER BY job_id FOR UPDATE"};

	if (is_citus_table(get_relname_relid("event_store", get_namespace_oid("sphook", false))))
		query_run(&lock, ARGS(arg_text(event_id), arg_text(source)));
}

PG_FUNCTION_INFO_V1(sphook_count_job);

/* The trigger that fires after each insert into sphook.job_queue, and after each delete. */
Datum
sphook_count_job(PG_FUNCTION_ARGS)
{
	static bool registered = false;
	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	TupleDesc columns;
	MemoryContext caller;
	CountChange *item;

	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not called as a trigger");
	if (!registered)
	{
		RegisterXactCallback(job_counts_xact_callback, NULL);
		RegisterSubXactCallback(job_counts_subxact_callback, NULL);
		registered = true;
	}

	columns = RelationGetDescr(trigger->tg_relation);
	caller = MemoryContextSwitchTo(TopTransactionContext);
	item = palloc(sizeof(CountChange));
	item->source = SPI_getvalue(trigger->tg_trigtuple, columns, SPI_fnumber(columns, "source"));
	item->event_id = SPI_getvalue(trigger->tg_trigtuple, columns, SPI_fnumber(columns, "event_id"));
	item->change = TRIGGER_FIRED_BY_INSERT(trigger->tg_event) ? 1 : -1;
	item->subxact = GetCurrentSubTransactionId();
	if (item->event_id)
		pending_changes = lappend(pending_changes, item);
	MemoryContextSwitchTo(caller);

	/* Even a job that has no event must commit together with what its handler wrote to shards. */
	force_two_phase_commit();
	return PointerGetDatum(NULL);
}
