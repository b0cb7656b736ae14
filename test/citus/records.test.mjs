// Syncs once events are distributed. Records stay on the coordinator, and the shop's tables are distributed too.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { waitFor } from '../support/cluster.mjs';
import { deliver, everyOrder } from '../support/flows.mjs';
import { LINES, linesOf, list, updated } from '../support/invoices.mjs';
import { SECOND, TWO_SYNC_SHOP_SQL, event, paymentObjects, subscription } from '../support/stripe.mjs';
import { STRIPE_SECRET } from '../support/stripe_api.mjs';
import { startCitus } from './cluster.mjs';
import { openStripeShop, postStripe } from './shop.mjs';

const citus = await startCitus();
after(() => citus.remove());
const { db } = citus;
await openStripeShop(db);

const app = db.pool({ user: 'app', max: 4 });
const post = (body) => postStripe(app, body);
const addOrders = (...ids) => db.query('INSERT INTO orders (id, price) SELECT unnest($1::bigint[]), 50', [ids]);
const order = (id) => db.value("SELECT concat_ws(' ', status, paid::int, refunded::int) FROM orders WHERE id = $1", [id]);
const shipped = (id) => db.value('SELECT count(*)::int FROM shipments WHERE order_id = $1', [id]);

function refundedInPart(n) {
  const { session, intent, charge, dispute } = paymentObjects(n);
  return [
    event('checkout.session.completed', session()),
    event('payment_intent.succeeded', intent('succeeded')),
    event('charge.refunded', charge({ amount_refunded: 700 }), { after: 9 }),
    event('charge.dispute.closed', dispute('won'), { after: 20 }),
  ];
}

test("a payment's parts give a distributed row the same values in every order, and ship it once", async () => {
  const shop = {
    source: 'stripe',
    insert: 'INSERT INTO orders (id, price) SELECT unnest($1::bigint[]), 50',
    select: `SELECT status, paid::int, refunded::int, (SELECT count(*)::int FROM shipments s WHERE s.order_id = o.id) AS shipped
             FROM orders o WHERE id = ANY ($1)`,
  };
  assert.deepEqual(await everyOrder(db, shop, refundedInPart), [{ status: 'dispute_won', paid: 50, refunded: 7, shipped: 1 }]);
});

test('and when they all arrive at once', async () => {
  const ids = Array.from({ length: 20 }, (_, n) => 100 + n);
  await addOrders(...ids);
  for (const id of ids) await Promise.all(refundedInPart(id).map(post));
  await deliver(db, 'stripe', []);
  for (const id of ids) assert.deepEqual([await order(id), await shipped(id)], ['dispute_won 50 7', 1]);
});

test('a consumer reads a record, whose data comes from a shard', async () => {
  await db.psql("CREATE ROLE reader LOGIN; SELECT sphook_grant('reader', 'consume')");
  const read = "SELECT state, data ->> 'object' FROM sphook.records WHERE object = 'payment' AND id = 'pi_100'";
  assert.equal(await db.psql(read, ['-U', 'reader']), 'dispute_won|payment_intent');
});

test('an underpaid order is a conflict, and health finds and repairs a row that was edited', async () => {
  await db.query('INSERT INTO orders (id, price) VALUES (200, 60)');
  assert.equal(await post(event('checkout.session.completed', paymentObjects(200).session())), 'conflict');
  assert.deepEqual(await db.rows('SELECT key FROM sphook.conflicts'), [{ key: '200' }]);
  await db.psql("UPDATE orders SET price = 50 WHERE id = 200; SELECT sphook_repair('orders', '200')");
  await deliver(db, 'stripe', []);
  assert.deepEqual([await order(200), await shipped(200)], ['paid 50 0', 1]);

  await db.query("UPDATE orders SET status = 'pending' WHERE id = 200");
  const silent = await db.rows('SELECT cause, key, repair FROM sphook.silent_confirmations');
  assert.deepEqual(silent.map(({ cause, key }) => [cause, key]), [['row_differs', '200']]);
  await db.query(silent[0].repair);
  assert.deepEqual([await order(200), await db.value('SELECT count(alert)::int FROM sphook.health')], ['paid 50 0', 0]);
});

test('a row shows the current one of its subscriptions, and a tie is settled by a refresh', async () => {
  await db.query('INSERT INTO accounts (id) VALUES (1)');
  const own = (n, status, price) => subscription(n, status, { price, created: SECOND + n, metadata: { account_id: '1' } });
  const change = (seconds, ...members) => post(event('customer.subscription.updated', own(...members), { after: seconds }));
  const account = () => db.value("SELECT access || ' ' || price FROM accounts");
  await change(5, 1, 'active', 'basic');
  await change(6, 2, 'active', 'pro');
  assert.equal(await account(), 'active pro');
  await change(7, 2, 'canceled', 'pro');
  assert.equal(await account(), 'active basic');

  assert.deepEqual([await change(1, 1, 'active', 'old'), await change(5, 1, 'active', 'max')], ['stale', 'conflict']);
  assert.equal(await db.value("SELECT transition FROM sphook_refresh('access', $1, now())", [own(1, 'active', 'max')]), 'applied');
  assert.deepEqual([await account(), await db.rows('SELECT * FROM sphook.conflicts')], ['active max', []]);
});

test('a held record applies when its distributed row appears', async () => {
  await db.psql(`
    CREATE TABLE customers (id text PRIMARY KEY, state text, name text);
    SELECT create_distributed_table('customers', 'id');
    SELECT sphook_sync('customers', 'stripe', 'customers', 'customer', columns => '{"name": "name"}', options => '{"on_missing": "hold"}')`);
  for (const id of ['cus_1', 'cus_2']) assert.equal(await post(event('customer.updated', { id, object: 'customer', name: id })), 'deferred');
  await db.query("INSERT INTO customers (id) VALUES ('cus_2')");
  await waitFor(async () => (await db.psql('CALL sphook_process();\nSELECT name FROM customers')).endsWith('cus_2'), 'the held record');
});

test('a migration guards a table, syncs it from the records and subscribes, in one transaction', async () => {
  for (const role of ['postgres', 'shop']) {
    const table = `copy_by_${role}`;
    await db.psql(`SET ROLE shop; CREATE TABLE ${table} (id text PRIMARY KEY, state text); SELECT create_distributed_table('${table}', 'id')`);
    await db.psql(`
      BEGIN;
      SET LOCAL ROLE ${role};
      SET LOCAL citus.enable_unsafe_triggers = on;
      ${role === 'shop' ? `INSERT INTO ${table} VALUES ('own');` : ''}
      SELECT sphook_sync('${table}', 'stripe', '${table}', 'payment', options => '{"on_missing": "insert", "guard": true}');
      SELECT sphook_on_state('${table}', '${table}', 'paid');
      CREATE FUNCTION ${table}() RETURNS integer LANGUAGE sql AS 'SELECT 1';
      COMMIT`);
    assert.equal(await db.value(`SELECT state FROM ${table} WHERE id = 'pi_100'`), 'dispute_won');
    await assert.rejects(db.query(`UPDATE ${table} SET state = 'pending'`), { code: '23514' });
    await db.psql(`SET citus.enable_unsafe_triggers = on; SELECT sphook_unsubscribe('${table}'), sphook_drop_track('${table}')`);
  }
});

test("a guard is installed where the table's owner cannot be used", async () => {
  await db.psql(`
    CREATE ROLE nobody;
    CREATE TABLE unowned (id text PRIMARY KEY, state sphook.payment_state);
    CREATE TABLE changed (LIKE unowned INCLUDING ALL);
    SELECT create_distributed_table('unowned', 'id'), create_distributed_table('changed', 'id');
    ALTER TABLE unowned OWNER TO nobody;
    ALTER TABLE changed OWNER TO shop;
    BEGIN;
    SET LOCAL citus.enable_unsafe_triggers = on;
    SET LOCAL citus.multi_shard_modify_mode = sequential;
    ALTER TABLE changed ADD note text;
    SELECT sphook_guard('changed'), sphook_guard('unowned');
    COMMIT`);
  assert.equal(await db.value("SELECT count(*)::int FROM sphook.guards WHERE target IN ('changed'::regclass, 'unowned')"), 2);
});

const syncInvoices = (child) =>
  db.query("SELECT sphook_sync('invoices', 'stripe', 'invoices', 'invoice', options => $1)", [{ on_missing: 'insert', children: { [child]: LINES } }]);

test('child rows that are colocated with their parent are inserted, updated and deleted', async () => {
  await db.psql(`
    SET ROLE shop;
    CREATE TABLE invoices (id text PRIMARY KEY, state text);
    CREATE TABLE lines (invoice text, id text, amount numeric(10, 2), price text, PRIMARY KEY (invoice, id));
    SELECT create_distributed_table('invoices', 'id'), create_distributed_table('lines', 'invoice', colocate_with => 'invoices');
    ALTER TABLE lines ADD FOREIGN KEY (invoice) REFERENCES invoices`);
  await syncInvoices('lines');
  const versions = (n) => [{ a: 100, b: 200 }, {}, { b: 300, c: 400 }, { c: 500, d: 600 }].map((lines, i) => updated(n, i, { lines: list(lines) }));

  // More often than it takes PostgreSQL to try a generic plan.
  for (let n = 1; n <= 8; n++) {
    for (const body of versions(n)) assert.equal(await postStripe(db, body), 'applied');
    await Promise.all(versions(100 + n).map(post));
    await deliver(db, 'stripe', []);
    assert.deepEqual([await linesOf(db, n), await linesOf(db, 100 + n)], Array(2).fill('c=5.00 d=6.00'));
  }
});

test('and so are child rows on the coordinator', async () => {
  await db.query('CREATE TABLE local_lines (LIKE lines INCLUDING ALL)');
  await syncInvoices('local_lines');
  assert.equal(await post(updated(1, 9, { lines: list({ d: 700, e: 800 }) })), 'applied');
  assert.equal(await db.value("SELECT string_agg(id || amount, ' ' ORDER BY id) FROM local_lines WHERE invoice = 'in_1'"), 'd7.00 e8.00');
});

test('what cannot work there is refused', async () => {
  await assert.rejects(db.query("SELECT sphook_sync('by price', 'stripe', 'accounts', 'subscription', 'price', 'access')"), {
    code: '0A000',
    message: /distributed by "id"/,
  });
  const options = { guard: true, state_map: { trialing: 'active' } };
  await db.psql("CREATE TABLE plans (id text PRIMARY KEY, state text); SELECT create_distributed_table('plans', 'id')");
  await assert.rejects(db.query("SELECT sphook_sync('guarded', 'stripe', 'plans', 'subscription', options => $1)", [options]), {
    code: '0A000',
    message: /share a word/,
  });

  await db.psql(`
    CREATE TABLE others_lines (LIKE lines INCLUDING ALL);
    SELECT create_distributed_table('others_lines', 'invoice', colocate_with => 'invoices');
    SET ROLE shop;
    CREATE TABLE far_lines (LIKE lines INCLUDING ALL);
    SELECT create_distributed_table('far_lines', 'invoice', colocate_with => 'none')`);
  for (const child of ['others_lines', 'far_lines']) await assert.rejects(syncInvoices(child), { code: '0A000', message: /must be colocated/ });
});

test('pruning spares the events that a row is copied from, until the row is deleted', async () => {
  const held = () => db.value("SELECT array_agg(id ORDER BY id) FROM sphook.records WHERE id IN ('sub_1', 'in_1') AND data IS NOT NULL");
  await db.psql("CALL sphook_prune('0', 50)");
  assert.deepEqual(await held(), ['in_1', 'sub_1']);
  await db.query('DELETE FROM accounts');
  await db.psql("CALL sphook_prune('0', 50)");
  assert.deepEqual(await held(), ['in_1']);
  assert.equal(await db.value("SELECT state FROM sphook.records WHERE id = 'sub_1'"), 'active');
});

test('two syncs keep an order that stays on the coordinator', async () => {
  await db.psql(`CREATE SCHEMA two; SET search_path = two, public; ${TWO_SYNC_SHOP_SQL.replaceAll("'ship', 'checkout'", "'ship two', 'checkout'")}`, ['-v', `secret=${STRIPE_SECRET}`]);
  await db.query("SELECT sphook_unsubscribe('ship'), sphook_drop_track('orders')");
  const { session, charge } = paymentObjects(300);
  await db.query('INSERT INTO two.orders (id) VALUES (300)');
  await post(event('charge.refunded', charge({ amount_refunded: 700 }), { after: 9 }));
  await post(event('checkout.session.completed', session()));
  await deliver(db, 'stripe', []);
  assert.deepEqual(await db.row('SELECT status, total::int, refunded::int, (SELECT count(*)::int FROM two.shipments) AS shipped FROM two.orders'), {
    status: 'paid',
    total: 5000,
    refunded: 700,
    shipped: 1,
  });
});

test('a sync that is registered again applies the events that came while there was none', async () => {
  const sync = `SELECT sphook_sync('disputes', 'stripe', 'disputes', 'dispute', options => '{"on_missing": "insert"}')`;
  const { dispute } = paymentObjects(400);
  await db.query(`CREATE TABLE disputes (id text PRIMARY KEY, state text); ${sync}`);
  await post(event('charge.dispute.created', dispute('needs_response')));
  await db.query("SELECT sphook_drop_track('disputes')");
  await post(event('charge.dispute.closed', dispute('won'), { after: 20 }));
  await db.query(sync);
  await deliver(db, 'stripe', []);
  assert.equal(await db.value('SELECT state FROM disputes WHERE id = $1', [dispute('won').id]), 'won');
});
