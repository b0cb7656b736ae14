-- Columns whose paths the events do not have. The figures come from a source's newest events, and cost a receipt nothing.

-- For each column of a sync, how often the event has its path and how often it lacks it. column_name is NULL for a child
-- table's list.
CREATE FUNCTION sphook.column_figures(sync text, event_id text)
    RETURNS TABLE (schema_name text, table_name text, column_name text, present bigint, absent bigint, kept bigint)
    LANGUAGE c STABLE STRICT PARALLEL UNSAFE ROWS 10 AS 'MODULE_PATHNAME', 'sphook_column_figures';

-- The same for all the syncs of a source, from its newest 50 events, or as many of them as make up 4 MB.
CREATE FUNCTION sphook.source_column_figures(source text)
RETURNS TABLE (track text, schema_name text, table_name text, column_name text, present bigint, absent bigint, kept bigint,
               saw_all boolean)
LANGUAGE plpgsql STABLE PARALLEL UNSAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    most CONSTANT integer := 50;
    ids  text[];
    seen bigint;
BEGIN
    WITH newest AS MATERIALIZED (
        SELECT e.event_id, e.received_at, length(e.body) AS size FROM sphook.event_store e
        WHERE e.source = source_column_figures.source ORDER BY e.received_at DESC LIMIT most + 1
    )
    SELECT array_agg(n.event_id) FILTER (WHERE n.place <= most AND n.before < 4194304), count(*) INTO ids, seen
    FROM (SELECT event_id, row_number() OVER w AS place, sum(size) OVER w - size AS before FROM newest
          WINDOW w AS (ORDER BY received_at DESC ROWS UNBOUNDED PRECEDING)) n;

    RETURN QUERY
    SELECT t.name, f.schema_name, f.table_name, f.column_name, sum(f.present)::bigint, sum(f.absent)::bigint, sum(f.kept)::bigint,
           seen = cardinality(ids)
    FROM sphook.track_config t, unnest(ids) id, sphook.column_figures(t.name, id) WITH ORDINALITY f
    WHERE t.source = source_column_figures.source AND t.object IS NOT NULL
    GROUP BY 1, 2, 3, 4, f.ordinality ORDER BY 1, f.ordinality;
END $$;

CREATE VIEW sphook.column_paths AS
    SELECT s.name AS source, f.track, pg_catalog.format('%I.%I', f.schema_name, f.table_name) AS target, f.column_name,
           f.present, f.absent, f.kept
    FROM sphook.source_config s, sphook.source_column_figures(s.name) f;
COMMENT ON VIEW sphook.column_paths IS
    'how many of a source''s newest events have and lack each column''s path; kept counts those that left an older value in place';

-- Health must not take longer with each idle tenant, so it looks at ten sources that have syncs, and the ten last active.
CREATE FUNCTION sphook.column_alerts() RETURNS SETOF sphook.component_alert
LANGUAGE sql VOLATILE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp AS $$
    WITH examined AS (
        (SELECT DISTINCT t.source FROM sphook.track_config t WHERE t.object IS NOT NULL ORDER BY 1 LIMIT 10)
        UNION
        SELECT unnest(sphook.recent_sources())
    ), lacking AS MATERIALIZED (
        SELECT e.source, f.*,
               CASE WHEN f.column_name IS NULL THEN format('the list for %I', f.table_name)
                    ELSE format('%I.%I', f.table_name, f.column_name) END AS name
        FROM examined e, sphook.source_column_figures(e.source) f WHERE f.absent > 0
    ), finding AS (
        -- An event from before the sample may have had the path, and the column then has values.
        SELECT l.source, l.saw_all, l.kept > 0 AS is_kept, string_agg(DISTINCT l.name, ', ' ORDER BY l.name) AS names FROM lacking l
        WHERE l.kept > 0 OR l.present = 0 AND (l.saw_all OR NOT EXISTS (
            SELECT FROM pg_stats s
            WHERE (s.schemaname, s.tablename) = (l.schema_name::name, l.table_name::name)
              AND s.attname = coalesce(l.column_name::name, s.attname) AND s.null_frac < 1))
        GROUP BY 1, 2, 3
    )
    SELECT 'source', NULL, f.source,
           CASE WHEN f.is_kept
           THEN sphook.warning('path_dropped',
                    format('Events of another API version lack the path of %s. Rows keep their last values, which may be out of date.', f.names),
                    'Call sphook_sync again, with an array of the new path and the old. sphook.column_paths has the figures.')
           ELSE sphook.warning('path_unseen',
                    format('No %sevent has had the path of %s.', CASE WHEN NOT f.saw_all THEN 'recent ' END, f.names),
                    'Compare the path with the column data of sphook.records, and call sphook_sync again. '
                    'sphook.column_paths has the figures.') END
    FROM finding f
$$;

INSERT INTO sphook.capability_reach VALUES ('monitor', 'sphook.column_paths'), ('monitor', 'sphook.source_column_figures');
