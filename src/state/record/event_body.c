/*
 * event_body.c
 *		Reading the stored events that a record refers to.
 *
 * A record copies no content, so a value that is needed again is read from its event.  Each
 * event is read at most once for a track while the record is in memory.  It was verified
 * when it was stored, and is not verified again here.
 */
#include "postgres.h"

#include "compat.h"
#include "source/mode.h"
#include "state/record/event_body.h"
#include "state/record/subjects.h"
#include "state/track/read.h"
#include "store/event_store.h"
#include "text/compare.h"

typedef struct EventBody
{
	const char *event_id;
	const Rules *rules;
	const List *extracts;
} EventBody;

List *
extract_for_track(const Track *track, const Source *source, const Request *request, Slice body,
				  const LocatedEvent *event)
{
	List *extracts;
	const char *refusal;

	if (event->read_of && !strings_equal(event->read_of, read_object_of(track)))
		return NIL;
	extracts = extract_event(track->rules, event);
	refusal = extracts ? source_mode_refusal(source, request, body, (EventMode) event->absent_modes,
											 track->rules->filter.filter) :
						 NULL;
	foreach_ptr (Extract, extract, extracts)
		if (refusal && extract->unused != UNUSED_FILTERED)
		{
			extract->unused = UNUSED_WRONG_MODE;
			extract->detail = refusal;
		}
	mark_if_forgotten(source->name, body, extracts);
	return extracts;
}

void
record_has_body(Record *record, const Track *track, const char *event_id, const List *extracts)
{
	EventBody *body = palloc(sizeof(EventBody));

	*body = (EventBody){event_id, track->rules, extracts};
	record->bodies = lcons(body, record->bodies);
}

List *
read_stored_event(const Track *track, const char *event_id)
{
	const Source *source = source_find(track->source);
	LocatedEvent located;
	EventRecord stored;
	Slice body;

	if (source == NULL || !event_store_fetch_committed(track->source, event_id, &stored) ||
		stored.body == NULL)
		return NIL;
	body = slice_from_bytea(PointerGetDatum(stored.body));
	located = locate_for_track(track, body);
	located.event_type = stored.event_type;
	if (stored.secret_id == UNSIGNED_SECRET_ID)
		describe_read(&located, stored.headers);
	return extract_for_track(track, source, &(Request){.headers = stored.headers}, body, &located);
}

/* The event may have come under another id of the record, so the id only breaks a tie. */
const Extract *
extract_of_part(const List *extracts, const Record *record, const Part *part)
{
	const Extract *found = NULL;

	foreach_ptr (const Extract, extract, extracts)
		if (extract->record_id && strcmp(extract->rule->kind->name, part->kind) == 0 &&
			strcmp(extract->part_id ? extract->part_id : "", part->id) == 0 &&
			(found == NULL || strcmp(extract->record_id, record->id) == 0))
			found = extract;
	return found;
}

const Extract *
event_extract(Record *record, const Track *track, const Part *part, const RecordEvent *event)
{
	List *extracts;

	foreach_ptr (const EventBody, body, record->bodies)
		if (body->rules == track->rules && strcmp(body->event_id, event->id) == 0)
			return extract_of_part(body->extracts, record, part);
	extracts = read_stored_event(track, event->id);
	record_has_body(record, track, event->id, extracts);
	return extract_of_part(extracts, record, part);
}

List *
take_first_record(List **extracts)
{
	const char *record_id = ((Extract *) linitial(*extracts))->record_id;
	List *taken = NIL;
	List *left = NIL;

	foreach_ptr (Extract, extract, *extracts)
		if (taken == NIL || (record_id && strings_equal(extract->record_id, record_id)))
			taken = lappend(taken, extract);
		else
			left = lappend(left, extract);
	*extracts = left;
	return taken;
}
