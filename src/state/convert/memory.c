/*
 * memory.c
 *		Turning what release 0.2.0 remembered of one row into records.
 *
 * Its format was:
 *
 *	memory	[state, word, event...]
 *	event	[track, source, event_id, state, version, tie_rank, flags, refused_column, ...]
 *
 * The flags are letters: "r" refused, "s" resolved, "u" untimed.
 *
 * An event that a sync can still read is left to stored_event.c.  Any other becomes a "summary",
 * which has a state and a version, and so still makes older events lose.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "compat.h"
#include "exec/call.h"
#include "state/convert/convert.h"
#include "state/record/event_body.h"
#include "state/record/payment_part.h"
#include "state/record/record_store.h"
#include "state/record/settle.h"
#include "state/track/object.h"
#include "store/event_store.h"
#include "text/compare.h"

typedef struct RememberedEvent
{
	const Track *track; /* NULL if it has been dropped */
	const char *id;
	const char *state;
	Numeric version;
	int64 tie_rank;
	const char *flags;
	const char *refused_column;
	const char *track_name;
	const char *source;
} RememberedEvent;

typedef struct Memory
{
	const char *state;
	const char *word;
	List *events;
} Memory;

static const PackedMember event_format[] = {
	{NAME_MEMBER(RememberedEvent, track_name)},
	{NAME_MEMBER(RememberedEvent, source)},
	{NAME_MEMBER(RememberedEvent, id)},
	{STRING_MEMBER(RememberedEvent, state)},
	{NUMBER_MEMBER(RememberedEvent, version)},
	{INTEGER_MEMBER(RememberedEvent, tie_rank)},
	{NAME_MEMBER(RememberedEvent, flags)},
	{STRING_MEMBER(RememberedEvent, refused_column)},
	{PACKED_END},
};

/* The update script puts the events into an array of their own. */
static const PackedMember memory_format[] = {
	{STRING_MEMBER(Memory, state)},
	{STRING_MEMBER(Memory, word)},
	{LIST_MEMBER(Memory, events, RememberedEvent, event_format)},
	{PACKED_END},
};

static bool
is_readable(const RememberedEvent *event)
{
	List *extracts = event->track->object ? read_stored_event(event->track, event->id) : NIL;

	foreach_ptr (const Extract, extract, extracts)
		if (extract->unused == UNUSED_NONE)
			return true;
	return false;
}

/* A pruned event's type is gone, and the pattern that it matched has its place in the tie order. */
static const char *
type_of(const RememberedEvent *event)
{
	const List *tie_order = event->track->rules->tie_order;
	EventRecord stored;

	if (event_store_fetch_summary(event->track->source, event->id, &stored))
		return stored.event_type;
	return event->tie_rank >= 0 && event->tie_rank < list_length(tie_order) ?
			   list_nth(tie_order, (int) event->tie_rank) :
			   NULL;
}

/* The state of the part's machine that gives the record this state, or NULL. */
static const char *
state_on_part(const PartKind *kind, const Machine *own, const char *state)
{
	const Machine *machine = part_machine(kind, own);

	for (int i = 0; state && i < machine->nstates; i++)
		if (strings_equal(state_on_record(kind, machine->states[i]), state))
			return machine->states[i];
	return NULL;
}

/* Only the syncs that remembered a summary see it, since no filter can be tested on it. */
static void
add_to_part(Record *record, const Target *row, const PartKind *kind,
			const RememberedEvent *remembered, const char *state)
{
	const Track *track = row->track;
	const SourceTracks *tracks = tracks_of_source(track->source);
	const char *part_id = kind->role == ROLE_OWN ? "" : UNKNOWN_ID;
	Part *part = record_find_part(record, kind->name, part_id);
	RecordEvent *event = part ? part_find_event(part, remembered->id) : NULL;

	if (part == NULL)
	{
		record->parts = lappend(record->parts, part = palloc(sizeof(Part)));
		*part = (Part){kind->name, part_id};
	}
	if (event == NULL)
	{
		part->events = lappend(part->events, event = palloc(sizeof(RecordEvent)));
		*event = (RecordEvent){
			.id = remembered->id,
			.type = type_of(remembered),
			.state = state_on_part(kind, row->words.machine, state),
			.version = remembered->version,
			.shape = track->object ? 0 : ((Rule *) linitial(track->rules->rules))->shape,
			.flags = (track->object ? EVENT_IS_SUMMARY | EVENT_IS_TESTED : 0) |
					 (strchr(remembered->flags, 'u') ? EVENT_IS_UNTIMED : 0)};
		for (int i = 0; i < tracks->count; i++)
			if (strings_equal(tracks->tracks[i]->records, track->records))
				event_set_marks(event, tracks->tracks[i], NULL);
	}
	event_remove_mark(event, track, MARK_HIDDEN);
}

/* A dispute is a part of its own, on a payment that was paid. */
static void
add_summary(RowKey *key, const Target *row, const RememberedEvent *event)
{
	const Track *track = row->track;
	const Rules *rules = track->rules;
	const PartKind *dispute = rules->is_payment ? find_part_kind(rules, "dispute") : NULL;
	bool knows_id = !track->object || rules->key_slot == NO_SLOT;
	Record *record = record_load(track->source, track->records,
								 knows_id ? key->key : unidentified_record_id(track, key->key));
	bool is_dispute = dispute && is_dispute_state(event->state);

	add_to_part(record, row, linitial(rules->kinds), event, is_dispute ? "paid" : event->state);
	if (is_dispute)
		add_to_part(record, row, dispute, event, event->state);
	if (record_find_link(record, track) == NULL)
	{
		record->links = lappend(record->links, palloc(sizeof(RecordLink)));
		*(RecordLink *) llast(record->links) = (RecordLink){
			track->name, track->target_id, rules->settings, key->key, false, rules->key_setting};
	}
	if (knows_id)
		(void) record_save_settled(record, track, row->words.machine);
	else
		(void) record_save(record, NULL, NULL);
	link_converted_record(key, row, record);
}

/* Returns whether the event gave the row the state that it was in. */
static bool
convert_event(RowKey *key, const RememberedEvent *event)
{
	bool is_refused = strchr(event->flags, 'r') != NULL;
	bool is_resolved = strchr(event->flags, 's') != NULL;
	Target row;

	if (event->track == NULL || event->track->target_id != key->target_id ||
		!conversion_begin(&row, event->track->name))
		return false;
	if (!is_readable(event))
		add_summary(key, &row, event);
	if (is_refused || is_resolved || event->track->condition)
		*row_key_decide(key, event->track, event->id) =
			(EventDecision){event->track->name,
							event->id,
							.is_accepted = !is_refused,
							.is_refused = is_refused,
							.is_resolved = is_resolved,
							.refused_column = event->refused_column,
							.forced_state = is_resolved ? key->given.state : NULL};
	return !is_refused && !is_resolved && strings_equal(event->state, key->given.state);
}

/*
 * sphook.convert_memory(track text, key text, memory jsonb, has_conflicts boolean) converts the
 * events of the tracks that have this track's target.
 *
 * The memory's state may be one that the application wrote.  It counts as given by the records
 * only if an event had it, or if the row's word alone would mean another state.  Otherwise it is
 * put down to events that have gone, unless stored_event.c finds some.
 */
PG_FUNCTION_INFO_V1(sphook_convert_memory);

Datum
sphook_convert_memory(PG_FUNCTION_ARGS)
{
	const Track *track = track_get(string_argument(fcinfo, 0));
	RowKey *key = row_key_load(track->target_id, string_argument(fcinfo, 1));
	Memory memory = {0};
	const char *state;
	bool is_given = false;
	Target row;

	unpack(memory_format, arg_datum(JSONBOID, PG_GETARG_DATUM(2)), &memory);
	state = memory.state;
	if (key->given.stamp == 0)
		key->given = (Given){1, .state = state, .seen = state};
	foreach_ptr (RememberedEvent, event, memory.events)
	{
		event->track = track_find(event->track_name);
		is_given |= convert_event(key, event);
	}
	if (state && !is_given && track->object && conversion_begin(&row, track->name) &&
		state_of_word(&row.words, memory.word) != machine_state(row.words.machine, state))
	{
		add_summary(key, &row, &(RememberedEvent){track, "", state, int64_to_numeric(0), -1, ""});
		is_given = true;
	}
	if (state && is_given)
		key->given = (Given){1, memory.word, state, state};
	key->has_conflicts |= PG_GETARG_BOOL(3);
	(void) row_key_save(key);
	PG_RETURN_VOID();
}
