// Direct access gives way to SQL once the tables are distributed, and what builds on it still works.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { receive, signNative } from '../support/native.mjs';
import { startCitus } from './cluster.mjs';

const citus = await startCitus({ workers: 1 });
after(() => citus.remove());
const { db } = citus;
await db.psql(`
  CREATE EXTENSION sphook;
  SELECT sphook_add_source('bulk', 'secret', options => '{"batch_path": "*", "keep_rejected": "1 day"}');`);

const session = await db.client();
const post = (body, secret = 'secret') => receive(session, 'bulk', signNative(secret, body), body);
const replay = async (id) => (await session.query("SELECT outcome FROM sphook_replay('bulk', $1)", [id])).rows[0].outcome;

test('a session that has written directly notices the distribution', async () => {
  await post('[{"id": "before", "type": "a"}]');
  await db.query('SELECT sphook_distribute(4)');
  assert.equal((await post('[{"id": "before", "type": "a"}]')).outcome, 'duplicate');
  assert.equal((await post('[{"id": "after", "type": "a"}]')).outcome, 'accepted');
  assert.equal(await db.value('SELECT count(*)::int FROM sphook.events'), 2);
});

test("a differing duplicate is listed, and a batch's items are replayed", async () => {
  await post('[{"id": "after", "type": "b"}, {"id": "x"}, {"id": "y"}]');
  assert.deepEqual(await db.rows('SELECT event_id, event_type FROM sphook.differing_duplicates'), [{ event_id: 'after', event_type: 'b' }]);
  for (const id of ['before', 'x', 'y']) assert.equal(await replay(id), 'accepted');
  await db.query("UPDATE sphook.batch_store SET body = body || ' '");
  assert.equal(await replay('y'), 'rejected');
});

test('rejected requests are kept on the coordinator, and readmitted to the shards', async () => {
  for (const id of ['k1', 'k2']) assert.equal((await post(`[{"id": "${id}"}]`, 'next')).status, 401);
  await db.query("SELECT sphook_rotate_secret('bulk', 'next')");
  assert.deepEqual((await db.rows("SELECT event_id FROM sphook_readmit('bulk')")).map(Object.values), [['k1'], ['k2']]);
  assert.equal(await db.value("SELECT count(*)::int FROM sphook.events WHERE event_id LIKE 'k_'"), 2);
  assert.equal(await db.value('SELECT count(*)::int FROM sphook.rejected_requests'), 0);
  assert.equal(await db.value('SELECT sphook.prune_receipts(now(), 10)'), false);
});

// A database of its own, in which Citus has no nodes.
async function standalone() {
  const alone = await citus.coordinator.createDatabase(undefined, { extension: false });
  await alone.psql("CREATE EXTENSION citus; CREATE EXTENSION sphook; SELECT sphook_add_source('one', 'secret')");
  return alone;
}
const postTo = (client, body) => receive(client, 'one', signNative('secret', body), body);
const NO_NODES = { code: '0A000', message: /knows no Citus nodes/, hint: /citus_finish_pg_upgrade.*citus_set_coordinator_host/ };

test('a server without nodes receives, and emits once it is made the coordinator', async () => {
  const alone = await standalone();
  assert.equal((await postTo(alone, '{"id": "1"}')).outcome, 'accepted');
  await assert.rejects(alone.query("SELECT sphook_emit('order.placed', '{}')"), NO_NODES);
  await alone.query("SELECT citus_set_coordinator_host('127.0.0.1', $1)", [citus.coordinator.port]);
  assert.match(await alone.value("SELECT sphook_emit('order.placed', '{}')"), /^evt_/);
});

test('nothing is stored while the metadata is empty, as pg_upgrade leaves it', async () => {
  const alone = await standalone();
  await alone.psql('DELETE FROM pg_dist_local_group');
  const client = await alone.client();
  await assert.rejects(postTo(client, '{"id": "1"}'), NO_NODES);
  await assert.rejects(client.query("SELECT sphook_emit('order.placed', '{}')"), NO_NODES);
});

test('a write after a rolled-back one still keeps sphook_distribute waiting', async () => {
  const alone = await standalone();
  await alone.query("SELECT citus_set_coordinator_host('127.0.0.1', $1)", [citus.coordinator.port]);
  const client = await alone.client();
  const emit = "SELECT sphook_emit('order.placed', '{}')";
  await client.query(`BEGIN; SAVEPOINT first; ${emit}; ROLLBACK TO first; ${emit}`);
  await assert.rejects(alone.psql('BEGIN; LOCK sphook.commit_anchor NOWAIT'), /could not obtain lock/);
  await client.query('ROLLBACK');
});
