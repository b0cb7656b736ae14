/*
 * probe.c
 *		Reading and locking an application's row through an index, without SQL.
 *
 * Starting the executor costs several times what an index lookup does.  The
 * lookup here finds what the plan would, with the same snapshot, index and
 * operator, and takes the predicate locks that this needs.  It is declined
 * wherever SQL could differ, which is for partitioned, inherited and distributed
 * tables, row security, missing privileges, unusual key types and contended rows.
 * sphook.direct_access turns it off.  Rows are changed only through SQL.
 *
 * Locks: the caller holds the table's lock.  The index, and the row if that is
 * asked for, are locked only if no wait is needed.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_am.h"
#include "catalog/pg_index.h"
#include "catalog/pg_type.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "citus/metadata.h"
#include "compat.h"
#include "exec/catalog.h"
#include "state/machine/guard.h"
#include "state/table/probe.h"
#include "store/own_table.h"

#define UUID_PATTERN "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"

/* What a Layout caches about the index that finds its rows. */
typedef struct Probe
{
	Oid index; /* InvalidOid until a suitable one has been found */
	bool is_unique;
	bool trusts_update; /* no trigger can alter what an UPDATE stores */
	ScanKeyData key;	/* lacks only its argument */
	uint64 checked_at;	/* the catalog_generation() at which all this was checked, or 0 */
} Probe;

/* The number of decimal digits that certainly fit an integer type, or 0 for other types. */
static size_t
safe_digits(Oid type)
{
	return type == INT8OID ? 18 : type == INT4OID ? 9 : type == INT2OID ? 4 : 0;
}

static bool
type_can_be_probed(Oid type)
{
	return type == TEXTOID || type == VARCHAROID || type == UUIDOID || safe_digits(type) > 0;
}

/* Whether the text is a UUID in the usual form, which uuid_in() is certain to accept. */
static bool
is_plain_uuid(const char *text)
{
	for (const char *expected = UUID_PATTERN; *expected; expected++, text++)
		if (*expected == '-' ? *text != '-' : !isxdigit((unsigned char) *text))
			return false;
	return *text == '\0';
}

bool
probe_parse_key(Layout *layout, const char *text, Arg *key)
{
	Column *column = &layout->columns[KEY_COLUMN];
	size_t digits = safe_digits(column->base_type);

	if (!type_can_be_probed(column->base_type) ||
		(column->base_type == UUIDOID && !is_plain_uuid(text)) ||
		(digits > 0 &&
		 (text[0] == '\0' || strlen(text) > digits || text[strspn(text, "0123456789")] != '\0')))
		return false;
	*key = column_parse(column, text);
	return true;
}

/* Whether the index leads with the key column, under the column's own equality. */
static bool
index_suits(Relation index, const Column *key)
{
	Form_pg_index form = index->rd_index;

	return index->rd_rel->relam == BTREE_AM_OID && form->indkey.values[0] == key->number &&
		   heap_attisnull(index->rd_indextuple, Anum_pg_index_indpred, NULL) &&
		   index->rd_indcollation[0] == key->collation &&
		   index->rd_opfamily[0] ==
			   lookup_type_cache(key->base_type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
}

/* The planner's own tests: an index may be half built, or too new for this snapshot. */
static bool
index_is_usable(Relation index)
{
	return index->rd_index->indisvalid &&
		   (!index->rd_index->indcheckxmin ||
			TransactionIdPrecedes(HeapTupleHeaderGetXmin(index->rd_indextuple->t_data),
								  TransactionXmin));
}

static void
choose_index(Layout *layout, Relation index)
{
	MemoryContext caller = MemoryContextSwitchTo(layout->memory);
	const Column *key = &layout->columns[KEY_COLUMN];
	Oid type = index->rd_opcintype[0];
	Oid equality = get_opfamily_member(index->rd_opfamily[0], type, type, BTEqualStrategyNumber);

	ScanKeyEntryInitialize(&layout->probe->key, 0, 1, BTEqualStrategyNumber, InvalidOid,
						   key->collation, get_opcode(equality), (Datum) 0);
	layout->probe->index = RelationGetRelid(index);
	layout->probe->is_unique = index->rd_index->indisunique && index->rd_index->indimmediate &&
							   index->rd_index->indnkeyatts == 1;
	MemoryContextSwitchTo(caller);
}

/*
 * Locks an index that the probe can use, and returns false if there is none.  Sets
 * *depends_on_snapshot if the index may be unusable for another transaction, in
 * which case the answer must not be cached.
 */
static bool
lock_index(Layout *layout, Relation table, bool *depends_on_snapshot)
{
	List *indexes = RelationGetIndexList(table);
	ListCell *cell;

	if (list_member_oid(indexes, layout->probe->index))
		indexes = list_make1_oid(layout->probe->index);

	foreach (cell, indexes)
	{
		Oid id = lfirst_oid(cell);
		Relation index;
		bool is_fit;

		/* An index can be dropped or rebuilt concurrently, under a lock of its own. */
		if (!ConditionalLockRelationOid(id, AccessShareLock) ||
			!SearchSysCacheExists1(INDEXRELID, ObjectIdGetDatum(id)))
			continue;
		index = index_open(id, NoLock);
		is_fit = index_is_usable(index) &&
				 (id == layout->probe->index || index_suits(index, &layout->columns[KEY_COLUMN]));
		if (is_fit && id != layout->probe->index)
			choose_index(layout, index);
		*depends_on_snapshot = index->rd_index->indcheckxmin;
		index_close(index, NoLock);
		if (is_fit)
			return true;
	}
	layout->probe->index = InvalidOid;
	return false;
}

/*
 * Whether a plain index scan shows what the owner's SELECT would.  An owner is
 * exempt from row security unless that is forced, but can revoke its own privileges.
 */
static bool
table_can_be_probed(Relation table, Oid owner)
{
	Form_pg_class form = table->rd_rel;
	AclMode rights = ACL_SELECT | ACL_UPDATE;

	return form->relkind == RELKIND_RELATION && form->relam == HEAP_TABLE_AM_OID &&
		   !form->relhassubclass && !form->relhasrules && !form->relforcerowsecurity &&
		   pg_class_aclmask(form->oid, owner, rights, ACLMASK_ALL) == rights &&
		   !is_citus_table(form->oid);
}

/* Whether the locked table can be probed now.  If so, its index is locked too. */
static bool
prepare_probe(Layout *layout, Relation table, Oid owner)
{
	bool depends_on_snapshot;
	uint64 generation;
	Probe *probe;

	if (layout->probe == NULL)
		layout->probe = MemoryContextAllocZero(layout->memory, sizeof(Probe));
	probe = layout->probe;

	/* The lock comes first, because taking it processes pending invalidations. */
	if (OidIsValid(probe->index) && ConditionalLockRelationOid(probe->index, AccessShareLock) &&
		probe->checked_at == catalog_generation())
		return true;

	generation = catalog_generation();
	probe->checked_at = 0;
	if (!table_can_be_probed(table, owner) || !lock_index(layout, table, &depends_on_snapshot))
		return false;
	probe->trusts_update = !triggers_can_alter_update(table);
	if (!depends_on_snapshot)
		probe->checked_at = generation;
	return true;
}

/* Succeeds only if the version that was read is still the latest, and nobody holds it. */
static bool
lock_tuple(Relation table, ItemPointerData tid, Snapshot snapshot)
{
	TupleTableSlot *slot = table_slot_create(table, NULL);
	TM_FailureData failure;
	TM_Result result = table_tuple_lock(table, &tid, snapshot, slot, GetCurrentCommandId(true),
										LockTupleNoKeyExclusive, LockWaitSkip, 0, &failure);

	ExecDropSingleTupleTableSlot(slot);
	return result == TM_Ok;
}

static void
copy_row(const Layout *layout, TupleTableSlot *slot, Arg *values, RowVersion *version)
{
	HeapTuple tuple = ExecFetchSlotHeapTuple(slot, false, NULL);

	for (int i = 0; i < layout->ncolumns; i++)
	{
		const Column *column = &layout->columns[i];
		bool isnull = true;
		Datum value = column->number == InvalidAttrNumber ?
						  (Datum) 0 :
						  slot_getattr(slot, column->number, &isnull);

		values[i] = column_copy(column, value, isnull);
	}
	version->tid = tuple->t_self;
	version->xmin = HeapTupleHeaderGetRawXmin(tuple->t_data);
}

/* Finds the row with the active snapshot. */
static ProbeResult
find_row(Layout *layout, Relation table, Arg key, TupleTableSlot *slot, Arg *values,
		 RowVersion *version)
{
	const Probe *probe = layout->probe;
	ColumnValues wanted = {&layout->columns[KEY_COLUMN].number, &key, 1};
	ScanKeyData scan_key = probe->key;
	ProbeResult result = PROBE_NOT_FOUND;
	IndexScanDesc scan;
	Relation index;

	Assert(!key.isnull);
	version->hint = row_hint_of(table, wanted);
	if (probe->is_unique && fetch_by_hint(version->hint, table, wanted, GetActiveSnapshot(), slot))
	{
		copy_row(layout, slot, values, version);
		return PROBE_FOUND;
	}

	index = index_open(probe->index, NoLock);
	scan = begin_index_scan(table, index, GetActiveSnapshot(), 1);
	scan_key.sk_argument = key.value;
	index_rescan(scan, &scan_key, 1, NULL, 0);
	if (fetch_by_index(version->hint, scan, slot))
	{
		copy_row(layout, slot, values, version);

		/* If several rows have the key, the SQL path raises the error. */
		result =
			!probe->is_unique && fetch_by_index(NO_HINT, scan, slot) ? PROBE_DECLINED : PROBE_FOUND;
	}
	index_endscan(scan);
	index_close(index, NoLock);
	return result;
}

ProbeResult
probe_row(Layout *layout, Oid owner, Arg key, bool lock, Arg *values, RowVersion *version)
{
	ProbeResult result = PROBE_DECLINED;
	Relation table;

	if (!direct_access || (lock && XactReadOnly) ||
		!type_can_be_probed(layout->columns[KEY_COLUMN].base_type))
		return PROBE_DECLINED;

	table = table_open(layout->relid, NoLock);
	if (prepare_probe(layout, table, owner))
	{
		TupleTableSlot *slot = table_slot_create(table, NULL);

		/* Take the snapshot that a statement in a volatile function would get. */
		CommandCounterIncrement();
		PushActiveSnapshot(GetTransactionSnapshot());
		result = find_row(layout, table, key, slot, values, version);
		ExecDropSingleTupleTableSlot(slot);
		if (result == PROBE_FOUND && lock && !lock_tuple(table, version->tid, GetActiveSnapshot()))
			result = PROBE_DECLINED;
		PopActiveSnapshot();
	}
	table_close(table, NoLock);
	return result;
}

/* The table's lock keeps other sessions from adding a trigger, but this session still could. */
bool
probe_trusts_update(const Layout *layout)
{
	Assert(layout->probe != NULL);
	return layout->probe->checked_at == catalog_generation() && layout->probe->trusts_update;
}

/*
 * The version was visible a moment ago, and the calling statement's snapshot is
 * older still.  That snapshot keeps vacuum from reusing the TID.
 */
bool
probe_lock_version(const Layout *layout, RowVersion version)
{
	Relation table = table_open(layout->relid, NoLock);
	bool is_locked = ActiveSnapshotSet() && lock_tuple(table, version.tid, GetActiveSnapshot());

	table_close(table, NoLock);
	return is_locked;
}

void
probe_note_update(const Layout *layout, RowVersion version)
{
	Relation table = table_open(layout->relid, NoLock);

	row_hint_follow(version.hint, table, version.tid);
	table_close(table, NoLock);
}
