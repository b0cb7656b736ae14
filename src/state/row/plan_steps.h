/*
 * plan_steps.h
 *		The parts of plan_row().  Private to src/state/row.
 */
#ifndef SPHOOK_PLAN_STEPS_H
#define SPHOOK_PLAN_STEPS_H

#include "state/record/field.h"
#include "state/row/plan.h"
#include "text/compare.h"

/* Whether the view is that of the track whose plan this is. */
static inline bool
is_own_view(const RowPlan *plan, const RecordView *view)
{
	return view && (view->track == plan->row->track ||
					strcmp(view->track->name, plan->row->track->name) == 0);
}

static inline const char *
word_of_claim(const Claim *claim)
{
	return word_of_state(&claim->view->words, claim->position.state);
}

static inline bool
claim_is_resolved(const Claim *claim)
{
	return claim->decision && claim->decision->is_resolved;
}

/* plan_columns.c */
extern void plan_columns(RowPlan *plan);

/* plan_state.c */
extern void plan_state(RowPlan *plan);

/* plan_conflicts.c */
extern void list_conflicts(RowPlan *plan);

/* Lists a conflict of one of the track's claims, unless it has been resolved or listed. */
extern Conflict *add_conflict(RowPlan *plan, const Claim *claim, const char *column,
							  const char *reason);

/* The same for a conflict about the record as a whole.  A fetch can end one that is "unsettled". */
extern void add_record_conflict(RowPlan *plan, const Claim *claim, const char *reason,
								bool is_unsettled);

/* plan_expect.c */

/* A sum or the currency of the link's payment, or NO_SLICE if no event has told it. */
extern Slice money_value(const RowPlan *plan, const KeyLink *link, const Slot *slot);

/* Whether the sync expects an amount that the payments together do not exceed. */
extern bool is_split_payment(const RowPlan *plan, const KeyLink *link);

/* Why the option "expect" keeps the link's record from making the row paid, or NULL. */
extern const char *unmet_expectation(RowPlan *plan, const KeyLink *link);

#endif
