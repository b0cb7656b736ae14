/*
 * pruning.c
 *		For pruning: which events must keep their content, and which keys have lost their rows.
 *
 * A record copies no content, so a value that is to be written again is read from its event.
 * That happens when a sync is registered again, when a row is repaired or checked, when another
 * of a row's records becomes the current one, and when a held record gets its row.
 *
 * Nothing here reads a body unless an object's definition has changed, and nothing waits for a
 * lock.  Whatever cannot be looked at counts as needed, since pruning will ask again.
 */
#include "postgres.h"

#include "catalog/objectaddress.h"

#include "compat.h"
#include "exec/call.h"
#include "state/record/field.h"
#include "state/record/record_store.h"
#include "state/row/row_records.h"
#include "state/table/target_keys.h"
#include "text/pattern.h"

typedef struct Needs
{
	Record *record;
	const char *key; /* of the row that is being looked at */
	List *event_ids; /* may have repetitions */
} Needs;

static void
need_claims(Needs *needs, const List *claims)
{
	foreach_ptr (const Claim, claim, claims)
		needs->event_ids = lappend(needs->event_ids, unconstify(char *, claim->event->id));
}

static bool
has_unasked(const List *claims)
{
	foreach_ptr (const Claim, claim, claims)
		if (is_unasked(claim))
			return true;
	return false;
}

/* The work for target_run(): adds the events that one track needs for its row. */
static void
add_needs_of_row(Target *row, void *arg)
{
	Needs *needs = arg;
	const Track *track = row->track;
	const Rules *rules = track->rules;
	const RowKey *key;
	RecordView *view;
	bool is_held;

	target_select_key(row, needs->key);
	(void) target_read(row);
	key = row_key_load(track->target_id, row->key);
	is_held = key->waiting_since != 0 && track->on_missing == MISSING_HOLD;
	if (!row->found && !is_held)
		return;

	view = record_view(needs->record, track, row->words.machine, key->decisions);
	for (int slot = 0; slot < list_length(rules->slots); slot++)
		if (slot_at(rules, slot)->kind == SLOT_VALUE &&
			(copies_values(rules) || (slot != rules->key_slot && slot != rules->object_slot)))
			need_claims(needs, field_carriers(view, slot));

	/*
	 * If the condition refuses an event, an earlier one takes its place.  A held event is also
	 * shown to the handlers of the jobs that it will make.
	 */
	foreach_ptr (const PartView, part, view->parts)
		if (track->condition && has_unasked(part->latest))
			need_claims(needs, part->claims);
		else if (is_held)
			need_claims(needs, part->latest);
}

/*
 * sphook.needed_events(source text, object text, record_id text) returns the ids of the record's
 * events that are needed, or NULL if that cannot be told now.
 */
PG_FUNCTION_INFO_V1(sphook_needed_events);

Datum
sphook_needed_events(PG_FUNCTION_ARGS)
{
	const char *source = string_argument(fcinfo, 0);
	const char *object = string_argument(fcinfo, 1);
	const SourceTracks *tracks = tracks_of_source(source);
	Needs needs = {record_load(source, object, string_argument(fcinfo, 2))};

	for (int i = 0; i < tracks->count; i++)
	{
		const Track *track = tracks->tracks[i];
		const RecordLink *link = record_find_link(needs.record, track);
		Target row = {.track = track, .table_lock = AccessShareLock, .no_wait = true};

		if (strcmp(track->records, object) != 0)
			continue;
		needs.key = link ? link->key : NULL;
		if (track->rules == NULL || (needs.key && target_run(&row, add_needs_of_row, &needs, 0)))
			PG_RETURN_NULL();
	}
	PG_RETURN_POINTER(strlist_to_textarray(needs.event_ids));
}

typedef struct RowSearch
{
	List *keys;
	int next; /* after an error, the position of the key that caused it */
	List *missing;
	Statement by_identity;
} RowSearch;

static bool
has_row(Target *row, RowSearch *search, const char *key)
{
	if (key[0] == IDENTITY_PREFIX[0])
		return target_has_identity(row, key + 1, &search->by_identity);
	target_select_key(row, key);
	return target_read(row);
}

/* The work for target_run(). */
static void
find_missing(Target *row, void *arg)
{
	RowSearch *search = arg;

	for (; search->next < list_length(search->keys); search->next++)
		if (!has_row(row, search, list_nth(search->keys, search->next)))
			search->missing = lappend(search->missing, list_nth(search->keys, search->next));
}

/*
 * sphook.keys_without_rows(track text, keys text[]) returns those of the keys that certainly have
 * no row.  It gives up, without an error, if the table is locked or the track is broken.
 */
PG_FUNCTION_INFO_V1(sphook_keys_without_rows);

Datum
sphook_keys_without_rows(PG_FUNCTION_ARGS)
{
	Target row = {.track = track_find(string_argument(fcinfo, 0)),
				  .table_lock = AccessShareLock,
				  .no_wait = true};
	RowSearch search = {patterns_from_array(PG_GETARG_DATUM(1))};

	/* A key that its column can no longer hold is passed over. */
	for (; row.track && search.next < list_length(search.keys); search.next++)
	{
		ErrorData *error = target_run(&row, find_missing, &search, 0);

		if (error == NULL || ERRCODE_TO_CATEGORY(error->sqlerrcode) != ERRCODE_DATA_EXCEPTION)
			break;
	}
	if (search.by_identity.plan)
		SPI_freeplan(search.by_identity.plan);
	PG_RETURN_POINTER(strlist_to_textarray(search.missing));
}
