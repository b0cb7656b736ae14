/*
 * field_marks.c
 *		Marking the slots in which an event cannot stand in for older ones.
 *
 * A record forgets an event only for another that has the same marks.  So it keeps the last
 * complete list, the last value of a path that has gone, and each different value of a key.
 * field_gaps.c chooses among those.
 */
#include "postgres.h"

#include "compat.h"
#include "state/record/field_marks.h"
#include "state/table/table.h"
#include "state/track/gaps.h"
#include "text/compare.h"

static void
add_mark(RecordEvent *event, const Track *track, MarkKind kind, const Gap *gap)
{
	EventMark *mark;
	ListCell *cell;

	foreach (cell, event->marks)
	{
		mark = lfirst(cell);
		if (strings_equal(mark->slot, gap->name) && strcmp(mark->track, track->name) == 0)
			return;
	}
	mark = palloc(sizeof(EventMark));
	*mark = (EventMark){track->name, kind, gap->name, gap->detail};
	event->marks = lappend(event->marks, mark);
}

/* Nothing clears a column by which another track finds rows, so there any lack is a gap. */
static void
mark_key(RecordEvent *event, const Track *track, const Extract *extract, int slot)
{
	Gap key = {slot_at(track->rules, slot)->column, .detail = hash_of_value(extract, slot)};

	add_mark(event, track, key.detail ? MARK_KEY : MARK_ABSENT, &key);
}

static void
mark_keys(RecordEvent *event, const Track *track, const Extract *extract)
{
	const Rules *rules = track->rules;

	foreach_ptr (const TableUse, use,
				 tracked_table(track->target_schema, track->target_table)->uses)
		for (int slot = 0; use->target_id != track->target_id && slot < rules->ncopied; slot++)
			if (strcmp(slot_at(rules, slot)->column, use->key_column) == 0 &&
				extract->rule->values[slot] != NIL)
				mark_key(event, track, extract, slot);
}

void
event_mark_slots(RecordEvent *event, const Track *track, const Extract *extract)
{
	List *gaps = extract ? find_gaps(track->rules, extract) : NIL;
	ListCell *cell;

	foreach (cell, event->marks)
		if (((EventMark *) lfirst(cell))->slot &&
			strcmp(((EventMark *) lfirst(cell))->track, track->name) == 0)
			event->marks = foreach_delete_current(event->marks, cell);
	if (extract && track->rules->ncopied > 0)
		mark_keys(event, track, extract);
	foreach (cell, gaps)
		add_mark(event, track, ((Gap *) lfirst(cell))->is_cut ? MARK_CUT : MARK_ABSENT,
				 lfirst(cell));
}
