// Every provider's payments and movements add up to the same money, in whatever order their events arrive.
import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { startCluster } from '../support/cluster.mjs';
import { deliver, everyOrder, permutations } from '../support/flows.mjs';
import { PROVIDERS, canTell, play } from '../support/payment_stories.mjs';
import { addSource } from '../support/providers.mjs';
import { seededRandom } from '../support/random.mjs';

const cluster = await startCluster();
after(() => cluster.remove());
const db = await cluster.createDatabase();
await db.query(`
  CREATE TABLE payments (id text PRIMARY KEY, state text, total numeric, captured numeric, refunded numeric, disputed numeric, currency text);
  CREATE TABLE movements (id text PRIMARY KEY, state text, payment text, kind text, amount numeric, currency text);
  CREATE INDEX ON movements (payment);
  CREATE VIEW payment_rows AS
    SELECT id, concat_ws(' ', state, trim_scale(total), trim_scale(captured), trim_scale(refunded), trim_scale(disputed), currency) AS row
    FROM payments`);

const COLUMNS = {
  payment: Object.fromEntries(['total', 'captured', 'refunded', 'disputed', 'currency'].map((name) => [name, `money.${name}`])),
  movement: { payment: 'payment', kind: 'kind', amount: 'money.amount', currency: 'money.currency' },
};

/** A new source, with a sync named "SOURCE OBJECT" for each of the objects. */
async function synced(scheme, ...objects) {
  const source = { scheme, ...(await addSource(db, scheme)) };
  for (const object of objects) {
    await db.query('SELECT sphook_sync($1, $2, $3, $4, columns => $5, options => $6)',
      [`${source.name}-${object}`, source.name, `${object}s`, object, COLUMNS[object], { on_missing: 'insert' }]);
  }
  return source;
}

const rowOf = (id) => db.value('SELECT row FROM payment_rows WHERE id = $1', [id]);

// The right rows are written out, so that the model in payment_stories.mjs is checked too.
const STORIES = [
  ['two captures', [['authorize', 10000], ['capture', 'c1', 6000], ['capture', 'c2', 4000]], 'paid 100 100 0 0 EUR'],
  ['a partial capture that is refunded', [['authorize', 10000], ['capture', 'c1', 3000], ['refund', 'r1', 3000]], 'refunded 100 30 30 0 EUR'],
  ['two partial refunds that add up to the whole', [['pay', 10000], ['refund', 'r1', 2550], ['refund', 'r2', 7450]], 'refunded 100 100 100 0 EUR'],
  ['a full refund that fails', [['pay', 10000], ['refund', 'r1', 10000], ['failed', 'r1']], 'paid 100 100 0 0 EUR'],
  ['two disputes of one amount', [['pay', 10000], ['dispute', 'd1', 3000], ['dispute', 'd2', 3000], ['lost', 'd1'], ['won', 'd2']], 'charged_back 100 100 0 30 EUR'],
  ['a dispute that is won', [['pay', 10000], ['dispute', 'd1', 10000], ['won', 'd1']], 'dispute_won 100 100 0 0 EUR'],
];

const random = seededRandom(1, 0);
const upTo = (most) => 1 + random.below(most);

function randomStory(scheme) {
  const story = random() < 0.5 && canTell(scheme, [['authorize']])
    ? [['authorize', 10000], ['capture', 'c1', 6000], ['capture', 'c2', upTo(4000)]]
    : [['pay', 6000 + upTo(4000)]];
  const outcomes = [];
  for (let i = upTo(5); i > 0; i--) {
    const [action, ...endings] = random() < 0.6 ? ['refund', 'failed'] : ['dispute', 'won', 'lost'];
    story.push([action, `${action}${i}`, upTo(1200)]);
    if (random() < 0.5) outcomes.push([random.pick(endings), `${action}${i}`]);
    if (random() < 0.5) story.push(...outcomes.splice(0));
  }
  const steps = [...story, ...outcomes].filter((step) => canTell(scheme, [step]));
  return steps.filter(([action, name]) => !['won', 'lost'].includes(action) || steps.some((step) => step[0] === 'dispute' && step[1] === name));
}

// A refund or a dispute of PayPal's names its capture, whose movement names the payment.
// The money of a dispute that is still open counts as disputed.
const UNBALANCED = `
  SELECT p.*, m.* FROM payments p, LATERAL (
    SELECT coalesce(sum(amount) FILTER (WHERE kind = 'capture' AND state = 'succeeded'), 0) AS of_captures,
           coalesce(sum(amount) FILTER (WHERE kind = 'refund' AND state = 'succeeded'), 0) AS of_refunds,
           coalesce(sum(amount) FILTER (WHERE kind = 'dispute' AND state <> 'failed'), 0) AS of_disputes,
           bool_and(currency = p.currency) AS same_currency
    FROM movements WHERE payment = ANY (p.id || ARRAY(SELECT id FROM movements WHERE payment = p.id))) m
  WHERE p.id = ANY ($1) AND (captured, refunded, disputed, true) IS DISTINCT FROM (of_captures, of_refunds, of_disputes, same_currency)`;

for (const scheme of Object.keys(PROVIDERS)) {
  describe(scheme, async () => {
    const source = await synced(scheme, 'payment');
    const rows = { source: source.name, select: 'SELECT row FROM payment_rows WHERE id = ANY ($1::text[])' };

    for (const [title, story, row] of STORIES.filter(([, steps]) => canTell(scheme, steps))) {
      test(title, async () => {
        assert.equal(play(source, 0, story).row, row);
        assert.deepEqual(await everyOrder(db, rows, (n) => play(source, n, story).events), [{ row }]);
      });
    }

    if (scheme !== 'lemonsqueezy') {
      for (const [currency, row] of [[['JPY', 0], 'paid 12340 12340 1230 0 JPY'], [['KWD', 3], 'paid 12.34 12.34 1.23 0 KWD']]) {
        test(`amounts in ${currency[0]}`, async () => {
          const events = (n) => play(source, n, [['pay', 12340], ['refund', 'r1', 1230]], currency).events;
          assert.deepEqual(await everyOrder(db, rows, events), [{ row }]);
        });
      }
    }

    const stories = Array.from({ length: 25 }, () => randomStory(scheme));

    /** Plays every story at a new source, gives them to `apply`, and checks the payments and their movements. */
    async function check(label, apply) {
      const ledger = await synced(scheme, 'payment', 'movement');
      const ids = stories.map((_, i) => `${scheme}-${label}-${i}`);
      const played = stories.map((story, i) => play(ledger, ids[i], story));
      await apply(ledger, played);
      const withoutTotal = (row) => row.replace(/ \S+/, '');
      for (const [i, { row }] of played.entries()) {
        // PayPal's captures do not say how much was authorized.
        const shown = scheme === 'paypal' && label === 'read' ? withoutTotal : String;
        assert.equal(shown(await rowOf(ids[i])), shown(row), JSON.stringify(stories[i]));
      }
      assert.deepEqual(await db.rows(UNBALANCED, [ids]), []);
      assert.deepEqual(await db.rows('SELECT * FROM sphook.conflicts LIMIT 3'), []);
    }

    const send = (ledger, played) => deliver(db, ledger.name, random.shuffled(played.flatMap(({ events }) => events)));
    const refresh = (ledger, played) => db.query(
      "SELECT sphook_refresh($1 || '-' || object, $2, now()) FROM unnest('{payment, movement}'::text[]) object",
      [ledger.name, JSON.stringify(random.shuffled(played.flatMap(({ reads }) => reads)))]);

    test('the movements add up to the payments', () => check('events', send));
    if (PROVIDERS[scheme].reads) {
      test('a read gives the same money as the events', () => check('read', refresh));
      test('a read and the events together count nothing twice', () => check('both', async (ledger, played) => {
        await send(ledger, played.slice(0, 12));
        await refresh(ledger, played);
        await send(ledger, played.slice(12));
      }));
    }
  });
}

describe("each provider's own exponents", () => {
  for (const [scheme, currency, amount] of [
    ['stripe', 'ISK', 5], ['stripe', 'UGX', 5], ['stripe', 'MGA', 500], ['adyen', 'ISK', 5], ['adyen', 'CLP', 5], ['adyen', 'IDR', 500],
    ['adyen', 'CVE', 500], ['paddle', 'CLP', 500], ['paddle', 'HUF', 5], ['square', 'ISK', 500],
  ]) {
    test(`500 units of ${currency} at ${scheme} are ${amount}`, async () => {
      const source = await synced(scheme, 'payment');
      await deliver(db, source.name, play(source, source.name, [['pay', 500]], [currency, 0]).events);
      assert.equal(await rowOf(source.name), `paid ${amount} ${amount} 0 0 ${currency}`);
    });
  }

  for (const [scheme, currency] of [['stripe', 'XYZ'], ['adyen', 'XYZ'], ['lemonsqueezy', 'JPY']]) {
    test(`${currency} at ${scheme} defers the event, and says why`, async () => {
      const source = await synced(scheme, 'payment');
      assert.deepEqual(await deliver(db, source.name, play(source, source.name, [['pay', 500]], [currency, 0]).events), ['deferred']);
      assert.equal(await rowOf(source.name), undefined);
      assert.match(await db.value('SELECT last_error FROM sphook.jobs WHERE source = $1', [source.name]), new RegExp(`currency "${currency}" is unknown`));
    });
  }
});

describe("a dispute in another currency than its payment's", () => {
  const STORY = [['pay', 10000], ['dispute', 'd1', 3000], ['dispute', 'd2', 1600]];
  const reasons = async (id) => (await db.rows('SELECT reason FROM sphook.conflicts WHERE key = $1', [id])).map(({ reason }) => reason);
  const LEFT_OUT = 'an amount in JPY is left out of the sums, since the payment is in EUR';

  /** The events of a story in euros, and then those that its further steps add in yen. */
  function eventsOf(source, id, inEuros, inYen) {
    const { events } = play(source, id, inEuros);
    return [...events, ...play(source, id, [...inEuros, ...inYen], ['JPY', 0]).events.slice(events.length)];
  }

  for (const scheme of ['adyen', 'stripe', 'paypal', 'paddle', 'square']) {
    test(`at ${scheme} is a conflict, and no part of the sum`, async () => {
      const source = await synced(scheme, 'payment');
      for (const [n, order] of permutations([0, 1, 2]).entries()) {
        const id = `${source.name}-${n}`;
        const events = eventsOf(source, id, STORY.slice(0, 2), STORY.slice(2));
        await deliver(db, source.name, order.flatMap((step) => (step > 0 ? events.at(step - 3) : events.slice(0, -2))));
        assert.deepEqual([await rowOf(id), await reasons(id)], ['disputed 100 100 0 30 EUR', [LEFT_OUT]]);
      }
    });
  }

  test('is a conflict no longer once it is won, or resolved', async () => {
    const source = await synced('adyen', 'payment');
    await deliver(db, source.name, eventsOf(source, 'won in yen', [STORY[0]], [STORY[2], ['won', 'd2']]));
    await deliver(db, source.name, eventsOf(source, 'lost in yen', [STORY[0]], [STORY[2], ['lost', 'd2']]));
    assert.deepEqual([await rowOf('won in yen'), await reasons('won in yen')], ['dispute_won 100 100 0 0 EUR', []]);
    assert.deepEqual([await rowOf('lost in yen'), await reasons('lost in yen')], ['charged_back 100 100 0 0 EUR', [LEFT_OUT]]);
    await db.query("SELECT sphook_resolve($1, 'lost in yen', NULL, 'booked by hand')", [`${source.name}-payment`]);
    assert.deepEqual(await reasons('lost in yen'), []);
  });

  test('stays out of the sum behind many other disputes', async () => {
    const source = await synced('adyen', 'payment');
    const events = eventsOf(source, 'many', [STORY[0], ...Array.from({ length: 20 }, (_, i) => ['dispute', `e${i}`, 100])], [STORY[2]]);
    await deliver(db, source.name, [events.pop(), ...events]);
    assert.deepEqual([await rowOf('many'), await reasons('many')], ['disputed 100 100 0 20 EUR', [LEFT_OUT]]);
  });

  test('stays out of the sum however many there are, and whenever the payment comes', async () => {
    const source = await synced('adyen', 'payment');
    const disputes = (letter) => Array.from({ length: 20 }, (_, i) => ['dispute', `${letter}${i}`, 100]);
    for (const [id, reorder] of [['euros first', (events) => events], ['yen first', (events) => events.reverse()]]) {
      await deliver(db, source.name, reorder(eventsOf(source, id, [STORY[0], ...disputes('e')], disputes('y'))));
      assert.deepEqual([await rowOf(id), [...new Set(await reasons(id))]], ['disputed 100 100 0 20 EUR', [LEFT_OUT]]);
    }
  });

  test('is no conflict for a sync that copies no sum', async () => {
    const source = await synced('adyen');
    await db.query(`SELECT sphook_sync($1, $1, 'payments', 'payment', options => '{"on_missing": "insert"}')`, [source.name]);
    await deliver(db, source.name, eventsOf(source, 'no sums', [STORY[0]], [STORY[2]]));
    assert.deepEqual([await rowOf('no sums'), await reasons('no sums')], ['disputed', []]);
  });
});

describe("a user's own payment", async () => {
  const sale = {
    machine: 'common-payment', version_path: 'time', prefer: ['paid', 'refunded'], created_path: 'time',
    money: { currencies: { BTC: 8 }, currency: { value: 'btc' } },
    rules: [
      { event_types: ['sale'], key_path: 'sale', object_path: '', state: 'paid', amounts: { total: 'amount', captured: 'amount' } },
      { event_types: ['refund'], key_path: 'sale', part: 'refund', part_path: 'id', state: 'succeeded', amounts: { amount: 'amount' } },
    ],
  };
  const add = (definition) => db.query("SELECT sphook_add_source('till', 'secret', options => $1)", [{ objects: { sale: definition } }]);
  const event = (type, id, amount, time = 1) => ({ id: `${type} ${id} ${time}`, type, sale: id, order: 'own', amount, time });
  await add(sale);
  await db.query("SELECT sphook_sync('till', 'till', 'payments', 'sale', columns => $1, options => $2)", [COLUMNS.payment, { key: 'order', on_missing: 'insert' }]);

  test('has parts, a preference and money, which last when its source is added again', async () => {
    await deliver(db, 'till', [event('refund', 's1', 100), event('sale', 's1', 300)]);
    await add(sale);
    await deliver(db, 'till', [event('refund', 's1', 200, 2)]);
    assert.equal(await rowOf('own'), 'refunded 0.000003 0.000003 0.000003 0 BTC');
    await deliver(db, 'till', [event('sale', 's0', 500, 0)]);
    assert.equal(await rowOf('own'), 'paid 0.000005 0.000008 0.000003 0 BTC');
  });

  test('counts a thousand refunds, of which it keeps only the latest at hand', async () => {
    const many = Array.from({ length: 1000 }, (_, i) => ({ ...event('refund', 's2', i % 2 ? 1 : -1, i + 1), order: 'many' }));
    await deliver(db, 'till', [...many, { ...event('sale', 's2', 1000), order: 'many' }]);
    assert.equal(await rowOf('many'), 'refunded 0.00001 0.00001 0.00001 0 BTC');
  });

  test('an amount that is no number is not taken for 0', async () => {
    assert.deepEqual(await deliver(db, 'till', [{ ...event('sale', 's3', 'n/a'), order: 'unknown' }]), ['ignored']);
    assert.match(await db.value("SELECT e::text FROM sphook.unused_events e WHERE source = 'till'"), /an amount of money is not a number/);
  });

  const withRule = (members) => ({ rules: [{ ...sale.rules[1], ...members }] });
  for (const [members, key] of [
    [{ money: { currencies: 'dollars' } }, 'money.currencies'],
    [{ money: { currencies: { btc: 8 } } }, 'btc'],
    [{ prefer: 'paid' }, 'prefer'],
    [{ sums: { back: 'lost' } }, 'sums.back'],
    [withRule({ amounts: { total: 'amount' } }), 'total'],
    [withRule({ key_path: { from: 'sale', prefix: 1 } }), 'key_path'],
    [withRule({ part_path: { jsonpath: '$.[' } }), 'part_path'],
  ]) {
    test(`a bad ${key} is named, and changes nothing`, async () => {
      await assert.rejects(add({ ...sale, ...members }), (error) => error.code === '22023' && error.message.includes(key));
      assert.deepEqual(await db.value("SELECT options #> '{objects,sale}' FROM sphook.sources WHERE name = 'till'"), sale);
    });
  }
});
