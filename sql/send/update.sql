ALTER TABLE sphook.endpoint_config
    ADD filter         jsonb,
    ADD description    text,
    ADD metadata       jsonb,
    ADD url_had_user   boolean,
    ADD takes_forwards boolean NOT NULL DEFAULT false;
CREATE INDEX endpoint_config_tenant ON sphook.endpoint_config (tenant);

SELECT sphook.alter_shardable('sphook.message_store', $$
    ALTER TABLE sphook.message_store
        ADD is_test        boolean NOT NULL DEFAULT false,
        ADD forward_source text COLLATE "C",
        ADD headers        text[]$$);

-- Without this index, one tenant's page would read every other tenant's messages.
SELECT sphook.alter_shardable('sphook.message_store', $$
    CREATE INDEX message_store_tenant ON sphook.message_store (tenant, created_at)$$);

ALTER INDEX sphook.delivery_queue_pkey SET (fillfactor = 45);

DROP FUNCTION sphook.lock_endpoint(text, text);
DROP FUNCTION sphook.prune_messages(text, text[], timestamptz);
DROP FUNCTION sphook.prune_outbound(timestamptz, integer);

-- The delivery worker now does the work of these functions itself.
DROP FUNCTION sphook.abandon_deliveries(bigint, integer);
DROP FUNCTION sphook.disable_endpoint(bigint, text);
DROP FUNCTION sphook.hold_endpoint(bigint, text, timestamptz);
DROP FUNCTION sphook.note_attempts(bigint[], timestamptz[], interval[], text[], boolean[], timestamptz[]);
DROP FUNCTION sphook.note_endpoint(bigint, timestamptz, boolean, text, boolean, timestamptz);
