/*
 * value.h
 *		Where a value comes from in an event, and how it is converted.
 *
 * A column, a field, a key and an amount are all described in one way: by a path, by
 * an object with "from", "jsonpath" or "value", or by an array of those, of which the
 * first that gives a value counts.
 */
#ifndef SPHOOK_VALUE_H
#define SPHOOK_VALUE_H

#include "state/track/money.h"
#include "state/track/paths.h"

#define MAX_ALTERNATIVES 8
#define MAX_JSONPATH_LENGTH 1000

/* The key "as". */
typedef enum ValueForm
{
	FORM_MONEY,
	FORM_MINOR,
	FORM_UNIX_MS,
	FORM_UPPER,
	FORM_URL_ID,
	FORM_UNCHANGED
} ValueForm;

/* One alternative. */
typedef struct ValueSource
{
	/* As it was written. */
	const char *from; /* may be NULL with a jsonpath or a constant */
	Datum jsonpath;	  /* 0 if there is none */
	Slice constant;	  /* JSON text */
	ValueForm form;
	const char *currency_from;
	const char *prefix; /* is put before the value's text */

	/* Once it is bound to one rule's events.  The integers are indexes of paths. */
	int path;
	int withheld_by;	   /* an event that has a value here has none for this source */
	bool is_in_object;	   /* only events that hold the object carry the value */
	bool is_outside_reads; /* the path is outside the object, where a read has nothing */
	List *currency;		   /* ValueSources, for the forms that convert money */
} ValueSource;

/*
 * Parses a description into a List of unbound ValueSources.  If it is invalid,
 * returns NIL and sets *problem to a clause such as "has the unknown key x".
 */
extern List *value_parse(const JsonbValue *description, const char **problem);

/* An unbound source that is only a path. */
extern ValueSource *plain_source(const char *from);

/* Whether value_read() can raise an error for any of these sources. */
extern bool value_may_raise(const List *sources);

/* Whether such an event speaks of the value, if only to say that there is none. */
extern bool value_is_carried(const List *sources, bool holds_object, bool is_bare_read);

/* Returns the JSON text of the first bound source that has a value in the event, or NO_SLICE. */
extern Slice value_read(const List *sources, const LocatedEvent *event, const MoneyFormat *money);

/* A C string in the database's encoding as JSON text, or NO_SLICE for NULL. */
extern Slice string_to_json(const char *string);

#endif
