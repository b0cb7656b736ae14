/*
 * track.c
 *		Tracks and syncs, cached per backend.
 *
 * All the tracks of one source are loaded together, as one entry of the
 * configuration cache, and stay valid until the transaction ends.  Loading reads
 * the latest committed rows, and locks none.
 *
 * What a track takes from its scheme (a sync's object, and a plain track's tie
 * order and state map) is looked up at every load rather than stored.  So when a
 * release corrects a built-in scheme, existing tracks get the correction.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "cache/config_cache.h"
#include "compat.h"
#include "scheme/definition.h"
#include "scheme/scheme_cache.h"
#include "state/track/extract.h"
#include "state/track/object.h"
#include "state/track/track.h"
#include "store/own_table.h"
#include "text/compare.h"
#include "text/pattern.h"

static OwnTable tracks_by_source = {
	"track_config",
	"name, source, target_schema, target_table, key_column, state_column, machine, condition,"
	" search_path, target_owner, registered_by, on_missing, wait_for, event_types, key_path,"
	" state_path, version_path, state_map, object, columns, filter, options, target_id,"
	" condition_owner",
	"source"};

enum
{
	TRACK_NAME,
	TRACK_SOURCE,
	TRACK_TARGET_SCHEMA,
	TRACK_TARGET_TABLE,
	TRACK_KEY_COLUMN,
	TRACK_STATE_COLUMN,
	TRACK_MACHINE,
	TRACK_CONDITION,
	TRACK_SEARCH_PATH,
	TRACK_TARGET_OWNER,
	TRACK_REGISTERED_BY,
	TRACK_ON_MISSING,
	TRACK_WAIT_FOR,
	TRACK_EVENT_TYPES,
	TRACK_KEY_PATH,
	TRACK_STATE_PATH,
	TRACK_VERSION_PATH,
	TRACK_STATE_MAP,
	TRACK_OBJECT,
	TRACK_COLUMNS,
	TRACK_FILTER,
	TRACK_OPTIONS,
	TRACK_TARGET_ID,
	TRACK_CONDITION_OWNER
};

static const char *
name_of_arg(Arg value)
{
	return NameStr(*DatumGetName(value.value));
}

static Jsonb *
jsonb_of_arg(Arg value)
{
	return value.isnull ? NULL : DatumGetJsonbP(value.value);
}

static void *
load_scheme_with_objects(const char *name)
{
	static Statement select = {"SELECT definition FROM sphook.schemes WHERE name = $1"};

	if (query_read_latest(&select, ARGS(arg_text(name))) == 0)
		return NULL;
	return DatumGetJsonbPCopy(result_value(SPI_tuptable, 0, 0));
}

/* Returns a scheme's definition, or NULL.  Its objects are slow to load, so only syncs get them. */
static Jsonb *
find_scheme(const char *name, const List *track_rows)
{
	static ConfigCache with_objects = {load_scheme_with_objects, CONFIG_SCHEME};

	foreach_ptr (const Arg, row, track_rows)
		if (!row[TRACK_OBJECT].isnull)
			return config_lookup(&with_objects, name);
	return scheme_stored_definition(name);
}

/*
 * Returns the source's options, which inherit the keys of its scheme.  Returns NULL if the source
 * or its scheme is missing, as in the middle of a restore.
 */
static const Section *
read_source_definition(const char *source, const List *track_rows)
{
	static OwnTable sources = {"source_config", "scheme, options", "name"};
	const Arg *row = own_table_fetch(&sources, ARGS(arg_text(source)));
	Jsonb *scheme = row ? find_scheme(string_of_arg(row[0]), track_rows) : NULL;
	Section *sections = palloc(2 * sizeof(Section));

	if (row && scheme == NULL)
		config_depends_on(CONFIG_SCHEME, string_of_arg(row[0]));
	if (scheme == NULL)
		return NULL;
	sections[0] = (Section){&jsonb_of_arg(row[1])->root, "", .inherited = &sections[1]};
	sections[1] = (Section){&scheme->root, ""};
	return sections;
}

/* The sections "payment" and "objects" are merged key by key, as sphook.scheme_definition does. */
static const Section *
merged_section(const Section *definition, const char *key)
{
	Section *section = definition ? section_object(definition, key) : NULL;

	if (section)
		section->inherited = section_object(definition->inherited, key);
	return section;
}

/*
 * Returns the path, or NULL if the provider does not sign the value there.  A
 * value that anyone could have changed must not move a row.
 */
static const char *
signed_path(const Track *track, const Section *definition, Arg path)
{
	static Statement select = {"SELECT sphook.signs_path(sphook.source_definition($1), $2)"};
	RoleScope scope;
	bool is_signed = true;

	/* Only a scheme with code of its own signs less than the whole body. */
	if (definition && !path.isnull && section_value(definition, "special"))
	{
		owner_begin(&scope);
		query_read_latest(&select, ARGS(arg_text(track->source), path));
		is_signed = DatumGetBool(result_value(SPI_tuptable, 0, 0));
		owner_end(&scope);
	}
	return is_signed ? string_of_arg(path) : NULL;
}

/*
 * Returns the scheme's map with the track's entries added.  Words match in any
 * letter case, so a track's entry replaces the scheme's entries for every
 * spelling of its word.
 */
static Jsonb *
merge_state_maps(Jsonb *scheme_map, Jsonb *track_map)
{
	List *words = section_keys(&(Section){&scheme_map->root});
	Datum kept = JsonbPGetDatum(scheme_map);
	JsonbValue unused;

	foreach_ptr (const char, word, words)
		if (find_mapping(track_map, slice_of(word), &unused))
			kept = DirectFunctionCall2(jsonb_delete, kept, CStringGetTextDatum(word));
	return DatumGetJsonbP(DirectFunctionCall2(jsonb_concat, kept, JsonbPGetDatum(track_map)));
}

/*
 * Builds a plain track's rules, from its row of sphook.track_config and its
 * scheme's section "payment".
 */
static const Rules *
plain_rules(const Track *track, const Arg *row, const Section *definition)
{
	const Section *defaults = merged_section(definition, "payment");
	const char *key_path = signed_path(track, definition, row[TRACK_KEY_PATH]);
	Rules *rules = rules_for_track(key_path, signed_path(track, definition, row[TRACK_STATE_PATH]),
								   signed_path(track, definition, row[TRACK_VERSION_PATH]));
	Rule *rule = linitial(rules->rules);

	rule->event_types = patterns_from_array(row[TRACK_EVENT_TYPES].value);
	rule->state_map = jsonb_of_arg(row[TRACK_STATE_MAP]);
	if (defaults == NULL)
		return rules;
	if (rule->state_map && section_value(defaults, "state_map"))
		rule->state_map = merge_state_maps(JsonbValueToJsonb(section_value(defaults, "state_map")),
										   rule->state_map);
	rules->tie_order = section_strings(defaults, "tie_order", MAX_RULE_PATTERNS);

	/* The scheme excludes types that lack its key path.  A track with another may want them. */
	if (slice_equal(slice_of(key_path), slice_of(section_string(defaults, "key_path"))))
		rules->except_types = section_strings(defaults, "except_types", MAX_RULE_PATTERNS);
	return rules;
}

/*
 * Whether a sync's machine is the one that its object names.  A built-in machine
 * has the prefix "sphook." if a user's machine has taken its name.
 */
static bool
is_objects_machine(const char *machine, const char *named_by_object)
{
	return strings_equal(machine, named_by_object) ||
		   (named_by_object && strings_equal(machine, psprintf("sphook.%s", named_by_object)));
}

/*
 * Builds a sync's rules.  Returns NULL if the source no longer has the object,
 * or the object now has another machine.
 */
static const Rules *
sync_rules(const Track *track, const Arg *row, const Section *definition)
{
	const Section *objects = merged_section(definition, "objects");
	SyncSettings settings = {.object = track->object,
							 .columns = jsonb_of_arg(row[TRACK_COLUMNS]),
							 .filter = jsonb_of_arg(row[TRACK_FILTER]),
							 .options = jsonb_of_arg(row[TRACK_OPTIONS])};
	const Rules *rules;

	if (objects == NULL || section_object(objects, track->object) == NULL)
		return NULL;
	settings.definition = JsonbValueToJsonb(section_value(objects, track->object));
	rules = rules_for_sync(&settings);
	pfree(settings.definition);

	/* The column's words and the records' states belong to the sync's original machine. */
	return is_objects_machine(track->machine, rules->machine) ? rules : NULL;
}

static OnMissing
on_missing_of(const char *word)
{
	return strcmp(word, "insert") == 0 ? MISSING_INSERT :
		   strcmp(word, "ignore") == 0 ? MISSING_IGNORE :
		   strcmp(word, "hold") == 0   ? MISSING_HOLD :
										 MISSING_WAIT;
}

static Track *
track_from_row(const Arg *row, const Section *definition)
{
	Track *track = palloc0(sizeof(Track));
	const char *state_column = name_of_arg(row[TRACK_STATE_COLUMN]);

	track->found_table = palloc0(sizeof(FoundTable));
	track->name = string_of_arg(row[TRACK_NAME]);
	track->source = string_of_arg(row[TRACK_SOURCE]);
	track->target_schema = name_of_arg(row[TRACK_TARGET_SCHEMA]);
	track->target_table = name_of_arg(row[TRACK_TARGET_TABLE]);
	track->key_column = name_of_arg(row[TRACK_KEY_COLUMN]);
	track->state_column = state_column[0] ? state_column : NULL;
	track->machine = string_of_arg(row[TRACK_MACHINE]);
	track->condition = string_of_arg(row[TRACK_CONDITION]);
	track->search_path = string_of_arg(row[TRACK_SEARCH_PATH]);
	track->registration.owner = name_of_arg(row[TRACK_TARGET_OWNER]);
	track->registration.registrant = name_of_arg(row[TRACK_REGISTERED_BY]);
	track->on_missing = on_missing_of(string_of_arg(row[TRACK_ON_MISSING]));
	track->wait_for = row[TRACK_WAIT_FOR].value;
	track->object = string_of_arg(row[TRACK_OBJECT]);
	track->records = track->object ? track->object : psprintf("track:%s", track->name);
	track->target_id = DatumGetInt64(row[TRACK_TARGET_ID].value);
	if (!row[TRACK_CONDITION_OWNER].isnull)
		track->condition_owner = name_of_arg(row[TRACK_CONDITION_OWNER]);

	if (track->object)
	{
		track->words = jsonb_of_arg(row[TRACK_STATE_MAP]);
		track->rules = sync_rules(track, row, definition);
	}
	else
		track->rules = plain_rules(track, row, definition);
	return track;
}

/* Adds a track's paths to those of its source, and notes their positions there. */
static void
share_paths(PathSet *shared, Track *track)
{
	const List *own = track->rules ? track->rules->paths.paths : NIL;

	track->positions = palloc(list_length(own) * sizeof(int));
	for (int i = 0; i < list_length(own); i++)
		track->positions[i] = add_path(shared, list_nth(own, i));
}

static int
compare_tracks(const void *a, const void *b)
{
	return strcmp((*(Track *const *) a)->name, (*(Track *const *) b)->name);
}

static void *
load_source_tracks(const char *source)
{
	List *rows = own_table_fetch_all(&tracks_by_source, ARGS(arg_text(source)));
	SourceTracks *all = palloc0(sizeof(SourceTracks));
	const Section *definition = rows != NIL ? read_source_definition(source, rows) : NULL;
	PathSet shared = {rows != NIL ? list_make1(body_path_root()) : NIL};

	all->count = list_length(rows);
	all->tracks = palloc(all->count * sizeof(Track *));
	for (int i = 0; i < all->count; i++)
	{
		all->tracks[i] = track_from_row(list_nth(rows, i), definition);
		share_paths(&shared, all->tracks[i]);
	}
	qsort(all->tracks, all->count, sizeof(Track *), compare_tracks);

	all->npaths = list_length(shared.paths);
	all->paths = palloc(all->npaths * sizeof(BodyPath *));
	for (int i = 0; i < all->npaths; i++)
		all->paths[i] = list_nth(shared.paths, i);
	return all;
}

const SourceTracks *
tracks_of_source(const char *source)
{
	static ConfigCache cache = {load_source_tracks, CONFIG_SOURCE, .without_sql = true};

	return config_lookup(&cache, source);
}

static void *
load_source_of_track(const char *name)
{
	static OwnTable tracks = {"track_config", "source", "name"};
	const Arg *row = own_table_fetch(&tracks, ARGS(arg_text(name)));

	return row ? string_of_arg(row[0]) : NULL;
}

const Track *
track_find(const char *name)
{
	static ConfigCache sources = {load_source_of_track, CONFIG_TRACK, .without_sql = true};
	const char *source = config_lookup(&sources, name);
	const SourceTracks *all = source ? tracks_of_source(source) : NULL;

	for (int i = 0; all && i < all->count; i++)
		if (strcmp(all->tracks[i]->name, name) == 0)
			return all->tracks[i];
	return NULL;
}

const Track *
track_get(const char *name)
{
	const Track *track = track_find(name);

	if (track == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("track \"%s\" does not exist", name),
				 errhint("See sphook.tracks, or create it with sphook_track.")));
	return track;
}

void
track_require_rules(const Track *track)
{
	if (track->rules == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_OBJECT),
				 errmsg("object \"%s\", which sync \"%s\" follows, has gone or has another machine",
						track->object, track->name),
				 errhint("Restore the object in the source's scheme, or call sphook_sync again.")));
}

TimestampTz
end_of_waiting(const Track *track)
{
	return DatumGetTimestampTz(DirectFunctionCall2(
		timestamptz_pl_interval, TimestampTzGetDatum(GetCurrentTimestamp()), track->wait_for));
}
