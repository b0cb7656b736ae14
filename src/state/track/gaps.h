/*
 * gaps.h
 *		Noticing that an event does not tell the whole of a value.
 */
#ifndef SPHOOK_GAPS_H
#define SPHOOK_GAPS_H

#include "state/track/extract.h"

/* What an event lacks of one slot. */
typedef struct Gap
{
	const char *name; /* see gap_name() */
	bool is_cut;	  /* the provider has cut a list short; otherwise the path is absent */

	/* For a cut list, a hash of its elements' ids.  Otherwise the API version, if it is known. */
	const char *detail;
} Gap;

/* Records outlive a sync's list of columns, so they know a slot by its name. */
static inline const char *
gap_name(const Slot *slot)
{
	return slot->column ? slot->column : "";
}

/* Prepares for finding the gaps of a slot, whose bound sources have their whole paths in "from". */
extern void watch_slot(Rules *rules, int slot, bool may_be_cut);

/* Returns the event's Gaps, at most one for each slot.  Never raises. */
extern List *find_gaps(const Rules *rules, const Extract *extract);

typedef enum Presence
{
	PATH_PRESENT,
	PATH_ABSENT, /* here, from a map too */
	PATH_UNTOLD	 /* the event does not carry the slot, or has a null or an empty list on the way */
} Presence;

/* For health, which looks at any object's paths.  This reads the body again if it has no value. */
extern Presence path_presence(const Rules *rules, const Extract *extract, int slot);

/* Hashes the slot's value, unconverted.  NULL if it has none.  Never raises. */
extern const char *hash_of_value(const Extract *extract, int slot);

/* The event's API version, or NULL if it is not known. */
extern const char *api_version_of(const Rules *rules, const Extract *extract);

/* The number of elements of an array, or of the array "data" in an object.  0 for anything else. */
extern int length_of_list(Slice json);

#endif
