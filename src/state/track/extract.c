/*
 * extract.c
 *		What one event says to one track: of which record, and of which part of it.
 *
 * The event is authentic, but its body may hold anything.  A value that cannot
 * be used is reported in the Extract and never by an error, since an error here
 * would make the receipt fail and the event be lost.  Nothing here reads a table
 * or takes a lock.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "compat.h"
#include "exec/subxact.h"
#include "scheme/engine.h"
#include "state/track/extract.h"
#include "state/track/object.h"
#include "text/compare.h"
#include "text/name.h"
#include "text/pattern.h"
#include "text/text.h"

/* How long the SQL/JSON paths of one rule may take over an event's ids and amounts. */
#define READING_TIMEOUT_MS 1000

/* Returns a scalar's text, or NULL if the span is no scalar or its text is empty or too long. */
static const char *
usable_text(Slice span, size_t max_length)
{
	Slice value = json_scalar(span);

	return value.len > 0 && value.len <= max_length ? slice_to_string(value) : NULL;
}

const char *
key_from_json(Slice span)
{
	return usable_text(span, MAX_KEY_LENGTH);
}

/*
 * Whether the event passes the filter.  A read has only the provider's object, so a path
 * outside that applies only where the read has a value.  With only_outside, the paths inside
 * the object do not apply.
 */
static bool
filter_holds(const Rules *rules, const BoundFilter *bound, const LocatedEvent *event,
			 bool only_outside)
{
	for (int i = 0; bound->filter && i < bound->filter->npaths; i++)
	{
		const BodyPath *path = bound->filter->paths[i];
		Slice span = span_at(event, bound->paths[i]);

		if (filter_entry_holds(bound->filter, i, span) ||
			(only_outside && is_inside_object(rules, path)))
			continue;
		if (!event->read_of || span.data || body_path_is_inside(path, rules->read_path))
			return false;
	}
	return true;
}

bool
read_is_of_kind(const Rules *rules, const LocatedEvent *event)
{
	return rules->read_path && filter_holds(rules, &rules->read_filter, event, false);
}

/*
 * Returns the first rule that covers the event, or NULL.  A filter cannot be
 * applied to a body that is not JSON, so then the event's type decides alone,
 * and the event is reported as unreadable.
 */
static const Rule *
find_rule(const Rules *rules, const LocatedEvent *event)
{
	if (patterns_match(rules->except_types, event->event_type) ||
		(event->read_of && !read_is_of_kind(rules, event)))
		return NULL;
	foreach_ptr (const Rule, rule, rules->rules)
	{
		if (!(event->read_of ? rule->takes_reads :
							   patterns_match(rule->event_types, event->event_type)))
			continue;
		if (!event->is_json || filter_holds(rules, &rule->filter, event, false))
			return rule;
	}
	return NULL;
}

bool
find_mapping(Jsonb *map, Slice word, JsonbValue *mapped)
{
	JsonbIterator *entries;
	JsonbValue key;
	int matches = 0;

	if (getKeyJsonValueFromContainer(&map->root, word.data, (int) word.len, mapped))
		return true;
	entries = JsonbIteratorInit(&map->root);
	for (JsonbIteratorToken token; (token = JsonbIteratorNext(&entries, &key, true)) != WJB_DONE;)
		if (token == WJB_KEY && key.val.string.len == word.len &&
			pg_strncasecmp(key.val.string.val, word.data, word.len) == 0)
			matches += JsonbIteratorNext(&entries, mapped, true) == WJB_VALUE;
	return matches == 1;
}

const char *
map_word(Jsonb *map, const char *word)
{
	Slice bare = slice_trim(slice_of(word));
	JsonbValue mapped;

	if (map == NULL || !find_mapping(map, bare, &mapped))
		return pnstrdup(bare.data, bare.len);
	return mapped.type == jbvString ? pnstrdup(mapped.val.string.val, mapped.val.string.len) : NULL;
}

/*
 * A reconciliation is given the statuses of fetched objects, so a sync uses the map of a
 * rule that takes reads.  A capture's status is its payment's, but a refund's is not.
 */
const char *
state_for_provider_word(const Rules *rules, const char *word)
{
	const PartKind *own = linitial(rules->kinds);

	foreach_ptr (const Rule, rule, rules->rules)
	{
		JsonbValue mapped;

		if (rule->state_map == NULL || (rules->is_sync && !rule->takes_reads) ||
			!(rule->kind == own || rule->kind->role == ROLE_CAPTURE ||
			  rule->kind->machine == NULL) ||
			!find_mapping(rule->state_map, slice_trim(slice_of(word)), &mapped))
			continue;
		word = map_word(rule->state_map, word);
		if (rule->kind->role == ROLE_CAPTURE && strings_equal(word, "succeeded"))
			return "paid";
		break;
	}
	return word ? map_word(own->state_map, word) : NULL;
}

Slice
extract_value(const Rules *rules, const Extract *extract, int slot)
{
	return value_read(extract->rule->values[slot], &extract->event, &rules->money);
}

typedef struct Reading
{
	const Rules *rules;
	Extract *extract;
	const char *word;	 /* the provider's, for the state */
	const char *problem; /* why the event cannot be used */
} Reading;

static Slice
read_json(const Reading *reading, const List *sources)
{
	return sources ? value_read(sources, &reading->extract->event, &reading->rules->money) :
					 NO_SLICE;
}

/* Returns the first usable id or key among the sources. */
static const char *
read_id(const Reading *reading, const List *sources)
{
	const char *id = NULL;

	for (int i = 0; id == NULL && i < list_length(sources); i++)
		id = key_from_json(read_json(
			reading, list_length(sources) > 1 ? list_make1(list_nth(sources, i)) : sources));
	return id;
}

/* Reads what a record stores of an event.  This raises an error only if the rule may. */
static void
read_ids_and_amounts(void *arg)
{
	Reading *reading = arg;
	Extract *extract = reading->extract;
	const Rule *rule = extract->rule;
	int key_slot = reading->rules->key_slot;

	reading->word = usable_text(read_json(reading, rule->word), MAX_NAME_LENGTH);
	extract->state = reading->word ? map_word(rule->state_map, reading->word) : rule->state;
	extract->record_id = read_id(reading, rule->record_id);
	extract->key = key_slot == NO_SLOT || !rule->has_content ?
					   extract->record_id :
					   read_id(reading, rule->values[key_slot]);
	extract->alias = read_id(reading, rule->alias);
	extract->is_under_alias = rule->record_id == NIL && extract->alias;
	if (extract->record_id == NULL)
		extract->record_id = extract->is_under_alias ? extract->alias : extract->key;
	if (extract->is_under_alias)
		extract->alias = NULL;
	extract->part_id = read_id(reading, rule->part_id);
	extract->created = version_in_seconds(version_from_json(read_json(reading, rule->created)));
	extract->account = key_from_json(span_at(&extract->event, reading->rules->account_path));
	extract->currency = currency_from_json(read_json(reading, rule->currency));
	for (int i = 0; i < NAMOUNTS; i++)
	{
		Slice amount = read_json(reading, rule->amounts[i]);

		extract->amounts[i] = decimal_from_json(amount);
		if (amount.data && extract->amounts[i] == NULL)
			reading->problem = "an amount of money is not a number";
	}
}

/* A read's version is the object's own where it has one, and else the time of the read. */
static void
read_version(const Rules *rules, Extract *extract)
{
	const LocatedEvent *event = &extract->event;

	extract->version = version_from_json(span_at(event, extract->rule->version_path));
	if (event->read_of == NULL)
		return;
	if (extract->version)
		extract->is_count = version_is_count(extract->version, rules->version_unit);
	else if (rules->version_unit != VERSION_COUNTER)
		extract->version = version_at(event->as_of, rules->version_unit);
}

/* Sets the reason why the sync must not see the event, if there is one. */
static void
apply_filter(const Rules *rules, Extract *extract)
{
	const Rule *rule = extract->rule;

	extract->is_tested = rule->kind->role <= ROLE_CHECKOUT || rule->object_path != NO_PATH;
	if (!filter_holds(rules, &rules->filter, &extract->event, !extract->is_tested))
		extract->unused = UNUSED_FILTERED;

	/* An attempt or a capture repeats much of its payment, and a refund or a dispute does not. */
	extract->needs_object = !extract->is_tested && rules->filters_object &&
							(rule->kind->role > ROLE_CAPTURE ||
							 !filter_holds(rules, &rules->filter, &extract->event, false));

	foreach_ptr (const Untrusted, entry, rules->untrusted)
	{
		if (extract->unused != UNUSED_NONE || entry->field ||
			!has_value(span_at(&extract->event, entry->path)))
			continue;
		extract->unused = UNUSED_UNTRUSTED;
		extract->detail =
			psprintf("the event has \"%s\", which the sync's filter does not name%s%s", entry->text,
					 entry->hint ? ". " : "", entry->hint ? entry->hint : "");
	}
}

static Extract *
extract_by_rule(const Rules *rules, const Rule *rule, const LocatedEvent *event)
{
	Extract *extract = palloc0(sizeof(Extract));
	Reading reading = {rules, extract};
	Slice object = span_at(event, rule->object_path);
	ErrorData *error = NULL;

	extract->rule = rule;
	extract->event = *event;
	extract->holds_object = object.data && object.data[0] == '{';
	if (rule->may_raise)
		error = run_in_subxact(read_ids_and_amounts, &reading, READING_TIMEOUT_MS);
	else
		read_ids_and_amounts(&reading);
	read_version(rules, extract);

	if (event->is_json && rule->has_content)
		apply_filter(rules, extract);
	if (!event->is_json || error || reading.problem)
	{
		extract->unused = UNUSED_UNREADABLE_BODY;
		extract->detail = error ? error->message : reading.problem;
		extract->record_id = NULL;
	}
	else if (extract->record_id == NULL && extract->unused == UNUSED_NONE)
		extract->unused = UNUSED_MISSING_KEY;
	else if (reading.word == NULL && (rule->word || !rules->is_sync))
	{
		/* A sync's rule may have no state path, and then its events need no state. */
		if (extract->unused == UNUSED_NONE)
			extract->unused = UNUSED_UNKNOWN_STATE;
		extract->record_id = NULL;
	}
	return extract;
}

/* The event as a rule with "each" sees it, with the paths that start at the element located. */
static LocatedEvent
with_element(const Rules *rules, const LocatedEvent *event, Slice element)
{
	const BodyPath *start = body_path_parse(ELEMENT_STEP);
	Slice *spans = locate_paths(&rules->paths, json_nest(start, element));
	LocatedEvent located = *event;

	foreach_ptr (const BodyPath, path, rules->paths.paths)
		if (!body_path_equal(path, start) && !body_path_is_inside(path, start))
			spans[foreach_current_index(path)] = span_at(event, foreach_current_index(path));
	located.spans = spans;
	located.positions = NULL;
	return located;
}

/* Appends what one of the rules under "also" reads from the event. */
static List *
extract_further(List *extracts, const Rules *rules, const Rule *rule, const LocatedEvent *event)
{
	Slice *elements = NULL;
	int count = rule->each == NO_PATH ?
					1 :
					json_elements(span_at(event, rule->each), MAX_EACH_ELEMENTS, &elements);

	if (count < 0)
	{
		Extract *refusal = palloc(sizeof(Extract));

		*refusal =
			(Extract){.rule = rule,
					  .unused = UNUSED_UNREADABLE_BODY,
					  .detail = psprintf("a list has more than %d elements", MAX_EACH_ELEMENTS)};
		return lappend(extracts, refusal);
	}
	for (int i = 0; i < count; i++)
	{
		LocatedEvent located = elements ? with_element(rules, event, elements[i]) : *event;
		LocatedEvent as_event = located;

		CHECK_FOR_INTERRUPTS();

		/* A filter under "also" says whether a thing is there at all, so a read is no exception. */
		as_event.read_of = NULL;
		if (filter_holds(rules, &rule->filter, &as_event, false))
			extracts = lappend(extracts, extract_by_rule(rules, rule, &located));
	}
	return extracts;
}

List *
extract_event(const Rules *rules, const LocatedEvent *event)
{
	const Rule *rule = find_rule(rules, event);
	List *extracts = NIL;

	if (rule == NULL)
		return NIL;

	/* A rule that gives no id serves only a sync whose own key its events carry. */
	if (rule->record_id || rule->alias || !rules->is_sync ||
		(rule->also == NIL && rules->key_slot != NO_SLOT && rule->values[rules->key_slot]))
		extracts = list_make1(extract_by_rule(rules, rule, event));
	foreach_ptr (const Rule, further, rule->also)
		extracts = extract_further(extracts, rules, further, event);
	return extracts;
}
