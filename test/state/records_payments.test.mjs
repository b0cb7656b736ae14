// An order follows its payments' records: refunds that fail or come first, disputes, second payments, and late events.
import assert from 'node:assert/strict';
import { everyOrder } from '../support/flows.mjs';
import { event, paymentObjects, SECOND } from '../support/stripe.mjs';
import { ONE_SYNC, startShops, TWO_SYNCS } from '../support/stripe_shop.mjs';

const scenario = await startShops();

const checkout = ({ session }, members, after = 0) => event('checkout.session.completed', session({ currency: 'usd', ...members }), { after });
const charged = ({ charge }, members) => event('charge.succeeded', charge(members));
const refunded = ({ charge }, amount_refunded, after = 200, members = {}) => event('charge.refunded', charge({ amount_refunded, ...members }), { after });

/** The different ways in which an order ends, over every order of arrival. No order may list a conflict. */
async function endings({ db }, events, columns = 'status, trim_scale(refunded)') {
  const rows = await everyOrder(db, {
    source: 'stripe',
    insert: 'INSERT INTO orders (id) SELECT n + 100 FROM unnest($1::int[]) n',
    select: `SELECT concat_ws(' ', ${columns}) AS ending FROM orders WHERE id - 100 = ANY ($1)`,
  }, (n) => events(n + 100));
  return rows.map(({ ending }) => ending);
}

// Each shop, with what it counts 50 dollars as.
for (const [shape, sql, FULL] of [['one sync', ONE_SYNC, 50], ['two syncs', TWO_SYNCS, 5000]]) {
  const PART = FULL / 5;

  scenario(`${shape}: a refund that fails counts for nothing`, sql, async (shop) => {
    const failure = (payment, amount) => event('refund.failed', { ...payment.refund('failed'), amount }, { after: 900 });
    for (const [total, failed, ending] of [[5000, 5000, 'paid 0'], [1000, 1000, 'paid 0'], [5000, 4000, `paid ${PART}`]]) {
      const events = (payment) => [checkout(payment), refunded(payment, total), failure(payment, failed)];
      assert.deepEqual(await endings(shop, (n) => events(paymentObjects(n))), [ending]);
    }
  });

  scenario(`${shape}: a read undoes a refund whose failure never came`, sql, async (shop) => {
    const payment = paymentObjects(1);
    await shop.send(checkout(payment), refunded(payment, 5000));
    assert.equal(await shop.order(1), `refunded ${FULL}`);
    const fetched = payment.intent('succeeded', { latest_charge: payment.charge() });
    assert.equal(await shop.refresh('payment', fetched, 200), 'stale', 'a read that began before the refund');
    assert.equal(await shop.refresh('payment', fetched), 'applied');
    assert.deepEqual([await shop.order(1), await shop.conflicts()], ['paid 0', []]);
  });

  scenario(`${shape}: a refund waits for its checkout at no cost, however long`, sql, async (shop) => {
    await shop.run("SELECT sphook_on_state('ship', 'payment', 'paid', handler => 'ship')");
    const [first, second] = [paymentObjects(1), paymentObjects(2)];
    await shop.send(refunded(first, 5000), event('charge.dispute.closed', second.dispute('lost'), { after: 300 }));
    assert.deepEqual(await shop.lines('SELECT * FROM sphook.jobs'), []);
    await shop.run("CALL sphook_prune(older_than => '0')");

    await shop.send(checkout(first), checkout(second));
    assert.deepEqual([await shop.order(1), ...(await shop.lines('SELECT status FROM orders WHERE id = 2'))], [`refunded ${FULL}`, 'charged_back']);
    assert.deepEqual([await shop.shipped(), await shop.conflicts()], [[], []]);
  });

  scenario(`${shape}: a late event leaves alone what staff have decided`, sql, async (shop) => {
    const payments = [1, 2, 3].map((n) => paymentObjects(n));
    await shop.send(...payments.flatMap((payment) => [checkout(payment), refunded(payment, payment === payments[0] ? 5000 : 1000)]));
    const key = (n) => (sql === ONE_SYNC ? n : `pi_${n}`);
    await shop.run(`
      SELECT sphook_resolve('payment', '${key(1)}', 'canceled', 'closed by staff');
      SELECT sphook_resolve('payment', '${key(2)}', 'pending', 'under review');
      UPDATE orders SET status = 'authorized' WHERE id = 3`);

    assert.equal(await shop.send(...payments.map((payment) => charged(payment))), 'stale stale stale');
    assert.deepEqual(await shop.lines('SELECT status, trim_scale(refunded) FROM orders WHERE id < 4 ORDER BY id'),
      [`canceled ${FULL}`, `pending ${PART}`, `authorized ${PART}`]);
    assert.deepEqual(await shop.conflicts(), []);
  });

  scenario(`${shape}: a sum that the application has edited stays until the sum changes`, sql, async (shop) => {
    const payment = paymentObjects(1);
    const refund = (id, status, after) => event('refund.updated', { ...payment.refund(status), id, amount: 1000 }, { after });
    await shop.send(checkout(payment), refund('re_a', 'pending', 100));
    await shop.run('UPDATE orders SET refunded = 7');
    assert.equal(await shop.send(charged(payment), refunded(payment, 1000, 100), refund('re_a', 'succeeded', 150)), 'stale stale stale');
    assert.equal(await shop.order(1), 'paid 7');

    assert.equal(await shop.send(refund('re_b', 'succeeded', 200)), 'applied');
    assert.equal(await shop.order(1), `paid ${2 * PART}`);
    await shop.send(refund('re_b', 'failed', 300));
    assert.equal(await shop.order(1), `paid ${PART}`, 'even to what it was before');

    await shop.run('UPDATE orders SET refunded = 7');
    await shop.refresh('payment', payment.intent('succeeded'));
    assert.equal(await shop.order(1), `paid ${PART}`, 'or it is read');
  });

  scenario(`${shape}: an order that was refunded and paid again is paid`, sql, async (shop) => {
    const events = (first, second) => [
      checkout(first, { payment_status: 'unpaid' }), event('charge.captured', first.charge(), { after: 10 }), refunded(first, 5000, 20), checkout(second, {}, 100),
    ];
    const ofOrder = (n) => events(paymentObjects(n, 'A'), paymentObjects(n, 'B'));
    assert.deepEqual(await endings(shop, ofOrder, 'status, right(payment_intent, 1)'), ['paid B']);
  });

  scenario(`${shape}: an order that is paid twice is a conflict, until one payment is refunded`, sql, async (shop) => {
    const [first, second] = [paymentObjects(1, 'A'), paymentObjects(1, 'B')];
    await shop.send(checkout(first), checkout(second, {}, 100));
    assert.deepEqual(await shop.conflicts(), ['1']);
    if (sql !== ONE_SYNC) return;

    await shop.send(refunded(second, 5000));
    assert.deepEqual(await shop.lines('SELECT status, payment_intent FROM orders WHERE id = 1'), ['paid pi_1A']);
    assert.deepEqual(await shop.conflicts(), []);
  });
}

scenario('each of two syncs of a payment writes only the sums that change', `${ONE_SYNC}
  CREATE TABLE sales (id text PRIMARY KEY, captured numeric, refunded numeric);
  SELECT sphook_sync('sales', 'stripe', 'sales', 'payment', state_column => NULL,
                     columns => '{"captured": "money.captured", "refunded": "money.refunded"}', options => '{"on_missing": "insert"}')`, async (shop) => {
  const payment = paymentObjects(1);
  await shop.send(checkout(payment));
  await shop.run('UPDATE sales SET captured = 45');
  await shop.send(refunded(payment, 1000));
  assert.deepEqual([await shop.order(1), await shop.lines('TABLE sales')], ['paid 10', ['pi_1 45 10.00']]);

  await shop.run("DELETE FROM sales; INSERT INTO sales VALUES ('pi_1')");
  await shop.send(refunded(payment, 2000, 300));
  assert.deepEqual(await shop.lines('TABLE sales'), ['pi_1 50.00 20.00'], 'or that the row lacks');
});

scenario('a row that is inserted again gets its sums, though their columns start at 0', `
  CREATE TABLE sales (id text PRIMARY KEY, captured numeric(12, 2) NOT NULL DEFAULT 0, refunded bigint NOT NULL DEFAULT 0);
  SELECT sphook_sync('sales', 'stripe', 'sales', 'payment', state_column => NULL,
                     columns => '{"captured": "money.captured", "refunded": "amount_refunded"}', options => '{"on_missing": "insert"}')`, async (shop) => {
  const payment = paymentObjects(1);
  await shop.send(checkout(payment));
  await shop.run("DELETE FROM sales; INSERT INTO sales VALUES ('pi_1')");
  await shop.send(refunded(payment, 1000));
  assert.deepEqual(await shop.lines('TABLE sales'), ['pi_1 50.00 1000']);
});

scenario('a row that gets a new primary key keeps its order of events', TWO_SYNCS, async (shop) => {
  const payment = paymentObjects(1);
  await shop.send(checkout(payment), refunded(payment, 40));
  await shop.run('UPDATE orders SET id = 20 WHERE id = 1');
  await shop.send(charged(payment), refunded(payment, 20, 100));
  assert.equal(await shop.order(20), 'paid 40');
});

const BY_METADATA = `
  CREATE TABLE orders (id bigint PRIMARY KEY, status text NOT NULL DEFAULT 'pending', refunded bigint);
  SELECT sphook_sync('payment', 'stripe', 'orders', 'payment', state_column => 'status', columns => '{"refunded": "amount_refunded"}',
                     filter => '{"data.object.metadata.site": "ours"}', options => '{"key": "metadata.order"}')`;
const succeeded = (n, site) => event('payment_intent.succeeded', paymentObjects(n).intent('succeeded', { metadata: { order: String(n), site } }));

scenario("refunds and disputes follow their payment's key and filter, whatever metadata they have", BY_METADATA, async (shop) => {
  const refund = (n, metadata) => refunded(paymentObjects(n), 5000, 200, { metadata });
  const dispute = (n) => event('charge.dispute.closed', { ...paymentObjects(n).dispute('lost'), metadata: {} }, { after: 300 });

  assert.deepEqual(await endings(shop, (n) => [succeeded(n, 'ours'), refund(n, { order: String(n), site: 'ours' })]), ['refunded 5000']);
  assert.deepEqual(await endings(shop, (n) => [succeeded(n, 'ours'), refund(n, {})]), ['refunded 5000']);
  assert.deepEqual(await endings(shop, (n) => [succeeded(n, 'ours'), dispute(n)]), ['charged_back']);
  assert.deepEqual(await endings(shop, (n) => [succeeded(n, 'theirs'), refund(n, {}), dispute(n)]), ['pending']);
  assert.deepEqual(await shop.lines('SELECT * FROM sphook.unused_events'), []);
});

scenario('a payment with many refunds counts one that comes late, and outlasts many that fail', ONE_SYNC, async (shop) => {
  const payment = paymentObjects(1);
  const refund = (n, status) => event('refund.updated', { ...payment.refund(status), id: `re_${n}`, amount: 100 }, { after: 100 + n });
  const refunds = (first, status) => Array.from({ length: 20 }, (_, i) => refund(first + i, status));
  await shop.send(checkout(payment), charged(payment), ...refunds(1, 'succeeded'));
  assert.equal(await shop.send(refund(0, 'succeeded')), 'applied');
  assert.equal(await shop.order(1), 'paid 21');

  await shop.send(...refunds(21, 'failed'), refund(50, 'succeeded'));
  assert.equal(await shop.order(1), 'paid 22');
});

scenario('a running total loses every refund that fails after it, however many and in whatever order', ONE_SYNC, async (shop) => {
  for (const [n, totalComesFirst] of [[1, true], [2, false]]) {
    const payment = paymentObjects(n);
    const failures = Array.from({ length: 40 }, (_, i) => event('refund.failed', { ...payment.refund('failed'), id: `re_${i}`, amount: 100 }, { after: 300 + i }));
    await shop.send(checkout(payment), ...(totalComesFirst ? [refunded(payment, 5000), ...failures] : [...failures, refunded(payment, 5000)]));
    assert.equal(await shop.order(n), 'paid 10');
    await shop.send(event('refund.updated', { ...payment.refund('failed'), id: 're_0', amount: 100 }, { after: 400 }));
    assert.equal(await shop.order(n), 'paid 10');
    await shop.send(refunded(payment, 1500, 500));
    assert.equal(await shop.order(n), 'paid 15');
  }
});

scenario('a record does not grow with its failed refunds, and a late total loses just those that it included', ONE_SYNC, async (shop) => {
  const payment = paymentObjects(1);
  const failures = (first) => Array.from({ length: 50 }, (_, i) => first + i).map((n) =>
    event('refund.failed', { ...payment.refund('failed'), id: `re_${n}`, amount: 100, created: SECOND + 10 * n }, { after: 10 * n + 25 }));
  const size = () => shop.db.value('SELECT length(content::text) FROM sphook.record_store');
  await shop.send(checkout(payment), ...failures(100));
  const before = await size();
  await shop.send(...failures(150));
  assert.ok(await size() < before + 50);

  // Three refunds had been made by then, and had yet to fail.
  await shop.send(refunded(payment, 1000, 1201));
  assert.equal(await shop.order(1), 'paid 7');
});

scenario('a charge keeps its running total behind many attempts that were reported later', ONE_SYNC, async (shop) => {
  const payment = paymentObjects(1);
  const attempts = Array.from({ length: 20 }, (_, i) => event('charge.failed', payment.charge({ id: `ch_failed_${i}`, status: 'failed' }), { after: 300 + i }));
  await shop.send(checkout(payment), refunded(payment, 1000), ...attempts);
  assert.equal(await shop.order(1), 'paid 10');
});

scenario('a guard keeps a row from going back, and a conflict says so', `${ONE_SYNC} SELECT sphook_guard('orders', 'status', 'common-payment')`, async (shop) => {
  const payment = paymentObjects(1);
  await shop.send(checkout(payment), refunded(payment, 5000));
  assert.equal(await shop.send(event('refund.failed', payment.refund('failed'), { after: 900 })), 'conflict');
  assert.deepEqual([await shop.order(1), await shop.conflicts()], ['refunded 0', ['1']]);
});
