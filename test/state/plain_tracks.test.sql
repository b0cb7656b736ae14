BEGIN;
SELECT plan(69);
SET client_min_messages = error;
\i test/support/payments.sql
CREATE TABLE payments (id text PRIMARY KEY, state sphook.payment_state DEFAULT 'created', amount int DEFAULT 100);
INSERT INTO payments (id) SELECT 'p' || i FROM generate_series(1, 9) i;
CREATE FUNCTION pg_temp.state(text) RETURNS text LANGUAGE sql AS 'SELECT state FROM payments WHERE id = $1';
CREATE FUNCTION pg_temp.waits_for(text) RETURNS text LANGUAGE sql AS 'SELECT last_error FROM sphook.jobs WHERE event_id = $1';

SELECT is(pg_temp.send('p1', 'seen'), NULL, 'no track covers the event');
DO $$ BEGIN PERFORM sphook_guard('payments'), sphook_track('payments', 'gateway', 'payments'); END $$;

SELECT is(pg_temp.send('p1', 'confirmed'), 'applied', 'steps may be skipped');
SELECT is(pg_temp.send('p1', 'confirmed'), 'stale', 'already there');
SELECT is(pg_temp.send('p1', 'seen'), 'stale', 'past it');
SELECT is(pg_temp.send('p1', 'refunded'), 'ignored', 'an unknown state');
SELECT is(pg_temp.send('p1', NULL), 'ignored', 'no state');
SELECT is(pg_temp.send('p1', repeat('x', 5000)), 'ignored', 'a huge state');
SELECT is(pg_temp.send(key, 'settled'), 'ignored', 'no usable key')
FROM unnest(ARRAY[NULL, '', (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 256) i)]) key;
SELECT is(pg_temp.state('p1'), 'confirmed', 'none of which moved the row');
SELECT is(transition, NULL, 'another type is not covered')
FROM pg_temp.post('{"id":"r","type":"refund.made","data":{"payment_id":"p1","state":"settled"}}');
SELECT is(pg_temp.send($$p1'; DROP TABLE payments; --$$, 'seen'), 'deferred', 'a key stays text');
SELECT is_empty('SELECT FROM sphook.record_store UNION ALL SELECT FROM sphook.row_store', 'a straight line keeps nothing');

INSERT INTO payments VALUES ('loose');
SELECT is(pg_temp.send('loose', E' Confirmed\n'), 'applied', 'a state in another case, with space around it');
SELECT is(pg_temp.state('loose'), 'confirmed', 'is the column''s own');
SELECT is(pg_temp.send('loose', 'settled.', id => 'typo'), 'ignored', 'any other spelling is ignored');
SELECT is(detail, '"settled." is not a state of type sphook.payment_state', 'and named') FROM sphook_timeline('typo') WHERE step = 'ignored';

INSERT INTO payments VALUES ('blank', NULL);
SELECT is(pg_temp.send('blank', 'created'), 'applied', 'any state is ahead of NULL');

-- A row that does not exist yet
SELECT is(pg_temp.send('late', 'settled', id => 'late 1'), 'deferred', 'no row yet');
SELECT is(pg_temp.send('late', 'seen', id => 'late 2'), 'deferred', 'nor for the next event');
SELECT is(processed_at, NULL, 'so it is not processed') FROM sphook.events WHERE event_id = 'late 1';
INSERT INTO payments VALUES ('late');
DO $$ BEGIN PERFORM sphook_run_jobs(); END $$;
SELECT is(pg_temp.state('late'), 'settled', 'sphook_run_jobs applies it once the row exists');
SELECT is(count(processed_at), 2::bigint, 'and both are processed') FROM sphook.events WHERE key = 'late';

DO $$ BEGIN PERFORM sphook_track('payments', 'gateway', 'payments', on_missing => ' Ignore'); END $$;
SELECT is(pg_temp.send('stranger', 'seen', id => 'stranger'), 'ignored', 'on_missing ignore');
SELECT is_empty($$SELECT FROM sphook.jobs WHERE event_id = 'stranger'$$, 'makes no job');
DO $$ BEGIN PERFORM sphook_track('payments', 'gateway', 'payments', on_missing => 'insert'); END $$;
SELECT is(pg_temp.send('new', 'confirming'), 'applied', 'on_missing insert');
SELECT is(pg_temp.state('new'), 'confirming', 'creates the row');

-- A table that refuses
ALTER TABLE payments ADD CONSTRAINT not_p2 CHECK (id <> 'p2' OR state = 'created');
SELECT is(pg_temp.send('p2', 'seen', id => 'checked'), 'deferred', 'a constraint defers the event');
SELECT matches(pg_temp.waits_for('checked'), '^SQLSTATE 23514: .*not_p2', 'and the job says which');
ALTER TABLE payments DROP CONSTRAINT not_p2;

CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    CASE NEW.id WHEN 'p3' THEN RETURN NULL; WHEN 'p4' THEN RETURN OLD; ELSE RAISE query_canceled; END CASE;
END $$;
CREATE TRIGGER meddle BEFORE UPDATE ON payments FOR EACH ROW EXECUTE FUNCTION meddle();
SELECT is(pg_temp.send('p3', 'seen'), 'deferred', 'a trigger that skips the update');
SELECT is(pg_temp.send('p4', 'seen'), 'deferred', 'a trigger that keeps the old state');
SELECT is(pg_temp.send('p5', 'seen'), 'deferred', 'a trigger that raises query_canceled');
DROP TRIGGER meddle ON payments;

CREATE CONSTRAINT TRIGGER meddle AFTER UPDATE ON payments INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.id IN ('p4', 'p6')) EXECUTE FUNCTION meddle();
SELECT is(pg_temp.send('p6', 'seen'), 'deferred', 'a deferred constraint fails now, not at commit');
SELECT is(pg_temp.send('p4', 'confirming'), 'applied', 'and one that holds lets the event through');
DROP TRIGGER meddle ON payments;
DO $$ BEGIN PERFORM sphook_run_jobs(); END $$;
SELECT is(pg_temp.state(id), 'seen', 'applied once the table allows it: ' || id) FROM unnest('{p2,p3,p5,p6}'::text[]) id;

-- Conditions
CREATE FUNCTION paid_in_full(event sphook.events, payment payments) RETURNS boolean LANGUAGE sql AS $$
    SELECT (event.payload #>> '{data,amount}')::int = payment.amount
$$;
DO $$ BEGIN PERFORM sphook_track('payments', 'gateway', 'payments', condition => 'paid_in_full', on_missing => 'insert'); END $$;
SELECT is(pg_temp.send('p7', 'confirmed', '{"amount": 1}', 'short'), 'conflict', 'a false condition');
SELECT is(pg_temp.send('p7', 'seen', '{"amount": 100}'), 'applied', 'which does not hold back an earlier state');
SELECT results_eq('SELECT * FROM (SELECT track, key, current_state, incoming_state, event_id, reason FROM sphook.conflicts) c',
                  $$VALUES ('payments' COLLATE "C", 'p7' COLLATE "C", 'seen', 'confirmed', 'short' COLLATE "C", 'the condition is false')$$,
                  'is listed');
SELECT is(finding, 'conflict', 'and reconciliation cannot get around it')
FROM sphook_reconcile('payments', '[{"key": "p7", "state": "settled"}]', apply => true);
UPDATE payments SET amount = 1 WHERE id = 'p7';
SELECT is(transition, 'applied', 'a replay asks the condition again') FROM sphook_replay('gateway', 'short');
SELECT is(pg_temp.send('p8', 'confirmed'), 'conflict', 'a NULL condition is false');
SELECT is(pg_temp.send('p8', 'settled', '{"amount": 100}'), 'applied', 'a later event settles it');
SELECT is(pg_temp.send('p9', 'seen', '{"amount": "lots"}'), 'deferred', 'a condition that raises');
SELECT is_empty('SELECT FROM sphook.record_store UNION ALL SELECT FROM sphook.row_store', 'settled conflicts are forgotten');

SELECT is(pg_temp.send('unpaid', 'settled', '{"amount": 1}'), 'conflict', 'the condition also judges an insert');
SELECT is(pg_temp.state('unpaid'), NULL, 'which is undone');
SELECT results_eq('SELECT incoming_state, current_state FROM sphook.conflicts', $$VALUES ('settled', NULL)$$, 'and listed');
SELECT lives_ok($$SELECT sphook_resolve('payments', 'unpaid', 'created', 'underpaid')$$, 'resolving it');
SELECT is((pg_temp.state('unpaid'), count(*)), ('created'::text, 0::bigint), 'creates the row') FROM sphook.conflicts;
DO $$ BEGIN PERFORM sphook_track('payments', 'gateway', 'payments'); END $$;

-- Other names, types and words, and several tracks
CREATE SCHEMA "Shop 1";
CREATE TYPE "Shop 1".progress AS ENUM ('open', 'paid');
CREATE DOMAIN "Shop 1".checked_progress AS "Shop 1".progress NOT NULL;
CREATE TABLE "Shop 1"."Orders" ("Order No" uuid PRIMARY KEY, "it's" "Shop 1".checked_progress DEFAULT 'open');
INSERT INTO "Shop 1"."Orders" VALUES ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11');
DO $$ BEGIN
    PERFORM sphook_track('orders', 'gateway', '"Shop 1"."Orders"', 'Order No', 'it''s', 'enum', key_path => 'data.orders.-1',
                         state_map => '{"confirmed": "paid", "open": null}');
END $$;
SELECT is(pg_temp.send('p1', 'confirmed', '{"orders": ["not a uuid"]}'), 'stale', 'stale outranks a key of the wrong type');
SELECT is(pg_temp.send(NULL, 'confirmed', '{"orders": ["not a uuid"]}'), 'ignored', 'which is ignored');
SELECT is(pg_temp.send(NULL, 'OPEN', '{"orders": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]}'), 'ignored', 'a word mapped to null, in any case');
SELECT is(pg_temp.send('nobody', 'confirmed', '{"orders": [1, "A0EEBC999C0B4EF8BB6D6BB9BD380A11"]}'), 'deferred', 'deferred outranks applied');
SELECT is("it's"::text, 'paid', 'and the other track still moved') FROM "Shop 1"."Orders";
ALTER TYPE "Shop 1".progress RENAME VALUE 'paid' TO 'done';
SELECT is(pg_temp.send(NULL, 'done', '{"orders": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]}'), 'stale', 'a changed enum is noticed');
ALTER TYPE "Shop 1".progress ADD VALUE 'DONE';
SELECT is(pg_temp.send(NULL, 'Done', '{"orders": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]}'), 'ignored', 'case is not guessed between two states');
DO $$ BEGIN PERFORM sphook_drop_track('orders'); END $$;

-- Migrations
CREATE TYPE phase AS ENUM ('a', 'b', 'c', 'd');
CREATE DOMAIN known_phase AS phase NOT NULL;
CREATE TABLE phased (id text PRIMARY KEY, plain phase DEFAULT 'a', wrapped known_phase DEFAULT 'a');
INSERT INTO phased VALUES ('x');
DO $$ BEGIN PERFORM sphook_track(c, 'gateway', 'phased', 'id', c, 'enum') FROM unnest('{plain,wrapped}'::name[]) c; END $$;
SELECT is(pg_temp.send('x', 'b'), 'applied', 'plans are made');
ALTER TYPE phase RENAME TO stage;
ALTER TABLE phased ADD note text;
SELECT is(pg_temp.send('x', 'c'), 'applied', 'and outlive the renaming of a type');
ALTER TYPE stage SET SCHEMA "Shop 1";
ALTER TABLE phased DROP note;
SELECT is(pg_temp.send('x', 'd'), 'applied', 'or its move to another schema');
DO $$ BEGIN PERFORM sphook_drop_track('plain'), sphook_drop_track('wrapped'); END $$;

TRUNCATE payments;
INSERT INTO payments VALUES ('7');
ALTER TABLE payments ALTER id TYPE bigint USING id::bigint;
SELECT is(pg_temp.send(NULL, 'seen', '{"payment_id": 7}'), 'applied', 'a key column that changed type');
ALTER TABLE payments DROP CONSTRAINT payments_pkey;
INSERT INTO payments VALUES (8), (8);
SELECT is(pg_temp.send('8', 'seen'), 'deferred', 'a key that names two rows');
ALTER TABLE payments RENAME id TO number;
SELECT is(problem, 'column "id" of public.payments, which track "payments" uses, does not exist', 'a column has gone') FROM sphook.tracks;
ALTER TABLE payments RENAME TO charges;
SELECT is(problem, 'table public.payments, which track "payments" uses, does not exist', 'a table has gone') FROM sphook.tracks;
SELECT is(pg_temp.send('7', 'settled'), 'deferred', 'its events wait');
DO $$ BEGIN PERFORM sphook_track('payments', 'gateway', 'charges', 'number'); PERFORM sphook_run_jobs(); END $$;
SELECT is(state, 'settled', 'until the track is mended') FROM charges WHERE number = 7;

SELECT * FROM finish();
ROLLBACK;
