/*
 * pattern.c
 *		Event type patterns, in which * matches any run of characters.
 *
 * No other character is special, and there is no escape.  Patterns and types are
 * in the database's encoding, and are compared byte by byte.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "text/pattern.h"

List *
patterns_from_array(Datum array)
{
	List *patterns = NIL;
	Datum *elements;
	bool *nulls;
	int count;

	deconstruct_array(DatumGetArrayTypeP(array), TEXTOID, -1, false, TYPALIGN_INT, &elements,
					  &nulls, &count);
	for (int i = 0; i < count; i++)
		if (!nulls[i])
			patterns = lappend(patterns, TextDatumGetCString(elements[i]));
	return patterns;
}

/*
 * Matches a whole string against a pattern.  On a mismatch only the most recent *
 * takes one more character, so the time is at worst the product of the two
 * lengths.
 */
static bool
pattern_matches(const char *pattern, const char *string)
{
	const char *after_star = NULL;
	const char *star_end = NULL;

	while (*string)
	{
		if (*pattern == '*')
		{
			after_star = ++pattern;
			if (*after_star == '\0')
				return true;
			star_end = string;
		}
		else if (*pattern == *string)
		{
			pattern++;
			string++;
		}
		else if (after_star)
		{
			star_end += IS_HIGHBIT_SET(*star_end) ?
							pg_encoding_mblen_bounded(GetDatabaseEncoding(), star_end) :
							1;
			pattern = after_star;
			string = star_end;
		}
		else
			return false;
	}
	return pattern[strspn(pattern, "*")] == '\0';
}

int
patterns_find(const List *patterns, const char *event_type)
{
	ListCell *cell;

	foreach (cell, patterns)
		if (pattern_matches(lfirst(cell), event_type ? event_type : ""))
			return foreach_current_index(cell);
	return -1;
}

bool
patterns_match(const List *patterns, const char *event_type)
{
	return patterns_find(patterns, event_type) >= 0;
}

PG_FUNCTION_INFO_V1(sphook_type_matches);

/*
 * sphook.type_matches(event_types text[], event_type text), which is not strict
 * because an event may have no type.
 */
Datum
sphook_type_matches(PG_FUNCTION_ARGS)
{
	if (PG_ARGISNULL(0))
		PG_RETURN_NULL();
	PG_RETURN_BOOL(patterns_match(patterns_from_array(PG_GETARG_DATUM(0)),
								  PG_ARGISNULL(1) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(1))));
}
