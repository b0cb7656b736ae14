/*
 * column.c
 *		A column of an application's table, and its values as text and JSON.
 *
 * A Column caches what the catalog says of one column, together with its type's
 * input and output functions.  The caller holds a lock on the table, or else
 * accepts that the description may be out of date.
 *
 * Values always have the column's base type.  So converting a value never runs a
 * domain's CHECK constraint, which is the application's code and may run only as
 * the table's owner.
 */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "jobs/payload.h"
#include "state/table/column.h"
#include "state/track/value.h"
#include "state/track/version.h"
#include "text/format_settings.h"
#include "text/json_scan.h"
#include "text/text.h"

#define SECONDS_TO_YEAR_10000 253402300800.0

/*
 * Whether a type's text form may depend on the session's settings.  Pinning the
 * settings takes longer than the conversion itself, so common types that are
 * known to ignore them are listed here.
 */
static bool
type_reads_settings(Oid type)
{
	switch (type)
	{
		case BOOLOID:
		case BPCHAROID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case JSONBOID:
		case JSONOID:
		case NUMERICOID:
		case TEXTOID:
		case UUIDOID:
		case VARCHAROID:
			return false;
		default:
			return !type_is_enum(type);
	}
}

/* Fills in the fields that come from pg_attribute. */
static void
read_attribute(Column *column, Oid table, const char *name)
{
	HeapTuple tuple = SearchSysCacheAttName(table, name);
	Form_pg_attribute attribute;

	*column = (Column){.name = name};
	if (!HeapTupleIsValid(tuple))
		return;
	attribute = (Form_pg_attribute) GETSTRUCT(tuple);
	if (attribute->attnum > 0)
	{
		column->number = attribute->attnum;
		column->type = attribute->atttypid;
		column->typmod = attribute->atttypmod;
		column->collation = attribute->attcollation;
		column->is_required = attribute->attnotnull;
		column->is_generated =
			attribute->attgenerated || attribute->attidentity == ATTRIBUTE_IDENTITY_ALWAYS;
	}
	ReleaseSysCache(tuple);
}

void
column_describe(Column *column, Oid table, const char *name)
{
	Oid function;
	bool is_varlena;

	read_attribute(column, table, name);
	if (column->number == InvalidAttrNumber)
		return;
	column->base_typmod = column->typmod;
	column->base_type = getBaseTypeAndTypmod(column->type, &column->base_typmod);
	column->reads_settings = type_reads_settings(column->base_type);
	get_typlenbyval(column->base_type, &column->length, &column->by_value);
	getTypeInputInfo(column->base_type, &function, &column->input_param);
	fmgr_info(function, &column->input);
	getTypeOutputInfo(column->base_type, &function, &is_varlena);
	fmgr_info(function, &column->output);
}

bool
column_is_current(const Column *column, Oid table)
{
	Column now;

	read_attribute(&now, table, column->name);
	return now.number == column->number && now.type == column->type &&
		   now.typmod == column->typmod && now.collation == column->collation &&
		   now.is_generated == column->is_generated && now.is_required == column->is_required;
}

/* Runs the base type's input function, with the format settings pinned if the type reads them. */
static Arg
call_input(Column *column, const char *text, int32 typmod)
{
	int level = column->reads_settings ? pin_format_settings() : 0;
	Datum value =
		InputFunctionCall(&column->input, unconstify(char *, text), column->input_param, typmod);

	if (column->reads_settings)
		unpin_format_settings(level);
	return arg_datum(column->base_type, value);
}

Arg
column_parse(Column *column, const char *text)
{
	Assert(column->number != InvalidAttrNumber);
	return text ? call_input(column, text, -1) : arg_null(column->base_type);
}

/* A time as ISO 8601 text in UTC with no zone, which every type of date and time can read. */
static char *
utc_text(Datum timestamptz)
{
	int level = pin_format_settings();
	char *text = DatumGetCString(DirectFunctionCall1(timestamp_out, timestamptz));

	unpin_format_settings(level);
	return text;
}

static Datum
unix_time(const char *seconds)
{
	Datum number = DirectFunctionCall1(float8in, CStringGetDatum(seconds));

	if (fabs(DatumGetFloat8(number)) >= SECONDS_TO_YEAR_10000)
		ereport(ERROR, (errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
						errmsg("the value is past the year 9999, as a number of seconds"),
						errhint("If it counts milliseconds, give the source as {\"from\": ..., "
								"\"as\": \"unix_ms\"}.")));
	return DirectFunctionCall1(float8_timestamptz, number);
}

static _Noreturn void
report_changed_value(const Column *column)
{
	char category = TypeCategory(column->base_type);

	ereport(ERROR,
			(errcode(category == TYPCATEGORY_NUMERIC ? ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE :
					 category == TYPCATEGORY_STRING	 ? ERRCODE_STRING_DATA_RIGHT_TRUNCATION :
													   ERRCODE_DATA_EXCEPTION),
			 errmsg("type %s would %s the value",
					format_type_with_typemod(column->base_type, column->base_typmod),
					category == TYPCATEGORY_STRING ? "shorten" : "round"),
			 category == TYPCATEGORY_NUMERIC ?
				 errhint("Change the column's type to numeric, or copy an amount with \"as\": "
						 "\"minor\".") :
				 errhint("Change the column to a type that has no such limit.")));
}

static Numeric
decimal_from_text(const char *text)
{
	return decimal_from_json(string_to_json(text));
}

/* An integer's input function refuses 1250.0 and 1e3, which are whole numbers all the same. */
static const char *
integer_text(const Column *column, const char *text)
{
	Numeric number = strpbrk(text, ".eE") ? decimal_from_text(text) : NULL;
	Datum whole;

	if (number == NULL)
		return text;
	whole = DirectFunctionCall2(numeric_trunc, NumericGetDatum(number), Int32GetDatum(0));
	if (decimal_compare(DatumGetNumeric(whole), number) != 0)
		report_changed_value(column);
	return DatumGetCString(DirectFunctionCall1(numeric_out, whole));
}

/* Whether the column gives back the number.  Some programs print a double with 17 digits. */
static bool
holds_number(Column *column, Arg value, Numeric number)
{
	if (column->base_type == MONEYOID)
		return decimal_compare(DatumGetNumeric(DirectFunctionCall1(cash_numeric, value.value)),
							   number) == 0;
	return decimal_compare(decimal_from_text(column_text(column, value)), number) == 0 ||
		   (column->base_type == FLOAT8OID &&
			decimal_compare(decimal_from_text(psprintf("%.17g", DatumGetFloat8(value.value))),
							number) == 0);
}

/* Whether the input function has made the value from the text without rounding or cutting it. */
static bool
is_exact(Column *column, const char *text, Arg value)
{
	Numeric number;

	switch (column->base_type)
	{
		case FLOAT4OID:
		case FLOAT8OID:
		case MONEYOID:
			number = decimal_from_text(text);
			return number == NULL || holds_number(column, value, number);
		case CHAROID:
		case NAMEOID:
			return strcmp(column_text(column, value), text) == 0;
		default:
			return column->base_typmod < 0 ||
				   !OidIsValid(
					   lookup_type_cache(column->base_type, TYPECACHE_CMP_PROC)->cmp_proc) ||
				   column_compare(column, value, call_input(column, text, -1)) == 0;
	}
}

Arg
column_from_json(Column *column, Slice span)
{
	Oid type = column->base_type;
	bool takes_json = type == JSONOID || type == JSONBOID;
	const char *text;
	Arg value;

	/* The span is valid JSON, so its first character tells its kind. */
	if (!has_value(span))
		return arg_null(type);
	if (span.len > MAX_COPIED_BYTES)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("the value is longer than %d bytes", MAX_COPIED_BYTES),
						errhint("Copy a smaller part of the object.")));
	if (!takes_json && (span.data[0] == '{' || span.data[0] == '['))
		ereport(ERROR, (errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
						errmsg("the value is a JSON %s, which only a json or jsonb column can take",
							   span.data[0] == '{' ? "object" : "array"),
						errhint("Give the path of one value inside it.")));

	if (type == JSONBOID)
		require_jsonb_limits(span);

	text = slice_to_string(takes_json ? span : json_scalar(span));
	if (text == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNTRANSLATABLE_CHARACTER),
						errmsg("the value has \\u0000, or another character that text cannot hold"),
						errhint("Leave the column out of the sync, or refresh the object once it "
								"is corrected.")));
	if ((type == TIMESTAMPTZOID || type == TIMESTAMPOID || type == DATEOID) &&
		(is_digit(span.data[0]) || span.data[0] == '-'))
	{
		/* This is the common case, and going through text would take longer than all the rest. */
		if (type != DATEOID && column->base_typmod < 0)
			return arg_datum(type, unix_time(text));
		text = utc_text(unix_time(text));
	}
	else if (type == TIMESTAMPOID)
	{
		/* The input function of timestamp would drop a zone, and so give another time. */
		text = utc_text(TimestampTzGetDatum(time_from_text(text)));
	}
	else if (type == INT2OID || type == INT4OID || type == INT8OID)
		text = integer_text(column, text);
	else if (type == VARCHAROID && column->base_typmod >= 0 &&
			 pg_mbstrlen(text) > column->base_typmod - VARHDRSZ)
		report_changed_value(column);

	value = call_input(column, text, column->base_typmod);
	if (!is_exact(column, text, value))
		report_changed_value(column);
	return value;
}

char *
column_text(Column *column, Arg value)
{
	int level = column->reads_settings ? pin_format_settings() : 0;
	char *text = value.isnull ? NULL : OutputFunctionCall(&column->output, value.value);

	if (column->reads_settings)
		unpin_format_settings(level);
	return text;
}

Arg
column_copy(const Column *column, Datum value, bool isnull)
{
	return isnull ?
			   arg_null(column->base_type) :
			   arg_datum(column->base_type, datumCopy(value, column->by_value, column->length));
}

bool
column_values_equal(const Column *column, Arg a, Arg b)
{
	if (a.isnull || b.isnull)
		return a.isnull == b.isnull;
	return datum_image_eq(a.value, b.value, column->by_value, column->length);
}

int
column_compare(Column *column, Arg a, Arg b)
{
	TypeCacheEntry *type = lookup_type_cache(column->base_type, TYPECACHE_CMP_PROC_FINFO);

	if (!OidIsValid(type->cmp_proc))
		return strcmp(column_text(column, a), column_text(column, b));
	return DatumGetInt32(
		FunctionCall2Coll(&type->cmp_proc_finfo, column->collation, a.value, b.value));
}
