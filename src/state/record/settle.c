/*
 * settle.c
 *		The first step: an event settles its record.
 *
 * A record's row holds its newest parts.  The others are rows of sphook.older_part, and the
 * record keeps only what they add up to.  So the work for an event does not grow with the
 * number of a payment's refunds.  An event for an older part brings that part back.
 *
 * Locks: saving a record locks it, and that lock covers its older parts.  The record that an
 * alias names is locked after the one that takes it in.
 */
#include "postgres.h"

#include "compat.h"
#include "state/record/event_body.h"
#include "state/record/payment_part.h"
#include "state/record/record_store.h"
#include "state/record/settle.h"
#include "state/track/object.h"
#include "text/compare.h"

#define MAX_RECENT_PARTS 16

static const char *
part_id_of(const Extract *extract)
{
	return extract->part_id ? extract->part_id : "";
}

/* Makes the event's entry, with the marks of every sync that shares the record. */
static RecordEvent *
new_entry(const Record *record, const Part *part, const IncomingEvent *incoming,
		  const Extract *extract)
{
	RecordEvent *event = event_from_extract(incoming->track, incoming->event_id, extract);

	event->is_incoming = true;
	for (int i = 0; i < incoming->tracks->count; i++)
	{
		const Track *track = incoming->tracks->tracks[i];

		if (track == incoming->track)
			event_set_marks(event, track, extract);
		else if (track->rules && strcmp(track->records, record->object) == 0)
			event_set_marks(event, track, extract_of_part(incoming->all_extracts[i], record, part));
	}
	return event;
}

bool
record_outdates(const Record *record, const IncomingEvent *incoming)
{
	foreach_ptr (const Extract, extract, incoming->extracts)
	{
		const Part *part = record_find_part(record, extract->rule->kind->name, part_id_of(extract));
		Part trial;

		if (part == NULL || extract->alias || part_find_event(part, incoming->event_id))
			return false;
		trial = *part;
		trial.events = lappend(list_copy(part->events), new_entry(record, part, incoming, extract));
		part_forget_events(&trial, incoming->track, incoming->machine);
		if (part_find_event(&trial, incoming->event_id))
			return false;
	}
	return true;
}

/* The view of all of a payment's part, whichever track sees its events.  Otherwise NULL. */
static const PartView *
payment_part(Record *record, const Part *part, const IncomingEvent *incoming)
{
	RecordView *view = palloc(sizeof(RecordView));

	*view = (RecordView){record, incoming->track, {incoming->machine}};
	return incoming->track->rules->is_payment ? part_view(view, part, NIL, true) : NULL;
}

static const char *
currency_of_part(const Part *part)
{
	foreach_ptr (RecordEvent, event, part->events)
		if (event->currency)
			return event->currency;
	return NULL;
}

/* Counts a part among the record's older ones, or with a sign of -1 takes it out. */
static void
count_as_older(Record *record, const Part *part, const IncomingEvent *incoming, int sign)
{
	const PartView *whole = payment_part(record, part, incoming);

	record->nolder += sign;
	if (record->older_currency == NULL)
		record->older_currency = currency_of_part(part);
	if (whole)
		count_older_part(record, whole, sign);
	if (record->nolder > 0)
		return;
	record->older = (Movements){0};
	record->older_currency = NULL;
	record->older_tallies = NIL;
	record->last_failure = NULL;
}

/* The older parts are read only for a total that has an alias, or is as old as a failed one. */
static void
start_tally(RefundTally *tally, Record *record, const IncomingEvent *incoming)
{
	List *older = NIL;
	ListCell *cell;

	if (tally->alias || (record->last_failure && decimal_compare(version_in_seconds(tally->version),
																 record->last_failure) <= 0))
		older = older_parts_load(record, false);
	foreach (cell, older)
		tally_refund(tally, payment_part(record, lfirst(cell), incoming), 1);
	record->older_tallies = lappend(record->older_tallies, tally);
}

/* Leaves the record with a tally of its older parts for each total of refunds, and no others. */
static void
tally_older_parts(Record *record, const IncomingEvent *incoming)
{
	List *needed = NIL;

	for (int i = 0; record->nolder > 0 && i < list_length(record->parts); i++)
	{
		const PartView *whole = payment_part(record, list_nth(record->parts, i), incoming);

		foreach_ptr (Claim, claim, (whole ? whole->claims : NIL))
		{
			RefundTally *tally;

			if (!is_refund_total(claim))
				continue;
			tally = find_tally(record->older_tallies, claim->event);
			if (!list_member_ptr(record->older_tallies, tally))
				start_tally(tally, record, incoming);
			needed = list_append_unique_ptr(needed, tally);
		}
	}
	record->older_tallies = needed;
}

/* Returns the part, after making it the newest. */
static Part *
bring_part(Record *record, const IncomingEvent *incoming, const char *kind, const char *id)
{
	Part *part = record_find_part(record, kind, id);

	if (part == NULL && (part = record_find_part(record, kind, UNKNOWN_ID)) != NULL)
		part->id = id;
	if (part)
		record->parts = list_delete_ptr(record->parts, part);
	else if (record->nolder > 0 && (part = older_part_take(record, kind, id)) != NULL)
		count_as_older(record, part, incoming, -1);
	else
	{
		part = palloc(sizeof(Part));
		*part = (Part){kind, id};
	}
	record->parts = lappend(record->parts, part);
	return part;
}

static Numeric
last_version(const Part *part)
{
	Numeric last = NULL;

	foreach_ptr (RecordEvent, event, part->events)
		last = decimal_max(last, event->version);
	return last;
}

/* Each currency makes a kind of its own, so that a part in a foreign one stays in sight. */
static bool
are_of_one_kind(const Part *a, const Part *b)
{
	return strcmp(a->kind, b->kind) == 0 && strings_equal(currency_of_part(a), currency_of_part(b));
}

/* The older parts are added up, so they must all be in one currency. */
static bool
may_be_older(const Record *record, const Part *part)
{
	return !known_to_differ(currency_of_part(part), record->older_currency);
}

/*
 * Chooses the part to move out: the oldest of the kind that has the most.  So each kind keeps
 * its latest, which give the record's fields.  An attempt that has running totals
 * stays if it can, since the sums of the older parts leave those out.  Returns NULL if all must
 * stay.
 */
static Part *
oldest_part(Record *record, const IncomingEvent *incoming)
{
	Part *oldest = NULL;
	int most = 0;

	foreach_ptr (Part, part, record->parts)
	{
		const PartView *whole = payment_part(record, part, incoming);
		int count = 0;

		for (int i = 0; i < list_length(record->parts); i++)
			count += are_of_one_kind(list_nth(record->parts, i), part);
		if (count == 1 || !may_be_older(record, part))
			continue;
		count = whole && has_running_totals(whole) ? 2 : count + 1;
		if (count > most ||
			(count == most && decimal_compare(last_version(part), last_version(oldest)) < 0))
		{
			oldest = part;
			most = count;
		}
	}
	return oldest;
}

static void
move_out_older_parts(Record *record, const IncomingEvent *incoming)
{
	Part *part;

	while (list_length(record->parts) > MAX_RECENT_PARTS &&
		   (part = oldest_part(record, incoming)) != NULL)
	{
		record->has_older_news |= incoming->event_id && part_find_event(part, incoming->event_id);
		record->parts = list_delete_ptr(record->parts, part);
		older_part_insert(record, part);
		count_as_older(record, part, incoming, 1);
	}
}

static void
add_extract(Record *record, const IncomingEvent *incoming, const Extract *extract)
{
	Part *part = bring_part(record, incoming, extract->rule->kind->name, part_id_of(extract));
	RecordEvent *known = part_find_event(part, incoming->event_id);
	RecordEvent *event = new_entry(record, part, incoming, extract);

	if (extract->account && extract->unused == UNUSED_NONE)
		record->account = extract->account;

	/* Another sync has added the event, and its condition may have accepted it since. */
	if (known)
	{
		event->marks = known->marks;
		event_set_marks(event, incoming->track, extract);
		*known = *event;
	}
	else
		part->events = lappend(part->events, event);
	part_forget_events(part, incoming->track, incoming->machine);
	move_out_older_parts(record, incoming);
}

bool
record_add_event(Record *record, const IncomingEvent *incoming)
{
	bool needs_older =
		record->nolder > 0 ||
		list_length(record->parts) + list_length(incoming->extracts) > MAX_RECENT_PARTS;
	ListCell *cell;

	if (needs_older && !record_save(record, NULL, NULL))
		return false;
	record_has_body(record, incoming->track, incoming->event_id, incoming->extracts);
	foreach (cell, incoming->extracts)
		add_extract(record, incoming, lfirst(cell));
	tally_older_parts(record, incoming);
	return true;
}

Record *
record_take_alias(Record *record, const IncomingEvent *incoming, const char *alias)
{
	Record *other;
	List *parts;

	Assert(record->revision.is_locked);
	do
	{
		other = record_load(record->source, record->object, alias);
		if (strcmp(other->id, record->id) == 0 || strcmp(other->id, alias) != 0)
			return NULL;
		parts = other->parts;
		other->parts = NIL;
		other->merged_into = record->id;
	} while (!record_save(other, NULL, NULL));

	parts = list_concat(parts, other->nolder > 0 ? older_parts_load(other, true) : NIL);
	foreach_ptr (const Part, taken, parts)
	{
		Part *part = bring_part(record, incoming, taken->kind, taken->id);

		part->events = list_concat(part->events, taken->events);
		part_forget_events(part, incoming->track, incoming->machine);
		move_out_older_parts(record, incoming);
	}
	tally_older_parts(record, incoming);
	return parts ? other : NULL;
}

const char *
unidentified_record_id(const Track *track, const char *key)
{
	return psprintf(UNKNOWN_ID "%s\t%s", track->name, key);
}

/* A thing that was created after the last of the summaries cannot be what they are about. */
bool
may_be_unidentified_record(const RecordView *view, const char *id)
{
	const Record *other = record_load(view->record->source, view->record->object, id);
	Numeric last = NULL;
	ListCell *cell;

	if (other->parts == NIL || strcmp(other->id, id) != 0)
		return false;
	foreach (cell, other->parts)
		last = decimal_max(last, last_version(lfirst(cell)));
	return !decimal_is_positive(last) || version_is_count(last, view->track->rules->version_unit) ||
		   decimal_compare(view->created, version_in_seconds(last)) <= 0;
}

static bool
is_hidden_from_any(const RecordEvent *event)
{
	foreach_ptr (EventMark, mark, event->marks)
		if (mark->kind == MARK_HIDDEN)
			return true;
	return false;
}

/*
 * An erased event keeps the marks that it has.  A sync that is new to the record cannot test
 * it, and so sees it only if there is nothing to test.
 */
void
record_reconsider(Record *record, const Track *track)
{
	bool is_new = record_find_link(record, track) == NULL;

	foreach_ptr (Part, part, record->parts)
		foreach_ptr (RecordEvent, event, part->events)
		{
			const Extract *extract = event_extract(record, track, part, event);
			bool was_accepted = !is_new && !event->is_incoming &&
								!event_has_mark(event, track, MARK_UNASKED) &&
								!event_has_mark(event, track, MARK_HIDDEN);

			if (extract || (is_new && (track->rules->filter.filter || is_hidden_from_any(event))))
				event_set_marks(event, track, extract);
			if (was_accepted)
				event_remove_mark(event, track, MARK_UNASKED);
			if (extract)
				event->shape = extract->rule->shape;
		}
}

bool
record_save_settled(Record *record, const Track *track, const Machine *machine)
{
	const Claim *leader = record_view_whole(record, track, machine)->leader;

	return record_save(record, leader ? state_name(machine, leader->position.state) : NULL,
					   leader ? leader->event->id : NULL);
}
