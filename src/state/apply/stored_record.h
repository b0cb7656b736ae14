/*
 * stored_record.h
 *		Applying a record as it is stored, when no event has come.
 */
#ifndef SPHOOK_STORED_RECORD_H
#define SPHOOK_STORED_RECORD_H

#include "state/apply/settlement.h"

typedef struct RecordAttempt
{
	Settlement settlement;
	bool has_failed;
	const char *why_waiting; /* NULL unless it has failed, or the track waits for the row */
	int sqlerrcode;
} RecordAttempt;

/* Settles the record and has its rows follow.  With no_wait, a locked table is a failure. */
extern RecordAttempt *apply_stored_record(const Track *track, const char *record_id, bool no_wait,
										  int timeout_ms);

/* Makes a job that applies the record.  key is that of its row, or NULL if that is not known. */
extern void enqueue_record_job(const Track *track, const char *record_id, const char *key,
							   const char *why_waiting, int sqlerrcode);

/* The rest is in catch_up.c, and runs the jobs that have no event. */

/* Applies the sync's next batch of records, and leaves a job for the rest. */
extern void catch_up_further(const Track *sync);

/* Runs the job of one record.  Returns why it must wait still, or NULL. */
extern const char *retry_record(const Track *track, const char *record_id, int timeout_ms,
								int *sqlerrcode);

#endif
