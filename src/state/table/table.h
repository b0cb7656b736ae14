/*
 * table.h
 *		How tracks use an application's table, and the columns that each one reads and writes.
 *
 * Tracks that have the same table, state column and machine are "siblings".  A row follows
 * the records of all of them together, whichever key column each finds the row by.
 */
#ifndef SPHOOK_TABLE_H
#define SPHOOK_TABLE_H

#include "state/table/column.h"
#include "state/track/track.h"

/* One way of using the table, which any number of tracks may have in common. */
typedef struct TableUse
{
	const char *key_column;
	const char *state_column;
	const char *machine;
	bool is_sync;
	int64 target_id;
} TableUse;

/* A track whose subscriptions see the changes of other tracks too. */
typedef struct SubscribedTrack
{
	const char *name;
	TableUse use;
} SubscribedTrack;

/* The cache entry for an application's table. */
typedef struct TrackedTable
{
	List *uses;		  /* TableUses */
	List *subscribed; /* SubscribedTracks */
	List *layouts;	  /* the Layouts built so far */
	MemoryContext memory;
} TrackedTable;

/*
 * Indexes in Layout.columns.  If a track has no state column, that entry's
 * number is InvalidAttrNumber.
 */
#define KEY_COLUMN 0
#define STATE_COLUMN 1
#define FIRST_COPIED_COLUMN 2

/* A set of a layout's key, state and copied columns, by position. */
typedef uint64 ColumnSet;

#define column_bit(position) (UINT64CONST(1) << (position))

/*
 * The columns that one track reads and writes, as the catalog described them.
 * Tracks that name the same columns share a layout, and so its prepared plans.
 */
typedef struct Layout
{
	const TrackedTable *table;
	Oid relid;
	const char *quoted_name;
	const char *machine;
	uint64 checked_at; /* the catalog_generation() at which the layout was last checked */

	/*
	 * The key and the state; a column for each of the sync's copied and expected slots;
	 * and then other tracks' keys and the primary key.
	 */
	int ncolumns;
	int ncopied;
	int nexpected;
	Column *columns;
	ColumnSet copied_keys; /* the copied columns by which some track finds rows */

	List *sibling_uses; /* the TableUses of siblings that have other key columns */
	bool has_sync;		/* this track or a sibling is a sync */

	/*
	 * The positions of the primary key's columns.  NIL if there is none, or it is the key column.
	 */
	List *identity;
	Oid primary_key_index;

	/* For target.c and probe.c.  They allocate in the layout's own memory context. */
	MemoryContext memory;
	struct TargetStatements *statements;
	struct Probe *probe;
} Layout;

/*
 * Returns the table's cache entry, which is valid until the transaction ends.
 * Lock the table first, so that pending invalidations have been processed.
 */
extern TrackedTable *tracked_table(const char *schema, const char *name);

/*
 * Returns the track's layout, or NULL if none is cached or the table has
 * changed.  Never raises an error.
 */
extern Layout *layout_find(TrackedTable *table, const Track *track, Oid relid);

/* Makes the track's layout anew.  Raises if a column that the track needs is missing. */
extern Layout *layout_build(TrackedTable *table, const Track *track, Oid relid);

/* Returns a column's index in layout->columns, or -1 if the layout has no such column. */
extern int layout_position(const Layout *layout, const char *column);

/* Whether the use is that of the layout's tracks or of their siblings. */
extern bool layout_is_sibling(const Layout *layout, const TableUse *use);

#endif
