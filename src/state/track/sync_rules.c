/*
 * sync_rules.c
 *		Adding a sync's columns, filter and options to its object's Rules.
 *
 * A sync names a value by one of the object's fields, by a path beneath such a field, or
 * by a path inside the provider's object.  Each rule has those in places of its own, so
 * every value that the sync needs is a "slot", which is bound once for each rule.
 */
#include "postgres.h"

#include "fmgr.h"
#include "lib/stringinfo.h"

#include "cache/interned.h"
#include "compat.h"
#include "crypto/crypto.h"
#include "scheme/definition.h"
#include "state/track/child_rules.h"
#include "state/track/gaps.h"
#include "state/track/object.h"
#include "text/compare.h"

#define MAX_EXPECTED 8

#define SOURCE_HINT                                                                                \
	"Give one of the object's fields, a dotted path inside the object such as "                    \
	"items.data.0.price.id, an object such as {\"from\": \"amount\", \"as\": \"money\"}, or an "   \
	"array of up to 8 of them."

/* The fields of a payment, by Amount, and then its currency. */
static const char *const money_fields[] = {"money.total", "money.captured", "money.refunded",
										   "money.disputed", "money.currency"};

static _Noreturn void
report_invalid_source(const Slot *slot, const char *problem)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					slot->field ? errmsg("invalid field \"%s\" in option \"expect\"", slot->field) :
					slot->column ? errmsg("invalid source for column \"%s\"", slot->column) :
								   errmsg("invalid value for option \"key\""),
					errdetail("It %s.", problem), errhint(SOURCE_HINT)));
}

/*
 * The length of the longest field's name that the text begins with, or 0.  In a rule that
 * lacks the field, the name must not be taken for a path: that rule's events simply do not
 * carry the field.
 */
static size_t
field_name_length(const Rules *rules, const char *text)
{
	size_t longest = 0;

	foreach_ptr (const char, name, rules->field_names)
	{
		size_t length = strlen(name);

		if (strncmp(text, name, length) == 0 && (!text[length] || text[length] == '.'))
			longest = Max(longest, length);
	}
	return longest;
}

static const List *
field_sources(const Rule *rule, const char *name)
{
	foreach_ptr (const Field, field, rule->fields)
		if (strcmp(field->name, name) == 0)
			return field->sources;
	return NIL;
}

/* The path whose presence withholds the field from this sync, or NO_PATH. */
static int
withholding_path(const Rules *rules, const char *field)
{
	foreach_ptr (const Untrusted, entry, rules->untrusted)
		if (strings_equal(entry->field, field))
			return entry->path;
	return NO_PATH;
}

/* Puts what a sync asks of a field on top of one of that field's own sources. */
static ValueSource
combine(const ValueSource *field, const ValueSource *asked, const char *inner, const Slot *slot)
{
	ValueSource source = *field;

	if ((inner[0] || asked->jsonpath) && (field->jsonpath || field->constant.data))
		report_invalid_source(slot, "leads beneath a field that is not a plain path");
	if (asked->jsonpath)
		source.jsonpath = asked->jsonpath;
	if (asked->form != FORM_UNCHANGED)
		source.form = asked->form;
	if (asked->currency_from)
		source.currency_from = asked->currency_from;
	if (asked->prefix)
		source.prefix = psprintf("%s%s", asked->prefix, field->prefix ? field->prefix : "");
	return source;
}

/* Returns the sources at which one rule's events have what the sync asks for. */
static List *
bind_for_rule(Rules *rules, const Rule *rule, ValueSource asked, const Slot *slot)
{
	const char *from = asked.from ? asked.from : "";
	size_t length = field_name_length(rules, from);
	const char *name = pnstrdup(from, length ? length : strcspn(from, "."));
	const char *inner = length ? from + length + (from[length] != '\0') : from;
	const char *column = slot->field ? NULL : slot->column;
	const List *starts = length			   ? field_sources(rule, name) :
						 rule->object_text ? list_make1(plain_source(NULL)) :
											 NIL;
	List *sources = NIL;

	if (asked.constant.data)
		return list_make1(bind_source(rules, rule, &asked, NULL, column));
	if (asked.currency_from)
	{
		const List *field = field_sources(rule, asked.currency_from);

		asked.currency_from =
			field ? source_start(rule, linitial(field)) :
					join_paths(rule->object_text ? rule->object_text : "", asked.currency_from);
	}
	foreach_ptr (const ValueSource, start, starts)
	{
		ValueSource source = combine(start, &asked, inner, slot);
		const char *path = join_paths(source_start(rule, &source), inner);
		ValueSource *bound = bind_source(rules, rule, &source, path, column);

		if (bound == NULL)
			report_invalid_source(slot, "has too many steps");
		bound->from = path;
		bound->is_in_object = length == 0;
		bound->withheld_by = withholding_path(rules, name);
		sources = lappend(sources, bound);
	}
	return sources;
}

/* If the source names a sum or the currency of a payment, makes the slot one of that kind. */
static void
classify(const Rules *rules, Slot *slot, const ValueSource *source)
{
	const char *name = rules->is_payment && !source->jsonpath ? source->from : NULL;
	Section sums = {rules->sums ? &rules->sums->root : NULL};

	for (int i = 0; i < lengthof(money_fields); i++)
		if (strings_equal(name, money_fields[i]))
		{
			slot->kind = i < NSUMS ? SLOT_MONEY : SLOT_CURRENCY;
			slot->amount = i % NSUMS;
		}
	if (name && rules->sums && section_value(&sums, name))
	{
		slot->kind = SLOT_RECORD_SUM;
		slot->amount = section_word(&sums, name, WORDS(SUM_NAMES), 0);
	}
	if (slot->kind == SLOT_VALUE && name && strncmp(name, "money.", strlen("money.")) == 0 &&
		field_name_length(rules, name) == 0)
		report_invalid_source(slot, "is not money.total, money.captured, money.refunded, "
									"money.disputed or money.currency");
	if (slot->kind != SLOT_VALUE && (source->prefix || source->currency_from ||
									 (source->form > FORM_MINOR && source->form != FORM_UNCHANGED &&
									  slot->kind != SLOT_CURRENCY)))
		report_invalid_source(slot,
							  "names a sum of money, which takes only \"as\": money or minor");
	slot->form = source->form;
}

/* Adds a slot, binds it for every rule, and returns its index. */
static int
bind_slot(Rules *rules, Slot named, const List *asked)
{
	Slot *slot = memcpy(palloc(sizeof(Slot)), &named, sizeof(Slot));
	int index = list_length(rules->slots);

	foreach_ptr (const ValueSource, source, asked)
		classify(rules, slot, source);
	if (slot->kind != SLOT_VALUE && (list_length(asked) > 1 || slot->column == NULL))
		report_invalid_source(slot, "names a sum of money, which must be a column's only source");
	rules->slots = lappend(rules->slots, slot);
	if (slot->kind != SLOT_VALUE && slot->field == NULL)
		(void) use_path(&rules->paths, NULL, slot->column);

	foreach_ptr (Rule, rule, rules->all_rules)
		foreach_ptr (const ValueSource, source, asked)
			if (slot->kind == SLOT_VALUE && rule->has_content)
				rule->values[index] =
					list_concat(rule->values[index], bind_for_rule(rules, rule, *source, slot));
	return index;
}

static int
add_slot(Rules *rules, Slot named, const JsonbValue *description)
{
	const char *problem;
	List *asked = value_parse(description, &problem);

	if (problem)
		report_invalid_source(&named, problem);
	return bind_slot(rules, named, asked);
}

/* An API version changes all of a list's elements alike, so only the first is watched. */
static List *
sources_in_first_element(const ChildRules *child, int column)
{
	List *sources = NIL;

	foreach_ptr (const ValueSource, list, child->from)
		foreach_ptr (const ValueSource, inner, child->sources[column])
		{
			const char *path = join_paths(list->from, "0");

			sources =
				lappend(sources, plain_source(join_paths(path, inner->from ? inner->from : "")));
		}
	return sources;
}

static void
add_child_slots(Rules *rules, ChildRules *child)
{
	child->slot = bind_slot(rules, (Slot){.column = child->name}, child->from);
	if (slot_at(rules, child->slot)->kind != SLOT_VALUE)
		report_invalid_source(slot_at(rules, child->slot), "names a sum of money, not a list");
	foreach_ptr (Rule, rule, rules->all_rules)
	{
		const List *sources = rule->values[child->slot];

		if (sources && child->has_money)
			((ValueSource *) linitial(sources))->currency = bind_currency(rules, rule);
	}
	watch_slot(rules, child->slot, true);

	for (int i = CHILD_KEY + 1; i < child->ncolumns; i++)
	{
		Slot slot = {.column = psprintf("%s.%s", child->name, child->columns[i])};

		watch_slot(rules, bind_slot(rules, slot, sources_in_first_element(child, i)), false);
	}
}

static void
add_slots(Rules *rules, const Section *columns, const Section *options)
{
	List *copied = section_keys(columns);
	const Section *expect = section_object(options, "expect");
	List *expected = expect ? section_keys(expect) : NIL;
	const JsonbValue *key = section_value(options, "key");
	int nslots = list_length(copied) + list_length(expected) + 2;

	if (list_length(copied) > MAX_COPIED_COLUMNS)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("a sync can copy at most %d columns", MAX_COPIED_COLUMNS),
						errhint("Copy the whole object into a jsonb column, with the path \"\".")));
	if (list_length(expected) > MAX_EXPECTED)
		section_refuse(options, "expect", psprintf("can have at most %d fields", MAX_EXPECTED));
	rules->ncopied = list_length(copied);
	rules->nexpected = list_length(expected);
	rules->children = compile_children(options);
	foreach_ptr (ChildRules, child, rules->children)
		nslots += child->ncolumns;
	foreach_ptr (Rule, rule, rules->all_rules)
		rule->values = palloc0(nslots * sizeof(List *));

	foreach_ptr (const char, name, copied)
		watch_slot(rules, add_slot(rules, (Slot){.column = name}, section_value(columns, name)),
				   true);
	foreach_ptr (char, field, expected)
	{
		Slot slot = {.column = section_string(expect, field), .field = field};
		JsonbValue path = {jbvString, .val.string = {(int) strlen(slot.field), field}};

		if (slot.column == NULL)
			section_refuse(expect, slot.field, "must be the name of a column");
		(void) add_slot(rules, slot, &path);
	}
	rules->key_slot = key ? add_slot(rules, (Slot){0}, key) : NO_SLOT;
	if (key)
	{
		watch_slot(rules, rules->key_slot, false);
		foreach_ptr (Rule, rule, rules->all_rules)
			rule->may_raise |= value_may_raise(rule->values[rules->key_slot]);
	}

	/* The object decides nothing, so it must not count among the paths that need a signature. */
	rules->object_slot = bind_slot(rules, (Slot){.column = ""}, list_make1(plain_source("")));
	foreach_ptr (ChildRules, child, rules->children)
		add_child_slots(rules, child);
}

/* A filter that names an untrusted path has taken over the decision about that path. */
static void
add_filter(Rules *rules, Jsonb *filter)
{
	ListCell *cell;

	rules->filter = filter_bind(&rules->paths, filter);
	for (int i = 0; rules->filter.filter && i < rules->filter.filter->npaths; i++)
	{
		rules->filters_object |= is_inside_object(rules, rules->filter.filter->paths[i]);
		foreach (cell, rules->untrusted)
			if (rules->filter.paths[i] == ((Untrusted *) lfirst(cell))->path)
				rules->untrusted = foreach_delete_current(rules->untrusted, cell);
	}
}

static const char *
json_text(Jsonb *json)
{
	return json ? JsonbToCString(NULL, &json->root, 0) : "";
}

/* The hash is stored, so it is taken of text, which is the same on every machine. */
static uint32
hash_text(const char *text)
{
	char digest[SHA256_BYTES];
	uint32 hash = 0;

	crypto_sha256(slice_to_utf8(slice_of(text)), digest);
	for (int i = 0; i < sizeof(hash); i++)
		hash = hash << 8 | (unsigned char) digest[i];
	return hash;
}

static void *
compile_sync(void *arg)
{
	const SyncSettings *settings = arg;
	Rules *rules = compile_object(settings->object, settings->definition);
	Section options = {&settings->options->root, "", .noun = "option",
					   .hint = "For example {\"tie_order\": [\"*.created\", \"*\"], "
							   "\"expect\": {\"money.captured\": \"price\"}}."};

	if (section_value(&options, "tie_order"))
		rules->tie_order = section_strings(&options, "tie_order", MAX_RULE_PATTERNS);
	add_filter(rules, settings->filter);
	add_slots(rules, &(Section){&settings->columns->root}, &options);
	rules->settings =
		hash_text(psprintf("%s %s %s", json_text(settings->columns), json_text(settings->filter),
						   json_text(settings->options)));
	if (section_value(&options, "key"))
		rules->key_setting =
			hash_text(json_text(JsonbValueToJsonb(section_value(&options, "key"))));
	return rules;
}

const Rules *
rules_for_sync(const SyncSettings *settings)
{
	const Jsonb *parts[] = {settings->definition, settings->columns, settings->filter,
							settings->options};
	StringInfoData key;
	const Rules *rules;

	/* Each part begins with its length, so different settings give different keys. */
	initStringInfo(&key);
	for (int i = 0; i < lengthof(parts); i++)
		appendBinaryStringInfo(&key, parts[i] ? (const char *) parts[i] : "\0\0\0",
							   parts[i] ? (int) VARSIZE(parts[i]) : VARHDRSZ);
	rules = intern_value((Slice){key.data, key.len}, compile_sync,
						 unconstify(SyncSettings *, settings));
	pfree(key.data);
	return rules;
}

/* Raises, naming the offending key, if any object of a scheme's definition is bad. */
PG_FUNCTION_INFO_V1(sphook_check_objects);

Datum
sphook_check_objects(PG_FUNCTION_ARGS)
{
	Section scheme = {&PG_GETARG_JSONB_P(0)->root, ""};
	const Section *objects =
		JsonContainerIsObject(scheme.object) ? section_object(&scheme, "objects") : NULL;
	List *names = objects ? section_keys(objects) : NIL;

	foreach_ptr (const char, name, names)
	{
		const Section *object = section_object(objects, name);
		Rules *rules =
			object ? compile_object(name, JsonbValueToJsonb(section_value(objects, name))) : NULL;

		if (rules && money_exponents(&rules->money) == NULL)
			section_refuse(object, "money.currencies", "is not the name of a built-in list");
	}
	PG_RETURN_VOID();
}
