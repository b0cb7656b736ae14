/*
 * packed.c
 *		Structs as nested JSON arrays, which is how records and rows' keys are stored.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"

#include "state/record/packed.h"

#define JSON_NULL ((JsonbValue){.type = jbvNull})

static JsonbValue pack_struct(const PackedMember *format, const char *source);
static void unpack_struct(const PackedMember *format, JsonbContainer *array, char *target);

static JsonbValue
json_string(const char *string)
{
	if (string == NULL)
		return JSON_NULL;
	return (JsonbValue){.type = jbvString,
						.val.string = {(int) strlen(string), unconstify(char *, string)}};
}

static JsonbValue
json_number(Numeric number)
{
	return number ? (JsonbValue){.type = jbvNumeric, .val.numeric = number} : JSON_NULL;
}

static JsonbValue
json_array(JsonbValue *elements, int count)
{
	return (JsonbValue){.type = jbvArray, .val.array = {.nElems = count, .elems = elements}};
}

static JsonbValue
pack_integer(const void *place, size_t size)
{
	int64 integer = size == sizeof(bool)   ? *(const bool *) place :
					size == sizeof(uint32) ? *(const uint32 *) place :
											 *(const int64 *) place;

	return integer != 0 ? json_number(int64_to_numeric(integer)) : JSON_NULL;
}

static JsonbValue
pack_list(const PackedMember *format, const List *list)
{
	JsonbValue *elements = palloc(list_length(list) * sizeof(JsonbValue));

	for (int i = 0; i < list_length(list); i++)
		elements[i] = pack_struct(format, list_nth(list, i));
	return json_array(elements, list_length(list));
}

static JsonbValue
pack_member(const PackedMember *member, const void *place)
{
	JsonbValue array;

	switch (member->kind)
	{
		case PACKED_NUMBER:
			return json_number(*(const Numeric *) place);
		case PACKED_INTEGER:
			return pack_integer(place, member->size);
		case PACKED_STRUCT:
			array = pack_struct(member->format, place);
			return array.val.array.nElems > 0 ? array : JSON_NULL;
		case PACKED_LIST:
			return *(List *const *) place ? pack_list(member->format, *(List *const *) place) :
											JSON_NULL;
		default:
			return json_string(*(const char *const *) place);
	}
}

static JsonbValue
pack_struct(const PackedMember *format, const char *source)
{
	JsonbValue *elements;
	int count = 0;

	while (format[count].kind != PACKED_END)
		count++;
	elements = palloc(count * sizeof(JsonbValue));
	for (int i = 0; i < count; i++)
		elements[i] = pack_member(&format[i], source + format[i].offset);
	while (count > 0 && elements[count - 1].type == jbvNull)
		count--;
	return json_array(elements, count);
}

Arg
pack(const PackedMember *format, const void *source)
{
	JsonbValue array = pack_struct(format, source);

	return arg_datum(JSONBOID, JsonbPGetDatum(JsonbValueToJsonb(&array)));
}

static void
require_format(bool is_in_format)
{
	if (!is_in_format)
		ereport(
			ERROR,
			(errcode(ERRCODE_DATA_CORRUPTED),
			 errmsg("a row of sphook.record_store or sphook.row_store is not in sphook's format"),
			 errhint("Delete that row, and replay the events of its key.")));
}

static JsonbIterator *
begin_array(JsonbContainer *array)
{
	JsonbIterator *elements = JsonbIteratorInit(array);
	JsonbValue start;

	require_format(JsonbIteratorNext(&elements, &start, true) == WJB_BEGIN_ARRAY);
	return elements;
}

static void
unpack_integer(Numeric number, void *place, size_t size)
{
	int64 integer = DatumGetInt64(DirectFunctionCall1(numeric_int8, NumericGetDatum(number)));

	if (size == sizeof(bool))
		*(bool *) place = integer != 0;
	else if (size == sizeof(uint32))
		*(uint32 *) place = (uint32) integer;
	else
		*(int64 *) place = integer;
}

static List *
unpack_list(const PackedMember *member, JsonbContainer *array)
{
	JsonbIterator *elements = begin_array(array);
	List *list = NIL;
	JsonbValue value;

	while (JsonbIteratorNext(&elements, &value, true) == WJB_ELEM)
	{
		require_format(value.type == jbvBinary);
		list = lappend(list, palloc0(member->size));
		unpack_struct(member->format, value.val.binary.data, llast(list));
	}
	return list;
}

static void
unpack_member(const PackedMember *member, const JsonbValue *value, void *place)
{
	static const enum jbvType types[] = {
		[PACKED_STRING] = jbvString,   [PACKED_NAME] = jbvString,	[PACKED_NUMBER] = jbvNumeric,
		[PACKED_INTEGER] = jbvNumeric, [PACKED_STRUCT] = jbvBinary, [PACKED_LIST] = jbvBinary};

	require_format(value->type == types[member->kind]);
	if (member->kind == PACKED_NUMBER)
		*(Numeric *) place = value->val.numeric;
	else if (member->kind == PACKED_INTEGER)
		unpack_integer(value->val.numeric, place, member->size);
	else if (member->kind == PACKED_STRUCT)
		unpack_struct(member->format, value->val.binary.data, place);
	else if (member->kind == PACKED_LIST)
		*(List **) place = unpack_list(member, value->val.binary.data);
	else
		*(char **) place = pnstrdup(value->val.string.val, value->val.string.len);
}

static void
unpack_struct(const PackedMember *format, JsonbContainer *array, char *target)
{
	JsonbIterator *elements = begin_array(array);
	JsonbValue value;

	for (const PackedMember *member = format; member->kind != PACKED_END; member++)
		if (elements && JsonbIteratorNext(&elements, &value, true) == WJB_ELEM &&
			value.type != jbvNull)
			unpack_member(member, &value, target + member->offset);
		else
			require_format(member->kind != PACKED_NAME);
}

void
unpack(const PackedMember *format, Arg content, void *target)
{
	unpack_struct(format, &DatumGetJsonbP(content.value)->root, target);
}
