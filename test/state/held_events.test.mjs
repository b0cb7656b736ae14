// Events that wait for a row which the application itself supplies: with a worker, with sphook_process, and with neither.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { startCluster, waitFor } from '../support/cluster.mjs';
import { openShop } from '../support/jobs.mjs';
import { openPlans } from '../support/plans.mjs';

const cluster = await startCluster({ preload: true, settings: { 'sphook.databases': 'worked' } });
after(() => cluster.remove());
const newPlans = async (name, onMissing = 'hold') => openPlans(await cluster.createDatabase(name), { onMissing });

const notes = (db) => db.value('SELECT ARRAY(SELECT note FROM accounts ORDER BY id)');
const jobs = (db) => db.value("SELECT ARRAY(SELECT concat_ws('/', event_id, status, attempts) FROM sphook.jobs ORDER BY job_id)");

test('the worker applies a held event when its row is inserted or given the key, however late', async () => {
  const db = await newPlans('worked');
  await db.psql("SELECT sphook_on_state('welcome', 'plans', 'ended'); INSERT INTO accounts (key) VALUES (NULL)");
  assert.equal(await db.value("SELECT post('a', 'plan_a', 'a', 1, 'ended')"), 'deferred');
  await db.query("SELECT post('b', 'plan_b', 'b', 1), post('c', 'plan_c', 'c', 1)");
  assert.deepEqual(await jobs(db), []);

  await db.psql("UPDATE accounts SET key = 'a'; INSERT INTO accounts (key) VALUES ('b')");
  await waitFor(async () => (await notes(db)).join() === 'note of a,note of b', 'the held events');
  assert.deepEqual(await jobs(db), ['a/pending/0']);
  assert.equal(await db.value("SELECT count(*)::int FROM sphook_timeline('a') WHERE step = 'applied'"), 1);

  // A worker that starts looks at every key.
  await db.psql(`
    UPDATE sphook.row_store SET waiting_since = waiting_since - interval '1 year';
    INSERT INTO accounts (key) VALUES ('c');
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'worked' AND backend_type LIKE 'sphook%'`);
  await waitFor(async () => (await notes(db))[2] === 'note of c', 'the old event');
});

test('sphook_process looks at every held key, and writes nothing for those that go on waiting', async () => {
  const db = await newPlans('processed');
  await db.query("SELECT post('e' || n, 'plan' || n, 'k' || n, 1) FROM generate_series(1, 1100) n");
  await db.query('BEGIN');
  await db.query('SELECT sphook_run_jobs()');
  assert.equal(await db.value('SELECT pg_current_xact_id_if_assigned()'), null);
  await db.query('COMMIT');

  await db.query("INSERT INTO accounts (key) SELECT 'k' || n FROM generate_series(1, 1100, 10) n");
  await db.query('CALL sphook_process()');
  assert.equal(await db.value("SELECT count(*)::int FROM accounts WHERE note = 'note of e' || substr(key, 2)"), 110);
});

test('a held event that its row refuses becomes a job, and holds up no other', async () => {
  const db = await newPlans('refused');
  await db.psql(`
    ALTER TABLE accounts ALTER key TYPE varchar(20), ADD CONSTRAINT picky CHECK (note <> 'note of bad');
    SELECT post('good', 'plan_a', 'a', 1), post('bad', 'plan_b', 'b', 1);
    INSERT INTO accounts (key) VALUES ('a'), ('b');
    SELECT sphook_run_jobs(), sphook_run_jobs()`);
  assert.deepEqual(await notes(db), ['note of good', null]);
  assert.match(await db.value("SELECT string_agg(last_error, '') FROM sphook.jobs WHERE event_id = 'bad'"), /^[^|]*picky"$/);
  await db.psql('ALTER TABLE accounts DROP CONSTRAINT picky; SELECT sphook_run_jobs()');
  assert.deepEqual(await notes(db), ['note of good', 'note of bad']);
});

test('a held key that its column can no longer hold keeps no other key waiting', async () => {
  const db = await newPlans('retyped');
  await db.psql(`
    SELECT post('word', 'plan_a', 'a', 1), post('number', 'plan_b', '7', 1);
    ALTER TABLE accounts ALTER key TYPE bigint USING key::bigint;
    INSERT INTO accounts (key) VALUES (7);
    SELECT sphook_run_jobs()`);
  assert.deepEqual(await notes(db), ['note of number']);
});

test("with no worker, the source's next receipt applies an event that came before its row", async () => {
  const db = await openShop(await cluster.createDatabase('tracked'));
  await db.psql(`
    CREATE TABLE payments (id int PRIMARY KEY, state sphook.payment_state NOT NULL DEFAULT 'created');
    SELECT sphook_track('payments', 'gateway', 'payments');
    SELECT deliver('early', '01', 'confirmed'), deliver('alone', '9', 'confirmed');
    INSERT INTO payments VALUES (1), (2)`);
  assert.equal(await db.value("SELECT deliver('next', '2', 'seen')"), 'applied');
  assert.equal(await db.value('SELECT string_agg(state::text, $1 ORDER BY id) FROM payments', [' ']), 'confirmed seen');
  assert.deepEqual(await jobs(db), ['early/done/1', 'alone/pending/0']);

  // This one is neither due nor among the latest, and is found by its key.
  await db.psql("UPDATE sphook.job_queue SET due_at = now() + interval '1 hour'; INSERT INTO payments VALUES (9)");
  await db.query("SELECT deliver('own', '9', 'seen')");
  assert.equal(await db.value('SELECT state FROM payments WHERE id = 9'), 'confirmed');
});

test("any kind of receipt does: a duplicate, sphookd's, a refresh, and one at another isolation level", async () => {
  const event = (key) => `plan_event('${key}', 'plan_${key}', '${key}', 1)::text`;
  const receipts = {
    duplicate: `SELECT post_body(${event('duplicate')}::json)`,
    group: "SELECT sphook.receive_all_nowait('{billing}', ARRAY[sphook_sign_request('billing', '{}')], ARRAY['{}'::bytea], NULL)",
    refresh: `SELECT sphook_refresh('plans', '{"id": "read", "state": "active"}', now())`,
    repeatable: "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT post_body('[1]'); COMMIT",
    serializable: "BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT post_body('[2]'); COMMIT",
  };
  for (const onMissing of ['wait', 'hold']) {
    const db = await newPlans(`any_${onMissing}`, onMissing);
    for (const [key, receipt] of Object.entries(receipts)) {
      await db.query(`SELECT post_body(${event(key)}::json); INSERT INTO accounts (key) VALUES ('${key}')`);
      await db.query(receipt);
      assert.equal(await db.value('SELECT state FROM accounts WHERE key = $1', [key]), 'active', `${key}, ${onMissing}`);
    }
  }
});

test('and one that is held', async () => {
  const db = await newPlans('unworked');
  await db.psql("SELECT post('a', 'plan_a', 'a', 1); INSERT INTO accounts (key) VALUES ('a'); SELECT post('b', 'plan_b', 'b', 1)");
  assert.deepEqual(await notes(db), ['note of a']);
});

test('that receipt waits for no row of the earlier event, and does not share its failure', async () => {
  const db = await newPlans('locked', 'wait');
  await db.psql("SET sphook.lock_timeout = 0; SELECT post('a', 'plan_a', 'a', 1); INSERT INTO accounts (key) VALUES ('a'), ('b')");
  const holder = await db.client();
  await holder.query("BEGIN; SELECT FROM accounts WHERE key = 'a' FOR UPDATE");
  assert.equal(await db.value("SELECT post('b', 'plan_b', 'b', 1)"), 'applied');
  assert.deepEqual(await jobs(db), ['a/pending/1']);
  await holder.query('COMMIT');
  await db.psql("UPDATE sphook.job_queue SET due_at = now(); SELECT post('b2', 'plan_b', 'b', 2)");
  assert.deepEqual(await notes(db), ['note of a', 'note of b2']);
});
