/*
 * probe.h
 *		Reading and locking an application's row through an index, without SQL.
 */
#ifndef SPHOOK_PROBE_H
#define SPHOOK_PROBE_H

#include "storage/itemptr.h"

#include "state/table/table.h"
#include "store/row_lookup.h"

typedef enum ProbeResult
{
	PROBE_FOUND,
	PROBE_NOT_FOUND,
	PROBE_DECLINED /* SQL could give another result, or would wait: run SQL instead */
} ProbeResult;

/* One version of a row.  Another transaction's update never has the same xmin. */
typedef struct RowVersion
{
	ItemPointerData tid;
	TransactionId xmin;
	RowHint hint;
} RowVersion;

/* Converts the key, if it is of a type that can be probed and certainly valid.  Never raises. */
extern bool probe_parse_key(Layout *layout, const char *text, Arg *key);

/*
 * Does what the table's owner's "SELECT ... WHERE key = $1 [FOR NO KEY UPDATE]"
 * would, and stores copies of the layout's columns in values and the version
 * that it read.  The table must be locked already.  Runs none of the application's
 * code, and never waits.
 */
extern ProbeResult probe_row(Layout *layout, Oid owner, Arg key, bool lock, Arg *values,
							 RowVersion *version);

/*
 * After probe_row() has found a row: whether an UPDATE of that row, if it succeeds,
 * is certain to store the values that it sets.
 */
extern bool probe_trusts_update(const Layout *layout);

/*
 * Locks the version of a row that probe_row() has read in this statement.  False
 * if it is no longer the latest, or another transaction holds it.  Never waits.
 */
extern bool probe_lock_version(const Layout *layout, RowVersion version);

/* Notes where the row is, now that the caller has updated that version. */
extern void probe_note_update(const Layout *layout, RowVersion version);

#endif
