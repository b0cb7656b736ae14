/*
 * plan_columns.c
 *		The values that a row's records give to one sync's columns and child tables.
 *
 * A column is written when the event that gives its value is new, or its record has just
 * become the one that the row shows.  No one event gives a sum of money, so that is written when
 * it changes.  Otherwise a column is left as it is, even if the application has changed it, and
 * no body is read for it.
 */
#include "postgres.h"

#include "compat.h"
#include "state/record/field_gaps.h"
#include "state/row/child_rows.h"
#include "state/row/plan_steps.h"
#include "state/track/gaps.h"

static Column *
column_at(const RowPlan *plan, int position)
{
	return &plan->row->layout->columns[position];
}

/* NULL never replaces a key, since other records find the row by it. */
static void
set_column(RowPlan *plan, int position, Arg value, const Claim *giver)
{
	const Target *row = plan->row;

	if (plan->scope == SCOPE_STANDING ||
		(value.isnull && (row->layout->copied_keys & column_bit(position))) ||
		(row->found &&
		 column_values_equal(column_at(plan, position), row->values[position], value)))
		return;
	plan->columns |= column_bit(position);
	plan->values[position] = value;
	plan->givers[position] = giver;
}

/* The slot in which a view's track has the same column or child table, or NO_SLOT. */
static int
slot_in_view(const RowPlan *plan, const RecordView *view, int own_slot)
{
	const Rules *rules = view->track->rules;
	const char *name = slot_at(plan->row->track->rules, own_slot)->column;

	if (is_own_view(plan, view))
		return own_slot;
	for (int slot = 0; slot < list_length(rules->slots); slot++)
		if (slot_is_written(rules, slot) && strcmp(slot_at(rules, slot)->column, name) == 0)
			return slot;
	return NO_SLOT;
}

/* What one of the row's records has for a column. */
typedef struct Offer
{
	KeyLink *link;
	int slot;
	List *carriers; /* NIL for a sum of money */
	bool is_new;	/* the row has not been given it */
} Offer;

/* A payment whose events were pruned before it had a record has sums that are unknown, not zero. */
static bool
is_unknown_sum(const RecordView *view, const Slot *slot)
{
	if (slot->kind == SLOT_CURRENCY)
		return view->has_summary && view->currency == NULL;
	return (slot->kind == SLOT_RECORD_SUM || (slot->kind == SLOT_MONEY && view->has_summary)) &&
		   view->sums[slot->amount] == NULL;
}

/* Returns what the link's record has for the column, or NULL if it says nothing of it. */
static Offer *
find_offer(const RowPlan *plan, KeyLink *link, int own_slot)
{
	RecordView *view = link->view;
	Offer offer = {link, slot_in_view(plan, view, own_slot)};
	const Slot *slot = offer.slot == NO_SLOT ? NULL : slot_at(view->track->rules, offer.slot);

	if (slot == NULL || is_unknown_sum(view, slot))
		return NULL;
	if (slot->kind == SLOT_VALUE && (offer.carriers = field_carriers(view, offer.slot)) == NIL)
		return NULL;
	offer.is_new = plan->scope >= SCOPE_COLUMNS || !link->is_shown || !plan->row->found ||
				   (slot->kind == SLOT_VALUE ? has_incoming(offer.carriers) : plan->has_news);
	return memcpy(palloc(sizeof(Offer)), &offer, sizeof(Offer));
}

static List *
values_of_offer(const RowPlan *plan, const Offer *offer)
{
	RecordView *view = offer->link->view;
	FieldValue *sum;

	if (offer->carriers)
		return field_values(view, offer->slot, offer->carriers);
	sum = palloc(sizeof(FieldValue));
	*sum = (FieldValue){*view->leader,
						money_value(plan, offer->link, slot_at(view->track->rules, offer->slot))};
	return sum->json.data ? list_make1(sum) : NIL;
}

/* Whether two of the events that carry the column may be tied. */
static bool
may_have_tie(const List *offers)
{
	const List *carriers = ((Offer *) linitial(offers))->carriers;

	for (int i = 1; i < list_length(carriers); i++)
		if (((Claim *) list_nth(carriers, i))->part == ((Claim *) list_nth(carriers, i - 1))->part)
			return true;
	return list_length(offers) > 1;
}

/* A cut list replaces an earlier value only if it is a list that is at least as long. */
static const FieldValue *
longest_list(const FieldValue *latest)
{
	const FieldValue *longest = latest;

	foreach_ptr (const FieldValue, value, latest->earlier)
	{
		if (value->is_erased || longest->is_erased)
			return value->is_erased ? value : longest;
		if (length_of_list(longest->json) < Max(length_of_list(value->json), 1))
			longest = value;
	}
	return longest;
}

/*
 * Of tied values, the row keeps the one that it has, or else takes the one that has just come.
 * Each that differs is a conflict.  Returns the chosen one's index.
 */
static int
choose_value(RowPlan *plan, int position, const List *tied, Arg *values)
{
	const Column *column = column_at(plan, position);
	int chosen = 0;

	for (int i = 0; i < list_length(tied); i++)
	{
		const FieldValue *value = longest_list(list_nth(tied, i));

		/* A value that has been erased is taken to be the one that the row has. */
		values[i] = value->is_erased ? plan->values[position] :
									   column_from_json(column_at(plan, position), value->json);
		if (((const Claim *) list_nth(tied, i))->event->is_incoming)
			chosen = i;
	}
	for (int i = list_length(tied) - 1; i >= 0 && plan->row->found; i--)
		if (column_values_equal(column, values[i], plan->row->values[position]))
			chosen = i;
	for (int i = 0; i < list_length(tied); i++)
	{
		const Claim *claim = list_nth(tied, i);
		bool is_repeated = false;
		Conflict *conflict;

		if (column_values_equal(column, values[i], values[chosen]))
			continue;
		for (int j = 0; j < i; j++)
			is_repeated |= column_values_equal(column, values[i], values[j]) &&
						   !claim_is_resolved(list_nth(tied, j));
		conflict = add_conflict(
			plan, claim, column->name,
			"the events give the column different values, and neither supersedes the other");
		if (conflict)
		{
			conflict->is_repeated = is_repeated;
			conflict->unsettled = claim->view->record;
		}
	}
	return chosen;
}

/* The conflict ends when a complete list supersedes the cut one.  A deleted object has none. */
static void
list_cut(RowPlan *plan, const Offer *offer)
{
	const Claim *cut = latest_cut(offer->carriers, NULL, offer->slot);
	Conflict *conflict;

	if (cut == NULL ||
		strings_equal(state_name(plan->records->machine, cut->view->leader->position.state),
					  "deleted"))
		return;
	conflict = add_conflict(plan, claim_on_record(cut),
							slot_at(cut->view->track->rules, offer->slot)->column,
							"the provider has cut the list short, and the rest must be fetched");
	if (conflict)
		conflict->unsettled = cut->view->record;
}

/* What the row's current records have for one slot. */
typedef struct Offers
{
	List *offers;
	List *tied; /* the FieldValues that no other supersedes */
	bool has_lost_record;
} Offers;

/* The values of a child's columns may come from other events than its list does. */
static bool
has_later_slot_changed(const RowPlan *plan, const Offer *offer, int nslots)
{
	for (int i = 1; i < nslots && is_own_view(plan, offer->link->view); i++)
		if (has_incoming(field_carriers(offer->link->view, offer->slot + i)))
			return true;
	return false;
}

/* Returns false, having read no body, if there is nothing to write and no tie to look into. */
static bool
gather_offers(RowPlan *plan, int slot, int nslots, Offers *all)
{
	bool is_new = false;
	ListCell *cell;

	foreach_ptr (KeyLink, link, plan->records->current)
	{
		Offer *offer = find_offer(plan, link, slot);

		if (offer == NULL)
			continue;
		offer->is_new = offer->is_new || has_later_slot_changed(plan, offer, nslots);
		is_new |= offer->is_new;
		all->offers = lappend(all->offers, offer);
		list_cut(plan, offer);
	}
	if (!is_new && !all->has_lost_record && !(all->offers && may_have_tie(all->offers)))
		return false;

	foreach (cell, all->offers)
		all->tied = list_concat(all->tied, values_of_offer(plan, lfirst(cell)));
	return true;
}

/* The offer from which the claim comes, if this track is to write it now.  Otherwise NULL. */
static const Offer *
offer_to_write(const RowPlan *plan, const Offers *all, const Claim *claim)
{
	foreach_ptr (const Offer, offer, all->offers)
		if (offer->link->view == claim->view && is_own_view(plan, claim->view) &&
			(offer->is_new || all->has_lost_record))
			return offer;
	return NULL;
}

static void
drop_superseded(const RowPlan *plan, Offers *all, const char *name)
{
	if (list_length(all->offers) > 1)
		all->tied = unsuperseded_in_slot(plan->records->machine, all->tied, name);
}

/* No record gives the column a value any more.  A sum that cannot be NULL goes back to 0. */
static void
clear_column(RowPlan *plan, int position)
{
	Column *column = column_at(plan, position);
	const Slot *slot = slot_at(plan->row->track->rules, position - FIRST_COPIED_COLUMN);

	if (!column->is_required)
		set_column(plan, position, arg_null(column->base_type), NULL);
	else if ((slot->kind == SLOT_MONEY || slot->kind == SLOT_RECORD_SUM) &&
			 slot->amount != AMOUNT_TOTAL && plan->records->current == NIL)
		set_column(plan, position, column_from_json(column, slice_of("0")), NULL);
}

/* Whether the row's column of money is as a new row's would be: NULL, or a sum of 0. */
static bool
is_empty(const RowPlan *plan, int position)
{
	Column *column = column_at(plan, position);
	Arg value = plan->values[position];

	return value.isnull ||
		   (slot_at(plan->row->track->rules, position - FIRST_COPIED_COLUMN)->kind !=
				SLOT_CURRENCY &&
			column_compare(column, value, column_from_json(column, slice_of("0"))) == 0);
}

/*
 * Notes the sum that a column is given, and returns whether the row has been given just that.  An
 * empty column is filled anyway, since its row may have been inserted again.
 */
static bool
repeats_sum(RowPlan *plan, int position, const FieldValue *sum, const Offer *offer)
{
	const char *entry = psprintf(" %d:%.*s ", position, (int) sum->json.len, sum->json.data);

	plan->sums = plan->sums ? psprintf("%s%s", plan->sums, entry) : entry;
	return offer && offer->link->is_shown && offer->link->sums &&
		   strstr(offer->link->sums, entry) && plan->scope == SCOPE_CHANGES && !plan->is_replay &&
		   !is_empty(plan, position);
}

static void
plan_column(RowPlan *plan, int position, bool has_lost_record)
{
	Offers all = {.has_lost_record = has_lost_record};
	const FieldValue *value;
	const Offer *offer;
	Arg *values;
	int chosen;
	ListCell *cell;

	if (!gather_offers(plan, position - FIRST_COPIED_COLUMN, 1, &all))
		return;
	foreach (cell, all.tied)
	{
		value = lfirst(cell);
		if ((plan->row->layout->copied_keys & column_bit(position)) && !value->is_erased &&
			!has_value(value->json))
			all.tied = foreach_delete_current(all.tied, cell);
	}
	drop_superseded(plan, &all, column_at(plan, position)->name);
	if (all.tied == NIL)
	{
		if (has_lost_record && plan->row->found)
			clear_column(plan, position);
		return;
	}

	values = palloc(list_length(all.tied) * sizeof(Arg));
	chosen = choose_value(plan, position, all.tied, values);
	value = list_nth(all.tied, chosen);
	offer = offer_to_write(plan, &all, &value->claim);
	if (slot_at(plan->row->track->rules, position - FIRST_COPIED_COLUMN)->kind != SLOT_VALUE &&
		(offer || plan->has_news) && value->json.data &&
		repeats_sum(plan, position, value, offer) && !has_lost_record)
		return;
	if (offer && !longest_list(value)->is_erased)
		set_column(plan, position, values[chosen], offer->carriers ? &value->claim : NULL);
}

/* A missing row keeps even an empty plan, since that is a reason to insert the row. */
static void
plan_child(RowPlan *plan, const ChildRules *rules, bool has_lost_record)
{
	Offers all = {.has_lost_record = has_lost_record};
	ChildPlan *child;

	if (!gather_offers(plan, rules->slot, rules->ncolumns, &all))
		return;
	drop_superseded(plan, &all, rules->name);
	if (all.tied == NIL && !(has_lost_record && plan->row->found))
		return;
	child = plan_child_rows(plan, rules, all.tied, has_lost_record);
	if (child && plan->scope != SCOPE_STANDING &&
		(child->giver == NULL || offer_to_write(plan, &all, child->giver)) &&
		!(plan->row->found && child_plan_is_empty(child)))
		plan->children = lappend(plan->children, child);
}

/* Whether the row was showing a record of the track that it is to show no longer. */
static bool
loses_record(const RowPlan *plan)
{
	const RowKey *key = row_records_key_of(plan->records, plan->row->track->target_id);

	foreach_ptr (KeyLink, link, key->links)
		if (link->is_shown && is_own_view(plan, link->view) &&
			!list_member_ptr(plan->records->current, link))
			return true;
	return plan->has_lost_record;
}

void
plan_columns(RowPlan *plan)
{
	const List *children = plan->row->track->rules->children;
	bool has_lost_record = (plan->row->layout->ncopied > 0 || children) && loses_record(plan);
	ListCell *cell;

	for (int i = 0; i < plan->row->layout->ncopied; i++)
	{
		*plan->column_being_read = column_at(plan, FIRST_COPIED_COLUMN + i)->name;
		plan_column(plan, FIRST_COPIED_COLUMN + i, has_lost_record);
	}
	*plan->column_being_read = NULL;
	foreach (cell, children)
		plan_child(plan, lfirst(cell), has_lost_record);
}
