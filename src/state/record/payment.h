/*
 * payment.h
 *		A payment's money, and the state that follows from it.
 */
#ifndef SPHOOK_PAYMENT_H
#define SPHOOK_PAYMENT_H

#include "state/record/claim.h"

/* Given the view's parts, fills in its sums, its currency, its leader and its state. */
extern void settle_payment(RecordView *view);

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
