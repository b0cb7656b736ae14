/*
 * key_links.c
 *		Filing a record under a key, and taking it away again.
 *
 * A key lists only its best few records of each object.  The others are rows of
 * sphook.other_record, in the order of their standing, and the key keeps what their money
 * adds up to.  So the work for an event does not grow with the number of a row's records.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "compat.h"
#include "state/row/key_links.h"
#include "state/row/row_money.h"
#include "state/row/standing.h"

#define MAX_LISTED_RECORDS 8

#define OTHER_KEY "target_id, key, track, record_id"

static OwnTable others = {"other_record", OTHER_KEY ", money, object, rank, created, version",
						  OTHER_KEY};

#define OTHER_MONEY 4

static void
put_other(RowKey *key, KeyLink *link)
{
	Standing standing = standing_of(link->view);
	RowMoney money = money_as_other(key, link->view);

	own_table_insert(&others,
					 ARGS(arg_int64(key->target_id), arg_text(key->key), arg_text(link->track),
						  arg_text(link->record_id), pack(money_format, &money),
						  arg_text(link->view->record->object), arg_int32(standing.rank),
						  arg_datum(NUMERICOID, NumericGetDatum(standing.created)),
						  arg_datum(NUMERICOID, NumericGetDatum(standing.version))));
	count_as_other(key, &money, 1);
	key->links = list_delete_ptr(key->links, link);
}

/* Removes a record from the key's others, if it is there. */
static void
take_other(RowKey *key, const char *track, const char *record_id)
{
	const Arg *row = own_table_fetch(&others, ARGS(arg_int64(key->target_id), arg_text(key->key),
												   arg_text(track), arg_text(record_id)));
	RowMoney money = {0};

	if (row == NULL)
		return;
	unpack(money_format, row[OTHER_MONEY], &money);
	count_as_other(key, &money, -1);
	(void) own_table_delete(&others, row, OTHER_MONEY);
}

static KeyLink *
add_link(RowKey *key, const char *track, const char *record_id)
{
	KeyLink *link = palloc(sizeof(KeyLink));

	*link = (KeyLink){track, record_id};
	key->links = lappend(key->links, link);
	return link;
}

/*
 * Lists the best of the key's others, if that stands higher than the given link, which may be NULL.
 */
static bool
promote_other(RowKey *key, const char *object, const KeyLink *worst)
{
	static Statement select = {
		"SELECT track, record_id, rank, created, version FROM sphook.other_record"
		" WHERE target_id = $1 AND key = $2 AND object = $3"
		" ORDER BY rank DESC, created DESC, version DESC, record_id DESC LIMIT 1",
		.generic = true, .index_order = true};
	const char *track = NULL;
	Standing best = {0};
	RoleScope scope;

	owner_begin(&scope);
	if (query_read_latest(&select,
						  ARGS(arg_int64(key->target_id), arg_text(key->key), arg_text(object))))
	{
		track = result_string(SPI_tuptable, 0, 0);
		best = (Standing){DatumGetInt32(result_value(SPI_tuptable, 0, 2)),
						  DatumGetNumericCopy(result_value(SPI_tuptable, 0, 3)),
						  DatumGetNumericCopy(result_value(SPI_tuptable, 0, 4)),
						  result_string(SPI_tuptable, 0, 1)};
	}
	owner_end(&scope);
	if (track == NULL || (worst && !stands_higher(best, standing_of(worst->view))))
		return false;
	take_other(key, track, best.id);
	(void) add_link(key, track, best.id);
	return true;
}

/*
 * Returns the link of the object that stands lowest, and sets *count to their number.  A few that
 * have refused events are left out of both, since only a listed record has its conflicts listed.
 */
static KeyLink *
worst_link(const RowKey *key, const char *object, int *count)
{
	KeyLink *worst = NULL;
	int spared = 0;

	*count = 0;
	foreach_ptr (KeyLink, link, key->links)
	{
		if (!is_of_object(link, object) || (link->view->refused && spared++ < MAX_LISTED_RECORDS))
			continue;
		(*count)++;
		if (worst == NULL || stands_higher(standing_of(worst->view), standing_of(link->view)))
			worst = link;
	}
	return worst;
}

/*
 * Moves records between the key's list and its others, until the list has the object's best.
 * It had those before one link changed, so the others matter only if that one is now the worst.
 */
static void
balance(RowRecords *records, RowKey *key, const char *object, const KeyLink *changed)
{
	for (;;)
	{
		int count;
		KeyLink *worst;

		view_links(records, key);
		worst = worst_link(key, object, &count);
		if (count > MAX_LISTED_RECORDS)
		{
			put_other(key, worst);
			return;
		}
		if (key->nothers == 0 || (count == MAX_LISTED_RECORDS && worst != changed) ||
			!promote_other(key, object, count == MAX_LISTED_RECORDS ? worst : NULL))
			return;
	}
}

static KeyLink *
find_link(const RowKey *key, const char *track, const char *record_id)
{
	foreach_ptr (KeyLink, link, key->links)
		if (strcmp(link->track, track) == 0 && strcmp(link->record_id, record_id) == 0)
			return link;
	return NULL;
}

bool
row_records_link(RowRecords *records, RowKey *key, const Track *track, Record *record,
				 bool names_key)
{
	bool has_many = key->nothers > 0 || list_length(key->links) >= MAX_LISTED_RECORDS;
	KeyLink *link = find_link(key, track->name, record->id);

	if (has_many && !row_key_save(key))
		call_for_retry();
	if (link == NULL && key->nothers > 0)
		take_other(key, track->name, record->id);

	key->must_save = true;
	if (!names_key)
		key->links = list_delete_ptr(key->links, link);
	else if (link == NULL)
		link = add_link(key, track->name, record->id);
	if (names_key && link->view == NULL)
		link->view =
			memcpy(palloc(sizeof(RecordView)), &(RecordView){record, track}, sizeof(RecordView));
	if (has_many)
		balance(records, key, track->records, link);
	return link && link->is_shown && !list_member_ptr(key->links, link);
}

void
row_records_unlink(const RecordLink *link, const Record *record)
{
	RowKey *key = row_key_load(link->target_id, link->key);

	if (key->revision.number == 0)
		return;
	if (!row_key_save(key))
		call_for_retry();
	take_other(key, link->track, record->id);
	key->links = list_delete_ptr(key->links, find_link(key, link->track, record->id));
	(void) row_key_save(key);
}
