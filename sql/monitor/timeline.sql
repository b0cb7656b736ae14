-- sphook_timeline(): what happened to an event or a row, pieced together from the logs.
--
-- Each bulk table is read through an index, in a statement or a materialized subquery
-- of its own, which also lets Citus plan it.

-- Where the row that has this key differs from its records now: what each holds, and what stands between them.
CREATE FUNCTION sphook.difference_steps(id text) RETURNS SETOF sphook.timeline_step
LANGUAGE plpgsql STABLE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT clock_timestamp(), 10, k.track, d.event_id, 'differs',
           concat(CASE WHEN d.column_name IS NULL
                       THEN format('the row has %s, and its records give %s', coalesce(d.row_value, 'NULL'), coalesce(d.record_value, 'NULL'))
                       ELSE format('column "%s" does not have the value that its records give', d.column_name) END,
                  ': ', coalesce((SELECT string_agg(DISTINCT c.reason, '; ') FROM sphook.conflicts c
                                  WHERE c.track = k.track AND c.key = id AND c.column_name IS NOT DISTINCT FROM d.column_name),
                                 CASE WHEN k.is_waiting OR EXISTS (SELECT FROM sphook.job_queue j
                                                                   WHERE j.is_transition AND j.key = id AND j.subscription = k.track)
                                      THEN 'they have not been applied yet' END,
                                 'the row was changed outside sphook'),
                  '. sphook_repair writes it again, and sphook_resolve accepts it as it is')
    FROM sphook.record_key k, sphook.row_differences(k.track, id) d
    WHERE k.key = id AND (d.column_name IS NOT NULL OR NOT sphook.was_forced_to(d.row_value, k.track, d.row_keys, d.event_id));
END $$;

-- The steps of the received events that have this id or key. Without with_messages, an
-- application's error is reduced to its kind.
CREATE FUNCTION sphook.inbound_steps(id text, with_messages boolean) RETURNS SETOF sphook.timeline_step
LANGUAGE plpgsql STABLE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    ids     text[];
    sources text[];
    moves   timestamptz[];
    keys    text[];
BEGIN
    -- An event that does not name its row, such as a refund, is stored under its record's id.
    keys := id || ARRAY(SELECT l #>> '{}' FROM sphook.row_store k, jsonb_path_query(k.content, '$[0][*][1]') l WHERE k.key = id
                        UNION
                        SELECT o.record_id FROM sphook.row_store k JOIN sphook.other_record o USING (target_id, key) WHERE k.key = id);
    SELECT array_agg(e.event_id), array_agg(e.source) INTO ids, sources
    FROM sphook.event_store e WHERE e.event_id = id OR e.key = ANY (keys);

    RETURN QUERY
    WITH event AS MATERIALIZED (
        SELECT e.received_at, e.source, e.event_id, e.event_type, e.key, e.state, e.body IS NULL AS erased, e.secret_id
        FROM sphook.event_store e WHERE e.event_id = ANY (ids) AND (e.event_id = id OR e.key = ANY (keys))
    ), logged AS MATERIALIZED (
        SELECT * FROM sphook.transition_log t WHERE t.event_id = ANY (ids)
    )
    SELECT e.received_at, 1, e.source, e.event_id, CASE WHEN e.secret_id < 0 THEN 'fetched' ELSE 'received' END,
           concat(coalesce(e.event_type, 'an event with no type'), ' for ' || e.key,
                  CASE WHEN e.state IS NULL AND EXISTS (SELECT FROM sphook.track_config c
                                                        WHERE c.source = e.source COLLATE "default" AND c.filter IS NOT NULL)
                       THEN '; no sync took it, because of its type or a filter' END,
                  CASE WHEN e.erased THEN '; its content has been erased' END)
    FROM event e
    UNION ALL
    -- Receipt does not log a stale event that has a state, so such an event is inferred from the lack of an entry.
    -- Pruning deletes the entries along with the content, so that holds only while the event has its content.
    SELECT e.received_at, 2, e.source, e.event_id, 'stale', 'the row was already at or past ' || e.state
    FROM event e
    WHERE e.state <> '' AND NOT e.erased
      AND NOT EXISTS (SELECT FROM logged t
                      WHERE (t.event_id, t.source, t.cause) = (e.event_id, e.source, 'receipt'))
    UNION ALL
    -- A replay logs an entry for each track, and the nth entries of all tracks make up the nth replay.
    -- A replay that reached no track logs one entry, whose track is ''.
    SELECT min(t.at), 1, t.source, t.event_id, 'replayed',
           coalesce(min(t.detail) FILTER (WHERE t.track = ''), 'verified again')
    FROM (SELECT *, row_number() OVER (PARTITION BY event_id, source, track ORDER BY at) AS replay
          FROM logged JOIN event USING (event_id, source) WHERE cause = 'replay') t
    GROUP BY t.source, t.event_id, t.replay, t.track = ''
    UNION ALL
    SELECT t.at, 2, coalesce(nullif(t.track, ''), t.source), t.event_id, t.transition,
           CASE t.transition
               WHEN 'applied' THEN concat_ws('; ',
                   CASE WHEN t.from_state IS DISTINCT FROM t.to_state OR t.changed_columns IS NULL
                        THEN coalesce(t.from_state, 'no row') || ' -> ' || t.to_state END,
                   'changed ' || array_to_string(t.changed_columns, ', '))
               WHEN 'stale' THEN coalesce('the row was already at or past ' || t.to_state, 'the row already had this, or newer')
               WHEN 'conflict' THEN concat(
                   coalesce(t.to_state, 'the event'), ' against ' || t.from_state, ': ', t.detail,
                   '; changed ' || array_to_string(t.changed_columns, ', '))
               WHEN 'deferred' THEN concat(coalesce(t.to_state, 'the event'), ' waits: ',
                   CASE WHEN with_messages THEN t.detail ELSE sphook.error_kind(t.detail, t.error_code) END)
               ELSE t.detail
           END
    FROM logged t JOIN event USING (event_id, source) WHERE t.transition IS NOT NULL;

    -- A change of state is logged just after the jobs that it makes, but belongs before them
    -- in the timeline. Each such job is therefore shown at the time of its change.
    moves := ARRAY(SELECT t.at FROM sphook.transition_log t WHERE t.event_id = ANY (ids) AND t.transition = 'applied');
    moves := moves || ARRAY(SELECT c.at FROM sphook.forced_change_log c WHERE c.key = id);

    -- A job has no event if sphook_resolve or a reconciliation made it, or if it is to apply a stored record. Of an
    -- event's deferred transition only the failures are added, since transition_log has its start and end.
    RETURN QUERY
    SELECT s.at, s.rank, j.subscription, j.event_id, s.step, s.detail
    FROM (SELECT * FROM sphook.jobs j
          WHERE j.event_id = ANY (ids) AND (j.event_id, j.source) IN (SELECT * FROM unnest(ids, sources))
          UNION ALL
          SELECT * FROM sphook.jobs j WHERE j.event_id IS NULL AND j.key = id) j
    LEFT JOIN sphook.subscription_config c ON c.name = j.subscription
    CROSS JOIN LATERAL (VALUES
             (CASE WHEN j.is_transition AND j.event_id IS NOT NULL THEN NULL
                   WHEN c.track IS NULL THEN j.created_at
                   ELSE coalesce((SELECT min(m) FROM unnest(moves) m
                                  WHERE m BETWEEN j.created_at AND least(j.failed_at, j.finished_at, j.created_at + '1 s')),
                                 j.created_at) END,
              4, 'job_queued',
              concat('job ', j.job_id, CASE j.status WHEN 'running' THEN ', running now'
                                                     WHEN 'pending' THEN ', due ' || sphook.utc(j.due_at) END)),
             (coalesce(j.failed_at, CASE WHEN j.is_transition AND j.event_id IS NULL THEN j.created_at END),
              5, CASE j.status WHEN 'dead' THEN 'job_dead' ELSE 'job_failed' END,
              concat(CASE WHEN j.status = 'dead' THEN 'after ' || sphook.counted(j.attempts, 'attempt') || ': ' END,
                     CASE WHEN with_messages THEN j.last_error
                          ELSE sphook.error_kind(j.last_error, j.error_code) END)),
             (CASE WHEN NOT j.is_transition OR j.event_id IS NULL THEN j.finished_at END, 6, 'job_done',
              format('job %s, on attempt %s', j.job_id, j.attempts))
         ) s(at, rank, step, detail)
    WHERE s.at IS NOT NULL;

    RETURN QUERY
    SELECT c.at, 3, c.track, NULL, CASE c.cause WHEN 'resolve' THEN 'resolved' WHEN 'repair' THEN 'repaired' ELSE 'reconciled' END,
           concat(coalesce(c.from_state, 'no row') || ' -> ' || c.to_state || ' ', 'by ', c.changed_by, ': ', c.reason)
    FROM sphook.forced_change_log c WHERE c.key = id
    UNION ALL
    SELECT f.found_at, 2, f.track, NULL, 'finding',
           format('%s: %s here, %s at the provider', f.finding, coalesce(f.local_state, 'no row'), f.remote_state)
    FROM sphook.findings f WHERE f.key = id
    UNION ALL
    SELECT w.at, 4, w.subscription, w.event_id, 'job_withheld', w.reason
    FROM sphook.withheld_job w WHERE w.event_id = ANY (ids) AND (w.event_id, w.source) IN (SELECT * FROM unnest(ids, sources))
    UNION ALL
    SELECT * FROM sphook.difference_steps(id);
END $$;

-- The steps of the messages that have this id or key, or that forward an event with this id.
CREATE FUNCTION sphook.outbound_steps(id text) RETURNS SETOF sphook.timeline_step
LANGUAGE plpgsql STABLE PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    named text[] := id || ARRAY(SELECT sphook.forwarded_id(e.source, e.event_id)
                                FROM (SELECT source, event_id FROM sphook.event_store WHERE event_id = id OFFSET 0) e);
    ids   text[] := ARRAY(SELECT m.event_id FROM sphook.message_store m WHERE m.event_id = ANY (named) OR m.key = id);
BEGIN
    RETURN QUERY
    WITH message AS MATERIALIZED (
        SELECT m.created_at, m.tenant, m.event_id, m.event_type, m.key, m.fanout, m.body IS NULL AS erased,
               CASE WHEN m.forward_source IS NULL THEN 'emitted' ELSE 'forwarded' END AS step, m.is_test
        FROM sphook.message_store m WHERE m.event_id = ANY (ids) AND (m.event_id = ANY (named) OR m.key = id)
    ), attempt AS MATERIALIZED (
        SELECT a.started_at, a.endpoint_id, a.tenant, a.event_id, a.attempt, a.retry_class,
               a.duration, a.http_status, a.error
        FROM sphook.attempt_log a WHERE a.event_id = ANY (ids)
    )
    SELECT m.created_at, 7, m.tenant, m.event_id, m.step,
           concat(CASE WHEN m.is_test THEN 'a test of ' END, m.event_type, ' for ' || m.key, ', to ', sphook.counted(m.fanout, 'endpoint'),
                  CASE WHEN m.erased THEN '; its content has been erased' END)
    FROM message m
    UNION ALL
    SELECT a.started_at, 8, sphook.endpoint_title(e.tenant, e.name), a.event_id,
           CASE WHEN a.error IS NULL THEN 'delivered' ELSE 'attempt_failed' END,
           concat('attempt ', a.attempt, ' (', a.retry_class, '): ', coalesce(a.error, 'HTTP ' || a.http_status),
                  ', in ' || sphook.figure(extract(epoch FROM a.duration) * 1000) || ' ms')
    FROM attempt a JOIN message USING (event_id, tenant) JOIN sphook.endpoint_config e USING (endpoint_id)
    UNION ALL
    SELECT greatest(q.created_at, (SELECT max(a.started_at) FROM attempt a
                                   WHERE (a.event_id, a.endpoint_id) = (q.event_id, q.endpoint_id))),
           9, sphook.endpoint_title(e.tenant, e.name), q.event_id,
           CASE WHEN q.due_at IS NULL THEN 'delivery_dead' ELSE 'delivery_pending' END,
           CASE WHEN e.status <> 'active' THEN 'the endpoint is ' || e.status
                WHEN q.due_at IS NULL THEN 'given up after ' || sphook.counted(q.attempts, 'attempt')
                ELSE 'due ' || sphook.utc(q.due_at) END
    FROM sphook.delivery_queue q JOIN sphook.endpoint_config e USING (endpoint_id)
    JOIN message m ON (m.event_id, m.tenant) = (q.event_id, e.tenant)
    WHERE q.event_id = ANY (ids);
END $$;

-- plain_steps is the timeline without errors' messages, and full_steps is the timeline with them.
-- They are two functions so that the right to read the messages is an ordinary grant.
CREATE FUNCTION sphook.plain_steps(id text) RETURNS SETOF sphook.timeline_step
LANGUAGE sql STABLE PARALLEL UNSAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM sphook.inbound_steps(id, false) UNION ALL SELECT * FROM sphook.outbound_steps(id)
$$;

CREATE FUNCTION sphook.full_steps(id text) RETURNS SETOF sphook.timeline_step
LANGUAGE sql STABLE PARALLEL UNSAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM sphook.inbound_steps(id, true) UNION ALL SELECT * FROM sphook.outbound_steps(id)
$$;

CREATE FUNCTION @extschema@.sphook_timeline(id text)
RETURNS TABLE (at timestamptz, party text, event_id text, step text, detail text)
LANGUAGE plpgsql STABLE STRICT PARALLEL UNSAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    query text := format(
        'SELECT at, party, event_id, step, detail FROM sphook.%I($1) ORDER BY at, rank, party, event_id',
        CASE WHEN has_type_privilege('sphook.holds_admin', 'USAGE')
             THEN 'full_steps' ELSE 'plain_steps' END);
BEGIN
    RETURN QUERY EXECUTE query USING id;

    -- An id that was pasted from a ticket or a log often has white space around it.
    IF NOT FOUND AND id ~ '^\s|\s$' THEN
        RETURN QUERY EXECUTE query USING btrim(id, E' \t\r\n');
    END IF;
END $$;
COMMENT ON FUNCTION @extschema@.sphook_timeline(text) IS
    'everything that happened to an event id or a payment''s key, in order';

INSERT INTO sphook.capability_reach VALUES
    ('monitor', 'sphook_timeline'), ('monitor', 'sphook.plain_steps'), ('admin', 'sphook.full_steps');
