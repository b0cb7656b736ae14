/*
 * column_figures.c
 *		How often a sync's events have had each column's path, for health.
 *
 * The figures are worked out from a sample of stored events when they are asked for, so a
 * receipt does no work for them.  Nothing is locked or written, and no value is reported.
 */
#include "postgres.h"

#include "funcapi.h"

#include "compat.h"
#include "exec/call.h"
#include "exec/result_set.h"
#include "state/apply/settlement.h"
#include "state/record/event_body.h"
#include "state/record/field.h"
#include "state/record/field_gaps.h"
#include "state/record/record_store.h"
#include "state/track/child_rules.h"
#include "state/track/gaps.h"

typedef struct SlotFigures
{
	int64 present;
	int64 absent;
	int64 kept; /* of the absent, those whose record still gives an older event's value */
} SlotFigures;

static bool
keeps_older_value(RecordView *view, int slot)
{
	List *carriers = field_carriers(view, slot);
	List *giving = giving_claims(carriers, slot);
	bool has_absent = false;

	foreach_ptr (const Claim, carrier, carriers)
		has_absent |= claim_has_gap(carrier, slot, MARK_ABSENT);
	foreach_ptr (const Claim, claim, has_absent ? giving : NIL)
	{
		const Extract *extract =
			event_extract(view->record, view->track, claim->part->part, claim->event);

		if (!claim_has_gap(claim, slot, MARK_ABSENT) && (!extract || hash_of_value(extract, slot)))
			return true;
	}
	return false;
}

static void
count_extract(SlotFigures *figures, const Track *sync, const Extract *extract)
{
	const Rules *rules = sync->rules;
	const Machine *machine = rules->api_version_path == NO_PATH ? NULL : machine_of_sync(sync);
	RecordView *view = NULL;

	for (int slot = 0; slot < list_length(rules->slots); slot++)
	{
		Presence presence =
			slot_is_written(rules, slot) ? path_presence(rules, extract, slot) : PATH_UNTOLD;

		figures[slot].present += presence == PATH_PRESENT;
		figures[slot].absent += presence == PATH_ABSENT;
		if (presence != PATH_ABSENT || machine == NULL)
			continue;
		if (view == NULL)
			view = record_view(record_load(sync->source, sync->records, extract->record_id), sync,
							   machine, NIL);
		figures[slot].kept += keeps_older_value(view, slot);
	}
}

static void
put_figures(FunctionCallInfo fcinfo, const char *schema, const char *table, const char *column,
			const SlotFigures *figures)
{
	result_put(fcinfo, ARGS(arg_text(schema), arg_text(table), arg_text(column),
							arg_int64(figures->present), arg_int64(figures->absent),
							arg_int64(figures->kept)));
}

/* sphook.column_figures(sync text, event_id text) */
PG_FUNCTION_INFO_V1(sphook_column_figures);

Datum
sphook_column_figures(PG_FUNCTION_ARGS)
{
	const Track *sync = track_find(string_argument(fcinfo, 0));
	SlotFigures *figures;

	InitMaterializedSRF(fcinfo, 0);
	if (sync == NULL || sync->rules == NULL || !copies_values(sync->rules))
		return (Datum) 0;
	figures = palloc0(list_length(sync->rules->slots) * sizeof(SlotFigures));
	foreach_ptr (const Extract, extract, read_stored_event(sync, string_argument(fcinfo, 1)))
		if (extract->unused == UNUSED_NONE)
			count_extract(figures, sync, extract);

	for (int slot = 0; slot < sync->rules->ncopied; slot++)
		put_figures(fcinfo, sync->target_schema, sync->target_table,
					slot_at(sync->rules, slot)->column, &figures[slot]);
	foreach_ptr (const ChildRules, child, sync->rules->children)
		for (int i = 0; i < child->ncolumns; i++)
			put_figures(fcinfo, child->schema, child->table,
						i == CHILD_KEY ? NULL : child->columns[i], &figures[child->slot + i]);
	return (Datum) 0;
}
