-- The stages of pruning that clean up after deleted rows, and after tracks that have gone or changed. See prune.sql.
--
-- A record that some track follows is never deleted, and nor is a key that such a record names. They are what
-- tells that an event is late, and keeps it from bringing back a deleted row.
--
-- Nothing is done while there is no track at all, because a restore loads the records before the tracks.

-- Those of some keys of row_store that certainly have no row in a track's table.
CREATE FUNCTION sphook.keys_without_rows(track text, keys text[]) RETURNS text[]
    LANGUAGE c STABLE STRICT PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'sphook_keys_without_rows';

-- The stage "keys", which goes round row_store. It deletes a key that no record names once its row has gone,
-- which includes a row's primary key, and the keys of a table that no track uses. It also deletes the old
-- conflicts that the application has ended, where their events were pruned before.
CREATE FUNCTION sphook.sweep_keys(cutoff timestamptz, batch_size integer, place jsonb) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    after CONSTANT text[] := coalesce((SELECT m.last_key FROM sphook.sweep_mark m WHERE m.stage = 'keys'), '{"", 0}');
    batch sphook.row_store[];
    last  sphook.row_store;
    keys  record;
    gone  text[];
BEGIN
    IF NOT EXISTS (SELECT FROM sphook.track_config) THEN
        RETURN NULL;
    END IF;
    batch := ARRAY(SELECT k FROM sphook.row_store k WHERE (k.key, k.target_id) > (after[1], after[2]::bigint)
                   ORDER BY k.key, k.target_id LIMIT sphook.sweep_size(batch_size, place));

    -- In content, 0 is the key's links, 6 says that it has conflicts, and 11 counts its other records.
    FOR keys IN SELECT k.target_id, array_agg(k.key) AS names, array_agg(k.revision) AS revisions,
                       array_agg(k.key) FILTER (WHERE k.content ->> 6 IS NOT NULL) AS with_conflicts,
                       array_agg(k.key) FILTER (WHERE k.content ->> 11 IS NULL AND NOT EXISTS (
                           SELECT FROM jsonb_path_query(k.content, '$[0][*][0]') link
                           JOIN sphook.track_config t ON t.name = link #>> '{}' AND t.target_id = k.target_id)) AS unnamed,
                       (SELECT t.name FROM sphook.track_config t WHERE t.target_id = k.target_id
                        ORDER BY t.object IS NULL LIMIT 1) AS track
                FROM unnest(batch) k GROUP BY k.target_id LOOP
        gone := CASE WHEN keys.track IS NULL THEN keys.names ELSE sphook.keys_without_rows(keys.track, keys.unnamed) END;

        -- A key that has been written since it was read stays.
        WITH deleted AS (
            DELETE FROM sphook.row_store old
            WHERE old.ctid = ANY (ARRAY(SELECT k.ctid FROM sphook.row_store k
                                        WHERE k.key = ANY (gone) AND k.target_id = keys.target_id
                                          AND (k.key, k.revision) IN (SELECT * FROM unnest(keys.names, keys.revisions))
                                        FOR UPDATE SKIP LOCKED))
            RETURNING old.key)
        SELECT array_agg(deleted.key) INTO gone FROM deleted;
        DELETE FROM sphook.other_record o WHERE o.target_id = keys.target_id AND o.key = ANY (gone);
        DELETE FROM sphook.conflict_store c WHERE c.target_id = keys.target_id AND c.key = ANY (gone);
        DELETE FROM sphook.conflict_store c
        WHERE c.target_id = keys.target_id AND c.key = ANY (keys.with_conflicts)
          AND CASE WHEN c.since < cutoff THEN NOT (sphook.recheck_conflict(c.track, c.key, c.event_id, c.column_name)).is_open END;
    END LOOP;

    last := batch[cardinality(batch)];
    RETURN sphook.end_sweep_step('keys', batch_size, place, cardinality(batch), ARRAY[last.key, last.target_id::text]);
END $$;

-- The stage "records" deletes the old records that no track follows. Dropping a sync leaves such records, and so
-- does registering a track again for another source or object. place has the last record that was seen, with no
-- id if its whole object has been.
CREATE FUNCTION sphook.prune_records(cutoff timestamptz, batch_size integer, place jsonb) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = auto AS $$
#variable_conflict use_variable
DECLARE
    source text := coalesce(place ->> 'source', '');
    object text := coalesce(place ->> 'object', '');
    after  text := place ->> 'id';
    ids    text[];
BEGIN
    IF NOT EXISTS (SELECT FROM sphook.track_config) THEN
        RETURN NULL;
    END IF;
    FOR n IN 1..greatest(batch_size / 10, 1) LOOP
        IF after IS NULL THEN
            -- A comparison of both columns at once would read all the records of the last object.
            SELECT next.source, next.object INTO source, object
            FROM ((SELECT r.source, r.object FROM sphook.record_store r WHERE r.source = source AND r.object > object
                   ORDER BY r.object LIMIT 1)
                  UNION ALL
                  (SELECT r.source, r.object FROM sphook.record_store r WHERE r.source > source
                   ORDER BY r.source, r.object LIMIT 1)) next
            ORDER BY next.source, next.object LIMIT 1;
            IF NOT FOUND THEN
                RETURN NULL;
            END IF;
        END IF;
        IF NOT EXISTS (SELECT FROM sphook.track_config t
                       WHERE t.source = source AND coalesce(t.object, 'track:' || t.name) = object) THEN
            ids := ARRAY(SELECT r.id FROM sphook.record_store r
                         WHERE r.source = source AND r.object = object AND r.id > coalesce(after, '')
                         ORDER BY r.id LIMIT batch_size);
            WITH gone AS (DELETE FROM sphook.record_store r
                          WHERE r.source = source AND r.object = object AND r.id = ANY (ids) AND r.updated_at < cutoff
                          RETURNING r.id)
            DELETE FROM sphook.older_part p
            WHERE p.source = source AND p.object = object AND p.id = ANY (ARRAY(SELECT gone.id FROM gone));
            RETURN jsonb_build_object('source', source, 'object', object, 'id', ids[batch_size]);
        END IF;
        after := NULL;
    END LOOP;
    RETURN jsonb_build_object('source', source, 'object', object);
END $$;
