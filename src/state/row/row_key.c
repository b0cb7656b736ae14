/*
 * row_key.c
 *		Loading and saving the rows of sphook.row_store.
 *
 * The column "content" is a stored format, which every later release must read.  It is
 * made of the arrays of packed.h, whose elements are the fields of row_key.h:
 *
 *	key			[[link...], stamp, word, state, seen, original, has_conflicts, is_accepted,
 *				 [decision...], left_track, left_event, nothers, [money...], was_unexpected,
 *				 was_ahead]
 *	link		[track, record_id, is_shown, sums]
 *	decision	[track, event_id, is_accepted, is_refused, is_resolved, refused_column,
 *				 forced_state]
 *	money		[track, currency, captured, refunded, disputed, holders, held_captured,
 *				 held_refunded]
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "state/row/row_key.h"

static RevisedTable keys = {{"row_store", "key, target_id, content, waiting_since, revision",
							 "key, target_id", .is_fetched_first = true}};

#define KEY_CONTENT 2
#define KEY_WAITING_SINCE 3

static JsonbValue
pack_link(const void *element)
{
	const KeyLink *link = element;

	return PACK(pack_string(link->track), pack_string(link->record_id),
				pack_integer(link->is_shown), pack_string(link->sums));
}

static void *
unpack_link(Unpacker *array)
{
	KeyLink *link = palloc0(sizeof(KeyLink));

	link->track = unpack_name(array);
	link->record_id = unpack_name(array);
	link->is_shown = unpack_integer(array) != 0;
	link->sums = unpack_string(array);
	return link;
}

static JsonbValue
pack_decision(const void *element)
{
	const EventDecision *decision = element;

	return PACK(pack_string(decision->track), pack_string(decision->event_id),
				pack_integer(decision->is_accepted), pack_integer(decision->is_refused),
				pack_integer(decision->is_resolved), pack_string(decision->refused_column),
				pack_string(decision->forced_state));
}

static void *
unpack_decision(Unpacker *array)
{
	EventDecision *decision = palloc(sizeof(EventDecision));

	decision->track = unpack_name(array);
	decision->event_id = unpack_name(array);
	decision->is_accepted = unpack_integer(array) != 0;
	decision->is_refused = unpack_integer(array) != 0;
	decision->is_resolved = unpack_integer(array) != 0;
	decision->refused_column = unpack_string(array);
	decision->forced_state = unpack_string(array);
	return decision;
}

JsonbValue
pack_money(const void *element)
{
	const RowMoney *money = element;

	return PACK(pack_string(money->track), pack_string(money->currency),
				pack_number(money->sums[AMOUNT_CAPTURED]),
				pack_number(money->sums[AMOUNT_REFUNDED]),
				pack_number(money->sums[AMOUNT_DISPUTED]), pack_integer(money->holders),
				pack_number(money->held_captured), pack_number(money->held_refunded));
}

void *
unpack_money(Unpacker *array)
{
	RowMoney *money = palloc0(sizeof(RowMoney));

	money->track = unpack_name(array);
	money->currency = unpack_string(array);
	for (int i = AMOUNT_CAPTURED; i < NSUMS; i++)
		money->sums[i] = unpack_number(array);
	money->holders = unpack_integer(array);
	money->held_captured = unpack_number(array);
	money->held_refunded = unpack_number(array);
	return money;
}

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
	Unpacker content;

	if (row == NULL)
		return key;
	if (!row[KEY_WAITING_SINCE].isnull)
		key->waiting_since = DatumGetTimestampTz(row[KEY_WAITING_SINCE].value);
	content = unpack_arg(row[KEY_CONTENT]);
	key->links = unpack_list(&content, unpack_link);
	key->given.stamp = unpack_integer(&content);
	key->given.word = unpack_string(&content);
	key->given.state = unpack_string(&content);
	key->given.seen = unpack_string(&content);
	key->given.original = unpack_string(&content);
	key->has_conflicts = unpack_integer(&content) != 0;
	key->is_accepted = unpack_integer(&content) != 0;
	key->decisions = unpack_list(&content, unpack_decision);
	key->left_track = unpack_string(&content);
	key->left_event = unpack_string(&content);
	key->nothers = unpack_integer(&content);
	key->others_money = unpack_list(&content, unpack_money);
	key->given.was_unexpected = unpack_integer(&content) != 0;
	key->given.was_ahead = unpack_integer(&content) != 0;
	return key;
}

bool
row_key_save(RowKey *key)
{
	const Given *given = &key->given;
	Arg waiting_since = {TIMESTAMPTZOID, TimestampTzGetDatum(key->waiting_since),
						 key->waiting_since == 0};
	JsonbValue content =
		PACK(pack_list(key->links, pack_link), pack_integer(given->stamp), pack_string(given->word),
			 pack_string(given->state), pack_string(given->seen), pack_string(given->original),
			 pack_integer(key->has_conflicts), pack_integer(key->is_accepted),
			 pack_list(key->decisions, pack_decision), pack_string(key->left_track),
			 pack_string(key->left_event), pack_integer(key->nothers),
			 pack_list(key->others_money, pack_money), pack_integer(given->was_unexpected),
			 pack_integer(given->was_ahead));

	return revised_save(&keys, &key->revision,
						ARGS(arg_text(key->key), arg_int64(key->target_id), packed_arg(content),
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
