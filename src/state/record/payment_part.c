/*
 * payment_part.c
 *		What one part of a payment says, and what it adds to the payment's sums.
 *
 * The functions here only compute, and amounts stay in the provider's unit.
 */
#include "postgres.h"

#include "compat.h"
#include "state/record/payment_part.h"
#include "text/compare.h"

const char *
state_on_payment(const Claim *claim)
{
	return state_name(claim->view->words.machine, claim_on_record(claim)->position.state);
}

bool
completes_refunds(const Claim *claim, const Claim *other)
{
	return strings_equal(state_on_payment(claim), "refunded") &&
		   strings_equal(state_on_payment(other), "paid");
}

const Claim *
leader_of(const PartView *part)
{
	const Claim *leader = linitial(part->latest);

	foreach_ptr (Claim, claim, part->latest)
		if (completes_refunds(claim, leader) ||
			(claim_is_later(claim, leader) && !completes_refunds(leader, claim)))
			leader = claim;
	return leader;
}

static const char *
own_state(const PartView *part)
{
	return state_name(part->machine, leader_of(part)->position.state);
}

bool
is_dispute_state(const char *state)
{
	return strings_equal(state, "disputed") || strings_equal(state, "charged_back") ||
		   strings_equal(state, "dispute_won");
}

bool
follows_capture(const char *state)
{
	return strings_equal(state, "paid") || strings_equal(state, "refunded") ||
		   is_dispute_state(state);
}

const Claim *
teller_of(const PartView *part, Amount amount)
{
	const Claim *teller = NULL;
	List *tellers = NIL;

	foreach_ptr (Claim, claim, part->claims)
		if (claim->event->amounts[amount] &&
			(amount != AMOUNT_CAPTURED || follows_capture(state_on_payment(claim))))
			tellers = lappend(tellers, claim);
	tellers = latest_events(part->machine, tellers);
	foreach_ptr (Claim, claim, tellers)
		if (teller == NULL ||
			decimal_compare(claim->event->amounts[amount], teller->event->amounts[amount]) > 0)
			teller = claim;
	return teller;
}

bool
payment_has_news(const RecordView *view)
{
	foreach_ptr (PartView, part, view->parts)
		for (int i = 0; i < NAMOUNTS; i++)
		{
			const Claim *teller = teller_of(part, i);

			if (teller && teller->event->is_incoming)
				return true;
		}
	return false;
}

/* Whether a movement is in another currency than its payment, so that no sum can take it. */
static bool
is_foreign(const Claim *teller)
{
	return teller && teller->part->kind->role >= ROLE_CAPTURE &&
		   known_to_differ(teller->event->currency, teller->view->currency);
}

Numeric
amount_of(const PartView *part, Amount amount)
{
	const Claim *teller = teller_of(part, amount);

	if (is_foreign(teller))
		return int64_to_numeric(0);
	return teller ? teller->event->amounts[amount] : NULL;
}

static void
add_amount(Numeric *sum, const PartView *part, int sign)
{
	Numeric amount = amount_of(part, AMOUNT_TOTAL);

	/* Some providers write money that went back as a negative number. */
	*sum =
		((sign > 0) == decimal_is_positive(amount) ? decimal_add : decimal_subtract)(*sum, amount);
}

void
count_dispute(Movements *sums, const char *state, int sign)
{
	sums->open_disputes += strings_equal(state, "disputed") ? sign : 0;
	sums->lost_disputes += strings_equal(state, "charged_back") ? sign : 0;
	sums->won_disputes += strings_equal(state, "dispute_won") ? sign : 0;
}

bool
refund_counts(const PartView *part)
{
	return strings_equal(own_state(part), "succeeded") ||
		   (strings_equal(own_state(part), "pending") &&
			(leader_of(part)->event->flags & EVENT_COUNTS_PENDING));
}

void
count_movement(Movements *sums, const PartView *part, int sign)
{
	const char *state = state_on_payment(leader_of(part));

	if (part->kind->role == ROLE_CAPTURE && follows_capture(state))
	{
		add_amount(&sums->captured, part, sign);
		sums->captures += sign;
	}
	else if (part->kind->role == ROLE_CAPTURE)
	{
		add_amount(&sums->attempted, part, sign);
		sums->failed_captures += strings_equal(state, "failed") ? sign : 0;
	}
	else if (part->kind->role == ROLE_REFUND && refund_counts(part))
	{
		add_amount(&sums->refunded, part, sign);
		sums->full_refunds += leader_of(part)->event->flags & EVENT_REFUNDS_ALL ? sign : 0;
	}
	else if (part->kind->role == ROLE_DISPUTE)
	{
		count_dispute(sums, state, sign);
		if (strings_equal(state, "disputed") || strings_equal(state, "charged_back"))
			add_amount(&sums->disputed, part, sign);
		else if (sums->disputed == NULL && state)
			sums->disputed = int64_to_numeric(0);
		if (strings_equal(state, "dispute_won"))
			add_amount(&sums->won, part, sign);
	}
	else if (part->kind->role == ROLE_REVERSAL && strings_equal(own_state(part), "succeeded"))
	{
		add_amount(&sums->reversed, part, sign);
		sums->reversals += sign;
	}
	else if (part->kind->role == ROLE_DISPUTE_REVERSAL &&
			 strings_equal(own_state(part), "succeeded"))
	{
		add_amount(&sums->given_back, part, sign);
		sums->dispute_reversals += sign;
	}
}

static bool
is_failed_refund(const PartView *part)
{
	return part->kind->role == ROLE_REFUND && strings_equal(own_state(part), "failed");
}

void
tally_refund(RefundTally *tally, const PartView *part, int sign)
{
	const RecordEvent *refund;
	int order;

	if (part == NULL || part->kind->role != ROLE_REFUND)
		return;
	refund = leader_of(part)->event;
	if (known_to_differ(tally->alias, refund->alias))
		return;
	if (tally->alias && refund_counts(part))
		add_amount(&tally->counted, part, sign);
	if (!is_failed_refund(part))
		return;

	/* A refund may also be made, counted and turned down within one second. */
	order = decimal_compare(refund->created, version_in_seconds(tally->version));
	if ((order <= 0 && decimal_compare(refund->version, tally->version) > 0) ||
		(order == 0 && tally->version && !tally->is_read))
	{
		add_amount(&tally->failed, part, sign);
		tally->failures += sign;
	}
}

RefundTally *
find_tally(const List *tallies, const RecordEvent *total)
{
	RefundTally *tally;
	ListCell *cell;

	foreach (cell, tallies)
	{
		tally = lfirst(cell);
		if (decimal_compare(tally->version, total->version) == 0 &&
			strings_equal(tally->alias, total->alias) && tally->is_read == (total->read_at != NULL))
			return tally;
	}
	tally = palloc(sizeof(RefundTally));
	*tally = (RefundTally){total->version, total->alias, total->read_at != NULL};
	return tally;
}

bool
is_refund_total(const Claim *claim)
{
	return claim->part->kind->role < ROLE_CAPTURE &&
		   (decimal_is_positive(claim->event->amounts[AMOUNT_REFUNDED]) ||
			strings_equal(state_on_payment(claim), "refunded"));
}

bool
has_new_failed_refund(const RecordView *view, bool all_are_new)
{
	foreach_ptr (PartView, part, view->parts)
		if ((all_are_new || has_incoming(part->latest)) && is_failed_refund(part))
			return true;
	return false;
}

void
count_older_part(Record *record, const PartView *part, int sign)
{
	ListCell *cell;

	count_movement(&record->older, part, sign);
	foreach (cell, record->older_tallies)
		tally_refund(lfirst(cell), part, sign);
	if (is_failed_refund(part))
		record->last_failure =
			decimal_max(decimal_max(record->last_failure, leader_of(part)->event->created),
						version_in_seconds(leader_of(part)->event->version));
}

bool
has_running_totals(const PartView *part)
{
	return part->kind->role < ROLE_CAPTURE && follows_capture(state_on_payment(leader_of(part)));
}

const Claim *
foreign_amount(const PartView *part)
{
	const Claim *teller = part->kind->role >= ROLE_CAPTURE ? teller_of(part, AMOUNT_TOTAL) : NULL;
	const char *state;

	if (!is_foreign(teller))
		return NULL;

	/* An inquiry or a won dispute can only change what the other disputes add up to. */
	state = state_on_payment(leader_of(part));
	if (part->kind->role == ROLE_DISPUTE && (state == NULL || strcmp(state, "dispute_won") == 0) &&
		!decimal_is_positive(teller->view->sums[AMOUNT_DISPUTED]))
		return NULL;
	return teller;
}
