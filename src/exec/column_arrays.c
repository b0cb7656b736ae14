/*
 * column_arrays.c
 *		Passing many rows to one statement.
 *
 * A statement for each row would spend most of its time starting the executor, and
 * on Citus would cost a round trip as well, so the rows are passed as arrays.  These
 * are allocated in the current memory context.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "exec/column_arrays.h"

void
columns_add_row(ColumnArrays *rows, const Arg *values, int nvalues)
{
	Assert(nvalues <= MAX_ARRAY_COLUMNS);
	Assert(rows->ncolumns == 0 || rows->ncolumns == nvalues);
	for (int i = 0; i < nvalues; i++)
	{
		if (rows->ncolumns == 0)
			rows->columns[i] = initArrayResult(values[i].type, CurrentMemoryContext, false);
		accumArrayResult(rows->columns[i], values[i].value, values[i].isnull, values[i].type,
						 CurrentMemoryContext);
	}
	rows->ncolumns = nvalues;
}

Arg
columns_array(const ColumnArrays *rows, int column)
{
	Assert(column < rows->ncolumns);
	return arg_datum(get_array_type(rows->columns[column]->element_type),
					 makeArrayResult(rows->columns[column], CurrentMemoryContext));
}

uint64
columns_run(QueryRunner run, Statement *statement, const ColumnArrays *rows)
{
	Arg arrays[MAX_ARRAY_COLUMNS];

	if (rows->ncolumns == 0)
		return 0;
	for (int i = 0; i < rows->ncolumns; i++)
		arrays[i] = columns_array(rows, i);
	return run(statement, arrays, rows->ncolumns);
}
