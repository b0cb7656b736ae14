/*
 * transition.c
 *		Applying one event to one track.
 *
 * An event that changes no record needs no lock and writes nothing.  Any other is applied by
 * settlement.c, whose failure only defers the event.  This file says what became of the event,
 * and logs that.  A failure here is a real error: the provider must retry rather than be told
 * that all is well.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "jobs/enqueue.h"
#include "state/apply/rekey.h"
#include "state/apply/settlement.h"
#include "state/apply/transition.h"
#include "state/apply/unused.h"
#include "state/record/event_body.h"
#include "state/record/record_store.h"
#include "state/row/conflict_store.h"
#include "store/fetch_store.h"
#include "text/compare.h"

/* What became of the part of an event that is about one record. */
typedef struct RecordResult
{
	TransitionResult summary;
	UnusedReason unused;
	const char *word;		   /* for the event's state, if it has one */
	const RowOutcome *outcome; /* NULL if no row was worked on */
} RecordResult;

const char *
transition_name(Transition transition)
{
	static const char *const names[] = {"conflict", "deferred", "applied",
										"stale",	"ignored",	NULL};

	StaticAssertStmt(lengthof(names) == TRANSITION_NONE + 1, "a transition has no name");
	return names[transition];
}

static const Track *
track_of(const TransitionRequest *request)
{
	return request->tracks->tracks[request->position];
}

static void
conclude(RecordResult *result, Transition transition, const char *detail)
{
	result->summary.transition = transition;
	result->summary.detail = detail;
	result->summary.needs_retry = transition == TRANSITION_DEFERRED;
}

static void
conclude_deferred(RecordResult *result, int sqlerrcode, const char *detail)
{
	conclude(result, TRANSITION_DEFERRED, detail);
	result->summary.sqlerrcode = sqlerrcode;
}

static void
conclude_unused(RecordResult *result, UnusedReason reason, const char *detail)
{
	static const char *const details[] = {[UNUSED_UNREADABLE_BODY] = UNREADABLE_DETAIL,
										  [UNUSED_MISSING_KEY] = "the event has no usable key",
										  [UNUSED_UNKNOWN_STATE] = "the event has no usable state"};

	result->unused = reason;
	conclude(result, reason == UNUSED_FILTERED ? TRANSITION_NONE : TRANSITION_IGNORED,
			 detail ? detail : details[reason]);
}

static void
conclude_failure(RecordResult *result, const Settlement *settlement, const ErrorData *error,
				 bool warns)
{
	int sqlerrcode;
	const char *detail = describe_settlement_error(settlement, error, &sqlerrcode);

	conclude_deferred(result, sqlerrcode, detail);

	/* Waiting will not mend a missing table, column, function or privilege. */
	if (warns &&
		ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION)
		ereport(WARNING, (errcode(error->sqlerrcode),
						  errmsg("event \"%s\" from source \"%s\" is deferred: %s",
								 settlement->incoming.event_id, settlement->row.track->source,
								 error->message),
						  error->hint ? errhint("%s", error->hint) : 0));
}

/* Whether the extract can neither move the track's row nor change its columns. */
static bool
is_without_effect(const Track *track, const Extract *extract, const char *word)
{
	for (int slot = 0; slot < track->rules->ncopied; slot++)
		if (extract->rule->values[slot] || slot_at(track->rules, slot)->kind != SLOT_VALUE)
			return false;
	return word == NULL && track->rules->children == NIL &&
		   !(track->rules->is_payment && extract->rule->kind->role >= ROLE_REFUND);
}

/*
 * Sets the word for the event's state.  Returns false if one of its states is not in its machine.
 */
static bool
check_states(RecordResult *result, const Track *track, const Machine *own, const List *extracts)
{
	foreach_ptr (const Extract, extract, extracts)
	{
		const PartKind *kind = extract->rule->kind;
		const Machine *machine = part_machine(kind, own);
		int state = machine_state_any_case(machine, extract->state);

		if (state == UNKNOWN_STATE)
		{
			conclude_unused(result, extract->unused ? extract->unused : UNUSED_UNKNOWN_STATE,
							extract->unused ? extract->detail :
											  psprintf("\"%s\" is not a state of %s",
													   extract->state, machine->title));
			return false;
		}
		if (result->word == NULL && track->state_column)
			result->word = word_of_state(
				&(StateWords){own, track->words},
				machine_state(own, state_on_record(kind, state_name(machine, state))));
	}
	return true;
}

/* Whether the row of a track that keeps no records is at or past the event's state already. */
static bool
row_outdates(Target *row, const Extract *extract)
{
	const Machine *machine = row->words.machine;
	int state = machine_state_any_case(machine, extract->state);

	return target_peek(row, extract->record_id) &&
		   machine_reaches(machine, state, state_of_word(&row->words, row->word)) &&
		   !row_awaits_job(row, state);
}

/*
 * Whether the event is stale, judging without a lock.  Rows and records only move forward, so
 * one that changes meanwhile would make it no less so.
 */
static bool
is_outdated(Settlement *settlement, RecordResult *result)
{
	const Track *track = settlement->row.track;
	const RecordLink *link;

	if (!track->object && !keeps_records(&settlement->row))
		return row_outdates(&settlement->row, linitial(settlement->incoming.extracts));
	settlement->record = record_load(track->source, track->records, settlement->record_id);
	link = record_find_link(settlement->record, track);
	if (link && link->key)
		result->summary.key = link->key;
	return link && link->key && !link->is_waiting && link->target_id == track->target_id &&
		   link->settings == track->rules->settings &&
		   record_outdates(settlement->record, &settlement->incoming);
}

/* An event that says just what a listed conflict says is a conflict too, though it is not kept. */
static void
conclude_outdated(RecordResult *result, const Settlement *settlement)
{
	const Extract *extract = linitial(settlement->incoming.extracts);
	const Track *track = settlement->row.track;
	const Record *record = track->object ? NULL : settlement->record;
	const char *reason = NULL;

	foreach_ptr (const RecordEvent, event,
				 (record ? ((Part *) linitial(record->parts))->events : NIL))
		if (reason == NULL && strings_equal(event->state, extract->state) &&
			decimal_compare(event->version, extract->version) == 0)
			reason = listed_reason(track, result->summary.key, event->id, "");
	conclude(result, reason ? TRANSITION_CONFLICT : TRANSITION_STALE, reason);
}

/* The conflict that the incoming event has caused, or NULL. */
static const Conflict *
conflict_of_event(const RowOutcome *outcome, bool is_read)
{
	foreach_ptr (const Conflict, conflict, outcome->conflicts)
	{
		if (!conflict->is_incoming && outcome->change.has_changed &&
			strcmp(conflict->reason, REFUSED_DETAIL) == 0)
			continue;
		if (conflict->is_incoming || is_read ||
			(conflict->is_new && (conflict->is_of_record || outcome->has_news)))
			return conflict;
	}
	return NULL;
}

/*
 * Whether this is one more read of a record that has had its job for a missing row.  A connected
 * source reads every object at each sweep, and the next will look for the row again.
 */
static bool
is_repeated_read(const Settlement *settlement, TransitionCause cause)
{
	const Extract *extract = linitial(settlement->incoming.extracts);

	return cause == CAUSE_RECEIPT && extract->event.read_of && settlement->was_waiting &&
		   connection_find(settlement->row.track->source);
}

/* Says what became of an event whose settlement has succeeded. */
static void
conclude_success(RecordResult *result, const Settlement *settlement, TransitionCause cause)
{
	const Extract *extract = linitial(settlement->incoming.extracts);
	const RowOutcome *outcome = result->outcome = settlement->outcome;
	const Conflict *conflict =
		outcome ? conflict_of_event(outcome, extract->event.read_of != NULL) : NULL;
	const Track *track = settlement->row.track;
	bool has_changed = false;
	ListCell *cell;

	foreach (cell, settlement->following.outcomes)
		has_changed |= ((RowOutcome *) lfirst(cell))->change.has_changed;
	result->summary.key = outcome ? outcome->row->key : NULL;

	if (extract->unused != UNUSED_NONE)
		conclude_unused(result, extract->unused, extract->detail);
	else if (settlement->has_unfit_key)
		conclude_unused(result, UNUSED_MISSING_KEY, "the key does not fit the key column's type");
	else if (conflict)
		conclude(result, TRANSITION_CONFLICT,
				 conflict->column && strcmp(conflict->reason, REFUSED_DETAIL) != 0 ?
					 psprintf("column \"%s\": %s", conflict->column, conflict->reason) :
					 conflict->reason);
	else if (has_changed)
		conclude(result, TRANSITION_APPLIED, NULL);
	else if (outcome == NULL)
		conclude(result, TRANSITION_IGNORED,
				 settlement->is_seen ? "kept in its record, which has no key yet" :
									   "its record has no event that passes the sync's filter");
	else if (is_without_effect(track, extract, result->word))
		conclude(result, TRANSITION_IGNORED,
				 extract->state && track->state_column ?
					 "the event's state is left out by the state_map" :
					 "the event has no usable state");
	else if (!outcome->row->found && track->on_missing != MISSING_INSERT)
	{
		if (track->on_missing == MISSING_IGNORE)
			conclude(result, TRANSITION_IGNORED, NO_ROW_DETAIL);
		else
			conclude_deferred(result, ERRCODE_NO_ROW, NO_ROW_DETAIL);
		result->summary.needs_retry =
			track->on_missing == MISSING_WAIT && !is_repeated_read(settlement, cause);
	}
	else
	{
		/*
		 * The row has passed a refused event, so no conflict is listed for the values that were
		 * lost.
		 */
		result->unused = outcome->has_lost_values ? UNUSED_REFUSED : UNUSED_NONE;
		conclude(result, TRANSITION_STALE, outcome->has_lost_values ? REFUSED_DETAIL : NULL);
	}
	result->summary.needs_retry |= settlement->may_miss_sync;
}

/* Applies those of an event's Extracts that are about one record. */
static RecordResult
apply_to_record(const TransitionRequest *request, List *extracts)
{
	const Track *track = track_of(request);
	const Extract *first = linitial(extracts);
	Settlement settlement = {
		.row = {.track = track,
				.table_lock = RowExclusiveLock,
				.no_wait = request->skip_locked_table},
		.record_id = first->record_id,
		.incoming = {request->event_id, track, NULL, extracts, request->tracks, request->extracts},
		.is_replay = request->cause == CAUSE_REPLAY};
	const Machine *machine = track->object && track->rules ? machine_of_sync(track) : NULL;
	RecordResult result = {.summary = {TRANSITION_NONE, .key = first->key}};
	ErrorData *error = NULL;

	/* A sync whose object has gone cannot read the event, and target_run() says why. */
	if (track->rules && (first->record_id == NULL || first->unused == UNUSED_WRONG_MODE))
		conclude_unused(&result, first->unused, first->detail);
	else if (!track->object && first->state == NULL)
		conclude(&result, TRANSITION_IGNORED, "the event has no usable state");
	else if (request->timeout_ms == NO_TIME_LEFT)
		conclude_deferred(&result, ERRCODE_NO_TIME_LEFT, "the request had used up its time");
	else if (machine == NULL)
		error = target_open(&settlement.row, request->timeout_ms);
	if (result.summary.detail || result.unused != UNUSED_NONE)
		return result;

	settlement.incoming.machine = machine ? machine : settlement.row.words.machine;
	if (error == NULL && !check_states(&result, track, settlement.incoming.machine, extracts))
		return result;
	if (error == NULL && !settlement.is_replay && first->unused == UNUSED_NONE &&
		is_outdated(&settlement, &result))
		conclude_outdated(&result, &settlement);
	else if (error || (error = run_settlement(&settlement, request->timeout_ms)) != NULL)
		conclude_failure(&result, &settlement, error, request->cause != CAUSE_RETRY);
	else
	{
		conclude_success(&result, &settlement, request->cause);
		follow_transfers(&settlement, request->timeout_ms);
	}
	return result;
}

/* Enqueues the job that tries the event again until the track's wait_for has passed. */
static void
defer_event(const TransitionRequest *request, const TransitionResult *result)
{
	const Track *track = track_of(request);

	enqueue_transition(track->name, &(JobSubject){track->source, request->event_id, result->key},
					   end_of_waiting(track),
					   result->transition == TRANSITION_DEFERRED ? result->detail : NULL,
					   result->sqlerrcode);
}

/*
 * Returns the names of the copied columns that changed.  Values are never logged, so
 * that erasing an event erases all of its content.
 */
static Arg
changed_columns(const RowOutcome *outcome)
{
	Datum names[MAX_COPIED_COLUMNS];
	int count = 0;

	for (int i = FIRST_COPIED_COLUMN; outcome && (outcome->change.columns >> i) != 0; i++)
		if (outcome->change.columns & column_bit(i))
			names[count++] = CStringGetTextDatum(outcome->row->layout->columns[i].name);
	if (count == 0)
		return arg_null(TEXTARRAYOID);
	return arg_datum(TEXTARRAYOID, PointerGetDatum(construct_array(names, count, TEXTOID, -1, false,
																   TYPALIGN_INT)));
}

/*
 * Two results need no entry in the log.  The timeline takes an event with a state and no entry
 * to have been stale at receipt.  And a waiting event has its latest reason in its job.
 */
static bool
is_worth_logging(const RecordResult *result, TransitionCause cause)
{
	if (result->summary.transition == TRANSITION_STALE)
		return cause != CAUSE_RECEIPT || result->word == NULL || result->summary.detail;
	return result->summary.transition != TRANSITION_NONE &&
		   !(result->summary.transition == TRANSITION_DEFERRED && result->summary.needs_retry &&
			 cause == CAUSE_RETRY);
}

static void
log_transition(const TransitionRequest *request, const RecordResult *result)
{
	static const char *const causes[] = {"receipt", "retry", "replay"};
	static OwnTable log = {"transition_log",
						   "at, source, event_id, track, cause, transition,"
						   " from_state, to_state, detail, changed_columns, error_code"};
	const Track *track = track_of(request);
	const RowOutcome *outcome = result->outcome;
	Transition transition = result->summary.transition;
	const char *to_state = result->word;

	if (transition == TRANSITION_APPLIED && outcome)
		to_state = outcome->row->word;
	else if (to_state == NULL && track->object == NULL)
		to_state = ((Extract *) linitial(request->extracts[request->position]))->state;

	own_table_insert(&log,
					 ARGS(arg_time(GetCurrentTimestamp()), arg_text(track->source),
						  arg_text(request->event_id), arg_text(track->name),
						  arg_text(causes[request->cause]), arg_text(transition_name(transition)),
						  arg_text(outcome ? outcome->change.from_word : NULL), arg_text(to_state),
						  arg_text(result->summary.detail), changed_columns(outcome),
						  arg_text(failure_code(result->summary.sqlerrcode))));
}

bool
transition_is_logged(const Track *track, const char *event_id)
{
	static OwnTable log = {"transition_log", "track", "event_id, source"};
	List *entries = own_table_fetch_all(&log, ARGS(arg_text(event_id), arg_text(track->source)));
	ListCell *cell;

	foreach (cell, entries)
		if (strcmp(string_of_arg(*(Arg *) lfirst(cell)), track->name) == 0)
			return true;
	return false;
}

TransitionResult
transition_apply(const TransitionRequest *request)
{
	const Track *track = track_of(request);
	List *extracts = request->extracts[request->position];
	RecordResult reported = {.summary = {TRANSITION_NONE}};
	TransitionResult retry = {0};

	/* An event nearly always speaks of one record.  Of several results, the lowest is reported. */
	while (extracts != NIL)
	{
		RecordResult result = apply_to_record(request, take_first_record(&extracts));

		if (result.unused > UNUSED_FILTERED)
			record_unused_event(track, request->event_id, result.unused, result.summary.detail);
		if (result.summary.needs_retry && !retry.needs_retry)
			retry = result.summary;
		if (result.summary.transition < reported.summary.transition)
			reported = result;
	}

	if (retry.needs_retry && request->cause != CAUSE_RETRY)
		defer_event(request, &retry);
	if (is_worth_logging(&reported, request->cause))
		log_transition(request, &reported);
	return retry.needs_retry && request->cause == CAUSE_RETRY ? retry : reported.summary;
}
