/*
 * version.h
 *		The times and counters by which providers order their events.
 *
 * A version is held as a numeric, whether the provider sent a counter or a time,
 * so that all versions compare in one way.
 */
#ifndef SPHOOK_VERSION_H
#define SPHOOK_VERSION_H

#include "datatype/timestamp.h"
#include "utils/numeric.h"

#include "text/slice.h"

/* The precision of a provider's times.  The first three are counted in Unix seconds. */
typedef enum VersionUnit
{
	VERSION_SECOND,
	VERSION_MILLISECOND,
	VERSION_MICROSECOND,
	VERSION_UNIX_MILLISECOND,
	VERSION_COUNTER,
	VERSION_UNSTATED /* seconds, unless the numbers are too small to be times */
} VersionUnit;

/*
 * Reads a located number, or an ISO 8601 time as Unix seconds.  Returns NULL for
 * any other value.  Never raises.
 */
extern Numeric version_from_json(Slice span);

/* Reads a time in the same way in every session: one with no zone is UTC.  Raises if it is bad. */
extern TimestampTz time_from_text(const char *text);

/* Returns the version that the provider would give an event at this time, rounded down. */
extern Numeric version_at(TimestampTz time, VersionUnit unit);

/* A time in Unix seconds or milliseconds, or NULL, as one in seconds. */
extern Numeric version_in_seconds(Numeric time);

/* Whether a version counts changes rather than time. */
extern bool version_is_count(Numeric version, VersionUnit unit);

/* How far apart the versions of two events are if they are a minute apart.  0 for counters. */
extern int version_minute(VersionUnit unit);

#endif
