/*
 * record.c
 *		A record's events, and which of them may be forgotten.
 *
 * An event is forgotten only for another that makes it redundant in three ways: the other
 * wins whatever arrives later, it carries all that the event does, and every sync that
 * sees the event can use the other.  So forgetting never changes what a record gives, and
 * that does not depend on the order of arrival.
 *
 * The functions here only compute.
 */
#include "postgres.h"

#include "compat.h"
#include "state/record/field_marks.h"
#include "state/record/record.h"
#include "state/track/object.h"
#include "text/compare.h"

const Machine *
part_machine(const PartKind *kind, const Machine *own)
{
	return kind && kind->machine ? machine_get(kind->machine) : own;
}

EventPosition
position_of_event(const Track *track, const Machine *machine, const RecordEvent *event)
{
	return (EventPosition){.track = track,
						   .type = event->type ? event->type : "",
						   .state = machine_state_any_case(machine, event->state),
						   .version = event->version,
						   .is_untimed = (event->flags & EVENT_IS_UNTIMED) != 0,
						   .read_at = event->read_at,
						   .is_count = (event->flags & EVENT_IS_COUNT) != 0};
}

static EventMark *
find_mark(const RecordEvent *event, const char *track, MarkKind kind)
{
	foreach_ptr (EventMark, mark, event->marks)
		if (mark->kind == kind && strcmp(mark->track, track) == 0)
			return mark;
	return NULL;
}

bool
event_has_mark(const RecordEvent *event, const Track *track, MarkKind kind)
{
	return find_mark(event, track->name, kind) != NULL;
}

void
event_remove_mark(RecordEvent *event, const Track *track, MarkKind kind)
{
	event->marks = list_delete_ptr(event->marks, find_mark(event, track->name, kind));
}

static void
set_mark(RecordEvent *event, const Track *track, MarkKind kind, bool is_wanted)
{
	EventMark *mark;

	event_remove_mark(event, track, kind);
	if (!is_wanted)
		return;
	mark = palloc(sizeof(EventMark));
	*mark = (EventMark){track->name, kind};
	event->marks = lappend(event->marks, mark);
}

/* A payment's state follows from all its parts, so there no single event needs a word. */
static bool
is_wordless(const Track *track, const Extract *extract)
{
	const char *state;

	if (extract->state == NULL || track->words == NULL || track->rules->is_payment)
		return false;
	state = map_word(extract->rule->kind->state_map, extract->state);
	return state && map_word(track->words, state) == NULL;
}

void
event_set_marks(RecordEvent *event, const Track *track, const Extract *extract)
{
	bool is_seen = extract && extract->unused == UNUSED_NONE;

	set_mark(event, track, MARK_HIDDEN, !is_seen);
	set_mark(event, track, MARK_UNASKED, is_seen && track->condition);
	set_mark(event, track, MARK_WORDLESS, is_seen && is_wordless(track, extract));
	set_mark(event, track, MARK_NEEDS_OBJECT, is_seen && extract->needs_object);
	event_mark_slots(event, track, is_seen ? extract : NULL);
}

RecordEvent *
event_from_extract(const Track *track, const char *event_id, const Extract *extract)
{
	const Rule *rule = extract->rule;
	const LocatedEvent *located = &extract->event;
	bool is_untimed = track->object && rule->version_path == NO_PATH && !located->read_of;
	RecordEvent *event = palloc(sizeof(RecordEvent));

	*event = (RecordEvent){
		.id = event_id,
		.type = located->read_of ? NULL : located->event_type,
		.state = extract->state,
		.version = extract->version,
		.read_at = located->read_of ? version_at(located->as_of, VERSION_MICROSECOND) : NULL,
		.shape = rule->shape,
		.flags = (is_untimed ? EVENT_IS_UNTIMED : 0) | (extract->is_count ? EVENT_IS_COUNT : 0) |
				 (extract->holds_object ? EVENT_HOLDS_OBJECT : 0) |
				 (located->is_bare ? EVENT_IS_BARE_READ : 0) |
				 (extract->is_tested ? EVENT_IS_TESTED : 0) |
				 (rule->counts_pending ? EVENT_COUNTS_PENDING : 0) |
				 (extract->is_under_alias ? EVENT_IS_UNDER_ALIAS : 0) |
				 (rule->refunds_all ? EVENT_REFUNDS_ALL : 0),
		.created = extract->created,
		.currency = extract->currency};
	memcpy(event->amounts, extract->amounts, sizeof(event->amounts));
	if (rule->kind->role == ROLE_REFUND ||
		(rule->kind->role == ROLE_OTHER && extract->amounts[AMOUNT_REFUNDED]))
		event->alias = extract->is_under_alias ? extract->record_id : extract->alias;
	return event;
}

Part *
record_find_part(const Record *record, const char *kind, const char *id)
{
	foreach_ptr (Part, part, record->parts)
		if (strcmp(part->kind, kind) == 0 && strcmp(part->id, id) == 0)
			return part;
	return NULL;
}

RecordEvent *
part_find_event(const Part *part, const char *event_id)
{
	foreach_ptr (RecordEvent, event, part->events)
		if (strcmp(event->id, event_id) == 0)
			return event;
	return NULL;
}

RecordEvent *
record_find_event(const Record *record, const char *event_id)
{
	RecordEvent *event = NULL;

	for (int i = 0; event == NULL && i < list_length(record->parts); i++)
		event = part_find_event(list_nth(record->parts, i), event_id);
	return event;
}

RecordLink *
record_find_link(const Record *record, const Track *track)
{
	foreach_ptr (RecordLink, link, record->links)
		if (strcmp(link->track, track->name) == 0)
			return link;
	return NULL;
}

static FieldSet
carried_fields(const Rule *rule, const RecordEvent *event)
{
	return rule->carried & ~(event->flags & EVENT_HOLDS_OBJECT ? 0 : WHOLE_OBJECT) &
		   ~(event->flags & EVENT_IS_BARE_READ ? rule->outside_reads : 0);
}

/* Whether event a speaks of everything that b does. */
static bool
carries_as_much(const Rules *rules, const RecordEvent *a, const RecordEvent *b)
{
	const Rule *rule_of_a = rule_of_shape(rules, a->shape);
	const Rule *rule_of_b = rule_of_shape(rules, b->shape);

	for (int i = 0; i < NAMOUNTS; i++)
		if (b->amounts[i] && !a->amounts[i])
			return false;
	if ((b->created && !a->created) || (b->currency && !a->currency))
		return false;

	/* If the definition has changed since b came, only the whole object is sure to replace it. */
	if (rule_of_a == NULL || rule_of_b == NULL)
		return a->shape == b->shape || (a->flags & EVENT_HOLDS_OBJECT);
	return (carried_fields(rule_of_b, b) & ~carried_fields(rule_of_a, a)) == 0;
}

/*
 * A gap that has no detail can clear nothing, so it is no better than any other mark in its slot.
 */
static bool
has_like_mark(const RecordEvent *event, const EventMark *like)
{
	foreach_ptr (const EventMark, mark, event->marks)
		if ((mark->kind == like->kind || like->kind == MARK_KEY) &&
			strcmp(mark->track, like->track) == 0 && strings_equal(mark->slot, like->slot) &&
			(mark->detail == NULL || strings_equal(mark->detail, like->detail)))
			return true;
	return false;
}

/* Whether every sync that sees event b has as much use for a. */
static bool
serves_as_well(const RecordEvent *a, const RecordEvent *b)
{
	foreach_ptr (const EventMark, mark, a->marks)
		if (!find_mark(b, mark->track, MARK_HIDDEN) &&
			(mark->kind == MARK_UNASKED || !has_like_mark(b, mark)))
			return false;
	return true;
}

/*
 * Whether a plain track's event a wins over b, or says just the same.  A plain track has no
 * reads, so nothing can ever bring b back.
 */
static bool
outlasts_in_track(const Machine *machine, const EventPosition *a, const EventPosition *b,
				  bool came_first)
{
	if (a->state == b->state && !machine_loops_at(machine, a->state) &&
		!position_supersedes(machine, b, a))
		return came_first || position_supersedes(machine, a, b);
	return position_supersedes(machine, a, b) ||
		   (came_first && a->state == b->state && strcmp(a->type, b->type) == 0 &&
			decimal_compare(a->version, b->version) == 0);
}

/*
 * Whether event a wins over b whatever arrives later.  If b is later, a read could overrule
 * a and leave b.  If b is a read, it may still have to overrule an event that arrives late.
 * Each sync may have a tie order of its own, so that is not used.
 */
static bool
outlasts(const Machine *machine, EventPosition a, EventPosition b)
{
	a.type = b.type = NULL;
	if (position_overrules(&a, &b))
		return true;
	return (a.read_at || !b.read_at) && position_supersedes(machine, &a, &b) &&
		   (a.version == NULL || decimal_compare(a.version, b.version) >= 0);
}

static bool
is_redundant(const Part *part, int n, const Track *track, const Machine *machine)
{
	const RecordEvent *event = list_nth(part->events, n);
	EventPosition position = position_of_event(track, machine, event);

	for (int i = 0; i < list_length(part->events); i++)
	{
		const RecordEvent *other = list_nth(part->events, i);
		EventPosition rival;

		if (i == n)
			continue;
		rival = position_of_event(track, machine, other);
		if ((track->object ? outlasts(machine, rival, position) :
							 outlasts_in_track(machine, &rival, &position, i < n)) &&
			serves_as_well(other, event) && carries_as_much(track->rules, other, event))
			return true;
	}
	return position.state == UNKNOWN_STATE;
}

/*
 * Chooses the event to drop from a part that has too many: the first to arrive among those
 * that matter least.  An event matters less if it is superseded, if it has marks, and if
 * another has its state.
 */
static int
least_useful_event(const Part *part, const Track *track, const Machine *machine)
{
	int chosen = 0;
	int worst = -1;

	for (int n = 0; n < list_length(part->events) - 1; n++)
	{
		const RecordEvent *event = list_nth(part->events, n);
		EventPosition position = position_of_event(track, machine, event);
		bool is_superseded = false;
		bool is_repeated = false;
		int score;

		for (int i = 0; i < list_length(part->events); i++)
		{
			EventPosition other = position_of_event(track, machine, list_nth(part->events, i));

			is_superseded |= position_supersedes(machine, &other, &position);
			is_repeated |= i < n && other.state == position.state;
		}
		score = 4 * (event->marks != NIL) + 2 * is_superseded + is_repeated;
		if (score > worst)
		{
			worst = score;
			chosen = n;
		}
	}
	return chosen;
}

void
part_forget_events(Part *part, const Track *track, const Machine *own)
{
	const Machine *machine = part_machine(find_part_kind(track->rules, part->kind), own);

	for (int n = list_length(part->events) - 1; n >= 0; n--)
		if (is_redundant(part, n, track, machine))
			part->events = list_delete_nth_cell(part->events, n);
	while (list_length(part->events) > MAX_PART_EVENTS)
		part->events = list_delete_nth_cell(part->events, least_useful_event(part, track, machine));
}
