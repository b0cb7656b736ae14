/*
 * explain.c
 *		Comparing rows with their records, for views, health and timelines.
 *
 * Each function makes the plan that an event would, and reports it instead of writing it.  The
 * row is read as its table's owner, and nothing is locked, so these work on a standby.  No copied
 * value is ever reported.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"

#include "compat.h"
#include "exec/call.h"
#include "exec/result_set.h"
#include "jobs/payload.h"
#include "state/apply/settlement.h"
#include "state/record/field.h"
#include "state/record/record_store.h"
#include "state/row/child_rows.h"
#include "state/row/conflict_store.h"
#include "state/row/plan.h"
#include "text/compare.h"

typedef struct Comparison
{
	const char *key;
	Target row;
	RowRecords records;
	RowPlan plan;

	/* These outlast an error. */
	bool has_row;
	const char *column_being_read;
} Comparison;

static void
compare_row(Target *row, void *arg)
{
	Comparison *comparison = arg;

	target_select_key(row, comparison->key);
	comparison->has_row = target_read(row);
	comparison->records = (RowRecords){row->words.machine};
	plan_row(&comparison->plan);
}

/* Returns the error if the track is broken, or a value does not fit its column. */
static ErrorData *
compare(Comparison *comparison, const Track *track, const char *key, PlanScope scope)
{
	*comparison = (Comparison){key, {.track = track, .table_lock = AccessShareLock}};
	comparison->plan = (RowPlan){.row = &comparison->row,
								 .records = &comparison->records,
								 .scope = scope,
								 .column_being_read = &comparison->column_being_read};
	return target_run(&comparison->row, compare_row, comparison, 0);
}

static bool
is_still_open(const Comparison *comparison, const char *event_id, const char *column)
{
	if (!comparison->row.found && comparison->row.track->on_missing != MISSING_INSERT)
		return false;
	foreach_ptr (const Conflict, conflict, comparison->plan.conflicts)
	{
		/* A conflict outlives its row only if it is what keeps the row from being inserted. */
		if (strcmp(conflict->event_id, event_id) == 0 &&
			strcmp(conflict->column ? conflict->column : "", column) == 0)
			return comparison->row.found || strcmp(conflict->reason, REFUSED_DETAIL) == 0;
	}
	return false;
}

/*
 * sphook.recheck_conflict(track text, key text, event_id text, column_name text) returns whether a
 * listed conflict is still open, and the row's present word.  The application may have ended the
 * conflict itself, by moving or deleting the row.  If the row cannot be read, it stays open.
 */
PG_FUNCTION_INFO_V1(sphook_check_conflict);

Datum
sphook_check_conflict(PG_FUNCTION_ARGS)
{
	const Track *track = track_find(string_argument(fcinfo, 0));
	const char *key = string_argument(fcinfo, 1);
	const char *event_id = string_argument(fcinfo, 2);
	const char *column = string_argument(fcinfo, 3);
	Comparison comparison = {0};
	bool is_open = false;

	/* Whoever may list conflicts can call this, and must not learn the state of other rows. */
	if (track && listed_reason(track, key, event_id, column))
		is_open = compare(&comparison, track, key, SCOPE_STANDING) ||
				  is_still_open(&comparison, event_id, column);
	return result_row(fcinfo, ARGS(arg_bool(is_open), arg_text(comparison.row.word)));
}

static void
put_column(FunctionCallInfo fcinfo, const char *name, const Claim *giver)
{
	result_put(fcinfo, ARGS(arg_text(name), arg_text(NULL), arg_text(NULL),
							arg_text(giver ? giver->event->id : NULL), arg_null(TEXTARRAYOID)));
}

static void
put_state(FunctionCallInfo fcinfo, const Comparison *comparison)
{
	const Claim *giver = comparison->plan.state;
	List *keys = NIL;

	foreach_ptr (const RowKey, key, comparison->records.keys)
		keys = lappend(keys, unconstify(char *, key->key));
	result_put(fcinfo,
			   ARGS(arg_text(NULL), arg_text(comparison->row.word), arg_text(comparison->plan.word),
					arg_text(giver ? giver->event->id : NULL),
					arg_datum(TEXTARRAYOID, PointerGetDatum(strlist_to_textarray(keys)))));
}

static void
put_differences(FunctionCallInfo fcinfo, const Track *track, const char *key)
{
	Comparison comparison;
	const RowPlan *plan = &comparison.plan;
	const Target *row = &comparison.row;

	/* A column that cannot hold its value does not have it. */
	if (compare(&comparison, track, key, SCOPE_REPAIR))
	{
		if (comparison.has_row && comparison.column_being_read &&
			!row_key_load(track->target_id, key)->is_accepted)
			put_column(fcinfo, comparison.column_being_read, NULL);
		return;
	}
	if (!row->found || !keeps_records(row))
		return;
	if ((plan->columns & column_bit(STATE_COLUMN)) && plan->from != UNKNOWN_STATE)
		put_state(fcinfo, &comparison);
	if (row_records_key_of(&comparison.records, track->target_id)->is_accepted)
		return;

	for (int i = FIRST_COPIED_COLUMN; i < FIRST_COPIED_COLUMN + row->layout->ncopied; i++)
		if (plan->columns & column_bit(i))
			put_column(fcinfo, row->layout->columns[i].name,
					   plan->givers[i] ? plan->givers[i] : plan->state);
	foreach_ptr (const ChildPlan, child, plan->children)
		put_column(fcinfo, child->table->rules->name, child->giver);
}

/* sphook.row_differences(track text, key text) */
PG_FUNCTION_INFO_V1(sphook_row_differences);

Datum
sphook_row_differences(PG_FUNCTION_ARGS)
{
	const Track *track = track_find(string_argument(fcinfo, 0));

	InitMaterializedSRF(fcinfo, 0);
	if (track)
		put_differences(fcinfo, track, string_argument(fcinfo, 1));
	return (Datum) 0;
}

/* Any of the source's syncs that follows the object, or NULL. */
static const Track *
sync_of_object(const char *source, const char *object)
{
	const SourceTracks *tracks = tracks_of_source(source);

	for (int i = 0; i < tracks->count; i++)
		if (strings_equal(tracks->tracks[i]->object, object) && tracks->tracks[i]->rules)
			return tracks->tracks[i];
	return NULL;
}

/*
 * sphook.record_data(source text, object text, id text) returns the object as its last event held
 * it.
 */
PG_FUNCTION_INFO_V1(sphook_record_data);

Datum
sphook_record_data(PG_FUNCTION_ARGS)
{
	const Track *sync = sync_of_object(string_argument(fcinfo, 0), string_argument(fcinfo, 1));
	const Machine *machine = sync ? machine_of_sync(sync) : NULL;
	const FieldValue *object = NULL;
	Datum data;

	if (machine)
		object = field_value(
			record_view_whole(record_load(sync->source, sync->records, string_argument(fcinfo, 2)),
							  sync, machine),
			sync->rules->object_slot);
	if (object == NULL || read_payload(object->json, &data))
		PG_RETURN_NULL();
	PG_RETURN_DATUM(data);
}
