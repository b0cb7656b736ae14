/*
 * column_arrays.h
 *		Passing many rows to one statement.
 */
#ifndef SPHOOK_COLUMN_ARRAYS_H
#define SPHOOK_COLUMN_ARRAYS_H

#include "utils/array.h"

#include "exec/query.h"

#define MAX_ARRAY_COLUMNS 12

/* Rows to pass to one statement, as an array parameter for each column.  Starts zeroed. */
typedef struct ColumnArrays
{
	int ncolumns;
	ArrayBuildState *columns[MAX_ARRAY_COLUMNS];
} ColumnArrays;

/* columns_add_row(&rows, ARGS(...)).  Every row must have the same types. */
extern void columns_add_row(ColumnArrays *rows, const Arg *values, int nvalues);

/* One column, as an array.  There must be at least one row. */
extern Arg columns_array(const ColumnArrays *rows, int column);

/* query_run() or bulk_table_write() */
typedef uint64 (*QueryRunner)(Statement *statement, const Arg *args, int nargs);

/* Runs a statement with the arrays as its parameters.  Returns 0 at once if there is no row. */
extern uint64 columns_run(QueryRunner run, Statement *statement, const ColumnArrays *rows);

#endif
