/*
 * row_lookup.h
 *		Finding a row by its key, through an index or where this session last saw it.
 */
#ifndef SPHOOK_ROW_LOOKUP_H
#define SPHOOK_ROW_LOOKUP_H

#include "access/genam.h"
#include "executor/tuptable.h"

#include "exec/query.h"

/* Some of a table's columns, and a value for each. */
typedef struct ColumnValues
{
	const AttrNumber *columns;
	const Arg *values;
	int count;
} ColumnValues;

/* A hash of a table and a key, under which the place of that row is remembered. */
typedef uint32 RowHint;

#define NO_HINT 0

/* Whether the slot has exactly these values.  As with "=", NULL matches nothing. */
extern bool slot_has_values(TupleTableSlot *slot, ColumnValues wanted);

extern RowHint row_hint_of(Relation table, ColumnValues key);

/* Reads the next row of a scan with an MVCC snapshot, and remembers its place under the hint. */
extern bool fetch_by_index(RowHint hint, IndexScanDesc scan, TupleTableSlot *slot);

/*
 * Reads the row that has a unique key, if it is at the remembered place.  Returns false if it is
 * not, and the index must then be asked.  The table must be a heap, and locked.
 */
extern bool fetch_by_hint(RowHint hint, Relation table, ColumnValues key, Snapshot snapshot,
						  TupleTableSlot *slot);

/* Remembers the TID that a row's new index entry has. */
extern void row_hint_set(RowHint hint, ItemPointerData root);

/* The same for a row that SQL has just updated, given the TID of its former version. */
extern void row_hint_follow(RowHint hint, Relation table, ItemPointerData former);

#endif
