/*
 * deferred.c
 *		Applying deferred events at a later receipt, where no worker would.
 *
 * A receipt looks at the deferred events of its own keys, and at the latest ones of its source.
 * Those whose rows are still missing are left untouched.  Nothing that goes wrong here affects the
 * receipt, and nothing is begun after the request's deadline.
 *
 * Locks: jobs and rows are taken after the group's own rows, and so all but without waiting.
 */
#include "postgres.h"

#include "catalog/objectaddress.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"

#include "exec/subxact.h"
#include "ipc/clock.h"
#include "ipc/worker_slot.h"
#include "jobs/failure_codes.h"
#include "jobs/queue.h"
#include "receive/deferred.h"
#include "receive/incoming.h"
#include "receive/receive.h"
#include "source/revoked.h"
#include "state/apply/held_keys.h"
#include "store/bulk_table.h"

/* For each track, how many events are looked at. */
#define MAX_CANDIDATES 100

/* How many are tried at one receipt.  Each takes one of the subtransactions that a group leaves. */
#define MAX_TRIES 8

#define ALLOWANCE_MS 250
#define RETRY_LOCK_TIMEOUT "2ms"

/*
 * A busy session does not look at every receipt.  It may look in vain this many times in a row, and
 * after that once in each interval.
 */
#define MAX_VAIN_LOOKS 200
#define LOOK_INTERVAL (50 * USECS_PER_MSEC)

/* Each look in vain moves this on by an interval. */
static MonotonicTime looks_repaid_at = MONOTONIC_PAST;

typedef struct Look
{
	List *tracks;
	List *keys; /* of the group's events */
	TimestampTz started_at;
	TimestampTz deadline;
	int tries_left;
} Look;

/* The launcher keeps a slot across its worker's restarts.  These fields need no lock. */
static bool
has_jobs_worker(void)
{
	for (int i = 0; worker_slots && i < worker_slots->nslots; i++)
		if (worker_slots->slots[i].status.database == MyDatabaseId &&
			worker_slots->slots[i].status.role == WORKER_JOBS)
			return true;
	return false;
}

/* Is 0 once the look must end. */
static int
time_left_ms(const Look *look)
{
	return look->tries_left > 0 ?
			   (int) TimestampDifferenceMilliseconds(GetCurrentTimestamp(), look->deadline) :
			   0;
}

/*
 * The track's jobs from before this request that have one of its keys, or else are among the latest
 * and have not been told to back off.
 */
static List *
candidate_jobs(const Look *look, const Track *track)
{
#define IS_FREE                                                                                    \
	"num_nonnulls(event_id, record_id) > 0 AND created_at < $3 AND (lease IS NULL OR due_at <= $3)"
	static Statement select = {
		"SELECT * FROM ((" SELECT_JOBS "WHERE key = ANY ($2) AND is_transition"
		"  AND (subscription = $1 AND due_at IS NOT NULL) IS TRUE AND " IS_FREE " LIMIT $4)"
		" UNION (" SELECT_JOBS "WHERE subscription = $1 AND is_transition AND due_at <= $3"
		"  AND " IS_FREE " ORDER BY due_at DESC LIMIT $4)) j"
		" ORDER BY key = ANY ($2) IS NOT TRUE, job_id",
		QUEUE_PLAN};

	query_run(&select,
			  ARGS(arg_text(track->name),
				   arg_datum(TEXTARRAYOID, PointerGetDatum(strlist_to_textarray(look->keys))),
				   arg_time(look->started_at), arg_int64(MAX_CANDIDATES)));
	return jobs_from_rows(SPI_tuptable);
}

/* Runs the job, unless someone else has it or has run it since it was read. */
static void
try_job(Look *look, const Job *seen)
{
	static Statement lock = {SELECT_JOBS "WHERE job_id = $1 AND due_at = $2 AND attempts = $3"
										 " AND (shared_until < $4) IS NOT FALSE"
										 " FOR UPDATE SKIP LOCKED",
							 QUEUE_PLAN};
	const Subscription *queue = subscription_find(seen->subscription, true);
	int timeout_ms = time_left_ms(look);
	const char *why_waiting;
	int sqlerrcode = 0;
	int64 lease;
	List *jobs;

	if (queue == NULL || timeout_ms == 0 ||
		event_secret_is_revoked(seen->subject.source, seen->subject.event_id) ||
		!query_run(&lock, ARGS(arg_int64(seen->id), arg_time(seen->due_at),
							   arg_int32(seen->attempts), arg_time(look->started_at))))
		return;
	jobs = jobs_from_rows(SPI_tuptable);
	lease = lease_jobs(jobs, look->deadline, false);
	look->tries_left--;
	why_waiting = retry_transition(seen->subscription, &seen->subject, timeout_ms, &sqlerrcode);
	if (why_waiting)
		fail_job(queue, linitial(lock_leased_jobs(jobs, lease, false)), why_waiting,
				 failure_code(sqlerrcode));
	else
		(void) finish_jobs(jobs, lease);
}

/* Nearly always there is none, and this takes a fraction of the time of candidate_jobs(). */
static bool
has_deferred_events(const Track *track)
{
	static Statement select = {
		"SELECT FROM sphook.job_queue WHERE subscription = $1"
		" AND is_transition AND due_at IS NOT NULL ORDER BY due_at DESC LIMIT 1",
		QUEUE_PLAN};

	return query_run(&select, ARGS(arg_text(track->name))) > 0;
}

static void
try_jobs(Look *look, const Track *track)
{
	List *jobs = candidate_jobs(look, track);
	bool needs_row = track->on_missing == MISSING_WAIT;
	List *keys = NIL;
	ListCell *cell;

	foreach (cell, jobs)
		if (needs_row && ((Job *) lfirst(cell))->subject.key)
			keys = lappend(keys, unconstify(char *, ((Job *) lfirst(cell))->subject.key));

	/* If the table cannot be read, the jobs find out why, and back off. */
	(void) find_existing_keys(track, &keys, Max(time_left_ms(look), 1));
	foreach (cell, jobs)
	{
		const Job *job = lfirst(cell);

		if (!needs_row || job->subject.key == NULL || list_member_ptr(keys, job->subject.key))
			try_job(look, job);
	}
}

/* This is a callback for run_in_subxact(). */
static void
look_at_tracks(void *arg)
{
	Look *look = arg;
	int guc_level = lock_timeout_begin(RETRY_LOCK_TIMEOUT);
	RoleScope scope;
	ListCell *cell;

	owner_begin(&scope);
	foreach (cell, look->tracks)
	{
		const Track *track = lfirst(cell);
		HeldScan scan = {DT_NOBEGIN, MAX_CANDIDATES, look->started_at};

		if (time_left_ms(look) > 0 && has_deferred_events(track))
			try_jobs(look, track);
		if (time_left_ms(look) > 0 && track->on_missing == MISSING_HOLD)
			(void) apply_held_keys(track, &scan, look->tries_left, look->deadline);
		look->tries_left -= (int) scan.applied;
	}
	owner_end(&scope);
	lock_timeout_end(guc_level);
}

void
apply_deferred_events(const RequestGroup *group, const List *items)
{
	Look look = {.started_at = group->started_at, .tries_left = MAX_TRIES};
	TimestampTz deadline;
	MonotonicTime now;
	ErrorData *error;
	ListCell *cell;

	/* A handler or trigger that receives may be at work on the row. */
	if (has_jobs_worker() || InSecurityRestrictedOperation())
		return;
	now = monotonic_now();
	if (looks_repaid_at > now + MAX_VAIN_LOOKS * LOOK_INTERVAL)
		return;

	foreach (cell, items)
	{
		const Event *event = ((Incoming *) lfirst(cell))->event;
		const SourceTracks *tracks = event->arrival->tracks;

		for (int i = 0; tracks && i < tracks->count; i++)
			look.tracks = list_append_unique_ptr(look.tracks, tracks->tracks[i]);
		if (event->key)
			look.keys = lappend(look.keys, unconstify(char *, event->key));
	}
	if (look.tracks == NIL)
		return;
	deadline = lock_deadline(group->started_at);
	look.deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), ALLOWANCE_MS);
	if (deadline != 0)
		look.deadline = Min(look.deadline, deadline);

	error = run_in_subxact(look_at_tracks, &look, 0);
	if (error && is_shard_unreachable(error))
		ReThrowError(error);
	if (error || look.tries_left == MAX_TRIES)
		looks_repaid_at = Max(looks_repaid_at, now) + LOOK_INTERVAL;
}
