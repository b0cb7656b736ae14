/*
 * row_money.c
 *		Adding up the money of a row's payments.
 */
#include "postgres.h"

#include "compat.h"
#include "state/row/row_money.h"
#include "text/compare.h"

static RowMoney
money_of(const RecordView *view)
{
	RowMoney money = {view->track->name, view->currency, .holders = view->holds_money};

	memcpy(money.sums, view->sums, sizeof(money.sums));
	if (view->holds_money)
	{
		money.held_captured = view->sums[AMOUNT_CAPTURED];
		money.held_refunded = view->sums[AMOUNT_REFUNDED];
	}
	return money;
}

static void
add_money(RowMoney *sum, const RowMoney *money, int sign)
{
	Numeric (*add)(Numeric, Numeric) = sign > 0 ? decimal_add : decimal_subtract;

	for (int i = AMOUNT_CAPTURED; i < NSUMS; i++)
		sum->sums[i] = add(sum->sums[i], money->sums[i]);
	sum->holders += sign * money->holders;
	sum->held_captured = add(sum->held_captured, money->held_captured);
	sum->held_refunded = add(sum->held_refunded, money->held_refunded);
}

void
count_as_other(RowKey *key, const RowMoney *money, int sign)
{
	RowMoney *sum = NULL;
	ListCell *cell;

	foreach (cell, key->others_money)
		if (strcmp(((RowMoney *) lfirst(cell))->track, money->track) == 0 &&
			strings_equal(((RowMoney *) lfirst(cell))->currency, money->currency))
			sum = lfirst(cell);
	if (sum == NULL)
	{
		sum = palloc(sizeof(RowMoney));
		*sum = (RowMoney){money->track, money->currency};
		key->others_money = lappend(key->others_money, sum);
	}
	add_money(sum, money, sign);
	key->nothers += sign;
	if (key->nothers == 0)
		key->others_money = NIL;
}

/* Of several syncs that file one record under a key, only the first counts its money. */
static bool
counts_money(const RowKey *key, const RecordView *view)
{
	const RecordLink *own = record_find_link(view->record, view->track);

	foreach_ptr (const RecordLink, link, view->record->links)
		if (own && link->target_id == key->target_id && strings_equal(link->key, own->key) &&
			linked_track(key, link->track))
			return link == own;
	return true;
}

RowMoney
money_as_other(const RowKey *key, const RecordView *view)
{
	return counts_money(key, view) ? money_of(view) : (RowMoney){view->track->name};
}

/* Adds some payments' money to the row's.  Money in another currency only counts as held. */
static void
add_in_major(RowMoney *sum, RowMoney money, const Track *track, bool with_amounts)
{
	const char *currency = money.currency ? money.currency : sum->currency;
	Numeric *amounts[] = {&money.sums[AMOUNT_CAPTURED], &money.sums[AMOUNT_REFUNDED],
						  &money.sums[AMOUNT_DISPUTED], &money.held_captured, &money.held_refunded};
	bool is_foreign = sum->currency && !strings_equal(currency, sum->currency);

	for (int i = 0; i < lengthof(amounts); i++)
		*amounts[i] = *amounts[i] && with_amounts && !is_foreign ?
						  money_in_major(&track->rules->money, *amounts[i], currency) :
						  NULL;
	add_money(sum, &money, 1);
	sum->has_foreign |= is_foreign && money.holders > 0;
}

RowMoney
row_records_money(const RowRecords *records, const KeyLink *current, bool with_amounts)
{
	const RecordView *view = current->view;
	RowMoney sum = {current->track, view->currency};
	List *counted = NIL;

	foreach_ptr (const RowKey, key, records->keys)
	{
		/* Two syncs may file one record under a row, and its money counts once. */
		foreach_ptr (const KeyLink, link, key->links)
		{
			if (!is_of_object(link, view->record->object) ||
				list_member_ptr(counted, link->view->record) ||
				(key->nothers > 0 && !counts_money(key, link->view)))
				continue;
			counted = lappend(counted, link->view->record);
			add_in_major(&sum, money_of(link->view), link->view->track, with_amounts);
		}
		foreach_ptr (const RowMoney, money, key->others_money)
		{
			const Track *track = linked_track(key, money->track);

			if (track && track->rules && strcmp(track->records, view->record->object) == 0)
				add_in_major(&sum, *money, track, with_amounts);
		}
	}
	return sum;
}
