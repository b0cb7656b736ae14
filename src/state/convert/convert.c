/*
 * convert.c
 *		The parts of the conversion that look at the application's tables.
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/builtins.h"

#include "compat.h"
#include "exec/call.h"
#include "exec/result_set.h"
#include "state/apply/settlement.h"
#include "state/convert/convert.h"
#include "state/row/key_links.h"
#include "state/row/plan.h"
#include "state/table/target_keys.h"
#include "store/own_table.h"

bool
conversion_begin(Target *row, const char *name)
{
	const Track *track = track_get(name);

	*row = (Target){.track = track, .table_lock = AccessShareLock};
	if (track->rules == NULL)
		return false;
	(void) target_open(row, 0);
	if (!row->is_open && (track->machine || track->object))
		row->words =
			(StateWords){machine_find_for_column(track->machine, InvalidOid), track->words};
	return row->words.machine != NULL;
}

const char *
converted_key(const Target *opened, const char *key)
{
	Target row = *opened;

	return row.is_open && target_takes_key(&row, key, 0) ? row.key : key;
}

void
link_converted_record(RowKey *key, const Target *row, Record *record)
{
	RowRecords records = {row->words.machine, list_make1(record)};

	(void) row_records_link(&records, key, row->track, record, true);
	foreach_ptr (KeyLink, link, key->links)
		if (strcmp(link->record_id, record->id) == 0)
			link->is_shown = key->given.stamp > 0;
}

/* sphook.converted_key(track text, key text) */
PG_FUNCTION_INFO_V1(sphook_converted_key);

Datum
sphook_converted_key(PG_FUNCTION_ARGS)
{
	const char *key = string_argument(fcinfo, 1);
	Target row;

	if (conversion_begin(&row, string_argument(fcinfo, 0)))
		key = converted_key(&row, key);
	PG_RETURN_TEXT_P(cstring_to_text(key));
}

static void
list_key(Target *row, void *arg)
{
	static OwnTable keys = {"key_in_update", "target_id, identity, key"};
	const char *identity = target_identity(row);

	if (row->key)
		own_table_insert(&keys, ARGS(arg_int64(row->track->target_id),
									 arg_text(identity ? identity : row->key), arg_text(row->key)));
}

static void
scan_keys(Target *row, void *arg)
{
	target_scan(row, NIL, list_key, NULL);
}

/* Runs work on a track's table, unless the track is broken. */
static void
run_on_table(const char *track, void (*work)(Target *row, void *arg))
{
	Target row;
	ErrorData *error;

	if (conversion_begin(&row, track) && row.is_open &&
		(error = target_run(&row, work, NULL, 0)) != NULL)
		ReThrowError(error);
}

/* sphook.list_keys(track text) puts each row's primary key and key into sphook.key_in_update. */
PG_FUNCTION_INFO_V1(sphook_list_keys);

Datum
sphook_list_keys(PG_FUNCTION_ARGS)
{
	run_on_table(string_argument(fcinfo, 0), scan_keys);
	PG_RETURN_VOID();
}

static void
keep_state(Target *row, void *arg)
{
	const char *state = state_name(row->words.machine, state_of_word(&row->words, row->word));
	RowKey *key = row->key && state ? row_key_load(row->track->target_id, row->key) : NULL;

	if (key == NULL || key->given.state)
		return;
	key->given = (Given){1, .state = state, .seen = state};
	(void) row_key_save(key);
}

static void
scan_states(Target *row, void *arg)
{
	if (keeps_records(row))
		target_scan(row, NIL, keep_state, NULL);
}

/*
 * sphook.convert_states(track text) puts the states of a plain track's rows down to events that
 * have gone.  Earlier releases remembered most such rows only by the state in the row.
 */
PG_FUNCTION_INFO_V1(sphook_convert_states);

Datum
sphook_convert_states(PG_FUNCTION_ARGS)
{
	run_on_table(string_argument(fcinfo, 0), scan_states);
	PG_RETURN_VOID();
}

static void
put_conflicts(Target *row, void *arg)
{
	FunctionCallInfo fcinfo = arg;
	const char *column;
	RowPlan plan = {row, &(RowRecords){row->words.machine}, SCOPE_STANDING,
					.column_being_read = &column};

	target_select_key(row, string_argument(fcinfo, 1));
	if (!target_read(row))
		return;
	plan_row(&plan);
	foreach_ptr (const Conflict, conflict, plan.conflicts)
		if (!conflict->is_repeated)
			result_put(fcinfo, ARGS(arg_text(conflict->event_id),
									arg_text(conflict->column ? conflict->column : ""),
									arg_text(conflict->word), arg_text(conflict->reason)));
}

/*
 * sphook.converted_conflicts(track text, key text) returns the conflicts that follow from a row's
 * converted records, or none if the row cannot be read.
 */
PG_FUNCTION_INFO_V1(sphook_converted_conflicts);

Datum
sphook_converted_conflicts(PG_FUNCTION_ARGS)
{
	Target row;

	InitMaterializedSRF(fcinfo, 0);
	if (conversion_begin(&row, string_argument(fcinfo, 0)) && row.is_open)
		(void) target_run(&row, put_conflicts, fcinfo, 0);
	return (Datum) 0;
}
