/*
 * direct.c
 *		Inserting, fetching, updating and deleting rows without starting the executor.
 *
 * Starting and ending the executor costs more than a one-row statement's real
 * work.  These functions call the table and index access methods as the
 * executor's nodes do, so WAL, logical decoding, predicate locks and statistics
 * come from the same code as for SQL.
 *
 * Only the plain case is handled here.  On meeting anything else, such as a
 * concurrent change to the row or a value that breaks a constraint, a function
 * leaves that row unchanged, and says so.  SQL then repeats the operation for the
 * row, and the server's own code decides what the isolation level calls for.
 *
 * Locks: the table and the indexes used are locked as by the equivalent SQL,
 * until the transaction ends.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/genam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "commands/sequence.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "exec/extension.h"
#include "store/direct.h"
#include "store/direct_table.h"
#include "store/row_lookup.h"

/* One operation.  Its memory context is current until access_end(). */
typedef struct Access
{
	const OwnTable *table;
	DirectTable *direct;
	Relation rel;
	List *slots;
	Snapshot snapshot; /* registered, or NULL */
	MemoryContext caller;
	IndexScanDesc scan;	   /* NULL until scan_begin() */
	BlockNumber nblocks;   /* set by tid_fetches_begin() */
	ResultRelInfo *result; /* NULL until open_indexes() */
	bool has_written;
} Access;

/*
 * Operations run no user's code, so they never nest, and all use this memory in turn.  The EState
 * is only for inserting into indexes.
 */
static MemoryContext access_memory = NULL;
static EState *estate = NULL;

static MemoryContext
enter_access_memory(void)
{
	if (access_memory == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		estate = CreateExecutorState();
		access_memory =
			AllocSetContextCreate(TopMemoryContext, "sphook direct access", ALLOCSET_DEFAULT_SIZES);
		MemoryContextSwitchTo(caller);
	}

	/* An error may have ended the previous operation. */
	MemoryContextReset(access_memory);
	return MemoryContextSwitchTo(access_memory);
}

static void
log_decline(const OwnTable *table, const char *why)
{
	elog(DEBUG1, "sphook.%s is reached through SQL, because %s", table->name, why);
}

/* Opens the table for the command.  Returns false if SQL must be used. */
static bool
access_begin(Access *access, OwnTable *table, CmdType command)
{
	bool writes = command != CMD_SELECT;
	const char *obstacle;

	if (IsInParallelMode() || (writes && XactReadOnly))
		return false;
	if (writes)
		require_current_extension();
	*access = (Access){.table = table};
	access->rel = direct_table_open(table, writes ? RowExclusiveLock : AccessShareLock);
	if (access->rel == NULL)
		return false;
	access->direct = table->direct;

	obstacle = access->direct->read_obstacle;
	if (obstacle == NULL && writes)
		obstacle = access->direct->write_obstacle;
	if (obstacle == NULL && command == CMD_INSERT)
		obstacle = access->direct->insert_obstacle;
	if (obstacle)
	{
		table_close(access->rel, NoLock);
		log_decline(table, obstacle);
		return false;
	}

	if (writes)
	{
		CheckCmdReplicaIdentity(access->rel, command);
		CommandCounterIncrement();
	}
	access->caller = enter_access_memory();
	return true;
}

/* Releases everything but locks, and makes a write visible to the commands that follow. */
static DirectResult
access_end(Access *access, DirectResult result)
{
	ExecResetTupleTable(access->slots, false);
	if (access->scan)
	{
		Relation index = access->scan->indexRelation;

		index_endscan(access->scan);
		index_close(index, NoLock);
	}
	UnregisterSnapshot(access->snapshot);
	if (access->result)
		for (int i = 0; i < access->result->ri_NumIndices; i++)
			index_close(access->result->ri_IndexRelationDescs[i], NoLock);
	if (access->has_written)
		CommandCounterIncrement();
	MemoryContextSwitchTo(access->caller);
	MemoryContextReset(access_memory);
	ResetPerTupleExprContext(estate);
	table_close(access->rel, NoLock);
	return result;
}

static Form_pg_attribute
column_of(const Access *access, AttrNumber number)
{
	return TupleDescAttr(RelationGetDescr(access->rel), number - 1);
}

/* Whether the values can be used as they are, without a cast. */
static bool
types_match(const Access *access, const AttrNumber *columns, const Arg *values, int count)
{
	for (int i = 0; i < count; i++)
		if (values[i].type != column_of(access, columns[i])->atttypid)
		{
			log_decline(access->table, "a value does not have its column's type");
			return false;
		}
	return true;
}

/* Picks the key's values out of a row. */
static void
key_of_row(const DirectTable *direct, const Arg *row, Arg *key)
{
	for (int k = 0; k < direct->nkeys; k++)
	{
		int i = 0;

		while (direct->columns[i] != direct->key_columns[k])
			if (++i == direct->ncolumns)
				elog(ERROR, "the columns to update do not include the key");
		key[k] = row[i];
	}
}

static ColumnValues
as_key(const Access *access, const Arg *key)
{
	return (ColumnValues){access->direct->key_columns, key, access->direct->nkeys};
}

/* Notes where a row is whose index entries have just been made, if its table has hints. */
static void
note_new_entry(const Access *access, const TupleTableSlot *slot, const Arg *row)
{
	Arg key[INDEX_MAX_KEYS];

	if (!access->table->is_fetched_first)
		return;
	key_of_row(access->direct, row, key);
	row_hint_set(row_hint_of(access->rel, as_key(access, key)), slot->tts_tid);
}

/* Takes the snapshot to read with, and returns the slot to read into. */
static TupleTableSlot *
reads_begin(Access *access, Snapshot snapshot)
{
	access->snapshot = RegisterSnapshot(snapshot);
	return table_slot_create(access->rel, &access->slots);
}

/* Starts a scan for the rows that have the key. */
static void
scan_begin(Access *access, const Arg *key)
{
	DirectTable *direct = access->direct;
	ScanKeyData scan_keys[INDEX_MAX_KEYS];

	Assert(direct->nkeys > 0);
	for (int i = 0; i < direct->nkeys; i++)
	{
		scan_keys[i] = direct->scan_keys[i];
		scan_keys[i].sk_argument = key[i].value;

		/* Without SK_SEARCHNULL this matches no row, like "= NULL". */
		if (key[i].isnull)
			scan_keys[i].sk_flags |= SK_ISNULL;
	}
	access->scan =
		begin_index_scan(access->rel,
						 index_open(direct->key_index,
									direct_lock_needed(direct, LOCKED_KEY_INDEX, AccessShareLock)),
						 access->snapshot, direct->nkeys);
	index_rescan(access->scan, scan_keys, direct->nkeys, NULL, 0);
}

/* Opens the indexes as ExecOpenIndices() would, but with the IndexInfos that were kept. */
static void
open_indexes(Access *access)
{
	DirectTable *direct = access->direct;
	ResultRelInfo *result;
	LOCKMODE lock;

	if (access->result)
		return;
	lock = direct_lock_needed(direct, LOCKED_INDEXES, RowExclusiveLock);
	result = makeNode(ResultRelInfo);
	InitResultRelInfo(result, access->rel, 0, NULL, 0);
	result->ri_NumIndices = direct->nindexes;
	result->ri_IndexRelationInfo = direct->index_infos;
	result->ri_IndexRelationDescs = palloc(direct->nindexes * sizeof(Relation));
	for (int i = 0; i < direct->nindexes; i++)
		result->ri_IndexRelationDescs[i] = index_open(direct->index_ids[i], lock);
	access->result = result;
}

/* A heap tuple's slot, so that storing the row copies its values only once. */
static TupleTableSlot *
new_row_slot(Access *access)
{
	return ExecAllocTableSlot(&access->slots, RelationGetDescr(access->rel), &TTSOpsHeapTuple);
}

/*
 * Completes a new row, whose other columns are already in the slot, with the
 * listed ones.  Returns false if the row has a NULL where none is allowed.
 */
static bool
finish_row(Access *access, TupleTableSlot *slot, const Arg *row)
{
	for (int i = 0; i < access->direct->ncolumns; i++)
	{
		slot->tts_values[access->direct->columns[i] - 1] = row[i].value;
		slot->tts_isnull[access->direct->columns[i] - 1] = row[i].isnull;
	}
	for (int i = 0; i < slot->tts_tupleDescriptor->natts; i++)
		if (slot->tts_isnull[i] && TupleDescAttr(slot->tts_tupleDescriptor, i)->attnotnull)
			return false;
	ExecStoreVirtualTuple(slot);
	return true;
}

static CommandId
command_for_writing(Access *access)
{
	access->has_written = true;
	return GetCurrentCommandId(true);
}

/* ON CONFLICT DO NOTHING, by speculative insertion as in ExecInsert(). */
static DirectResult
insert_if_new(Access *access, TupleTableSlot *slot, const Arg *row)
{
	ItemPointerData existing;
	TransactionId xid;
	bool lost_race = false;
	uint32 token;

	/* Above READ COMMITTED the answer depends on whether the snapshot shows the existing row. */
	if (!access->table->is_fetched_first &&
		!check_index_constraints(access->result, slot, estate, &existing))
		return IsolationUsesXactSnapshot() ? DIRECT_DECLINED : DIRECT_NO_ROW;

	xid = GetCurrentTransactionId();
	token = SpeculativeInsertionLockAcquire(xid);
	table_tuple_insert_speculative(access->rel, slot, command_for_writing(access), 0, NULL, token);
	(void) insert_index_tuples(access->result, slot, estate, false, true, &lost_race);
	table_tuple_complete_speculative(access->rel, slot, token, !lost_race);
	SpeculativeInsertionLockRelease(xid);
	note_new_entry(access, slot, row);
	return lost_race ? DIRECT_DECLINED : DIRECT_DONE;
}

/* Inserts the row by way of the slot, which must be empty. */
static DirectResult
insert_row(Access *access, TupleTableSlot *slot, const Arg *row, int ncolumns, bool only_if_new)
{
	Assert(ncolumns == access->direct->ncolumns);
	if (!types_match(access, access->direct->columns, row, ncolumns))
		return DIRECT_DECLINED;

	for (int i = 0; i < slot->tts_tupleDescriptor->natts; i++)
	{
		const ColumnDefault *value = &access->direct->defaults[i];
		bool is_identity = OidIsValid(value->sequence);

		slot->tts_values[i] = is_identity ?
								  Int64GetDatum(nextval_internal(value->sequence, false)) :
								  value->constant.value;
		slot->tts_isnull[i] = !is_identity && value->constant.isnull;
	}
	if (!finish_row(access, slot, row))
		return DIRECT_DECLINED;

	open_indexes(access);
	if (only_if_new)
		return insert_if_new(access, slot, row);
	table_tuple_insert(access->rel, slot, command_for_writing(access), 0, NULL);
	(void) insert_index_tuples(access->result, slot, estate, false, false, NULL);
	return DIRECT_DONE;
}

DirectResult
direct_insert(OwnTable *table, const Arg *row, int ncolumns, bool only_if_new)
{
	Access access;

	if (!access_begin(&access, table, CMD_INSERT))
		return DIRECT_DECLINED;
	return access_end(&access,
					  insert_row(&access, new_row_slot(&access), row, ncolumns, only_if_new));
}

void
direct_insert_rows(OwnTable *table, const List *rows)
{
	TupleTableSlot *slot;
	Access access;
	ListCell *cell;

	if (!access_begin(&access, table, CMD_INSERT))
		return;
	slot = new_row_slot(&access);
	foreach (cell, rows)
	{
		OwnRow *row = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		ExecClearTuple(slot);
		row->is_done = insert_row(&access, slot, row->values, row->ncolumns, false) == DIRECT_DONE;
	}
	(void) access_end(&access, DIRECT_DONE);
}

Arg
copy_column(Form_pg_attribute column, Datum value, bool isnull)
{
	if (isnull)
		return arg_null(column->atttypid);
	if (column->attlen == -1 && VARATT_IS_EXTERNAL(DatumGetPointer(value)))
		value = PointerGetDatum(detoast_external_attr((struct varlena *) DatumGetPointer(value)));
	else
		value = datumCopy(value, column->attbyval, column->attlen);
	return arg_datum(column->atttypid, value);
}

/* Appends a copy of the slot's listed columns, made in the caller's memory. */
static List *
append_row(Access *access, List *rows, TupleTableSlot *slot)
{
	const DirectTable *direct = access->direct;
	MemoryContext own = MemoryContextSwitchTo(access->caller);
	Arg *row = palloc(direct->ncolumns * sizeof(Arg));

	for (int i = 0; i < direct->ncolumns; i++)
	{
		bool isnull;
		Datum value = slot_getattr(slot, direct->columns[i], &isnull);

		row[i] = copy_column(column_of(access, direct->columns[i]), value, isnull);
	}
	rows = lappend(rows, row);
	MemoryContextSwitchTo(own);
	return rows;
}

/* Opens the table for a command that takes a key.  Returns false if SQL must be used. */
static bool
access_by_key(Access *access, OwnTable *table, CmdType command, const Arg *key, int nkeys)
{
	if (!access_begin(access, table, command))
		return false;
	Assert(nkeys == access->direct->nkeys);
	if (types_match(access, access->direct->key_columns, key, nkeys))
		return true;
	(void) access_end(access, DIRECT_DECLINED);
	return false;
}

DirectResult
direct_fetch(OwnTable *table, const Arg *key, int nkeys, bool only_first, List **rows)
{
	TupleTableSlot *slot;
	Access access;

	if (!access_by_key(&access, table, CMD_SELECT, key, nkeys))
		return DIRECT_DECLINED;
	*rows = NIL;
	slot = reads_begin(&access, GetLatestSnapshot());
	scan_begin(&access, key);
	while (!(only_first && *rows) && fetch_by_index(NO_HINT, access.scan, slot))
		*rows = append_row(&access, *rows, slot);
	return access_end(&access, DIRECT_DONE);
}

DirectResult
direct_fetch_version(OwnTable *table, const Arg *key, int nkeys, List **rows, ItemPointer tid)
{
	TupleTableSlot *slot;
	Access access;
	RowHint hint;

	if (!access_by_key(&access, table, CMD_SELECT, key, nkeys))
		return DIRECT_DECLINED;
	*rows = NIL;
	slot = reads_begin(&access, GetLatestSnapshot());
	hint = row_hint_of(access.rel, as_key(&access, key));
	if (!fetch_by_hint(hint, access.rel, as_key(&access, key), access.snapshot, slot))
	{
		scan_begin(&access, key);
		if (!fetch_by_index(hint, access.scan, slot))
			return access_end(&access, DIRECT_DONE);
	}
	*rows = append_row(&access, NIL, slot);
	*tid = slot->tts_tid;
	return access_end(&access, DIRECT_DONE);
}

/* Replaces the old version with one that has the row's values.  "slot" must be empty. */
static DirectResult
update_version(Access *access, TupleTableSlot *old, TupleTableSlot *slot, const Arg *row)
{
	TM_FailureData failure;
	LockTupleMode row_lock;
	UpdateIndexes update_indexes;

	slot_getallattrs(old);
	for (int i = 0; i < slot->tts_tupleDescriptor->natts; i++)
	{
		slot->tts_values[i] = old->tts_values[i];
		slot->tts_isnull[i] = old->tts_isnull[i] || column_of(access, i + 1)->attisdropped;
	}
	if (!finish_row(access, slot, row) ||
		table_tuple_update(access->rel, &old->tts_tid, slot, command_for_writing(access),
						   access->snapshot, InvalidSnapshot, true, &failure, &row_lock,
						   &update_indexes) != TM_Ok)
		return DIRECT_DECLINED;

	/*
	 * Every index is a B-tree, so a HOT update touches none and any other update touches
	 * all.  The entries are not declared as an update's, because without a plan the server
	 * would take every key for unchanged, and search in vain for old versions to remove.
	 */
	if (update_indexes)
	{
		open_indexes(access);
		(void) insert_index_tuples(access->result, slot, estate, false, false, NULL);
		note_new_entry(access, slot, row);
	}
	return DIRECT_DONE;
}

DirectResult
direct_update(OwnTable *table, const Arg *row, int ncolumns)
{
	Arg key[INDEX_MAX_KEYS];
	TupleTableSlot *old;
	Access access;

	if (!access_begin(&access, table, CMD_UPDATE))
		return DIRECT_DECLINED;
	Assert(ncolumns == access.direct->ncolumns);
	if (!types_match(&access, access.direct->columns, row, ncolumns))
		return access_end(&access, DIRECT_DECLINED);

	key_of_row(access.direct, row, key);
	old = reads_begin(&access, GetTransactionSnapshot());
	scan_begin(&access, key);
	if (!fetch_by_index(NO_HINT, access.scan, old))
		return access_end(&access, DIRECT_NO_ROW);
	return access_end(&access, update_version(&access, old, new_row_slot(&access), row));
}

static DirectResult
delete_version(Access *access, TupleTableSlot *old, bool wait)
{
	TM_FailureData failure;
	TM_Result outcome =
		table_tuple_delete(access->rel, &old->tts_tid, command_for_writing(access),
						   access->snapshot, InvalidSnapshot, wait, &failure, false);

	return outcome == TM_Ok ? DIRECT_DONE : DIRECT_DECLINED;
}

DirectResult
direct_delete(OwnTable *table, const Arg *key, int nkeys)
{
	TupleTableSlot *old;
	Access access;

	if (!access_by_key(&access, table, CMD_DELETE, key, nkeys))
		return DIRECT_DECLINED;
	old = reads_begin(&access, GetTransactionSnapshot());
	scan_begin(&access, key);
	if (!fetch_by_index(NO_HINT, access.scan, old))
		return access_end(&access, DIRECT_NO_ROW);
	return access_end(&access, delete_version(&access, old, true));
}

/* Prepares for fetch_by_tid(), and returns the slot to read the rows into. */
static TupleTableSlot *
tid_fetches_begin(Access *access)
{
	access->nblocks = RelationGetNumberOfBlocks(access->rel);
	return reads_begin(access, GetTransactionSnapshot());
}

/* Reads the version that is at the row's TID.  The table may have shrunk since that was seen. */
static bool
fetch_by_tid(Access *access, OwnRow *row, TupleTableSlot *slot)
{
	CHECK_FOR_INTERRUPTS();
	Assert(row->ncolumns == access->direct->ncolumns);
	return ItemPointerIsValid(&row->tid) &&
		   ItemPointerGetBlockNumber(&row->tid) < access->nblocks &&
		   types_match(access, access->direct->columns, row->values, row->ncolumns) &&
		   table_tuple_fetch_row_version(access->rel, &row->tid, access->snapshot, slot);
}

/*
 * The table cannot have shrunk since the version was fetched, because that took a lock on
 * it.  The slot may have been given to another row, so the key is compared too.
 */
DirectResult
direct_replace_version(OwnTable *table, ItemPointer tid, Arg last, const Arg *row, int ncolumns)
{
	Arg key[INDEX_MAX_KEYS];
	TupleTableSlot *old;
	Access access;

	if (!access_begin(&access, table, CMD_UPDATE))
		return DIRECT_DECLINED;
	Assert(ncolumns == access.direct->ncolumns);
	key_of_row(access.direct, row, key);
	old = reads_begin(&access, GetTransactionSnapshot());
	if (!types_match(&access, access.direct->columns, row, ncolumns) ||
		!table_tuple_fetch_row_version(access.rel, tid, access.snapshot, old) ||
		!slot_has_values(old, as_key(&access, key)) ||
		!slot_has_values(old, (ColumnValues){&access.direct->columns[ncolumns - 1], &last, 1}))
		return access_end(&access, DIRECT_DECLINED);
	return access_end(&access, update_version(&access, old, new_row_slot(&access), row));
}

void
direct_update_rows(OwnTable *table, const List *rows)
{
	TupleTableSlot *old;
	TupleTableSlot *slot;
	Access access;
	ListCell *cell;

	if (!access_begin(&access, table, CMD_UPDATE))
		return;
	old = tid_fetches_begin(&access);
	slot = new_row_slot(&access);
	foreach (cell, rows)
	{
		OwnRow *row = lfirst(cell);
		Arg key[INDEX_MAX_KEYS];

		key_of_row(access.direct, row->values, key);
		ExecClearTuple(slot);
		row->is_done = fetch_by_tid(&access, row, old) &&
					   slot_has_values(old, as_key(&access, key)) &&
					   update_version(&access, old, slot, row->values) == DIRECT_DONE;
		if (row->is_done)
			row->tid = slot->tts_tid;
	}
	(void) access_end(&access, DIRECT_DONE);
}

void
direct_delete_rows(OwnTable *table, const List *rows)
{
	TupleTableSlot *old;
	Access access;
	ListCell *cell;

	if (!access_begin(&access, table, CMD_DELETE))
		return;
	old = tid_fetches_begin(&access);
	foreach (cell, rows)
	{
		OwnRow *row = lfirst(cell);

		row->is_done = fetch_by_tid(&access, row, old) &&
					   slot_has_values(old, (ColumnValues){access.direct->columns, row->values,
														   row->ncolumns}) &&
					   delete_version(&access, old, false) == DIRECT_DONE;
	}
	(void) access_end(&access, DIRECT_DONE);
}
