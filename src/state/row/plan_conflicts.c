/*
 * plan_conflicts.c
 *		The conflicts that follow from a row's records, other than over a state or a value.
 *
 * These are doubts, ties over a key, refusals by the condition, rows that were paid twice, and
 * amounts that cannot be summed.
 */
#include "postgres.h"

#include "compat.h"
#include "source/revoked.h"
#include "state/record/payment_part.h"
#include "state/row/plan_steps.h"
#include "state/row/revoked_events.h"
#include "state/row/row_money.h"
#include "state/row/standing.h"

Conflict *
add_conflict(RowPlan *plan, const Claim *claim, const char *column, const char *reason)
{
	const char *word = word_of_claim(claim);
	Conflict *conflict;
	bool is_repeated = false;
	ListCell *cell;

	if (!is_own_view(plan, claim->view) || claim_is_resolved(claim))
		return NULL;
	foreach (cell, plan->conflicts)
	{
		conflict = lfirst(cell);
		if (strcmp(conflict->event_id, claim->event->id) == 0 &&
			strings_equal(conflict->column, column))
			return NULL;
		is_repeated |= column == NULL && conflict->column == NULL &&
					   strings_equal(conflict->word, word) && strcmp(conflict->reason, reason) == 0;
	}
	conflict = palloc(sizeof(Conflict));
	*conflict = (Conflict){.event_id = claim->event->id,
						   .column = column,
						   .word = word,
						   .reason = reason,
						   .is_read = claim->event->read_at != NULL,
						   .is_repeated = is_repeated,
						   .is_incoming = claim->event->is_incoming};
	plan->conflicts = lappend(plan->conflicts, conflict);
	return conflict;
}

void
add_record_conflict(RowPlan *plan, const Claim *claim, const char *reason, bool is_unsettled)
{
	Conflict *conflict = add_conflict(plan, claim, NULL, reason);

	if (conflict == NULL)
		return;
	conflict->is_of_record = true;
	conflict->unsettled = is_unsettled ? claim->view->record : NULL;
}

/* A tie may decide which row a record names, or whether the row shows that record. */
static void
list_ties_of_standing(RowPlan *plan, const KeyLink *link)
{
	RecordView *view = link->view;
	int slot = view->track->rules->key_slot;
	List *carriers = slot == NO_SLOT || !view->track->object ? NIL : field_carriers(view, slot);
	List *keys = list_length(carriers) > 1 ? field_values(view, slot, carriers) : NIL;
	const char *named = list_length(keys) > 1 ? record_key(view, NULL) : NULL;

	foreach_ptr (const FieldValue, value, keys)
	{
		const char *key = key_from_json(value->json);

		if (named && key && strcmp(key, named) != 0)
			add_record_conflict(plan, &value->claim,
								"the events name different rows, and neither supersedes the other",
								true);
	}
	if (list_member_ptr(plan->records->current, link) || !view->leader)
		return;
	foreach_ptr (Claim, claim, view->states)
		if (list_length(view->states) > 1 &&
			!strings_equal(word_of_claim(claim), word_of_claim(view->leader)))
			add_record_conflict(
				plan, claim,
				"the events give a record that the row does not show different states, and neither supersedes the other",
				true);
}

static void
list_record_conflicts(RowPlan *plan, const KeyLink *link)
{
	const RecordView *view = link->view;

	foreach_ptr (Claim, claim, view->doubts)
		add_record_conflict(
			plan, claim,
			"the record is in doubt: an event that is further on is over a minute older than this one",
			true);
	foreach_ptr (Claim, claim, view->ties)
		add_record_conflict(
			plan, claim,
			"the events give one part of the payment different states, and neither supersedes the other",
			true);
}

/* The current payment is listed, unless it has been resolved and another has come since. */
static void
list_double_payment(RowPlan *plan, const KeyLink *link)
{
	bool is_listed = list_member_ptr(plan->records->current, link);
	ListCell *cell;

	if (!link->view->holds_money)
		return;
	foreach (cell, plan->records->current)
		is_listed |= claim_is_resolved(((KeyLink *) lfirst(cell))->view->leader);
	if (is_listed && row_records_money(plan->records, link, false).holders > 1 &&
		!is_split_payment(plan, link))
		add_record_conflict(plan, link->view->leader,
							"the row was paid twice: several of its payments hold money", false);
}

static bool
uses_sums(const Rules *rules)
{
	for (int slot = 0; slot < rules->ncopied + rules->nexpected; slot++)
		if (slot_at(rules, slot)->kind == SLOT_MONEY ||
			slot_at(rules, slot)->kind == SLOT_RECORD_SUM)
			return true;
	return false;
}

/* A payment takes its currency from its parts, so a single part cannot be in another. */
static void
list_foreign_amounts(RowPlan *plan, const RecordView *view)
{
	if (list_length(view->parts) < 2 || !uses_sums(view->track->rules))
		return;
	foreach_ptr (PartView, part, view->parts)
	{
		const Claim *claim = foreign_amount(part);

		if (claim)
			add_record_conflict(
				plan, claim_on_record(claim),
				psprintf("an amount in %s is left out of the sums, since the payment is in %s",
						 claim->event->currency, view->currency),
				false);
	}
}

static bool
is_superseded_by_any(const Claim *claim, const List *others, bool of_same_state)
{
	foreach_ptr (const Claim, other, others)
		if (other->part == claim->part &&
			(!of_same_state || other->position.state == claim->position.state) &&
			(position_overrules(&other->position, &claim->position) ||
			 position_supersedes(claim->part->machine, &other->position, &claim->position)))
			return true;
	return false;
}

/* Whether an event of the row's other records supersedes a claim in the object's machine. */
static bool
is_superseded_on_row(const RowPlan *plan, const Claim *claim)
{
	ListCell *cell;

	foreach_ptr (KeyLink, link, plan->records->current)
		foreach (cell, link->view->states)
			if (claim->position.state != NO_STATE &&
				position_supersedes(plan->records->machine, lfirst(cell), &claim->position))
				return true;
	return false;
}

/* Whether a refused event is all there is of a record that would replace the one the row shows. */
static bool
would_be_shown(const RowPlan *plan, const Claim *claim)
{
	foreach_ptr (KeyLink, link, plan->records->current)
		if (claim->view->leader == NULL &&
			strcmp(link->view->record->object, claim->view->record->object) == 0)
			return is_preferred_to(claim, plan->to);
	return false;
}

/*
 * A refused event is a conflict until another supersedes it or the row reaches its state.  If
 * it would have changed a column, it stays one until the row has passed that state.
 */
static void
list_refusals(RowPlan *plan, const RecordView *view)
{
	const Machine *machine = plan->records->machine;

	foreach_ptr (const Claim, refused, view->refused)
	{
		const Claim *claim = claim_on_record(refused);
		const char *word = plan->row->track->state_column ? word_of_claim(claim) : NULL;
		bool is_passed = word && machine_precedes(machine, claim->position.state, plan->to);
		const char *reason = event_secret_is_revoked(view->track->source, claim->event->id) ?
								 REVOKED_DETAIL :
								 REFUSED_DETAIL;
		Conflict *conflict = NULL;

		if (is_superseded_by_any(refused, refused->part->claims, false) ||
			((is_passed || is_superseded_on_row(plan, claim)) && !would_be_shown(plan, claim)))
			continue;
		if (word && !strings_equal(word, plan->word))
			conflict = add_conflict(plan, claim, NULL, reason);
		else if (refused->decision->refused_column)
			conflict = add_conflict(plan, claim, refused->decision->refused_column, reason);

		/* Of several refused events with one state, only the latest is listed. */
		if (conflict)
			conflict->is_repeated = is_superseded_by_any(refused, view->refused, true);
	}
}

void
list_conflicts(RowPlan *plan)
{
	const RowKey *key = row_records_key_of(plan->records, plan->row->track->target_id);

	foreach_ptr (KeyLink, link, key->links)
	{
		if (!is_own_view(plan, link->view))
			continue;
		if (list_member_ptr(plan->records->current, link))
			list_record_conflicts(plan, link);
		list_double_payment(plan, link);
		list_foreign_amounts(plan, link->view);
		list_ties_of_standing(plan, link);
		list_refusals(plan, link->view);
	}

	if (plan->keeps_lost_state && strings_equal(key->left_track, plan->row->track->name))
	{
		Conflict *conflict = palloc(sizeof(Conflict));

		*conflict =
			(Conflict){.event_id = key->left_event,
					   .reason = "the row's state came from a record that now has another key"};
		plan->conflicts = lappend(plan->conflicts, conflict);
	}
}
