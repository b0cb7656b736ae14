-- What sphook knows of each thing at a provider. src/state/record/record_store.c has the format of content.
-- A plain track's records have the object 'track:' followed by its name.
CREATE TABLE sphook.record_store (
    updated_at timestamptz NOT NULL,
    revision   bigint NOT NULL,             -- counts the writes, so that a writer can tell that it came second
    source     text COLLATE "C" NOT NULL,
    object     text COLLATE "C" NOT NULL,
    id         text COLLATE "C" NOT NULL,   -- the provider's
    account    text COLLATE "C",            -- the connected account that it belongs to, if any
    state      text,
    event_id   text COLLATE "C",            -- the event that gives the state; NULL if id is an alias of another record
    content    jsonb NOT NULL,
    PRIMARY KEY (source, object, id)
) WITH (fillfactor = 60);
SELECT pg_catalog.pg_extension_config_dump('sphook.record_store', '');

-- The parts that a record has no room for, such as all but the latest few of a payment's refunds.
CREATE TABLE sphook.older_part (
    source  text COLLATE "C" NOT NULL,
    object  text COLLATE "C" NOT NULL,
    id      text COLLATE "C" NOT NULL,      -- the record's
    kind    text COLLATE "C" NOT NULL,
    part_id text COLLATE "C" NOT NULL,
    content jsonb NOT NULL,
    PRIMARY KEY (source, object, id, kind, part_id)
);
SELECT pg_catalog.pg_extension_config_dump('sphook.older_part', '');

-- For each key of an application's table, the records that name it and what they last gave its row.
-- src/state/row/row_key.c has the format of content. A key that begins with a tab is a row's primary key.
CREATE TABLE sphook.row_store (
    target_id     bigint NOT NULL,          -- as in track_config
    revision      bigint NOT NULL,
    waiting_since timestamptz,              -- set while records wait for the row
    key           text COLLATE "C" NOT NULL,
    content       jsonb NOT NULL,
    PRIMARY KEY (key, target_id)
) WITH (fillfactor = 60);
CREATE INDEX row_store_waiting ON sphook.row_store (target_id, waiting_since) WHERE waiting_since IS NOT NULL;
SELECT pg_catalog.pg_extension_config_dump('sphook.row_store', '');

-- The records that a key has no room for. The index puts the best of them last.
CREATE TABLE sphook.other_record (
    target_id bigint NOT NULL,
    rank      integer NOT NULL,             -- of the record's state; higher is preferred
    key       text COLLATE "C" NOT NULL,
    track     text COLLATE "C" NOT NULL,
    record_id text COLLATE "C" NOT NULL,
    object    text COLLATE "C" NOT NULL,
    created   numeric NOT NULL,
    version   numeric NOT NULL,
    money     jsonb NOT NULL,               -- what it adds to the key's sums
    PRIMARY KEY (target_id, key, track, record_id)
);
CREATE INDEX other_record_standing ON sphook.other_record (target_id, key, object, rank, created, version, record_id);
SELECT pg_catalog.pg_extension_config_dump('sphook.other_record', '');

-- The conflicts that followed from each key's records when the key was last written.
CREATE TABLE sphook.conflict_store (
    target_id      bigint NOT NULL,
    since          timestamptz NOT NULL,
    key            text COLLATE "C" NOT NULL,
    track          text COLLATE "C" NOT NULL,
    event_id       text COLLATE "C" NOT NULL,
    column_name    text COLLATE "C" NOT NULL, -- '' for the state
    source         text NOT NULL,
    incoming_state text,                      -- the event's, in the column's words
    reason         text NOT NULL,
    PRIMARY KEY (target_id, key, track, event_id, column_name)
);
CREATE INDEX conflict_store_event ON sphook.conflict_store (event_id);
CREATE INDEX conflict_store_track ON sphook.conflict_store (track);
SELECT pg_catalog.pg_extension_config_dump('sphook.conflict_store', '');

-- For a sync that is being brought up to date from the records, the last one that it has applied.
CREATE TABLE sphook.sync_progress (
    track    text COLLATE "C" PRIMARY KEY,
    after_id text COLLATE "C" NOT NULL
);
SELECT pg_catalog.pg_extension_config_dump('sphook.sync_progress', '');
