/*
 * row_key.c
 *		Loading and saving the rows of sphook.row_store.
 *
 * The formats below are those of the column "content", which every later release must read.
 * sql/ reads a key's links by their positions, and changes its nothers and others_money so.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "state/row/row_key.h"

static RevisedTable keys = {{"row_store", "key, target_id, content, waiting_since, revision",
							 "key, target_id", .is_fetched_first = true}};

#define KEY_CONTENT 2
#define KEY_WAITING_SINCE 3

static const PackedMember link_format[] = {
	{NAME_MEMBER(KeyLink, track)},
	{NAME_MEMBER(KeyLink, record_id)},
	{INTEGER_MEMBER(KeyLink, is_shown)},
	{STRING_MEMBER(KeyLink, sums)},
	{PACKED_END},
};

static const PackedMember decision_format[] = {
	{NAME_MEMBER(EventDecision, track)},		  {NAME_MEMBER(EventDecision, event_id)},
	{INTEGER_MEMBER(EventDecision, is_accepted)}, {INTEGER_MEMBER(EventDecision, is_refused)},
	{INTEGER_MEMBER(EventDecision, is_resolved)}, {STRING_MEMBER(EventDecision, refused_column)},
	{STRING_MEMBER(EventDecision, forced_state)}, {PACKED_END},
};

const PackedMember money_format[] = {
	{NAME_MEMBER(RowMoney, track)},
	{STRING_MEMBER(RowMoney, currency)},
	{NUMBER_MEMBER(RowMoney, sums[AMOUNT_CAPTURED])},
	{NUMBER_MEMBER(RowMoney, sums[AMOUNT_REFUNDED])},
	{NUMBER_MEMBER(RowMoney, sums[AMOUNT_DISPUTED])},
	{INTEGER_MEMBER(RowMoney, holders)},
	{NUMBER_MEMBER(RowMoney, held_captured)},
	{NUMBER_MEMBER(RowMoney, held_refunded)},
	{PACKED_END},
};

static const PackedMember key_format[] = {
	{LIST_MEMBER(RowKey, links, KeyLink, link_format)},
	{INTEGER_MEMBER(RowKey, given.stamp)},
	{STRING_MEMBER(RowKey, given.word)},
	{STRING_MEMBER(RowKey, given.state)},
	{STRING_MEMBER(RowKey, given.seen)},
	{STRING_MEMBER(RowKey, given.original)},
	{INTEGER_MEMBER(RowKey, has_conflicts)},
	{INTEGER_MEMBER(RowKey, is_accepted)},
	{LIST_MEMBER(RowKey, decisions, EventDecision, decision_format)},
	{STRING_MEMBER(RowKey, left_track)},
	{STRING_MEMBER(RowKey, left_event)},
	{INTEGER_MEMBER(RowKey, nothers)},
	{LIST_MEMBER(RowKey, others_money, RowMoney, money_format)},
	{INTEGER_MEMBER(RowKey, given.was_unexpected)},
	{INTEGER_MEMBER(RowKey, given.was_ahead)},
	{PACKED_END},
};

RowKey *
row_key_new(int64 target_id, const char *text)
{
	RowKey *key = palloc(sizeof(RowKey));

	*key = (RowKey){target_id, text};
	return key;
}

RowKey *
row_key_load(int64 target_id, const char *text)
{
	RowKey *key = row_key_new(target_id, text);
	const Arg *row =
		revised_fetch(&keys, ARGS(arg_text(text), arg_int64(target_id)), &key->revision);

	if (row == NULL)
		return key;
	if (!row[KEY_WAITING_SINCE].isnull)
		key->waiting_since = DatumGetTimestampTz(row[KEY_WAITING_SINCE].value);
	unpack(key_format, row[KEY_CONTENT], key);
	return key;
}

bool
row_key_save(RowKey *key)
{
	Arg waiting_since = {TIMESTAMPTZOID, TimestampTzGetDatum(key->waiting_since),
						 key->waiting_since == 0};

	return revised_save(&keys, &key->revision,
						ARGS(arg_text(key->key), arg_int64(key->target_id), pack(key_format, key),
							 waiting_since, arg_null(INT8OID)));
}

void
row_key_delete(const RowKey *key)
{
	(void) own_table_delete(&keys.table, ARGS(arg_text(key->key), arg_int64(key->target_id)));
}

EventDecision *
row_key_decide(RowKey *key, const Track *track, const char *event_id)
{
	EventDecision *decision = find_decision(key->decisions, track, event_id);

	key->must_save = true;
	if (decision)
		return decision;
	decision = palloc(sizeof(EventDecision));
	*decision = (EventDecision){track->name, event_id};
	key->decisions = lappend(key->decisions, decision);
	return decision;
}
