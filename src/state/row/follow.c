/*
 * follow.c
 *		Making a row follow its records: finding it, filing a record under its key, and saving that.
 *
 * row_pass.c does the writing in between.
 *
 * Locks: the row, and then its keys in sphook.row_store.  Where nothing else needs the lock, the
 * row is read without it, and the UPDATE checks that the row is still the version that was read.
 *
 * A record may come while another transaction is writing its key into a row.  Both save that
 * key, so one waits for the other.  If the writer comes second, it starts again and finds the
 * record.  If the record comes second, it looks for the row once more.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "ipc/wake.h"
#include "jobs/subscription.h"
#include "source/revoked.h"
#include "state/record/field.h"
#include "state/row/conflict_store.h"
#include "state/row/follow.h"
#include "state/row/key_links.h"
#include "state/row/row_pass.h"
#include "text/compare.h"

static Target *
copy_target(const Target *row)
{
	Target *copy = memcpy(palloc(sizeof(Target)), row, sizeof(Target));
	Size size = row->layout->ncolumns * sizeof(Arg);

	copy->values = memcpy(palloc(size), row->values, size);
	return copy;
}

static bool
has_shown_link(const RowKey *key)
{
	foreach_ptr (KeyLink, link, key->links)
		if (link->is_shown)
			return true;
	return false;
}

/* Leaves the key's records to wait for their row.  Only an event waits for one that was deleted. */
static void
await_row(RowWork *work, RowKey *key)
{
	if (work->following->event_id == NULL && has_shown_link(key))
		return;
	work->outcome->is_awaited = true;
	hide_links(key);
	if (key->links == NIL)
		key->waiting_since = 0;
	else if (key->waiting_since == 0 && work->outcome->row->track->on_missing != MISSING_IGNORE)
	{
		key->waiting_since = GetCurrentTimestamp();
		wake_queue_at_commit(WORKER_JOBS, queue_name(work->outcome->row->track->name, true));
	}
	store_conflicts(key, work->outcome->row->track, NIL);
}

static void
follow_written_key(Target *row, void *arg)
{
	const OtherPass *pass = arg;
	Following *following = pass->work->following;
	PlanScope scope = following->scope;

	check_stack_depth();
	following->scope = SCOPE_CHANGES;
	(void) follow_records(following, row, pass->key, NULL, false);
	following->scope = scope;
}

/* Applies the records that were waiting for a key, of tracks that have other state columns. */
static void
follow_written_keys(RowWork *work)
{
	foreach_ptr (const TableUse, use, work->written)
	{
		const char *text = target_key_text(work->outcome->row, use->key_column);
		RowKey *key = text ? row_key_load(use->target_id, text) : NULL;

		if (key == NULL)
			continue;
		hide_links(key);
		if (!row_key_save(key))
			call_for_retry();
		for_each_track(work, key, NULL, follow_written_key);
	}
}

/*
 * A replay asks the condition again, and brings back a state that sphook_resolve() set aside.  So
 * does an operator's release of an event whose secret has been revoked.
 */
static void
decide_again(RowWork *work, RowKey *key, const Record *record)
{
	const Following *following = work->following;
	const Machine *machine = work->records.machine;
	const Track *track = work->outcome->row->track;
	EventDecision *decision =
		following->event_id ? find_decision(key->decisions, track, following->event_id) : NULL;
	ListCell *cell;

	if (decision && !following->is_replay &&
		!event_secret_is_revoked(track->source, following->event_id))
		decision = NULL;
	foreach (cell, (decision && record ? record->parts : NIL))
	{
		const RecordEvent *event = part_find_event(lfirst(cell), following->event_id);

		if (event && (decision->is_refused ||
					  (decision->forced_state &&
					   !machine_reaches(machine, machine_state(machine, event->state),
										machine_state(machine, decision->forced_state)))))
			key->decisions = list_delete_ptr(key->decisions, decision);
	}
	foreach (cell, following->refused_inserts)
		*row_key_decide(key, track, ((EventDecision *) lfirst(cell))->event_id) =
			*(EventDecision *) lfirst(cell);
}

/* Reads the row, and returns whether that has locked it. */
static bool
find_row(const Following *following, Target *row, const char *key)
{
	bool must_lock = following->must_lock || row->track->condition || row->layout->sibling_uses ||
					 row->track->rules->children;

	if (!must_lock && ((row->is_peeked && strings_equal(row->key, key)) || target_peek(row, key)))
		return false;
	target_select_key(row, key);
	if (must_lock || following->keeps_records)
		return target_lock(row);
	(void) target_read(row);
	return false;
}

/* Files the record under the key or takes it away, and notes what that means for the row. */
static void
link_record(RowWork *work, RowKey *key, Record *record, bool names_key)
{
	const Track *track = work->outcome->row->track;
	RecordView *view = record_view(record, track, work->records.machine, key->decisions);

	work->has_lost_record = row_records_link(&work->records, key, track, record, names_key);
	work->outcome->has_news |= names_key && view_has_news(view);
	if (!names_key && work->has_lost_record)
	{
		key->left_track = track->name;
		key->left_event = work->following->event_id ? work->following->event_id :
						  view->leader				? view->leader->event->id :
													  "";
	}
	if (!names_key)
		work->has_lost_record = true;
}

/*
 * A type such as citext has several spellings of one value, and a record that comes before its row
 * is filed under its own.  This moves such records to the row's spelling.
 */
static void
take_other_spelling(RowWork *work, RowKey *key, const char *text)
{
	Target spelled = *work->outcome->row;
	RowKey *other;

	target_select_key(&spelled, text);
	if (strcmp(spelled.key, key->key) == 0)
		return;
	other = row_records_key(&work->records, key->target_id, spelled.key);
	view_links(&work->records, other);
	while (other->links != NIL && ((KeyLink *) linitial(other->links))->view)
	{
		const RecordView *view = ((KeyLink *) linitial(other->links))->view;

		(void) row_records_link(&work->records, other, view->track, view->record, false);
		(void) row_records_link(&work->records, key, view->track, view->record, true);
		key->waiting_since = Max(key->waiting_since, other->waiting_since);
		work->outcome->has_news = true;
	}
	other->waiting_since = 0;
}

/* Whether the incoming event was refused, and had values to copy. */
static bool
has_lost_values(const RowWork *work, const RowKey *key)
{
	const char *event_id = work->following->event_id;
	const EventDecision *decision =
		event_id ? find_decision(key->decisions, work->outcome->row->track, event_id) : NULL;

	return decision && decision->is_refused && decision->refused_column;
}

RowOutcome *
follow_records(Following *following, const Target *opened, const char *text, Record *record,
			   bool names_key)
{
	RowOutcome *outcome = palloc0(sizeof(RowOutcome));
	Target *row = outcome->row = copy_target(opened);
	RowWork work = {following, outcome, {row->words.machine}};
	bool is_locked;
	RowKey *key;

	work.records.loaded = record ? list_make1(record) : NIL;
	work.records.is_unstored = following->is_unstored;
	outcome->change = (RowChange){NO_STATE, NO_STATE, .reached = NO_STATE};
	following->outcomes = lappend(following->outcomes, outcome);
	is_locked = find_row(following, row, text);
	key = row_records_key(&work.records, row->track->target_id, row->key);
	if (row->found && !is_locked && has_other_tracks(key, row->track))
		is_locked = target_lock(row);
	target_require_exclusive(row);
	if (following->keeps_records && strcmp(text, row->key) != 0)
		take_other_spelling(&work, key, text);
	decide_again(&work, key, names_key ? record : NULL);
	if (record)
		link_record(&work, key, record, names_key);

	if (!(row->found && run_pass(&work, row, is_locked, true)))
	{
		if (row->track->on_missing != MISSING_INSERT)
			await_row(&work, key);
		else if (!insert_missing_row(&work))
			call_for_retry();
	}
	if (row->found)
		run_other_passes(&work);
	outcome->has_lost_values = has_lost_values(&work, key);

	if (following->keeps_records || key->has_conflicts)
		row_records_save(&work.records);
	else if (key->revision.number > 0)
		row_key_delete(key);
	if (!row->found && following->keeps_records && target_read(row))
		call_for_retry();
	follow_written_keys(&work);
	return outcome;
}
