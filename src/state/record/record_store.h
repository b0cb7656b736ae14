/*
 * record_store.h
 *		Loading and saving records and their older parts.
 *
 * As for own_table.h, callers need neither SPI nor the owner's role.
 */
#ifndef SPHOOK_RECORD_STORE_H
#define SPHOOK_RECORD_STORE_H

#include "state/record/record.h"

/* A record that has no parts, and has not been looked for. */
extern Record *record_new(const char *source, const char *object, const char *id);

/*
 * Reads the latest committed version of a record, without a lock.  A record that is not
 * stored has no parts.  If the id is another name for a record, that record is returned.
 */
extern Record *record_load(const char *source, const char *object, const char *id);

/*
 * Saves and locks the record, with the state and event that sphook.records is to show.
 * Returns false if another transaction has written it since it was loaded.
 */
extern bool record_save(Record *record, const char *state, const char *event_id);

/* The rest is for a record that record_save() has locked, or that will be undone if it fails. */
extern void record_delete(const Record *record);

extern void older_part_insert(const Record *record, const Part *part);

/* Removes an older part from its table, and returns it, or NULL if there is none. */
extern Part *older_part_take(const Record *record, const char *kind, const char *id);

/* Returns all the older parts, and with "takes" removes them from their table. */
extern List *older_parts_load(const Record *record, bool takes);

#endif
