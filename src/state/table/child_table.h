/*
 * child_table.h
 *		Reading and writing one parent's rows in a table of the option "children".
 *
 * All of this is for the work that target_run() runs on the parent's table.
 */
#ifndef SPHOOK_CHILD_TABLE_H
#define SPHOOK_CHILD_TABLE_H

#include "state/table/target.h"
#include "state/track/child_rules.h"

/* A child's row is an array of Args, one for each of its ChildRules.columns. */
typedef struct ChildTable
{
	const ChildRules *rules;
	const Target *parent;
	Oid owner;
	Column parent_column;
	Column *columns;
} ChildTable;

/* Locks the table as the parent's is locked.  Raises an error that says what is wrong with it. */
extern ChildTable *child_table_open(const Target *parent, const ChildRules *rules);

/* Returns the parent's rows, other than any whose key is NULL. */
extern List *child_table_read(ChildTable *table);

/*
 * Each of these is one statement, or none for no rows, and raises an error if the table
 * does not take the change.  The parent's row must be locked.
 */
extern void child_table_insert(ChildTable *table, const List *rows);
extern void child_table_update(ChildTable *table, const List *rows, ColumnSet columns);
extern void child_table_delete(ChildTable *table, const List *rows);

#endif
