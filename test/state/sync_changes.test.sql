-- A row's records when a sync's settings change, or when an event is replayed with another outcome.
BEGIN;
SELECT plan(25);
SET client_min_messages = error;
\i test/support/things.sql

-- A state that the state_map drops after an event with that state was remembered
CREATE TABLE remapped (id text PRIMARY KEY, state text DEFAULT 'new');
INSERT INTO remapped VALUES ('m');
DO $$ BEGIN PERFORM sphook_sync('remapped', 'shop', 'remapped', 'thing'); END $$;
SELECT is(pg_temp.send('m', 'on', 5), 'applied', 'an event on a loop is remembered');
DO $$ BEGIN PERFORM sphook_sync('remapped', 'shop', 'remapped', 'thing', options => '{"state_map": {"on": null}}'); END $$;
UPDATE remapped SET state = 'off';
SELECT is(pg_temp.send('m', 'new', 1), 'stale', 'once its state has no word, it cannot move the row');
SELECT is(state, 'off', 'which keeps its state') FROM remapped;
DO $$ BEGIN PERFORM sphook_drop_track('remapped'); END $$;

-- Replays after the condition has changed its answer
CREATE TABLE checked (id text PRIMARY KEY, state text NOT NULL DEFAULT 'new', name text, allow boolean DEFAULT true);
INSERT INTO checked VALUES ('done'), ('on'), ('tied');
CREATE FUNCTION allows(sphook.events, checked) RETURNS boolean LANGUAGE sql RETURN ($2).allow;
DO $$ BEGIN
    PERFORM sphook_sync('checked', 'shop', 'checked', 'thing', columns => '{"name": "name"}', options => '{"condition": "allows"}');
    PERFORM pg_temp.send(s, s, 1, '{"name": "a"}') FROM unnest('{done,on}'::text[]) s;
    PERFORM pg_temp.send('tied', 'done', 1, '{"name": "a"}'), pg_temp.send('tied', 'done', 1, '{"name": "b"}', id => 'tie');
END $$;
UPDATE checked SET allow = false;
SELECT is(pg_temp.send(s, s, 2, '{"name": "b"}', id => s), 'conflict', 'a refused value is a conflict at ' || s)
FROM unnest('{done,on}'::text[]) s;
SELECT is(transition, 'conflict', 'and is one again if replayed too early') FROM sphook_replay('shop', 'done');
SELECT is(pg_temp.conflicts('done'), 'name', 'listed once');

SELECT is(transition, 'conflict', 'a tied value that is refused on replay') FROM sphook_replay('shop', 'tie');
SELECT is(pg_temp.conflicts('tied'), 'name', 'is listed once');
DO $$ BEGIN
    PERFORM sphook_sync('other', 'other', 'checked', 'thing', columns => '{"name": "name"}');
    PERFORM sphook_drop_track('checked');
    PERFORM sphook_sync('checked', 'shop', 'checked', 'thing', columns => '{"name": "name"}', options => '{"condition": "allows"}');
END $$;
SELECT lives_ok($$SELECT pg_temp.send('tied', 'done', 0, '{"name": "c"}', source => 'other')$$,
                'also when the row''s conflicts are listed afresh');

UPDATE checked SET allow = true;
SELECT is(transition, 'applied', 'a replay that is allowed applies the value at ' || s)
FROM unnest('{done,on}'::text[]) s, sphook_replay('shop', s);
SELECT is((name, pg_temp.conflicts(id)), ('b'::text, NULL::text), 'and ends the conflict at ' || id) FROM checked WHERE id <> 'tied';
DO $$ BEGIN PERFORM sphook_drop_track(name) FROM sphook.tracks; END $$;

-- A sync moves to another sync's state column.
CREATE TABLE joined (id int PRIMARY KEY, ref text UNIQUE, link text UNIQUE, name text,
                     state text NOT NULL DEFAULT 'new', old_state text NOT NULL DEFAULT 'new');
INSERT INTO joined VALUES (1, 'twice'), (2, 'newer');
CREATE FUNCTION pg_temp.sync_joined(state_column name) RETURNS void LANGUAGE sql AS $$
    SELECT sphook_sync('by ref', 'shop', 'joined', 'thing', 'ref', state_column, '{"link": "link", "name": "name"}',
                       '{"data.by_link": null}')
$$;
DO $$ BEGIN
    PERFORM pg_temp.sync_joined('old_state');
    PERFORM sphook_sync('by link', 'shop', 'joined', 'thing', 'link', filter => '{"data.by_link": true}');
    PERFORM sphook_sync('by id', 'other', 'joined', 'thing');
    PERFORM pg_temp.send('twice', 'on', 1, '{"link": "l1"}'), pg_temp.send('twice', 'on', 2, '{"link": "l2"}');
    PERFORM pg_temp.send('newer', 'on', 1, '{"link": "l3", "name": "a"}', 'thing.created');
    PERFORM pg_temp.send('newer', 'on', 1, '{"link": "l3", "name": "b"}', 'thing.untied');
    PERFORM pg_temp.send('newer', 'on', 1, '{"link": "l3", "name": "c"}', 'thing.updated');
    PERFORM pg_temp.send(link, 'on', 1, '{"by_link": true}') FROM unnest('{l1,l3}'::text[]) link;
END $$;
CREATE TEMP TABLE listed AS SELECT key, event_id, column_name FROM sphook.conflicts;
SELECT is(ARRAY[pg_temp.conflicts('twice'), pg_temp.conflicts('newer')], '{link,name}', 'rows have conflicts');
DO $$ BEGIN PERFORM pg_temp.sync_joined('state'); END $$;
SELECT bag_eq('SELECT key, event_id, column_name FROM sphook.conflicts', 'TABLE listed', 'which the move keeps');
DO $$ BEGIN PERFORM sphook_drop_track(name) FROM sphook.tracks; END $$;

-- A second key column comes and goes while the first sync is broken.
CREATE TABLE broken (id int PRIMARY KEY, ref text UNIQUE, link text UNIQUE, state text NOT NULL DEFAULT 'new', name text);
INSERT INTO broken VALUES (1, 'r');
CREATE FUNCTION pg_temp.while_broken(change text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    ALTER TABLE broken RENAME name TO renamed;
    EXECUTE change;
    ALTER TABLE broken RENAME renamed TO name;
    RETURN pg_temp.send('r', 'off', 1);
END $$;
DO $$ BEGIN PERFORM sphook_sync('first', 'shop', 'broken', 'thing', 'ref', columns => '{"name": "name"}'); END $$;
SELECT is(pg_temp.send('r', 'on', 5), 'applied', 'a row has a record');
SELECT is(pg_temp.while_broken($$SELECT sphook_sync('second', 'other', 'broken', 'thing', 'link')$$), 'stale',
          'which survives when a sync is added');
SELECT is(pg_temp.while_broken($$SELECT sphook_drop_track('second')$$), 'stale', 'when one is dropped');
SELECT is(pg_temp.while_broken($$SELECT sphook_sync('third', 'other', 'broken', 'thing', 'ref')$$), 'stale',
          'and when one with the same key column is added');
SELECT is(pg_temp.send('r', 'off', 5, source => 'other'), 'conflict', 'whose records are compared with it');

DO $$ BEGIN PERFORM sphook_drop_track(name) FROM sphook.tracks; END $$;

-- The primary key gets other columns while both syncs are broken.
DELETE FROM broken;
ALTER TABLE broken ADD new_id int, ADD stage text NOT NULL DEFAULT 'new';
INSERT INTO broken (id, ref, new_id) VALUES (1, 'p', 2);
CREATE FUNCTION pg_temp.sync_first() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM sphook_sync('first', 'shop', 'broken', 'thing', 'ref', columns => '{"name": "name"}');
END $$;
DO $$ BEGIN PERFORM pg_temp.sync_first(), sphook_sync('second', 'other', 'broken', 'thing', 'link'); END $$;
SELECT is(pg_temp.send('p', 'on', 6), 'applied', 'a row has a later event');
ALTER TABLE broken DROP CONSTRAINT broken_pkey, ADD PRIMARY KEY (new_id);
ALTER TABLE broken RENAME state TO renamed;
DO $$ BEGIN PERFORM sphook_sync('unrelated', 'other', 'broken', 'thing', 'ref', state_column => 'stage'); END $$;
ALTER TABLE broken RENAME renamed TO state;
SELECT is(count(problem), 0::bigint, 'and no sync needs the primary key') FROM sphook.tracks;
SELECT is(pg_temp.send('p', 'off', 2), 'stale', 'so events are still ordered');

-- Two syncs follow their table to a new name.
ALTER TABLE broken RENAME TO moved;
DO $$ BEGIN
    PERFORM sphook_sync('first', 'shop', 'moved', 'thing', 'ref', columns => '{"name": "name"}');
    PERFORM sphook_sync('second', 'other', 'moved', 'thing', 'link');
END $$;
SELECT is(pg_temp.send('p', 'off', 3), 'stale', 'the record is found after the table is renamed');

SELECT * FROM finish();
ROLLBACK;
