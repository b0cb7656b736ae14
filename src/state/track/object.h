/*
 * object.h
 *		Compiling Rules: object.c from an object's definition, and sync_rules.c for a sync.
 */
#ifndef SPHOOK_OBJECT_H
#define SPHOOK_OBJECT_H

#include "scheme/definition.h"
#include "state/track/rules.h"

/* Builds a plain track's single rule, from paths that may be NULL.  The caller adds the rest. */
extern Rules *rules_for_track(const char *key_path, const char *state_path,
							  const char *version_path);

/* A sync's arguments, and its object's definition. Only the filter may be NULL. */
typedef struct SyncSettings
{
	const char *object;
	Jsonb *definition;
	Jsonb *columns;
	Jsonb *filter;
	Jsonb *options;
} SyncSettings;

/*
 * Raises, naming the offending key, if a setting is bad.  Syncs that have the
 * same settings share the result, which lasts as long as the current context.
 */
extern const Rules *rules_for_sync(const SyncSettings *settings);

/*
 * Compiles all but what a sync's arguments add.  Raises an error that names the
 * offending key if the definition is bad.
 */
extern Rules *compile_object(const char *name, Jsonb *definition);

/* Reads a key that describes a value, into unbound sources.  The section may be NULL. */
extern List *section_sources(const Section *section, const char *key);

/*
 * Returns a copy of a source that reads the given path of the rule's events.  column is
 * as for use_path().  Returns NULL if the text is not a path.
 */
extern ValueSource *bind_source(Rules *rules, const Rule *rule, const ValueSource *source,
								const char *path, const char *column);

/* The bound sources of the currency in the rule's events, unless a source names another. */
extern List *bind_currency(Rules *rules, const Rule *rule);

/* Where one of a rule's own sources starts, as a path from the root of the body. */
extern const char *source_start(const Rule *rule, const ValueSource *source);

/* Whether the path leads into the object, in the events of any rule. */
extern bool is_inside_object(const Rules *rules, const BodyPath *path);

/* The kind of part that has this name, or NULL. */
extern const PartKind *find_part_kind(const Rules *rules, const char *name);

/* The first rule of this shape, or NULL if the definition no longer has one. */
extern const Rule *rule_of_shape(const Rules *rules, uint32 shape);

#endif
