/*
 * conflict_store.h
 *		The list of conflicts that sphook.conflicts shows.
 */
#ifndef SPHOOK_CONFLICT_STORE_H
#define SPHOOK_CONFLICT_STORE_H

#include "state/row/plan.h"

/*
 * Makes the track's conflicts under this key those of the List, and records a notice for
 * each new one.  Marks the Conflicts that were not listed before with is_new.
 */
extern void store_conflicts(RowKey *key, const Track *track, const List *conflicts);

/* Ends the conflicts of every track under this key. */
extern void clear_conflicts(RowKey *key);

/* Why the event is listed for the column, or NULL if it is not.  column is "" for the state. */
extern const char *listed_reason(const Track *track, const char *key, const char *event_id,
								 const char *column);

#endif
