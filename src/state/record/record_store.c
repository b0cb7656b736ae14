/*
 * record_store.c
 *		Loading and saving records and their older parts.
 *
 * The formats below are those of the column "content", which every later release must read.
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

#define RECORD_CONTENT 3
#define RECORD_ACCOUNT 4
#define PART_CONTENT 5

#define key_of(record)                                                                             \
	arg_text((record)->source), arg_text((record)->object), arg_text((record)->id)

static const PackedMember mark_format[] = {
	{NAME_MEMBER(EventMark, track)},
	{INTEGER_MEMBER(EventMark, kind)},
	{STRING_MEMBER(EventMark, slot)},
	{STRING_MEMBER(EventMark, detail)},
	{PACKED_END},
};

static const PackedMember event_format[] = {
	{NAME_MEMBER(RecordEvent, id)},
	{STRING_MEMBER(RecordEvent, type)},
	{STRING_MEMBER(RecordEvent, state)},
	{NUMBER_MEMBER(RecordEvent, version)},
	{INTEGER_MEMBER(RecordEvent, shape)},
	{INTEGER_MEMBER(RecordEvent, flags)},
	{NUMBER_MEMBER(RecordEvent, read_at)},
	{LIST_MEMBER(RecordEvent, marks, EventMark, mark_format)},
	{NUMBER_MEMBER(RecordEvent, created)},
	{STRING_MEMBER(RecordEvent, currency)},
	{NUMBER_MEMBER(RecordEvent, amounts[AMOUNT_TOTAL])},
	{NUMBER_MEMBER(RecordEvent, amounts[AMOUNT_CAPTURED])},
	{NUMBER_MEMBER(RecordEvent, amounts[AMOUNT_REFUNDED])},
	{NUMBER_MEMBER(RecordEvent, amounts[AMOUNT_DISPUTED])},
	{NUMBER_MEMBER(RecordEvent, amounts[AMOUNT_RELEASED])},
	{STRING_MEMBER(RecordEvent, alias)},
	{PACKED_END},
};

static const PackedMember part_format[] = {
	{NAME_MEMBER(Part, kind)},
	{NAME_MEMBER(Part, id)},
	{LIST_MEMBER(Part, events, RecordEvent, event_format)},
	{PACKED_END},
};

static const PackedMember link_format[] = {
	{NAME_MEMBER(RecordLink, track)},
	{INTEGER_MEMBER(RecordLink, target_id)},
	{INTEGER_MEMBER(RecordLink, settings)},
	{STRING_MEMBER(RecordLink, key)},
	{INTEGER_MEMBER(RecordLink, is_waiting)},
	{INTEGER_MEMBER(RecordLink, key_setting)},
	{PACKED_END},
};

static const PackedMember movements_format[] = {
	{NUMBER_MEMBER(Movements, captured)},
	{NUMBER_MEMBER(Movements, refunded)},
	{NUMBER_MEMBER(Movements, disputed)},
	{INTEGER_MEMBER(Movements, captures)},
	{INTEGER_MEMBER(Movements, failed_captures)},
	{INTEGER_MEMBER(Movements, full_refunds)},
	{INTEGER_MEMBER(Movements, open_disputes)},
	{INTEGER_MEMBER(Movements, lost_disputes)},
	{INTEGER_MEMBER(Movements, won_disputes)},
	{NUMBER_MEMBER(Movements, attempted)},
	{NUMBER_MEMBER(Movements, won)},
	{NUMBER_MEMBER(Movements, reversed)},
	{NUMBER_MEMBER(Movements, given_back)},
	{INTEGER_MEMBER(Movements, reversals)},
	{INTEGER_MEMBER(Movements, dispute_reversals)},
	{PACKED_END},
};

static const PackedMember tally_format[] = {
	{NUMBER_MEMBER(RefundTally, version)},
	{STRING_MEMBER(RefundTally, alias)},
	{INTEGER_MEMBER(RefundTally, is_read)},
	{NUMBER_MEMBER(RefundTally, counted)},
	{NUMBER_MEMBER(RefundTally, failed)},
	{INTEGER_MEMBER(RefundTally, failures)},
	{PACKED_END},
};

static const PackedMember record_format[] = {
	{LIST_MEMBER(Record, parts, Part, part_format)},
	{LIST_MEMBER(Record, links, RecordLink, link_format)},
	{STRING_MEMBER(Record, merged_into)},
	{INTEGER_MEMBER(Record, nolder)},
	{STRUCT_MEMBER(Record, older, movements_format)},
	{LIST_MEMBER(Record, older_tallies, RefundTally, tally_format)},
	{NUMBER_MEMBER(Record, last_failure)},
	{STRING_MEMBER(Record, older_currency)},
	{PACKED_END},
};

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

	if (row == NULL)
		return record;
	record->account = string_of_arg(row[RECORD_ACCOUNT]);
	unpack(record_format, row[RECORD_CONTENT], record);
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
	return revised_save(&records, &record->revision,
						ARGS(key_of(record), pack(record_format, record), arg_text(record->account),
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
										pack(part_format, part)));
}

/* Returns the part that a row of sphook.older_part holds, and deletes the row if asked to. */
static Part *
part_of_row(const Arg *row, bool takes)
{
	Part *part = palloc0(sizeof(Part));

	unpack(part_format, row[PART_CONTENT], part);
	if (takes)
		(void) own_table_delete(&older_parts, row, PART_CONTENT);
	return part;
}

Part *
older_part_take(const Record *record, const char *kind, const char *id)
{
	const Arg *row =
		own_table_fetch(&older_parts, ARGS(key_of(record), arg_text(kind), arg_text(id)));

	return row ? part_of_row(row, true) : NULL;
}

List *
older_parts_load(const Record *record, bool takes)
{
	static OwnTable of_record = {"older_part", PART_KEY ", content", RECORD_KEY};
	List *parts = own_table_fetch_all(&of_record, ARGS(key_of(record)));
	ListCell *cell;

	foreach (cell, parts)
		lfirst(cell) = part_of_row(lfirst(cell), takes);
	return parts;
}
