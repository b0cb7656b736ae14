/*
 * child_table.c
 *		Reading and writing one parent's rows in a table of the option "children".
 *
 * Everything here is SQL, run as the child table's own owner, whom the sync's registration
 * must cover.  A statement takes an array for each column, so its text and its plan do not
 * depend on the number of rows.  Each one names the parent, so Citus sends it to one shard.
 *
 * Locks: the parent's row, then the child table.  The lock on the parent's row is what keeps
 * two events from writing the same children.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "exec/session.h"
#include "state/table/child_table.h"
#include "state/table/target_sql.h"

#define ONLY_KEY column_bit(CHILD_KEY)
#define ALL_COLUMNS (~(ColumnSet) 0)

static Oid
find_child_table(const ChildRules *rules)
{
	return get_relname_relid(rules->table, get_namespace_oid(rules->schema, true));
}

/* Work that only reads is for views and health, which a migration must not block. */
static Oid
lock_child_table(const Target *parent, const ChildRules *rules)
{
	LOCKMODE mode = parent->table_lock;
	Oid locked = InvalidOid;
	Oid relid;

	/* The name may pass to another table before the lock is granted. */
	while (OidIsValid(relid = find_child_table(rules)) && relid != locked && mode != NoLock)
	{
		if (mode > AccessShareLock && !parent->no_wait)
			LockRelationOid(relid, mode);
		else if (!ConditionalLockRelationOid(relid, mode))
			ereport(ERROR,
					(errcode(ERRCODE_LOCK_NOT_AVAILABLE), errmsg("table %s is locked", rules->name),
					 errhint("Try again once the transaction that holds it has ended.")));
		locked = relid;
	}
	return relid;
}

/*
 * Whether the type's input function could run a domain's check.  Values are converted as the
 * parent's owner, whose rights the child's owner must not gain that way.
 */
static bool
input_may_check_domain(Oid type)
{
	switch (get_typtype(type))
	{
		case TYPTYPE_COMPOSITE:
		case TYPTYPE_DOMAIN:
			return true;
		case TYPTYPE_RANGE:
			return input_may_check_domain(get_range_subtype(type));
		case TYPTYPE_MULTIRANGE:
			return input_may_check_domain(get_multirange_range(type));
		default:
			return type_is_array(type) && input_may_check_domain(get_element_type(type));
	}
}

static void
describe(Column *column, const ChildTable *table, Oid relid, const char *name)
{
	column_describe(column, relid, name);
	if (column->number == InvalidAttrNumber)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
						errmsg("column \"%s\" of %s, which track \"%s\" uses, does not exist", name,
							   table->rules->name, table->parent->track->name),
						errhint("Call sphook_sync with the column's present name.")));
	if (!OidIsValid(get_array_type(column->base_type)) || input_may_check_domain(column->base_type))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot copy into column \"%s\" of %s, which has type %s", name,
							   table->rules->name, format_type_be(column->type)),
						errhint("Copy a list or an object into a jsonb column.")));
}

ChildTable *
child_table_open(const Target *parent, const ChildRules *rules)
{
	const Track *track = parent->track;
	Oid relid = lock_child_table(parent, rules);
	ChildTable *table = palloc(sizeof(ChildTable));

	*table = (ChildTable){rules, parent, table_owner(relid)};
	if (!OidIsValid(table->owner))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("table %s, which track \"%s\" uses, does not exist", rules->name,
							   track->name),
						errhint("Call sphook_sync with the table's present name.")));
	if (!registration_covers(&track->registration, table->owner))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("table %s, which track \"%s\" uses, has a new owner", rules->name,
							   track->name),
						errhint("Call sphook_sync again, as that role or one of its members.")));

	describe(&table->parent_column, table, relid, rules->parent_column);
	table->columns = palloc(rules->ncolumns * sizeof(Column));
	for (int i = 0; i < rules->ncolumns; i++)
		describe(&table->columns[i], table, relid, rules->columns[i]);
	if (!OidIsValid(
			lookup_type_cache(table->columns[CHILD_KEY].base_type, TYPECACHE_CMP_PROC)->cmp_proc))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_FUNCTION),
						errmsg("key column \"%s\" of %s has a type that cannot be sorted",
							   rules->columns[CHILD_KEY], rules->name),
						errhint("Choose a key column that can be indexed.")));
	return table;
}

static Arg
array_of_column(const Column *column, const List *rows, int position)
{
	ArrayBuildState *array = initArrayResult(column->base_type, CurrentMemoryContext, true);

	foreach_ptr (const Arg, row, rows)
		accumArrayResult(array, row[position].value, row[position].isnull, column->base_type,
						 CurrentMemoryContext);
	return arg_datum(get_array_type(column->base_type),
					 makeArrayResult(array, CurrentMemoryContext));
}

/*
 * Runs a statement whose first argument is the parent's key.  An array of the rows' values
 * follows for each of the columns.
 */
static uint64
run_as_owner(ChildTable *table, StatementKind kind, const char *sql, const List *rows,
			 ColumnSet columns)
{
	Arg args[1 + 1 + MAX_COPIED_COLUMNS];
	int nargs = 0;
	TargetStatement which = {kind, 0, sql};
	RoleScope scope;
	uint64 count;

	args[nargs++] = column_parse(&table->parent_column, table->parent->key);
	for (int i = 0; i < table->rules->ncolumns; i++)
		if (columns & column_bit(i))
			args[nargs++] = array_of_column(&table->columns[i], rows, i);

	/* The plan is kept under its text and its arguments' types, which a migration may change. */
	for (int i = 0; i < nargs; i++)
		which.columns = hash_combine64(which.columns, args[i].type);
	check_session_for(table->owner);
	role_begin(&scope, table->owner, table->parent->track->search_path);
	count = run_on_target(table->parent->layout, which, args, nargs);
	role_end(&scope);
	return count;
}

/* The columns' names, each after the prefix, separated by commas. */
static const char *
names_of(const ChildTable *table, const char *prefix, ColumnSet columns)
{
	StringInfo names = makeStringInfo();

	for (int i = 0; i < table->rules->ncolumns; i++)
		if (columns & column_bit(i))
			appendStringInfo(names, "%s%s%s", names->len > 0 ? ", " : "", prefix,
							 quote_identifier(table->columns[i].name));
	return names->data;
}

/* The relation "u", which has the arrays that run_as_owner() passes for these columns. */
static const char *
given_rows(const ChildTable *table, ColumnSet columns)
{
	StringInfo arrays = makeStringInfo();

	for (int i = 0, parameter = 2; i < table->rules->ncolumns; i++)
		if (columns & column_bit(i))
			appendStringInfo(arrays, "%spg_catalog.unnest($%d)", arrays->len > 0 ? ", " : "",
							 parameter++);
	return psprintf("ROWS FROM (%s) u(%s)", arrays->data, names_of(table, "", columns));
}

/* The condition that "t" is a row of the parent, and with by_key that it has the key of "u". */
static const char *
row_condition(const ChildTable *table, bool by_key)
{
	StringInfo sql = makeStringInfo();

	append_equality(sql, &table->parent_column, 1);
	if (by_key)
	{
		appendStringInfoString(sql, " AND ");
		append_equality_to(sql, &table->columns[CHILD_KEY], names_of(table, "u.", ONLY_KEY));
	}
	return sql->data;
}

static uint64
select_rows(ChildTable *table, StatementKind kind, ColumnSet columns)
{
	return run_as_owner(table, kind,
						psprintf("SELECT %s FROM %s t WHERE %s", names_of(table, "t.", columns),
								 table->rules->name, row_condition(table, false)),
						NIL, 0);
}

List *
child_table_read(ChildTable *table)
{
	int ncolumns = table->rules->ncolumns;
	uint64 count = select_rows(table, STATEMENT_LATEST_CHILDREN, ALL_COLUMNS);
	List *rows = NIL;

	for (uint64 n = 0; n < count; n++)
	{
		Arg *row = palloc(ncolumns * sizeof(Arg));

		for (int i = 0; i < ncolumns; i++)
		{
			bool isnull;
			Datum value = result_datum(SPI_tuptable, n, i, &isnull);

			row[i] = column_copy(&table->columns[i], value, isnull);
		}
		if (!row[CHILD_KEY].isnull)
			rows = lappend(rows, row);
	}
	SPI_freetuptable(SPI_tuptable);
	return rows;
}

/*
 * The rows were read as last committed.  A transaction that has an older snapshot may be
 * unable to reach some of them, and must then start again.
 */
static void
run_write(ChildTable *table, const List *rows, ColumnSet columns, const char *sql)
{
	if (run_as_owner(table, STATEMENT_ON_CHILDREN, sql, rows, columns) >= list_length(rows))
		return;
	if (IsolationUsesXactSnapshot() && select_rows(table, STATEMENT_ON_CHILDREN, 0) <
										   select_rows(table, STATEMENT_LATEST_CHILDREN, 0))
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("could not serialize access due to concurrent insert into %s",
							   table->rules->name),
						errhint("Run the transaction again.")));
	ereport(ERROR, (errcode(ERRCODE_TRIGGERED_ACTION_EXCEPTION),
					errmsg("%s did not take the change", table->rules->name),
					errhint("Look for a trigger or policy that skips the change.")));
}

void
child_table_insert(ChildTable *table, const List *rows)
{
	if (rows != NIL)
		run_write(table, rows, ALL_COLUMNS,
				  psprintf("INSERT INTO %s (%s, %s) OVERRIDING SYSTEM VALUE SELECT $1, u.* FROM %s",
						   table->rules->name, quote_identifier(table->parent_column.name),
						   names_of(table, "", ALL_COLUMNS), given_rows(table, ALL_COLUMNS)));
}

void
child_table_update(ChildTable *table, const List *rows, ColumnSet columns)
{
	if (rows != NIL)
		run_write(table, rows, columns | ONLY_KEY,
				  psprintf("UPDATE %s t SET (%s) = ROW(%s) FROM %s WHERE %s", table->rules->name,
						   names_of(table, "", columns), names_of(table, "u.", columns),
						   given_rows(table, columns | ONLY_KEY), row_condition(table, true)));
}

void
child_table_delete(ChildTable *table, const List *rows)
{
	if (rows != NIL)
		run_write(table, rows, ONLY_KEY,
				  psprintf("DELETE FROM %s t USING %s WHERE %s", table->rules->name,
						   given_rows(table, ONLY_KEY), row_condition(table, true)));
}
