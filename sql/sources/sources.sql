-- Adding and dropping sources. As in secrets.sql, a secret in the clear is used only
-- in simple expressions.

-- Checks the option keep_rejected against its bounds and against the source's scheme.
CREATE FUNCTION sphook.check_keep_rejected(definition jsonb, options jsonb) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- src/receive/rejected.h repeats the longest time.
    kept_for interval := sphook.read_option(options, 'keep_rejected', NULL::interval, '1 second', '30 days');
BEGIN
    IF kept_for IS NOT NULL AND sphook.is_token(definition) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'keep_rejected cannot be used with a scheme that sends a fixed token',
            DETAIL = 'Readmitting a request would mean storing its token, which is a credential.',
            HINT = 'Leave the option out.';
    END IF;
END $$;

-- Refuses to change a source's scheme from signatures to a fixed token. It is called only if the
-- source has a live secret that the caller did not pass, which sphook_sign_request would then
-- reveal as the token. previous is the source's row before the change.
CREATE FUNCTION sphook.check_not_changed_to_token(source text, previous sphook.source_config, definition jsonb) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF sphook.is_token(definition)
       AND (previous.name IS NULL OR NOT sphook.is_token(sphook.scheme_definition(previous.scheme, previous.options))) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('source "%s" cannot be changed to a fixed token while it has signing secrets', source),
            DETAIL = 'Signing a test request would then reveal them.',
            HINT = 'Revoke them first with sphook_revoke_secret(), or add a source under another name.';
    END IF;
END $$;

-- The options that a source keeps when it is added again without them. Its syncs depend on its own objects.
-- A call that names no scheme also keeps the options that alter the scheme.
CREATE FUNCTION sphook.lasting_options(existing jsonb, names_scheme boolean) RETURNS jsonb
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN existing IS NULL THEN '{}'
                WHEN NOT names_scheme THEN existing - '{mode,keep_rejected,await_secret}'::text[]
                WHEN existing ? 'objects' THEN pg_catalog.jsonb_build_object('objects', existing -> 'objects')
                ELSE '{}' END;

CREATE FUNCTION @extschema@.sphook_add_source(name text, secret text, scheme text = '',
                                              tolerance interval = NULL, url text = NULL,
                                              options jsonb = '{}')
RETURNS void
LANGUAGE plpgsql VOLATILE PARALLEL UNSAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    schemes      text[] := ARRAY(SELECT s.name FROM sphook.schemes s);
    names_scheme boolean := coalesce(scheme, '') <> '';
    definition   jsonb;
    await_secret boolean := false;
    existing     sphook.source_config;
    keeps_url    boolean;
    given        sphook.secret_store;   -- the row of the secret that the caller passed
    live         bytea;
BEGIN
    PERFORM sphook.hide_statement();
    PERFORM sphook.check_name('source', name);
    PERFORM sphook.check_not_builtin_source(name);
    -- With its arguments swapped, the error for an unknown scheme would quote the secret.
    IF scheme <> ALL (schemes || ''::text) AND secret = ANY (schemes) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'the secret and the scheme are in each other''s place',
            HINT = 'The order is sphook_add_source(name, secret, scheme).';
    END IF;

    SELECT * INTO existing FROM sphook.source_config c WHERE c.name = name FOR NO KEY UPDATE;
    options := coalesce(options, '{}');
    IF jsonb_typeof(options) = 'object' THEN
        options := sphook.lasting_options(existing.options, names_scheme) || options;
    END IF;

    -- An export leaves out a URL's user and password, and running it must not remove them.
    keeps_url := (url IS NULL AND NOT names_scheme)
                 OR (secret IS NULL AND url = regexp_replace(existing.url, '^([^/]*//)@', '\1'));

    -- A NULL scheme may be a variable that was never set, so a new source does not get the default for it.
    IF NOT names_scheme THEN
        scheme := coalesce(existing.scheme, CASE WHEN scheme = '' THEN 'timestamped' END);
    END IF;
    definition := sphook.adopt_scheme(scheme, options);
    IF tolerance <= interval '0' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'tolerance must be positive',
            HINT = 'Pass NULL for the scheme''s own, or an interval such as ''5 minutes''.';
    END IF;
    IF url !~* '^https?://[^[:space:]]+$' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'url must start with http:// or https:// and contain no white space',
            HINT = 'Give the public URL exactly as it is registered with the provider.';
    END IF;
    IF options ?| '{keep_rejected,await_secret}' THEN
        PERFORM sphook.check_keep_rejected(definition, options);
        await_secret := sphook.read_option(options, 'await_secret', false, false, true);
    END IF;
    IF secret IS NOT NULL OR NOT await_secret THEN
        secret := sphook.check_secret(definition, secret);
    END IF;

    -- A scheme's new_source_tolerance is not applied to a source that already uses the scheme with no
    -- tolerance of its own, so that running an old migration again changes nothing.
    IF tolerance IS NULL AND (existing.scheme = scheme AND existing.tolerance IS NULL) IS NOT TRUE THEN
        tolerance := sphook.initial_tolerance(definition);
    END IF;

    IF keeps_url THEN
        url := existing.url;
    ELSIF url IS NOT NULL THEN
        url := sphook.adopt_url(name, url);
    END IF;
    INSERT INTO sphook.source_config VALUES (name, scheme, tolerance, url, options, clock_timestamp())
    ON CONFLICT ON CONSTRAINT source_config_pkey DO UPDATE
        SET scheme = excluded.scheme, tolerance = excluded.tolerance, url = excluded.url,
            options = excluded.options;

    IF secret IS NOT NULL THEN
        IF EXISTS (SELECT FROM sphook.secret_store s WHERE s.source = name) THEN
            given := sphook.find_secret(name, secret);
        ELSE
            given := sphook.store_secret(name, secret);
        END IF;
        IF given.secret_id IS NULL THEN
            RAISE duplicate_object USING
                MESSAGE = format('source "%s" already exists with a different secret', name),
                HINT = 'Change a secret with sphook_rotate_secret(), which lets the old one overlap.';
        END IF;
    END IF;

    -- The scheme may have changed under secrets that are still in use.
    FOR live IN SELECT s.sealed_secret FROM sphook.secret_store s
                WHERE s.source = name AND s.revoked_at IS NULL AND s.secret_id IS DISTINCT FROM given.secret_id
                  AND coalesce(s.expires_at, 'infinity') > clock_timestamp() LOOP
        PERFORM sphook.check_not_changed_to_token(name, existing, definition);
        PERFORM sphook.check_secret(definition, sphook.unseal(live));
    END LOOP;
END $$;
COMMENT ON FUNCTION @extschema@.sphook_add_source(text, text, text, interval, text, jsonb) IS
    'registers a sender of webhooks, or updates its settings';

CREATE FUNCTION @extschema@.sphook_drop_source(name text) RETURNS void
LANGUAGE plpgsql VOLATILE PARALLEL UNSAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    users text;
BEGIN
    PERFORM sphook.lock_source(name);
    SELECT string_agg(u.description, ', ' ORDER BY u.description) INTO users
    FROM (SELECT format('track "%s"', t.name) FROM sphook.track_config t WHERE t.source = name
          UNION ALL
          SELECT format('subscription "%s"', s.name) FROM sphook.subscriptions s WHERE s.source = name
         ) u(description);
    IF users IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('source "%s" is still in use', name),
            DETAIL = format('It is used by %s.', users),
            HINT = 'Drop those first.';
    END IF;
    DELETE FROM sphook.dropped_job d WHERE d.source = name;
    DELETE FROM sphook.record_store r WHERE r.source = name;
    DELETE FROM sphook.older_part p WHERE p.source = name;
    DELETE FROM sphook.rejected_store r WHERE r.source = name;
    DELETE FROM sphook.secret_store s WHERE s.source = name;
    DELETE FROM sphook.url_password_config p WHERE p.source = name;
    DELETE FROM sphook.source_config c WHERE c.name = name;
END $$;
COMMENT ON FUNCTION @extschema@.sphook_drop_source(text) IS
    'removes a source, its secrets, its records and its rejected requests; its events stay';

INSERT INTO sphook.capability_reach VALUES ('admin', 'sphook_add_source'), ('admin', 'sphook_drop_source');
