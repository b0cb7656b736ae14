/*
 * settlement.c
 *		The one way in which a track applies anything: settle a record, and have its rows follow.
 *
 * All of it runs in one subtransaction, as the table's owner and under a timer, and may be
 * undone and run again.  Only the jobs are made afterwards.
 *
 * Locks: the table, the source's registration lock, the record, and then for each row the locks
 * of follow.c.  A record that changes its key has two rows, which are not taken in any order;
 * a deadlock over those ends in a deferred event.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "jobs/enqueue.h"
#include "jobs/failure_codes.h"
#include "state/apply/settlement.h"
#include "state/record/field.h"
#include "state/record/record_store.h"
#include "state/record/transfer.h"
#include "state/row/key_links.h"
#include "text/compare.h"

/* A race is lost only to a transaction that has done its work, so this is rarely approached. */
#define MAX_TRIES 20

/*
 * Sources share this many advisory locks, so that registering thousands cannot use up the lock
 * table.
 */
#define REGISTRATION_LOCKS 512
#define REGISTRATION_LOCK_CLASS 0x53504B

static LOCKTAG
registration_lock(const char *source)
{
	uint32 hash = hash_bytes((const unsigned char *) source, (int) strlen(source));
	LOCKTAG tag;

	/* The functions pg_advisory_*() use 1 and 2 in the last field. */
	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, REGISTRATION_LOCK_CLASS, hash % REGISTRATION_LOCKS, 3);
	return tag;
}

void
lock_source_for_registration(const char *source)
{
	LOCKTAG tag = registration_lock(source);

	(void) LockAcquire(&tag, ExclusiveLock, false, false);
}

/*
 * Whether a sync that is being registered could miss the event.  It goes through the records
 * that have been committed, and this transaction does not know of it yet.  An event never waits
 * for a registration: a job looks at it again afterwards.
 */
static bool
may_miss_sync(const IncomingEvent *incoming)
{
	LOCKTAG tag = registration_lock(incoming->track->source);

	return LockAcquire(&tag, ShareLock, false, true) == LOCKACQUIRE_NOT_AVAIL ||
		   tracks_of_source(incoming->track->source) != incoming->tracks;
}

bool
keeps_records(const Target *row)
{
	return !row->words.machine->is_line || row->layout->has_sync ||
		   row->track->on_missing == MISSING_HOLD;
}

const Machine *
machine_of_sync(const Track *sync)
{
	return machine_find_for_column(sync->machine, InvalidOid);
}

/* Whether the event may have changed the record's key, or whether the sync sees the record. */
static bool
bears_on_key(const IncomingEvent *incoming)
{
	const Rules *rules = incoming->track->rules;

	foreach_ptr (Extract, extract, incoming->extracts)
		if (rules->key_slot == NO_SLOT || extract->rule->values[rules->key_slot])
			return true;
	return rules->filters_object;
}

/* Takes in the records that the event's aliases name, and takes those off their rows. */
static bool
take_aliases(Settlement *settlement, Record *record)
{
	const IncomingEvent *incoming = &settlement->incoming;
	bool has_taken = false;

	foreach_ptr (Extract, extract, incoming->extracts)
	{
		const char *alias = extract->alias;
		Record *taken = alias ? record_take_alias(record, incoming, alias) : NULL;

		has_taken |= taken != NULL;
		foreach_ptr (const RecordLink, link, (taken ? taken->links : NIL))
		{
			if (link->key && link->target_id == incoming->track->target_id &&
				settlement->row.is_open)
				(void) follow_records(&settlement->following, &settlement->row, link->key, taken,
									  false);
			else if (link->key)
				row_records_unlink(link, taken);
		}
	}
	return has_taken;
}

static bool
has_alias(const IncomingEvent *incoming)
{
	foreach_ptr (Extract, extract, incoming->extracts)
		if (extract->alias)
			return true;
	return false;
}

/* Takes in the summaries that are waiting under the record's new key.  The row stays as it is. */
static bool
take_summaries(const IncomingEvent *incoming, const RecordView *view, const char *key)
{
	const char *id = unidentified_record_id(incoming->track, key);
	const Record *taken;

	if (!may_be_unidentified_record(view, id))
		return true;
	if (!record_save(view->record, NULL, NULL))
		return false;
	if ((taken = record_take_alias(view->record, incoming, id)) != NULL)
		row_records_unlink(linitial(taken->links), taken);
	return true;
}

/*
 * The key that stands if the event that gave it has been erased: the track's own, or else that of
 * another sync which reads the same field.  One field's value is no key for another field's column.
 */
static const char *
known_key(const Record *record, const RecordLink *former, const Track *track)
{
	if (former->key &&
		(former->target_id == track->target_id || former->key_setting == track->rules->key_setting))
		return former->key;
	foreach_ptr (const RecordLink, link, record->links)
		if (link->key && link->target_id == track->target_id &&
			link->key_setting == track->rules->key_setting && strcmp(link->track, track->name) != 0)
			return link->key;
	return NULL;
}

RecordLink *
settle_record(Settlement *settlement, Record *record, RecordLink *former)
{
	const IncomingEvent *incoming = &settlement->incoming;
	const Track *track = incoming->track;
	RecordLink *link = record_find_link(record, track);
	bool is_outdated = link ?
						   link->settings != track->rules->settings || incoming->event_id == NULL :
						   record->parts != NIL;
	bool has_taken = false;

	*former = link ? *link : (RecordLink){0};
	if (incoming->event_id && !record_add_event(record, incoming))
		return NULL;
	if (has_alias(incoming))
	{
		if (!record_save(record, NULL, NULL))
			return NULL;
		has_taken = take_aliases(settlement, record);
	}
	if (is_outdated && track->object)
		record_reconsider(record, track);
	if (is_outdated || has_taken)
		settlement->following.scope = Max(settlement->following.scope, SCOPE_COLUMNS);

	if (link == NULL)
		record->links = lappend(record->links, link = palloc0(sizeof(RecordLink)));
	*link = (RecordLink){track->name, track->target_id, track->rules->settings,
						 link->key,	  link->is_waiting, track->rules->key_setting};
	if (settlement->has_unfit_key)
		link->key = NULL;
	else if (link->key == NULL || is_outdated || (track->object && bears_on_key(incoming)))
	{
		RecordView *view = record_view(record, track, incoming->machine, NIL);

		settlement->is_seen = view->parts != NIL;
		link->key = key_after_transfers(view, record_key(view, known_key(record, former, track)));
		if (link->key && track->object && track->rules->key_slot != NO_SLOT &&
			!strings_equal(link->key, former->key) && !take_summaries(incoming, view, link->key))
			return NULL;
	}
	if (!strings_equal(link->key, former->key))
		record->links = lappend(list_delete_ptr(record->links, link), link);
	return record_save_settled(record, track, incoming->machine) ? link : NULL;
}

static void
forget_after_acceptance(Record *record, const IncomingEvent *incoming)
{
	foreach_ptr (Part, part, record->parts)
		part_forget_events(part, incoming->track, incoming->machine);
}

/* A read that the record has kept must leave the row right, whatever the application has done. */
static bool
is_kept_read(const Record *record, const char *event_id)
{
	const RecordEvent *event = event_id ? record_find_event(record, event_id) : NULL;

	return event && event->read_at;
}

static void
apply_with_records(Settlement *settlement)
{
	const IncomingEvent *incoming = &settlement->incoming;
	const Track *track = incoming->track;
	Following *following = &settlement->following;
	Record *record = settlement->record;
	RecordLink former;
	RecordLink *link;
	bool is_waiting;

	settlement->record = NULL;
	settlement->may_miss_sync = track->object && incoming->event_id && may_miss_sync(incoming);
	for (;; record = NULL)
	{
		CHECK_FOR_INTERRUPTS();
		if (record == NULL)
			record = record_load(track->source, track->records, settlement->record_id);
		if ((link = settle_record(settlement, record, &former)) != NULL)
			break;
	}
	following->record = record;
	settlement->was_waiting = former.is_waiting && strings_equal(former.key, link->key);
	if (incoming->event_id && former.track && former.key == NULL)
		following->newly_named = record;

	/* The job that looks at the event again could not clear a new column in the former row. */
	if (settlement->may_miss_sync && former.key && !strings_equal(former.key, link->key))
		ereport(ERROR, (errcode(ERRCODE_LOCK_NOT_AVAILABLE),
						errmsg("the record changes its key while a sync is being registered")));

	if (former.key && former.target_id != track->target_id)
		row_records_unlink(&former, record);
	else if (former.key && !strings_equal(former.key, link->key))
		(void) follow_records(following, &settlement->row, former.key, record, false);
	following->is_read = is_kept_read(record, incoming->event_id);
	if (following->is_read)
		following->scope = SCOPE_ROW;
	if (link->key)
		settlement->outcome = follow_records(following, &settlement->row, link->key, record, true);

	is_waiting = settlement->outcome && settlement->outcome->is_awaited;
	if (following->has_changed_record || link->is_waiting != is_waiting)
	{
		link->is_waiting = is_waiting;
		forget_after_acceptance(record, incoming);
		(void) record_save_settled(record, track, incoming->machine);
	}
}

static bool
has_conflict(const List *conflicts, const char *event_id)
{
	foreach_ptr (Conflict, conflict, conflicts)
		if (!conflict->is_repeated && strcmp(conflict->event_id, event_id) == 0)
			return true;
	return false;
}

/*
 * On a straight line of states the row tells which events are stale, so a record is kept only
 * for the events that are conflicts.  Those need a condition, or a word outside the machine.
 */
static void
apply_on_line(Settlement *settlement)
{
	const IncomingEvent *incoming = &settlement->incoming;
	const Track *track = incoming->track;
	Following *following = &settlement->following;
	Record *record;
	Part *part;
	ListCell *cell;

	following->is_unstored =
		track->condition == NULL && track->machine == NULL && !settlement->is_replay;
	record = (following->is_unstored ? record_new : record_load)(track->source, track->records,
																 settlement->record_id);
	(void) record_add_event(record, incoming);
	following->record = record;
	settlement->outcome = follow_records(following, &settlement->row, record->id, record, true);
	if (following->is_unstored)
		return;

	part = linitial(record->parts);
	foreach (cell, part->events)
		if (!has_conflict(settlement->outcome->conflicts, ((RecordEvent *) lfirst(cell))->id))
			part->events = foreach_delete_current(part->events, cell);
	if (part->events == NIL && record->revision.number > 0)
		record_delete(record);
	else if (part->events != NIL && !record_save_settled(record, track, incoming->machine))
		call_for_retry();
}

/* The work for target_run().  Only what an earlier attempt has learnt is kept from it. */
static void
apply_record(Target *row, void *arg)
{
	Settlement *settlement = arg;
	Following *following = &settlement->following;

	*following = (Following){.event_id = settlement->incoming.event_id,
							 .is_replay = settlement->is_replay,
							 .scope = SCOPE_CHANGES,
							 .keeps_records = keeps_records(row),
							 .must_lock = following->must_lock,
							 .refused_inserts = following->refused_inserts};
	settlement->outcome = NULL;
	settlement->is_seen = true;
	settlement->incoming.machine = row->words.machine;
	if (following->keeps_records)
		apply_with_records(settlement);
	else if (!settlement->has_unfit_key)
		apply_on_line(settlement);
}

void
enqueue_outcome_jobs(const List *outcomes, const char *event_id)
{
	foreach_ptr (const RowOutcome, outcome, outcomes)
	{
		const Track *track = outcome->row->track;
		bool has_own_source =
			strcmp(track->source, ((RowOutcome *) linitial(outcomes))->row->track->source) == 0;

		if (!outcome->row->found)
			continue;
		enqueue_row_jobs(outcome->row, &outcome->change,
						 event_id && has_own_source ? event_id : outcome->event_id);

		/*
		 * The events that waited for the row have been applied with it, so their jobs can finish.
		 */
		foreach_ptr (RowKey, key, outcome->woken)
			foreach_ptr (KeyLink, link, key->links)
			{
				const RecordView *view = link->view;

				if (view && view->track->on_missing == MISSING_WAIT)
					make_transitions_due(view->track->name, key->key);
			}
	}
}

/* Whether the error came from a key that the key column's type cannot hold. */
static bool
refused_own_key(const Settlement *settlement, const ErrorData *error)
{
	const List *outcomes = settlement->following.outcomes;

	return outcomes && target_refused_key(((RowOutcome *) llast(outcomes))->row, error);
}

ErrorData *
run_settlement(Settlement *settlement, int timeout_ms)
{
	TimestampTz start = timeout_ms > 0 ? GetCurrentTimestamp() : 0;
	ErrorData *error = target_run(&settlement->row, apply_record, settlement, timeout_ms);

	for (int tries = 1; error && tries < MAX_TRIES; tries++)
	{
		long left_ms = timeout_ms -
					   (start ? TimestampDifferenceMilliseconds(start, GetCurrentTimestamp()) : 0);

		if (refused_own_key(settlement, error) && !settlement->has_unfit_key)
			settlement->has_unfit_key = true;
		else if (!is_call_for_retry(error))
			break;
		settlement->following.must_lock = true;
		error = target_run(&settlement->row, apply_record, settlement,
						   start ? (int) Max(left_ms, 1) : 0);
	}
	if (error == NULL)
		enqueue_outcome_jobs(settlement->following.outcomes, settlement->incoming.event_id);
	return error;
}

const char *
describe_settlement_error(const Settlement *settlement, const ErrorData *error, int *sqlerrcode)
{
	const char *code = unpack_sql_state(error->sqlerrcode);
	const char *column = settlement->following.column_being_read;

	*sqlerrcode = ERRCODE_ROW_LOCKED;
	if (settlement->row.table_is_locked)
		return "the row is locked, along with its whole table";
	if (error->sqlerrcode == ERRCODE_QUERY_CANCELED ||
		error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE || is_call_for_retry(error))
		return "the row is locked, or its update is slow";
	*sqlerrcode = error->sqlerrcode;
	if (column == NULL)
		return psprintf("SQLSTATE %s: %s", code, error->message);
	return psprintf("SQLSTATE %s: column \"%s\": %s%s%s", code, column, error->message,
					error->hint ? ". " : "", error->hint ? error->hint : "");
}
