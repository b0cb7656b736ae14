// A session remembers where it found a row. Whatever has become of that place, an event must reach the right row.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { startCluster } from '../support/cluster.mjs';
import { receive, signNative } from '../support/native.mjs';

const cluster = await startCluster({ settings: { autovacuum: 'off', 'sphook.direct_access': 'on' } });
after(() => cluster.remove());

const ROWS = 300;
const TABLES = ['plans', 'sphook.record_store', 'sphook.row_store'];
const forEachTable = (sql) => TABLES.map((table) => `${sql.replaceAll('@', table)};`).join('\n');

// Each leaves the same rows in the three tables, in other places.
const MOVES = {
  'the table is rewritten in another order': forEachTable(`
    CREATE TEMP TABLE kept AS TABLE @; TRUNCATE @; INSERT INTO @ SELECT * FROM kept ORDER BY md5(kept::text); DROP TABLE kept`),
  'other rows take the same places': forEachTable(`
    CREATE TEMP TABLE kept AS TABLE @; DELETE FROM @; VACUUM (TRUNCATE false) @;
    INSERT INTO @ SELECT * FROM kept ORDER BY md5(kept::text); DROP TABLE kept`),
  'vacuum cuts those places off': forEachTable(`
    CREATE TEMP TABLE kept AS TABLE @; DELETE FROM @; VACUUM @; ALTER TABLE @ SET (fillfactor = 100);
    INSERT INTO @ SELECT * FROM kept ORDER BY md5(kept::text); DROP TABLE kept`),
  'another session updates the rows': `${'UPDATE plans SET note = note || \'x\'; UPDATE sphook.record_store SET state = state;'.repeat(5)} VACUUM`,
  'nothing moves': '',
};

async function startShop() {
  const db = await cluster.createDatabase();
  const receiver = await db.client();
  await db.psql(`
    CREATE TABLE plans (id text PRIMARY KEY, state text NOT NULL DEFAULT 'on', note text DEFAULT '') WITH (fillfactor = 20);
    INSERT INTO plans (id) SELECT 'p' || n FROM generate_series(1, ${ROWS}) n;
    SELECT sphook_add_source('gateway', 'secret'), sphook_add_machine('switch', '{"on": ["off"], "off": ["on"]}');
    SELECT sphook_track('plans', 'gateway', 'plans', machine => 'switch');`);
  let events = 0;
  async function send(id, state, version) {
    const body = JSON.stringify({ id: `e${++events}`, type: 'payment.changed', data: { payment_id: id, state, version } });
    return (await receive(receiver, 'gateway', signNative('secret', body), body)).transition;
  }
  return { db, receiver, send };
}

for (const [title, move] of Object.entries(MOVES)) {
  test(`events find their records and rows when ${title}`, async () => {
    const { db, send } = await startShop();
    for (let n = 1; n <= ROWS; n++) assert.equal(await send(`p${n}`, 'off', 2 * n), 'applied');
    await db.psql(move);

    // Another row's record would have another version, and so give the other answer to one of these.
    for (let n = ROWS; n > 0; n--) {
      assert.equal(await send(`p${n}`, 'on', 2 * n - 1), 'stale');
      if (n % 2 === 0) assert.equal(await send(`p${n}`, 'on', 2 * n + 1), 'applied');
    }
    assert.deepEqual(await db.rows("SELECT id FROM plans WHERE (state = 'on') <> (substr(id, 2)::int % 2 = 0)"), []);
  });
}

test('a row that has taken another key is not found under its former one', async () => {
  const { db, send } = await startShop();
  await db.query('ALTER TABLE plans DROP CONSTRAINT plans_pkey; CREATE UNIQUE INDEX ON plans (id)');
  assert.equal(await send('p1', 'off', 1), 'applied');
  await db.query("UPDATE plans SET id = 'other' WHERE id = 'p1'");
  assert.equal(await send('p1', 'on', 2), 'deferred');
  assert.equal(await db.value("SELECT state FROM plans WHERE id = 'other'"), 'off');
});

test('a further event about an object reads no index of the records, the keys or the table', async () => {
  const { receiver, send } = await startShop();
  const scans = async () =>
    (await receiver.query('SELECT sum(idx_scan)::int AS n FROM pg_stat_xact_all_tables WHERE relid = ANY ($1::regclass[])', [TABLES])).rows[0].n;
  await receiver.query('BEGIN');
  assert.equal(await send('p1', 'off', 1), 'applied');
  const first = await scans();
  assert.ok(first >= TABLES.length);
  assert.deepEqual([await send('p1', 'on', 2), await send('p1', 'off', 3)], ['applied', 'applied']);
  assert.equal(await scans(), first);
  await receiver.query('COMMIT');
});
