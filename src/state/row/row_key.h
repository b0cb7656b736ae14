/*
 * row_key.h
 *		Which records name one key of an application's table, and what they last gave its row.
 *
 * A row of sphook.row_store exists whether or not the application's row does, so a record
 * that waits for its row costs nothing until the key is written.
 *
 * As for own_table.h, callers need neither SPI nor the owner's role.
 */
#ifndef SPHOOK_ROW_KEY_H
#define SPHOOK_ROW_KEY_H

#include "state/record/packed.h"
#include "state/record/view.h"

/* A record that names the key, and is among the best few that do. */
typedef struct KeyLink
{
	const char *track;
	const char *record_id;
	bool is_shown;	  /* the row has been given this record's values */
	const char *sums; /* what it was then given for each column of money, as " column:value " */

	RecordView *view; /* not stored */
} KeyLink;

/* What the records last gave a row. */
typedef struct Given
{
	int64 stamp; /* a row may have several keys, and the greatest stamp counts */

	/*
	 * The last word on which the row and its records agreed, and the state that it meant.  A state
	 * with no word was given by events that have left no record.
	 */
	const char *word;
	const char *state;

	const char *seen;	  /* the records' state, whether or not the row took it */
	const char *original; /* the word that the row had before */
	bool was_unexpected;  /* the row did not meet the option "expect" */
	bool was_ahead;		  /* the row is past its records' state for a reason that they contradict */
} Given;

/* The money of some payments of one track and currency, in the provider's unit. */
typedef struct RowMoney
{
	const char *track;
	const char *currency;
	Numeric sums[NSUMS]; /* the total is not summed */

	/* Of the payments that hold money. */
	int64 holders;
	Numeric held_captured;
	Numeric held_refunded;
	bool has_foreign; /* some are in another currency; not stored */
} RowMoney;

typedef struct RowKey
{
	int64 target_id;
	const char *key;
	List *links;
	List *decisions; /* EventDecisions */
	Given given;
	bool has_conflicts;		   /* there may be rows in sphook.conflict_store */
	bool is_accepted;		   /* sphook_resolve() came after the last event */
	TimestampTz waiting_since; /* 0 unless the row is missing and awaited */

	/* The event that took the last record away, if the row could not give up its state. */
	const char *left_track;
	const char *left_event;

	/* Any further records are in sphook.other_record, and only their money is here. */
	int64 nothers;
	List *others_money;

	/* These are not stored. */
	Revision revision;
	bool must_save;
} RowKey;

/* A key that no record names, and that has not been looked for. */
extern RowKey *row_key_new(int64 target_id, const char *text);

/* Reads the latest committed version, without a lock. */
extern RowKey *row_key_load(int64 target_id, const char *text);

/* Saves and locks it.  Returns false if another transaction has written it since it was loaded. */
extern bool row_key_save(RowKey *key);

extern void row_key_delete(const RowKey *key);

/* Returns the decision about an event, adding an empty one if there is none. */
extern EventDecision *row_key_decide(RowKey *key, const Track *track, const char *event_id);

/* A RowMoney as it is stored. */
extern const PackedMember money_format[];

#endif
