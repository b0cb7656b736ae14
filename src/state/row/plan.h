/*
 * plan.h
 *		What one track would write to a row.
 *
 * A plan says what one track would write to a row, and which of its events disagree with
 * the row.  Making one changes nothing, so the same plan serves for applying an event, for
 * checking a conflict, and for explaining a row.
 */
#ifndef SPHOOK_STATE_PLAN_H
#define SPHOOK_STATE_PLAN_H

#include "state/row/row_records.h"

#define REFUSED_DETAIL "the condition is false"

/* How much of the row a plan may write, beyond what has just changed in the records. */
typedef enum PlanScope
{
	SCOPE_STANDING, /* nothing: the plan only lists the conflicts of the row as it stands */
	SCOPE_CHANGES,
	SCOPE_COLUMNS, /* also every column that differs */
	SCOPE_ROW,	   /* also the state, where the machine allows */
	SCOPE_REPAIR   /* also the state, wherever it is */
} PlanScope;

/* A disagreement between an event and the row. */
typedef struct Conflict
{
	const char *event_id;
	const char *column; /* NULL if it is about the state */
	const char *word;	/* for the event's state; may be NULL */
	const char *reason;
	bool is_read;
	bool is_new;			 /* it was not listed before */
	bool is_repeated;		 /* an earlier event has the same conflict, so it is not listed */
	bool is_incoming;		 /* it is that of the event that is being applied */
	bool is_of_record;		 /* any of the record's events may have brought it about */
	const Record *unsettled; /* if a fetch could end it, the record to fetch */
} Conflict;

typedef struct RowPlan
{
	/* Set by the caller.  The row may be missing, and the plan is then one for inserting it. */
	Target *row;
	RowRecords *records;
	PlanScope scope;
	bool has_lost_record;			/* the row was showing a record of the track that has left it */
	bool is_replay;					/* of the incoming event */
	bool has_news;					/* one of the row's records has just changed */
	const char **column_being_read; /* names the column while its value may raise an error */

	/* What to write. */
	ColumnSet columns;
	Arg *values; /* for each of the layout's columns, as it will be */
	const char *word;
	int from;
	int to;
	Given given;
	List *children;	  /* ChildPlans */
	const char *sums; /* for KeyLink.sums; NULL if they are to stay as they are */

	const Claim *state;	   /* the track's claim that gives the records their state, or NULL */
	bool is_blocked;	   /* by the option "expect" */
	bool was_shown;		   /* the row was already showing that claim's record */
	bool keeps_lost_state; /* no record names the row, and it cannot give up its state */
	const Claim **givers;  /* for each column that is written, the event that gives it, or NULL */
	List *conflicts;
} RowPlan;

/* Fills in the plan.  Raises an error if a value does not fit its column. */
extern void plan_row(RowPlan *plan);

#endif
