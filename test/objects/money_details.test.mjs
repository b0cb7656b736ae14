// What single providers do beyond the stories that all of them share, in every order of arrival.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { after, describe, test } from 'node:test';
import { startCluster } from '../support/cluster.mjs';
import { deliver, permutations } from '../support/flows.mjs';
import { addSource, adyenBody, adyenItem } from '../support/providers.mjs';

const cluster = await startCluster();
after(() => cluster.remove());
const db = await cluster.createDatabase();
await db.query(`
  CREATE TABLE payments (id text PRIMARY KEY, state text, captured numeric, refunded numeric, disputed numeric);
  CREATE TABLE movements (id text PRIMARY KEY, state text, kind text, amount numeric)`);

const START = 1_750_000_000;
const iso = (second) => new Date((START + second) * 1000).toISOString();
const read = (second, object) => ({ asOf: iso(second), object });
let runs = 0;

/**
 * Returns a function that tests a story. Its steps are events and reads, in which "#" stands for the number of the run.
 * The row "o#" must end as `row`, and the ledger as `ledger`, and no other row may have a state.
 */
async function provider(scheme, key, sign = (event) => event) {
  const { name, secret } = await addSource(db, scheme);
  const sums = { captured: 'money.captured', refunded: 'money.refunded', disputed: 'money.disputed' };
  await db.query("SELECT sphook_sync($1, $1, 'payments', 'payment', columns => $2, options => $3)", [name, sums, { key, on_missing: 'insert' }]);
  await db.query("SELECT sphook_sync($1 || '-ledger', $1, 'movements', 'movement', columns => $2, options => $3)",
    [name, { kind: 'kind', amount: 'money.amount' }, { on_missing: 'insert' }]);
  const refresh = ({ object, asOf }) => db.query(
    "SELECT sphook_refresh($1 || suffix, $2, $3) FROM unnest(ARRAY['', '-ledger']) suffix", [name, JSON.stringify([object]), asOf]);

  const send = (run, ...steps) => deliver(db, name,
    JSON.parse(JSON.stringify(steps).replaceAll('#', run)).map((step) => sign({ ...step, id: randomUUID() }, secret)));

  const story = (title, row, ledger, ...steps) => test(title, async () => {
    for (const order of permutations(steps)) {
      const run = `-${++runs}`;
      for (const step of JSON.parse(JSON.stringify(order).replaceAll('#', run))) {
        await (step.asOf ? refresh(step) : send(run, step));
      }
      assert.deepEqual(await db.row(
        `SELECT (SELECT string_agg(concat_ws(' ', id, state, trim_scale(captured), trim_scale(refunded), trim_scale(disputed)), ', ')
                 FROM payments WHERE id LIKE $1 AND state IS NOT NULL) AS row,
                (SELECT coalesce(string_agg(concat_ws(' ', kind, state, trim_scale(amount)), ', ' ORDER BY kind, amount), '')
                 FROM movements WHERE id LIKE $1) AS ledger,
                (SELECT string_agg(reason, ', ') FROM sphook.conflicts WHERE key LIKE $1) AS conflicts`, [`%${run}`]),
      { row: `o${run} ${row}`, ledger, conflicts: null });
    }
  });
  return { name, story, send, refresh };
}

describe('Adyen', async () => {
  const { name, story, send } = await provider('adyen', 'merchantReference', (item, secret) => JSON.parse(adyenBody(adyenItem(secret, item))));
  const amount = { value: 10000, currency: 'EUR' };
  const authorised = { eventCode: 'AUTHORISATION', pspReference: 'P#', merchantReference: 'o#', amount };
  const item = (eventCode, pspReference, merchantReference = 'o#') => ({ eventCode, pspReference, originalReference: 'P#', merchantReference, amount });

  story('a capture and a refund with references of their own', 'refunded 100 100 0', 'capture succeeded 100, refund succeeded 100',
    authorised, item('CAPTURE', 'C#', 'parcel#'), item('REFUND', 'R#', 'return#'));
  story('a cancellation with a reference of its own', 'canceled 0 0 0', '', authorised, item('CANCELLATION', 'X#', 'request#'));
  story('a cancellation with no reference', 'canceled 0 0 0', '', authorised, item('TECHNICAL_CANCEL', 'X#', ''));
  story('a chargeback whose authorisation was missed', 'charged_back 0 0 100', 'dispute succeeded 100', item('CHARGEBACK', 'D#'));
  story('a pre-arbitration that is withdrawn, and opened again', 'charged_back 100 0 100', 'capture succeeded 100, dispute succeeded 100',
    item('CAPTURE', 'C#'), item('PREARBITRATION_ISSUER_WITHDRAWN', 'D#'), item('PREARBITRATION_LOST', 'D#'));

  for (const [code, state] of Object.entries({
    CAPTURE: 'paid', CAPTURE_FAILED: 'authorized', REFUND: 'authorized', CANCELLATION: 'canceled', TECHNICAL_CANCEL: 'canceled', CANCEL_OR_REFUND: 'canceled',
  })) {
    test(`a ${code} that bears another order's number waits for its authorisation`, async () => {
      const [other, own] = [`other-${code}`, `o-${code}`];
      await db.query("INSERT INTO payments VALUES ($1, 'pending')", [other]);
      await db.query("SELECT sphook_on_state('ship', $1, 'paid'), sphook_on_change('audit', $1)", [name]);
      await send(`-${code}`, item(code, 'M#', 'other#'), authorised);
      const jobs = await db.rows('SELECT subscription, key FROM sphook.jobs WHERE key = ANY ($1) ORDER BY 1', [[other, own]]);
      assert.deepEqual(jobs, (state === 'paid' ? ['audit', 'ship'] : ['audit']).map((subscription) => ({ subscription, key: own })));
      assert.deepEqual(await db.value('SELECT jsonb_object_agg(id, state) FROM payments WHERE id = ANY ($1)', [[other, own]]), { [other]: 'pending', [own]: state });
    });
  }
});

describe('Stripe', async () => {
  const { story } = await provider('stripe', 'metadata.order');
  const event = (type, second, object) => ({ type, created: START + second, data: { object } });
  const shared = { amount: 10000, currency: 'eur', metadata: { order: 'o#' } };
  const intent = (members) => ({ id: 'pi#', object: 'payment_intent', status: 'succeeded', latest_charge: 'ch#', ...shared, ...members });
  const charge = (members) => ({ id: 'ch#', object: 'charge', payment_intent: 'pi#', status: 'succeeded', ...shared, ...members });
  const refund = (members) => ({ id: 're#', object: 'refund', payment_intent: 'pi#', status: 'succeeded', amount: 500, currency: 'eur', ...members });

  story('a read between two captures', 'paid 30 10 0', 'capture succeeded 30', read(0, intent({
    status: 'requires_capture', amount_received: 3000, latest_charge: charge({ amount_captured: 3000, amount_refunded: 1000 }),
  })));
  story('reads in which the intent is expanded', 'paid 100 5 0', 'capture succeeded 100, refund succeeded 5',
    read(0, charge({ payment_intent: intent() })), read(0, refund({ payment_intent: intent() })));
  story('a refund that fails within a second', 'paid 100 0 0', 'capture succeeded 100, refund failed 100',
    event('charge.refunded', 9, charge({ amount_refunded: 10000, refunded: true })),
    event('refund.failed', 9, refund({ amount: 10000, status: 'failed', created: START + 9 })));
});

describe('PayPal', async () => {
  const { name, story, send, refresh } = await provider('paypal', 'invoice_id');
  const event = (event_type, second, resource) => ({ event_type, create_time: iso(second), resource });
  const usd = (value) => ({ value, currency_code: 'USD' });
  const capture = (id, value, status) => ({ id, status, amount: usd(value), invoice_id: 'o#', supplementary_data: { related_ids: { order_id: 'O#' } } });
  const captured = event('PAYMENT.CAPTURE.COMPLETED', 0, capture('C#', '100.00', 'COMPLETED'));
  const refund = (value, id = 'R#', of = 'C#', status = 'COMPLETED') => ({
    id, status, amount: usd(value), invoice_id: 'credit#',
    links: [{ rel: 'self', href: `/v2/payments/refunds/${id}` }, { rel: 'up', href: `/v2/payments/captures/${of}` }],
  });
  const refunded = (...members) => event('PAYMENT.CAPTURE.REFUNDED', 100, refund(...members));
  const dispute = (second, dispute_life_cycle_stage, dispute_outcome) => event('CUSTOMER.DISPUTE.UPDATED', second, {
    dispute_id: 'D#', dispute_amount: usd('100.00'), dispute_life_cycle_stage, status: dispute_outcome ? 'RESOLVED' : 'UNDER_REVIEW',
    dispute_outcome, disputed_transactions: [{ seller_transaction_id: 'C#' }],
  });

  story('a refund with a negative amount', 'paid 100 10 0', 'capture succeeded 100, refund succeeded 10',
    captured, event('PAYMENT.CAPTURE.REFUNDED', 100, refund('-10.00')));
  story('a read of a refund that has no breakdown', 'paid 100 30 0', 'capture succeeded 100, refund succeeded 30', captured, read(100, refund('30.00')));
  story('reads of two captures that were refunded', 'refunded 100 100 0', 'capture succeeded 40, capture succeeded 60',
    read(0, capture('C#', '60.00', 'REFUNDED')), read(0, capture('E#', '40.00', 'REFUNDED')));
  const [returned, kept] = [read(900, capture('C#', '60.00', 'REFUNDED')), event('PAYMENT.CAPTURE.COMPLETED', 0, capture('E#', '40.00', 'COMPLETED'))];
  story("a capture that is read as refunded, one of its refunds, and another capture's", 'paid 100 70 0',
    'capture succeeded 40, capture succeeded 60, refund succeeded 10, refund succeeded 25',
    returned, kept, refunded('25.00'), refunded('10.00', 'S#', 'E#'));
  story("a capture that is read as refunded, and a later failure of another capture's refund", 'paid 100 60 0',
    'capture succeeded 40, capture succeeded 60, refund failed 10',
    returned, kept, event('PAYMENT.REFUND.FAILED', 2000, refund('10.00', 'S#', 'E#', 'FAILED')));

  test("a capture that is read as refunded adds to another's refunds, however many each has", async () => {
    const refunds = Array.from({ length: 40 }, (_, i) => refunded('1.00', `R${i}#`, i % 2 ? 'C#' : 'E#'));
    for (const before of [0, 30, 40]) {
      const run = `-after-${before}`;
      await send(run, kept, ...refunds.slice(0, before));
      await refresh(JSON.parse(JSON.stringify(returned).replaceAll('#', run)));
      await send(run, ...refunds.slice(before));
      assert.equal(await db.value('SELECT refunded FROM payments WHERE id = $1', [`o${run}`]), '80.00');
    }
  });

  story('a dispute that is lost in part', 'charged_back 100 0 20', 'capture succeeded 100, dispute succeeded 20',
    captured, dispute(100, 'CHARGEBACK'), dispute(900, 'CHARGEBACK', { outcome_code: 'RESOLVED_BUYER_FAVOUR', amount_refunded: usd('20.00') }));
  story('an appeal', 'disputed 100 0 100', 'capture succeeded 100, dispute pending 100',
    captured, dispute(100, 'CHARGEBACK', { outcome_code: 'RESOLVED_SELLER_FAVOUR' }), dispute(900, 'PRE_ARBITRATION'));

  test("a reconciliation takes a capture's statuses", async () => {
    const states = { COMPLETED: 'paid', PARTIALLY_REFUNDED: 'paid', REFUNDED: 'refunded', DECLINED: 'failed' };
    await db.query("INSERT INTO payments SELECT unnest($1::text[]), 'pending'", [Object.keys(states)]);
    await db.query('SELECT sphook_reconcile($1, $2, apply => true)', [name, JSON.stringify(Object.keys(states).map((key) => ({ key, state: key })))]);
    assert.deepEqual(await db.value('SELECT jsonb_object_agg(id, state) FROM payments WHERE id = ANY ($1)', [Object.keys(states)]), states);
  });

  test('an order or an authorization is not taken for a capture', async () => {
    for (const members of [{ purchase_units: [] }, { expiration_time: iso(0) }]) {
      await assert.rejects(refresh(read(0, { id: 'O', status: 'COMPLETED', ...members })), /is not of the kind/);
    }
  });
});

describe('Razorpay', async () => {
  const { story } = await provider('razorpay', 'notes.order');
  const payment = { entity: { id: 'pay#', entity: 'payment', status: 'captured', amount: 10000, currency: 'INR', notes: { order: 'o#' } } };
  const dispute = { entity: { id: 'disp#', payment_id: 'pay#', status: 'lost', amount: 10000, amount_deducted: 2000, currency: 'INR' } };

  story('a dispute that is lost in part', 'charged_back 100 0 20', 'capture succeeded 100, dispute succeeded 20',
    { event: 'payment.captured', created_at: START, payload: { payment } },
    { event: 'payment.dispute.lost', created_at: START + 900, payload: { payment, dispute } });
  story('a dispute of a payment whose own events were missed', 'charged_back 0 0 20', 'dispute succeeded 20',
    { event: 'payment.dispute.lost', created_at: START + 900, payload: { payment, dispute } });

  const refund = (event, second, status) => ({ event, created_at: START + second, payload: {
    payment: { entity: { ...payment.entity, status: 'refunded', amount_refunded: 10000 } },
    refund: { entity: { id: 'rfnd#', payment_id: 'pay#', status, amount: 10000, currency: 'INR', created_at: START } },
  } });
  story('a failed refund that its payment still counts', 'paid 100 0 0', 'capture succeeded 100, refund failed 100',
    refund('refund.created', 0, 'pending'), refund('refund.failed', 900, 'failed'));
});

describe('Mollie', async () => {
  const { story } = await provider('mollie', 'metadata.order');
  const eur = (value) => ({ value, currency: 'EUR' });
  const payment = (members) => read(0, { id: 'tr#', amount: eur('100.00'), metadata: { order: 'o#' }, ...members });

  story('a read before any capture', 'authorized 0 0 0', '', payment({ status: 'authorized', amountCaptured: eur('0.00') }));
  story('a read between two captures', 'paid 30 0 0', '', payment({ status: 'authorized', amountCaptured: eur('30.00') }));
  story('a chargeback that is reversed after a read', 'dispute_won 100 0 0', 'capture succeeded 100, dispute failed 100',
    payment({ status: 'paid', amountChargedBack: eur('100.00') }),
    { type: 'chargeback.reversed', createdAt: iso(900), _embedded: { entity: { id: 'chb#', paymentId: 'tr#', amount: eur('100.00'), reversedAt: iso(900) } } });
});

describe('Lemon Squeezy', async () => {
  const { story } = await provider('lemonsqueezy', 'attributes.user_name');
  const object = (type, second, members) => ({ type, id: '1#', attributes: { user_name: 'o#', total: 10000, currency: 'USD', updated_at: iso(second), ...members } });
  const event = (event_name, data) => ({ meta: { event_name }, data });
  const invoice = (name, second, status) => event(name, object('subscription-invoices', second, { status, billing_reason: 'renewal' }));

  story('a renewal that fails', 'failed 0 0 0', '', invoice('subscription_payment_failed', 0, 'pending'));
  story('a renewal that recovers', 'paid 100 0 0', 'capture succeeded 100',
    invoice('subscription_payment_failed', 0, 'pending'), invoice('subscription_payment_recovered', 900, 'paid'));
  story('an order that proves fraudulent', 'canceled 0 0 0', 'capture succeeded 100',
    event('order_created', object('orders', 0, { status: 'paid' })), read(900, object('orders', 900, { status: 'fraudulent' })));
});

for (const [encoding, name] of [['UTF8', 'a\u0000b'], ['UTF8', '\ud83d'], ['LATIN1', '花']]) {
  test(`a buyer's name of ${JSON.stringify(name)} in ${encoding} stops only a SQL/JSON path that matches it`, async () => {
    const other = await cluster.createDatabase(undefined, { encoding });
    const source = (await addSource(other, 'stripe')).name;
    await other.query('CREATE TABLE payments (id text PRIMARY KEY, state text, note text)');
    await other.query("SELECT sphook_sync($1, $1, 'payments', 'payment', columns => $2, options => $3)",
      [source, { note: { from: 'metadata', jsonpath: '$.note' } }, { on_missing: 'insert' }]);
    const refunded = (id, note) => Buffer.from(JSON.stringify({ id, type: 'charge.refunded', created: START, data: { object: {
      id, payment_intent: id, amount: 500, amount_refunded: 500, refunded: true, metadata: { name, note },
    } } }));
    const transition = (body) => other.value('SELECT transition FROM sphook_receive($1, sphook_sign_request($1, $2::bytea), $2::bytea)', [source, body]);

    assert.deepEqual([await transition(refunded('a', 'é "\\u"')), await transition(refunded('b', name))], ['applied', 'deferred']);
    assert.deepEqual(await other.rows('SELECT * FROM payments'), [{ id: 'a', state: 'refunded', note: 'é "\\u"' }]);
  });
}
