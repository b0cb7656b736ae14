/*
 * rules.h
 *		How a track reads events: an object's definition, with a sync's arguments.
 *
 * docs/objects.md describes the definitions.  A plain track is the simple case: one
 * rule, and no columns.  Everything that can be wrong with a definition is found when
 * it is compiled, and Rules never change afterwards.
 */
#ifndef SPHOOK_RULES_H
#define SPHOOK_RULES_H

#include "state/track/value.h"
#include "state/track/version.h"

/* With the key and the state, a row's columns fit one bit each in a uint64. */
#define MAX_COPIED_COLUMNS 60

/* The most event type patterns that one list in a definition can have. */
#define MAX_RULE_PATTERNS 100

#define PAYMENT_MACHINE "common-payment"
#define MOVEMENT_MACHINE "common-movement"

/* The name of the kind of part that is the object itself. */
#define OWN_PART ""

/* What a kind of part means to a payment.  Those from ROLE_CAPTURE on move money. */
typedef enum PartRole
{
	ROLE_OWN,
	ROLE_CHECKOUT,
	ROLE_OTHER, /* an attempt, or a kind that a user has named */
	ROLE_CAPTURE,
	ROLE_REFUND,
	ROLE_DISPUTE,
	ROLE_REVERSAL,		  /* money that the provider took back, with or without a dispute */
	ROLE_DISPUTE_REVERSAL /* gives back the money of a lost dispute, which it does not name */
} PartRole;

typedef struct PartKind
{
	const char *name;
	PartRole role;
	const char *machine; /* NULL for the object's */
	Jsonb *state_map;	 /* from that machine's states to the object's; may be NULL */
} PartKind;

/* The amounts of an event or of a payment.  A capture, refund or dispute has only the first. */
typedef enum Amount
{
	AMOUNT_TOTAL,
	AMOUNT_CAPTURED,
	AMOUNT_REFUNDED,
	AMOUNT_DISPUTED,
	AMOUNT_RELEASED /* never captured, though the provider counts it among the refunds */
} Amount;

#define NAMOUNTS (AMOUNT_RELEASED + 1)

/* How many of those a payment shows. */
#define NSUMS (AMOUNT_DISPUTED + 1)

/* A further sum, for the key "sums" only: what was refunded, released or reversed. */
#define SUM_RETURNED NSUMS
#define SUM_NAMES "total", "captured", "refunded", "disputed", "returned"

/* A set of an object's fields, by position, in which one bit stands for the object itself. */
typedef uint64 FieldSet;

#define WHOLE_OBJECT (UINT64CONST(1) << 63)

/* A field's ValueSources in one rule, unbound. */
typedef struct Field
{
	const char *name;
	List *sources;
} Field;

/* How to read the events of some types.  Each List that is not described holds ValueSources. */
typedef struct Rule
{
	List *event_types; /* patterns */
	bool takes_reads;
	BoundFilter filter;
	List *also; /* further Rules, all of which apply */
	int each;	/* the path of an array, to each of whose elements the rule applies */

	List *record_id;
	List *alias;
	const PartKind *kind;
	List *part_id;

	List *word;		   /* the key "state_path": the provider's word for the state */
	const char *state; /* the state of every such event, if there is no word */
	Jsonb *state_map;  /* from the provider's words to states or JSON null; may be NULL */
	int version_path;
	List *created;

	List *amounts[NAMOUNTS];
	List *currency;
	bool counts_pending;
	bool refunds_all;

	const char *object_text; /* the key "object_path" */
	int object_path;
	List *fields;  /* Fields */
	List **values; /* for each of Rules.slots; NIL if these events do not carry it */
	List *watches; /* for gaps.c: where these events may lack a slot's value */

	/*
	 * What these events carry.  A record stores the shape, which is a hash of the
	 * fields' names and of whether reads have them, because their positions change with the
	 * definition.
	 */
	uint32 shape;
	FieldSet carried;
	FieldSet outside_reads; /* those fields that a fetched object cannot have */

	bool has_content; /* false if the event says no more than which object has changed */
	bool may_raise;	  /* reading an id, a key, a state or an amount can raise an error */
} Rule;

/* Where a slot's value comes from, if not from one event. */
typedef enum SlotKind
{
	SLOT_VALUE,
	SLOT_MONEY,		/* money.total and the like, which cover all of a row's payments */
	SLOT_CURRENCY,	/* money.currency */
	SLOT_RECORD_SUM /* a field under the key "sums", which covers one record */
} SlotKind;

/* A value that a sync needs of its records. */
typedef struct Slot
{
	const char *column; /* that it is copied into or compared with, or NULL */
	const char *field;	/* for the option "expect" */
	SlotKind kind;
	Amount amount; /* these two are for the kinds that are amounts */
	ValueForm form;
} Slot;

#define NO_SLOT (-1)

/* An entry of the key "untrusted". */
typedef struct Untrusted
{
	const char *text;
	int path;
	const char *field; /* that is withheld; NULL if the whole event is left out */
	const char *hint;
} Untrusted;

/* The first of Rules.paths is the whole body. */
#define BODY_PATH 0

typedef struct Rules
{
	PathSet paths;
	List *rules;	 /* the first that matches an event applies */
	List *all_rules; /* those, and the rules under their "also" */
	List *except_types;
	List *tie_order;
	List *kinds; /* PartKinds, of which the first is the object's own */

	/* The rest is set only for a sync.  First comes what the object's definition gives. */
	bool is_sync;
	const char *machine;
	VersionUnit version_unit;
	List *prefer; /* for each rank, best first, a List of states' names */
	List *field_names;
	bool is_payment;
	MoneyFormat money;
	List *currency; /* unbound; NIL for the member "currency" of the object */
	Jsonb *sums;
	List *untrusted;	 /* only those that the sync's filter does not name */
	int account_path;	 /* the first untrusted path that leaves out whole events, or NO_PATH */
	const char *read_as; /* the object whose reads this one takes; NULL for its own */
	const BodyPath *read_path; /* where a fetched object goes; NULL if none can */
	BoundFilter read_filter;
	int api_version_path;
	List *maps; /* the names of the members whose keys come and go */

	BoundFilter filter;
	bool filters_object; /* the filter has a path inside the object */
	List *slots;		 /* the copied columns, then the expected ones, then the next two */
	int ncopied;
	int nexpected;
	int key_slot;	 /* NO_SLOT if the key is the record's id */
	int object_slot; /* the whole object */
	List *children;	 /* ChildRules, whose lists are the last slots */

	/* A hash of the sync's columns, filter and options. */
	uint32 settings;
	uint32 key_setting; /* of the option "key" alone */
} Rules;

static inline const Slot *
slot_at(const Rules *rules, int slot)
{
	return list_nth(rules->slots, slot);
}

static inline bool
copies_values(const Rules *rules)
{
	return rules->ncopied > 0 || rules->children != NIL;
}

#endif
