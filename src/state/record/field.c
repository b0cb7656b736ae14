/*
 * field.c
 *		The value that a record gives for one of a sync's slots.
 *
 * Within a part, the latest events among those that carry the slot give its value.  A
 * value that any part has belongs to the whole record, so one part's lack of a value
 * never hides another's.  If several parts have one, the part that is furthest on gives it,
 * but a capture, refund or dispute never overrides an earlier kind of part.
 */
#include "postgres.h"

#include "compat.h"
#include "state/record/event_body.h"
#include "state/record/field.h"
#include "state/record/field_gaps.h"
#include "state/record/payment_part.h"
#include "state/track/child_rules.h"
#include "state/track/object.h"

static const Extract *
extract_of(const Claim *claim)
{
	return event_extract(claim->view->record, claim->view->track, claim->part->part, claim->event);
}

/*
 * If the definition has changed since the event came, its body tells.  If that has gone too,
 * the event is taken to carry the slot, so that no older event overwrites the column.
 */
static bool
claim_carries(const Claim *claim, int slot)
{
	const RecordEvent *event = claim->event;
	const Rule *rule = rule_of_shape(claim->view->track->rules, event->shape);
	const Extract *extract = rule ? NULL : extract_of(claim);

	if (rule == NULL && extract == NULL)
		return true;
	return value_is_carried((rule ? rule : extract->rule)->values[slot],
							(event->flags & EVENT_HOLDS_OBJECT) != 0,
							(event->flags & EVENT_IS_BARE_READ) != 0);
}

List *
field_carriers(RecordView *view, int slot)
{
	List *carriers = NIL;

	foreach_ptr (const PartView, part, view->parts)
	{
		List *of_part = NIL;

		foreach_ptr (Claim, claim, part->claims)
			if (claim_carries(claim, slot))
				of_part = lappend(of_part, claim);
		of_part = latest_across_gaps(part, of_part, slot);
		carriers = carriers ? list_concat(carriers, of_part) : of_part;
	}
	return carriers;
}

FieldValue *
value_of_claim(const Claim *claim, int slot)
{
	const Rules *rules = claim->view->track->rules;
	const Extract *extract = extract_of(claim);
	FieldValue *value = palloc(sizeof(FieldValue));

	/* A forgotten event gives only the key, and the values that are compared with the row. */
	if (extract && extract->is_forgotten && (slot < rules->ncopied || slot >= rules->object_slot))
		extract = NULL;
	*value = (FieldValue){*claim_on_record(claim), NO_SLICE, extract == NULL};
	if (extract)
		value->json = extract_value(claim->view->track->rules, extract, slot);
	return value;
}

static bool
is_present(const FieldValue *value)
{
	return value->json.data || value->is_erased;
}

static int
compare_latest_first(const ListCell *a, const ListCell *b)
{
	return claim_is_later(lfirst(b), lfirst(a)) - claim_is_later(lfirst(a), lfirst(b));
}

/* The lists that a cut one comes after: those that are cut too, and then the last complete one. */
static List *
earlier_lists(const Claim *latest, int slot, const List *carriers)
{
	const Claim *complete = NULL;
	List *lists = NIL;

	foreach_ptr (const Claim, claim, carriers)
	{
		if (claim == latest || claim->part != latest->part ||
			claim_has_gap(claim, slot, MARK_ABSENT))
			continue;
		if (claim_has_gap(claim, slot, MARK_CUT))
			lists = lappend(lists, value_of_claim(claim, slot));
		else if (complete == NULL || claim_is_later(claim, complete))
			complete = claim;
	}
	list_sort(lists, compare_latest_first);
	return complete ? lappend(lists, value_of_claim(complete, slot)) : lists;
}

/*
 * A capture, refund or dispute may have a reference of its own where its payment has the order's.
 * So its value counts only if no earlier kind of part has one.
 */
static List *
without_later_movements(const List *values)
{
	PartRole earliest = ROLE_DISPUTE_REVERSAL;
	List *left = NIL;

	foreach_ptr (Claim, claim, values)
		earliest = Min(earliest, claim->part->kind->role);
	foreach_ptr (Claim, claim, values)
		if (claim->part->kind->role <= Max(earliest, ROLE_OTHER))
			left = lappend(left, claim);
	return left;
}

/* Chooses the part that gives the value, among the values of several. */
static const PartView *
giving_part(const RecordView *view, List *values)
{
	const Claim *best = NULL;
	List *present = NIL;
	ListCell *cell;

	foreach (cell, values)
		if (is_present(lfirst(cell)))
			present = lappend(present, lfirst(cell));
	present =
		unsuperseded(view->words.machine, present ? without_later_movements(present) : values);
	foreach_ptr (const Claim, claim, present)
		if (best == NULL || claim->part->kind->role < best->part->kind->role ||
			(claim->part->kind->role == best->part->kind->role && claim_is_later(claim, best)))
			best = claim;
	return best ? best->part : NULL;
}

List *
field_values(RecordView *view, int slot, const List *carriers)
{
	List *giving = giving_claims(carriers, slot);
	List *values = NIL;
	const PartView *part;
	ListCell *cell;

	foreach_ptr (Claim, claim, giving)
	{
		FieldValue *value = value_of_claim(claim, slot);

		if (claim_has_gap(claim, slot, MARK_CUT))
			value->earlier = earlier_lists(claim, slot, carriers);
		values = lappend(values, value);
	}
	if (list_length(view->parts) == 1)
		return values;
	part = giving_part(view, values);
	foreach (cell, values)
		if (((FieldValue *) lfirst(cell))->claim.part != part)
			values = foreach_delete_current(values, cell);
	return values;
}

const FieldValue *
field_value(RecordView *view, int slot)
{
	List *values = field_values(view, slot, field_carriers(view, slot));
	const FieldValue *chosen = NULL;
	ListCell *cell;

	foreach (cell, values)
		if (chosen == NULL || (is_present(lfirst(cell)) == is_present(chosen) ?
								   claim_is_later(lfirst(cell), &chosen->claim) :
								   is_present(lfirst(cell))))
			chosen = lfirst(cell);
	return chosen;
}

/* Whether some event has named the record by its id, rather than by an alias. */
static bool
has_own_id(const Record *record)
{
	foreach_ptr (Part, part, record->parts)
		foreach_ptr (RecordEvent, event, part->events)
			if (!(event->flags & EVENT_IS_UNDER_ALIAS))
				return true;
	return false;
}

/* An erased event of one part may have had no key, so another part's key is looked for first. */
const char *
record_key(RecordView *view, const char *known)
{
	int slot = view->track->rules->key_slot;
	const FieldValue *value;
	const Extract *extract;
	List *carriers;

	if (view->parts == NIL || slot == NO_SLOT)
		return view->parts && has_own_id(view->record) ? view->record->id : NULL;
	value = field_value(view, slot);
	if (value == NULL || !value->is_erased)
		return value && (extract = extract_of(&value->claim)) ? extract->key : NULL;

	carriers = known ? NIL : field_carriers(view, slot);
	foreach_ptr (Claim, claim, carriers)
		if ((extract = extract_of(claim)) != NULL && extract->key)
			return extract->key;
	return known;
}

bool
view_has_news(RecordView *view)
{
	foreach_ptr (PartView, part, view->parts)
		if (has_incoming(part->latest))
			return true;
	for (int slot = 0; slot < list_length(view->track->rules->slots); slot++)
		if (slot_is_written(view->track->rules, slot) && has_incoming(field_carriers(view, slot)))
			return true;
	return has_incoming(view->states) || view->record->has_older_news ||
		   (view->track->rules->is_payment && payment_has_news(view));
}
