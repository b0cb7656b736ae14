/*
 * transfer.c
 *		The transfers that have moved a key's records to another key, as from one user to another.
 *
 * A transfer names only keys, and may arrive before the records that it moves.  So it is kept
 * in a record of its own, whose id is "transfer:" and the key that it leaves.  Each destination is
 * the id of a part of the kind "transfer".  A record's key is then the one that its own events
 * name, after every later transfer.
 */
#include "postgres.h"

#include "compat.h"
#include "state/record/field.h"
#include "state/record/record_store.h"
#include "state/record/transfer.h"
#include "state/track/object.h"

#define TRANSFER_PART "transfer"
#define TRANSFER_PREFIX "transfer:"

bool
has_transfers(const Track *track)
{
	return track->object && track->rules->key_slot != NO_SLOT &&
		   find_part_kind(track->rules, TRANSFER_PART);
}

const char *
transferred_key(const char *record_id)
{
	size_t length = strlen(TRANSFER_PREFIX);

	return strncmp(record_id, TRANSFER_PREFIX, length) == 0 ? record_id + length : NULL;
}

List *
transfers_from(const Track *track, const Machine *machine, const char *key)
{
	Record *record =
		record_load(track->source, track->records, psprintf(TRANSFER_PREFIX "%s", key));
	List *parts = record_view(record, track, machine, NIL)->parts;
	List *transfers = NIL;

	foreach_ptr (PartView, part, parts)
		if (strcmp(part->kind->name, TRANSFER_PART) == 0)
			transfers = list_concat(transfers, part->latest);
	return transfers;
}

/* Each step takes a later transfer than the one before, so the loop ends. */
const char *
key_after_transfers(RecordView *view, const char *key)
{
	const Claim *since;

	if (key == NULL || !has_transfers(view->track) || transferred_key(view->record->id))
		return key;
	for (since = &field_value(view, view->track->rules->key_slot)->claim; since;)
	{
		List *transfers = transfers_from(view->track, view->words.machine, key);
		const Claim *next = NULL;

		foreach_ptr (const Claim, transfer, transfers)
			if (decimal_compare(transfer->position.version, since->position.version) > 0 &&
				(next == NULL || claim_is_later(next, transfer)))
				next = transfer;
		since = next;
		if (next)
			key = next->part->part->id;
	}
	return key;
}
