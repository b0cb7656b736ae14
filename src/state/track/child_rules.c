/*
 * child_rules.c
 *		The option "children": which list fills which table, and how its elements are read.
 *
 * An element is read as if it were a small event, so a child's column can have any source
 * that a parent's can.
 */
#include "postgres.h"

#include "utils/varlena.h"

#include "compat.h"
#include "state/track/child_rules.h"
#include "state/track/object.h"

/* The first of an element's paths is a placeholder, at which the object's currency is put. */
#define OBJECT_CURRENCY 0

static ValueSource *
source_at(int path)
{
	ValueSource *source = plain_source(NULL);

	source->path = path;
	return source;
}

/* An amount is in its element's own currency, if the element has one, and else in the object's. */
static void
bind_to_element(ChildRules *child, ValueSource *source)
{
	PathSet *paths = &child->paths;

	source->path =
		source->constant.data ? NO_PATH : watch_path(paths, source->from ? source->from : "");
	if (source->form != FORM_MONEY && source->form != FORM_MINOR)
		return;
	if (source->currency_from)
		source->currency = list_make1(source_at(watch_path(paths, source->currency_from)));
	else
	{
		source->currency =
			list_make2(source_at(watch_path(paths, "currency")), source_at(OBJECT_CURRENCY));
		child->has_money = true;
	}
}

static void
add_column(ChildRules *child, const char *name, List *sources)
{
	foreach_ptr (ValueSource, source, sources)
		bind_to_element(child, source);
	child->columns[child->ncolumns] = name;
	child->sources[child->ncolumns++] = sources;
}

static void
compile_columns(ChildRules *child, const Section *entry)
{
	const Section *copied = section_object(entry, "columns");
	List *names = copied ? section_keys(copied) : NIL;
	const char *given = section_string(entry, "key_column");
	const char *key_column = given ? given : "id";

	if (list_length(names) > MAX_COPIED_COLUMNS)
		section_refuse(entry, "columns",
					   psprintf("can have at most %d columns", MAX_COPIED_COLUMNS));
	if (strcmp(key_column, child->parent_column) == 0)
		section_refuse(entry, "key_column", "must differ from parent_column");
	child->columns = palloc((list_length(names) + 1) * sizeof(char *));
	child->sources = palloc((list_length(names) + 1) * sizeof(List *));
	child->paths.paths = list_make1(body_path_parse(ELEMENT_STEP));

	add_column(child, key_column,
			   section_value(entry, "key") ? section_sources(entry, "key") :
											 list_make1(plain_source("id")));
	foreach_ptr (const char, name, names)
	{
		if (strcmp(name, key_column) == 0 || strcmp(name, child->parent_column) == 0)
			section_refuse(copied, name, "is already the key_column or the parent_column");
		if (section_value(copied, name) == NULL)
			section_refuse(copied, name, "is not a dotted path, an object, or an array of them");
		add_column(child, name, section_sources(copied, name));
	}
}

/* Only at a plain path can one see whether the provider has cut the list short. */
static List *
parse_list(const Section *entry)
{
	List *sources = section_sources(entry, "from");

	if (sources == NIL)
		section_refuse(entry, "from", "is required");
	foreach_ptr (const ValueSource, source, sources)
		if (source->jsonpath || source->constant.data || source->form != FORM_UNCHANGED)
			section_refuse(entry, "from", "must be a field or a dotted path, or an array of them");
	return sources;
}

/* sphook_sync() has replaced each table's name by its qualified one. */
static ChildRules *
compile_child(const Section *children, const char *name)
{
	ChildRules *child = palloc0(sizeof(ChildRules));
	const Section *entry = section_object(children, name);
	List *parts;

	if (entry == NULL || !SplitIdentifierString(pstrdup(name), '.', &parts) ||
		list_length(parts) != 2)
		section_refuse(children, name, "must be an object, under the name of a table");
	section_check_keys(entry, WORDS("from", "parent_column", "key_column", "key", "columns"), NULL);
	child->name = name;
	child->schema = linitial(parts);
	child->table = lsecond(parts);
	child->from = parse_list(entry);
	child->parent_column = section_string(entry, "parent_column");
	if (child->parent_column == NULL)
		section_refuse(entry, "parent_column", "is required");
	compile_columns(child, entry);
	return child;
}

List *
compile_children(const Section *options)
{
	Section hinted = *options;
	const Section *section;
	List *children = NIL;
	List *names;

	hinted.hint = "For example {\"children\": {\"items\": {\"from\": \"items.data\", "
				  "\"parent_column\": \"subscription\", \"columns\": {\"price\": \"price.id\"}}}}.";
	section = section_object(&hinted, "children");
	names = section ? section_keys(section) : NIL;
	if (list_length(names) > MAX_CHILD_TABLES)
		section_refuse(&hinted, "children",
					   psprintf("can have at most %d tables", MAX_CHILD_TABLES));
	foreach_ptr (const char, name, names)
		children = lappend(children, compile_child(section, name));
	return children;
}

LocatedEvent
locate_element(const ChildRules *child, Slice element, Slice currency)
{
	Slice *spans = locate_paths(&child->paths, element);

	spans[OBJECT_CURRENCY] = currency;
	return (LocatedEvent){.is_json = true, .spans = spans};
}
