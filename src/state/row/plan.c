/*
 * plan.c
 *		The second step: records give the row.
 *
 * Columns come first, since one of them may be a key under which further records name the row.
 */
#include "postgres.h"

#include "state/row/plan_steps.h"

void
plan_row(RowPlan *plan)
{
	Target *row = plan->row;
	int ncolumns = row->layout->ncolumns;

	plan->columns = 0;
	plan->children = plan->conflicts = NIL;
	plan->state = NULL;
	plan->sums = NULL;
	plan->is_blocked = false;
	plan->givers = palloc0(ncolumns * sizeof(Claim *));
	plan->values = palloc(ncolumns * sizeof(Arg));
	for (int i = 0; i < ncolumns; i++)
		plan->values[i] = row->found ? row->values[i] : arg_null(row->layout->columns[i].base_type);

	row_records_gather(plan->records, row, plan->values);
	plan_columns(plan);
	if (plan->columns & row->layout->copied_keys)
		row_records_gather(plan->records, row, plan->values);
	plan_state(plan);
	list_conflicts(plan);
}
