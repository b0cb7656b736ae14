/*
 * row_records.c
 *		The records that name one row, under any of its keys.
 *
 * Records and keys are read without locks.  Whoever changes a record goes on to save the key
 * that it names, and so makes any concurrent work on that key start again.
 */
#include "postgres.h"

#include "compat.h"
#include "state/record/record_store.h"
#include "state/row/row_records.h"
#include "state/row/standing.h"
#include "text/compare.h"

#define ERRCODE_RETRY_ROW MAKE_SQLSTATE('S', 'P', '0', '2', '4')

void
call_for_retry(void)
{
	ereport(ERROR, (errcode(ERRCODE_RETRY_ROW), errmsg("another event came first"),
					errhint("Try again.")));
}

bool
is_call_for_retry(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_RETRY_ROW;
}

RowKey *
row_records_key(RowRecords *records, int64 target_id, const char *text)
{
	foreach_ptr (RowKey, key, records->known_keys)
		if (key->target_id == target_id && strcmp(key->key, text) == 0)
			return key;
	records->known_keys = lappend(
		records->known_keys, (records->is_unstored ? row_key_new : row_key_load)(target_id, text));
	return llast(records->known_keys);
}

RowKey *
row_records_key_of(const RowRecords *records, int64 target_id)
{
	foreach_ptr (RowKey, key, records->keys)
		if (key->target_id == target_id)
			return key;
	return NULL;
}

static Record *
load_record(RowRecords *records, const Track *track, const char *id)
{
	foreach_ptr (Record, record, records->loaded)
		if (strcmp(record->id, id) == 0 && strcmp(record->object, track->records) == 0 &&
			strcmp(record->source, track->source) == 0)
			return record;
	records->loaded = lappend(records->loaded, record_load(track->source, track->records, id));
	return llast(records->loaded);
}

const Track *
linked_track(const RowKey *key, const char *name)
{
	const Track *track = track_find(name);

	return track && track->target_id == key->target_id ? track : NULL;
}

void
view_links(RowRecords *records, RowKey *key)
{
	ListCell *cell;

	foreach (cell, key->links)
	{
		KeyLink *link = lfirst(cell);
		const Track *track = link->view ? link->view->track : linked_track(key, link->track);
		Record *record =
			track && track->rules ? load_record(records, track, link->record_id) : NULL;

		/* A record that has been merged into another is listed under that one's id. */
		if (track == NULL || (record && strcmp(record->id, link->record_id) != 0))
			key->links = foreach_delete_current(key->links, cell);
		else if (record)
			link->view = record_view(record, track, records->machine, key->decisions);
	}
}

bool
is_of_object(const KeyLink *link, const char *object)
{
	return link->view && strcmp(link->view->record->object, object) == 0;
}

/* Adds a link to those that the row shows.  Of an object that has "prefer", it shows only one. */
static List *
add_if_current(List *current, KeyLink *link)
{
	ListCell *cell;

	if (link->view == NULL || link->view->leader == NULL)
		return current;
	foreach (cell, current)
	{
		KeyLink *rival = lfirst(cell);

		if (link->view->track->rules->prefer && is_of_object(rival, link->view->record->object) &&
			rival->view->record != link->view->record)
		{
			if (!stands_higher(standing_of(link->view), standing_of(rival->view)))
				return current;
			current = foreach_delete_current(current, cell);
		}
	}
	return lappend(current, link);
}

static void
gather_key(RowRecords *records, RowKey *key)
{
	if (list_member_ptr(records->keys, key))
		return;
	records->keys = lappend(records->keys, key);
	view_links(records, key);
	foreach_ptr (KeyLink, link, key->links)
		records->current = add_if_current(records->current, link);
}

void
row_records_gather(RowRecords *records, const Target *row, const Arg *values)
{
	Target changed = *row;
	const char *identity = row->found && row->track->object ? target_identity(row) : NULL;
	ListCell *cell;

	records->keys = records->current = NIL;
	gather_key(records, row_records_key(records, row->track->target_id, row->key));
	changed.values = unconstify(Arg *, values);
	foreach_ptr (const TableUse, use, row->layout->sibling_uses)
	{
		const char *key = records->is_unstored ? NULL : target_key_text(&changed, use->key_column);

		if (key)
			gather_key(records, row_records_key(records, use->target_id, key));
	}

	/* A row whose key has been changed may still hold what its former records gave it. */
	if (identity && records->identity == NULL)
		records->identity = row_records_key(records, row->track->target_id,
											psprintf(IDENTITY_PREFIX "%s", identity));
	foreach (cell, records->known_keys)
		if (((RowKey *) lfirst(cell))->given.stamp > records->given.stamp)
			records->given = ((RowKey *) lfirst(cell))->given;

	/* The key may have been another row's, and then tells what that row was given. */
	if (records->identity && row->layout->sibling_uses == NIL && row->word &&
		strings_equal(records->identity->given.word, row->word) &&
		!strings_equal(records->given.word, row->word))
	{
		records->identity->given.stamp = records->given.stamp;
		records->given = records->identity->given;
	}
}

int
row_state(const RowRecords *records, const Target *row)
{
	int given = machine_state(records->machine, records->given.state);

	if (given >= 0 && strings_equal(records->given.word, row->word))
		return given;
	return state_of_word(&row->words, row->word);
}

/* Whether one of the key's records still has the event that a decision is about. */
static bool
is_still_listed(const RowKey *key, const EventDecision *decision)
{
	foreach_ptr (const KeyLink, link, key->links)
		if (strcmp(link->track, decision->track) == 0 &&
			(link->view == NULL || record_find_event(link->view->record, decision->event_id)))
			return true;
	return false;
}

void
row_records_save(RowRecords *records)
{
	ListCell *key_cell;
	ListCell *cell;

	foreach (key_cell, records->known_keys)
	{
		RowKey *key = lfirst(key_cell);

		if (!key->must_save)
			continue;
		foreach (cell, key->decisions)
			if (!is_still_listed(key, lfirst(cell)))
				key->decisions = foreach_delete_current(key->decisions, cell);
		if (!row_key_save(key))
			call_for_retry();
		key->must_save = false;
	}
}
