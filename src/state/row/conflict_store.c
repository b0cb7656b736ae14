/*
 * conflict_store.c
 *		The list of conflicts that sphook.conflicts shows.
 *
 * A row's conflicts follow from its records.  They are also kept as rows of their own, so
 * that listing them does not mean reading every record.  Those rows are written only together
 * with the row's key, whose lock covers them.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "compat.h"
#include "jobs/notice.h"
#include "state/row/conflict_store.h"
#include "text/compare.h"
#include "text/string_object.h"

#define CONFLICT_KEY "target_id, key, track, event_id, column_name"
#define CONFLICT_COLUMNS CONFLICT_KEY ", reason, since, source, incoming_state"

static OwnTable by_key = {"conflict_store", CONFLICT_COLUMNS, "target_id, key"};
static OwnTable by_conflict = {"conflict_store", CONFLICT_COLUMNS, CONFLICT_KEY};

enum
{
	LISTED_TRACK = 2,
	LISTED_EVENT_ID,
	LISTED_COLUMN,
	LISTED_REASON,
	LISTED_COLUMNS = 9
};

static void
notify_conflict(const Track *track, const char *key, const Conflict *conflict)
{
	JsonbParseState *data = string_object_begin();

	string_object_add(data, slice_of("track"), slice_of(track->name));
	string_object_add(data, slice_of("key"), slice_of(key));
	string_object_add(data, slice_of("reason"), slice_of(conflict->reason));
	string_object_add(data, slice_of("source"), slice_of(track->source));
	string_object_add(data, slice_of("event_id"), slice_of(conflict->event_id));
	string_object_add(data, slice_of("column_name"), slice_of(conflict->column));
	notice_record("conflict.opened", key, string_object_end(data));
}

static List *
listed_under(const RowKey *key)
{
	return key->has_conflicts ?
			   own_table_fetch_all(&by_key, ARGS(arg_int64(key->target_id), arg_text(key->key))) :
			   NIL;
}

static bool
listed_equals(const Arg *listed, int column, const char *text)
{
	return strings_equal(string_of_arg(listed[column]), text);
}

/* Finds the conflict among the listed ones.  With any_event, another event's matches too. */
static Arg *
find_listed(const List *rows, const Track *track, const Conflict *conflict, bool any_event)
{
	foreach_ptr (Arg, listed, rows)
		if (listed_equals(listed, LISTED_TRACK, track->name) &&
			listed_equals(listed, LISTED_COLUMN, conflict->column ? conflict->column : "") &&
			(any_event || listed_equals(listed, LISTED_EVENT_ID, conflict->event_id)))
			return listed;
	return NULL;
}

static void
insert_conflict(const RowKey *key, const Track *track, const Conflict *conflict)
{
	own_table_insert(&by_conflict, ARGS(arg_int64(key->target_id), arg_text(key->key),
										arg_text(track->name), arg_text(conflict->event_id),
										arg_text(conflict->column ? conflict->column : ""),
										arg_text(conflict->reason), arg_time(GetCurrentTimestamp()),
										arg_text(track->source), arg_text(conflict->word)));
}

static void
delete_listed(const Arg *listed)
{
	(void) own_table_delete(&by_conflict, listed, LISTED_COLUMN + 1);
}

void
store_conflicts(RowKey *key, const Track *track, const List *conflicts)
{
	List *before;
	List *ended;
	ListCell *cell;

	if (conflicts == NIL && !key->has_conflicts)
		return;
	if (!key->revision.is_locked && !row_key_save(key))
		call_for_retry();
	before = listed_under(key);
	ended = list_copy(before);
	key->has_conflicts = false;
	key->must_save = true;

	foreach (cell, conflicts)
	{
		Conflict *conflict = lfirst(cell);
		Arg *listed = find_listed(before, track, conflict, false);

		if (conflict->is_repeated)
			continue;
		key->has_conflicts = true;
		ended = list_delete_ptr(ended, listed);
		conflict->is_new = listed == NULL;
		if (listed == NULL)
		{
			insert_conflict(key, track, conflict);

			/*
			 * A read that only repeats a listed conflict records no notice.  Otherwise a
			 * consumer that answers each notice with a refresh might never stop.
			 */
			if (!(conflict->is_read && find_listed(before, track, conflict, true)))
				notify_conflict(track, key->key, conflict);
		}
		else if (!listed_equals(listed, LISTED_REASON, conflict->reason))
		{
			listed[LISTED_REASON] = arg_text(conflict->reason);
			(void) own_table_update(&by_conflict, listed, LISTED_COLUMNS);
			conflict->is_new = true;
		}
	}

	foreach (cell, ended)
		if (listed_equals(lfirst(cell), LISTED_TRACK, track->name))
			delete_listed(lfirst(cell));
		else
			key->has_conflicts = true;
}

void
clear_conflicts(RowKey *key)
{
	List *listed = listed_under(key);
	ListCell *cell;

	foreach (cell, listed)
		delete_listed(lfirst(cell));
	key->has_conflicts = false;
	key->must_save = true;
}

const char *
listed_reason(const Track *track, const char *key, const char *event_id, const char *column)
{
	const Arg *listed = own_table_fetch(&by_conflict, ARGS(arg_int64(track->target_id),
														   arg_text(key), arg_text(track->name),
														   arg_text(event_id), arg_text(column)));

	return listed ? string_of_arg(listed[LISTED_REASON]) : NULL;
}
