/*
 * field_gaps.c
 *		Which events give a value, when the latest do not tell the whole of it.
 *
 * Thanks to field_marks.c, a record has the same events to choose from in any order of arrival.
 *
 * An absent path clears a value only if the event that gave the value is known to have had the
 * same API version.  A cut list adds to what is known, and takes nothing away.
 */
#include "postgres.h"

#include "compat.h"
#include "state/record/event_body.h"
#include "state/record/field_gaps.h"
#include "state/track/gaps.h"
#include "text/compare.h"

static const EventMark *
find_mark(const Claim *claim, const char *name, MarkKind kind)
{
	const Track *track = claim->view->track;

	foreach_ptr (const EventMark, mark, claim->event->marks)
		if (mark->kind == kind && strcmp(mark->track, track->name) == 0 &&
			strings_equal(mark->slot, name))
			return mark;
	return NULL;
}

static const EventMark *
find_gap(const Claim *claim, int slot, MarkKind kind)
{
	return find_mark(claim, gap_name(slot_at(claim->view->track->rules, slot)), kind);
}

/* This is how an order that was paid twice becomes a conflict. */
static bool
are_rival_keys(const Claim *a, const Claim *b, const char *name)
{
	const EventMark *of_a = find_mark(a, name, MARK_KEY);
	const EventMark *of_b = of_a ? find_mark(b, name, MARK_KEY) : NULL;

	return of_b && a->position.state == b->position.state && a->position.state != NO_STATE &&
		   !strings_equal(of_a->detail, of_b->detail);
}

List *
unsuperseded_in_slot(const Machine *machine, List *claims, const char *name)
{
	List *left = NIL;

	foreach_ptr (Claim, claim, claims)
	{
		bool is_beaten = false;

		for (int i = 0; !is_beaten && i < list_length(claims); i++)
			is_beaten = position_supersedes(machine, list_nth(claims, i), &claim->position) &&
						!are_rival_keys(list_nth(claims, i), claim, name);
		if (!is_beaten)
			left = lappend(left, claim);
	}
	return left;
}

/* latest_events(), with that exception for keys. */
static List *
latest_in_slot(const PartView *part, List *claims, int slot)
{
	const Rules *rules = claims ? ((Claim *) linitial(claims))->view->track->rules : NULL;

	if (list_length(claims) <= 1 || slot >= rules->ncopied)
		return latest_events(part->machine, claims);
	return unsuperseded_in_slot(part->machine, not_overruled(claims), slot_at(rules, slot)->column);
}

/* An expected value must be the latest event's, and may have the name of a copied column. */
bool
claim_has_gap(const Claim *claim, int slot, MarkKind kind)
{
	const Rules *rules = claim->view->track->rules;

	return claim->event->marks != NIL && slot != rules->object_slot &&
		   slot_at(rules, slot)->field == NULL && find_gap(claim, slot, kind);
}

static bool
has_any_gap(const Claim *claim, int slot)
{
	return claim_has_gap(claim, slot, MARK_CUT) || claim_has_gap(claim, slot, MARK_ABSENT);
}

static bool
any_has_gap(const List *claims, int slot)
{
	foreach_ptr (Claim, claim, claims)
		if (has_any_gap(claim, slot))
			return true;
	return false;
}

static bool
supersedes_all(Claim *claim, const List *others)
{
	List *latest = latest_events(claim->part->machine, lcons(claim, list_copy(others)));

	return list_length(latest) == 1 && linitial(latest) == claim;
}

List *
latest_across_gaps(const PartView *part, List *claims, int slot)
{
	List *whole = NIL;
	List *later = NIL;

	if (!any_has_gap(claims, slot))
		return latest_in_slot(part, claims, slot);
	foreach_ptr (Claim, claim, claims)
		if (!has_any_gap(claim, slot))
			whole = lappend(whole, claim);
	whole = latest_in_slot(part, whole, slot);
	foreach_ptr (Claim, claim, claims)
		if (has_any_gap(claim, slot) && supersedes_all(claim, whole))
			later = lappend(later, claim);
	return list_concat(whole, later);
}

const Claim *
latest_cut(const List *carriers, const PartView *part, int slot)
{
	const Claim *latest = NULL;
	List *cut = NIL;
	ListCell *cell;

	foreach_ptr (Claim, claim, carriers)
		if ((part == NULL || claim->part == part) && claim_has_gap(claim, slot, MARK_CUT))
		{
			part = claim->part;
			cut = lappend(cut, claim);
		}
	if (cut != NIL)
		cut = latest_events(((Claim *) linitial(cut))->part->machine, cut);
	foreach (cell, cut)
		if (latest == NULL || claim_is_later(lfirst(cell), latest))
			latest = lfirst(cell);
	return latest;
}

/* Whether an event in which the path is absent says that the value of these others has gone. */
static bool
clears_value(Claim *absent, const List *giving, int slot)
{
	const char *version = find_gap(absent, slot, MARK_ABSENT)->detail;
	const Claim *giver = linitial(giving);
	const Track *track = giver->view->track;
	const Extract *extract;

	if (version == NULL || !supersedes_all(absent, giving))
		return false;
	extract = event_extract(giver->view->record, track, giver->part->part, giver->event);
	return extract && strings_equal(version, api_version_of(track->rules, extract));
}

static List *
giving_claims_of_part(const List *carriers, const PartView *part, int slot)
{
	const Claim *cut = latest_cut(carriers, part, slot);
	List *giving = cut ? list_make1(unconstify(Claim *, cut)) : NIL;
	List *clearing = NIL;

	foreach_ptr (Claim, claim, carriers)
		if (cut == NULL && claim->part == part && !has_any_gap(claim, slot))
			giving = lappend(giving, claim);
	foreach_ptr (Claim, claim, carriers)
		if (claim->part == part && claim_has_gap(claim, slot, MARK_ABSENT) &&
			(giving == NIL || clears_value(claim, giving, slot)))
			clearing = lappend(clearing, claim);
	return clearing ? latest_events(part->machine, clearing) : giving;
}

List *
giving_claims(const List *carriers, int slot)
{
	const PartView *part = NULL;
	List *giving = NIL;

	if (!any_has_gap(carriers, slot))
		return unconstify(List *, carriers);
	foreach_ptr (Claim, claim, carriers)
		if (claim->part != part)
		{
			part = claim->part;
			giving = list_concat(giving, giving_claims_of_part(carriers, part, slot));
		}
	return giving;
}
