/*
 * target_keys.c
 *		Whether rows of the application's table exist.
 */
#include "postgres.h"

#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "state/table/target_keys.h"
#include "state/table/target_row.h"
#include "state/table/target_sql.h"

/* A row may spell its key differently, as with citext, so keys are not compared as text. */
static int
compare_keys(const void *a, const void *b, void *column)
{
	Oid type = ((Column *) column)->base_type;

	return column_compare(column, arg_datum(type, *(const Datum *) a),
						  arg_datum(type, *(const Datum *) b));
}

List *
target_existing_keys(Target *target, const List *keys)
{
	Column *column = &target->layout->columns[KEY_COLUMN];
	ArrayBuildState *values = initArrayResult(column->base_type, CurrentMemoryContext, false);
	Oid type = get_array_type(column->base_type);
	Datum *found;
	List *existing = NIL;
	StringInfoData sql;
	uint64 count;
	Datum array;
	MemoryContext caller = CurrentMemoryContext;

	foreach_ptr (const char, key, keys)
		accumArrayResult(values, column_parse(column, key).value, false, column->base_type, caller);
	array = makeArrayResult(values, caller);
	initStringInfo(&sql);
	appendStringInfo(&sql, "SELECT t.%s FROM %s t WHERE ", quote_identifier(column->name),
					 target->layout->quoted_name);
	append_equality_to(&sql, column, "ANY ($1)");
	if (SPI_execute_with_args(sql.data, 1, &type, &array, NULL, false, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not run \"%s\"", sql.data);
	MemoryContextSwitchTo(caller);

	count = SPI_processed;
	found = palloc(count * sizeof(Datum));
	for (uint64 i = 0; i < count; i++)
		found[i] = result_value(SPI_tuptable, i, 0);
	qsort_arg(found, count, sizeof(Datum), compare_keys, column);
	for (int i = 0; count > 0 && i < list_length(keys); i++)
		if (bsearch_arg(&values->dvalues[i], found, count, sizeof(Datum), compare_keys, column))
			existing = lappend(existing, list_nth(keys, i));
	return existing;
}

/* Undoes target_identity() for a primary key of several columns. */
static List *
split_identity(const char *identity)
{
	List *values = list_make1(makeStringInfo());

	for (const char *c = identity; *c; c++)
		if (*c == IDENTITY_SEPARATOR)
			values = lappend(values, makeStringInfo());
		else
		{
			if (*c == IDENTITY_ESCAPE && c[1])
				c++;
			appendStringInfoChar(llast(values), *c);
		}
	return values;
}

bool
target_has_identity(Target *target, const char *identity, Statement *select)
{
	const List *positions = target->layout->identity;
	int count = list_length(positions);
	List *values = count > 1 ? split_identity(identity) : NIL;
	Arg *args = palloc(count * sizeof(Arg));
	StringInfoData sql;

	/* The table has another primary key than it had. */
	if (count == 0 || (count > 1 && list_length(values) != count))
		return false;

	initStringInfo(&sql);
	appendStringInfo(&sql, "SELECT FROM %s t", target->layout->quoted_name);
	for (int i = 0; i < count; i++)
	{
		Column *column = &target->layout->columns[list_nth_int(positions, i)];

		args[i] =
			column_parse(column, values ? ((StringInfo) list_nth(values, i))->data : identity);
		appendStringInfoString(&sql, i == 0 ? " WHERE " : " AND ");
		append_equality(&sql, column, i + 1);
	}
	select->sql = sql.data;
	return query_run(select, args, count) > 0;
}

static void
select_key(Target *row, void *key)
{
	target_select_key(row, key);
}

bool
target_takes_key(Target *target, const char *key, int timeout_ms)
{
	return target_run(target, select_key, unconstify(char *, key), timeout_ms) == NULL;
}
