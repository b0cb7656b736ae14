// sphook asks a table's guards before its own update. That must refuse whatever the trigger would, and let nothing else pass.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { startCluster } from '../support/cluster.mjs';
import { paymentEvent, receive, signNative } from '../support/native.mjs';

const cluster = await startCluster({ settings: { 'sphook.direct_access': 'on' } });
after(() => cluster.remove());

async function startShop(sql) {
  const db = await cluster.createDatabase();
  const client = await db.client();
  await db.psql(`
    CREATE TABLE payments (id text PRIMARY KEY, state sphook.payment_state NOT NULL DEFAULT 'created', stage sphook.payment_state);
    INSERT INTO payments VALUES ('p1'), ('p2');
    SELECT sphook_add_source('gateway', 'secret'), sphook_track('payments', 'gateway', 'payments');
    ${sql}`);
  async function send(state, id = 'p1') {
    const body = paymentEvent(id, state);
    return (await receive(client, 'gateway', signNative('secret', body), body)).transition;
  }
  return { db, client, send, reason: () => db.value('SELECT last_error FROM sphook.jobs') };
}

test('a guard costs no MultiXact when one transaction moves a row several times', async () => {
  const { db, client, send } = await startShop("SELECT sphook_guard('payments')");
  const multixacts = () => db.value("SELECT mxid_age('1')");
  const before = await multixacts();
  await client.query('BEGIN');
  for (const state of ['seen', 'confirming', 'confirmed', 'settled']) assert.equal(await send(state), 'applied');
  await client.query('COMMIT');
  assert.equal(await multixacts(), before);
  await assert.rejects(client.query("UPDATE payments SET state = 'seen' WHERE id = 'p1'"), { code: '23514' });
});

test("a guard that has a machine of its own refuses the track's move", async () => {
  const { send, reason } = await startShop(`
    SELECT sphook_add_machine('strict', '{"created": ["seen", "settled"], "seen": ["confirming"]}');
    SELECT sphook_guard('payments', machine => 'strict')`);
  assert.deepEqual([await send('seen'), await send('settled')], ['applied', 'deferred']);
  assert.match(await reason(), /cannot move from "seen" to "settled"/);
});

test('a guard whose column has been renamed still stops the update', async () => {
  const { send, reason } = await startShop("SELECT sphook_guard('payments', 'stage'); ALTER TABLE payments RENAME stage TO step");
  assert.equal(await send('seen'), 'deferred');
  assert.match(await reason(), /guarded column "stage" of "payments" does not exist/);
});

test("a statement in the update's own trigger is guarded", async () => {
  const { db, send, reason } = await startShop(`
    UPDATE payments SET state = 'settled' WHERE id = 'p2';
    SELECT sphook_guard('payments');
    CREATE FUNCTION take_back() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN UPDATE payments SET state = 'seen' WHERE id = 'p2'; RETURN NULL; END $$;
    CREATE TRIGGER take_back AFTER UPDATE ON payments FOR EACH ROW WHEN (NEW.id = 'p1') EXECUTE FUNCTION take_back()`);
  assert.equal(await send('seen'), 'deferred');
  assert.match(await reason(), /cannot move from "settled" to "seen"/);
  assert.equal(await db.value("SELECT state FROM payments WHERE id = 'p2'"), 'settled');
});

test("the application's trigger fires, though it has as many arguments as a guard", async () => {
  const { db, send } = await startShop(`
    SELECT sphook_guard('payments');
    CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.stage := NEW.state; RETURN NEW; END $$`);
  assert.equal(await send('seen'), 'applied');
  await db.query("CREATE TRIGGER stamp BEFORE UPDATE ON payments FOR EACH ROW EXECUTE FUNCTION stamp('state', '', 'error')");
  assert.equal(await send('confirmed'), 'applied');
  assert.equal(await db.value("SELECT stage FROM payments WHERE id = 'p1'"), 'confirmed');
});
