-- Turns what earlier releases remembered of rows into records, once the new functions are in place.
-- src/state/convert does the work on each memory and event. No row of the application changes, and no job is made.

UPDATE sphook.track_config t SET condition_owner = pg_get_userbyid(p.proowner)
FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace, pg_class c JOIN pg_namespace cn ON cn.oid = c.relnamespace
WHERE t.condition = format('%I.%I', n.nspname, p.proname) AND p.proargtypes[1] = c.reltype
  AND (cn.nspname, c.relname) = (t.target_schema, t.target_table);

CREATE FUNCTION sphook.converted_key(track text, key text) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sphook_converted_key';
CREATE FUNCTION sphook.list_keys(track text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sphook_list_keys';
CREATE FUNCTION sphook.convert_memory(track text, key text, memory jsonb, has_conflicts boolean) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sphook_convert_memory';
CREATE FUNCTION sphook.convert_states(track text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sphook_convert_states';
CREATE FUNCTION sphook.convert_stored_event(track text, event_id text, was_covered boolean, is_held boolean) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sphook_convert_stored_event';
CREATE FUNCTION sphook.convert_resolution(track text, key text, word text, at timestamptz) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'sphook_convert_resolution';
CREATE FUNCTION sphook.converted_conflicts(track text, key text)
    RETURNS TABLE (event_id text, column_name text, incoming_state text, reason text)
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'sphook_converted_conflicts';

-- A memory's id was a hash of these names. It knew a row by the key column or, where tracks had different key
-- columns, by the primary key.
CREATE FUNCTION sphook.memory_id(t sphook.track_config, primary_key text[]) RETURNS bigint LANGUAGE sql STRICT AS $$
    SELECT ('x' || left(encode(sha256(string_agg(convert_to(name, 'UTF8') || '\x00'::bytea, '' ORDER BY place)), 'hex'), 16))::bit(64)::bigint
    FROM unnest(ARRAY[t.target_schema::text, t.target_table::text, t.state_column::text, coalesce(t.machine, ''),
                      CASE primary_key WHEN '{}' THEN t.key_column::text ELSE '' END] || primary_key)
         WITH ORDINALITY n (name, place)
$$;

-- One track for each target, and a sync where there is one.
CREATE UNLOGGED TABLE sphook.target_in_update AS
    SELECT t.target_id, t.name AS track, t.key_column, k.primary_key, a.atttypid AS key_type,
           sphook.memory_id(t, '{}') AS id_by_key,
           sphook.memory_id(t, coalesce(nullif(t.row_identity, '{}'), k.primary_key)) AS id_by_row
    FROM sphook.track_config t
    CROSS JOIN LATERAL to_regclass(format('%I.%I', t.target_schema, t.target_table)) target
    CROSS JOIN LATERAL (SELECT array_agg(a.attname::text ORDER BY a.attnum)
                        FROM pg_constraint k JOIN pg_attribute a ON a.attrelid = k.conrelid AND a.attnum = ANY (k.conkey)
                        WHERE k.conrelid = target AND k.contype = 'p') k (primary_key)
    LEFT JOIN pg_attribute a ON (a.attrelid, a.attname) = (target, t.key_column)
    WHERE t.name IN (SELECT DISTINCT ON (target_id) name FROM sphook.track_config ORDER BY target_id, object IS NULL, name);

CREATE UNLOGGED TABLE sphook.key_in_update (
    target_id bigint NOT NULL, identity text COLLATE "C" NOT NULL, key text COLLATE "C" NOT NULL,
    PRIMARY KEY (target_id, identity));

-- Release 0.1.0 spelled a key as the session did. A date or a time is read here as this session would read it.
CREATE FUNCTION sphook.respelled_key(target sphook.target_in_update, key text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF target.key_type IN ('text'::regtype, 'varchar'::regtype, 'integer'::regtype, 'bigint'::regtype, 'uuid'::regtype) THEN
        RETURN key;
    END IF;
    IF target.key_type IN ('date'::regtype, 'timestamp'::regtype, 'timestamptz'::regtype) THEN
        BEGIN
            EXECUTE format('SELECT to_json($1::%s) #>> ''{}''', target.key_type::regtype) INTO key USING key;
        EXCEPTION WHEN data_exception THEN
            NULL;
        END;
    END IF;
    RETURN sphook.converted_key(target.track, key);
END $$;

-- A refresh named its sync, and a read names its object.
DO $$
DECLARE
    sync record;
BEGIN
    FOR sync IN SELECT t.source, jsonb_object_agg(t.name, coalesce(sphook.read_as(c, t.object), t.object)) AS objects
                FROM sphook.track_config t JOIN sphook.source_config c ON c.name = t.source WHERE t.object IS NOT NULL GROUP BY t.source LOOP
        UPDATE sphook.event_store e
        SET headers = jsonb_set(e.headers - 'sphook-sync', '{sphook-object}', sync.objects -> (e.headers ->> 'sphook-sync'))
        WHERE e.source = sync.source AND e.secret_id = 0 AND sync.objects ? (e.headers ->> 'sphook-sync');
    END LOOP;
END $$;

-- Each loop calls one function for each row, so that the memory of each call is freed.
DO $$
DECLARE
    item    record;
    stored  record;
    track   text;
    outcome text;
BEGIN
    PERFORM sphook.list_keys(t.track) FROM sphook.target_in_update t
    WHERE EXISTS (SELECT FROM sphook.row_memory m WHERE m.memory_id = t.id_by_row);
    ANALYZE sphook.target_in_update, sphook.key_in_update;

    FOR item IN SELECT t.track, m.row_key AS key, m.memory, m.has_conflicts
                FROM sphook.row_memory m JOIN sphook.target_in_update t ON t.id_by_key = m.memory_id
                UNION ALL
                SELECT t.track, k.key, m.memory, m.has_conflicts
                FROM sphook.row_memory m JOIN sphook.target_in_update t ON t.id_by_row = m.memory_id
                JOIN sphook.key_in_update k ON (k.target_id, k.identity) = (t.target_id, m.row_key) LOOP
        outcome := sphook.convert_memory(item.track, item.key,
                                         jsonb_build_array(item.memory -> 0, item.memory -> 1, item.memory - 0 - 0), item.has_conflicts);
    END LOOP;

    INSERT INTO sphook.conflict_store
    SELECT t.target_id, c.since, c.key, c.track, c.event_id, c.column_name, c.source, c.incoming_state, c.reason
    FROM sphook.memory_conflict c JOIN sphook.track_config t ON t.name = c.track
    JOIN sphook.row_store r ON (r.key, r.target_id) = (c.key, t.target_id)
    ON CONFLICT DO NOTHING;

    -- These are the events that release 0.1.0 kept, and those for which a condition refused an insert.
    FOR item IN SELECT k.*, t.source, t.target_id, t.object, t.state_map, sphook.respelled_key(u, k.key) AS new_key
                FROM sphook.kept_state k JOIN sphook.track_config t ON t.name = k.track
                JOIN sphook.target_in_update u USING (target_id) ORDER BY k.kept_at LOOP
        outcome := sphook.convert_memory(item.track, item.new_key, jsonb_build_array(NULL, NULL, jsonb_build_array(jsonb_build_array(
            item.track, item.source, item.event_id, nullif(item.state, ''), item.version, -1,
            CASE WHEN item.refused THEN 'r' ELSE '' END))), item.conflict IS NOT NULL);
        CONTINUE WHEN item.conflict IS NULL;
        INSERT INTO sphook.conflict_store
        VALUES (item.target_id, item.kept_at, item.new_key, item.track, item.event_id, '', item.source,
                coalesce(CASE WHEN item.object IS NOT NULL THEN item.state_map ->> item.state END, nullif(item.state, '')),
                item.conflict)
        ON CONFLICT DO NOTHING;
    END LOOP;

    PERFORM sphook.convert_states(t.name) FROM sphook.track_config t
    JOIN sphook.target_in_update u ON u.track = t.name WHERE t.object IS NULL;

    -- Events may be on shards, so they are never joined with a local table.
    FOR item IN SELECT t.source, array_agg(t.name ORDER BY t.name) AS tracks
                FROM sphook.track_config t WHERE t.object IS NOT NULL GROUP BY t.source LOOP
        FOR stored IN SELECT e.event_id, e.state IS NOT NULL AS was_covered FROM sphook.event_store e
                      WHERE e.source = item.source AND e.body IS NOT NULL ORDER BY e.state IS NULL, e.received_at LOOP
            FOREACH track IN ARRAY item.tracks LOOP
                outcome := sphook.convert_stored_event(track, stored.event_id, stored.was_covered, false);
            END LOOP;
        END LOOP;
    END LOOP;

    -- An event that is held for its row needs no job once its record has it.
    FOR item IN SELECT j.job_id, j.subscription, j.event_id
                FROM sphook.job_queue j JOIN sphook.track_config t ON t.name = j.subscription
                WHERE j.is_transition AND t.on_missing = 'hold' AND j.due_at IS NOT NULL
                  AND j.error_code = 'SP011' ORDER BY j.job_id LOOP
        IF sphook.convert_stored_event(item.subscription, item.event_id, true, true) THEN
            DELETE FROM sphook.job_queue j WHERE j.job_id = item.job_id;
        END IF;
    END LOOP;

    -- A row was resolved under one of its keys, and the records under all of them are affected.
    PERFORM sphook.convert_resolution(coalesce(o.track, t.name), coalesce(other.key, f.key), f.to_state, f.at)
    FROM (SELECT * FROM sphook.forced_change_log WHERE cause = 'resolve' ORDER BY at) f
    JOIN sphook.track_config t ON t.name = f.track
    JOIN sphook.target_in_update u USING (target_id)
    LEFT JOIN sphook.key_in_update own ON (own.target_id, own.key) = (t.target_id, f.key)
    LEFT JOIN (sphook.target_in_update o JOIN sphook.key_in_update other USING (target_id))
        ON (o.id_by_row, other.identity) = (u.id_by_row, own.identity)
    ORDER BY f.at;

    -- A conflict may now be about another event or column, as is that of a row which was paid twice.
    INSERT INTO sphook.conflict_store
    SELECT c.target_id, c.since, c.key, c.track, n.event_id, n.column_name, c.source, n.incoming_state, n.reason
    FROM (SELECT s.target_id, s.key, s.track, s.source, min(s.since) AS since FROM sphook.conflict_store s GROUP BY 1, 2, 3, 4) c,
         sphook.converted_conflicts(c.track, c.key) n
    ON CONFLICT DO NOTHING;
END $$;

DROP FUNCTION sphook.list_keys, sphook.convert_memory, sphook.convert_states, sphook.convert_stored_event,
    sphook.convert_resolution, sphook.converted_conflicts, sphook.memory_id;

-- Dropping a table would leave it in the extension's list of the tables to dump.
ALTER EXTENSION sphook DROP TABLE sphook.kept_state;
ALTER EXTENSION sphook DROP TABLE sphook.row_memory;
ALTER EXTENSION sphook DROP TABLE sphook.row_memory_sweep;
ALTER EXTENSION sphook DROP TABLE sphook.memory_conflict;
DROP TABLE sphook.key_in_update, sphook.kept_state, sphook.row_memory, sphook.row_memory_sweep, sphook.memory_conflict;
ALTER TABLE sphook.track_config DROP row_identity;

-- Names the syncs that a new default affects, judging by the events that are stored.
DO $$
DECLARE
    sync     record;
    patterns text[];
BEGIN
    FOR sync IN SELECT t.name, t.source, t.event_types, p.* FROM sphook.track_config t JOIN sphook.source_config c ON c.name = t.source, (VALUES
                    ('account', '$.account ? (@ != null)', 'now leaves out the events of connected accounts'),
                    ('data.object.payment_link', '$.data.object ? (@.payment_link != null && @.client_reference_id != null)',
                     'now takes no client_reference_id from the session of a Payment Link')) p (path, found_by, change)
                WHERE c.scheme = 'stripe' AND t.object IS NOT NULL AND NOT coalesce(t.filter ? p.path, false)
                  AND (p.path = 'account' OR concat(t.columns, t.options) LIKE '%client_reference_id%') ORDER BY 1, 3 LOOP
        patterns := ARRAY(SELECT replace(unnest(sync.event_types), '*', '%'));
        IF EXISTS (SELECT 1 FROM sphook.event_store e
                   WHERE e.source = sync.source AND e.state IS NOT NULL AND e.event_type LIKE ANY (patterns)
                     AND CASE WHEN position(convert_to('"' || substring(sync.path FROM '\w+$') || '"', 'UTF8') IN e.body) > 0
                              THEN jsonb_path_exists(sphook.body_payload(e.body), sync.found_by::jsonpath) END) THEN
            RAISE WARNING USING
                MESSAGE = format('sync "%s" %s', sync.name, sync.change),
                HINT = format('To keep them, register it again with a filter that names "%s", as in {"%1$s": {"not": []}}.', sync.path);
        END IF;
    END LOOP;
END $$;
