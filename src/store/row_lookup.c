/*
 * row_lookup.c
 *		Finding a row by its key, through an index or where this session last saw it.
 *
 * The events about one object tend to come close together, and most of the time for each goes to
 * descending B-trees.  So a session keeps copies of the index entries that it last used.  An entry
 * names the root of a HOT chain, and so outlasts most updates, whichever session makes them.
 *
 * Nothing ever invalidates a hint.  One that is out of date leads to no visible row, or to a row
 * with another key, and the index is then used.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/tableam.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/smgr.h"
#include "utils/datum.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "store/row_lookup.h"

#define HINT_BITS 15

typedef struct HintEntry
{
	uint16 tag; /* the bits of the RowHint that did not choose the entry */
	ItemPointerData root;
} HintEntry;

static HintEntry entries[1 << HINT_BITS];

#define entry_of(hint) (&entries[(hint) % lengthof(entries)])
#define tag_of(hint) ((uint16) ((hint) >> HINT_BITS))

bool
slot_has_values(TupleTableSlot *slot, ColumnValues wanted)
{
	for (int i = 0; i < wanted.count; i++)
	{
		Form_pg_attribute column = TupleDescAttr(slot->tts_tupleDescriptor, wanted.columns[i] - 1);
		bool isnull;
		Datum value = slot_getattr(slot, wanted.columns[i], &isnull);

		if (isnull || wanted.values[i].isnull ||
			!datum_image_eq(value, wanted.values[i].value, column->attbyval, column->attlen))
			return false;
	}
	return true;
}

/* PostgreSQL has datum_image_hash() only from 14.2 on. */
static uint32
hash_of_datum(Form_pg_attribute column, Datum value)
{
	Slice bytes;

	if (column->attbyval)
		return murmurhash32((uint32) value);
	bytes = column->attlen > 0 ? (Slice){DatumGetPointer(value), column->attlen} :
								 slice_from_bytea(value);
	return hash_bytes((const unsigned char *) bytes.data, (int) bytes.len);
}

RowHint
row_hint_of(Relation table, ColumnValues key)
{
	RowHint hint = murmurhash32(RelationGetRelid(table));

	for (int i = 0; i < key.count; i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(table), key.columns[i] - 1);

		if (!key.values[i].isnull)
			hint = hash_combine(hint, hash_of_datum(column, key.values[i].value));
	}
	return hint;
}

void
row_hint_set(RowHint hint, ItemPointerData root)
{
	if (hint != NO_HINT)
		*entry_of(hint) = (HintEntry){tag_of(hint), root};
}

/* The former version cannot have been pruned, since the transaction that replaced it is running. */
void
row_hint_follow(RowHint hint, Relation table, ItemPointerData former)
{
	TupleTableSlot *slot = table_slot_create(table, NULL);

	if (table_tuple_fetch_row_version(table, &former, SnapshotAny, slot))
	{
		HeapTupleHeader header = ExecFetchSlotHeapTuple(slot, false, NULL)->t_data;

		if (!HeapTupleHeaderIsHotUpdated(header))
			row_hint_set(hint, header->t_ctid);
	}
	ExecDropSingleTupleTableSlot(slot);
}

/*
 * Entries with equal keys are in the order of their TIDs, and a row's newest version is usually
 * the last.  So a backward scan finds it without reading the dead ones.
 */
bool
fetch_by_index(RowHint hint, IndexScanDesc scan, TupleTableSlot *slot)
{
	while (index_getnext_tid(scan, BackwardScanDirection))
	{
		ItemPointerData root = scan->xs_heaptid;

		CHECK_FOR_INTERRUPTS();
		if (index_fetch_heap(scan, slot))
		{
			row_hint_set(hint, root);
			return true;
		}
	}
	return false;
}

/*
 * The table may have shrunk since a hint was set.  Asking for its size takes a system call, which
 * the block that this session last inserted into can save: the server forgets that on truncation.
 */
static bool
has_block(Relation table, BlockNumber block)
{
	BlockNumber last_used = RelationGetTargetBlock(table);

	return (BlockNumberIsValid(last_used) && block <= last_used) ||
		   block < RelationGetNumberOfBlocks(table);
}

/* This reads the page as an index scan would, which also prunes it. */
bool
fetch_by_hint(RowHint hint, Relation table, ColumnValues key, Snapshot snapshot,
			  TupleTableSlot *slot)
{
	HintEntry entry = *entry_of(hint);
	IndexFetchTableData *fetch;
	bool has_more = false;
	bool found;

	if (entry.tag != tag_of(hint) || !ItemPointerIsValid(&entry.root) ||
		!has_block(table, ItemPointerGetBlockNumber(&entry.root)))
		return false;
	fetch = table_index_fetch_begin(table);
	found = table_index_fetch_tuple(fetch, &entry.root, snapshot, slot, &has_more, NULL);
	table_index_fetch_end(fetch);
	if (found && slot_has_values(slot, key))
		return true;

	/* While the slot pins the page, the index scan that follows could not prune it. */
	ExecClearTuple(slot);
	return false;
}
