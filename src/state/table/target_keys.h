/*
 * target_keys.h
 *		Whether rows of the application's table exist.  The first two are work for target_run().
 */
#ifndef SPHOOK_TARGET_KEYS_H
#define SPHOOK_TARGET_KEYS_H

#include "state/table/target.h"

/* Those of a List of keys that some row has, in their order, by one statement. */
extern List *target_existing_keys(Target *target, const List *keys);

/*
 * Whether a row has this result of target_identity().  Calls for one layout may share the
 * Statement, which starts zeroed, and whose plan the caller frees.
 */
extern bool target_has_identity(Target *target, const char *identity, Statement *select);

/* Runs target_select_key().  Returns false if the key does not fit, or the table is unusable. */
extern bool target_takes_key(Target *target, const char *key, int timeout_ms);

#endif
