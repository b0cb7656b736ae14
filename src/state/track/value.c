/*
 * value.c
 *		Where a value comes from in an event, and how it is converted.
 *
 * Values stay JSON text, in UTF-8, until a column's input function reads them.  Only
 * a SQL/JSON path makes jsonb, and only of the part of the body that it starts at.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/json.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "exec/subxact.h"
#include "jobs/payload.h"
#include "scheme/definition.h"
#include "state/track/value.h"

/* The first millisecond of the year 1, and the last of the year 9999. */
#define MIN_UNIX_MS INT64CONST(-62135596800000)
#define MAX_UNIX_MS INT64CONST(253402300799999)

static const char *const form_names[] = {"money", "minor", "unix_ms", "upper", "url_id"};

static JsonbValue *
member(JsonbContainer *object, const char *key)
{
	return getKeyJsonValueFromContainer(object, key, (int) strlen(key), NULL);
}

static char *
string_of(const JsonbValue *value)
{
	return value && value->type == jbvString ?
			   pnstrdup(value->val.string.val, value->val.string.len) :
			   NULL;
}

ValueSource *
plain_source(const char *from)
{
	ValueSource *source = palloc(sizeof(ValueSource));

	*source = (ValueSource){from, .form = FORM_UNCHANGED, .withheld_by = NO_PATH};
	return source;
}

static void
parse_jsonpath(void *arg)
{
	Datum *path = arg;

	*path = DirectFunctionCall1(jsonpath_in, *path);
}

/* The server prints a variable as $"name". */
static bool
has_variable(Datum jsonpath)
{
	bool is_in_string = false;

	for (const char *c = DatumGetCString(DirectFunctionCall1(jsonpath_out, jsonpath)); *c; c++)
		if (*c == '\\')
			c++;
		else if (*c == '"')
			is_in_string = !is_in_string;
		else if (!is_in_string && c[0] == '$' && c[1] == '"')
			return true;
	return false;
}

/* Reads one key of a source that is written as an object.  Returns its problem, or NULL. */
static const char *
parse_member(ValueSource *source, const char *key, JsonbValue *value)
{
	char *text = string_of(value);
	ErrorData *error;

	if (strcmp(key, "value") == 0)
		source->constant =
			slice_to_utf8(slice_of(JsonbToCString(NULL, &JsonbValueToJsonb(value)->root, 0)));
	else if (strcmp(key, "from") == 0)
		return (source->from = text) && path_or_root(text) ? NULL : "is not a dotted path";
	else if (strcmp(key, "currency") == 0)
		return (source->currency_from = text) && body_path_parse(text) ? NULL :
																		 "is not a dotted path";
	else if (strcmp(key, "prefix") == 0)
		return (source->prefix = text) ? NULL : "is not a string";
	else if (strcmp(key, "as") == 0)
	{
		for (int i = 0; text && i < lengthof(form_names); i++)
			if (pg_strcasecmp(text, form_names[i]) == 0)
				source->form = i;
		if (source->form == FORM_UNCHANGED)
			return "is not money, minor, unix_ms, upper or url_id";
	}
	else if (strcmp(key, "jsonpath") != 0)
		return "is unknown";
	else if (text == NULL || strlen(text) > MAX_JSONPATH_LENGTH)
		return psprintf("is not a string of at most %d bytes", MAX_JSONPATH_LENGTH);
	else
	{
		source->jsonpath = CStringGetDatum(text);
		if ((error = run_in_subxact(parse_jsonpath, &source->jsonpath, 0)) != NULL)
			return psprintf("is not a SQL/JSON path (%s)", error->message);
		if (has_variable(source->jsonpath))
			return "has a variable, and none is defined";
	}
	return NULL;
}

static const char *
parse_source(ValueSource *source, const JsonbValue *description)
{
	List *keys;

	source->from = string_of(description);
	if (source->from)
		return path_or_root(source->from) ? NULL : "is not a dotted path";
	if (description == NULL || description->type != jbvBinary ||
		!JsonContainerIsObject(description->val.binary.data))
		return "is not a dotted path, an object, or an array of them";

	keys = section_keys(&(Section){description->val.binary.data});
	foreach_ptr (const char, key, keys)
	{
		const char *problem = parse_member(source, key, member(description->val.binary.data, key));

		if (problem)
			return psprintf("has the key \"%s\", which %s", key, problem);
	}
	if (source->constant.data)
		return list_length(keys) > 1 ? "has other keys beside \"value\"" : NULL;
	if (source->currency_from && source->form != FORM_MONEY && source->form != FORM_MINOR)
		return "has the key \"currency\", which needs \"as\" to be money or minor";
	return source->from || source->jsonpath ? NULL :
											  "has none of \"from\", \"jsonpath\" and \"value\"";
}

List *
value_parse(const JsonbValue *description, const char **problem)
{
	bool is_array = description && description->type == jbvBinary &&
					JsonContainerIsArray(description->val.binary.data);
	int count = is_array ? (int) JsonContainerSize(description->val.binary.data) : 1;
	List *sources = NIL;

	*problem = NULL;
	if (count == 0 || count > MAX_ALTERNATIVES)
		*problem =
			psprintf("is an array that does not have from 1 to %d elements", MAX_ALTERNATIVES);
	for (int i = 0; *problem == NULL && i < count; i++)
	{
		sources = lappend(sources, plain_source(NULL));
		*problem =
			parse_source(llast(sources),
						 is_array ? getIthJsonbValueFromContainer(description->val.binary.data, i) :
									description);
	}
	return *problem ? NIL : sources;
}

bool
value_may_raise(const List *sources)
{
	foreach_ptr (const ValueSource, source, sources)
		if (source->jsonpath || source->form <= FORM_UNIX_MS)
			return true;
	return false;
}

Slice
string_to_json(const char *string)
{
	StringInfoData json;

	if (string == NULL)
		return NO_SLICE;
	initStringInfo(&json);
	escape_json(&json, string);
	return slice_to_utf8((Slice){json.data, json.len});
}

/*
 * The first match of a SQL/JSON path in the JSON text, or NO_SLICE.  A string that the database
 * cannot hold, such as a buyer's name, matters only if it is in the match.
 */
static Slice
first_match(Datum jsonpath, Slice json)
{
	const char *text;
	Datum match;
	LOCAL_FCINFO(call, 4);

	require_jsonb_limits(json);
	text = json_without_unheld_strings(json);
	InitFunctionCallInfoData(*call, NULL, 4, InvalidOid, NULL, NULL);
	call->args[0] = (NullableDatum){DirectFunctionCall1(jsonb_in, CStringGetDatum(text))};
	call->args[1] = (NullableDatum){jsonpath};
	call->args[2] = (NullableDatum){DirectFunctionCall1(jsonb_in, CStringGetDatum("{}"))};
	call->args[3] = (NullableDatum){BoolGetDatum(true)}; /* a missing member is no match */
	match = jsonb_path_query_first(call);
	if (call->isnull)
		return NO_SLICE;
	text = JsonbToCString(NULL, &DatumGetJsonbP(match)->root, 0);
	if (strstr(text, UNHELD_STRING))
		ereport(
			ERROR,
			(errcode(ERRCODE_UNTRANSLATABLE_CHARACTER),
			 errmsg("the value has \\u0000, or another character that this database cannot hold"),
			 errhint("Copy another value instead.")));
	return slice_to_utf8(slice_of(text));
}

static Numeric
require_number(Slice json, ValueForm form)
{
	Numeric number = decimal_from_json(json);

	if (number == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				 errmsg("the value is not a number, so it cannot be read as %s", form_names[form]),
				 errhint("Check the path, or leave out \"as\".")));
	return number;
}

static Slice
time_from_milliseconds(Numeric number)
{
	Datum microseconds = DirectFunctionCall2(numeric_mul, NumericGetDatum(number),
											 NumericGetDatum(int64_to_numeric(1000)));
	TimestampTz time = time_t_to_timestamptz(0);

	if (decimal_compare(number, int64_to_numeric(MAX_UNIX_MS)) > 0 ||
		decimal_compare(number, int64_to_numeric(MIN_UNIX_MS)) < 0)
		ereport(ERROR, (errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
						errmsg("the value is past the year 9999 or before the year 1, as a number "
							   "of milliseconds"),
						errhint("Copy it into a bigint column instead.")));
	time += DatumGetInt64(DirectFunctionCall1(numeric_int8, microseconds));
	return string_to_json(
		JsonEncodeDateTime(NULL, TimestampTzGetDatum(time), TIMESTAMPTZOID, &(int){0}));
}

static Slice
last_segment(char *url)
{
	char *slash;

	url[strcspn(url, "?#")] = '\0';
	slash = strrchr(url, '/');
	return string_to_json(slash ? slash + 1 : url);
}

static Slice
convert(const ValueSource *source, Slice json, const LocatedEvent *event, const MoneyFormat *money)
{
	const char *currency;
	char *text;

	switch (source->form)
	{
		case FORM_MONEY:
		case FORM_MINOR:
			currency = currency_from_json(value_read(source->currency, event, money));
			return decimal_to_json((source->form == FORM_MONEY ? money_in_major : money_in_minor)(
				money, require_number(json, source->form), currency));
		case FORM_UNIX_MS:
			return time_from_milliseconds(require_number(json, source->form));
		case FORM_UPPER:
		case FORM_URL_ID:
			if ((text = slice_to_string(json_scalar(json))) == NULL)
				return json; /* for the column to refuse */
			return source->form == FORM_UPPER ? string_to_json(asc_toupper(text, strlen(text))) :
												last_segment(text);
		case FORM_UNCHANGED:
			break;
	}
	return json;
}

static Slice
with_prefix(const char *prefix, Slice json)
{
	const char *text = slice_to_string(json_scalar(json));

	if (text == NULL)
		return json; /* for the column to refuse */
	return text[0] ? string_to_json(psprintf("%s%s", prefix, text)) : NO_SLICE;
}

bool
value_is_carried(const List *sources, bool holds_object, bool is_bare_read)
{
	foreach_ptr (const ValueSource, source, sources)
		if ((holds_object || !source->is_in_object) && !(is_bare_read && source->is_outside_reads))
			return true;
	return false;
}

Slice
value_read(const List *sources, const LocatedEvent *event, const MoneyFormat *money)
{
	foreach_ptr (const ValueSource, source, sources)
	{
		Slice json = source->constant.data ? source->constant : span_at(event, source->path);

		if (has_value(span_at(event, source->withheld_by)))
			continue;
		if (has_value(json) && source->jsonpath)
			json = first_match(source->jsonpath, json);
		if (has_value(json))
			json = convert(source, json, event, money);
		if (has_value(json) && source->prefix)
			json = with_prefix(source->prefix, json);
		if (has_value(json))
			return json;
	}
	return NO_SLICE;
}
