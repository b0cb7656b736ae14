/*
 * view.c
 *		What a record gives to one track.
 *
 * A view is worked out from the record alone, and reads no event's body.  Each part has its
 * latest events.  A payment's state then follows from its money, and any other record's from
 * whichever of those events no other part's supersedes.
 */
#include "postgres.h"

#include "compat.h"
#include "state/record/payment.h"
#include "state/record/view.h"
#include "state/track/object.h"
#include "text/compare.h"

/* Gives an event the state that sphook_resolve() put in its place, so that later ones can win. */
static void
apply_resolution(Claim *claim)
{
	const Machine *machine = claim->part->machine;
	int forced = machine_state(machine, claim->decision->forced_state);

	if (forced >= 0 && !claim->view->track->rules->is_payment &&
		!machine_reaches(machine, claim->position.state, forced))
		claim->position.state = forced;
}

PartView *
part_view(RecordView *view, const Part *part, const List *decisions, bool sees_all)
{
	PartView *seen = palloc0(sizeof(PartView));

	seen->part = part;
	seen->kind = find_part_kind(view->track->rules, part->kind);
	if (seen->kind == NULL)
		return NULL;
	seen->machine = part_machine(seen->kind, view->words.machine);
	foreach_ptr (RecordEvent, event, part->events)
	{
		Claim *claim = palloc(sizeof(Claim));

		*claim = (Claim){position_of_event(view->track, seen->machine, event), event, seen, view,
						 find_decision(decisions, view->track, event->id)};
		if (claim->position.state == UNKNOWN_STATE ||
			(!sees_all && event_has_mark(event, view->track, MARK_HIDDEN)))
			continue;
		if (claim->decision && claim->decision->is_refused)
			view->refused = lappend(view->refused, claim);
		else
		{
			if (claim->decision)
				apply_resolution(claim);
			seen->claims = lappend(seen->claims, claim);
		}
	}
	seen->latest = latest_events(seen->machine, seen->claims);
	return seen->claims ? seen : NULL;
}

/*
 * Whether the record passes the sync's filter.  That is decided by the events that hold the
 * object, if there are any.  The other parts follow those.
 */
static bool
passes_filter(const Record *record, const Track *track)
{
	bool has_tested = false;
	bool stands_alone = false;

	foreach_ptr (Part, part, record->parts)
		foreach_ptr (const RecordEvent, event, part->events)
		{
			bool is_seen = !event_has_mark(event, track, MARK_HIDDEN);

			if (is_seen && (event->flags & EVENT_IS_TESTED))
				return true;
			has_tested |= (event->flags & EVENT_IS_TESTED) != 0;
			stands_alone |= is_seen && !event_has_mark(event, track, MARK_NEEDS_OBJECT);
		}
	return stands_alone && !has_tested;
}

/*
 * If the part's only latest event is ahead of another that is over a minute later, returns
 * the last such event.  A payment that failed or was canceled may be tried again, and that
 * is no cause for doubt.
 */
static const Claim *
find_doubt(const RecordView *view, const PartView *part)
{
	const Claim *leader = linitial(part->latest);
	const char *state = leader->event->state;
	const Claim *doubt = NULL;

	if (list_length(part->claims) == 1 || list_length(part->latest) > 1 || !view->track->object ||
		(view->track->rules->is_payment &&
		 (strings_equal(state, "failed") || strings_equal(state, "canceled"))))
		return NULL;

	/* A summary that has no version may be of any age. */
	if ((leader->event->flags & EVENT_IS_SUMMARY) && !decimal_is_positive(leader->position.version))
		return NULL;
	foreach_ptr (const Claim, claim, part->claims)
		if (claim->position.state != NO_STATE &&
			machine_precedes(part->machine, claim->position.state, leader->position.state) &&
			position_is_minute_later(&claim->position, &leader->position) &&
			(doubt == NULL || claim_is_later(claim, doubt)))
			doubt = claim;
	return doubt;
}

/* The part's latest events among those that can move the track's column. */
static List *
latest_with_words(const RecordView *view, const PartView *part)
{
	List *worded = NIL;

	if (view->words.map == NULL)
		return part->latest;
	foreach_ptr (Claim, claim, part->claims)
		if (word_of_state(&view->words, claim_on_record(claim)->position.state))
			worded = lappend(worded, claim);
	return latest_events(part->machine, worded);
}

static List *
append_on_record(List *claims, const List *of_part)
{
	foreach_ptr (Claim, claim, of_part)
		claims = lappend(claims, claim_on_record(claim));
	return claims;
}

/* Sets the leader and the states of a record that is not a payment. */
static void
settle_states(RecordView *view)
{
	List *latest = NIL;
	List *worded = NIL;

	foreach_ptr (PartView, part, view->parts)
	{
		latest = append_on_record(latest, part->latest);
		worded = append_on_record(worded, latest_with_words(view, part));
	}
	latest = unsuperseded(view->words.machine, latest);
	foreach_ptr (Claim, claim, latest)
		if (view->leader == NULL || claim_is_later(claim, view->leader))
			view->leader = claim;

	worded = unsuperseded(view->words.machine, worded);
	foreach_ptr (Claim, claim, worded)
		if (claim->position.state != NO_STATE)
			view->states = lappend(view->states, claim);
}

/* A record was created when its own part was, or else when the first of its parts was. */
static Numeric
creation_time(const RecordView *view)
{
	Numeric first = NULL;

	foreach_ptr (PartView, part, view->parts)
		foreach_ptr (const Claim, claim, part->claims)
		{
			Numeric created = claim->event->created;

			if (created && claim->part->kind->role == ROLE_OWN)
				return created;
			if (created && (first == NULL || decimal_compare(created, first) < 0))
				first = created;
		}
	return first;
}

/* Whether an event that is later than the summary tells the amount, or is such a movement. */
static bool
is_told_since(const RecordView *view, const Claim *summary, Amount amount, PartRole movement)
{
	foreach_ptr (PartView, part, view->parts)
		foreach_ptr (const Claim, claim, part->claims)
			if (claim->event
					->amounts[claim->part->kind->role == movement ? AMOUNT_TOTAL : amount] &&
				decimal_compare(claim->position.version, summary->position.version) >= 0)
				return true;
	return false;
}

/* A summary may have told of refunds and disputes, so older events cannot give their amounts. */
static void
withhold_unknown_sums(RecordView *view)
{
	foreach_ptr (PartView, part, view->parts)
		foreach_ptr (Claim, claim, part->latest)
		{
			if (!(claim->event->flags & EVENT_IS_SUMMARY))
				continue;
			view->has_summary = true;
			if (!is_told_since(view, claim, AMOUNT_REFUNDED, ROLE_REFUND))
				view->sums[AMOUNT_REFUNDED] = view->sums[SUM_RETURNED] = NULL;
			if (!is_told_since(view, claim, AMOUNT_DISPUTED, ROLE_DISPUTE))
				view->sums[AMOUNT_DISPUTED] = NULL;
		}
}

static RecordView *
build_view(Record *record, const Track *track, StateWords words, const List *decisions,
		   bool sees_all)
{
	RecordView *view = palloc(sizeof(RecordView));
	ListCell *cell;

	*view = (RecordView){record, track, words};
	if (!sees_all && track->rules->filters_object && !passes_filter(record, track))
		return view;
	foreach (cell, record->parts)
	{
		PartView *part = part_view(view, lfirst(cell), decisions, sees_all);
		const Claim *doubt = part ? find_doubt(view, part) : NULL;

		if (part)
			view->parts = lappend(view->parts, part);
		if (doubt)
			view->doubts = lappend(view->doubts, claim_on_record(doubt));
	}
	if (view->parts == NIL)
		return view;

	view->created = creation_time(view);
	if (track->rules->is_payment)
	{
		settle_payment(view);
		withhold_unknown_sums(view);
	}
	else
		settle_states(view);
	return view;
}

RecordView *
record_view(Record *record, const Track *track, const Machine *machine, const List *decisions)
{
	return build_view(record, track, (StateWords){machine, track->words}, decisions, false);
}

RecordView *
record_view_whole(Record *record, const Track *track, const Machine *machine)
{
	return build_view(record, track, (StateWords){machine}, NIL, true);
}
