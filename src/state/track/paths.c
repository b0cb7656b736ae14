/*
 * paths.c
 *		The paths that a track reads.
 */
#include "postgres.h"

#include "compat.h"
#include "scheme/definition.h"
#include "state/track/paths.h"

BodyPath *
path_or_root(const char *text)
{
	return text[0] == '\0' ? body_path_root() : body_path_parse(text);
}

const char *
join_paths(const char *outer, const char *inner)
{
	return outer[0] && inner[0] ? psprintf("%s.%s", outer, inner) : outer[0] ? outer : inner;
}

int
add_path(PathSet *set, BodyPath *path)
{
	foreach_ptr (const BodyPath, known, set->paths)
		if (body_path_equal(known, path))
			return foreach_current_index(known);
	set->paths = lappend(set->paths, path);
	return list_length(set->paths) - 1;
}

int
watch_path(PathSet *set, const char *text)
{
	BodyPath *path = text ? path_or_root(text) : NULL;

	return path ? add_path(set, path) : NO_PATH;
}

int
use_path(PathSet *set, const char *text, const char *column)
{
	PathUse *use = palloc(sizeof(PathUse));
	int path = watch_path(set, text);

	*use = (PathUse){path == NO_PATH ? NULL : text, column};
	set->uses = lappend(set->uses, use);
	return path;
}

Slice *
locate_paths(const PathSet *set, Slice json)
{
	int npaths = list_length(set->paths);
	BodyPath **paths = palloc(npaths * sizeof(BodyPath *));
	Slice *spans = palloc(npaths * sizeof(Slice));

	for (int i = 0; i < npaths; i++)
		paths[i] = list_nth(set->paths, i);
	json_locate(json, paths, npaths, spans);
	pfree(paths);
	return spans;
}

/* The filter's entries are in the order of the JSON object's keys. */
BoundFilter
filter_bind(PathSet *set, Jsonb *definition)
{
	BoundFilter bound = {filter_parse(definition)};
	List *texts = bound.filter ? section_keys(&(Section){&definition->root}) : NIL;

	bound.paths = palloc(list_length(texts) * sizeof(int));
	for (int i = 0; i < list_length(texts); i++)
		bound.paths[i] = use_path(set, list_nth(texts, i), NULL);
	return bound;
}
