/*
 * record_store.c
 *		Loading and saving records and their older parts.
 *
 * The column "content" is a stored format, which every later release must read.  It is
 * made of the arrays of packed.h, whose elements are the fields of record.h:
 *
 *	record		[[part...], [link...], merged_into, nolder, movements, [tally...],
 *				 last_failure]
 *	part		[kind, id, [event...]]
 *	event		[id, type, state, version, shape, flags, read_at, [mark...], created,
 *				 currency, total, captured, refunded, disputed, released, alias]
 *	mark		[track, kind, slot, detail]
 *	link		[track, target_id, settings, key, is_waiting, key_setting]
 *	movements	[captured, refunded, disputed, captures, failed_captures, full_refunds,
 *				 open_disputes, lost_disputes, won_disputes, attempted, won, reversed,
 *				 given_back, reversals, dispute_reversals]
 *	tally		[version, alias, is_read, counted, failed, failures]
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/timestamp.h"

#include "state/record/packed.h"
#include "state/record/record_store.h"

/* Merging follows the provider's ids, and a cycle among those must not hang a receipt. */
#define MAX_MERGES 8

#define RECORD_KEY "source, object, id"
#define PART_KEY RECORD_KEY ", kind, part_id"

static RevisedTable records = {
	{"record_store", RECORD_KEY ", content, account, state, event_id, updated_at, revision",
	 RECORD_KEY, .is_fetched_first = true}};
static OwnTable older_parts = {"older_part", PART_KEY ", content", PART_KEY};
static OwnTable of_record = {"older_part", PART_KEY ", content", RECORD_KEY};

#define RECORD_CONTENT 3
#define RECORD_ACCOUNT 4
#define PART_CONTENT 5

#define key_of(record)                                                                             \
	arg_text((record)->source), arg_text((record)->object), arg_text((record)->id)

static JsonbValue
pack_mark(const void *element)
{
	const EventMark *mark = element;

	return PACK(pack_string(mark->track), pack_integer(mark->kind), pack_string(mark->slot),
				pack_string(mark->detail));
}

static void *
unpack_mark(Unpacker *array)
{
	EventMark *mark = palloc(sizeof(EventMark));

	mark->track = unpack_name(array);
	mark->kind = (MarkKind) unpack_integer(array);
	mark->slot = unpack_string(array);
	mark->detail = unpack_string(array);
	return mark;
}

static JsonbValue
pack_event(const void *element)
{
	const RecordEvent *event = element;
	const Numeric *amounts = event->amounts;

	return PACK(pack_string(event->id), pack_string(event->type), pack_string(event->state),
				pack_number(event->version), pack_integer(event->shape), pack_integer(event->flags),
				pack_number(event->read_at), pack_list(event->marks, pack_mark),
				pack_number(event->created), pack_string(event->currency),
				pack_number(amounts[AMOUNT_TOTAL]), pack_number(amounts[AMOUNT_CAPTURED]),
				pack_number(amounts[AMOUNT_REFUNDED]), pack_number(amounts[AMOUNT_DISPUTED]),
				pack_number(amounts[AMOUNT_RELEASED]), pack_string(event->alias));
}

static void *
unpack_event(Unpacker *array)
{
	RecordEvent *event = palloc0(sizeof(RecordEvent));

	event->id = unpack_name(array);
	event->type = unpack_string(array);
	event->state = unpack_string(array);
	event->version = unpack_number(array);
	event->shape = (uint32) unpack_integer(array);
	event->flags = (int) unpack_integer(array);
	event->read_at = unpack_number(array);
	event->marks = unpack_list(array, unpack_mark);
	event->created = unpack_number(array);
	event->currency = unpack_string(array);
	for (int i = 0; i < NAMOUNTS; i++)
		event->amounts[i] = unpack_number(array);
	event->alias = unpack_string(array);
	return event;
}

static JsonbValue
pack_part(const void *element)
{
	const Part *part = element;

	return PACK(pack_string(part->kind), pack_string(part->id),
				pack_list(part->events, pack_event));
}

static void *
unpack_part(Unpacker *array)
{
	Part *part = palloc(sizeof(Part));

	part->kind = unpack_name(array);
	part->id = unpack_name(array);
	part->events = unpack_list(array, unpack_event);
	return part;
}

static JsonbValue
pack_link(const void *element)
{
	const RecordLink *link = element;

	return PACK(pack_string(link->track), pack_integer(link->target_id),
				pack_integer(link->settings), pack_string(link->key),
				pack_integer(link->is_waiting), pack_integer(link->key_setting));
}

static void *
unpack_link(Unpacker *array)
{
	RecordLink *link = palloc(sizeof(RecordLink));

	link->track = unpack_name(array);
	link->target_id = unpack_integer(array);
	link->settings = (uint32) unpack_integer(array);
	link->key = unpack_string(array);
	link->is_waiting = unpack_integer(array) != 0;
	link->key_setting = (uint32) unpack_integer(array);
	return link;
}

static JsonbValue
pack_movements(const Movements *sums)
{
	return PACK(pack_number(sums->captured), pack_number(sums->refunded),
				pack_number(sums->disputed), pack_integer(sums->captures),
				pack_integer(sums->failed_captures), pack_integer(sums->full_refunds),
				pack_integer(sums->open_disputes), pack_integer(sums->lost_disputes),
				pack_integer(sums->won_disputes), pack_number(sums->attempted),
				pack_number(sums->won), pack_number(sums->reversed), pack_number(sums->given_back),
				pack_integer(sums->reversals), pack_integer(sums->dispute_reversals));
}

static void
unpack_movements(Unpacker array, Movements *sums)
{
	sums->captured = unpack_number(&array);
	sums->refunded = unpack_number(&array);
	sums->disputed = unpack_number(&array);
	sums->captures = unpack_integer(&array);
	sums->failed_captures = unpack_integer(&array);
	sums->full_refunds = unpack_integer(&array);
	sums->open_disputes = unpack_integer(&array);
	sums->lost_disputes = unpack_integer(&array);
	sums->won_disputes = unpack_integer(&array);
	sums->attempted = unpack_number(&array);
	sums->won = unpack_number(&array);
	sums->reversed = unpack_number(&array);
	sums->given_back = unpack_number(&array);
	sums->reversals = unpack_integer(&array);
	sums->dispute_reversals = unpack_integer(&array);
}

static JsonbValue
pack_tally(const void *element)
{
	const RefundTally *tally = element;

	return PACK(pack_number(tally->version), pack_string(tally->alias),
				pack_integer(tally->is_read), pack_number(tally->counted),
				pack_number(tally->failed), pack_integer(tally->failures));
}

static void *
unpack_tally(Unpacker *array)
{
	RefundTally *tally = palloc(sizeof(RefundTally));

	tally->version = unpack_number(array);
	tally->alias = unpack_string(array);
	tally->is_read = unpack_integer(array) != 0;
	tally->counted = unpack_number(array);
	tally->failed = unpack_number(array);
	tally->failures = unpack_integer(array);
	return tally;
}

Record *
record_new(const char *source, const char *object, const char *id)
{
	Record *record = palloc(sizeof(Record));

	*record = (Record){source, object, id};
	return record;
}

static Record *
load_one(const char *source, const char *object, const char *id)
{
	Record *record = record_new(source, object, id);
	const Arg *row = revised_fetch(&records, ARGS(key_of(record)), &record->revision);
	Unpacker content;

	if (row == NULL)
		return record;
	record->account = string_of_arg(row[RECORD_ACCOUNT]);
	content = unpack_arg(row[RECORD_CONTENT]);
	record->parts = unpack_list(&content, unpack_part);
	record->links = unpack_list(&content, unpack_link);
	record->merged_into = unpack_string(&content);
	record->nolder = unpack_integer(&content);
	if (record->nolder == 0)
		return record;
	unpack_movements(unpack_array(&content), &record->older);
	record->older_tallies = unpack_list(&content, unpack_tally);
	record->last_failure = unpack_number(&content);
	return record;
}

Record *
record_load(const char *source, const char *object, const char *id)
{
	Record *record = load_one(source, object, id);

	for (int i = 0; record->merged_into && i < MAX_MERGES; i++)
		record = load_one(source, object, record->merged_into);
	return record;
}

bool
record_save(Record *record, const char *state, const char *event_id)
{
	JsonbValue content =
		PACK(pack_list(record->parts, pack_part), pack_list(record->links, pack_link),
			 pack_string(record->merged_into), pack_integer(record->nolder),
			 record->nolder > 0 ? pack_movements(&record->older) : pack_string(NULL),
			 pack_list(record->older_tallies, pack_tally), pack_number(record->last_failure));

	return revised_save(&records, &record->revision,
						ARGS(key_of(record), packed_arg(content), arg_text(record->account),
							 arg_text(state), arg_text(event_id), arg_time(GetCurrentTimestamp()),
							 arg_null(INT8OID)));
}

void
record_delete(const Record *record)
{
	(void) own_table_delete(&records.table, ARGS(key_of(record)));
}

void
older_part_insert(const Record *record, const Part *part)
{
	own_table_insert(&older_parts, ARGS(key_of(record), arg_text(part->kind), arg_text(part->id),
										packed_arg(pack_part(part))));
}

static Part *
take_row(const Arg *row)
{
	Unpacker content = unpack_arg(row[PART_CONTENT]);

	(void) own_table_delete(&older_parts, row, PART_CONTENT);
	return unpack_part(&content);
}

Part *
older_part_take(const Record *record, const char *kind, const char *id)
{
	const Arg *row =
		own_table_fetch(&older_parts, ARGS(key_of(record), arg_text(kind), arg_text(id)));

	return row ? take_row(row) : NULL;
}

List *
older_parts_take(const Record *record)
{
	List *parts = own_table_fetch_all(&of_record, ARGS(key_of(record)));
	ListCell *cell;

	foreach (cell, parts)
		lfirst(cell) = take_row(lfirst(cell));
	return parts;
}

List *
older_parts_read(const Record *record)
{
	List *parts = own_table_fetch_all(&of_record, ARGS(key_of(record)));
	ListCell *cell;

	foreach (cell, parts)
	{
		Unpacker content = unpack_arg(((Arg *) lfirst(cell))[PART_CONTENT]);

		lfirst(cell) = unpack_part(&content);
	}
	return parts;
}
