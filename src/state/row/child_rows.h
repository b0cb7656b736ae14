/*
 * child_rows.h
 *		Keeping a parent's rows in a child table equal to a list in its record.
 */
#ifndef SPHOOK_CHILD_ROWS_H
#define SPHOOK_CHILD_ROWS_H

#include "state/record/field.h"
#include "state/row/plan.h"
#include "state/table/child_table.h"

/* What one track would write to one child table.  An element of RowPlan.children. */
typedef struct ChildPlan
{
	ChildTable *table;
	const Claim *giver; /* the event that gives the list; NULL if no record has one */
	List *inserts;
	List *updates;
	List *deletes;
	ColumnSet columns; /* that differ in any of the updates */
} ChildPlan;

/*
 * Compares the table with a List of the FieldValues that are tied for giving its list, which
 * is NIL if the row has lost the record that had one.  Adds the tie's conflicts to the plan.
 * Returns NULL if the list is unknown or is another track's to write.
 */
extern ChildPlan *plan_child_rows(RowPlan *plan, const ChildRules *rules, const List *tied,
								  bool has_lost_record);

static inline bool
child_plan_is_empty(const ChildPlan *child)
{
	return child->inserts == NIL && child->updates == NIL && child->deletes == NIL;
}

/* Writes the plan's children, once their parent is locked.  Returns whether any changed. */
extern bool write_children(const RowPlan *plan);

#endif
