/*
 * reconcile.c
 *		Comparing a row with the state that a provider reports, for sphook_reconcile.
 */
#include "postgres.h"

#include "compat.h"
#include "exec/call.h"
#include "state/apply/force.h"
#include "text/compare.h"

/*
 * Whether a check stands between the row and this state.  A snapshot has no event to show to the
 * track's condition, and no amounts to compare.  Nor may it pass an event that a sibling's
 * condition has refused.
 */
static bool
is_checked(const ForcedChange *forced, const Target *row)
{
	const Machine *machine = row->words.machine;

	foreach_ptr (const RowKey, key, forced->records.keys)
		foreach_ptr (KeyLink, link, key->links)
		{
			const RecordView *view = link->view;

			if (view && view->track->rules->nexpected > 0)
				return true;
			foreach_ptr (const Claim, refused, view ? view->refused : NIL)
			{
				int state = claim_on_record(refused)->position.state;

				if (machine_precedes(machine, forced->outcome.change.from, state) &&
					machine_reaches(machine, state, forced->state))
					return true;
			}
		}
	return row->track->condition || row->layout->nexpected > 0;
}

/* Returns the finding for the row as it has just been read, or NULL if it agrees. */
static const char *
compare_row(Target *row, ForcedChange *forced)
{
	const Machine *machine = row->words.machine;

	forced->outcome.change.from_word = row->word;
	if (!row->found)
		return "missing";
	if (forced->word && strings_equal(forced->word, row->word))
		return NULL;
	if (forced->word == NULL)
		return "conflict";

	start_forced_change(forced, row);
	if (machine_precedes(machine, forced->state, forced->outcome.change.from))
		return "ahead";
	if (!machine_precedes(machine, forced->outcome.change.from, forced->state))
		return "conflict";
	return is_checked(forced, row) ? "conflict" : "behind";
}

static bool
will_move(const ForcedChange *forced)
{
	return forced->apply && strings_equal(forced->finding, "behind");
}

/* The part of sphook.reconcile_row() that runs inside target_run(). */
static void
reconcile_row(Target *row, void *arg)
{
	ForcedChange *forced = arg;

	forced->state = machine_state_any_case(row->words.machine, forced->state_name);
	forced->word = word_of_state(&row->words, forced->state);
	target_select_key(row, forced->key);
	(void) target_read(row);
	forced->finding = compare_row(row, forced);

	/*
	 * Only a row that is to be moved is locked.  It may have changed before
	 * that, so it is compared again.
	 */
	if (will_move(forced))
	{
		(void) target_lock(row);
		target_require_exclusive(row);
		forced->finding = compare_row(row, forced);
	}
	if (will_move(forced))
		write_forced_state(forced);
}

/* sphook.reconcile_row(track text, key text, remote_state text, apply boolean, changed_by name) */
PG_FUNCTION_INFO_V1(sphook_reconcile_row);

Datum
sphook_reconcile_row(PG_FUNCTION_ARGS)
{
	const Track *track = track_get(required_argument(fcinfo, 0, "track"));
	ForcedChange forced = {.key = required_argument(fcinfo, 1, "key"), .apply = PG_GETARG_BOOL(3)};
	Target row = {.track = track, .table_lock = forced.apply ? RowExclusiveLock : AccessShareLock};
	RoleScope scope;
	ErrorData *error;

	track_require_rules(track);
	if (track->state_column == NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("sync \"%s\" has no state to reconcile", track->name),
						errhint("Pass the provider's objects to sphook_refresh instead.")));
	forced.state_name = state_for_provider_word(track->rules, string_argument(fcinfo, 2));

	owner_begin(&scope);
	error = target_run(&row, reconcile_row, &forced, 0);
	if (error && !target_refused_key(&row, error))
		ReThrowError(error);
	if (error)
		forced.finding = "missing";
	else if (will_move(&forced))
		log_forced_change(&forced, "reconcile", NameStr(*PG_GETARG_NAME(4)),
						  "the provider's snapshot was ahead");
	owner_end(&scope);

	return result_row(fcinfo, ARGS(arg_text(forced.outcome.change.from_word), arg_text(forced.word),
								   arg_text(forced.finding)));
}
