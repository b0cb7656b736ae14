/*
 * paths.h
 *		The paths that a track reads, and their values in one event.
 *
 * Everything else refers to a path by its index in a PathSet, so that one pass over
 * a body locates all that any of a source's tracks could need.
 */
#ifndef SPHOOK_PATHS_H
#define SPHOOK_PATHS_H

#include "datatype/timestamp.h"

#include "compat.h"
#include "text/filter.h"

#define NO_PATH (-1)

/* The first step of a path that starts at an element of a rule's "each". */
#define ELEMENT_STEP "@"

/* For messages about paths that the provider does not sign, and columns that nothing fills. */
typedef struct PathUse
{
	const char *path;	/* NULL for a value that needs none, such as a constant */
	const char *column; /* NULL if the path decides which row moves, or where to */
} PathUse;

typedef struct PathSet
{
	List *paths; /* BodyPaths, all different */
	List *uses;
} PathSet;

/* A filter whose paths have been added to a PathSet. */
typedef struct BoundFilter
{
	const Filter *filter; /* NULL matches every event */
	int *paths;			  /* for each entry of the filter, an index in the set */
} BoundFilter;

/* An event, with the values at a set's paths located in its body. */
typedef struct LocatedEvent
{
	const char *event_type;
	bool is_json;
	int absent_modes;	  /* as in Identity; 0 if they are not known */
	const Slice *spans;	  /* as json_locate() gives them */
	const int *positions; /* for each path, its index in spans; NULL if those are the same */

	/* Set only for a read, which is an object that was refreshed or fetched. */
	const char *read_of; /* the object's name */
	TimestampTz as_of;
	bool is_bare; /* the body has nothing but the object */
} LocatedEvent;

/* Returns the JSON text at a path, or NO_SLICE if the event has nothing there. */
static inline Slice
span_at(const LocatedEvent *event, int path)
{
	if (path == NO_PATH)
		return NO_SLICE;
	return event->spans[event->positions ? event->positions[path] : path];
}

/* Whether a located value is there, and is not JSON null. */
static inline bool
has_value(Slice span)
{
	return span.data && span.data[0] != 'n';
}

/* Like body_path_parse(), except that the empty string means the whole body. */
extern BodyPath *path_or_root(const char *text);

/* The path of a value inside another.  Either may be the empty string. */
extern const char *join_paths(const char *outer, const char *inner);

/*
 * Notes a use of a path, and returns its index, or NO_PATH if the text is NULL or is
 * not a path.  column names the column that the value is copied into, if any.
 */
extern int use_path(PathSet *set, const char *text, const char *column);

/* The same for a path that is looked at, but whose value is not used. */
extern int watch_path(PathSet *set, const char *text);

/* The same for one that has been parsed. */
extern int add_path(PathSet *set, BodyPath *path);

/* Parses a filter, which may be NULL, and adds its paths to the set. */
extern BoundFilter filter_bind(PathSet *set, Jsonb *definition);

/* Returns the JSON text at each of the set's paths, for LocatedEvent.spans. */
extern Slice *locate_paths(const PathSet *set, Slice json);

#endif
