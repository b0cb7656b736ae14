/*
 * table.c
 *		How tracks use an application's table, and the columns that each one reads and writes.
 *
 * Thousands of tenants' tracks may use one table, nearly all in the same way.
 * So nothing here lists the tracks: sphook.table_uses() skips through an index
 * to the distinct ways, and tracks that name the same columns share a Layout.
 *
 * A track stores the names of its table and columns.  A Layout is checked
 * against the catalog whenever the catalog has changed, and rebuilt if it no
 * longer matches, so a migration never leaves a stale plan behind.  A caller
 * that will read or write rows locks the table first.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_constraint.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "cache/config_cache.h"
#include "compat.h"
#include "exec/catalog.h"
#include "state/table/table.h"
#include "text/compare.h"

/*
 * Reads the columns key_column, state_column, machine, is_sync and target_id, where '' stands for
 * none.
 */
static TableUse
use_from_row(SPITupleTable *rows, uint64 row)
{
	const char *state_column = result_string(rows, row, 1);
	const char *machine = result_string(rows, row, 2);

	return (TableUse){.key_column = result_string(rows, row, 0),
					  .state_column = state_column[0] ? state_column : NULL,
					  .machine = machine[0] ? machine : NULL,
					  .is_sync = DatumGetBool(result_value(rows, row, 3)),
					  .target_id = DatumGetInt64(result_value(rows, row, 4))};
}

/*
 * Loads a TrackedTable into the cache.  The entry's name is one byte that gives
 * the length of the schema's name, then the schema's name, then the table's.
 */
static void *
load_table(const char *name)
{
	static Statement select_uses = {"SELECT key_column, state_column, machine, is_sync, target_id"
									" FROM sphook.table_uses($1, $2)"};
	static Statement select_subscribed = {
		"SELECT key_column, state_column, coalesce(machine, ''), object IS NOT NULL, target_id, name"
		" FROM sphook.track_config"
		" WHERE target_table = $2::name AND target_schema = $1::name AND has_subscriptions ORDER BY name"};
	TrackedTable *table = palloc0(sizeof(TrackedTable));
	const char *relation = name + 1 + name[0];
	Arg names[] = {arg_text(pnstrdup(name + 1, name[0])), arg_text(relation)};
	uint64 count;

	table->memory = CurrentMemoryContext;
	config_depends_on(CONFIG_TABLE, relation);
	count = query_read_latest(&select_uses, names, lengthof(names));
	for (uint64 row = 0; row < count; row++)
	{
		TableUse *use = palloc(sizeof(TableUse));

		*use = use_from_row(SPI_tuptable, row);
		table->uses = lappend(table->uses, use);
	}

	count = query_read_latest(&select_subscribed, names, lengthof(names));
	for (uint64 row = 0; row < count; row++)
	{
		SubscribedTrack *track = palloc(sizeof(SubscribedTrack));

		*track =
			(SubscribedTrack){result_string(SPI_tuptable, row, 5), use_from_row(SPI_tuptable, row)};
		table->subscribed = lappend(table->subscribed, track);
	}
	return table;
}

TrackedTable *
tracked_table(const char *schema, const char *name)
{
	static ConfigCache cache = {load_table, CONFIG_NOTHING};
	char joined[2 * NAMEDATALEN];
	size_t schema_length = strlcpy(joined + 1, schema, NAMEDATALEN);

	Assert(schema_length < NAMEDATALEN);
	joined[0] = (char) schema_length;
	strlcpy(joined + 1 + schema_length, name, NAMEDATALEN);
	return config_lookup(&cache, joined);
}

static bool
has_order(const Layout *layout, const char *state_column, const char *machine)
{
	return strings_equal(layout->columns[STATE_COLUMN].name, state_column) &&
		   strings_equal(layout->machine, machine);
}

bool
layout_is_sibling(const Layout *layout, const TableUse *use)
{
	return has_order(layout, use->state_column, use->machine);
}

/* The names of the primary key's columns, in the table's order, and its index. */
static List *
primary_key_columns(Oid relid, Oid *index)
{
	Oid constraint;
	Bitmapset *numbers = get_primary_key_attnos(relid, false, &constraint);
	List *names = NIL;

	for (int i = -1; (i = bms_next_member(numbers, i)) >= 0;)
		names =
			lappend(names, get_attname(relid, (AttrNumber) (i + FirstLowInvalidHeapAttributeNumber),
									   false));
	*index = names != NIL ? get_constraint_index(constraint) : InvalidOid;
	return names;
}

int
layout_position(const Layout *layout, const char *column)
{
	for (int i = 0; i < layout->ncolumns; i++)
		if (layout->columns[i].number != InvalidAttrNumber &&
			strcmp(layout->columns[i].name, column) == 0)
			return i;
	return -1;
}

/* Whether the layout was built for the same columns and machine as the track names. */
static bool
layout_matches_track(const Layout *layout, const Track *track)
{
	const Rules *rules = track->rules;

	if (strcmp(layout->columns[KEY_COLUMN].name, track->key_column) != 0 ||
		!has_order(layout, track->state_column, track->machine) ||
		layout->ncopied != rules->ncopied || layout->nexpected != rules->nexpected)
		return false;
	for (int i = 0; i < layout->ncopied + layout->nexpected; i++)
		if (strcmp(layout->columns[FIRST_COPIED_COLUMN + i].name, slot_at(rules, i)->column) != 0)
			return false;
	return true;
}

/* Whether the catalog still describes the table as the layout does. */
static bool
layout_is_current(Layout *layout)
{
	uint64 generation = catalog_generation();
	Oid index;

	if (layout->checked_at == generation)
		return true;
	for (int i = 0; i < layout->ncolumns; i++)
		if (layout->columns[i].name && !column_is_current(&layout->columns[i], layout->relid))
			return false;

	(void) primary_key_columns(layout->relid, &index);
	if (index != layout->primary_key_index)
		return false;
	layout->checked_at = generation;
	return true;
}

Layout *
layout_find(TrackedTable *table, const Track *track, Oid relid)
{
	foreach_ptr (Layout, layout, table->layouts)
		if (layout->relid == relid && layout_matches_track(layout, track))
			return layout_is_current(layout) ? layout : NULL;
	return NULL;
}

/*
 * Appends a column to the layout.  If name is NULL or the table has no such
 * column, the entry's number is InvalidAttrNumber.
 */
static void
add_column(Layout *layout, const char *name)
{
	Column *column = &layout->columns[layout->ncolumns++];

	if (name)
		column_describe(column, layout->relid, pstrdup(name));
}

static void
add_required_column(Layout *layout, const Track *track, const char *name)
{
	add_column(layout, name);
	if (name && layout->columns[layout->ncolumns - 1].number == InvalidAttrNumber)
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_COLUMN),
				 errmsg("column \"%s\" of %s, which track \"%s\" uses, does not exist", name,
						layout->quoted_name, track->name),
				 errhint("Call %s with the column's present name.", registering_function(track))));
}

/*
 * Adds the key columns of the table's other tracks, and notes which of this
 * track's columns are such keys.  If the table has lost another track's key
 * column, that must not stop this track.
 */
static void
add_other_keys(Layout *layout)
{
	foreach_ptr (TableUse, use, layout->table->uses)
	{
		int position = layout_position(layout, use->key_column);

		if (layout_is_sibling(layout, use))
		{
			layout->has_sync |= use->is_sync;
			if (position != KEY_COLUMN)
				layout->sibling_uses = lappend(layout->sibling_uses, use);
		}
		if (position < 0)
			add_column(layout, use->key_column);
		else if (position >= FIRST_COPIED_COLUMN &&
				 position < FIRST_COPIED_COLUMN + layout->ncopied)
			layout->copied_keys |= column_bit(position);
	}
}

static void
add_identity(Layout *layout, const List *primary_key)
{
	if (list_length(primary_key) == 1 &&
		layout_position(layout, linitial(primary_key)) == KEY_COLUMN)
		return;
	foreach_ptr (const char, name, primary_key)
	{
		if (layout_position(layout, name) < 0)
			add_column(layout, name);
		layout->identity = lappend_int(layout->identity, layout_position(layout, name));
	}
}

/*
 * Adds a finished layout to the table's cache entry, in place of any that it
 * replaces.  An outer call may still be using an old layout, so its memory is
 * freed only at the end of the transaction.
 */
static void
replace_layout(TrackedTable *table, const Track *track, Layout *layout)
{
	MemoryContext caller = MemoryContextSwitchTo(table->memory);
	ListCell *cell;

	foreach (cell, table->layouts)
	{
		Layout *old = lfirst(cell);

		if (layout_matches_track(old, track))
		{
			MemoryContextSetParent(old->memory, TopTransactionContext);
			table->layouts = foreach_delete_current(table->layouts, cell);
		}
	}
	table->layouts = lappend(table->layouts, layout);
	MemoryContextSetParent(layout->memory, table->memory);
	MemoryContextSwitchTo(caller);
}

Layout *
layout_build(TrackedTable *table, const Track *track, Oid relid)
{
	/*
	 * The new context stays a child of the caller's until nothing more can fail,
	 * so an error frees it.
	 */
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "sphook table layout", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(memory);
	Layout *layout = palloc0(sizeof(Layout));
	List *primary_key = primary_key_columns(relid, &layout->primary_key_index);

	layout->table = table;
	layout->memory = memory;
	layout->relid = relid;
	layout->quoted_name = quote_qualified_identifier(track->target_schema, track->target_table);
	layout->machine = track->machine ? pstrdup(track->machine) : NULL;
	layout->ncopied = track->rules->ncopied;
	layout->nexpected = track->rules->nexpected;
	Assert(layout->ncopied <= MAX_COPIED_COLUMNS);
	layout->has_sync = track->object != NULL;
	layout->columns =
		palloc0(sizeof(Column) * (FIRST_COPIED_COLUMN + layout->ncopied + layout->nexpected +
								  list_length(table->uses) + list_length(primary_key)));

	add_required_column(layout, track, track->key_column);
	add_required_column(layout, track, track->state_column);
	for (int i = 0; i < layout->ncopied + layout->nexpected; i++)
		add_required_column(layout, track, slot_at(track->rules, i)->column);
	add_other_keys(layout);
	add_identity(layout, primary_key);

	MemoryContextSwitchTo(caller);
	replace_layout(table, track, layout);
	return layout;
}
