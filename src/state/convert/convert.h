/*
 * convert.h
 *		What the conversions of src/state/convert have in common.
 *
 * Only the update script calls this code, through functions that sql/state/convert.sql creates and
 * drops again.  It writes only records and keys: no row of the application, and no job.
 */
#ifndef SPHOOK_CONVERT_H
#define SPHOOK_CONVERT_H

#include "state/row/row_records.h"

/*
 * Sets the Target's track and words, and opens it unless its table is missing or unusable.  Returns
 * false if the track has lost its object, or its enum, and so can keep no records.
 */
extern bool conversion_begin(Target *row, const char *name);

/* The key as the key column's type spells it, or as it is if that type cannot be asked. */
extern const char *converted_key(const Target *opened, const char *key);

/* Makes the key list the record, which the row shows if an earlier release remembered the row. */
extern void link_converted_record(RowKey *key, const Target *row, Record *record);

#endif
