/*
 * resolve.c
 *		sphook_resolve: an operator decides a row's state, and so ends its conflicts.
 */
#include "postgres.h"

#include "compat.h"
#include "exec/call.h"
#include "source/revoked.h"
#include "state/apply/force.h"
#include "state/machine/guard.h"
#include "state/record/record_store.h"
#include "state/row/conflict_store.h"
#include "text/compare.h"

/*
 * An event counts as forged if a revoked secret signed it and the wanted state contradicts it.  A
 * refund has no state of its own, so there the whole record's decides.
 */
static bool
is_forged(const ForcedChange *forced, const Claim *claim)
{
	const Claim *leader = claim->view->leader;
	int state = claim_on_record(claim)->position.state;

	if (state == NO_STATE && claim->part->kind->role >= ROLE_REFUND && leader)
		state = leader->position.state;
	return forced->state >= 0 &&
		   !machine_reaches(claim->view->words.machine, state, forced->state) &&
		   event_secret_is_revoked(claim->view->track->source, claim->event->id);
}

/* Takes forged events out of their record, so that they neither count nor outdate real ones. */
static bool
remove_forged_events(const ForcedChange *forced, const RecordView *view)
{
	Record *record = view->record;
	bool has_removed = false;

	foreach_ptr (const PartView, seen, view->parts)
	{
		Part *part = unconstify(Part *, seen->part);

		foreach_ptr (const Claim, claim, seen->claims)
			if (is_forged(forced, claim))
			{
				part->events = list_delete_ptr(part->events, claim->event);
				has_removed = true;
			}
		if (part->events == NIL)
			record->parts = list_delete_ptr(record->parts, part);
	}
	if (has_removed && !record_save_settled(record, view->track, view->words.machine))
		call_for_retry();
	return has_removed;
}

static void
resolve_claims(RowKey *key, const List *claims, const char *state)
{
	foreach_ptr (const Claim, claim, claims)
	{
		EventDecision *decision = row_key_decide(key, claim->view->track, claim->event->id);

		decision->is_resolved = true;
		if (state)
			decision->forced_state = state;
	}
}

/*
 * Ends the conflicts under one of the row's keys.  Unless a sync is among the column's tracks, the
 * events are forgotten, so that any event on the row's loop can move the row again.
 */
static void
resolve_key(ForcedChange *forced, RowKey *key, const Target *row, const char *state)
{
	ListCell *link_cell;

	if (key->revision.number == 0)
		return;
	if (!row_key_save(key))
		call_for_retry();
	clear_conflicts(key);
	key->is_accepted = true;
	key->left_track = key->left_event = NULL;
	key->given.was_ahead = false;

	/*
	 * A row that is given its records' own state can still go back with them.  So can one that the
	 * option "expect" kept from being paid, which is from now on accepted as it is.
	 */
	if (state && (strings_equal(state, key->given.seen) ||
				  (key->given.was_unexpected && !key->given.seen && strcmp(state, "paid") == 0)))
		key->given = (Given){key->given.stamp,		   row->word, state, state, key->given.original,
							 key->given.was_unexpected};
	else if (state)
		key->given = (Given){key->given.stamp, .seen = key->given.seen};
	foreach (link_cell, key->links)
	{
		const RecordView *view = ((KeyLink *) lfirst(link_cell))->view;
		bool is_current = list_member_ptr(forced->records.current, lfirst(link_cell));

		if (view && !row->layout->has_sync)
		{
			record_delete(view->record);
			key->links = foreach_delete_current(key->links, link_cell);
		}
		else if (view)
		{
			/* The state that those events gave is news again if a real event gives it. */
			if (remove_forged_events(forced, view))
				key->given = (Given){forced->records.given.stamp + 1, .seen = state};
			resolve_claims(key, view->refused, state);

			/* The state says nothing of a record that the row does not show. */
			foreach_ptr (const PartView, part, view->parts)
				resolve_claims(key, part->claims, is_current ? state : NULL);
		}
	}
}

/* The part of sphook_resolve() that runs inside target_run(). */
static void
resolve_row(Target *row, void *arg)
{
	ForcedChange *forced = arg;

	forced->state = known_state_of_word(&row->words, forced->state_name);
	forced->word = word_of_state(&row->words, forced->state);
	if (forced->word == NULL)
		forced->word = forced->state_name;
	target_select_key(row, forced->key);

	(void) target_lock(row);
	target_require_exclusive(row);
	start_forced_change(forced, row);
	if (!row->found && !forced->word && forced->has_finding)
		return;
	if (!row->found && row->track->on_missing != MISSING_INSERT)
		report_missing_row(row);
	if (!row->found)
	{
		if (!target_insert(row, forced->word ? column_bit(STATE_COLUMN) : 0, forced->word, NULL))
			call_for_retry();
		forced->outcome.change.has_changed = true;
		row_records_gather(&forced->records, row, row->values);
	}
	else if (forced->word && !strings_equal(forced->word, row->word))
		guard_lifted(LIFT_ALL_GUARDS, write_forced_state, forced);

	/* The state's job is owed even if the application wrote the word first. */
	if (forced->word)
		forced->outcome.change.to = forced->outcome.change.reached = forced->state;

	foreach_ptr (RowKey, key, forced->records.known_keys)
		resolve_key(forced, key, row, state_name(row->words.machine, forced->state));
	row_records_save(&forced->records);
}

/* sphook_resolve(track text, key text, state text, reason text) */
PG_FUNCTION_INFO_V1(sphook_resolve);

Datum
sphook_resolve(PG_FUNCTION_ARGS)
{
	static Statement end_finding = {
		"DELETE FROM sphook.finding_store WHERE key = $1 AND track = $2"};
	const Track *track = track_get(required_argument(fcinfo, 0, "track"));
	ForcedChange forced = {.work = resolve_row,
						   .key = required_argument(fcinfo, 1, "key"),
						   .state_name = string_argument(fcinfo, 2)};
	const char *reason = string_argument(fcinfo, 3);
	RoleScope scope;

	if (track->state_column == NULL && forced.state_name)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("sync \"%s\" has no state column", track->name),
						errhint("Pass NULL as the state.")));
	if (reason == NULL || reason[strspn(reason, " \t\r\n")] == '\0')
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("a forced change needs a reason"),
				 errhint("Say why, for whoever reads the row's timeline later.")));

	owner_begin(&scope);
	forced.has_finding =
		query_run(&end_finding, ARGS(arg_text(forced.key), arg_text(track->name))) > 0;
	force_row(track, &forced, "resolve", reason);
	owner_end(&scope);
	PG_RETURN_VOID();
}
