/*
 * own_rows.c
 *		Writing many rows of one of sphook's own tables at once.
 *
 * As in own_table.c, the rows are first offered to direct.c.  Those that it leaves
 * undone go to one statement, which defines what the operation means.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "exec/column_arrays.h"
#include "store/bulk_table.h"
#include "store/direct.h"
#include "store/direct_table.h"

/* A further column for select_given_rows(), which numbers the rows from 1. */
#define SUBSCRIPTS "generate_subscripts($1, 1) AS subscript"

typedef struct RowsStatements
{
	Statement insert;
	Statement update;
	Statement delete;
} RowsStatements;

OwnRow *
own_row(const ItemPointerData *tid, const Arg *values, int ncolumns)
{
	OwnRow *row = palloc(offsetof(OwnRow, values) + ncolumns * sizeof(Arg));

	if (tid)
		row->tid = *tid;
	else
		ItemPointerSetInvalid(&row->tid);
	row->is_done = false;
	row->ncolumns = ncolumns;
	memcpy(row->values, values, ncolumns * sizeof(Arg));
	return row;
}

/* "a = r.a, b = r.b" for the columns, with a prefix before the left side of each. */
static char *
equalities(const char *prefix, const List *columns, const char *separator)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < list_length(columns); i++)
	{
		const char *column = quote_identifier(list_nth(columns, i));

		appendStringInfo(&sql, "%s%s%s = r.%s", i > 0 ? separator : "", prefix, column, column);
	}
	return sql.data;
}

/*
 * A SELECT of the given rows from the arrays of their columns.  Unlike unnest() in
 * FROM, it does not copy each array to a tuplestore first.
 */
static char *
select_given_rows(const List *columns)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < list_length(columns); i++)
		appendStringInfo(&sql, "%s unnest($%d) AS %s", i > 0 ? "," : "SELECT", i + 1,
						 quote_identifier(list_nth(columns, i)));
	return sql.data;
}

static Statement
lasting_statement(const char *sql)
{
	return (Statement){
		.sql = MemoryContextStrdup(TopMemoryContext, sql), .generic = true, .index_order = true};
}

/* Writes the table's statements at first use.  Each is prepared only when it is run. */
static RowsStatements *
statements_of(OwnTable *table)
{
	const char *name = table->name;
	RowsStatements *made;
	List *columns;
	char *given;

	if (table->rows_statements)
		return table->rows_statements;

	columns = split_column_names(table->columns);
	given = select_given_rows(columns);
	made = MemoryContextAlloc(TopMemoryContext, sizeof(RowsStatements));
	made->insert =
		lasting_statement(psprintf("INSERT INTO sphook.%s (%s) %s", name, table->columns, given));
	made->update = lasting_statement(psprintf(
		"UPDATE sphook.%s t SET %s FROM (%s, " SUBSCRIPTS ") r WHERE %s RETURNING r.subscript",
		name, equalities("", columns_outside_key(table), ", "), given,
		equalities("t.", split_column_names(table->key), " AND ")));
	made->delete = lasting_statement(
		psprintf("DELETE FROM sphook.%s t USING (%s, " SUBSCRIPTS ") r,"
				 " LATERAL (SELECT ctid FROM sphook.%s WHERE %s FOR UPDATE SKIP LOCKED) held"
				 " WHERE t.ctid = held.ctid RETURNING r.subscript",
				 name, given, name, equalities("", columns, " AND ")));
	return table->rows_statements = made;
}

/* Runs a statement on the rows that are not done, and marks those whose subscripts it returns. */
static void
finish_through_sql(QueryRunner run, Statement *statement, const List *rows)
{
	ColumnArrays arrays = {0};
	List *pending = NIL;
	RoleScope scope;
	uint64 count;
	ListCell *cell;

	foreach (cell, rows)
	{
		OwnRow *row = lfirst(cell);

		if (row->is_done)
			continue;
		columns_add_row(&arrays, row->values, row->ncolumns);
		pending = lappend(pending, row);
	}
	if (pending == NIL)
		return;

	owner_begin(&scope);
	count = columns_run(run, statement, &arrays);
	for (uint64 i = 0; SPI_tuptable && i < count; i++)
	{
		OwnRow *row = list_nth(pending, DatumGetInt32(result_value(SPI_tuptable, i, 0)) - 1);

		row->is_done = true;
	}
	owner_end(&scope);
}

void
own_rows_insert(OwnTable *table, const List *rows)
{
	if (direct_access && rows != NIL)
		direct_insert_rows(table, rows);
	finish_through_sql(bulk_table_write, &statements_of(table)->insert, rows);
}

void
own_rows_update(OwnTable *table, const List *rows)
{
	if (direct_access && rows != NIL)
		direct_update_rows(table, rows);
	finish_through_sql(query_run, &statements_of(table)->update, rows);
}

void
own_rows_delete_skip_locked(OwnTable *table, const List *rows)
{
	if (direct_access && rows != NIL)
		direct_delete_rows(table, rows);
	finish_through_sql(query_run, &statements_of(table)->delete, rows);
}
