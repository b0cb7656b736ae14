/*
 * revoked_events.c
 *		Keeping events that a revoked secret signed from the row that they were waiting for.
 *
 * Revoking a secret holds its events' jobs.  But an event that waits for its row is in its record
 * too, and any honest event that finds the row would apply it.  The same goes for an event whose
 * record has no key yet.  So it is then refused, as by a condition, and is listed as a conflict.
 *
 * Such an event can be the incoming one only if an operator has released its job.  follow.c then
 * withdraws the refusal.
 */
#include "postgres.h"

#include "compat.h"
#include "jobs/enqueue.h"
#include "source/revoked.h"
#include "state/row/revoked_events.h"

static bool
refuse_if_revoked(RowKey *key, const Claim *claim)
{
	const Track *track = claim->view->track;
	const char *event_id = claim->event->id;
	EventDecision *decision;

	if (claim->event->is_incoming || !event_secret_is_revoked(track->source, event_id))
		return false;
	decision = row_key_decide(key, track, event_id);
	if (decision->is_refused)
		return false; /* it speaks of several parts */
	decision->is_refused = true;

	/* The event may have no job for an operator to release.  This one is held when it is taken. */
	(void) enqueue_transition(track->name, &(JobSubject){track->source, event_id, key->key},
							  end_of_waiting(track), NULL, 0);
	return true;
}

static bool
refuse_under_key(RowKey *key, const Record *newly_named)
{
	bool has_refused = false;

	foreach_ptr (KeyLink, link, key->links)
	{
		const RecordView *view = link->view;

		if (view == NULL || (key->waiting_since == 0 && view->record != newly_named))
			continue;
		foreach_ptr (PartView, part, view->parts)
			foreach_ptr (Claim, claim, part->claims)
				has_refused |= refuse_if_revoked(key, claim);
	}
	return has_refused;
}

bool
refuse_revoked_events(const RowRecords *records, const Record *newly_named)
{
	bool has_refused = false;

	foreach_ptr (RowKey, key, records->keys)
		has_refused |= refuse_under_key(key, newly_named);
	return has_refused;
}
