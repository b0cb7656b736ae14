/*
 * replay.c
 *		Applying a stored event again: on request, or because it was deferred.
 *
 * A replay trusts nothing in the event's row.  It verifies the stored bytes with
 * the secret that first matched, unless that has been revoked, and reads them as
 * receipt does.  Notices, reads and fetched events are the exception: sphook made or
 * fetched them, and they have no signature.
 *
 * Locks: the event's dead jobs, its row, and then the application's rows.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "exec/call.h"
#include "jobs/requeue.h"
#include "receive/receipt.h"
#include "receive/receive.h"
#include "receive/stored_event.h"
#include "receive/verified_items.h"
#include "state/apply/stored_record.h"
#include "store/fetch_store.h"
#include "store/own_table.h"

/* A request may claim a refresh's type, but is never stored with this secret_id. */
static bool
is_refresh(const EventRecord *record)
{
	return record->secret_id == UNSIGNED_SECRET_ID &&
		   slice_equal(slice_of(record->event_type), slice_of(REFRESH_EVENT_TYPE));
}

static bool
is_notice(const EventRecord *record)
{
	return record->secret_id == UNSIGNED_SECRET_ID && strcmp(record->source, NOTICE_SOURCE) == 0;
}

const char *
retry_transition(const char *track, const JobSubject *subject, int timeout_ms, int *sqlerrcode)
{
	const char *source_name = subject->source;
	const char *event_id = subject->event_id;
	const Source *source = source_find(source_name);
	EventRecord record;
	Arrival *arrival;
	Event *event;

	if (subject->record_id)
		return retry_record(track_get(track), subject->record_id, timeout_ms, sqlerrcode);

	/* Such a job applies the next batch of records to a sync that has been registered. */
	if (event_id == NULL)
	{
		catch_up_further(track_get(track));
		return NULL;
	}
	if (source == NULL || !event_store_fetch_committed(source_name, event_id, &record))
	{
		*sqlerrcode = ERRCODE_NO_EVENT;
		return NO_EVENT;
	}
	if (record.body == NULL)
	{
		*sqlerrcode = ERRCODE_EVENT_ERASED;
		return EVENT_ERASED;
	}

	arrival = stored_arrival(&record, source, tracks_of_source(source_name));
	event = event_read(arrival, stored_body(&record));
	event->identity.event_id = unconstify(char *, event_id);
	return event_retry(event, track, timeout_ms, sqlerrcode);
}

static void
report_erased(const EventRecord *record)
{
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("event \"%s\" from source \"%s\" cannot be replayed, because "
						   "the content of its request was erased",
						   record->event_id, record->source),
					errhint("Repair the row with sphook_reconcile or sphook_resolve.")));
}

/* Verifies a stored event, through its batch if it is an item.  Raises if the batch has gone. */
static Verdict
verify_again(const EventRecord *record, Arrival *arrival)
{
	Verdict verdict;

	if (record->batch_id == NULL)
		return source_verify_stored(arrival->source, &arrival->request, record->secret_id);
	if (!verify_stored_item(record, arrival, &verdict))
		report_erased(record);
	return verdict;
}

/*
 * The stored id and type must be what the bytes say, or a copied row could act
 * twice.  An id or type that was unreadable at receipt may have been made
 * readable by an option since, and an event from 0.1.0 may have its id of then.
 */
static bool
is_as_received(const EventRecord *record, const Identity *identity)
{
	Slice id = slice_of(record->event_id);

	return (slice_equal(id, slice_of(identity->event_id)) ||
			slice_equal(id, slice_of(identity->previous_id)) ||
			slice_equal(id, slice_of(content_id(stored_body(record))))) &&
		   (record->event_type == NULL ||
			slice_equal(slice_of(record->event_type), slice_of(identity->event_type)));
}

/* Records a replay in the event's timeline, where no track has done so. */
static void
log_replay(const EventRecord *record, const char *detail)
{
	static OwnTable log = {"transition_log", "at, source, event_id, track, cause, detail"};

	own_table_insert(&log, ARGS(arg_time(GetCurrentTimestamp()), arg_text(record->source),
								arg_text(record->event_id), arg_text(""), arg_text("replay"),
								arg_text(detail)));
}

static Receipt
refuse_replay(const EventRecord *record, Verdict verdict)
{
	log_replay(record, psprintf("rejected: %s", verdict_reason(verdict)));
	return receipt_rejected(verdict);
}

/*
 * Records that no track covered the event at its receipt.  The timeline would
 * otherwise take an event that has since been given a state to have been stale.
 */
static void
log_untracked_receipt(const EventRecord *record)
{
	static OwnTable log = {"transition_log", "at, source, event_id, track, cause"};

	(void) own_table_insert_new(&log, ARGS(arg_time(record->received_at), arg_text(record->source),
										   arg_text(record->event_id), arg_text(""),
										   arg_text("receipt")));
}

/*
 * Stores what today's tracks and options read in the event, where those at
 * receipt read otherwise.  Updating the row makes the event's duplicates wait
 * for this transaction, so a row that is already right is left alone.
 */
static void
update_summary(const EventRecord *record, const Event *event)
{
	EventRecord current = *record;

	if (!is_refresh(record))
		current.event_type = event->identity.event_type;
	current.key = event->key;
	if (current.state == NULL)
		current.state = event->state;
	if (!have_same_summary(record, &current))
		event_store_update_summary(&current);
	if (record->state == NULL && current.state != NULL)
		log_untracked_receipt(record);
}

/* A notice has no track, so replaying it only requeues its jobs. */
static Receipt
replay_notice(const EventRecord *record, const char *subscription)
{
	Identity *identity = palloc(sizeof(Identity));

	*identity = (Identity){.event_id = unconstify(char *, record->event_id),
						   .event_type = unconstify(char *, record->event_type),
						   .status = 200};
	requeue_event_jobs(record->source, record->event_id, subscription);
	log_replay(record, NULL);
	return (Receipt){OUTCOME_ACCEPTED, VERDICT_AUTHENTIC, identity, TRANSITION_NONE};
}

static Receipt
replay_event(const EventRecord *record, const char *subscription)
{
	const Source *source = source_get(record->source);
	Arrival *arrival = stored_arrival(record, source, tracks_of_source(record->source));
	Verdict verdict = is_refresh(record) || record->secret_id == FETCHED_SECRET_ID ?
						  VERDICT_AUTHENTIC :
						  verify_again(record, arrival);
	Transition transition;
	Event *event;

	if (verdict != VERDICT_AUTHENTIC)
		return refuse_replay(record, verdict);
	event = event_read(arrival, stored_body(record));
	if (!is_refresh(record) && !is_as_received(record, &event->identity))
		return refuse_replay(record, VERDICT_BAD_SIGNATURE);
	event->identity.event_id = unconstify(char *, record->event_id);

	requeue_event_jobs(record->source, record->event_id, subscription);
	transition = event_apply(event, CAUSE_REPLAY, lock_deadline(GetCurrentTimestamp()));
	if (transition == TRANSITION_NONE)
		log_replay(record, NULL);
	update_summary(record, event);
	return (Receipt){OUTCOME_ACCEPTED, VERDICT_AUTHENTIC, &event->identity, transition};
}

PG_FUNCTION_INFO_V1(sphook_replay);

Datum
sphook_replay(PG_FUNCTION_ARGS)
{
	const char *source = required_argument(fcinfo, 0, "source");
	const char *event_id = required_argument(fcinfo, 1, "event_id");
	const char *subscription = string_argument(fcinfo, 2);
	EventRecord record;
	RoleScope scope;
	Receipt receipt;

	/* A misspelt source is reported as such, rather than as a missing event. */
	if (strcmp(source, NOTICE_SOURCE) != 0)
		(void) source_get(source);
	owner_begin(&scope);
	if (!event_store_fetch_committed(source, event_id, &record))
		ereport(ERROR,
				(errcode(ERRCODE_NO_DATA_FOUND),
				 errmsg("event \"%s\" from source \"%s\" is not stored", event_id, source),
				 errhint("See sphook.events. If it was pruned, have the provider resend it.")));
	if (record.body == NULL)
		report_erased(&record);

	receipt = is_notice(&record) ? replay_notice(&record, subscription) :
								   replay_event(&record, subscription);
	owner_end(&scope);
	return receipt_row(fcinfo, &receipt);
}
