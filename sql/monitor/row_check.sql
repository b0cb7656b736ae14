-- Finding rows that differ from their records.
--
-- An edit by hand raises no event, so rows have to be compared. While there are few keys, each look at health
-- compares them all. Past that, it compares the keys of the newest events, and those that a sweep has found to
-- differ. The sweep is a stage of pruning, and covers a bounded number of keys each time. What it stores is only
-- a list of suspects: they are compared again whenever they are shown, so a repair counts at once.

-- The rows of plain tracks that are behind their last move. A track on a straight line of states keeps no
-- records, so its moves stand in for them. The application may take such a row further, but not back.
CREATE FUNCTION sphook.rows_moved_back(keys text[]) RETURNS SETOF sphook.silent_confirmation
LANGUAGE plpgsql STABLE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    ids text[];
BEGIN
    PERFORM FROM sphook.track_config t WHERE t.object IS NULL LIMIT 1;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    ids := ARRAY(SELECT e.event_id FROM sphook.event_store e WHERE e.key = ANY (keys));

    RETURN QUERY
    WITH event AS MATERIALIZED (
        SELECT e.source, e.event_id, e.key, e.body IS NULL AS erased FROM sphook.event_store e WHERE e.key = ANY (keys)
    ), logged AS MATERIALIZED (
        SELECT l.source, l.event_id, l.track, l.at, l.transition, l.to_state
        FROM sphook.transition_log l WHERE l.event_id = ANY (ids)
    ), move AS (
        -- An event stores one key, which is of no use if its tracks read their keys in different places.
        SELECT l.track, e.key, l.at, l.to_state, CASE WHEN NOT e.erased THEN e.event_id END AS event_id
        FROM (SELECT l.*, min(coalesce(t.key_path, t.name)) OVER same = max(coalesce(t.key_path, t.name)) OVER same AS has_one_key
              FROM logged l JOIN sphook.track_config t ON t.name = l.track
              WINDOW same AS (PARTITION BY l.event_id, l.source)) l
        JOIN event e USING (source, event_id)
        WHERE l.transition = 'applied' AND l.has_one_key
        UNION ALL
        SELECT f.track, f.key, f.at, f.to_state, NULL FROM sphook.forced_change_log f WHERE f.key = ANY (keys)
    ), last_move AS MATERIALIZED (
        SELECT DISTINCT ON (m.key, t.target_schema, t.target_table, t.state_column) m.*, t.source, t.machine, t.object
        FROM move m JOIN sphook.track_config t ON t.name = m.track
        WHERE m.track NOT IN (SELECT unnest(sphook.locked_tracks()))
        ORDER BY m.key, t.target_schema, t.target_table, t.state_column, m.at DESC
    ), changed AS MATERIALIZED (
        SELECT m.*, r.current_state AS word
        FROM last_move m, sphook.row_word(m.track, m.key) r(current_state)
        WHERE m.object IS NULL AND r.current_state <> m.to_state
          AND NOT EXISTS (SELECT FROM sphook.record_key k WHERE k.key = m.key AND k.track = m.track)
    ), backward AS MATERIALIZED (
        SELECT c.track, c.word, c.to_state
        FROM (SELECT DISTINCT c.track, c.machine, c.word, c.to_state FROM changed c) c
        WHERE CASE WHEN c.machine IS NOT NULL THEN c.to_state IN (SELECT sphook.states_from(c.machine, c.word))
                   ELSE (SELECT array_position(s, c.word) < array_position(s, c.to_state) FROM sphook.track_states(c.track) s) END
    )
    SELECT 'receiving', 'row_differs', c.track, c.key, c.event_id, c.to_state, c.word, NULL::timestamptz,
           'it was moved there at ' || sphook.utc(c.at),
           CASE WHEN c.event_id IS NOT NULL
                THEN sphook.statement('sphook_replay', sphook.literal(c.source), sphook.literal(c.event_id))
                ELSE sphook.resolve_statement(c.track, c.key, c.to_state, 'the row had been moved back') END, NULL
    FROM changed c JOIN backward USING (track, word, to_state);
END $$;

-- Whether a row has this word because sphook_reconcile or sphook_resolve put it there, knowing better than the
-- records. They may have done so through any track of the column, under any of the row's keys. That ends if the
-- event that gives the records' state has moved the row since.
CREATE FUNCTION sphook.was_forced_to(word text, track text, keys text[], event_id text) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    forced sphook.forced_change_log;
BEGIN
    -- Few rows have been forced, and this is much quicker to plan than the join.
    IF NOT EXISTS (SELECT FROM sphook.forced_change_log f WHERE f.key = ANY (keys)) THEN
        RETURN false;
    END IF;
    SELECT f.* INTO forced
    FROM sphook.track_config own JOIN sphook.track_config t USING (target_schema, target_table, state_column)
    JOIN sphook.forced_change_log f ON f.track = t.name
    WHERE own.name = track AND f.key = ANY (keys) ORDER BY f.at DESC LIMIT 1;
    IF NOT FOUND OR forced.cause = 'repair' OR forced.to_state IS DISTINCT FROM word THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (SELECT FROM sphook.transition_log l
                       WHERE l.event_id = event_id AND l.track = track AND l.at > forced.at
                         AND l.transition = 'applied' AND l.to_state <> word);
END $$;

-- The rows that differ from their records. The application may take a plain track's row further than its events
-- did, unless that confirms it. Tracks that share a row each see all of its differences, so one speaks for them.
-- A row that came while its records were held is only late. Nothing says when it came, so its age is that of the
-- records, up to the age that raises a warning.
CREATE FUNCTION sphook.rows_unlike_records(keys text[]) RETURNS SETOF sphook.silent_confirmation
LANGUAGE plpgsql STABLE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan AS $$
BEGIN
    RETURN QUERY
    WITH named AS MATERIALIZED (
        SELECT k.track, k.key FROM sphook.record_key k
        WHERE k.key = ANY (keys) AND k.track NOT IN (SELECT unnest(sphook.locked_tracks()))
    ), difference AS MATERIALIZED (
        SELECT n.track, n.key, bool_or(d.column_name IS NULL) AS is_of_state, min(d.row_value) AS word,
               min(d.record_value) AS wanted, min(d.row_keys) AS row_keys,
               coalesce(min(d.event_id) FILTER (WHERE d.column_name IS NULL), min(d.event_id)) AS event_id,
               string_agg(quote_ident(d.column_name), ', ' ORDER BY d.column_name) AS columns
        FROM named n, sphook.row_differences(n.track, n.key) d
        GROUP BY n.track, n.key
    ), taken_further AS MATERIALIZED (
        SELECT m.track, m.word, m.wanted
        FROM (SELECT DISTINCT d.track, d.word, d.wanted FROM difference d WHERE d.is_of_state) m
        JOIN sphook.tracks t ON t.name = m.track AND t.object IS NULL,
        sphook.confirmed_states(t) confirmed
        WHERE m.word IN (SELECT sphook.states_from(t.machine, m.wanted))
          AND (m.word = ANY (confirmed) AND m.wanted <> ALL (confirmed)) IS NOT TRUE
    )
    SELECT DISTINCT ON (t.target_id, d.key)
           'receiving',
           CASE WHEN h.key IS NOT NULL THEN 'transition_deferred' WHEN d.is_of_state THEN 'row_differs' ELSE 'column_differs' END,
           d.track COLLATE "default", d.key, d.event_id, d.wanted, d.word,
           CASE WHEN h.key IS NOT NULL THEN greatest(h.waiting_since, statement_timestamp() - sphook.patience()) END,
           'its records give other values for ' || d.columns,
           sphook.statement('sphook_repair', sphook.literal(d.track), sphook.literal(d.key)), NULL
    FROM difference d JOIN sphook.track_config t ON t.name = d.track
    LEFT JOIN sphook.row_store h ON t.on_missing = 'hold' AND (h.key, h.target_id) = (d.key, t.target_id) AND h.waiting_since IS NOT NULL
    WHERE NOT EXISTS (SELECT FROM taken_further f WHERE (f.track, f.word, f.wanted) = (d.track, d.word, d.wanted))
      AND NOT (d.is_of_state AND sphook.was_forced_to(d.word, d.track, d.row_keys, d.event_id))
    ORDER BY t.target_id, d.key, d.track;
END $$;

-- The rows with these keys that differ. Those that a job is about to write are left to sphook.silent_jobs():
-- a deferred transition has the row's key, and the job that brings a sync up to date has neither event nor key.
CREATE FUNCTION sphook.differing_rows(keys text[]) RETURNS SETOF sphook.silent_confirmation
LANGUAGE sql STABLE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM (SELECT * FROM sphook.rows_unlike_records(keys) UNION ALL SELECT * FROM sphook.rows_moved_back(keys)) r
    WHERE NOT EXISTS (SELECT FROM sphook.job_queue j
                      WHERE j.is_transition AND j.key = r.key AND j.subscription = r.party AND j.due_at IS NOT NULL)
      AND r.party NOT IN (SELECT j.subscription FROM sphook.job_queue j
                          WHERE j.event_id IS NULL AND j.key IS NULL AND j.is_transition AND j.due_at IS NOT NULL)
$$;

-- The next keys in order, read from at most so many entries of each index. last is NULL if no more follow.
CREATE FUNCTION sphook.keys_after(after text, entries integer, OUT keys text[], OUT last text)
LANGUAGE plpgsql STABLE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    of_records CONSTANT text[] := ARRAY(SELECT k.key FROM sphook.row_store k WHERE k.key > after ORDER BY k.key LIMIT entries);
    of_events  text[];
BEGIN
    IF EXISTS (SELECT FROM sphook.track_config t WHERE t.object IS NULL) THEN
        of_events := ARRAY(SELECT e.key FROM sphook.event_store e WHERE e.key > after ORDER BY e.key LIMIT entries);
    END IF;
    last := least(of_records[entries] COLLATE "C", of_events[entries]);
    keys := ARRAY(SELECT DISTINCT k COLLATE "C" FROM unnest(of_records || of_events) k WHERE (k COLLATE "C" > last) IS NOT TRUE);
END $$;

-- The ten sources that had requests last. The request counts name them without a look at any idle one.
CREATE FUNCTION sphook.recent_sources() RETURNS text[]
LANGUAGE sql VOLATILE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT r.source FROM sphook.request_counts('hour') r WHERE r.result = 'accepted'
                 GROUP BY r.source ORDER BY max(r.since) DESC, sum(r.count) DESC LIMIT 10)
$$;

-- The keys of those sources' newest events.
CREATE FUNCTION sphook.recent_keys(entries integer) RETURNS text[]
LANGUAGE plpgsql VOLATILE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    sources CONSTANT text[] := sphook.recent_sources();
    name    text;
    keys    text[];
BEGIN
    FOREACH name IN ARRAY sources LOOP
        keys := keys || ARRAY(SELECT e.key FROM sphook.event_store e WHERE e.source = name
                              ORDER BY e.received_at DESC LIMIT entries / cardinality(sources));
    END LOOP;
    RETURN keys;
END $$;

-- The rows that are known to differ. Suspects that have been repaired stay listed until the next sweep, so with
-- "most" this reads on until it has found some that still differ.
CREATE FUNCTION sphook.silent_rows(most integer) RETURNS SETOF sphook.silent_confirmation
LANGUAGE plpgsql VOLATILE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    first    CONSTANT record := sphook.keys_after('', 5 * sphook.sample_size());
    keys     text[] := CASE WHEN first.last IS NULL THEN first.keys ELSE sphook.recent_keys(sphook.sample_size() / 2) END;
    suspects text[];
    after    text := '';
BEGIN
    LOOP
        suspects := ARRAY(SELECT d.key FROM sphook.differing_key d WHERE d.key > after ORDER BY d.key LIMIT most);
        keys := keys || suspects;
        EXIT WHEN cardinality(keys) = 0;

        RETURN QUERY
        SELECT r.side, r.cause, r.party, r.key, r.event_id, r.gateway_state, r.local_state,
               coalesce(d.found_at, r.since, statement_timestamp()), r.detail, r.repair, r.tenant
        FROM sphook.differing_rows(keys) r LEFT JOIN sphook.differing_key d ON d.key = r.key;

        after := suspects[most];
        EXIT WHEN FOUND OR after IS NULL;
        keys := '{}';
    END LOOP;
END $$;

-- Brings the list of suspects up to date for these keys. While a table cannot be read, none is cleared.
CREATE FUNCTION sphook.note_differences(keys text[]) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    differing CONSTANT text[] := ARRAY(SELECT DISTINCT r.key FROM sphook.differing_rows(keys) r);
BEGIN
    DELETE FROM sphook.differing_key d
    WHERE d.key = ANY (keys) AND d.key NOT IN (SELECT unnest(differing)) AND (SELECT sphook.locked_tracks()) = '{}';
    INSERT INTO sphook.differing_key SELECT clock_timestamp(), k FROM unnest(differing) k ON CONFLICT DO NOTHING;
END $$;

-- The stage "rows" of pruning. It first checks the suspects again, with the last one so far in place. It then takes
-- up to 100 steps from where the previous pruning stopped, and place counts them.
CREATE FUNCTION sphook.sweep_rows(batch_size integer, place jsonb) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    steps    CONSTANT integer := (place ->> 'steps')::integer;
    suspects text[];
    batch    record;
BEGIN
    IF steps IS NULL THEN
        suspects := ARRAY(SELECT d.key FROM sphook.differing_key d WHERE d.key > coalesce(place ->> 'suspect', '')
                          ORDER BY d.key LIMIT batch_size);
        PERFORM sphook.note_differences(suspects);
        RETURN CASE WHEN cardinality(suspects) = batch_size THEN jsonb_build_object('suspect', suspects[batch_size])
                    ELSE '{"steps": 0}' END;
    END IF;

    batch := sphook.keys_after(coalesce((SELECT m.key FROM sphook.row_check_mark m), ''), batch_size);
    PERFORM sphook.note_differences(batch.keys);
    DELETE FROM sphook.row_check_mark;
    INSERT INTO sphook.row_check_mark SELECT batch.last WHERE batch.last IS NOT NULL;
    RETURN CASE WHEN batch.last IS NOT NULL AND steps + 1 < 100 THEN jsonb_build_object('steps', steps + 1) END;
END $$;
