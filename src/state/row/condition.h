/*
 * condition.h
 *		Asking a track's condition about the events that a plan would apply.
 */
#ifndef SPHOOK_CONDITION_H
#define SPHOOK_CONDITION_H

#include "state/row/plan.h"

/*
 * Asks about each event that gives the row its new state or values, and about the incoming
 * event if that is news.  Returns the first refusal, which has been added to the row's key, or
 * NULL.  *asked is a List of the ids that need no asking again.  The row must be locked.
 *
 * own is the record that the caller has locked, or NULL.  *has_changed_own is set if an event of
 * that record has been accepted, and the record must then be saved again.
 */
extern const EventDecision *ask_condition(RowPlan *plan, List **asked, Record *own,
										  bool *has_changed_own);

#endif
