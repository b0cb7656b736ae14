-- Records, and comparing rows with them.

CREATE FUNCTION sphook.record_data(source text, object text, id text) RETURNS jsonb
    LANGUAGE c STABLE STRICT PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'sphook_record_data';

CREATE VIEW sphook.records AS
    SELECT r.source, r.object, r.id, r.state, r.event_id, r.updated_at, sphook.record_data(r.source, r.object, r.id) AS data
    FROM sphook.record_store r WHERE r.event_id IS NOT NULL;
COMMENT ON VIEW sphook.records IS 'what sphook knows of each thing at a provider; data is the object as its last event held it';

-- Each key that a track's records name.
CREATE VIEW sphook.record_key AS
    SELECT link.track, k.key, k.waiting_since IS NOT NULL AS is_waiting, k.waiting_since AS since
    FROM sphook.row_store k
    CROSS JOIN LATERAL (SELECT DISTINCT l #>> '{}' FROM pg_catalog.jsonb_path_query(k.content, '$[0][*][0]') l) link(track)
    JOIN sphook.track_config t ON t.name = link.track AND t.target_id = k.target_id;

-- Where a row differs from its records. column_name is NULL for the state, and only the state's values are given.
-- With the state come row_keys, the row's keys under each track of its table. There is nothing for a missing row,
-- for a word outside the machine, or for the columns of a row that sphook_resolve has accepted.
CREATE FUNCTION sphook.row_differences(track text, key text)
    RETURNS TABLE (column_name text, row_value text, record_value text, event_id text, row_keys text[])
    LANGUAGE c STABLE STRICT PARALLEL UNSAFE ROWS 1 AS 'MODULE_PATHNAME', 'sphook_row_differences';

-- The word in a row's state column, or NULL if the row cannot be read.
CREATE FUNCTION sphook.row_word(track text, key text) RETURNS text
    LANGUAGE c STABLE STRICT PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'sphook_row_word';

CREATE FUNCTION @extschema@.sphook_repair(track text, key text) RETURNS void
    LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'sphook_repair';
COMMENT ON FUNCTION @extschema@.sphook_repair IS 'writes a row again from its records, whatever has changed it since';

-- Deletes what only a track that has been dropped needed: a plain track's records, and its table's keys. Keys that
-- other tracks share lose their links to this one when they are next written, and the rest of its money here.
-- An object's records are left to pruning, since another sync may be about to take them over.
CREATE FUNCTION sphook.forget_records(dropped sphook.track_config) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    records text := 'track:' || dropped.name;
    sync    text;
BEGIN
    DELETE FROM sphook.record_store r WHERE r.source = dropped.source AND r.object = records;

    WITH gone AS (DELETE FROM sphook.other_record o WHERE o.target_id = dropped.target_id AND o.track = dropped.name RETURNING o.key)
    UPDATE sphook.row_store k
    SET revision = k.revision + 1,
        content = jsonb_set(jsonb_set(k.content, '{11}', to_jsonb((k.content -> 11)::bigint - g.count)), '{12}',
                            jsonb_path_query_array(k.content, 'strict $[12][*] ? (@[0] != $track)', jsonb_build_object('track', dropped.name)))
    FROM (SELECT key, count(*) FROM gone GROUP BY key) g WHERE k.key = g.key AND k.target_id = dropped.target_id;
    -- A sync that files the same records has left their money for this one to count.
    IF FOUND THEN
        FOR sync IN SELECT t.name FROM sphook.track_config t
                    WHERE (t.source, t.object, t.target_id) = (dropped.source, dropped.object, dropped.target_id) LOOP
            PERFORM sphook.catch_up(sync);
        END LOOP;
    END IF;

    IF NOT EXISTS (SELECT FROM sphook.table_uses(dropped.target_schema, dropped.target_table) u WHERE u.target_id = dropped.target_id)
       AND NOT EXISTS (SELECT FROM sphook.track_config t WHERE t.target_id = dropped.target_id) THEN
        DELETE FROM sphook.row_store k WHERE k.target_id = dropped.target_id;
    END IF;
END $$;

-- For a sync that is new to its object, returns the events that the records missed while no sync followed them,
-- and perhaps a few that they did not. If one of those has been erased, the records are deleted instead, since
-- they would take rows back to older values.
CREATE FUNCTION sphook.take_over_records(sync sphook.track_config) RETURNS text[]
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    last_update timestamptz;
    missed      record;
BEGIN
    IF NOT EXISTS (SELECT FROM sphook.track_config t WHERE (t.source, t.object) = (sync.source, sync.object) AND t.name <> sync.name) THEN
        SELECT max(r.updated_at) INTO last_update FROM sphook.record_store r WHERE r.source = sync.source AND r.object = sync.object;
    END IF;
    IF last_update IS NULL THEN
        RETURN '{}'::text[];
    END IF;

    -- The minute allows for a receipt that began before the last sync was dropped.
    SELECT array_agg(e.event_id) AS ids, bool_or(e.body IS NULL) AS has_erased INTO missed
    FROM sphook.event_store e
    WHERE e.source = sync.source AND e.received_at > last_update - interval '1 minute'
      AND (e.state IS NULL OR e.received_at > last_update) AND sphook.type_matches(sync.event_types, e.event_type);
    IF missed.has_erased THEN
        DELETE FROM sphook.record_store r WHERE r.source = sync.source AND r.object = sync.object;
        DELETE FROM sphook.older_part p WHERE p.source = sync.source AND p.object = sync.object;
        RETURN '{}'::text[];
    END IF;
    RETURN coalesce(missed.ids, '{}');
END $$;

-- Removes what tracks and subscriptions have kept about events that have been pruned.
CREATE FUNCTION sphook.forget_row_events(source text, event_ids text[]) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM sphook.unused_event u WHERE u.event_id = ANY (event_ids) AND u.source = forget_row_events.source;
    DELETE FROM sphook.conflict_store c WHERE c.event_id = ANY (event_ids) AND c.source = forget_row_events.source;
    DELETE FROM sphook.dropped_job d WHERE d.event_id = ANY (event_ids) AND d.source = forget_row_events.source;
$$;

INSERT INTO sphook.capability_reach VALUES
    ('consume', 'sphook.records'), ('consume', 'sphook.record_data'), ('admin', 'sphook_repair');
