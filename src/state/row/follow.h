/*
 * follow.h
 *		Making a row follow its records: working it out, and writing it.
 *
 * All of this is work for target_run().  It may call for a retry, after which the caller
 * starts again with must_lock set.
 */
#ifndef SPHOOK_FOLLOW_H
#define SPHOOK_FOLLOW_H

#include "state/row/row_jobs.h"
#include "state/row/plan.h"

/* What became of one row. */
typedef struct RowOutcome
{
	Target *row; /* as it is now; it may not have been found */
	RowChange change;
	bool has_news;		  /* the incoming event is among its record's latest */
	bool is_awaited;	  /* the row is missing, and the records would be applied if it came */
	List *conflicts;	  /* of the Target's track */
	bool has_lost_values; /* the condition refused the incoming event, which had values to copy */
	const char *event_id; /* that gives the records their state; may be NULL */
	List *woken;		  /* the RowKeys whose records were waiting for this row */
} RowOutcome;

/* One attempt to bring rows up to date.  The caller sets the first group of fields. */
typedef struct Following
{
	Record *record;			   /* that has been settled, or NULL */
	const char *event_id;	   /* the incoming event, or NULL */
	const Record *newly_named; /* the same record, if it named no row before that event */
	bool is_replay;
	bool is_read; /* that event is a read, which the record has kept */
	PlanScope scope;
	bool keeps_records; /* false for a plain track on a straight line, whose row says all */
	bool is_unstored;	/* nor can that track have any, so none are looked for */
	bool must_lock;		/* lock the row before working it out */

	/* The EventDecisions of a condition that refused an insert, which an earlier attempt undid. */
	List *refused_inserts;

	List *outcomes; /* the RowOutcome of each row that was worked on */
	bool has_changed_record;
	const char *column_being_read;
} Following;

/*
 * Makes the key in "text" name the record, or no longer name it, and brings its row up to date.
 * With no record, only does the latter.  The Target must be open, and is copied.
 */
extern RowOutcome *follow_records(Following *following, const Target *opened, const char *text,
								  Record *record, bool names_key);

#endif
