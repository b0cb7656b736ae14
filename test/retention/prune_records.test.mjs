// Pruning under records: which events are spared, when they go, and what is cleaned up after rows and tracks.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { startCluster } from '../support/cluster.mjs';
import { openPlans, withContent } from '../support/plans.mjs';

const cluster = await startCluster({ settings: { 'sphook.id_retention': 0 } });
after(() => cluster.remove());
const newPlans = async (name, settings) => openPlans(await cluster.createDatabase(name), settings);

function age(db, interval = '36 days') {
  return db.psql(`
    UPDATE sphook.event_store SET received_at = received_at - interval '${interval}';
    UPDATE sphook.batch_store SET received_at = received_at - interval '${interval}';
    UPDATE sphook.record_store SET updated_at = updated_at - interval '${interval}';
    UPDATE sphook.prune_mark SET erased_before = erased_before - interval '${interval}'`);
}

async function prune(db, batchSize = 10000) {
  await age(db);
  await db.query(`CALL sphook_prune(batch_size => ${batchSize})`);
  return withContent(db);
}

const count = (db, table) => db.value(`SELECT count(*)::int FROM ${table}`);

test('spares what a sync copies from, until it is superseded or its row is deleted', async () => {
  const db = await newPlans('spares');
  await db.psql(`
    INSERT INTO accounts (key) VALUES ('a'), ('b');
    SELECT post('a1', 'plan_a', 'a', 1), post('a2', 'plan_a', 'a', 2), post('b1', 'plan_b', 'b', 1), post('none', 'plan_c', NULL, 1)`);
  assert.deepEqual(await prune(db, 1), ['a2', 'b1']);
  assert.equal(await db.value("SELECT data ->> 'note' FROM sphook.records WHERE id = 'plan_a'"), 'note of a2');
  assert.deepEqual(await db.value("SELECT array_agg(step) FROM sphook_timeline('a2') WHERE step IN ('applied', 'stale')"), ['applied']);
  await db.query("UPDATE accounts SET note = NULL; SELECT sphook_repair('plans', 'a')");
  assert.equal(await db.value("SELECT note FROM accounts WHERE key = 'a'"), 'note of a2');

  await db.psql("SELECT post('a3', 'plan_a', 'a', 3); DELETE FROM accounts WHERE key = 'b'");
  assert.deepEqual(await prune(db), ['a3']);
  assert.equal(await count(db, 'sphook.events'), 1);

  await db.query("SELECT sphook_drop_track('plans')");
  assert.deepEqual(await prune(db), []);
  assert.deepEqual([await count(db, 'sphook.spared_event'), await count(db, 'sphook.prune_skipped')], [0, 0]);
});

test('spares a record that may become the current one, and a read only while it gives a value', async () => {
  const db = await newPlans('rivals');
  await db.psql(`
    INSERT INTO accounts (key) VALUES ('a');
    SELECT post('second', 'plan_2', 'a', 1, 'paused');
    SELECT sphook_refresh('plans', '{"id": "plan_1", "owner": "a", "state": "active", "note": "read"}', to_timestamp(1700000001))`);
  assert.match((await prune(db)).join(), /^refresh:\S+,second$/);
  await db.query("SELECT post('ends', 'plan_1', 'a', 5, 'ended')");
  assert.equal(await db.value('SELECT note FROM accounts'), 'note of second');
  assert.deepEqual(await prune(db), ['ends', 'second']);
});

test('a sync that copies nothing spares nothing, and an erased event leaves its column alone', async () => {
  const db = await newPlans('states', { columns: {} });
  await db.psql("INSERT INTO accounts (key, note) VALUES ('a', 'mine'); SELECT post('e', 'plan', 'a', 1)");
  assert.deepEqual(await prune(db), []);
  await db.query(`SELECT sphook_sync('plans', 'billing', 'accounts', 'plan', 'key', columns => '{"note": "note"}', options => '{"key": "owner"}')`);
  assert.deepEqual(await db.row('SELECT state, note FROM accounts'), { state: 'active', note: 'mine' });
});

test('spares a held event however long it waits', async () => {
  const db = await newPlans('held', { onMissing: 'hold' });
  await db.query("SELECT post('old', 'plan', 'a', 1), post('new', 'plan', 'a', 2)");
  assert.deepEqual(await prune(db), ['new']);
  await db.psql("INSERT INTO accounts (key) VALUES ('a'); SELECT post('late', 'plan', 'a', 0)");
  assert.equal(await db.value('SELECT note FROM accounts'), 'note of new');
});

test('spares whatever it cannot look at, and decides later', async () => {
  const db = await newPlans('locked');
  await db.psql("INSERT INTO accounts (key) VALUES ('a'); SELECT post('old', 'plan', 'a', 1), post('new', 'plan', 'a', 2)");
  await db.query('ALTER TABLE accounts RENAME TO away');
  assert.deepEqual(await prune(db), ['new', 'old']);
  await db.query('ALTER TABLE away RENAME TO accounts');
  assert.deepEqual(await prune(db), ['new']);
});

test("a spared item does not keep its batch's request", async () => {
  const db = await newPlans('batch', { source: { batch_path: 'items.*' } });
  await db.psql(`
    INSERT INTO accounts (key) VALUES ('a');
    SELECT post_body(json_build_object('items', json_build_array(plan_event('old', 'plan', 'a', 1), plan_event('new', 'plan', 'a', 2))))`);
  assert.equal(await count(db, 'sphook.batch_store'), 1);
  assert.deepEqual(await prune(db), ['new']);
  assert.equal(await count(db, 'sphook.batch_store'), 0);
});

test('a pruning looks at a bounded part of what is spared, and comes round to all of it', async () => {
  const db = await newPlans('bounded');
  await db.psql(`
    INSERT INTO accounts (key) SELECT 'k' || n FROM generate_series(1, 60) n;
    SELECT post('e' || n, 'plan' || 100 + n, 'k' || n, 1) FROM generate_series(1, 60) n;
    CREATE OR REPLACE FUNCTION sphook.sweep_size(batch_size integer, place jsonb) RETURNS integer
        LANGUAGE sql RETURN least(batch_size, 25 - coalesce((place ->> 'swept')::integer, 0))`);
  assert.equal((await prune(db)).length, 60);

  // The first pruning has swept 25. The next would find all 60 if it read the events again.
  await db.query('DELETE FROM accounts');
  const left = [];
  for (let run = 0; run < 3; run++) {
    await db.query('CALL sphook_prune(batch_size => 10)');
    left.push(await count(db, 'sphook.events'));
  }
  assert.deepEqual(left, [35, 25, 0]);
});

test('a superseded event goes with its successor, wherever the sweep is', async () => {
  const db = await newPlans('successor');
  await db.psql("INSERT INTO accounts (key) VALUES ('a'); SELECT post('old', 'plan', 'a', 1)");
  assert.deepEqual(await prune(db), ['old']);
  await db.psql(`SELECT post('new', 'plan', 'a', 2); INSERT INTO sphook.sweep_mark VALUES ('spared', '{z, z, z, z}')`);
  assert.deepEqual(await prune(db), ['new']);
});

const keysOf = (db) => db.value('SELECT ARRAY(SELECT key FROM sphook.row_store ORDER BY key)');

test("forgets a deleted row's primary key and a key that nothing names, and a late event brings no row back", async () => {
  const db = await newPlans('keys', { onMissing: 'insert' });
  await db.psql(`
    SELECT post('a', 'plan_a', 'a', 5), post('b', 'plan_b', 'b', 5), post('c', 'plan_c', 'c', 5);
    SELECT post('a2', 'plan_a', 'a', 6, 'paused'), post('b2', 'plan_b', 'b', 6, 'paused'), post('moved', 'plan_c', 'a', 6, 'ended');
    DELETE FROM accounts WHERE key IN ('b', 'c')`);
  assert.deepEqual(await keysOf(db), ['\t1', '\t2', '\t3', 'a', 'b', 'c']);
  await prune(db, 2);
  assert.deepEqual(await keysOf(db), ['\t1', 'a', 'b']);
  assert.equal(await db.value("SELECT post('late', 'plan_b', 'b', 1)"), 'stale');
  assert.equal(await count(db, 'accounts'), 1);
});

test('tells the rows of a primary key of several columns apart', async () => {
  const db = await newPlans('composite');
  await db.psql(String.raw`
    ALTER TABLE accounts DROP CONSTRAINT accounts_pkey, ADD region text NOT NULL, ADD PRIMARY KEY (region, id);
    INSERT INTO accounts (key, region) VALUES ('a', 'x,\y'), ('b', 'x,\y');
    SELECT post('a', 'plan_a', 'a', 1), post('b', 'plan_b', 'b', 1);
    DELETE FROM accounts WHERE key = 'b'`);
  await prune(db);
  assert.deepEqual(await keysOf(db), ['\t1,x\\,\\\\y', 'a', 'b']);
});

test('deletes the keys and old records that no track follows', async () => {
  const db = await newPlans('orphans');
  await db.psql(`
    INSERT INTO accounts (key) VALUES ('a');
    SELECT post('e' || n, 'plan' || n, 'a', n) FROM generate_series(1, 10) n;
    INSERT INTO sphook.record_store SELECT updated_at, revision, 'dropped', object, id, account, state, event_id, content FROM sphook.record_store;
    INSERT INTO sphook.row_store SELECT -1, revision, waiting_since, key, content FROM sphook.row_store;
    INSERT INTO sphook.other_record SELECT -1, rank, key, track, record_id, object, created, version, money FROM sphook.other_record`);
  const counts = () => Promise.all(['record_store', 'row_store', 'other_record'].map((table) => count(db, `sphook.${table}`)));
  await db.query('CALL sphook_prune()');
  assert.deepEqual(await counts(), [20, 2, 2]);
  await prune(db, 3);
  assert.deepEqual(await counts(), [10, 2, 2]);

  await db.query('DELETE FROM sphook.track_config');
  await prune(db);
  assert.deepEqual(await counts(), [10, 2, 2], 'the tracks may have yet to be restored');
});

test("deletes a dropped sync's records once they are old", async () => {
  const db = await newPlans('dropped');
  await db.psql(`
    INSERT INTO accounts (key) VALUES ('a');
    SELECT post('e1', 'plan1', 'a', 1);
    SELECT sphook_drop_track(name) FROM sphook.tracks;
    CREATE TABLE others (id text PRIMARY KEY, state sphook.payment_state);
    SELECT sphook_track('others', name, 'others') FROM sphook.sources LIMIT 1`);
  await db.query('CALL sphook_prune()');
  assert.equal(await count(db, 'sphook.records'), 1);
  await prune(db);
  assert.equal(await count(db, 'sphook.records'), 0);
});

test('keeps both sides of an open conflict, and deletes one that has ended even if its event has gone', async () => {
  const db = await newPlans('conflicts');
  await db.psql(`
    INSERT INTO accounts (key) VALUES ('a'), ('b');
    SELECT post(key || n, 'plan_' || key, key, 1) FROM accounts, generate_series(1, 2) n ORDER BY id, n;
    DELETE FROM accounts WHERE key = 'b';
    DELETE FROM sphook.event_store WHERE key = 'b';
    UPDATE sphook.conflict_store SET since = since - interval '36 days'`);
  assert.equal(await count(db, 'sphook.conflict_store'), 2);
  assert.deepEqual(await prune(db), ['a1', 'a2']);
  assert.deepEqual(await db.rows('SELECT key FROM sphook.conflict_store'), [{ key: 'a' }]);
});
