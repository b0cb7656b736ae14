-- sphook_sync: a track that follows one of the provider's objects and copies its fields.

CREATE VIEW sphook.objects AS
    SELECT s.name AS scheme, o.key AS object, o.value ->> 'machine' AS machine, o.value AS definition
    FROM sphook.schemes s, pg_catalog.jsonb_each(nullif(s.definition -> 'objects', 'null')) o
    WHERE o.value <> 'null';
COMMENT ON VIEW sphook.objects IS 'the providers'' objects that a sync can follow';

-- Raises, naming the offending key, if any object in a scheme's definition is bad.
CREATE FUNCTION sphook.check_objects(definition jsonb) RETURNS void
    LANGUAGE c STABLE STRICT PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'sphook_check_objects';

-- Each path that a track reads. column_name is set if its value is only copied.
CREATE FUNCTION sphook.track_paths(track text) RETURNS TABLE (path text, column_name text)
    LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'sphook_track_paths';

-- Why a track's state column cannot hold a word, or NULL if it can.
CREATE FUNCTION sphook.word_problem(track text, word text) RETURNS text
    LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'sphook_word_problem';

-- Applies the source's records to a sync that has just been registered, and leaves a job for any that remain.
-- If the records have missed some events, those get jobs, and all the records wait for a job that follows them.
CREATE FUNCTION sphook.catch_up(sync text, missed_events text[] DEFAULT '{}') RETURNS void
    LANGUAGE c VOLATILE STRICT PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'sphook_catch_up';

-- Returns the definition of one of a source's objects, or raises an error that lists the objects.
CREATE FUNCTION sphook.find_object(source text, definition jsonb, object text) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    objects jsonb := coalesce(nullif(definition -> 'objects', 'null'), '{}');
BEGIN
    IF jsonb_typeof(objects -> object) IS DISTINCT FROM 'object' THEN
        RAISE undefined_object USING
            MESSAGE = format('source "%s" has no object "%s"', source, object),
            HINT = coalesce('Its objects are ' || (SELECT string_agg(o.key, ', ' ORDER BY o.key)
                                                   FROM jsonb_each(objects) o WHERE o.value <> 'null') || '.',
                            'Describe one under the key "objects" of its scheme or its options.');
    END IF;
    RETURN objects -> object;
END $$;

-- The name under which sphook.machines lists an object's machine. A built-in object means the
-- built-in machine, even where a user's machine has that name.
CREATE FUNCTION sphook.machine_of_object(object jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    machine text := object ->> 'machine';
BEGIN
    -- These are two statements because Citus cannot join machine_config, a reference table, to
    -- builtin_object.
    IF EXISTS (SELECT FROM sphook.machine_config m WHERE m.name = machine) THEN
        IF EXISTS (SELECT FROM sphook.builtin_object b WHERE b.definition = machine_of_object.object) THEN
            RETURN 'sphook.' || machine;
        END IF;
    END IF;
    RETURN machine;
END $$;

-- Each state that an object's definition names, with its part's machine, or NULL for the object's.
CREATE FUNCTION sphook.states_named_by(object jsonb) RETURNS TABLE (state text, machine text)
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT s #>> '{}', coalesce(object #>> ARRAY['parts', coalesce(rule ->> 'part', ''), 'machine'],
                                CASE WHEN rule ->> 'part' IN ('capture', 'refund', 'reversal', 'dispute_reversal')
                                     THEN 'common-movement' END)
    FROM unnest('{"$.rules[*]", "$.rules[*].also[*]"}'::jsonpath[]) rules, jsonb_path_query(object, rules) rule,
         unnest('{"$.state", "$.state_map.*"}'::jsonpath[]) path, jsonb_path_query(rule, path) s
    WHERE s <> 'null'
    UNION ALL
    SELECT s #>> '{}', NULL
    FROM unnest('{"$.prefer[*][*]", "$.parts.*.state_map.*"}'::jsonpath[]) path, jsonb_path_query(object, path) s
    WHERE s <> 'null'
$$;

-- Every state that the object's rules and the sync's state_map name must be one of the machine's.
CREATE FUNCTION sphook.check_sync_states(sync sphook.track_config, object jsonb) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    states text[];
    bad    record;
BEGIN
    PERFORM sphook.hold_machine(sync.machine);
    states := sphook.column_states(sync.machine, sync.state_column, 0);

    SELECT named.state, coalesce(named.machine, sync.machine) AS machine, known INTO bad
    FROM sphook.states_named_by(object) named,
         LATERAL (SELECT CASE WHEN named.machine IS NULL THEN states ELSE sphook.column_states(named.machine, '', 0) END) k(known)
    WHERE named.state <> ALL (known);
    IF FOUND THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('object "%s" gives the state "%s", which machine "%s" lacks', sync.object, bad.state, bad.machine),
            HINT = format('Its states are %s.', array_to_string(bad.known, ', '));
    END IF;
    IF sync.options ? 'expect' AND ('paid' <> ALL (states) OR sync.state_column = '') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'option "expect" needs a state column, and an object that has the state "paid"',
            HINT = 'Check the events with the option "condition" instead.';
    END IF;

    IF jsonb_typeof(sync.state_map) <> 'object' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'option "state_map" must be a JSON object',
            HINT = 'For example {"authorized": "paid", "disputed": null}.';
    END IF;
    SELECT * INTO bad FROM jsonb_each(sync.state_map)
    WHERE key <> ALL (states) OR jsonb_typeof(value) NOT IN ('string', 'null');
    IF FOUND THEN
        RAISE invalid_parameter_value USING
            MESSAGE = CASE WHEN bad.key = ANY (states) THEN format('state_map must give "%s" a word or null', bad.key)
                           ELSE format('state_map names "%s", which is not a state of object "%s"', bad.key, sync.object) END,
            HINT = format('It maps states to the column''s words. The states are %s.', array_to_string(states, ', '));
    END IF;
    PERFORM sphook.check_name('state', value) FROM jsonb_each_text(sync.state_map) WHERE value IS NOT NULL;
END $$;

CREATE FUNCTION sphook.check_copied_columns(caller oid, sync sphook.track_config, target regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    copied text;
    role   text;
BEGIN
    IF jsonb_typeof(sync.columns) <> 'object' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'columns must be a JSON object', HINT = 'For example {"total": "amount_total"}.';
    END IF;
    IF sync.columns = '{}' AND sync.state_column = '' AND coalesce(sync.options -> 'children', 'null') IN ('null', '{}') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('sync "%s" has neither a state column nor columns to copy', sync.name),
            HINT = 'Name some, as in columns => ''{"email": "email"}''.';
    END IF;

    PERFORM sphook.check_column(caller, target, (expected #>> '{}')::name)
    FROM jsonb_path_query(sync.options, '$.expect.* ? (@.type() == "string")') expected;

    FOR copied IN SELECT jsonb_object_keys(sync.columns) LOOP
        PERFORM sphook.check_column(caller, target, copied::name);
        SELECT CASE WHEN a.attname = sync.key_column THEN 'the key column'
                    WHEN a.attname = sync.state_column THEN 'the state column'
                    WHEN a.attgenerated <> '' OR a.attidentity = 'a' THEN 'generated' END
        INTO role FROM pg_attribute a WHERE a.attrelid = target AND a.attname = copied::name;
        IF role IS NOT NULL THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('cannot copy into column "%s", which is %s', copied, role),
                HINT = 'Leave it out of columns.';
        END IF;
    END LOOP;
END $$;

-- The checks that need the sync to be stored: that the column can hold each word, that events
-- carry each column, and that the provider signs what the sync reads.
CREATE FUNCTION sphook.check_stored_sync(sync sphook.track_config, definition jsonb) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    bad record;
BEGIN
    SELECT word, problem INTO bad
    FROM unnest(sphook.track_states(sync.name)) word, sphook.word_problem(sync.name, word) problem
    WHERE problem IS NOT NULL LIMIT 1;
    IF FOUND THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('column "%s" cannot hold the word "%s"', sync.state_column, bad.word),
            DETAIL = format('The reason is: %s.', bad.problem),
            HINT = 'In the option "state_map", give each state a word that the column can hold, or null to leave it out.';
    END IF;

    -- If no event holds the whole object, a misspelt field matches nothing, and would silently never be
    -- copied.
    FOR bad IN SELECT jsonb_object_keys(sync.columns || coalesce(nullif(sync.options -> 'children', 'null'), '{}')) AS name
               EXCEPT SELECT p.column_name FROM sphook.track_paths(sync.name) p ORDER BY 1 LOOP
        RAISE WARNING invalid_parameter_value USING
            MESSAGE = format('no event of object "%s" carries the source of column "%s"', sync.object, bad.name),
            HINT = 'The column will be left alone. sphook.objects has the object''s fields.';
    END LOOP;

    FOR bad IN SELECT DISTINCT * FROM sphook.track_paths(sync.name) p
               WHERE definition ? 'special' AND p.path IS NOT NULL AND NOT sphook.signs_path(definition, p.path)
               ORDER BY p.column_name NULLS FIRST LOOP
        IF bad.column_name IS NULL THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('the provider does not sign "%s", so it cannot decide what happens to a row', bad.path),
                HINT = 'Anyone who has seen a request could change that field. Use signed ones.';
        END IF;
        RAISE WARNING invalid_parameter_value USING
            MESSAGE = format('the provider does not sign "%s", which column "%s" copies', bad.path, bad.column_name),
            HINT = 'Anyone who has seen a request could change that field. Do not act on the column.';
    END LOOP;
END $$;

-- Installs the guard that the option "guard" asks for, unless the column already has an identical guard.
CREATE FUNCTION sphook.guard_sync(caller oid, sync sphook.track_config, target regclass) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    words jsonb := coalesce(sync.state_map, '{}');
BEGIN
    -- A sync's move between states that share words can look like a move back. A guard on a Citus worker
    -- cannot tell that update from the application's, and would refuse it.
    IF sphook.is_sharded(target) AND cardinality(sphook.track_states(sync.name))
       < (SELECT count(*) FROM unnest(sphook.column_states(sync.machine, '', 0)) s WHERE (words -> s) IS DISTINCT FROM 'null') THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot guard distributed table %s when several states share a word', target),
            HINT = 'Give each state a word of its own, or leave out the option "guard".';
    END IF;
    IF NOT EXISTS (SELECT FROM sphook.guard_triggers g
                   WHERE (g.target, g.state_column, g.machine, g.state_map)
                       = (guard_sync.target, sync.state_column, sync.machine, words)) THEN
        PERFORM sphook.install_guard(caller, target, sync.state_column, sync.machine, 'error', words);
    END IF;
END $$;

CREATE FUNCTION sphook.do_sync(caller oid, schemas name[], name text, source text, target regclass, object text,
                               key_column name, state_column name, columns jsonb, filter jsonb, options jsonb)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    definition jsonb := sphook.source_definition(source);
    followed   jsonb := sphook.find_object(source, definition, object);
    machine    text := sphook.machine_of_object(followed);
    is_guarded boolean;
    old        sphook.track_config;
    new        sphook.track_config;
BEGIN
    options := coalesce(options, '{}');
    PERFORM sphook.check_options(options, '{key, state_map, tie_order, condition, guard, on_missing, wait_for, expect, children}');
    options := sphook.with_qualified_children(options, schemas);
    is_guarded := sphook.read_option(options, 'guard', false, false, true);
    IF machine IS NULL THEN
        state_column := NULL;
    END IF;
    IF state_column IS NOT NULL THEN
        PERFORM sphook.column_states(machine, state_column, sphook.check_column(caller, target, state_column));
    ELSIF is_guarded OR options ->> 'state_map' IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('option "%s" needs a state column', CASE WHEN is_guarded THEN 'guard' ELSE 'state_map' END),
            HINT = 'Leave the option out. An object that has no machine has no state.';
    END IF;

    new := sphook.new_track(caller, schemas, name, source, target, key_column, state_column, options ->> 'condition',
                            coalesce(options ->> 'on_missing', 'wait'),
                            sphook.read_option(options, 'wait_for', interval '3 days', '1 ms', '100 years'));
    new.object := object;
    new.machine := machine;
    new.event_types := ARRAY(SELECT DISTINCT t #>> '{}' FROM jsonb_path_query(followed, '$.rules[*].event_types[*]') t
                             WHERE t <> '"sphook.refresh"' ORDER BY 1);
    new.state_map := nullif(options -> 'state_map', 'null');
    new.columns := coalesce(columns, '{}');
    new.filter := nullif(filter, 'null');
    new.options := CASE WHEN new.condition IS NULL THEN options
                        ELSE options || jsonb_build_object('condition', new.condition) END;

    PERFORM sphook.check_sync_states(new, followed);
    PERFORM sphook.check_copied_columns(caller, new, target);
    old := sphook.save_track(new, target);
    PERFORM sphook.check_children(caller, new, target);
    PERFORM sphook.check_stored_sync(new, definition);

    -- If the option has been turned off, the guard goes, unless another sync still asks for it.
    IF is_guarded THEN
        PERFORM sphook.guard_sync(caller, new, target);
    ELSIF sphook.read_option(old.options, 'guard', false, false, true) THEN
        PERFORM sphook.do_unguard(caller, schemas, g.target, g.state_column)
        FROM sphook.guard_triggers g
        WHERE g.target = do_sync.target AND g.state_column = old.state_column AND g.state_map IS NOT NULL
          AND NOT EXISTS (SELECT FROM sphook.track_config t
                          WHERE (t.target_table, t.target_schema, t.state_column)
                              = (new.target_table, new.target_schema, old.state_column)
                            AND sphook.read_option(t.options, 'guard', false, false, true));
    END IF;
    PERFORM sphook.catch_up(name, CASE WHEN new.object = old.object THEN '{}' ELSE sphook.take_over_records(new) END);
END $$;

CREATE FUNCTION @extschema@.sphook_sync(name text, source text, target regclass, object text,
                                        key_column name DEFAULT 'id', state_column name DEFAULT 'state',
                                        columns jsonb DEFAULT '{}', filter jsonb DEFAULT NULL,
                                        options jsonb DEFAULT '{}')
    RETURNS void LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'sphook_call_as_owner';
COMMENT ON FUNCTION @extschema@.sphook_sync IS
    'keeps a table''s rows in step with one of the provider''s objects, in whatever order its events arrive';

CREATE FUNCTION @extschema@.sphook_refresh(sync text, objects jsonb, as_of timestamptz)
    RETURNS TABLE (key text, transition text) ROWS 100
    LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'sphook_refresh';
COMMENT ON FUNCTION @extschema@.sphook_refresh IS
    'applies objects fetched from the provider''s API, as of a time taken before the fetch';

INSERT INTO sphook.capability_reach VALUES
    ('admin', 'sphook_sync'), ('admin', 'sphook_refresh'), ('monitor', 'sphook.objects');
