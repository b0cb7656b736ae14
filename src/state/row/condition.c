/*
 * condition.c
 *		Asking a track's condition about the events that a plan would apply.
 *
 * A refused event changes nothing and supersedes nothing.  So an event cannot make its record
 * forget others until the condition has accepted it.
 */
#include "postgres.h"

#include "compat.h"
#include "jobs/event_row.h"
#include "state/record/event_body.h"
#include "state/row/child_rows.h"
#include "state/row/condition.h"
#include "state/row/plan_steps.h"

static bool
has_content(const Claim *claim)
{
	return event_extract(claim->view->record, claim->view->track, claim->part->part,
						 claim->event) != NULL;
}

/* The Claims to ask about, with the incoming event's first. */
static List *
claims_to_ask(const RowPlan *plan)
{
	const RowKey *key = row_records_key_of(plan->records, plan->row->track->target_id);
	List *claims = NIL;
	ListCell *cell;

	foreach_ptr (KeyLink, link, key->links)
	{
		RecordView *view = link->view;

		if (!is_own_view(plan, view) || !view_has_news(view))
			continue;
		foreach_ptr (PartView, part, view->parts)
			foreach_ptr (Claim, claim, part->claims)
				if (claim->event->is_incoming)
					claims = lappend(claims, claim);
	}
	for (int i = 0; i < plan->row->layout->ncolumns; i++)
		if (plan->givers[i])
			claims = lappend(claims, unconstify(Claim *, plan->givers[i]));
	foreach (cell, plan->children)
		if (((ChildPlan *) lfirst(cell))->giver)
			claims = lappend(claims, unconstify(Claim *, ((ChildPlan *) lfirst(cell))->giver));
	if (plan->state && is_unasked(plan->state))
		claims = lappend(claims, unconstify(Claim *, plan->state));

	/*
	 * All of a payment's parts give its state and money, even those that came before its key.  And
	 * where the row has several records, the latest events of each decide which one it shows.
	 */
	foreach_ptr (const KeyLink, link, key->links)
	{
		if (link->is_shown || !is_own_view(plan, link->view) ||
			!(link->view->track->rules->is_payment || list_length(key->links) > 1))
			continue;
		foreach_ptr (PartView, part, link->view->parts)
			foreach (cell, part->latest)
				if (is_unasked(lfirst(cell)) && has_content(lfirst(cell)))
					claims = lappend(claims, lfirst(cell));
	}
	return claims;
}

/* An event whose content has been erased cannot be shown, so its earlier answer stands. */
static bool
is_accepted(const RowPlan *plan, const Claim *claim)
{
	const Track *track = plan->row->track;

	if (!has_content(claim))
		return !is_unasked(claim);
	return target_meets_condition(
		plan->row, arg_datum(event_row_type(), event_datum(track->source, claim->event->id)));
}

/* Whether the plan writes the column because of the event.  Any amount may bear on a sum. */
static bool
gives_column(const RowPlan *plan, int position, const Claim *claim)
{
	const Claim *giver = plan->givers[position];

	if (giver)
		return strcmp(giver->event->id, claim->event->id) == 0;
	return position >= FIRST_COPIED_COLUMN && (plan->columns & column_bit(position)) &&
		   claim->view->track->rules->is_payment &&
		   slot_at(claim->view->track->rules, position - FIRST_COPIED_COLUMN)->kind != SLOT_VALUE;
}

/*
 * A copied column or child table that the event would have changed, or disagrees over.  A refund
 * has no state of its payment to be listed under, so for that the state column counts too.
 */
static const char *
lost_column(const RowPlan *plan, const Claim *claim)
{
	for (int i = claim->part->kind->role >= ROLE_REFUND ? STATE_COLUMN : FIRST_COPIED_COLUMN;
		 i < plan->row->layout->ncolumns; i++)
		if (gives_column(plan, i, claim))
			return plan->row->layout->columns[i].name;
	foreach_ptr (Conflict, conflict, plan->conflicts)
		if (strcmp(conflict->event_id, claim->event->id) == 0)
			return conflict->column;
	foreach_ptr (const ChildPlan, child, plan->children)
		if (child->giver && strcmp(child->giver->event->id, claim->event->id) == 0)
			return child->table->rules->name;
	return NULL;
}

static void
accept_in_record(Record *record, const Track *track, const char *event_id)
{
	foreach_ptr (Part, part, record->parts)
		if (part_find_event(part, event_id))
			event_remove_mark(part_find_event(part, event_id), track, MARK_UNASKED);
}

const EventDecision *
ask_condition(RowPlan *plan, List **asked, Record *own, bool *has_changed_own)
{
	const Track *track = plan->row->track;
	RowKey *key = row_records_key_of(plan->records, track->target_id);
	List *claims = track->condition ? claims_to_ask(plan) : NIL;

	foreach_ptr (const Claim, claim, claims)
	{
		const char *event_id = claim->event->id;
		EventDecision *decision;

		if (list_has_string(*asked, event_id))
			continue;
		*asked = lappend(*asked, unconstify(char *, event_id));
		if (!is_accepted(plan, claim))
		{
			decision = row_key_decide(key, track, event_id);
			decision->is_refused = true;
			decision->refused_column = lost_column(plan, claim);
			return decision;
		}
		if (claim->view->record == own)
		{
			accept_in_record(own, track, event_id);
			*has_changed_own = true;
		}
		else
			row_key_decide(key, track, event_id)->is_accepted = true;
	}
	return NULL;
}
