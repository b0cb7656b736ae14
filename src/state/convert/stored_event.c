/*
 * stored_event.c
 *		Settling records from the events that an earlier release stored.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "compat.h"
#include "exec/call.h"
#include "state/apply/settlement.h"
#include "state/convert/convert.h"
#include "state/record/event_body.h"
#include "state/record/record_store.h"
#include "state/row/key_links.h"
#include "store/event_store.h"
#include "text/compare.h"

/*
 * The remembered state counts as given by the records if a stored event had it.  If only events
 * with other states are stored, it was the application's.
 */
static void
note_given_state(RowKey *key, const Target *row, const Extract *extract)
{
	const Machine *machine = part_machine(extract->rule->kind, row->words.machine);
	const char *state = state_on_record(
		extract->rule->kind, state_name(machine, machine_state_any_case(machine, extract->state)));

	if (state == NULL || key->given.word)
		return;
	key->given.state = strings_equal(state, key->given.seen) ? state : NULL;
	if (key->given.state == NULL)
		return;
	key->given.word = word_of_state(&row->words, machine_state(row->words.machine, state));
}

static bool
is_usable(const Target *row, const Extract *extract)
{
	return extract->record_id && extract->unused != UNUSED_WRONG_MODE &&
		   machine_state_any_case(part_machine(extract->rule->kind, row->words.machine),
								  extract->state) != UNKNOWN_STATE;
}

static void
convert_into_record(Target *row, Settlement *settlement, bool is_held)
{
	const Track *track = row->track;
	Record *record = settlement->record;
	RecordLink former;
	RecordLink *link = settle_record(settlement, record, &former);
	RowKey *key;

	if (link == NULL)
		elog(ERROR, "record \"%s\" was written during the update", record->id);
	if (former.key && !strings_equal(former.key, link->key))
	{
		former.key = converted_key(row, former.key);
		row_records_unlink(&former, record);
	}
	if (link->key == NULL)
		return;

	key = row_key_load(track->target_id, converted_key(row, link->key));
	note_given_state(key, row, linitial(settlement->incoming.extracts));
	link_converted_record(key, row, record);
	if (is_held)
	{
		key->waiting_since = GetCurrentTimestamp();
		link->is_waiting = true;
		(void) record_save_settled(record, track, row->words.machine);
	}
	(void) row_key_save(key);
}

/*
 * sphook.convert_stored_event(track text, event_id text, was_covered boolean, is_held boolean)
 * returns whether a record has taken the event.  One that no track covered, such as a failed
 * refund, joins only a record that exists.
 */
PG_FUNCTION_INFO_V1(sphook_convert_stored_event);

Datum
sphook_convert_stored_event(PG_FUNCTION_ARGS)
{
	const char *event_id = string_argument(fcinfo, 1);
	const SourceTracks *tracks;
	const Track *track;
	Target row;
	List **all_extracts;
	List *extracts = NIL;
	bool is_taken = false;

	if (!conversion_begin(&row, string_argument(fcinfo, 0)))
		PG_RETURN_BOOL(false);
	track = row.track;
	tracks = tracks_of_source(track->source);
	all_extracts = palloc0(tracks->count * sizeof(List *));
	for (int i = 0; i < tracks->count; i++)
	{
		if (tracks->tracks[i]->rules && strings_equal(tracks->tracks[i]->records, track->records))
			all_extracts[i] = read_stored_event(tracks->tracks[i], event_id);
		if (strcmp(tracks->tracks[i]->name, track->name) == 0)
		{
			row.track = tracks->tracks[i];
			extracts = all_extracts[i];
		}
	}

	while (extracts != NIL)
	{
		List *of_record = take_first_record(&extracts);
		const Extract *first = linitial(of_record);
		Settlement settlement = {
			.record_id = first->record_id,
			.incoming = {event_id, row.track, row.words.machine, of_record, tracks, all_extracts}};

		if (!is_usable(&row, first))
			continue;
		settlement.record = record_load(track->source, track->records, first->record_id);
		if (!PG_GETARG_BOOL(2) && settlement.record->revision.number == 0)
			continue;
		convert_into_record(&row, &settlement, PG_GETARG_BOOL(3));
		is_taken = true;
	}
	PG_RETURN_BOOL(is_taken);
}

static void
resolve_events(RowKey *key, const KeyLink *link, const char *state, TimestampTz at)
{
	const Track *track = link->view->track;

	foreach_ptr (const Part, part, link->view->record->parts)
		foreach_ptr (const RecordEvent, event, part->events)
		{
			EventDecision *decision;
			EventRecord stored;

			if (!event_store_fetch(track->source, event->id, &stored) || stored.received_at > at)
				continue;
			decision = row_key_decide(key, track, event->id);
			decision->is_resolved = true;
			decision->forced_state = state;
		}
}

/*
 * sphook.convert_resolution(track text, key text, word text, at timestamptz) repeats a call of
 * sphook_resolve() for the events that had come by then, which the memory no longer had.
 */
PG_FUNCTION_INFO_V1(sphook_convert_resolution);

Datum
sphook_convert_resolution(PG_FUNCTION_ARGS)
{
	Target row;
	const char *state;
	RowKey *key;

	if (!conversion_begin(&row, string_argument(fcinfo, 0)))
		PG_RETURN_VOID();
	key = row_key_load(row.track->target_id, string_argument(fcinfo, 1));
	state = state_name(row.words.machine, state_of_word(&row.words, string_argument(fcinfo, 2)));
	view_links(&(RowRecords){row.words.machine}, key);
	foreach_ptr (KeyLink, link, key->links)
		if (link->view && link->view->track->object)
			resolve_events(key, link, state, PG_GETARG_TIMESTAMPTZ(3));
	if (!key->must_save)
		PG_RETURN_VOID();
	key->is_accepted = true;
	if (state && strings_equal(key->given.state, state))
		key->given = (Given){key->given.stamp, .seen = key->given.seen};
	(void) row_key_save(key);
	PG_RETURN_VOID();
}
