// A row is worked out from its records, whatever happens to the row, its table, its sync or its source meanwhile.
import assert from 'node:assert/strict';
import { deliver, everyOrder } from '../support/flows.mjs';
import { event, paymentObjects, SECOND, subscription } from '../support/stripe.mjs';
import { ONE_SYNC, startShops } from '../support/stripe_shop.mjs';

const scenario = await startShops();

const updated = (n, after, status, members) => event('customer.subscription.updated', subscription(n, status, members), { after });
const syncPlans = ({ name = 'plans', source = 'stripe', column = 'price' } = {}) => `
  SELECT sphook_sync('${name}', '${source}', 'plans', 'subscription', columns => '{"${column}": "items.data.0.price.id"}',
                     options => '{"on_missing": "insert"}');`;
const PLANS = `CREATE TABLE plans (id text PRIMARY KEY, state text, price text); ${syncPlans()}`;
const plans = (shop) => shop.lines('SELECT * FROM plans ORDER BY id');

scenario('a late event does not bring back a row that a handler deleted', `${PLANS}
  CREATE FUNCTION remove(event sphook.events) RETURNS void LANGUAGE sql AS 'DELETE FROM plans WHERE id = event.key';
  SELECT sphook_on_state('remove', 'plans', 'canceled', handler => 'remove')`, async (shop) => {
  await shop.send(updated(1, 300, 'canceled'), updated(2, 300, 'canceled'), updated(3, 300, 'canceled'));
  assert.equal(await shop.send(updated(1, 200, 'active')), 'stale');

  await shop.run("CALL sphook_prune(older_than => '0')");
  assert.equal(await shop.send(updated(2, 200, 'past_due')), 'stale', 'even after the events are pruned');

  await shop.run(syncPlans());
  assert.equal(await shop.send(updated(3, 100, 'canceled')), 'stale', 'or the sync is registered again');
  assert.deepEqual([await plans(shop), await shop.conflicts()], [[], []]);
});

scenario('a renamed column keeps its order of events, and its conflict ends', PLANS, async (shop) => {
  await shop.send(updated(1, 200, 'active', { price: 'new' }), updated(2, 100, 'active', { price: 'a' }), updated(2, 100, 'active', { price: 'b' }));
  await shop.run(`ALTER TABLE plans RENAME price TO price_id; ${syncPlans({ column: 'price_id' })}`);
  assert.deepEqual(await shop.lines('SELECT key, column_name FROM sphook.conflicts'), ['sub_2 price_id']);

  assert.equal(await shop.send(updated(1, 100, 'active', { price: 'old' }), updated(2, 300, 'active', { price: 'c' })), 'stale applied');
  assert.deepEqual([await plans(shop), await shop.conflicts()], [['sub_1 active new', 'sub_2 active c'], []]);
});

scenario('a renamed table keeps its order of events', PLANS, async (shop) => {
  await shop.send(updated(1, 200, 'past_due', { price: 'new' }));
  await shop.run(`ALTER TABLE plans RENAME TO memberships; ${syncPlans().replace("'plans', 'subscription'", "'memberships', 'subscription'")}`);
  assert.equal(await shop.send(updated(1, 100, 'active', { price: 'old' })), 'stale');
  assert.deepEqual(await shop.lines('TABLE memberships'), ['sub_1 past_due new']);
});

scenario('a sync that is dropped and registered again keeps its order of events, and brings its rows up to date', PLANS, async (shop) => {
  await shop.send(updated(1, 200, 'past_due', { price: 'new' }), updated(2, 200, 'active', { price: 'new' }));
  await shop.run("SELECT sphook_drop_track('plans'); UPDATE plans SET price = NULL WHERE id = 'sub_2'");
  await shop.run('CALL sphook_prune()');
  assert.deepEqual(await shop.lines('SELECT id, state, data FROM sphook.records ORDER BY id'), ['sub_1 past_due -', 'sub_2 active -']);

  await shop.run(syncPlans());
  assert.equal(await shop.send(updated(1, 100, 'active', { price: 'old' })), 'stale');
  assert.deepEqual([await plans(shop), await shop.conflicts()], [['sub_1 past_due new', 'sub_2 active new'], []]);

  await shop.run("SELECT sphook_drop_track('plans'); SELECT sphook_drop_source('stripe')");
  assert.deepEqual(await shop.lines('TABLE sphook.records'), [], 'they go with their source');
});

scenario('a sync that is registered again first applies the events that came while there was none', PLANS, async (shop) => {
  await shop.send(updated(1, 100, 'active', { price: 'old' }), updated(2, 100, 'active', { price: 'old' }));
  await shop.run("SELECT sphook_drop_track('plans')");
  await shop.send(updated(1, 200, 'unpaid', { price: 'new' }));
  await shop.run(`
    UPDATE plans SET state = 'unpaid', price = 'new' WHERE id = 'sub_1';
    UPDATE plans SET price = NULL WHERE id = 'sub_2';
    ALTER TABLE plans ADD CHECK (id <> 'sub_1' OR (state, price) = ('unpaid', 'new'))`);

  await shop.run(`${syncPlans()} SELECT sphook_run_jobs()`);
  assert.deepEqual([await plans(shop), await shop.conflicts()], [['sub_1 unpaid new', 'sub_2 active old'], []]);
  assert.deepEqual(await shop.lines("SELECT last_error FROM sphook.jobs WHERE status <> 'done' OR attempts > 1"), [], 'the row was never to be taken back');
});

scenario('records that have missed an event which is now erased take no row back', PLANS, async (shop) => {
  await shop.send(updated(1, 100, 'active'));
  await shop.run("SELECT sphook_drop_track('plans')");
  await shop.send(updated(1, 200, 'unpaid'));
  await shop.run("UPDATE plans SET state = 'unpaid'");
  await shop.run("CALL sphook_prune(older_than => '0')");

  await shop.run(`${syncPlans()} SELECT sphook_run_jobs()`);
  assert.deepEqual([await plans(shop), await shop.lines('TABLE sphook.records')], [['sub_1 unpaid price_basic'], []]);
});

for (const [when, drop] of [
  ['once the old source is dropped', "SELECT sphook_drop_track('old_plans'); SELECT sphook_drop_source('old')"],
  ['once the old sync is dropped', "SELECT sphook_drop_track('old_plans')"],
]) {
  scenario(`a row follows a new source ${when}`, `${PLANS}
    SELECT sphook_add_source('old', 'whsec_old', 'stripe'); ${syncPlans({ name: 'old_plans', source: 'old' })}`, async (shop) => {
    await deliver(shop.db, 'old', [updated(1, 100, 'active', { price: 'basic' }), updated(2, 100, 'active', { price: 'basic' })]);
    await shop.run(drop);
    assert.equal(await shop.send(updated(1, 200, 'past_due', { price: 'pro' })), 'applied');
    assert.deepEqual([await plans(shop), await shop.conflicts()], [['sub_1 past_due pro', 'sub_2 active basic'], []]);
  });
}

const USERS = `
  CREATE TABLE users (id bigint PRIMARY KEY, state text, subscription text);
  SELECT sphook_sync('users', 'stripe', 'users', 'subscription', columns => '{"subscription": "id"}', options => '{"key": "metadata.user"}');`;

scenario('a user shows the best of their subscriptions, and among equals the newest', USERS, async (shop) => {
  const endings = async (...histories) => {
    const rows = await everyOrder(shop.db, {
      source: 'stripe',
      insert: 'INSERT INTO users SELECT unnest($1::int[])',
      select: "SELECT concat_ws(' ', state, right(subscription, 1)) AS ending FROM users WHERE id = ANY ($1)",
    }, (n) => histories.flatMap((statuses, i) => statuses.map((status, step) =>
      updated(`${n}_${i}`, 1000 * i + step, status, { created: SECOND + 1000 * i, metadata: { user: String(n) } }))));
    return rows.map(({ ending }) => ending);
  };
  assert.deepEqual(await endings(['active', 'canceled'], ['incomplete', 'active']), ['active 1']);
  assert.deepEqual(await endings(['active'], ['incomplete', 'incomplete_expired']), ['active 0']);
  assert.deepEqual(await endings(['active', 'past_due'], ['active', 'canceled']), ['past_due 0']);
  assert.deepEqual(await endings(['active'], ['active'], ['active']), ['active 2']);
});

scenario('a new subscription is never passed over in silence, whoever canceled the row', `${USERS}
  INSERT INTO users VALUES (1, NULL), (2, NULL), (3, NULL), (4, 'canceled'), (5, NULL), (6, 'active')`, async (shop) => {
  const of = (user, name, after, status) => updated(`${user}${name}`, after, status, { created: SECOND + (name === 'new'), metadata: { user } });
  await shop.send(of('1', 'old', 0, 'active'), of('2', 'old', 0, 'active'), of('3', 'old', 0, 'canceled'), of('5', 'new', 0, 'active'));
  await shop.run(`
    UPDATE users SET state = 'canceled' WHERE id IN (1, 5);
    SELECT sphook_reconcile('users', '[{"key": "2", "state": "canceled"}]', apply => true), sphook_resolve('users', '3', 'canceled', 'it is right')`);
  assert.equal(await shop.send(...[...'12345'].map((user) => of(user, 'new', 20, 'active')), of('6', 'new', 20, 'incomplete')),
    'conflict conflict applied conflict stale applied');
  await shop.send(of('1', 'old', 10, 'canceled'));
  assert.deepEqual(await shop.lines('SELECT key FROM sphook.conflicts ORDER BY key'), ['1', '2', '4']);

  await shop.run("SELECT sphook_repair('users', '1'), sphook_resolve('users', '2', 'active', 'came back'), sphook_resolve('users', '4', NULL, 'banned')");
  await shop.send(of('4', 'new', 30, 'active'));
  assert.deepEqual([await shop.lines('SELECT state FROM users WHERE id < 5 ORDER BY id'), await shop.conflicts()], [['active', 'active', 'active', 'canceled'], []]);
});

scenario('a deleted row is not awaited because its sync is registered again', `${USERS} INSERT INTO users VALUES (1)`, async (shop) => {
  await shop.send(updated(1, 300, 'canceled', { metadata: { user: '1' } }));
  await shop.run(`DELETE FROM users; ${USERS.split(';')[1]}`);
  assert.equal(await shop.send(updated(1, 200, 'active', { metadata: { user: '1' } })), 'stale');
});

const checkout = (n) => event('checkout.session.completed', paymentObjects(n).session({ currency: 'usd' }));
const charged = (n, after) => event('charge.succeeded', paymentObjects(n).charge(), { after });
const refund = (n, status, after) => event('refund.updated', paymentObjects(n).refund(status), { after });

scenario("a part that repeats its payment's state undoes no decision, and makes no conflict", ONE_SYNC, async (shop) => {
  await shop.send(...[1, 2, 3, 4].map(checkout));
  await shop.run(`
    SELECT sphook_resolve('payment', '1', 'canceled', 'fraud'); UPDATE orders SET status = 'canceled' WHERE id = 2;
    DELETE FROM orders WHERE id = 3; INSERT INTO orders (id, price) VALUES (3, 50); UPDATE orders SET status = 'shipped' WHERE id = 4`);
  await shop.send(charged(1, 5), charged(2, 5), charged(3, 5), refund(4, 'succeeded', 100), refund(4, 'failed', 200));
  assert.deepEqual([await shop.lines('SELECT status FROM orders ORDER BY id'), await shop.conflicts()], [['canceled', 'canceled', 'paid', 'shipped'], []]);
});

scenario('a row that is inserted again is given its whole record by the next event that tells anything new', ONE_SYNC, async (shop) => {
  const part = (n, status, after) => event('refund.updated', { ...paymentObjects(n).refund(status), id: `re_${after}`, amount: 1000 }, { after });
  await shop.send(...[1, 2, 3, 4].flatMap((n) => [checkout(n), part(n, 'succeeded', 100)]));
  await shop.run('DELETE FROM orders; INSERT INTO orders (id) SELECT generate_series(1, 4)');
  await shop.send(part(1, 'succeeded', 200), part(2, 'succeeded', 50), part(3, 'failed', 200), charged(4, 5));
  assert.deepEqual(await shop.lines('SELECT status, refunded, payment_intent FROM orders ORDER BY id'),
    ['paid 20.00 pi_1', 'paid 20.00 pi_2', 'paid 10.00 pi_3', 'paid 10.00 pi_4']);
});

scenario('so is a row that sphook had inserted, but not one that staff or the application have decided', `
  CREATE TABLE sales (id text PRIMARY KEY, state text NOT NULL DEFAULT 'pending', refunded numeric);
  SELECT sphook_sync('sales', 'stripe', 'sales', 'payment', columns => '{"refunded": "money.refunded"}', options => '{"on_missing": "insert"}')`, async (shop) => {
  await shop.send(...[1, 2, 3].map(checkout));
  await shop.run(`
    DELETE FROM sales WHERE id = 'pi_1'; INSERT INTO sales VALUES ('pi_1');
    SELECT sphook_resolve('sales', 'pi_2', 'pending', 'under review'); UPDATE sales SET state = 'canceled' WHERE id = 'pi_3'`);
  await shop.send(...[1, 2, 3].map((n) => event('refund.updated', { ...paymentObjects(n).refund('succeeded'), amount: 1000 }, { after: 100 })));
  assert.deepEqual(await shop.lines('TABLE sales ORDER BY id'), ['pi_1 paid 10.00', 'pi_2 pending 10.00', 'pi_3 canceled 10.00']);
});

scenario('an order that the application set back for another payment keeps no value of the first', `
  CREATE TABLE orders (id bigint PRIMARY KEY, status text NOT NULL DEFAULT 'pending', intent text, reason text);
  INSERT INTO orders VALUES (1);
  SELECT sphook_sync('payment', 'stripe', 'orders', 'payment', state_column => 'status',
                     columns => '{"intent": "id", "reason": "cancellation_reason"}', options => '{"key": "client_reference_id"}')`, async (shop) => {
  const [first, second] = [paymentObjects(1, 'a'), paymentObjects(1, 'b')];
  await shop.send(event('checkout.session.completed', first.session({ payment_status: 'unpaid' })),
    event('payment_intent.canceled', first.intent('canceled', { cancellation_reason: 'abandoned' }), { after: 10 }));
  assert.deepEqual(await shop.lines('TABLE orders'), ['1 canceled pi_1a abandoned']);

  await shop.run("UPDATE orders SET status = 'pending'");
  await shop.send(event('checkout.session.completed', second.session(), { after: 100 }));
  assert.deepEqual(await shop.lines('TABLE orders'), ['1 paid pi_1b -']);
});

scenario('an order that the application marked as refunded is not left so in silence when the refund fails', ONE_SYNC, async (shop) => {
  await shop.send(checkout(1), checkout(2));
  await shop.run("UPDATE orders SET status = 'refunded'");
  assert.equal(await shop.send(charged(2, 5), refund(1, 'failed', 200)), 'stale conflict');
  await shop.send(refund(1, 'succeeded', 100));
  assert.deepEqual(await shop.lines('SELECT key FROM sphook.conflicts'), ['1']);
});

scenario("a new subscription that the condition refuses is a conflict, although the row's last one has ended", `${USERS}
  CREATE FUNCTION is_ended(event sphook.events, member users) RETURNS boolean LANGUAGE sql RETURN (event).payload #>> '{data,object,status}' = 'canceled';
  ${USERS.split(';')[1].replace('{"key"', '{"condition": "is_ended", "key"')}; INSERT INTO users VALUES (1)`, async (shop) => {
  const of = { metadata: { user: '1' } };
  assert.equal(await shop.send(updated('old', 10, 'canceled', of), updated('new', 20, 'active', of)), 'applied conflict');
  await shop.send(...[...'0123456789'].map((n) => updated(n, 0, 'canceled', of)));
  assert.deepEqual(await shop.lines('SELECT incoming_state FROM sphook.conflicts'), ['active'], 'however many others it has');
  await shop.send(updated('new', 30, 'canceled', of));
  assert.deepEqual(await shop.conflicts(), []);
});

scenario("a payment's late part does not bring back a deleted row", `
  CREATE TABLE sales (id text PRIMARY KEY, state text);
  SELECT sphook_sync('sales', 'stripe', 'sales', 'payment', options => '{"on_missing": "insert"}')`, async (shop) => {
  await shop.send(checkout(1), refund(1, 'succeeded', 100));
  await shop.run('DELETE FROM sales');
  assert.equal(await shop.send(charged(1, 5)), 'stale');
  await shop.send(refund(1, 'failed', 200));
  assert.deepEqual(await shop.lines('TABLE sales'), ['pi_1 paid']);
});

scenario('a subscription that is given to another user changes both rows', `${USERS} INSERT INTO users VALUES (1), (2)`, async (shop) => {
  const of = (user) => ({ created: SECOND, metadata: { user } });
  await shop.send(updated('old', 0, 'canceled', of('1')), updated('new', 10, 'active', of('1')), updated('new', 20, 'active', of('2')));
  assert.deepEqual(await shop.lines('TABLE users ORDER BY id'), ['1 canceled sub_old', '2 active sub_new']);
  assert.equal(await shop.send(updated('new', 30, 'active', of(undefined))), 'applied');
  assert.deepEqual(await shop.lines('TABLE users ORDER BY id'), ['1 canceled sub_old', '2 - -']);
});

scenario('a row whose key the application changes follows the new record', `
  CREATE TABLE accounts (id bigint PRIMARY KEY, state text, subscription text UNIQUE);
  INSERT INTO accounts VALUES (1, NULL, 'sub_1');
  SELECT sphook_sync('accounts', 'stripe', 'accounts', 'subscription', 'subscription')`, async (shop) => {
  await shop.send(updated(1, 100, 'canceled'));
  await shop.run("UPDATE accounts SET subscription = 'sub_2'");
  await shop.send(updated(2, 900, 'active'));
  assert.deepEqual([await shop.lines('TABLE accounts'), await shop.conflicts()], [['1 active sub_2'], []]);

  await shop.run("INSERT INTO accounts VALUES (2, NULL, 'sub_3')");
  await shop.send(updated(2, 950, 'canceled'), updated(3, 100, 'trialing'), updated(3, 200, 'past_due'), updated(3, 300, 'paused'), updated(3, 400, 'active'));
  await shop.run("DELETE FROM accounts WHERE id = 2; UPDATE accounts SET subscription = 'sub_3'");
  await shop.send(updated(3, 500, 'active'));
  assert.deepEqual(await shop.lines('TABLE accounts'), ['1 active sub_3'], 'even one that another row had');

  await shop.run("UPDATE accounts SET state = 'canceled', subscription = 'sub_4'");
  assert.equal(await shop.send(updated(4, 600, 'active')), 'conflict');
});

scenario('without a primary key, a row that stays behind its former key is a conflict', `
  CREATE TABLE accounts (state text, subscription text UNIQUE);
  CREATE TABLE sales (state text, payment text UNIQUE);
  INSERT INTO accounts VALUES (NULL, 'sub_1'); INSERT INTO sales VALUES (NULL, 'pi_1'), ('paid', 'pi_3');
  SELECT sphook_sync('accounts', 'stripe', 'accounts', 'subscription', 'subscription'), sphook_sync('sales', 'stripe', 'sales', 'payment', 'payment')`, async (shop) => {
  await shop.send(updated(1, 100, 'canceled'), checkout(1), refund(1, 'succeeded', 100));
  await shop.run("UPDATE accounts SET subscription = 'sub_2'; UPDATE sales SET payment = 'pi_2' WHERE payment = 'pi_1'");
  const processing = event('payment_intent.processing', paymentObjects(3).intent('processing'));
  assert.equal(await shop.send(updated(2, 900, 'active'), checkout(2), processing), 'conflict conflict stale');
  assert.deepEqual(await shop.conflicts(), ['pi_2', 'sub_2']);

  await shop.run("SELECT sphook_repair('accounts', 'sub_2')");
  await shop.send(refund(2, 'succeeded', 100));
  assert.deepEqual([await shop.lines('TABLE accounts'), await shop.conflicts()], [['active sub_2'], []]);
});

scenario('a sync that gains a column, a filter or another key brings its rows up to date', `${USERS}
  ALTER TABLE users ADD customer text; INSERT INTO users VALUES (1), (2)`, async (shop) => {
  const register = (filter, key) => shop.run(`
    SELECT sphook_sync('users', 'stripe', 'users', 'subscription', columns => '{"subscription": "id", "customer": "customer"}',
                       filter => '${filter}', options => '{"key": "metadata.${key}"}')`);
  const users = () => shop.lines('TABLE users ORDER BY id');
  await shop.send(
    updated('a', 0, 'past_due', { created: SECOND, metadata: { user: '1', payer: '2', site: 'ours' } }),
    updated('b', 0, 'active', { created: SECOND, metadata: { user: '1', site: 'theirs' } }),
  );

  await register('{}', 'user');
  assert.deepEqual(await users(), ['1 active sub_b cus_1', '2 - - -']);
  await register('{"data.object.metadata.site": "ours"}', 'user');
  assert.deepEqual(await users(), ['1 past_due sub_a cus_1', '2 - - -']);
  await register('{"data.object.metadata.site": "ours"}', 'payer');
  assert.equal((await users())[1], '2 past_due sub_a cus_1');
});

scenario('a timeline says what the row holds and what its records say', PLANS, async (shop) => {
  await shop.send(updated(1, 100, 'active', { price: 'price_pro' }));
  await shop.run("UPDATE plans SET state = 'canceled', price = 'price_typo'");
  const [ofState, ofColumn] = await shop.lines("SELECT detail FROM sphook_timeline('sub_1') WHERE step = 'differs'");
  assert.match(ofState, /has canceled.*give active.*outside sphook/);
  assert.match(ofColumn, /"price".*outside sphook/);
});
