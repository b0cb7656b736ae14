/*
 * version.c
 *		The times and counters by which providers order their events.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "exec/subxact.h"
#include "state/track/money.h"
#include "state/track/version.h"
#include "text/format_settings.h"
#include "text/json_scan.h"

#define MAX_TIME_LENGTH 64
#define YEAR_DIGITS 4
#define UNIX_EPOCH_USECS ((int64) (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * USECS_PER_DAY)

/* As a time, this is in 2001, before any provider sent a webhook. */
#define LEAST_PLAUSIBLE_TIME 1000000000

typedef struct TimeParse
{
	const char *text;
	Numeric value;
} TimeParse;

TimestampTz
time_from_text(const char *text)
{
	int level = pin_format_settings();
	Datum time =
		DirectFunctionCall3(timestamptz_in, CStringGetDatum(text), InvalidOid, Int32GetDatum(-1));

	unpin_format_settings(level);
	return DatumGetTimestampTz(time);
}

static void
parse_time(void *arg)
{
	TimeParse *parse = arg;

	parse->value = version_at(time_from_text(parse->text), VERSION_MICROSECOND);
}

Numeric
version_from_json(Slice span)
{
	TimeParse parse = {NULL, decimal_from_json(span)};
	Slice scalar = parse.value ? NO_SLICE : json_scalar(span);

	parse.text = scalar.len <= MAX_TIME_LENGTH ? slice_to_string(scalar) : NULL;

	/* The input function would also take words such as "now". */
	if (parse.text && strspn(parse.text, "0123456789") == YEAR_DIGITS &&
		parse.text[YEAR_DIGITS] == '-' && run_in_subxact(parse_time, &parse, 0) != NULL)
		return NULL;
	return parse.value;
}

Numeric
version_at(TimestampTz time, VersionUnit unit)
{
	int64 microseconds = time + UNIX_EPOCH_USECS;

	switch (unit)
	{
		case VERSION_MILLISECOND:
			return int64_div_fast_to_numeric(microseconds / 1000, 3);
		case VERSION_UNIX_MILLISECOND:
			return int64_to_numeric(microseconds / 1000);
		case VERSION_MICROSECOND:
			return int64_div_fast_to_numeric(microseconds, 6);
		default:
			return int64_to_numeric(microseconds / USECS_PER_SEC);
	}
}

/* A plausible time in seconds is far below any in milliseconds. */
Numeric
version_in_seconds(Numeric time)
{
	if (time && decimal_compare(time, int64_to_numeric(LEAST_PLAUSIBLE_TIME * INT64CONST(100))) > 0)
		return numeric_div_opt_error(time, int64_to_numeric(1000), NULL);
	return time;
}

bool
version_is_count(Numeric version, VersionUnit unit)
{
	return unit == VERSION_COUNTER ||
		   (unit == VERSION_UNSTATED &&
			decimal_compare(version, int64_to_numeric(LEAST_PLAUSIBLE_TIME)) < 0);
}

int
version_minute(VersionUnit unit)
{
	if (unit == VERSION_COUNTER)
		return 0;
	return unit == VERSION_UNIX_MILLISECOND ? SECS_PER_MINUTE * 1000 : SECS_PER_MINUTE;
}
