/*
 * object.c
 *		Compiling an object's definition into Rules.
 *
 * Paths in a definition start at the root of the body.  sync_rules.c adds what a sync's
 * arguments ask for.  Nothing here reads a table or takes a lock.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "compat.h"
#include "scheme/definition.h"
#include "state/track/object.h"
#include "store/event_store.h"

#define MAX_RULES 64
#define MAX_FURTHER_RULES 8
#define MAX_FIELDS 63
#define MAX_UNTRUSTED 8
#define MAX_MAPS 20
#define MAX_EXPONENT 30

#define AMOUNT_NAMES "total", "captured", "refunded", "disputed"
#define RULE_KEYS                                                                                  \
	"filter", "key_path", "alias_path", "part", "part_path", "state_path", "state_map", "state",   \
		"version_path", "created_path", "object_path", "fields", "amounts", "pending_counts",      \
		"refunds_all"

/* A copy of a key's value, which must be an object, or NULL. */
static Jsonb *
section_jsonb(const Section *section, const char *key)
{
	return section_object(section, key) ? JsonbValueToJsonb(section_value(section, key)) : NULL;
}

/* The same for an object that maps words to states or to null. */
static Jsonb *
section_state_map(const Section *section)
{
	const Section *map = section_object(section, "state_map");
	List *words = map ? section_keys(map) : NIL;

	foreach_ptr (const char, word, words)
		(void) section_string(map, word);
	return section_jsonb(section, "state_map");
}

/* Reads a key that holds one path.  Only object_path may be "", the whole body. */
static const char *
section_path(const Section *section, const char *key)
{
	const char *text = section_string(section, key);

	if (text && (strcmp(key, "object_path") == 0 ? path_or_root : body_path_parse)(text) == NULL)
		section_refuse(section, key, "must be a dotted path, such as data.object.id");
	return text;
}

List *
section_sources(const Section *section, const char *key)
{
	const JsonbValue *description = section ? section_value(section, key) : NULL;
	const char *problem = NULL;
	List *sources = description ? value_parse(description, &problem) : NIL;

	if (problem)
		section_refuse(section, key, problem);
	return sources;
}

const char *
source_start(const Rule *rule, const ValueSource *source)
{
	return source->from ? source->from : rule->object_text ? rule->object_text : "";
}

static List *
bind_sources(Rules *rules, const Rule *rule, const List *sources)
{
	List *bound = NIL;

	foreach_ptr (const ValueSource, source, sources)
		bound = lappend(bound, bind_source(rules, rule, source, source_start(rule, source), NULL));
	return bound;
}

/* Binds a value that is read from every event, before any column is. */
static List *
bind_key(Rules *rules, Rule *rule, const Section *section, const char *key)
{
	List *bound = bind_sources(rules, rule, section_sources(section, key));

	rule->may_raise |= value_may_raise(bound);
	return bound;
}

static List *
bind_path(Rules *rules, const Rule *rule, const char *path)
{
	return path && path_or_root(path) ?
			   list_make1(bind_source(rules, rule, plain_source(path), path, NULL)) :
			   NIL;
}

List *
bind_currency(Rules *rules, const Rule *rule)
{
	if (rule->currency)
		return rule->currency;
	if (rules->currency)
		return bind_sources(rules, rule, rules->currency);
	return bind_path(rules, rule,
					 rule->object_text ? join_paths(rule->object_text, "currency") : NULL);
}

static bool
is_outside_reads(const Rules *rules, const char *text)
{
	const BodyPath *path = path_or_root(text);

	return rules->read_path && path && strncmp(text, ELEMENT_STEP, strlen(ELEMENT_STEP)) != 0 &&
		   !body_path_equal(path, rules->read_path) && !body_path_is_inside(path, rules->read_path);
}

bool
is_inside_object(const Rules *rules, const BodyPath *path)
{
	foreach_ptr (const Rule, rule, rules->all_rules)
		if (rule->object_path != NO_PATH &&
			body_path_is_inside(path, list_nth(rules->paths.paths, rule->object_path)))
			return true;
	return false;
}

ValueSource *
bind_source(Rules *rules, const Rule *rule, const ValueSource *source, const char *path,
			const char *column)
{
	ValueSource *bound = memcpy(palloc(sizeof(ValueSource)), source, sizeof(ValueSource));

	bound->path = use_path(&rules->paths, source->constant.data ? NULL : path, column);
	if (source->constant.data)
		return bound;
	bound->is_outside_reads = is_outside_reads(rules, path);
	if (source->form == FORM_MONEY || source->form == FORM_MINOR)
		bound->currency = source->currency_from ? bind_path(rules, rule, source->currency_from) :
												  bind_currency(rules, rule);
	return bound->path == NO_PATH ? NULL : bound;
}

const PartKind *
find_part_kind(const Rules *rules, const char *name)
{
	foreach_ptr (const PartKind, kind, rules->kinds)
		if (strcmp(kind->name, name) == 0)
			return kind;
	return NULL;
}

/* Returns the kind of part that has this name, adding it if it is new.  parts may be NULL. */
static const PartKind *
add_part_kind(Rules *rules, const Section *parts, const char *name)
{
	static const char *const roles[] = {OWN_PART, "checkout", "attempt",  "capture",
										"refund", "dispute",  "reversal", "dispute_reversal"};
	const Section *own = parts ? section_object(parts, name) : NULL;
	PartKind *kind;

	if (find_part_kind(rules, name))
		return find_part_kind(rules, name);
	kind = palloc0(sizeof(PartKind));
	kind->name = name;
	kind->role = ROLE_OTHER;
	for (int i = 0; i < lengthof(roles); i++)
		if (strcmp(name, roles[i]) == 0)
			kind->role = i;
	if (rules->machine && kind->role >= ROLE_CAPTURE && kind->role != ROLE_DISPUTE)
		kind->machine = MOVEMENT_MACHINE;
	if (own)
	{
		section_check_keys(own, WORDS("machine", "state_map"), NULL);
		if (section_string(own, "machine"))
			kind->machine = section_string(own, "machine");
		kind->state_map = section_state_map(own);
	}
	rules->kinds = lappend(rules->kinds, kind);
	return kind;
}

const Rule *
rule_of_shape(const Rules *rules, uint32 shape)
{
	foreach_ptr (Rule, rule, rules->all_rules)
		if (rule->shape == shape)
			return rule;
	return NULL;
}

static Rules *
new_rules(void)
{
	Rules *rules = palloc0(sizeof(Rules));

	rules->paths.paths = list_make1(body_path_root());
	rules->key_slot = rules->object_slot = NO_SLOT;
	rules->account_path = NO_PATH;
	return rules;
}

Rules *
rules_for_track(const char *key_path, const char *state_path, const char *version_path)
{
	Rules *rules = new_rules();
	Rule *rule = palloc0(sizeof(Rule));

	rule->each = rule->object_path = NO_PATH;
	rule->record_id = bind_path(rules, rule, key_path);
	rule->kind = add_part_kind(rules, NULL, OWN_PART);
	rule->word = bind_path(rules, rule, state_path);
	rule->version_path = use_path(&rules->paths, version_path, NULL);
	rule->has_content = true;
	rules->rules = rules->all_rules = list_make1(rule);
	return rules;
}

static void
compile_state(Rules *rules, Rule *rule, const Section *section, const Section *object)
{
	const char *version_path = section_path(section, "version_path");

	rule->state = section_string(section, "state");
	rule->word = bind_key(rules, rule, section, "state_path");
	rule->state_map = section_state_map(section);
	rule->version_path = use_path(
		&rules->paths, version_path ? version_path : section_path(object, "version_path"), NULL);

	if (rule->state && rule->word)
		section_refuse(section, "state", "cannot be given together with state_path");
	if (rule->state_map && rule->word == NIL)
		section_refuse(section, "state_map", "needs a state_path");
	if (rules->machine == NULL && (rule->state || rule->word))
		section_refuse(section, rule->state ? "state" : "state_path",
					   "needs the object to have a machine");
}

static FieldSet
field_bit(Rules *rules, const Section *section, const char *name)
{
	int position = 0;

	while (position < list_length(rules->field_names) &&
		   strcmp(list_nth(rules->field_names, position), name) != 0)
		position++;
	if (position == MAX_FIELDS)
		section_refuse(section, "fields", psprintf("makes more than %d fields", MAX_FIELDS));
	if (position == list_length(rules->field_names))
		rules->field_names = lappend(rules->field_names, unconstify(char *, name));
	return UINT64CONST(1) << position;
}

/* The shape is stored, so every release must work it out in this way. */
static void
compile_fields(Rules *rules, Rule *rule, const Section *section)
{
	const Section *fields = section_object(section, "fields");
	List *names = fields ? section_keys(fields) : NIL;

	rule->carried = rule->object_text ? WHOLE_OBJECT : 0;
	rule->shape = rule->object_text != NULL;
	foreach_ptr (const char, name, names)
	{
		Field *field = palloc(sizeof(Field));
		const ValueSource *first;
		FieldSet bit;

		*field = (Field){name, section_sources(fields, name)};
		if (field->sources == NIL)
			continue;
		first = linitial(field->sources);
		bit = field_bit(rules, section, field->name);
		rule->fields = lappend(rule->fields, field);
		rule->carried |= bit;
		if (!first->constant.data && is_outside_reads(rules, source_start(rule, first)))
			rule->outside_reads |= bit;
		for (const char *c = field->name; *c; c++)
			rule->shape = hash_combine(rule->shape, (unsigned char) *c);
		rule->shape = hash_combine(rule->shape, (rule->outside_reads & bit) != 0);
	}
}

static bool
section_flag(const Section *section, const char *key)
{
	const JsonbValue *flag = section_value(section, key);

	if (flag && flag->type != jbvBool)
		section_refuse(section, key, "must be true or false");
	return flag && flag->val.boolean;
}

static void
compile_amounts(Rules *rules, Rule *rule, const Section *section)
{
	static const char *const names[] = {AMOUNT_NAMES, "released"};
	const Section *amounts = section_object(section, "amounts");
	bool moves_money = rule->kind->role >= ROLE_CAPTURE;

	rule->counts_pending = section_flag(section, "pending_counts");
	rule->refunds_all = section_flag(section, "refunds_all");
	if (amounts == NULL)
		return;
	if (!rules->is_payment)
		section_refuse(section, "amounts", "needs the object's machine to be " PAYMENT_MACHINE);
	section_check_keys(amounts, moves_money ? WORDS("amount") : WORDS(AMOUNT_NAMES, "released"),
					   WORDS("currency"));
	for (int i = 0; i < (moves_money ? 1 : NAMOUNTS); i++)
		rule->amounts[i] = bind_key(rules, rule, amounts, moves_money ? "amount" : names[i]);
	rule->currency = bind_key(rules, rule, amounts, "currency");
	rule->currency = bind_currency(rules, rule);
	rule->may_raise |= value_may_raise(rule->currency);
}

/*
 * Compiles a rule's patterns.  The type of a read becomes a flag and is removed from the
 * patterns, so that a provider's event of that type cannot pass for a read.
 */
static List *
compile_event_types(const Section *section, bool *takes_reads)
{
	List *patterns = section_strings(section, "event_types", MAX_RULE_PATTERNS);
	ListCell *cell;

	if (patterns == NIL)
		section_refuse(section, "event_types", "must list at least one pattern");
	*takes_reads = false;
	foreach (cell, patterns)
		if (strcmp(lfirst(cell), REFRESH_EVENT_TYPE) == 0)
		{
			*takes_reads = true;
			patterns = foreach_delete_current(patterns, cell);
		}
	return patterns;
}

/* Compiles the keys that the rules under "also" have too. */
static Rule *
compile_rule(Rules *rules, const Section *section, const Section *object)
{
	Rule *rule = palloc0(sizeof(Rule));
	const char *part = section_string(section, "part");
	bool has_own_created =
		getKeyJsonValueFromContainer(section->object, "created_path", strlen("created_path"), NULL);

	rule->filter = filter_bind(&rules->paths, section_jsonb(section, "filter"));
	rule->each = watch_path(&rules->paths, section_path(section, "each"));
	rule->object_text = section_path(section, "object_path");
	rule->object_path = watch_path(&rules->paths, rule->object_text);
	rule->record_id = bind_key(rules, rule, section, "key_path");
	rule->alias = bind_key(rules, rule, section, "alias_path");
	rule->kind = add_part_kind(rules, section_object(object, "parts"), part ? part : OWN_PART);
	rule->part_id = bind_key(rules, rule, section, "part_path");
	if (rule->part_id && part == NULL)
		section_refuse(section, "part_path", "needs a part");
	rule->created = bind_key(rules, rule, has_own_created ? section : object, "created_path");
	compile_state(rules, rule, section, object);
	compile_fields(rules, rule, section);
	compile_amounts(rules, rule, section);

	rule->has_content =
		rule->state || rule->word || rule->carried != 0 || section_value(section, "amounts");
	rules->all_rules = lappend(rules->all_rules, rule);
	return rule;
}

static Rule *
compile_first_rule(Rules *rules, const Section *section, const Section *object)
{
	List *further = section_objects(section, "also", MAX_FURTHER_RULES);
	Rule *rule = compile_rule(rules, section, object);

	rule->event_types = compile_event_types(section, &rule->takes_reads);
	foreach_ptr (const Section, inner, further)
	{
		section_check_keys(inner, WORDS(RULE_KEYS), WORDS("each"));
		rule->also = lappend(rule->also, compile_rule(rules, inner, object));
	}
	return rule;
}

/* Finds what all the rules depend on: where reads go, and whether the object is a payment. */
static void
survey_rules(Rules *rules, const List *sections)
{
	const Section *reader = NULL;

	foreach_ptr (Section, section, sections)
	{
		List *all = lcons(section, section_objects(section, "also", MAX_FURTHER_RULES));
		bool takes_reads;

		section_check_keys(section, WORDS("event_types", RULE_KEYS), WORDS("also"));
		(void) compile_event_types(section, &takes_reads);
		if (takes_reads && reader == NULL)
			reader = section;
		if (takes_reads && rules->read_path == NULL && section_path(section, "object_path"))
			rules->read_path = path_or_root(section_path(section, "object_path"));
		for (int i = 0; rules->machine && i < list_length(all); i++)
			rules->is_payment |= strcmp(rules->machine, PAYMENT_MACHINE) == 0 &&
								 (section_value(list_nth(all, i), "amounts") ||
								  section_value(list_nth(all, i), "part"));
	}
	if (reader && rules->read_path == NULL)
		section_refuse(reader, "object_path", "must say where a refreshed object goes");
}

static void
compile_money(Rules *rules, const Section *object)
{
	const Section *money = section_object(object, "money");
	const Section *sums = section_object(object, "sums");
	const JsonbValue *currencies = money ? section_value(money, "currencies") : NULL;
	List *names = sums ? section_keys(sums) : NIL;

	foreach_ptr (const char, name, names)
		(void) section_word(sums, name, WORDS(SUM_NAMES), 0);
	if (sums && !rules->is_payment)
		section_refuse(object, "sums", "needs rules that have amounts");
	rules->sums = section_jsonb(object, "sums");

	rules->money.currencies = "iso";
	if (money == NULL)
		return;
	section_check_keys(money, WORDS("unit", "currencies", "currency"), NULL);
	rules->money.is_major = section_word(money, "unit", WORDS("minor", "major"), 0);
	rules->currency = section_sources(money, "currency");
	if (currencies && currencies->type == jbvString)
		rules->money.currencies = section_string(money, "currencies");
	else if ((rules->money.exponents = section_jsonb(money, "currencies")) != NULL)
	{
		const Section *exponents = section_object(money, "currencies");

		names = section_keys(exponents);
		foreach_ptr (const char, name, names)
			if (section_integer(exponents, name, 0, MAX_EXPONENT, -1) < 0 ||
				strpbrk(name, "abcdefghijklmnopqrstuvwxyz"))
				section_refuse(exponents, name,
							   "must be in upper case, and give a number of decimals");
	}
}

/* Each element of "prefer" is a state, or an array of states that are equally good. */
static List *
compile_prefer(const Section *object)
{
	const JsonbValue *array = section_value(object, "prefer");
	List *ranks = NIL;
	JsonbIterator *iterator;
	JsonbIteratorToken token;
	JsonbValue value;
	int depth = 0;

	if (array == NULL)
		return NIL;
	if (array->type != jbvBinary)
		section_refuse(object, "prefer", "must be an array of states");
	iterator = JsonbIteratorInit(array->val.binary.data);
	while ((token = JsonbIteratorNext(&iterator, &value, false)) != WJB_DONE)
	{
		depth += (token == WJB_BEGIN_ARRAY) - (token == WJB_END_ARRAY);
		if (depth > 2 || token == WJB_BEGIN_OBJECT ||
			(token == WJB_ELEM && value.type != jbvString))
			section_refuse(object, "prefer", "must be an array of states");
		if ((token == WJB_BEGIN_ARRAY && depth == 2) || (token == WJB_ELEM && depth == 1))
			ranks = lappend(ranks, NIL);
		if (token == WJB_ELEM && ranks != NIL)
			llast(ranks) =
				lappend(llast(ranks), pnstrdup(value.val.string.val, value.val.string.len));
	}
	return ranks;
}

static Untrusted *
compile_untrusted(Rules *rules, const Section *section)
{
	Untrusted *entry = palloc(sizeof(Untrusted));

	section_check_keys(section, WORDS("path", "field", "hint"), NULL);
	*entry = (Untrusted){.text = section_path(section, "path"),
						 .field = section_string(section, "field"),
						 .hint = section_string(section, "hint")};
	if (entry->text == NULL)
		section_refuse(section, "path", "is required");
	entry->path = watch_path(&rules->paths, entry->text);
	if (entry->field == NULL && rules->account_path == NO_PATH)
		rules->account_path = entry->path;
	return entry;
}

Rules *
compile_object(const char *name, Jsonb *definition)
{
	Section object = {&definition->root, psprintf("objects.%s.", name)};
	Rules *rules = new_rules();
	List *sections = section_objects(&object, "rules", MAX_RULES);
	List *untrusted = section_objects(&object, "untrusted", MAX_UNTRUSTED);

	section_check_keys(&object,
					   WORDS("machine", "version_path", "version_unit", "tie_order", "rules",
							 "prefer", "created_path", "parts", "money", "sums", "untrusted",
							 "read_as", "read_filter", "api_version_path", "maps"),
					   NULL);
	if (sections == NIL)
		section_refuse(&object, "rules", "must list at least one rule");
	rules->is_sync = true;
	rules->machine = section_string(&object, "machine");
	rules->version_unit =
		section_word(&object, "version_unit",
					 WORDS("second", "millisecond", "microsecond", "unix_millisecond", "counter"),
					 VERSION_UNSTATED);
	rules->tie_order = section_strings(&object, "tie_order", MAX_RULE_PATTERNS);
	rules->prefer = compile_prefer(&object);
	rules->read_as = section_string(&object, "read_as");
	rules->read_filter = filter_bind(&rules->paths, section_jsonb(&object, "read_filter"));
	rules->api_version_path = watch_path(&rules->paths, section_path(&object, "api_version_path"));
	rules->maps = section_strings(&object, "maps", MAX_MAPS);
	(void) add_part_kind(rules, section_object(&object, "parts"), OWN_PART);
	survey_rules(rules, sections);
	compile_money(rules, &object);

	foreach_ptr (const Section, entry, untrusted)
		rules->untrusted = lappend(rules->untrusted, compile_untrusted(rules, entry));
	foreach_ptr (const Section, section, sections)
		rules->rules = lappend(rules->rules, compile_first_rule(rules, section, &object));
	return rules;
}
