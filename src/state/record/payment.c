/*
 * payment.c
 *		A payment's money, and the state that follows from it.
 *
 * Providers tell of money in two ways: as single captures, refunds and disputes, and as
 * running totals on the payment or its attempts.  Either may be incomplete, and both may
 * tell of the same money.  So the greater of the two counts, and they are added only where
 * aliases show that they are about different captures.
 *
 * An event may also give a state and no amounts.  It is then believed.
 *
 * The functions here only compute, and amounts stay in the provider's unit.
 */
#include "postgres.h"

#include "compat.h"
#include "state/record/payment.h"
#include "state/record/payment_part.h"
#include "text/compare.h"

/* The most states that can fit one payment. */
#define MAX_FITTING_STATES 6

/* What the parts other than captures, refunds and disputes say, and what those three add up to. */
typedef struct Evidence
{
	Movements movements;
	Numeric total;
	Numeric captured;
	Numeric captured_by_checkout;
	Numeric disputed;
	Numeric released;
	bool says_paid;
	List *unpaid; /* Claims on the record whose states come before paid */
} Evidence;

/* Subtracts, but not below zero. */
static Numeric
remainder_after(Numeric amount, Numeric taken)
{
	return amount ? decimal_max(decimal_subtract(amount, taken), int64_to_numeric(0)) : NULL;
}

/*
 * Counts reversals as the outcomes of disputes.  Neither kind names its dispute, and the dispute's
 * own events may tell of the same money, so only what those do not account for is added.
 */
static void
settle_reversals(Movements *sums)
{
	int64 overturned = Max(sums->dispute_reversals - sums->won_disputes, 0);

	if (overturned > 0)
	{
		sums->disputed =
			remainder_after(sums->disputed, remainder_after(sums->given_back, sums->won));
		sums->lost_disputes = Max(sums->lost_disputes - overturned, 0);
		sums->won_disputes += overturned;
	}
	sums->reversed = remainder_after(sums->reversed, sums->won);
	sums->disputed = decimal_max(sums->disputed, sums->reversed);
	sums->lost_disputes = Max(sums->lost_disputes, sums->reversals - sums->won_disputes);
}

/* Takes in a part that is the payment itself, its checkout or an attempt. */
static void
weigh_part(Evidence *evidence, const PartView *part)
{
	const char *state = state_on_payment(leader_of(part));
	Numeric *captured =
		part->kind->role == ROLE_CHECKOUT ? &evidence->captured_by_checkout : &evidence->captured;

	evidence->disputed = decimal_max(evidence->disputed, amount_of(part, AMOUNT_DISPUTED));
	evidence->released = decimal_max(evidence->released, amount_of(part, AMOUNT_RELEASED));
	count_dispute(&evidence->movements, state, 1);
	if (follows_capture(state))
	{
		evidence->says_paid = true;
		*captured = decimal_max(*captured, amount_of(part, AMOUNT_CAPTURED));
	}
}

/* A dispute may be in another currency, so the earliest kind of part that has one decides. */
static const char *
currency_of(const RecordView *view)
{
	const Claim *teller = NULL;

	foreach_ptr (PartView, part, view->parts)
		foreach_ptr (const Claim, claim, part->claims)
			if (claim->event->currency &&
				(teller == NULL || claim->part->kind->role < teller->part->kind->role ||
				 (claim->part->kind->role == teller->part->kind->role &&
				  claim_is_later(claim, teller))))
				teller = claim;
	return teller ? teller->event->currency : NULL;
}

static bool
has_foreign_older_parts(const RecordView *view)
{
	return known_to_differ(view->record->older_currency, view->currency);
}

/* What the older parts add up to.  In another currency they count, and their amounts do not. */
static Movements
older_movements(const RecordView *view)
{
	Movements older = view->record->older;

	if (has_foreign_older_parts(view))
		older.captured = older.refunded = older.disputed = older.attempted = older.won =
			older.reversed = older.given_back = NULL;
	return older;
}

/* The total is that of the payment's own part, or else the greatest that another part gives. */
static Evidence
gather_evidence(RecordView *view)
{
	Evidence evidence = {0};
	Numeric own_total = NULL;

	view->currency = currency_of(view);
	evidence.movements = older_movements(view);
	foreach_ptr (const PartView, part, view->parts)
	{
		const Claim *leader = leader_of(part);
		const char *state = state_on_payment(leader);

		if (part->kind->role >= ROLE_CAPTURE)
			count_movement(&evidence.movements, part, 1);
		else
		{
			weigh_part(&evidence, part);
			evidence.total = decimal_max(evidence.total, amount_of(part, AMOUNT_TOTAL));
			own_total = part->kind->role == ROLE_OWN ? amount_of(part, AMOUNT_TOTAL) : own_total;
		}
		if (state && !follows_capture(state))
			evidence.unpaid = lappend(evidence.unpaid, claim_on_record(leader));
		foreach_ptr (Claim, claim, part->latest)
			if (!strings_equal(state_on_payment(claim), state) && !completes_refunds(leader, claim))
				view->ties = lappend(view->ties, claim_on_record(claim));
	}
	settle_reversals(&evidence.movements);
	if (own_total)
		evidence.total = own_total;
	return evidence;
}

/* The tally of all the payment's refunds, older and newer, for one running total. */
static RefundTally
tally_of(const RecordView *view, const Claim *total)
{
	RefundTally tally = *find_tally(view->record->older_tallies, total->event);

	if (has_foreign_older_parts(view))
		tally.counted = tally.failed = NULL;
	foreach_ptr (PartView, part, view->parts)
		tally_refund(&tally, part, 1);
	return tally;
}

/* Sets the amount refunded, and returns whether that is all that was captured. */
static bool
settle_refunds(RecordView *view, const Evidence *evidence)
{
	Numeric *sums = view->sums;
	bool is_all = evidence->movements.full_refunds > 0;
	Numeric of_attempts = NULL;
	Numeric by_alias = evidence->movements.refunded;

	sums[AMOUNT_REFUNDED] = decimal_subtract(evidence->movements.refunded, evidence->released);
	foreach_ptr (const PartView, part, view->parts)
	{
		const Claim *teller = teller_of(part, AMOUNT_REFUNDED);
		bool says_all = strings_equal(state_on_payment(leader_of(part)), "refunded");
		RefundTally tally;
		Numeric running = decimal_subtract(teller ? teller->event->amounts[AMOUNT_REFUNDED] : NULL,
										   evidence->released);

		if (part->kind->role >= ROLE_CAPTURE || (teller == NULL && !says_all))
			continue;
		if (says_all && sums[AMOUNT_CAPTURED] == NULL)
			sums[AMOUNT_CAPTURED] = running;
		if (says_all && teller == NULL)
			running = sums[AMOUNT_CAPTURED];
		tally = tally_of(view, teller ? teller : leader_of(part));
		running = decimal_subtract(running, tally.failed);

		/* An alias tells which of the single refunds a total repeats, so the rest can be added. */
		if (tally.alias)
		{
			by_alias = decimal_add(by_alias, remainder_after(running, tally.counted));
			sums[AMOUNT_REFUNDED] =
				decimal_max(sums[AMOUNT_REFUNDED], decimal_subtract(by_alias, evidence->released));
		}

		/* Each attempt has money of its own, whereas the other parts repeat the payment's. */
		if (part->kind->role == ROLE_OTHER && decimal_is_positive(running))
			running = of_attempts = decimal_add(of_attempts, running);
		sums[AMOUNT_REFUNDED] = decimal_max(sums[AMOUNT_REFUNDED], running);
		is_all |= says_all && tally.failures == 0;
	}

	if (sums[AMOUNT_REFUNDED] && !decimal_is_positive(sums[AMOUNT_REFUNDED]))
		sums[AMOUNT_REFUNDED] = int64_to_numeric(0);
	if (is_all && sums[AMOUNT_REFUNDED] == NULL)
		sums[AMOUNT_REFUNDED] = sums[AMOUNT_CAPTURED];
	else if (evidence->movements.full_refunds > 0)
		sums[AMOUNT_REFUNDED] = decimal_max(sums[AMOUNT_REFUNDED], sums[AMOUNT_CAPTURED]);
	return is_all || (decimal_is_positive(sums[AMOUNT_CAPTURED]) &&
					  decimal_compare(sums[AMOUNT_REFUNDED], sums[AMOUNT_CAPTURED]) >= 0);
}

/* The state that the payment's own events give it while no money has been captured. */
static const char *
unpaid_state(const RecordView *view, const Evidence *evidence)
{
	List *latest = unsuperseded(view->words.machine, evidence->unpaid);
	const Claim *leader = NULL;

	foreach_ptr (Claim, claim, latest)
		if (leader == NULL || claim_is_later(claim, leader))
			leader = claim;
	return leader ? state_name(view->words.machine, leader->position.state) : NULL;
}

static bool
takes_authorized_for_paid(const StateWords *words)
{
	const char *paid = word_of_state(words, machine_state(words->machine, "paid"));

	return paid &&
		   strings_equal(paid, word_of_state(words, machine_state(words->machine, "authorized")));
}

/* Sets the amount captured, and returns whether any money was.  May correct the unpaid state. */
static bool
settle_captures(RecordView *view, const Evidence *evidence, const char **unpaid)
{
	const Movements *movements = &evidence->movements;
	Numeric *captured = &view->sums[AMOUNT_CAPTURED];
	bool says_paid = evidence->says_paid || movements->captures > 0;

	/* A checkout knows what was asked for, which may be more than was captured. */
	*captured =
		decimal_max(evidence->captured, movements->captures > 0 ? movements->captured : NULL);
	if (*captured == NULL)
		*captured = evidence->captured_by_checkout;

	if (!says_paid && strings_equal(*unpaid, "authorized") &&
		takes_authorized_for_paid(&view->words))
	{
		says_paid = movements->failed_captures == 0;
		*unpaid = says_paid ? "pending" : "failed";
	}
	if (says_paid && *captured == NULL)
		*captured = evidence->total;
	if (says_paid && *unpaid == NULL)
		*unpaid = "pending";
	return says_paid && (*captured == NULL || decimal_is_positive(*captured));
}

/* Whether one of a part's latest events is a reason for the payment to have the state. */
static bool
supports(const Claim *claim, const char *state)
{
	if (strings_equal(state, "refunded") && claim->part->kind->role == ROLE_REFUND)
		return refund_counts(claim->part);
	if (claim->part->kind->role >= ROLE_REVERSAL)
		return strings_equal(state, claim->part->kind->role == ROLE_REVERSAL ? "charged_back" :
																			   "dispute_won");
	return strings_equal(state_on_payment(claim), state);
}

/* The claim that the payment has the state, in the name of the latest event that supports it. */
static Claim *
claim_state(const RecordView *view, const char *state)
{
	const Claim *witness = NULL;
	Claim *claim;
	ListCell *cell;

	foreach_ptr (PartView, part, view->parts)
		foreach (cell, part->latest)
		{
			int better = witness ? supports(lfirst(cell), state) - supports(witness, state) : 1;

			if (better > 0 || (better == 0 && claim_is_later(lfirst(cell), witness)))
				witness = lfirst(cell);
		}
	Assert(witness != NULL);
	claim = claim_on_record(witness);
	claim->position.state = machine_state(view->words.machine, state);
	return claim;
}

void
settle_payment(RecordView *view)
{
	Evidence evidence = gather_evidence(view);
	const Movements *movements = &evidence.movements;
	const char *unpaid = unpaid_state(view, &evidence);
	bool is_captured = settle_captures(view, &evidence, &unpaid);
	bool is_refunded = settle_refunds(view, &evidence) && is_captured;
	bool has_disputes =
		movements->open_disputes + movements->lost_disputes + movements->won_disputes > 0;
	const char *fitting[MAX_FITTING_STATES] = {
		is_refunded ? "refunded" : NULL,
		movements->open_disputes > 0 ? "disputed" : NULL,
		movements->lost_disputes > 0 || (!has_disputes && decimal_is_positive(evidence.disputed)) ?
			"charged_back" :
			NULL,
		movements->won_disputes > 0 ? "dispute_won" : NULL,
		is_captured ? "paid" : NULL,
		is_captured ? NULL : unpaid};
	const char *state = NULL;

	view->sums[AMOUNT_TOTAL] = evidence.total ? evidence.total : view->sums[AMOUNT_CAPTURED];
	view->sums[AMOUNT_DISPUTED] =
		decimal_max(movements->disputed, remainder_after(evidence.disputed, movements->won));
	view->sums[SUM_RETURNED] = decimal_add(view->sums[AMOUNT_REFUNDED],
										   decimal_add(evidence.released, movements->reversed));
	if (view->sums[AMOUNT_TOTAL] == NULL)
		view->sums[AMOUNT_TOTAL] = movements->attempted;
	if (view->sums[AMOUNT_CAPTURED] == NULL && view->sums[AMOUNT_TOTAL])
		view->sums[AMOUNT_CAPTURED] = int64_to_numeric(0);

	/* The record has the first state that fits, and the row the first that has a word. */
	for (int i = 0; i < MAX_FITTING_STATES && view->states == NIL; i++)
	{
		state = state ? state : fitting[i];
		if (word_of_state(&view->words, machine_state(view->words.machine, fitting[i])))
			view->states = list_make1(claim_state(view, fitting[i]));
	}
	view->leader = claim_state(view, state);
	view->holds_money = strings_equal(state, "paid") || strings_equal(state, "disputed") ||
						strings_equal(state, "dispute_won");
}
