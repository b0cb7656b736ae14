/*
 * subjects.c
 *		Whom an event is about, for sphook_forget().
 *
 * Most of a source's events belong to no object that sphook knows, so ids are recognised by the
 * names of their members, in any letter case and with or without underscores.  An id that merely
 * occurs in a body, as in a description or an amount, does not count.
 */
#include "postgres.h"

#include "cache/config_cache.h"
#include "compat.h"
#include "state/record/subjects.h"
#include "store/own_table.h"
#include "text/json_scan.h"

/* Members that lie deeper than this are not looked at. */
#define MAX_DEPTH 32

/* The event's own object lies no deeper than in payload.payment.entity. */
#define MAX_OBJECT_DEPTH 4

/* Members whose value is a customer's id. */
static const char *const customer_ids[] = {
	"customer",			"customerid", "customercode",	   "payerid",
	"shopperreference", "appuserid",  "originalappuserid", NULL};

/* Arrays of customers' ids in RevenueCat's "event". */
static const char *const customer_lists[] = {"aliases", "transferredfrom", "transferredto", NULL};

/* Members that hold a customer, and that hold the event's own object. */
static const char *const customers[] = {"customer", "payer", "subscriber", NULL};
static const char *const objects[] = {"object", "data", "resource", "entity", NULL};

/* Only what follows a name's last dot counts, as in Adyen's "recurring.shopperReference". */
static bool
name_is(Slice name, const char *word)
{
	size_t start = name.len;

	if (name.data == NULL)
		return false;
	while (start > 0 && name.data[start - 1] != '.')
		start--;
	for (size_t i = start; i < name.len; i++)
		if (name.data[i] != '_' &&
			(*word == '\0' || (char) pg_ascii_tolower(name.data[i]) != *word++))
			return false;
	return *word == '\0';
}

static bool
name_is_among(Slice name, const char *const *words)
{
	for (; *words; words++)
		if (name_is(name, *words))
			return true;
	return false;
}

/* names[1] to names[depth] lead to a scalar.  An array's element has an absent name. */
static bool
is_subject(const Slice *names, int depth)
{
	if (names[depth].data == NULL)
		return depth == 3 && name_is(names[1], "event") && name_is_among(names[2], customer_lists);
	if (name_is_among(names[depth], customer_ids))
		return true;

	/* Adyen names an item's own object, and the payment that it modifies, in these. */
	if (depth == 1 && (name_is(names[1], "pspreference") || name_is(names[1], "originalreference")))
		return true;
	if (!name_is(names[depth], "id"))
		return false;
	if (depth == 1 || name_is_among(names[depth - 1], customers))
		return true;
	for (int i = 1; i < depth; i++)
		if (names[i].data == NULL)
			return false;
	return (depth <= MAX_OBJECT_DEPTH && name_is_among(names[depth - 1], objects)) ||
		   (depth == 3 && name_is(names[1], "content"));
}

/* The string or number that starts here, in valid JSON. */
static Slice
token_at(const char *start, const char *end)
{
	const char *c = start + 1;

	if (*start != '"')
	{
		while (c < end && strchr("0123456789.eE+-", *c))
			c++;
		return (Slice){start, c - start};
	}
	while (*c != '"')
		c += *c == '\\' ? 2 : 1;
	return (Slice){start, c + 1 - start};
}

static List *
add_id(List *ids, const char *id)
{
	return id && id[0] ? lappend(ids, unconstify(char *, id)) : ids;
}

List *
add_body_subjects(List *ids, Slice body)
{
	const char *end = body.data + body.len;
	Slice names[MAX_DEPTH + 1] = {0};
	Slice token = NO_SLICE;
	bool is_value = false;
	int64 depth = 0;

	if (!json_is_valid(body))
		return ids;
	for (const char *c = body.data; c < end; c++)
	{
		if (*c == '"' || *c == '-' || isdigit((unsigned char) *c))
		{
			token = token_at(c, end);
			c += token.len - 1;
			if (is_value && is_subject(names, (int) depth))
				ids = add_id(ids, key_from_json(token));
		}
		else if ((*c == '{' || *c == '[') && ++depth <= MAX_DEPTH)
			names[depth] = NO_SLICE;
		else if (*c == '}' || *c == ']')
			depth--;
		else if (*c == ':' && depth <= MAX_DEPTH)
			names[depth] = json_scalar(token);

		/* In an object, a comma follows a member, and so is followed by a name. */
		if ((unsigned char) *c > ' ')
			is_value = depth <= MAX_DEPTH &&
					   (*c == ':' || *c == '[' || (*c == ',' && names[depth].data == NULL));
	}
	return ids;
}

List *
add_extract_subjects(List *ids, const List *extracts)
{
	foreach_ptr (const Extract, extract, extracts)
		ids = add_id(add_id(add_id(ids, extract->record_id), extract->alias), extract->part_id);
	return ids;
}

/* sphook_forget() updates the source's row, so that this is loaded again. */
static void *
load_has_forgotten(const char *source)
{
	static Statement select = {"SELECT FROM sphook.forgotten_id WHERE source = $1 LIMIT 1"};
	bool *has_any = palloc(sizeof(bool));

	*has_any = query_read_latest(&select, ARGS(arg_text(source))) > 0;
	return has_any;
}

bool
source_has_forgotten(const char *source)
{
	static ConfigCache sources = {load_has_forgotten, CONFIG_SOURCE};

	return *(bool *) config_lookup(&sources, source);
}

bool
any_is_forgotten(const char *source, const List *ids)
{
	static OwnTable forgotten = {"forgotten_id", "forgotten_at", "source, id"};
	ListCell *cell;

	foreach (cell, ids)
		if (own_table_fetch(&forgotten, ARGS(arg_text(source), arg_text(lfirst(cell)))))
			return true;
	return false;
}

void
mark_if_forgotten(const char *source, Slice body, const List *extracts)
{
	if (extracts != NIL && source_has_forgotten(source) &&
		any_is_forgotten(source, add_body_subjects(add_extract_subjects(NIL, extracts), body)))
		foreach_ptr (Extract, extract, extracts)
			extract->is_forgotten = true;
}
