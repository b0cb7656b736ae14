/*
 * row_pass.c
 *		Working a row out and writing it, for each of its tracks.
 *
 * Each track that has a record on the row gets a "pass", in which it writes its own columns,
 * and the state if one of its records gives that.  Nearly every row has one such track.
 *
 * follow.c describes the locks.
 */
#include "postgres.h"

#include "compat.h"
#include "state/record/field.h"
#include "state/row/child_rows.h"
#include "state/row/condition.h"
#include "state/row/conflict_store.h"
#include "state/row/plan.h"
#include "state/row/revoked_events.h"
#include "state/row/row_pass.h"
#include "store/event_store.h"
#include "store/fetch_store.h"
#include "text/compare.h"

static bool
is_link_of(const KeyLink *link, const Track *track)
{
	return link->view && strcmp(link->track, track->name) == 0;
}

/*
 * A connected source fetches a record that is in doubt or tied, instead of listing that.  If a
 * read is itself the cause, or has not helped, the conflict is listed.
 */
static List *
fetch_unsettled(const RowWork *work, const Track *track, List *conflicts)
{
	ListCell *cell;

	foreach (cell, conflicts)
	{
		const Conflict *conflict = lfirst(cell);
		const Record *record = conflict->unsettled;

		if (record && track->object && !conflict->is_read && record->id[0] != UNKNOWN_ID[0] &&
			work->following->scope == SCOPE_CHANGES &&
			!listed_reason(track, work->outcome->row->key, conflict->event_id,
						   conflict->column ? conflict->column : "") &&
			request_fetch(record->source, record->object, record->id, record->account))
			conflicts = foreach_delete_current(conflicts, cell);
	}
	return conflicts;
}

static bool
given_equals(const Given *a, const Given *b)
{
	return strings_equal(a->word, b->word) && strings_equal(a->state, b->state) &&
		   strings_equal(a->seen, b->seen) && strings_equal(a->original, b->original) &&
		   a->was_unexpected == b->was_unexpected && a->was_ahead == b->was_ahead;
}

/* Whether a payment has only refunds and disputes, which do not tell when it was created. */
static bool
is_of_unknown_age(const RecordView *view)
{
	foreach_ptr (PartView, part, view->parts)
		if (part->kind->role < ROLE_REFUND)
			return false;
	return true;
}

/* Adds what a pass has done to the outcome. */
static void
note_change(RowWork *work, const RowPlan *plan)
{
	RowOutcome *outcome = work->outcome;
	RowChange *change = &outcome->change;
	const Claim *state = plan->state;
	EventRecord event;

	change->has_changed |= plan->columns != 0;
	if (plan->row == outcome->row)
		change->columns |= plan->columns;
	if (state || (plan->columns & column_bit(STATE_COLUMN)))
		change->to = plan->to;
	if (state == NULL)
		return;
	change->reached = state->position.state;
	change->record_state = state_name(work->records.machine, state->view->leader->position.state);
	change->is_blocked = plan->is_blocked;
	change->words = plan->row->words;
	change->found_created =
		state->event->read_at || work->following->is_read ? state->view->created : NULL;

	/*
	 * A sync that catches up finds a record as a read would, unless the row had its state.  But an
	 * event that was kept from its row until now is still owed its job.
	 */
	if (work->following->event_id == NULL && plan->scope == SCOPE_COLUMNS &&
		!(plan->was_shown && plan->to == plan->from))
	{
		change->found_created = state->view->created ? state->view->created :
													   version_in_seconds(state->position.version);
		if (!state->event->read_at &&
			event_store_fetch(state->view->track->source, state->event->id, &event))
			change->told_at = event.received_at;
	}

	/* It may be older than any subscription, so its job waits for the rest of it. */
	if (change->found_created && is_of_unknown_age(state->view))
		change->reached = NO_STATE;
	if (plan->row == outcome->row)
		outcome->event_id = state->event->id;
}

/* Records in the track's key what the row has been given, and which conflicts are left. */
static void
finish_pass(RowWork *work, RowPlan *plan)
{
	RowRecords *records = &work->records;
	const Track *track = plan->row->track;
	RowKey *key = row_records_key_of(records, track->target_id);
	List *conflicts = fetch_unsettled(work, track, plan->conflicts);

	work->outcome->change.has_changed |= write_children(plan);
	if (!given_equals(&plan->given, &records->given) && work->following->keeps_records)
	{
		plan->given.stamp = records->given.stamp + 1;
		key->given = records->given = plan->given;
		if (records->identity)
		{
			records->identity->given = plan->given;
			records->identity->must_save = true;
		}
	}
	foreach_ptr (KeyLink, link, key->links)
	{
		if (!is_link_of(link, track) || !plan->row->found)
			continue;
		link->is_shown = list_member_ptr(records->current, link);
		if (plan->sums || !link->is_shown)
			link->sums = link->is_shown ? plan->sums : NULL;
	}
	if (key->waiting_since != 0)
		work->outcome->woken = lappend(work->outcome->woken, key);
	key->waiting_since = 0;
	if (!plan->keeps_lost_state)
		key->left_track = key->left_event = NULL;
	key->is_accepted &= !plan->has_news && plan->scope != SCOPE_REPAIR;
	key->must_save = true;

	store_conflicts(key, track, conflicts);
	if (plan->row == work->outcome->row)
		work->outcome->conflicts = conflicts;
	note_change(work, plan);
}

static void
start_plan(RowPlan *plan, RowWork *work, Target *row)
{
	bool is_own = row == work->outcome->row;

	*plan = (RowPlan){.row = row,
					  .records = &work->records,
					  .scope = is_own ? work->following->scope : SCOPE_CHANGES,
					  .has_lost_record = is_own && work->has_lost_record,
					  .is_replay = work->following->is_replay,
					  .has_news = work->outcome->has_news || work->has_lost_record,
					  .column_being_read = &work->following->column_being_read};
}

static void
make_plan(RowPlan *plan, const RowWork *work)
{
	do
		plan_row(plan);
	while (refuse_revoked_events(plan->records, work->following->newly_named));
}

static const EventDecision *
ask(RowWork *work, RowPlan *plan, List **asked)
{
	return ask_condition(plan, asked, work->following->record,
						 &work->following->has_changed_record);
}

/* The other track's columns came from records that are about to stop naming the row. */
static void
clear_columns(Target *row, void *arg)
{
	const OtherPass *pass = arg;
	const Layout *staying = pass->work->outcome->row->layout;
	Layout *layout = row->layout;
	ColumnSet columns = 0;

	target_select_key(row, pass->key);
	if (!target_lock(row))
		return;
	for (int i = FIRST_COPIED_COLUMN; i < FIRST_COPIED_COLUMN + layout->ncopied; i++)
	{
		int shared = layout_position(staying, layout->columns[i].name);

		if (row->values[i].isnull || layout->columns[i].is_required ||
			(layout->copied_keys & column_bit(i)) ||
			(shared >= 0 && shared < FIRST_COPIED_COLUMN + staying->ncopied))
			continue;
		columns |= column_bit(i);
		row->values[i] = arg_null(layout->columns[i].base_type);
	}
	if (columns != 0)
		target_update(row, columns, NULL, row->values);
}

void
for_each_track(RowWork *work, const RowKey *key, const Track *except,
			   void (*run)(Target *row, void *arg))
{
	List *tracks = NIL;
	ListCell *cell;

	foreach_ptr (KeyLink, link, key->links)
	{
		const Track *track = track_find(link->track);

		if (track && track->rules && track->target_id == key->target_id &&
			(except == NULL || strcmp(track->name, except->name) != 0))
			tracks = list_append_unique_ptr(tracks, unconstify(Track *, track));
	}
	foreach (cell, tracks)
	{
		Target *other = palloc0(sizeof(Target));

		other->track = lfirst(cell);
		target_run_for(other, work->outcome->row, run, &(OtherPass){work, key->key});
	}
}

void
hide_links(RowKey *key)
{
	foreach_ptr (KeyLink, link, key->links)
		link->is_shown = false;
	key->must_save = true;
}

/* Prepares for writing columns that other tracks find rows by. */
static void
change_keys(RowWork *work, const RowPlan *plan)
{
	const Target *row = plan->row;
	Target after = *row;

	after.values = plan->values;
	foreach_ptr (TableUse, use, row->layout->table->uses)
	{
		int position = layout_position(row->layout, use->key_column);
		const char *old_key = row->found ? target_key_text(row, use->key_column) : NULL;
		const char *new_key =
			position == KEY_COLUMN ? row->key : target_key_text(&after, use->key_column);

		if (use->target_id == row->track->target_id || new_key == NULL ||
			strings_equal(old_key, new_key))
			continue;
		if (!layout_is_sibling(row->layout, use))
		{
			work->written = lappend(work->written, use);
			continue;
		}
		hide_links(row_records_key(&work->records, use->target_id, new_key));
		if (old_key)
		{
			for_each_track(work, row_records_key(&work->records, use->target_id, old_key), NULL,
						   clear_columns);
			hide_links(row_records_key(&work->records, use->target_id, old_key));
		}
	}
}

/* Writes the plan.  Returns false, having done nothing, if a row that is not locked has changed. */
static bool
write_row(RowWork *work, const RowPlan *plan, bool is_locked)
{
	Target *row = plan->row;
	bool writes_keys = (plan->columns & row->layout->copied_keys) != 0;

	if (!is_locked)
		return !writes_keys && ((plan->columns == 0 && !work->following->keeps_records) ||
								target_try_update(row, plan->columns, plan->word, plan->values));
	if (writes_keys)
		change_keys(work, plan);
	if (plan->columns != 0)
		target_update(row, plan->columns, plan->word, plan->values);
	return true;
}

/* Whether the incoming event is news, and later than all that the record's other parts have. */
static bool
has_latest_news(RecordView *view)
{
	Numeric of_others = NULL;
	Numeric of_own = NULL;

	foreach_ptr (PartView, part, view->parts)
	{
		const List *latest = part->latest;
		Numeric *last = has_incoming(latest) ? &of_own : &of_others;

		foreach_ptr (Claim, claim, latest)
			*last = decimal_max(*last, claim->position.version);
	}
	return view_has_news(view) && (!of_own || decimal_compare(of_own, of_others) > 0);
}

/*
 * Whether the row has lost the state that it was given, and has the word that it began with.  One
 * that sphook inserted began with none, and then a state that no other leads to counts.
 */
static bool
is_back_at_start(const RowPlan *plan)
{
	const Given *given = &plan->records->given;
	const Machine *machine = plan->records->machine;

	if (given->seen == NULL || (given->word && strings_equal(given->word, plan->row->word)))
		return false;
	if (strings_equal(given->original, plan->row->word))
		return true;
	if (given->word == NULL || given->original || plan->from < 0)
		return false;
	for (int state = 0; state < machine->nstates; state++)
		if (state != plan->from && machine_reaches(machine, state, plan->from))
			return false;
	return true;
}

/*
 * Nothing tells sphook that a row has been deleted and inserted again.  It is taken to have been if
 * it is back at its start, but a late event that writes nothing still leaves it alone.
 */
static bool
is_inserted_again(const RowPlan *plan)
{
	if (!plan->has_news || !is_back_at_start(plan))
		return false;
	foreach_ptr (KeyLink, link, plan->records->current)
		if (has_latest_news(link->view))
			return true;
	return plan->columns != 0 || plan->children != NIL;
}

bool
run_pass(RowWork *work, Target *row, bool is_locked, bool is_first)
{
	List *asked = NIL;
	RowPlan plan;

	start_plan(&plan, work, row);
	for (;;)
	{
		make_plan(&plan, work);
		if (is_inserted_again(&plan))
		{
			/* A record that has just been replaced stays shown, so that its values are cleared. */
			foreach_ptr (KeyLink, link, work->records.current)
				link->is_shown = false;
			make_plan(&plan, work);
		}
		if (ask(work, &plan, &asked))
		{
			work->has_refusal = true;
			continue;
		}
		if (is_first)
			work->outcome->change =
				(RowChange){plan.from, plan.from, row->word, .reached = NO_STATE};
		if (write_row(work, &plan, is_locked))
			break;
		if (!target_lock(row))
			return false;
		is_locked = true;
	}
	finish_pass(work, &plan);
	return true;
}

static void
run_other_pass(Target *row, void *arg)
{
	const OtherPass *pass = arg;

	target_select_key(row, pass->key);
	if (target_lock(row))
		(void) run_pass(pass->work, row, true, false);
}

bool
has_other_tracks(const RowKey *key, const Track *track)
{
	foreach_ptr (KeyLink, link, key->links)
		if (strcmp(link->track, track->name) != 0)
			return true;
	return false;
}

void
run_other_passes(RowWork *work)
{
	Target *row = work->outcome->row;
	List *keys = list_copy(work->records.keys);
	bool has_others = false;
	ListCell *cell;

	work->has_refusal = false;
	foreach (cell, keys)
	{
		if (!has_other_tracks(lfirst(cell), row->track))
			continue;
		has_others = true;
		for_each_track(work, lfirst(cell), row->track, run_other_pass);
	}
	if (has_others && target_lock(row) && work->has_refusal)
		(void) run_pass(work, row, true, false);
}

/*
 * Whether the track has a record that a missing row should be made for.  If the row has shown that
 * record, it has been deleted, and a late event must not bring it back.
 */
static bool
wants_row(const RowWork *work, const RowPlan *plan)
{
	foreach_ptr (const KeyLink, link, work->records.current)
		if (is_link_of(link, plan->row->track) && (plan->columns != 0 || plan->children) &&
			(!link->is_shown || plan->scope >= SCOPE_ROW ||
			 (plan->is_replay ? view_has_news : has_latest_news)(link->view)))
			return true;
	return false;
}

bool
insert_missing_row(RowWork *work)
{
	Target *row = work->outcome->row;
	const EventDecision *refusal;
	List *asked = NIL;
	RowPlan plan;

	start_plan(&plan, work, row);
	make_plan(&plan, work);
	if (wants_row(work, &plan))
	{
		change_keys(work, &plan);
		if (!target_insert(row, plan.columns, plan.word, plan.values))
			return false;

		/* The condition needs a row to look at, so a refused row is inserted and then undone. */
		if ((refusal = ask(work, &plan, &asked)) != NULL)
		{
			work->following->refused_inserts =
				lappend(work->following->refused_inserts, unconstify(EventDecision *, refusal));
			call_for_retry();
		}
		plan.columns |= column_bit(KEY_COLUMN);
	}
	else
	{
		plan.columns = 0;
		plan.state = NULL;
		plan.given = work->records.given;
	}
	finish_pass(work, &plan);
	return true;
}
