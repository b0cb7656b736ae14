/*
 * gaps.c
 *		Noticing that an event does not tell the whole of a value.
 *
 * A list is "cut" if it is a member "data" beside "has_more": true.  A path is "absent" if an
 * object lacks the next member on it, as happens when an API version drops that member.  A path
 * that meets a null, the end of an array, or a map such as "metadata" is not absent: there
 * the event says that there is no value.
 *
 * The paths that this needs are located in the same pass over the body as all the others.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/fmgrprotos.h"
#include "utils/jsonpath.h"
#include "utils/memutils.h"

#include "compat.h"
#include "exec/subxact.h"
#include "state/track/gaps.h"
#include "text/compare.h"

#define SEARCH_TIMEOUT_MS 1000

#define LIST_MEMBER "data"
#define CUT_MEMBER "has_more"

/* No list of a stored event is longer. */
#define ANY_LENGTH ((int) (MaxAllocSize / sizeof(Slice) / 2))

/* A list that a source's path leads into.  The integers are indexes of paths. */
typedef struct ListOnPath
{
	const ValueSource *source;
	int list;
	int is_cut;
	int element;	/* that the path goes on to; NO_PATH if any element may matter */
	bool is_search; /* a SQL/JSON path looks for the first match among the elements */
} ListOnPath;

/* Where one rule's events may lack a slot's value.  An element of Rule.watches. */
typedef struct Watch
{
	int slot;
	bool may_be_cut;
	List *lists;  /* for cuts: ListOnPaths */
	List *routes; /* for absence: for each source, the indexes of its path's prefixes, in order */
} Watch;

/* A dotted path, divided at its dots. */
typedef struct Steps
{
	int count;
	const char *names[MAX_PATH_STEPS];
	const char *prefixes[MAX_PATH_STEPS]; /* the path as far as that step, inclusive */
	bool goes_on;						  /* a SQL/JSON path goes on from there */
} Steps;

static void
add_step(Steps *steps, const char *name)
{
	steps->names[steps->count] = name;
	steps->prefixes[steps->count] =
		join_paths(steps->count > 0 ? steps->prefixes[steps->count - 1] : "", name);
	steps->count++;
}

/* A SQL/JSON path that begins with plain members, as $.items.data[*] does, adds those. */
static void
add_leading_members(Steps *steps, Datum jsonpath)
{
	JsonPathItem item;

	jspInit(&item, DatumGetJsonPathP(jsonpath));
	steps->goes_on = item.type != jpiRoot;
	while (!steps->goes_on && jspGetNext(&item, &item))
	{
		const char *name = item.type == jpiKey ? jspGetString(&item, NULL) : "";

		steps->goes_on =
			steps->count == MAX_PATH_STEPS || strpbrk(name, ".\\") || !body_path_parse(name);
		if (!steps->goes_on)
			add_step(steps, name);
	}
}

static Steps
steps_of(const ValueSource *source)
{
	Steps steps = {0};

	for (const char *start = source->from, *c = start; *start; c++)
		if (*c == '\\')
			c++;
		else if (*c == '.' || *c == '\0')
		{
			add_step(&steps, pnstrdup(start, c - start));
			start = *c ? c + 1 : c;
		}
	if (source->jsonpath)
		add_leading_members(&steps, source->jsonpath);
	return steps;
}

/* The prefixes of the source's path, as far as any map.  NIL if the path is never absent. */
static List *
route_of(Rules *rules, const ValueSource *source)
{
	Steps steps;
	List *route = NIL;

	if (source->constant.data || source->is_outside_reads)
		return NIL;
	steps = steps_of(source);
	for (int i = 0; i < steps.count; i++)
	{
		route = lappend_int(route, watch_path(&rules->paths, steps.prefixes[i]));
		if (!list_has_string(rules->maps, steps.names[i]))
			continue;

		/* The object's own maps are in every version. */
		if (i > 0 && rules->read_path &&
			body_path_equal(rules->read_path, body_path_parse(steps.prefixes[i - 1])))
			return NIL;
		break;
	}
	return route;
}

/* A count or a last element depends on the whole list, even where the path has a match. */
static bool
needs_whole_list(Datum jsonpath)
{
	const char *text = DatumGetCString(DirectFunctionCall1(jsonpath_out, jsonpath));

	return strstr(text, ".size()") || strstr(text, "[last");
}

static List *
lists_on_path(Rules *rules, const ValueSource *source)
{
	Steps steps = source->constant.data ? (Steps){0} : steps_of(source);
	List *lists = NIL;

	/* The first step is skipped, since many providers call the whole object "data". */
	for (int i = 1; i < steps.count; i++)
	{
		bool is_last = i == steps.count - 1;
		ListOnPath *list;

		if (strcmp(steps.names[i], LIST_MEMBER) != 0)
			continue;
		list = palloc(sizeof(ListOnPath));
		*list = (ListOnPath){
			.source = source,
			.list = watch_path(&rules->paths, steps.prefixes[i]),
			.is_cut = watch_path(&rules->paths, join_paths(steps.prefixes[i - 1], CUT_MEMBER)),
			.element = NO_PATH,
			.is_search = source->jsonpath && (steps.goes_on || !is_last) &&
						 !needs_whole_list(source->jsonpath)};
		if (!is_last && steps.names[i + 1][0] != '-')
			list->element = watch_path(&rules->paths, steps.prefixes[i + 1]);
		lists = lappend(lists, list);
	}
	return lists;
}

void
watch_slot(Rules *rules, int slot, bool may_be_cut)
{
	foreach_ptr (Rule, rule, rules->all_rules)
	{
		Watch watch = {slot, may_be_cut && rule->values[slot] != NIL};

		foreach_ptr (const ValueSource, source, rule->values[slot])
		{
			if (may_be_cut)
				watch.lists = list_concat(watch.lists, lists_on_path(rules, source));
			if (rules->api_version_path != NO_PATH)
				watch.routes = lappend(watch.routes, route_of(rules, source));
		}
		if (list_member_ptr(watch.routes, NIL))
			watch.routes = NIL;
		if (watch.may_be_cut || watch.routes != NIL)
			rule->watches =
				lappend(rule->watches, memcpy(palloc(sizeof(Watch)), &watch, sizeof(Watch)));
	}
}

static bool
is_absent(const LocatedEvent *event, const List *route)
{
	for (int i = list_length(route) - 1; i >= 0; i--)
	{
		Slice span = span_at(event, list_nth_int(route, i));

		if (span.data)
			return i < list_length(route) - 1 && span.data[0] == '{';
	}
	return true;
}

static bool
is_absent_everywhere(const LocatedEvent *event, const List *routes)
{
	foreach_ptr (const List, route, routes)
		if (!is_absent(event, route))
			return false;
	return routes != NIL;
}

static bool
is_true(Slice span)
{
	return span.data && span.data[0] == 't';
}

static Slice
member_of(Slice object, const char *name)
{
	BodyPath *path = body_path_parse(name);
	Slice span;

	json_locate(object, &path, 1, &span);
	return span;
}

typedef struct Search
{
	ValueSource source;
	const LocatedEvent *event;
	Slice found;
} Search;

static void
run_search(void *arg)
{
	Search *search = arg;

	search->found = value_read(list_make1(&search->source), search->event, NULL);
}

/*
 * A search that fails will defer the event when its column is read, so here it counts as a value.
 */
static Slice
unconverted_value(const ValueSource *source, const LocatedEvent *event)
{
	Search search = {*source, event};

	search.source.form = FORM_UNCHANGED;
	if (source->jsonpath == 0)
		run_search(&search);
	else if (run_in_subxact(run_search, &search, SEARCH_TIMEOUT_MS))
		return slice_of("");
	return search.found;
}

static uint64
add_to_hash(uint64 hash, Slice json)
{
	return hash_bytes_extended((const unsigned char *) json.data, (int) json.len, hash);
}

static const char *
hash_text(uint64 hash)
{
	return psprintf("%llx", (unsigned long long) hash);
}

const char *
hash_of_value(const Extract *extract, int slot)
{
	foreach_ptr (const ValueSource, source, extract->rule->values[slot])
	{
		Slice value = unconverted_value(source, &extract->event);

		if (value.data)
			return hash_text(add_to_hash(0, value));
	}
	return NULL;
}

/* Whether the elements that the provider has left out could change the source's value. */
static bool
needs_the_rest(const ListOnPath *list, const LocatedEvent *event)
{
	return list->is_search ? unconverted_value(list->source, event).data == NULL :
							 span_at(event, list->element).data == NULL;
}

/* The cut list on which the slot's value depends, or NO_SLICE. */
static Slice
find_cut_list(const Watch *watch, const Extract *extract)
{
	const LocatedEvent *event = &extract->event;

	foreach_ptr (const ListOnPath, list, watch->lists)
		if (is_true(span_at(event, list->is_cut)) && needs_the_rest(list, event))
			return has_value(span_at(event, list->list)) ? span_at(event, list->list) :
														   slice_of("[]");

	/* The value may be the object around the list.  The provider's whole object is not one. */
	foreach_ptr (const ValueSource, source, extract->rule->values[watch->slot])
	{
		Slice value = span_at(event, source->path);

		if (value.data && value.data[0] == '{' && !source->jsonpath &&
			source->path != extract->rule->object_path && is_true(member_of(value, CUT_MEMBER)))
			return member_of(value, LIST_MEMBER);
	}
	return NO_SLICE;
}

/* Two pages that have the same hash hold the same elements, so the later replaces the earlier. */
static const char *
hash_ids(Slice list)
{
	Slice *elements;
	int count = json_elements(list, ANY_LENGTH, &elements);
	uint64 hash = 0;

	for (int i = 0; i < count; i++)
	{
		Slice id = member_of(elements[i], "id");

		hash = add_to_hash(hash, id.data ? id : elements[i]);
	}
	return hash_text(hash);
}

const char *
api_version_of(const Rules *rules, const Extract *extract)
{
	return extract->event.read_of ?
			   NULL :
			   key_from_json(span_at(&extract->event, rules->api_version_path));
}

List *
find_gaps(const Rules *rules, const Extract *extract)
{
	List *gaps = NIL;

	foreach_ptr (const Watch, watch, extract->rule->watches)
	{
		Slice cut = watch->may_be_cut ? find_cut_list(watch, extract) : NO_SLICE;
		Gap *gap;

		if (cut.data == NULL && !is_absent_everywhere(&extract->event, watch->routes))
			continue;
		gap = palloc(sizeof(Gap));
		*gap = (Gap){gap_name(slot_at(rules, watch->slot)), cut.data != NULL,
					 cut.data ? hash_ids(cut) : api_version_of(rules, extract)};
		gaps = lappend(gaps, gap);
	}
	return gaps;
}

static Presence
presence_of_source(const ValueSource *source, const LocatedEvent *event)
{
	BodyPath *paths[MAX_PATH_STEPS];
	Slice spans[MAX_PATH_STEPS];
	List *route = NIL;
	Steps steps;

	if (source->constant.data || source->is_outside_reads || source->from[0] == ELEMENT_STEP[0])
		return PATH_UNTOLD;
	if (source->jsonpath == 0 && span_at(event, source->path).data)
		return PATH_PRESENT;
	steps = steps_of(source);
	for (int i = 0; i < steps.count; i++)
	{
		paths[i] = body_path_parse(steps.prefixes[i]);
		route = lappend_int(route, i);
	}
	json_locate(span_at(event, BODY_PATH), paths, steps.count, spans);
	if (steps.count == 0 || spans[steps.count - 1].data)
		return PATH_PRESENT;
	return is_absent(&(LocatedEvent){.spans = spans}, route) ? PATH_ABSENT : PATH_UNTOLD;
}

Presence
path_presence(const Rules *rules, const Extract *extract, int slot)
{
	const List *sources = extract->rule->values[slot];
	Presence all = PATH_ABSENT;

	if (!value_is_carried(sources, extract->holds_object, extract->event.is_bare))
		return PATH_UNTOLD;
	foreach_ptr (const ValueSource, source, sources)
	{
		Presence one = presence_of_source(source, &extract->event);

		if (one != PATH_ABSENT && all != PATH_PRESENT)
			all = one;
	}
	return all;
}

int
length_of_list(Slice json)
{
	Slice *elements;

	if (json.data && json.data[0] == '{')
		json = member_of(json, LIST_MEMBER);
	return json.data ? json_elements(json, ANY_LENGTH, &elements) : 0;
}
