/*
 * machine_cache.c
 *		Building machines from their transitions or from an enum, and consulting them from SQL.
 *
 * Machines are kept in the backend's configuration cache, and never change once
 * they are built.  Loading one takes no row lock.
 *
 * Guards and sphook_advance() use these caches, and must go on working while the
 * database awaits ALTER EXTENSION UPDATE.  So the loaders read only objects that
 * the previous release has too.
 */
#include "postgres.h"

#include "catalog/objectaddress.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "cache/config_cache.h"
#include "exec/call.h"
#include "state/machine/words.h"

/* Returns the index of the named state, adding the state if it is new. */
static int
add_state(Machine *machine, const JsonbValue *name)
{
	char *text = pnstrdup(name->val.string.val, name->val.string.len);
	int state = machine_state(machine, text);

	if (state != UNKNOWN_STATE)
		return state;
	if (machine->nstates == MAX_MACHINE_STATES)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("a machine can have at most %d states", MAX_MACHINE_STATES),
						errhint("Keep amounts and counters in columns of their own.")));
	machine->states[machine->nstates] = text;
	return machine->nstates++;
}

/*
 * Reads a JSON object that maps each state to an array of its successors.  The
 * first call collects the states.  The caller can then allocate machine->edges,
 * which a second call fills in.
 */
static void
read_transitions(Machine *machine, Jsonb *transitions)
{
	JsonbIterator *iterator = JsonbIteratorInit(&transitions->root);
	JsonbIteratorToken token;
	JsonbValue value;
	int from = 0;

	while ((token = JsonbIteratorNext(&iterator, &value, false)) != WJB_DONE)
	{
		if (token == WJB_KEY)
			from = add_state(machine, &value);
		else if (token == WJB_ELEM && value.type == jbvString)
		{
			int to = add_state(machine, &value);

			if (machine->edges)
				machine->edges[from * machine->nstates + to] = true;
		}
	}
}

/* Works out which states reach which, by Warshall's algorithm, and whether they form a line. */
static void
compute_reachability(Machine *machine)
{
	int n = machine->nstates;
	bool *reaches = palloc((Size) n * n);

	memcpy(reaches, machine->edges, (Size) n * n);
	for (int via = 0; via < n; via++)
	{
		reaches[via * n + via] = true;
		for (int from = 0; from < n; from++)
			if (reaches[from * n + via])
				for (int to = 0; to < n; to++)
					reaches[from * n + to] |= reaches[via * n + to];
	}
	machine->reaches = reaches;

	machine->is_line = true;
	for (int a = 0; a < n; a++)
		for (int b = 0; b < a; b++)
			if (reaches[a * n + b] == reaches[b * n + a])
				machine->is_line = false;
}

/* Builds a machine from transitions whose shape sphook.check_transitions() has accepted. */
static Machine *
machine_from_transitions(Jsonb *transitions)
{
	Machine *machine = palloc0(sizeof(Machine));

	machine->states = palloc(MAX_MACHINE_STATES * sizeof(char *));
	read_transitions(machine, transitions);
	machine->edges = palloc0((Size) machine->nstates * machine->nstates);
	read_transitions(machine, transitions);
	compute_reachability(machine);
	return machine;
}

static void *
load_machine(const char *name)
{
	static Statement select = {"SELECT transitions FROM sphook.machines WHERE name = $1"};
	Machine *machine;

	if (query_read_latest(&select, ARGS(arg_text(name))) == 0)
		return NULL;
	machine = machine_from_transitions(DatumGetJsonbP(result_value(SPI_tuptable, 0, 0)));
	machine->title = psprintf("machine \"%s\"", name);
	return machine;
}

/* The invalidation does not say which enum has changed, so the whole cache is dropped. */
static void
on_enum_changed(Datum arg, int cache, uint32 hash)
{
	config_forget();
}

/* An enum is a straight line of its labels.  The entry is named by the type's OID, as text. */
static void *
load_enum(const char *oid)
{
	static Statement select = {
		"SELECT enumlabel FROM pg_enum WHERE enumtypid = $1 ORDER BY enumsortorder"};
	static bool callback_registered = false;
	Machine *machine = palloc0(sizeof(Machine));
	Oid type = atooid(oid);

	if (!callback_registered)
		CacheRegisterSyscacheCallback(ENUMOID, on_enum_changed, (Datum) 0);
	callback_registered = true;

	machine->title = psprintf("type %s", format_type_be(type));
	machine->is_line = true;
	machine->nstates = (int) query_read_latest(&select, ARGS(arg_datum(OIDOID, type)));
	machine->states = palloc(machine->nstates * sizeof(char *));
	for (int state = 0; state < machine->nstates; state++)
		machine->states[state] = result_string(SPI_tuptable, state, 0);
	return machine;
}

const Machine *
machine_find(const char *name)
{
	static ConfigCache cache = {load_machine, CONFIG_MACHINE, .any_version = true};

	return config_lookup(&cache, name);
}

const Machine *
machine_get(const char *name)
{
	const Machine *machine = machine_find(name);

	if (machine == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("machine \"%s\" does not exist", name),
				 errhint("See sphook.machines, or create it with sphook_add_machine.")));
	return machine;
}

static bool
is_text(Oid type)
{
	return type == TEXTOID || type == VARCHAROID;
}

const Machine *
machine_find_for_column(const char *name, Oid base_type)
{
	static const Machine no_states = {.title = "an object that has no states"};
	static ConfigCache enums = {load_enum, CONFIG_NOTHING, .any_version = true};
	char oid[12];

	if (!OidIsValid(base_type))
		return name ? machine_find(name) : &no_states;
	if (!is_text(base_type) && !type_is_enum(base_type))
		return NULL;
	if (name || is_text(base_type))
		return machine_find(name);

	oid[pg_ultoa_n(base_type, oid)] = '\0';
	return config_lookup(&enums, oid);
}

const Machine *
machine_of_column(const char *name, const char *column, Oid type)
{
	Oid base = OidIsValid(type) ? getBaseType(type) : InvalidOid;
	const Machine *machine = machine_find_for_column(name, base);

	if (machine)
		return machine;
	if (OidIsValid(base) && !is_text(base) && !type_is_enum(base))
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("state column \"%s\" has type %s", column, format_type_be(type)),
						errhint("Use an enum, or text or varchar with a machine.")));
	if (name == NULL)
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("state column \"%s\" is text, so it needs a machine", column),
						errhint("Name one from sphook.machines, or make the column an enum.")));
	return machine_get(name);
}

/* sphook.transition_states(transitions jsonb) */
PG_FUNCTION_INFO_V1(sphook_transition_states);

Datum
sphook_transition_states(PG_FUNCTION_ARGS)
{
	StateWords words = {machine_from_transitions(PG_GETARG_JSONB_P(0))};

	PG_RETURN_POINTER(strlist_to_textarray(list_words(&words)));
}

/* sphook.column_states(machine text, state_column name, type oid) */
PG_FUNCTION_INFO_V1(sphook_column_states);

Datum
sphook_column_states(PG_FUNCTION_ARGS)
{
	StateWords words = {machine_of_column(string_argument(fcinfo, 0), NameStr(*PG_GETARG_NAME(1)),
										  PG_GETARG_OID(2))};

	PG_RETURN_POINTER(strlist_to_textarray(list_words(&words)));
}

/*
 * sphook_advance(machine text, current text, incoming text) returns the incoming
 * state if the current one can lead to it, and otherwise the current one.
 */
PG_FUNCTION_INFO_V1(sphook_advance);

Datum
sphook_advance(PG_FUNCTION_ARGS)
{
	const Machine *machine = machine_get(required_argument(fcinfo, 0, "machine"));
	StateWords words = {machine};
	int current = known_state_of_word(&words, string_argument(fcinfo, 1));
	int incoming = known_state_of_word(&words, string_argument(fcinfo, 2));
	int later = machine_reaches(machine, current, incoming) ? incoming : current;

	if (later == NO_STATE)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(machine->states[later]));
}
