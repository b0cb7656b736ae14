/*
 * plan_state.c
 *		The state that a row's records give it.
 *
 * Among the current records' claims, those that no other supersedes count.  The row stays
 * while it agrees with one of them.  Otherwise it follows when their state has changed: if the
 * machine allows the move, or if the row still holds what the records gave before.  So a row
 * can go back with its records, and is never taken back from where the application put it.
 *
 * Only the track that has the claim moves the row, since the words, the condition and the
 * expected columns are that track's.
 */
#include "postgres.h"

#include "compat.h"
#include "state/record/payment_part.h"
#include "state/row/plan_steps.h"
#include "state/row/standing.h"

static KeyLink *
link_of(const RowPlan *plan, const Claim *claim)
{
	foreach_ptr (KeyLink, link, plan->records->current)
		if (link->view == claim->view)
			return link;
	elog(ERROR, "a claim is not from one of the row's records");
}

static bool
agrees_with_row(const RowPlan *plan, const Claim *claim)
{
	return plan->row->word && strings_equal(word_of_claim(claim), plan->row->word);
}

/*
 * Higher for the claim that the row should rather take: its own, one that it can reach, a new one.
 */
static int
fitness(const RowPlan *plan, const Claim *claim)
{
	int state = claim->position.state;

	if (state == plan->from || agrees_with_row(plan, claim))
		return 4 + (state == plan->from);
	return 2 * machine_reaches(plan->records->machine, plan->from, state) +
		   claim->event->is_incoming;
}

static const Claim *
choose_claim(const RowPlan *plan, const List *claims)
{
	const Claim *chosen = NULL;

	foreach_ptr (Claim, claim, claims)
	{
		int better = chosen ? fitness(plan, claim) - fitness(plan, chosen) : 1;

		if (better > 0 || (better == 0 && claim_is_later(claim, chosen)))
			chosen = claim;
	}
	return chosen;
}

static bool
holds_given(const RowPlan *plan)
{
	return plan->given.word && strings_equal(plan->given.word, plan->row->word);
}

/*
 * Whether the row has gone on from this state, which the records gave it, to a word that the
 * machine lacks, such as "shipped".
 */
static bool
has_own_word_after(const RowPlan *plan, int state)
{
	return plan->from == UNKNOWN_STATE &&
		   machine_state(plan->records->machine, plan->given.state) == state;
}

/* Whether the row is past this state because of events that have left no record. */
static bool
is_ahead_by_lost_events(const RowPlan *plan, int state)
{
	const Machine *machine = plan->records->machine;

	return plan->given.state && !plan->given.word &&
		   machine_state(machine, plan->given.state) == plan->from &&
		   machine_precedes(machine, state, plan->from);
}

/*
 * Whether the incoming event tells the state anew.  Each of a payment's parts repeats its state, so
 * there that counts only for a row that is back where it began, as after being inserted again.
 */
static bool
is_told_anew(const RowPlan *plan, const Claim *claim)
{
	return claim->event->is_incoming &&
		   (!claim->view->track->rules->is_payment || plan->is_replay ||
			strings_equal(plan->given.original, plan->row->word));
}

/*
 * Whether there is a reason, now, for the row to take the claim's state.  The last reason is a
 * sync that has been given another word for it.
 */
static bool
calls_for_move(const RowPlan *plan, const Claim *claim, const char *state)
{
	bool has_changed = !strings_equal(plan->given.seen, state);

	if (claim_is_resolved(claim))
		return has_changed &&
			   (claim->view->track->rules->is_payment || !link_of(plan, claim)->is_shown);
	return has_changed || is_told_anew(plan, claim) || plan->scope >= SCOPE_ROW ||
		   !plan->row->found || !link_of(plan, claim)->is_shown ||
		   (plan->scope == SCOPE_COLUMNS && holds_given(plan));
}

static void
move_row(RowPlan *plan, int state, const char *word, const Claim *giver)
{
	plan->to = state;
	plan->word = word;
	plan->columns |= column_bit(STATE_COLUMN);
	plan->givers[STATE_COLUMN] = giver;
}

/* Whether a sync may take the row back from a word that it was given.  Plain tracks never do. */
static bool
may_go_back(const RowPlan *plan)
{
	return holds_given(plan) && plan->row->track->object;
}

/* The states of a payment in which the goods are owed. */
static bool
needs_expectation(const char *state)
{
	return strcmp(state, "paid") == 0 || strcmp(state, "dispute_won") == 0;
}

/*
 * Whether the row is past the claim's state, and has not simply heard first of what its records
 * will say.  Its state may be about an earlier record, as when the application marks a customer as
 * canceled who then subscribes again.  Or it may be about a refund that has failed.
 */
static bool
is_wrongly_ahead(const RowPlan *plan, const Claim *claim)
{
	const Rules *rules = claim->view->track->rules;
	const RowKey *key = row_records_key_of(plan->records, plan->row->track->target_id);

	if (may_go_back(plan) || !is_preferred_to(claim, plan->to) ||
		!machine_precedes(plan->records->machine, claim->position.state, plan->to))
		return false;
	if (plan->given.was_ahead ||
		(strings_equal(state_name(plan->records->machine, plan->to), "refunded") &&
		 has_new_failed_refund(claim->view, !plan->was_shown)))
		return true;

	/*
	 * A row may have had another record under a former key, which only a primary key can rule out.
	 * One that is not found by the record's id may also have had one that sphook does not know,
	 * which is not expected of an order.
	 */
	return !plan->was_shown &&
		   (list_length(key->links) > 1 || !OidIsValid(plan->row->layout->primary_key_index) ||
			(!rules->is_payment && (rules->key_slot != NO_SLOT || plan->records->given.seen)));
}

static void
follow_claim(RowPlan *plan, const Claim *claim)
{
	const Machine *machine = plan->records->machine;
	int state = claim->position.state;
	const char *name = machine->states[state];
	const char *word = word_of_claim(claim);
	bool means_paid =
		needs_expectation(name) ||
		strings_equal(word, word_of_state(&claim->view->words, machine_state(machine, "paid")));
	const char *unmet =
		plan->row->layout->nexpected > 0 ? unmet_expectation(plan, link_of(plan, claim)) : NULL;

	/* Only sphook_resolve() gives a row this state in spite of the option "expect". */
	bool is_waived = plan->given.was_unexpected && holds_given(plan) &&
					 strings_equal(plan->given.seen, name) && agrees_with_row(plan, claim);

	plan->state = claim;
	plan->was_shown = link_of(plan, claim)->is_shown;
	plan->is_blocked = plan->given.was_unexpected = unmet != NULL;
	if (unmet && means_paid && !is_waived)
	{
		add_record_conflict(plan, claim, unmet, false);
		plan->given.seen = NULL;
		return;
	}

	if (agrees_with_row(plan, claim))
		plan->to = state;
	else if (plan->scope == SCOPE_STANDING && plan->row->layout->nexpected > 0 && !plan->given.seen)
		add_record_conflict(plan, claim, "the row is as expected now, and must be repaired", false);
	else if ((plan->scope == SCOPE_REPAIR && !is_ahead_by_lost_events(plan, state)) ||
			 (plan->scope != SCOPE_STANDING && machine_reaches(machine, plan->from, state) &&
			  calls_for_move(plan, claim, name)))
		move_row(plan, state, word, claim);
	else if (!machine_reaches(machine, plan->from, state) && may_go_back(plan))
	{
		if (target_is_guarded(plan->row))
			add_record_conflict(plan, claim,
								"a guard keeps the row from going back with its records", false);
		else if (plan->scope != SCOPE_STANDING)
			move_row(plan, state, word, claim);
	}

	plan->given.seen = name;
	plan->given.was_ahead = is_wrongly_ahead(plan, claim);
	if (!strings_equal(plan->word, word))
	{
		/* If the application writes that word again, the word is the application's own. */
		if (!holds_given(plan) && plan->from != UNKNOWN_STATE &&
			!is_ahead_by_lost_events(plan, state))
			plan->given.word = plan->given.state = NULL;
		return;
	}
	if (!holds_given(plan))
		plan->given.original = plan->row->word;
	plan->given.word = word;
	plan->given.state = name;
}

/* Gives a row that no record names any more the word that it had before, if it can have it. */
static void
give_up_state(RowPlan *plan)
{
	Target *row = plan->row;
	const char *original = plan->given.original;

	if (!may_go_back(plan))
		return;
	if (!strings_equal(original, row->word))
	{
		plan->keeps_lost_state =
			(original == NULL && row->layout->columns[STATE_COLUMN].is_required) ||
			(plan->scope != SCOPE_REPAIR && target_is_guarded(row));
		if (plan->keeps_lost_state)
			return;
		move_row(plan, state_of_word(&row->words, original), original, NULL);
	}
	plan->given = (Given){plan->given.stamp};
}

/* The last read among the view's events that has the claim's state, or any read of a payment. */
static const Claim *
supporting_read(const Claim *claim)
{
	const Claim *read = NULL;
	ListCell *cell;

	foreach_ptr (PartView, part, claim->view->parts)
		foreach (cell, part->claims)
		{
			Claim *other = claim_on_record(lfirst(cell));

			if (other->event->read_at && (read == NULL || claim_is_later(other, read)) &&
				(other->position.state == claim->position.state ||
				 claim->view->track->rules->is_payment))
			{
				other->position.state = claim->position.state;
				read = other;
			}
		}
	return read;
}

/* Lists a claim whose state the row does not have, unless the row has simply gone on past it. */
static void
list_disagreement(RowPlan *plan, const Claim *claim, const Claim *chosen)
{
	const Machine *machine = plan->records->machine;
	int state = claim->position.state;
	bool is_tied = claim != chosen && strings_equal(word_of_claim(chosen), plan->word);
	const char *reason = NULL;
	const Claim *read;
	Conflict *conflict;

	if (strings_equal(word_of_claim(claim), plan->word) || has_own_word_after(plan, state))
		return;
	if (machine_precedes(machine, state, plan->to))
	{
		if (claim == chosen && !may_go_back(plan) && (read = supporting_read(claim)) != NULL)
			(void) add_conflict(plan, read, NULL,
								"a read disagrees with the row, and cannot move it back");
		else if (claim == chosen && plan->given.was_ahead)
			add_record_conflict(
				plan, claim,
				"the row cannot go back with its records, since they did not give it its state",
				false);
		return;
	}

	if (plan->to == UNKNOWN_STATE)
		reason = "the row's state is not in the machine";
	else if (!machine_reaches(machine, plan->to, state))
		reason = "the states are on separate branches";
	else if (is_tied && state == plan->to)
		reason = "two syncs have different words for the state";
	else if (is_tied && claim->position.version && chosen->position.version)
		reason = "the states are on one loop, and the events' versions do not order them";
	else if (is_tied)
		reason = "the states are on one loop, with no version to order them";
	if (reason && (conflict = add_conflict(plan, claim, NULL, reason)) != NULL && is_tied)
		conflict->unsettled = claim->view->record;
}

void
plan_state(RowPlan *plan)
{
	const Target *row = plan->row;
	List *claims = NIL;
	const Claim *chosen;

	plan->given = plan->records->given;
	plan->word = row->word;
	plan->from = plan->to = row->found ? row_state(plan->records, row) : NO_STATE;
	plan->keeps_lost_state = false;
	if (row->track->state_column == NULL)
		return;

	foreach_ptr (KeyLink, link, plan->records->current)
		claims = list_concat(claims, link->view->states);
	claims = unsuperseded(plan->records->machine, claims);
	chosen = choose_claim(plan, claims);
	if (chosen == NULL)
	{
		if (plan->has_lost_record || ((RowKey *) linitial(plan->records->keys))->left_event)
			give_up_state(plan);
		return;
	}

	if (is_own_view(plan, chosen->view))
		follow_claim(plan, chosen);
	foreach_ptr (Claim, claim, claims)
		if (is_own_view(plan, claim->view))
			list_disagreement(plan, claim, chosen);
}
