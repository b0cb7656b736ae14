/*
 * inspect.c
 *		Looking at applications' tables, for views and configuration functions.
 *
 * Even a SELECT can run code that the table's owner wrote (a cast, an index
 * expression, a policy).  So SQL that runs as the extension's owner never reads
 * an application's table itself: it calls these functions, which read as the
 * table's owner.
 *
 * Nothing here changes or locks a row of the application.  Only sphook.held_states() takes a table
 * lock stronger than AccessShareLock.
 */
#include "postgres.h"

#include "catalog/objectaddress.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "exec/call.h"
#include "exec/result_set.h"
#include "jobs/subscription.h"
#include "state/row/row_jobs.h"
#include "state/table/child_table.h"
#include "state/table/target_sql.h"
#include "text/compare.h"

/*
 * Raises an error if the key column's type has no equality operator.  The SQL
 * that this builds is discarded.
 */
static void
check_key_type(Target *row, void *arg)
{
	append_equality(makeStringInfo(), &row->layout->columns[KEY_COLUMN], 1);
}

/*
 * Opens a track's table, runs work as the table's owner, and returns the error,
 * if any.  If work is NULL, this only checks the track against the catalog and
 * takes no lock, so that a migration cannot block the caller.
 */
static ErrorData *
inspect(Target *row, const char *track, void (*work)(Target *row, void *arg), void *arg)
{
	*row = (Target){.track = track_get(track), .table_lock = work ? AccessShareLock : NoLock};
	return target_run(row, work ? work : check_key_type, arg, 0);
}

/* sphook.track_states(track text) returns the words of the track's state column. */
PG_FUNCTION_INFO_V1(sphook_track_states);

Datum
sphook_track_states(PG_FUNCTION_ARGS)
{
	Target row;
	ErrorData *error = inspect(&row, required_argument(fcinfo, 0, "track"), NULL, NULL);

	if (error)
		ReThrowError(error);
	PG_RETURN_POINTER(strlist_to_textarray(row.track->state_column ? list_words(&row.words) : NIL));
}

/* A problem with the key column or a child table is raised, and one with the condition is set. */
static void
find_problem(Target *row, void *arg)
{
	const char **problem = arg;

	check_key_type(row, NULL);
	if ((*problem = target_condition_problem(row)) == NULL)
		foreach_ptr (const ChildRules, child, row->track->rules->children)
			append_equality(makeStringInfo(), &child_table_open(row, child)->parent_column, 1);
}

/* sphook.track_problem(track text) says why the track cannot work, or returns NULL if it can. */
PG_FUNCTION_INFO_V1(sphook_track_problem);

Datum
sphook_track_problem(PG_FUNCTION_ARGS)
{
	Target row = {.track = track_find(string_argument(fcinfo, 0)), .table_lock = NoLock};
	const char *problem = NULL;
	ErrorData *error = row.track ? target_run(&row, find_problem, &problem, 0) : NULL;

	if (error == NULL && problem == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(error ? error->message : problem));
}

/*
 * sphook.track_paths(track text) returns each path that the track reads, with
 * the column's name if the value is only copied.  A column that needs no path
 * is returned with a NULL one.
 */
PG_FUNCTION_INFO_V1(sphook_track_paths);

Datum
sphook_track_paths(PG_FUNCTION_ARGS)
{
	const Track *track = track_get(required_argument(fcinfo, 0, "track"));

	track_require_rules(track);
	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr (const PathUse, use, track->rules->paths.uses)
		if (!strings_equal(use->column, ""))
			result_put(fcinfo, ARGS(arg_text(use->path), arg_text(use->column)));
	return (Datum) 0;
}

/*
 * Raises an error unless the word is valid for the state column's type, and
 * passes each CHECK constraint that names only that column.
 */
static void
check_word_fits(Target *row, void *word)
{
	static Statement select_checks = {
		"SELECT conname, pg_catalog.pg_get_expr(conbin, conrelid) FROM pg_catalog.pg_constraint"
		" WHERE conrelid OPERATOR(pg_catalog.=) $1 AND contype OPERATOR(pg_catalog.=) 'c'"
		" AND conkey OPERATOR(pg_catalog.=) ARRAY[$2]"};
	const Column *column = &row->layout->columns[STATE_COLUMN];
	SPITupleTable *checks;
	Oid type = column->type;
	Oid input;
	Oid parameter;
	Datum value;

	getTypeInputInfo(type, &input, &parameter);
	value = OidInputFunctionCall(input, word, parameter, column->typmod);

	query_run(&select_checks, ARGS(arg_datum(OIDOID, ObjectIdGetDatum(row->layout->relid)),
								   arg_datum(INT2OID, Int16GetDatum(column->number))));
	checks = SPI_tuptable;
	for (uint64 i = 0; i < checks->numvals; i++)
	{
		MemoryContext caller = CurrentMemoryContext;
		const char *sql = psprintf("SELECT FROM (SELECT $1) t(%s) WHERE NOT (%s)",
								   quote_identifier(column->name), result_string(checks, i, 1));

		if (SPI_execute_with_args(sql, 1, &type, &value, NULL, false, 0) != SPI_OK_SELECT)
			elog(ERROR, "could not run \"%s\"", sql);
		MemoryContextSwitchTo(caller);
		if (SPI_processed > 0)
			ereport(ERROR,
					(errcode(ERRCODE_CHECK_VIOLATION),
					 errmsg("it violates check constraint \"%s\"", result_string(checks, i, 0))));
	}
}

/*
 * sphook.word_problem(track text, word text) says why the state column cannot
 * hold the word, or returns NULL if it can.
 */
PG_FUNCTION_INFO_V1(sphook_word_problem);

Datum
sphook_word_problem(PG_FUNCTION_ARGS)
{
	Target row;
	ErrorData *error =
		inspect(&row, string_argument(fcinfo, 0), check_word_fits, string_argument(fcinfo, 1));

	if (error == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(error->message));
}

static void
read_word(Target *row, void *key)
{
	target_select_key(row, key);
	(void) target_read(row);
}

/* sphook.row_word(track text, key text) returns the word in a row's state column, or NULL. */
PG_FUNCTION_INFO_V1(sphook_row_word);

Datum
sphook_row_word(PG_FUNCTION_ARGS)
{
	const char *track = string_argument(fcinfo, 0);
	Target row;

	if (track_find(track) == NULL || inspect(&row, track, read_word, string_argument(fcinfo, 1)) ||
		row.word == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(row.word));
}

/* sphook.exempt_rows(subscription text, track text) */
PG_FUNCTION_INFO_V1(sphook_exempt_rows);

Datum
sphook_exempt_rows(PG_FUNCTION_ARGS)
{
	Target row;
	ErrorData *error = inspect(&row, string_argument(fcinfo, 1), exempt_rows,
							   subscription_get(string_argument(fcinfo, 0)));

	if (error)
		ReThrowError(error);
	PG_RETURN_VOID();
}

/*
 * sphook.held_states(target oid, owner oid, state_column name, states text[])
 * returns those of the states that some row has.  It locks the table against
 * writers until the transaction ends, so that the answer stays true while a
 * machine is being changed.
 */
PG_FUNCTION_INFO_V1(sphook_held_states);

Datum
sphook_held_states(PG_FUNCTION_ARGS)
{
	Oid table = PG_GETARG_OID(0);
	Oid owner = PG_GETARG_OID(1);
	const char *column = quote_identifier(NameStr(*PG_GETARG_NAME(2)));
	const char *name = quote_qualified_identifier(get_namespace_name(get_rel_namespace(table)),
												  get_rel_name(table));
	List *held = NIL;
	Statement select = {psprintf("SELECT DISTINCT %s::text FROM %s WHERE %s::text = ANY ($1)",
								 column, name, column)};
	RoleScope connection;
	RoleScope scope;

	owner_begin(&connection);
	role_begin(&scope, owner, "pg_catalog, pg_temp");
	query_run_once(psprintf("LOCK TABLE %s IN SHARE MODE", name));
	query_read_latest(&select, ARGS(arg_datum(TEXTARRAYOID, PG_GETARG_DATUM(3))));
	SPI_freeplan(select.plan);
	for (uint64 i = 0; i < SPI_processed; i++)
		held = lappend(held, result_string(SPI_tuptable, i, 0));
	role_end(&scope);
	owner_end(&connection);
	PG_RETURN_POINTER(strlist_to_textarray(held));
}
