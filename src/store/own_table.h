/*
 * own_table.h
 *		Reading and writing single rows of sphook's own tables.
 *
 * Each function here has the effect of one simple SQL statement run as the
 * extension's owner.  Callers need no SPI connection, no particular role and no
 * particular search path, and SPI_tuptable is left as it was.  The table may be
 * sharded, and a write then commits together with the local tables.  While the
 * database awaits ALTER EXTENSION UPDATE, reading works and writing is an error.
 */
#ifndef SPHOOK_OWN_TABLE_H
#define SPHOOK_OWN_TABLE_H

#include "nodes/pg_list.h"

#include "exec/query.h"

/*
 * A way of using one table.  Declare one statically for each list of columns:
 *
 *		static OwnTable marks = {"prune_mark", "source, erased_before", "source"};
 *
 * A row is an array of Args in the order of "columns".  Each Arg should have
 * exactly its column's type; any other type works, but only through SQL.
 */
typedef struct OwnTable
{
	const char *name;	 /* in schema sphook */
	const char *columns; /* those that are read and written, separated by commas */

	/*
	 * The columns that rows are looked up by: the leading columns of an index,
	 * in the index's order.  May be NULL if no operation that is used takes a key.
	 */
	const char *key;

	/*
	 * Whoever writes a row has just looked for it.  So insertion need not look again first, and
	 * notes the row's place for the next look.
	 */
	bool is_fetched_first;

	/* Built at first use. */
	struct DirectTable *direct;
	struct TableStatements *statements;
	struct RowsStatements *rows_statements;
} OwnTable;

/* sphook.direct_access */
extern bool direct_access;

/* Defines that setting. */
extern void own_table_init(void);

/* INSERT.  Columns that are not listed take their defaults, identity columns included. */
extern void own_table_insert(OwnTable *table, const Arg *row, int ncolumns);

/*
 * INSERT ... ON CONFLICT DO NOTHING, which waits for a concurrent insert of the
 * same unique key.  Returns false if the row was not inserted.
 */
extern bool own_table_insert_new(OwnTable *table, const Arg *row, int ncolumns);

/*
 * Returns the row that has the key, or NULL.  The row is the latest committed
 * version at any isolation level, or this transaction's own, and is not locked.
 * Its values are copies in the current memory context, and may be compressed.
 */
extern Arg *own_table_fetch(OwnTable *table, const Arg *key, int nkeys);

/* The same for a key that is not unique: a List of rows, in no particular order. */
extern List *own_table_fetch_all(OwnTable *table, const Arg *key, int nkeys);

/*
 * UPDATE of the listed columns, in the row that has the same key as the given
 * row.  The key must be unique, and its columns must be listed.  Returns false
 * if the transaction's snapshot shows no such row.  Above READ COMMITTED that
 * includes a row which own_table_fetch() has just returned, if the row is newer
 * than the snapshot; the caller should then raise a serialization failure.
 */
extern bool own_table_update(OwnTable *table, const Arg *row, int ncolumns);

/* DELETE by a unique key.  Returns false as own_table_update() does. */
extern bool own_table_delete(OwnTable *table, const Arg *key, int nkeys);

/* A fetched text value as a string, and a bytea as bytes: NULL or NO_SLICE for SQL NULL. */
extern char *string_of_arg(Arg value);
extern Slice slice_of_arg(Arg value);

#endif
