// What records cost: a further event for a row or a payment that already has many, events that wait for a row, and storage.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { event, paymentObjects, SECOND, subscription } from '../test/support/stripe.mjs';
import { alternate, benchCluster, chosen, figure, heading, ratio, scaled, seconds, serverCpu } from './support.mjs';

const [FEW, MANY] = [10, 1000];
const FURTHER = scaled(500);
const HELD = scaled(30_000);
const STORED = scaled(10_000);
const IDLE_SECONDS = 10;

const cluster = await benchCluster({ preload: true, settings: { fsync: 'off', jit: 'off', autovacuum: 'off', 'sphook.retention': 0 } });
const range = (count, make) => Array.from({ length: count }, (_, i) => make(i));

async function newShop(name) {
  const db = await cluster.createDatabase(name);
  await db.psql(`
    CREATE TABLE orders (id bigint PRIMARY KEY, status text NOT NULL DEFAULT 'pending', paid numeric, refunded numeric);
    CREATE TABLE accounts (id bigint PRIMARY KEY, access text, price text);
    SELECT sphook_add_source('stripe', 'whsec_example', 'stripe');
    SELECT sphook_sync('orders', 'stripe', 'orders', 'payment', state_column => 'status',
                       columns => '{"paid": "money.captured", "refunded": "money.refunded"}', options => '{"key": "client_reference_id"}');
    SELECT sphook_sync('access', 'stripe', 'accounts', 'common-subscription', state_column => 'access',
                       columns => '{"price": "price"}', options => '{"key": "metadata.account_id"}');
    INSERT INTO orders (id) SELECT generate_series(0, ${STORED}); INSERT INTO accounts (id) SELECT generate_series(0, ${STORED});

    CREATE UNLOGGED TABLE requests (position serial, headers jsonb, body text);
    CREATE PROCEDURE receive_requests(INOUT deferred int = 0) LANGUAGE plpgsql AS $$
    DECLARE
        request requests;
    BEGIN
        FOR request IN SELECT * FROM requests ORDER BY position LOOP
            deferred := deferred + (SELECT (transition = 'deferred')::int FROM sphook_receive('stripe', request.headers, request.body));
            COMMIT;
        END LOOP;
    END $$`);
  return db;
}

/** Receives each event in a transaction of its own, and returns the microseconds that one took. */
async function receive(db, events, { deferred = 0 } = {}) {
  await db.query('TRUNCATE requests');
  await db.query("INSERT INTO requests (headers, body) SELECT sphook_sign_request('stripe', body), body FROM unnest($1::text[]) body",
    [events.map((one) => JSON.stringify(one))]);
  return (1e6 * (await seconds(async () => assert.equal(await db.value('CALL receive_requests()'), deferred)))) / events.length;
}

const checkout = (n, attempt, members) => event('checkout.session.completed', paymentObjects(n, attempt).session({ currency: 'usd', ...members }));
const planChange = (account, n, after) => event('customer.subscription.updated',
  subscription(`${account}_${n}`, 'active', { price: `price_${after}`, created: SECOND + n, metadata: { account_id: String(account) } }), { after });

// For a row whose id is its size: the event that makes its nth member, a further event for that member, and a check of the row.
const CROWDS = {
  'subscriptions on a row': {
    first: (size, n) => planChange(size, n, 0),
    further: (size, n, after) => planChange(size, n, after),
    check: (size, after) => `SELECT price = 'price_${after}' FROM accounts WHERE id = ${size}`,
  },
  'payments on a row': {
    first: (size, n) => checkout(size, `_${n}`),
    further: (size, n, after) => event('charge.refunded', paymentObjects(size, `_${n}`).charge({ amount_refunded: 1 + (after % 4999) }), { after }),
    check: (size) => `SELECT paid = 50 * ${size} AND refunded > 0 FROM orders WHERE id = ${size}`,
  },
  'refunds on a payment': {
    before: (size) => [checkout(size + 1)],
    first: (size, n) => CROWDS['refunds on a payment'].further(size, n, 0),
    further: (size, n, after) => event('refund.updated', { ...paymentObjects(size + 1).refund('succeeded'), id: `re_${size}_${n}`, amount: 1 }, { after }),
    check: (size) => `SELECT refunded = ${size} / 100.0 FROM orders WHERE id = ${size + 1}`,
  },
  'failed refunds on a payment': {
    before: (size) => [checkout(size + 2), event('charge.refunded', paymentObjects(size + 2).charge({ amount_refunded: size + 1 }))],
    first: (size, n) => CROWDS['failed refunds on a payment'].further(size, n, 0),
    further: (size, n, after) => event('refund.failed', { ...paymentObjects(size + 2).refund('failed'), id: `re_${size}_${n}`, amount: 1 }, { after: after + 1 }),
    check: (size) => `SELECT refunded = 0.01 FROM orders WHERE id = ${size + 2}`,
  },
};

if (chosen('PARTS', 'crowds')) {
  heading(`A further event, with ${MANY} against ${FEW}`);
  const db = await newShop('crowds');
  for (const [name, { before, first, further, check }] of Object.entries(CROWDS)) {
    for (const size of [FEW, MANY]) await receive(db, [...(before?.(size) ?? []), ...range(size, (n) => first(size, n))]);

    // The events go round the members, and end with the newest.
    const cost = (size) => async (round) => {
      await db.query('VACUUM');
      const member = (i) => size - 1 - ((FURTHER - 1 - i) % size);
      const microseconds = await receive(db, range(FURTHER, (i) => further(size, member(i), round * FURTHER + i + 1)));
      assert.ok(await db.value(check(size, (round + 1) * FURTHER)), name);
      return microseconds;
    };
    const { few, many } = await alternate({ few: cost(FEW), many: cost(MANY) }, 3);
    ratio(name, many, few, { unit: ' µs', atMost: 3 });
  }
}

if (chosen('PARTS', 'storage')) {
  heading(`Bytes stored, with indexes and no dead rows, for ${STORED} rows`);
  for (const [name, eventsOf] of Object.entries({
    payment: (n) => [checkout(n), event('charge.succeeded', paymentObjects(n).charge()), event('payment_intent.succeeded', paymentObjects(n).intent('succeeded'))],
    subscription: (n) => range(3, (after) => planChange(n, 0, after)),
  })) {
    const db = await newShop(name);
    const events = range(STORED, eventsOf).flat();
    const size = () => db.row(`
      SELECT sum(bytes) FILTER (WHERE is_record)::float AS records, sum(bytes) FILTER (WHERE NOT is_record)::float AS events
      FROM pg_class, pg_total_relation_size(oid) bytes, CAST(relname IN ('record_store', 'row_store') AS boolean) is_record
      WHERE relnamespace = 'sphook'::regnamespace AND relkind = 'r'`);
    const empty = await size();
    await receive(db, events);
    await db.query('VACUUM FULL');
    const full = await size();
    assert.equal(await db.value('SELECT count(*)::int FROM sphook.records'), STORED);

    const body = events.reduce((bytes, one) => bytes + JSON.stringify(one).length, 0) / events.length;
    figure(`an event of a ${name}, whose body is ${Math.round(body)} B`, (full.events - empty.events) / events.length, { unit: ' B' });
    figure(`the record of a ${name}, with its row's`, (full.records - empty.records) / STORED, { unit: ' B' });
  }
}

if (chosen('PARTS', 'idle')) {
  heading(`An idle server with ${HELD} held events, for ${IDLE_SECONDS} s`);
  const db = await newShop('idle');
  await db.psql(`
    SELECT sphook_drop_track('orders');
    ALTER TABLE orders ADD payment_intent text UNIQUE;
    SELECT sphook_sync('payments', 'stripe', 'orders', 'payment', 'payment_intent', 'status', options => '{"on_missing": "hold"}')`);
  await receive(db, range(HELD, (n) => event('charge.succeeded', paymentObjects(n).charge())), { deferred: HELD });
  await cluster.reload({ 'sphook.databases': 'idle' });
  await sleep(2000);
  assert.ok(await db.value("SELECT count(*) > 0 FROM pg_stat_activity WHERE backend_type = 'sphook jobs worker'"));

  const written = () => db.row("SELECT (pg_current_wal_insert_lsn() - '0/0')::float AS wal, pg_snapshot_xmax(pg_current_snapshot())::text::float AS xid");
  const [start, cpu] = [await written(), serverCpu(cluster)];
  await sleep(1000 * IDLE_SECONDS);
  const [used, end] = [serverCpu(cluster) - cpu, await written()];
  figure('transactions that wrote', end.xid - start.xid, { atMost: 1 });
  figure('WAL', end.wal - start.wal, { unit: ' B', atMost: 10_000 });
  figure('CPU time', 1000 * used, { unit: ' ms', atMost: 100 });
}

await cluster.remove();
