/*
 * payment.h
 *		A payment's money, and the state that follows from it.
 */
#ifndef SPHOOK_PAYMENT_H
#define SPHOOK_PAYMENT_H

#include "state/record/claim.h"

/* Given the view's parts, fills in its sums, its currency, its leader and its state. */
extern void settle_payment(RecordView *view);

#endif
