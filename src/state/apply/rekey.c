/*
 * rekey.c
 *		Filing records under the keys that transfers have given them.
 *
 * A transfer and a record that arrive at once both write their key's row of sphook.row_store,
 * so one waits for the other.  Each looks for the other afterwards.
 */
#include "postgres.h"

#include "compat.h"
#include "state/apply/rekey.h"
#include "state/apply/stored_record.h"
#include "state/record/field.h"
#include "state/record/record_store.h"
#include "state/record/transfer.h"
#include "text/compare.h"

/* The most keys that one transfer's successors are followed through. */
#define MAX_KEYS 100

/* The key, and every key that transfers lead to from it.  A record may have passed through. */
static List *
keys_reached(const Track *track, const Machine *machine, const char *key)
{
	List *keys = list_make1(pstrdup(key));

	for (int i = 0; i < list_length(keys) && i < MAX_KEYS; i++)
		foreach_ptr (const Claim, transfer, transfers_from(track, machine, list_nth(keys, i)))
			keys = append_distinct(keys, pstrdup(transfer->part->part->id));
	return keys;
}

/* Appends the ids of the records that the track has filed under the key. */
static List *
append_records(List *ids, const Track *track, const char *key)
{
	static OwnTable others = {"other_record", "record_id", "target_id, key, track"};
	const RowKey *filed = row_key_load(track->target_id, key);
	List *rows = filed->nothers == 0 ?
					 NIL :
					 own_table_fetch_all(&others, ARGS(arg_int64(track->target_id), arg_text(key),
													   arg_text(track->name)));

	foreach_ptr (const KeyLink, link, filed->links)
		if (strcmp(link->track, track->name) == 0)
			ids = lappend(ids, pstrdup(link->record_id));
	foreach_ptr (const Arg, row, rows)
		ids = lappend(ids, string_of_arg(*row));
	return ids;
}

/*
 * Files the record under the key that it now has, and looks again in case that key was just left.
 */
static void
move_record(const Settlement *cause, const char *record_id, int timeout_ms)
{
	const Track *track = cause->row.track;

	for (int moves = 0; moves < MAX_KEYS; moves++)
	{
		Record *record = record_load(track->source, track->records, record_id);
		RecordView *view = record_view(record, track, cause->incoming.machine, NIL);
		const RecordLink *link = record_find_link(record, track);
		const char *key = link ? key_after_transfers(view, record_key(view, link->key)) : NULL;
		const RecordAttempt *attempt;

		if (link == NULL || link->key == NULL || strings_equal(key, link->key))
			return;
		attempt = apply_stored_record(track, record_id, cause->row.no_wait, timeout_ms);
		if (attempt->why_waiting)
			enqueue_record_job(track, record_id, key, attempt->why_waiting, attempt->sqlerrcode);
		if (attempt->has_failed)
			return;
	}
}

void
follow_transfers(const Settlement *settlement, int timeout_ms)
{
	const Track *track = settlement->row.track;
	const char *key = transferred_key(settlement->record_id);
	List *ids = NIL;

	if (!has_transfers(track))
		return;
	if (key == NULL)
		move_record(settlement, settlement->record_id, timeout_ms);
	else
		foreach_ptr (const char, reached, keys_reached(track, settlement->incoming.machine, key))
			ids = append_records(ids, track, reached);
	foreach_ptr (const char, id, ids)
		move_record(settlement, id, timeout_ms);
}
