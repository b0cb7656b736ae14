/*
 * child_rows.c
 *		Keeping a parent's rows in a child table equal to a list in its record.
 *
 * The list is chosen as a column's value is.  It is converted to rows, which are sorted by
 * their keys and compared with those that the table has, so only what differs is written.
 *
 * A list that the provider has cut short is laid over the earlier ones that the record has
 * kept.  Only a complete list deletes rows.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "compat.h"
#include "state/record/event_body.h"
#include "state/record/field_gaps.h"
#include "state/row/child_rows.h"
#include "state/row/plan_steps.h"

/* After its columns, a row from a list has its position there, so that it is inserted in order. */
#define position_in_list(table, row) ((row)[(table)->rules->ncolumns].value)

static int
compare_keys(const ChildTable *table, const Arg *a, const Arg *b)
{
	return column_compare(&table->columns[CHILD_KEY], a[CHILD_KEY], b[CHILD_KEY]);
}

static int
compare_cells_by_key(const void *a, const void *b, void *table)
{
	return compare_keys(table, lfirst((const ListCell *) a), lfirst((const ListCell *) b));
}

static int
compare_cells_by_position(const void *a, const void *b, void *arg)
{
	const ChildTable *table = arg;

	return DatumGetInt32(position_in_list(table, (Arg *) lfirst((const ListCell *) a))) -
		   DatumGetInt32(position_in_list(table, (Arg *) lfirst((const ListCell *) b)));
}

static List *
sort_rows(ChildTable *table, List *rows, qsort_arg_comparator compare)
{
	if (rows != NIL)
		qsort_arg(list_head(rows), list_length(rows), sizeof(ListCell), compare, table);
	return rows;
}

/* Returns the one of the sorted rows that has this row's key, or NULL. */
static Arg *
find_row(ChildTable *table, const List *sorted, Arg *row)
{
	ListCell *found =
		sorted ? bsearch_arg(&(ListCell){.ptr_value = row}, list_head(sorted), list_length(sorted),
							 sizeof(ListCell), compare_cells_by_key, table) :
				 NULL;

	return found ? lfirst(found) : NULL;
}

static ColumnSet
differing_columns(const ChildTable *table, const Arg *a, const Arg *b)
{
	ColumnSet columns = 0;

	for (int i = CHILD_KEY + 1; i < table->rules->ncolumns; i++)
		if (!column_values_equal(&table->columns[i], a[i], b[i]))
			columns |= column_bit(i);
	return columns;
}

/* The currency of the object that holds the list, as JSON text. */
static Slice
currency_of_list(const ChildRules *rules, const Claim *claim)
{
	const Track *track = claim->view->track;
	const Extract *extract =
		event_extract(claim->view->record, track, claim->part->part, claim->event);
	const ValueSource *source = linitial(extract->rule->values[rules->slot]);

	return value_read(source->currency, &extract->event, &track->rules->money);
}

static int
split_list(Slice list, Slice **elements)
{
	int count = has_value(list) ? json_elements(list, MAX_CHILD_ROWS, elements) : 0;

	if (has_value(list) && list.data[0] != '[')
		ereport(ERROR, (errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
						errmsg("the list is not a JSON array"),
						errhint("In \"from\", give the path of the array, such as lines.data.")));
	if (count < 0)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("the list has more than %d elements", MAX_CHILD_ROWS),
						errhint("Give the elements a sync of their own.")));
	return count;
}

/* Converts one event's list to rows, sorted by their keys. */
static List *
rows_of_list(RowPlan *plan, ChildTable *table, const FieldValue *list)
{
	const ChildRules *rules = table->rules;
	const MoneyFormat *money = &plan->row->track->rules->money;
	const char **names = palloc(rules->ncolumns * sizeof(char *));
	Slice *elements = NULL;
	List *rows = NIL;
	Slice currency;
	int count;

	*plan->column_being_read = rules->name;
	count = split_list(list->json, &elements);
	currency = count > 0 ? currency_of_list(rules, &list->claim) : NO_SLICE;
	for (int i = 0; i < rules->ncolumns; i++)
		names[i] = psprintf("%s.%s", rules->table, rules->columns[i]);
	for (int n = 0; n < count; n++)
	{
		LocatedEvent element = locate_element(rules, elements[n], currency);
		Arg *row = palloc((rules->ncolumns + 1) * sizeof(Arg));

		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < rules->ncolumns; i++)
		{
			*plan->column_being_read = names[i];
			row[i] = column_from_json(&table->columns[i],
									  value_read(rules->sources[i], &element, money));
		}
		*plan->column_being_read = names[CHILD_KEY];
		if (row[CHILD_KEY].isnull)
			ereport(ERROR, (errcode(ERRCODE_NOT_NULL_VIOLATION),
							errmsg("element %d of the list has no key", n + 1),
							errhint("In \"key\", give a path that every element has.")));
		position_in_list(table, row) = Int32GetDatum(n);
		rows = lappend(rows, row);
	}

	sort_rows(table, rows, compare_cells_by_key);
	for (int n = 1; n < count; n++)
		if (compare_keys(table, list_nth(rows, n - 1), list_nth(rows, n)) == 0)
			ereport(ERROR, (errcode(ERRCODE_CARDINALITY_VIOLATION),
							errmsg("two elements of the list have the same key"),
							errhint("In \"key\", give a path that tells the elements apart.")));
	*plan->column_being_read = NULL;
	return rows;
}

/* Adds to the sorted rows those of an earlier list that have other keys. */
static List *
lay_over(ChildTable *table, List *rows, const List *earlier)
{
	List *rest = NIL;
	ListCell *cell;

	foreach (cell, earlier)
		if (find_row(table, rows, lfirst(cell)) == NULL)
			rest = lappend(rest, lfirst(cell));
	return sort_rows(table, list_concat(rows, rest), compare_cells_by_key);
}

/*
 * If an API version has dropped a column's path from the elements, they keep the values of the
 * last list that had it.  An element that is not in that list keeps what the table has.
 */
static void
fill_absent_column(RowPlan *plan, ChildTable *table, const Claim *claim, int position, List *rows,
				   const List *stored)
{
	int slot = table->rules->slot + position;
	const FieldValue *last =
		claim_has_gap(claim, slot, MARK_ABSENT) ? field_value(claim->view, slot) : NULL;
	List *earlier;

	if (last == NULL || claim_has_gap(&last->claim, slot, MARK_ABSENT))
		return;
	earlier = rows_of_list(plan, table, value_of_claim(&last->claim, table->rules->slot));
	foreach_ptr (Arg, row, rows)
	{
		const Arg *known = find_row(table, earlier, row);

		known = known ? known : find_row(table, stored, row);
		if (known && row[position].isnull)
			row[position] = known[position];
	}
}

/* The sorted rows that a record's list calls for. */
static List *
wanted_rows(RowPlan *plan, ChildTable *table, const FieldValue *list, const List *stored)
{
	const ChildRules *rules = table->rules;
	List *rows = rows_of_list(plan, table, list);
	ListCell *cell;

	foreach (cell, list->earlier)
		rows = lay_over(table, rows, rows_of_list(plan, table, lfirst(cell)));
	for (int i = CHILD_KEY + 1; i < rules->ncolumns; i++)
		fill_absent_column(plan, table, &list->claim, i, rows, stored);
	return rows;
}

static ChildPlan *
compare_rows(ChildTable *table, const List *wanted, const List *stored, bool may_delete)
{
	ChildPlan *child = palloc0(sizeof(ChildPlan));
	ListCell *cell;

	child->table = table;
	foreach (cell, wanted)
	{
		const Arg *row = find_row(table, stored, lfirst(cell));
		ColumnSet columns = row ? differing_columns(table, row, lfirst(cell)) : 0;

		if (row == NULL)
			child->inserts = lappend(child->inserts, lfirst(cell));
		else if (columns != 0)
			child->updates = lappend(child->updates, lfirst(cell));
		child->columns |= columns;
	}
	foreach (cell, stored)
		if (may_delete && find_row(table, wanted, lfirst(cell)) == NULL)
			child->deletes = lappend(child->deletes, lfirst(cell));
	return child;
}

/* A complete list that lies under a cut one deletes only when it arrives, or for a repair. */
static bool
is_complete_enough(const RowPlan *plan, const FieldValue *list, int slot)
{
	const FieldValue *first = list->earlier ? llast(list->earlier) : list;

	if (first->is_erased || claim_has_gap(&first->claim, slot, MARK_CUT))
		return false;
	return first == list || first->claim.event->is_incoming || plan->scope == SCOPE_REPAIR;
}

/*
 * One of the tied lists.  Another track reads its list in its own way, so that has only the first.
 */
typedef struct Candidate
{
	const FieldValue *list;
	List *wanted;
	ChildPlan *plan;
} Candidate;

/* The table keeps the list that it has, or else takes the one that has just come. */
static int
rank_of(const Candidate *candidate)
{
	return candidate->plan && child_plan_is_empty(candidate->plan) ?
			   2 :
			   candidate->list->claim.event->is_incoming;
}

static bool
give_same_rows(ChildTable *table, const Candidate *a, const Candidate *b)
{
	if (a->plan == NULL || b->plan == NULL)
		return slice_equal(a->list->json, b->list->json);
	return child_plan_is_empty(compare_rows(table, a->wanted, b->wanted, true));
}

/* A track lists only its own events, so against another track's list it lists the chosen one. */
static void
list_tie(RowPlan *plan, ChildTable *table, const Candidate *chosen, const Candidate *other)
{
	const Claim *claim = &(other->plan ? other : chosen)->list->claim;
	Conflict *conflict =
		other == chosen || give_same_rows(table, chosen, other) ?
			NULL :
			add_conflict(plan, claim, table->rules->name,
						 "the events give different lists, and neither supersedes the other");

	if (conflict)
		conflict->unsettled = claim->view->record;
}

ChildPlan *
plan_child_rows(RowPlan *plan, const ChildRules *rules, const List *tied, bool has_lost_record)
{
	Candidate *candidates = palloc0(list_length(tied) * sizeof(Candidate));
	const Candidate *chosen = candidates;
	ChildTable *table;
	List *stored;
	ListCell *cell;

	foreach_ptr (FieldValue, value, tied)
		if (value->is_erased)
			return NULL;
	table = child_table_open(plan->row, rules);
	stored = sort_rows(table, child_table_read(table), compare_cells_by_key);
	if (tied == NIL)
		return compare_rows(table, NIL, stored, true);

	foreach (cell, tied)
	{
		Candidate *candidate = &candidates[foreach_current_index(cell)];
		const FieldValue *list = candidate->list = lfirst(cell);

		if (is_own_view(plan, list->claim.view))
		{
			candidate->wanted = wanted_rows(plan, table, list, stored);
			candidate->plan =
				compare_rows(table, candidate->wanted, stored,
							 has_lost_record || is_complete_enough(plan, list, rules->slot));
			candidate->plan->giver = &list->claim;
		}
		if (rank_of(candidate) > rank_of(chosen))
			chosen = candidate;
	}
	for (int i = 0; i < list_length(tied); i++)
		list_tie(plan, table, chosen, &candidates[i]);
	return chosen->plan;
}

/* Deleting comes first, since a new row may take over a unique value from one that has gone. */
bool
write_children(const RowPlan *plan)
{
	bool has_changed = false;

	foreach_ptr (ChildPlan, child, (plan->row->found ? plan->children : NIL))
	{
		child_table_delete(child->table, child->deletes);
		child_table_update(child->table, child->updates, child->columns);
		child_table_insert(child->table,
						   sort_rows(child->table, child->inserts, compare_cells_by_position));
		has_changed |= !child_plan_is_empty(child);
	}
	return has_changed;
}
