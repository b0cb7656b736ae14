/*
 * claim.c
 *		One event's say in a record's state or values.
 */
#include "postgres.h"

#include "compat.h"
#include "state/record/claim.h"
#include "state/track/object.h"

const char *
state_name(const Machine *machine, int state)
{
	return state >= 0 ? machine->states[state] : NULL;
}

/* A capture that succeeded makes its payment paid.  A refund or a reversal alone says nothing. */
const char *
state_on_record(const PartKind *kind, const char *state)
{
	if (state == NULL || kind->role == ROLE_REFUND || kind->role >= ROLE_REVERSAL)
		return NULL;
	if (kind->state_map)
		return map_word(kind->state_map, state);
	return kind->role == ROLE_CAPTURE && strcmp(state, "succeeded") == 0 ? "paid" : state;
}

Claim *
claim_on_record(const Claim *claim)
{
	const PartKind *kind = claim->part->kind;
	Claim *copy = memcpy(palloc(sizeof(Claim)), claim, sizeof(Claim));

	if (kind->machine || kind->state_map)
		copy->position.state =
			Max(NO_STATE, machine_state(claim->view->words.machine,
										state_on_record(kind, state_name(claim->part->machine,
																		 claim->position.state))));
	return copy;
}

bool
claim_is_later(const Claim *a, const Claim *b)
{
	int order = decimal_compare(a->position.version, b->position.version);

	return order != 0 ? order > 0 : strcmp(a->event->id, b->event->id) > 0;
}

EventDecision *
find_decision(const List *decisions, const Track *track, const char *event_id)
{
	foreach_ptr (EventDecision, decision, decisions)
		if (strcmp(decision->event_id, event_id) == 0 && strcmp(decision->track, track->name) == 0)
			return decision;
	return NULL;
}

bool
is_unasked(const Claim *claim)
{
	return event_has_mark(claim->event, claim->view->track, MARK_UNASKED) &&
		   !(claim->decision && claim->decision->is_accepted);
}

bool
has_incoming(const List *claims)
{
	foreach_ptr (Claim, claim, claims)
		if (claim->event->is_incoming)
			return true;
	return false;
}
