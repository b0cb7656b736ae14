/*
 * payment_part.h
 *		What one part of a payment says, and what it adds to the payment's sums.
 */
#ifndef SPHOOK_PAYMENT_PART_H
#define SPHOOK_PAYMENT_PART_H

#include "state/record/claim.h"

/* The state that the claim's event would give the payment, or NULL. */
extern const char *state_on_payment(const Claim *claim);

/*
 * Whether two tied events differ only in that one is the last of several refunds.  Of tied
 * running totals the greatest counts, so that one speaks for the part, and there is no conflict.
 */
extern bool completes_refunds(const Claim *claim, const Claim *other);

/* The one of a part's latest events that speaks for it. */
extern const Claim *leader_of(const PartView *part);

/* Whether a payment in this state has had money captured. */
extern bool follows_capture(const char *state);

/* The part's latest event that has the amount, or NULL.  Of tied ones, the greatest counts. */
extern const Claim *teller_of(const PartView *part, Amount amount);

/* That event's amount, or NULL.  A movement in another currency than its payment's gives 0. */
extern Numeric amount_of(const PartView *part, Amount amount);

/* Counts a dispute in this state, or with a sign of -1 takes it out again. */
extern void count_dispute(Movements *sums, const char *state, int sign);

/* Whether a refund has succeeded, or is pending where that counts. */
extern bool refund_counts(const PartView *part);

/* Adds a part to the sums, or with a sign of -1 takes it out again. */
extern void count_movement(Movements *sums, const PartView *part, int sign);

/* Whether the event that is being applied gives one of the payment's amounts. */
extern bool payment_has_news(const RecordView *view);

/*
 * Adds a part to what the record knows of its older ones, or with a sign of -1 takes it out again.
 */
extern void count_older_part(Record *record, const PartView *part, int sign);

/* Whether the event says that the payment or an attempt has had money refunded. */
extern bool is_refund_total(const Claim *claim);

/* The event's RefundTally among these, or else a new one that is empty. */
extern RefundTally *find_tally(const List *tallies, const RecordEvent *total);

/* Adds a refund to the tally, or with a sign of -1 takes it out.  Ignores NULL and other parts. */
extern void tally_refund(RefundTally *tally, const PartView *part, int sign);

/* The part's claim whose amount the sums lack because of its currency, or NULL. */
extern const Claim *foreign_amount(const PartView *part);

/* Whether the part is the payment itself, its checkout or an attempt, and has taken money. */
extern bool has_running_totals(const PartView *part);

/*
 * Whether the incoming event says that a refund has failed.  With all_are_new, any event will do.
 */
extern bool has_new_failed_refund(const RecordView *view, bool all_are_new);

extern bool is_dispute_state(const char *state);

#endif
