/*
 * own_rows.h
 *		Writing many rows of one of sphook's own tables at once.
 *
 * What own_table.h says of roles, SPI and updates of the extension holds here too.
 * Each function takes a List of OwnRows, which may be empty.
 */
#ifndef SPHOOK_OWN_ROWS_H
#define SPHOOK_OWN_ROWS_H

#include "storage/itemptr.h"

#include "store/own_table.h"

typedef struct OwnRow
{
	/*
	 * Where the row was last seen, which can save looking it up.  This is only a
	 * hint: the result is the same if it is invalid, or if another row is there now.
	 */
	ItemPointerData tid;

	bool is_done; /* after an update or a delete, whether it changed this row */
	int ncolumns;
	Arg values[FLEXIBLE_ARRAY_MEMBER];
} OwnRow;

/* own_row(&tid, ARGS(...)), with a value for each of the OwnTable's columns.  tid may be NULL. */
extern OwnRow *own_row(const ItemPointerData *tid, const Arg *values, int ncolumns);

/* INSERT, as by own_table_insert(). */
extern void own_rows_insert(OwnTable *table, const List *rows);

/*
 * UPDATE, as by own_table_update(), of rows that this transaction has locked.  A
 * row's tid may be changed to that of its new version.  The table must not be sharded.
 */
extern void own_rows_update(OwnTable *table, const List *rows);

/*
 * DELETE of the rows that still have all of the given values, which must include a
 * unique key.  A row that another transaction has locked is skipped.  The table
 * must not be sharded.
 */
extern void own_rows_delete_skip_locked(OwnTable *table, const List *rows);

#endif
