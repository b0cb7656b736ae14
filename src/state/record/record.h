/*
 * record.h
 *		What sphook knows of one thing at the provider.
 *
 * A record has parts, and each part has the few events that may still matter: the latest
 * ones, and any that a read could yet bring back or that carry a field which later ones
 * lack.  A record refers to stored events.  Of their content it holds only ids, states,
 * versions and amounts.
 *
 * All of a source's syncs of one object share its records.  Where they differ over an
 * event, the event has a "mark" for the sync, and is forgotten only when no sync needs it.
 */
#ifndef SPHOOK_RECORD_H
#define SPHOOK_RECORD_H

#include "state/record/order.h"
#include "state/track/extract.h"
#include "store/revised_row.h"

/* A part collects many events only if nothing orders them.  Beyond this, some are dropped. */
#define MAX_PART_EVENTS 32

/* The values are stored. */
typedef enum MarkKind
{
	MARK_HIDDEN = 1,	   /* the track does not see the event, because of its filter or the mode */
	MARK_UNASKED = 2,	   /* the track's condition has not accepted the event */
	MARK_WORDLESS = 3,	   /* the track has no word for the event's state */
	MARK_NEEDS_OBJECT = 4, /* see Extract.needs_object */
	MARK_CUT = 5,		   /* these two are for a Gap in one slot */
	MARK_ABSENT = 6,
	MARK_KEY = 7 /* the slot is another track's key, and the detail is a hash of its value */
} MarkKind;

typedef struct EventMark
{
	const char *track;
	MarkKind kind;
	const char *slot; /* these are a Gap's name and detail, and otherwise NULL */
	const char *detail;
} EventMark;

/* The bits of RecordEvent.flags, which are stored.  Each is a field of Extract or of its rule. */
#define EVENT_IS_UNTIMED 0x01
#define EVENT_IS_COUNT 0x02
#define EVENT_HOLDS_OBJECT 0x04
#define EVENT_IS_BARE_READ 0x08
#define EVENT_IS_TESTED 0x10
#define EVENT_COUNTS_PENDING 0x20
#define EVENT_REFUNDS_ALL 0x40
#define EVENT_IS_UNDER_ALIAS 0x80

/* A "summary" is an event of which only the state and the version have been kept. */
#define EVENT_IS_SUMMARY 0x100

/* Begins the id of a record or a part that has only summaries, and whose own id is not known. */
#define UNKNOWN_ID "\t"

typedef struct RecordEvent
{
	const char *id;
	const char *type;
	const char *state; /* in its part's machine */
	Numeric version;
	Numeric read_at; /* NULL unless it is a read */
	uint32 shape;	 /* of its rule */
	int flags;
	List *marks;
	Numeric created;
	const char *currency;
	Numeric amounts[NAMOUNTS];
	const char *alias; /* of a refund or of an attempt's total of refunds: whose money went back */

	bool is_incoming; /* this is the event that is being applied; not stored */
} RecordEvent;

typedef struct Part
{
	const char *kind;
	const char *id; /* "" if it has none */
	List *events;	/* in the order of their arrival */
} Part;

/* What some of a payment's captures, refunds and disputes add up to. */
typedef struct Movements
{
	Numeric captured;
	Numeric refunded;
	Numeric disputed;
	int64 captures; /* that succeeded */
	int64 failed_captures;
	int64 full_refunds;
	int64 open_disputes;
	int64 lost_disputes;
	int64 won_disputes;
	Numeric attempted; /* by the captures that have not succeeded */
	Numeric won;
	Numeric reversed;
	Numeric given_back; /* by the reversals of disputes */
	int64 reversals;
	int64 dispute_reversals;
} Movements;

/* What some of a payment's single refunds mean for one running total of refunds. */
typedef struct RefundTally
{
	Numeric version; /* these three are those of the total's event */
	const char *alias;
	bool is_read;

	Numeric counted; /* if it has an alias, by the refunds that it may include */
	Numeric failed;	 /* by those that were created before it, and failed after it */
	int64 failures;
} RefundTally;

/* The key under which one track last filed the record. */
typedef struct RecordLink
{
	const char *track;
	int64 target_id;
	uint32 settings;	/* the Rules.settings with which the record was last applied */
	const char *key;	/* NULL if the record names no row */
	bool is_waiting;	/* the row was missing */
	uint32 key_setting; /* the Rules.key_setting that gave the key */
} RecordLink;

typedef struct Record
{
	const char *source;
	const char *object;
	const char *id;
	const char *account;
	List *parts;
	List *links; /* in the order in which they got their keys */

	/* If set, the id is only another name for that record, and there are no parts. */
	const char *merged_into;

	/* So that a record stays small, its older parts are in sphook.older_part. */
	int64 nolder;
	Movements older;
	const char *older_currency; /* of all those that have one */
	List *older_tallies;		/* their RefundTally for each running total in the newer parts */
	Numeric last_failure; /* in seconds; a total that is later includes no older failed refund */

	/* These are not stored. */
	Revision revision;
	List *bodies;		 /* for event_body.c */
	bool has_older_news; /* the incoming event's part is one of the older ones */
} Record;

/* The machine of a kind of part.  "own" is that of the track's object or column. */
extern const Machine *part_machine(const PartKind *kind, const Machine *own);

extern EventPosition position_of_event(const Track *track, const Machine *machine,
									   const RecordEvent *event);

extern bool event_has_mark(const RecordEvent *event, const Track *track, MarkKind kind);
extern void event_remove_mark(RecordEvent *event, const Track *track, MarkKind kind);

/* Replaces the track's marks on the event with those that the extract calls for. */
extern void event_set_marks(RecordEvent *event, const Track *track, const Extract *extract);

/* Makes the record's entry for an event, with no marks. */
extern RecordEvent *event_from_extract(const Track *track, const char *event_id,
									   const Extract *extract);

extern Part *record_find_part(const Record *record, const char *kind, const char *id);
extern RecordEvent *part_find_event(const Part *part, const char *event_id);

/* The event's entry in the first part that has it, or NULL. */
extern RecordEvent *record_find_event(const Record *record, const char *event_id);

/* Returns the track's link, or NULL. */
extern RecordLink *record_find_link(const Record *record, const Track *track);

/*
 * Drops those of the part's events that can never matter again, whatever arrives later.
 * Any of the object's tracks will serve.
 */
extern void part_forget_events(Part *part, const Track *track, const Machine *own);

#endif
