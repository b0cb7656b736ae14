/*
 * compare.h
 *		Comparing C strings that may be NULL.
 */
#ifndef SPHOOK_COMPARE_H
#define SPHOOK_COMPARE_H

#include "nodes/pg_list.h"

/* Compares as IS NOT DISTINCT FROM does: two NULLs are equal. */
static inline bool
strings_equal(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

/* Whether a List of C strings has this one. */
static inline bool
list_has_string(const List *strings, const char *string)
{
	ListCell *cell;

	foreach (cell, strings)
		if (strings_equal(lfirst(cell), string))
			return true;
	return false;
}

/* Whether both strings are known, and differ. */
static inline bool
known_to_differ(const char *a, const char *b)
{
	return a && b && strcmp(a, b) != 0;
}

/* Appends a C string to a List of them, unless it is NULL or already there. */
static inline List *
append_distinct(List *strings, char *string)
{
	return string == NULL || list_has_string(strings, string) ? strings : lappend(strings, string);
}

#endif
