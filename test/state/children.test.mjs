// The option "children" keeps other tables equal to lists inside an object.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { startCluster, waitFor } from '../support/cluster.mjs';
import { deliver, everyOrder } from '../support/flows.mjs';
import { LINES, LINES_OF_I, linesOf, list, syncInvoices, updated } from '../support/invoices.mjs';
import { event, SECOND } from '../support/stripe.mjs';

const cluster = await startCluster();
after(() => cluster.remove());

async function billing(settings) {
  const db = await cluster.createDatabase();
  await syncInvoices(db, settings);
  return { db, send: (...events) => deliver(db, 'stripe', events) };
}
const receive = (client, body) => client.query("SELECT transition FROM sphook_receive('stripe', sphook_sign_request('stripe', $1::text), $1::text)", [JSON.stringify(body)]);

test('writes only what differs, with one statement of each kind', async () => {
  const { db, send } = await billing();
  await db.query(`
    CREATE TABLE writes (n serial, what text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
      INSERT INTO writes (what) VALUES (concat_ws(' ', lower(TG_OP), TG_ARGV[0], CASE WHEN TG_LEVEL = 'ROW' THEN coalesce(NEW.id, OLD.id) END));
      RETURN NULL; END $$;
    CREATE TRIGGER a AFTER INSERT OR UPDATE OR DELETE ON lines FOR EACH ROW EXECUTE FUNCTION note();
    CREATE TRIGGER b AFTER INSERT OR UPDATE OR DELETE ON lines EXECUTE FUNCTION note('statement');
    CREATE TRIGGER c AFTER UPDATE OF price ON lines EXECUTE FUNCTION note('of price');
    SELECT sphook_on_change('changed', 'invoices')`);
  const writes = () => db.value("WITH w AS (DELETE FROM writes RETURNING *) SELECT string_agg(what, ', ' ORDER BY n) FROM w");
  const jobs = () => db.value("SELECT count(*)::int FROM sphook.jobs WHERE subscription = 'changed'");

  assert.deepEqual(await send(updated(1, 1, { lines: list({ c: 300, a: 100, b: 200 }) })), ['applied']);
  assert.equal(await writes(), 'insert c, insert a, insert b, insert statement');
  assert.deepEqual(await send(updated(1, 2, { lines: list({ a: 100, b: 250, d: 400, e: 5 }) })), ['applied']);
  assert.equal(await writes(), 'delete c, delete statement, update b, update statement, insert d, insert e, insert statement');
  assert.equal(await linesOf(db, 1), 'a=1.00 b=2.50 d=4.00 e=0.05');
  assert.equal(await jobs(), 2, 'a change to the children alone is a change');

  assert.deepEqual(await send(updated(1, 3, { lines: list({ e: 5, d: 400, b: 250, a: 100 }) }), updated(1, 0, { lines: list({}) })), ['stale', 'stale']);
  assert.deepEqual([await writes(), await jobs()], [null, 2]);
  await send(updated(1, 4, { lines: null }));
  assert.equal(await linesOf(db, 1), '');
});

test('ends the same in every order', async () => {
  const { db } = await billing();
  const select = `SELECT ${LINES_OF_I} AS lines FROM invoices i WHERE substr(id, 4)::int = ANY ($1)`;
  assert.deepEqual(await everyOrder(db, { source: 'stripe', select }, (n) => [
    updated(n, 1, { lines: list({ a: 100, b: 200 }) }),
    updated(n, 2, { lines: list({}) }),
    updated(n, 3, { lines: list({ b: 300, c: 400 }) }),
    updated(n, 4, { lines: list({ c: 500, d: { amount: 600, currency: 'jpy', price: { id: 'p' } } }) }),
  ]), [{ lines: 'c=5.00 d=600.00@p' }]);
});

test("are those of the row's current record", async () => {
  const db = await cluster.createDatabase();
  await db.query(`
    SELECT sphook_add_source(s, 'whsec_test', 'stripe') FROM unnest('{stripe, second}'::text[]) s;
    CREATE TABLE accounts (id int PRIMARY KEY, state text);
    CREATE TABLE items (account int REFERENCES accounts, price text, quantity int, PRIMARY KEY (account, price));
    SELECT sphook_sync(s, s, 'accounts', 'subscription', options => '{"key": "metadata.account", "children": {"items":
      {"from": "items.data", "parent_column": "account", "key_column": "price", "key": "price.id", "columns": {"quantity": "quantity"}}}}')
    FROM unnest('{stripe, second}'::text[]) s`);
  const sub = (id, account, status, seconds, prices) => event('customer.subscription.updated', {
    id, status, created: SECOND, metadata: { account }, items: { data: prices.map((price) => ({ price: { id: price }, quantity: 1 })) },
  }, { after: seconds });
  const items = "(SELECT string_agg(price, ' ' ORDER BY price) FROM items WHERE account = a.id)";
  const shop = { source: 'stripe', insert: 'INSERT INTO accounts SELECT unnest($1::int[])', select: `SELECT state, ${items} AS items FROM accounts a WHERE id = ANY ($1)` };
  assert.deepEqual(await everyOrder(db, shop, (n) => [
    sub(`old_${n}`, n, 'active', 1, ['basic', 'seat']), sub(`old_${n}`, n, 'canceled', 5, ['basic']),
    sub(`new_${n}`, n, 'trialing', 2, ['pro']), sub(`new_${n}`, n, 'trialing', 3, ['pro', 'seat']),
  ]), [{ state: 'trialing', items: 'pro seat' }]);

  const both = () => db.value(`SELECT array_agg(${items} ORDER BY id DESC) FROM accounts a WHERE id < 0`);
  await db.query('INSERT INTO accounts VALUES (-1), (-2)');
  await deliver(db, 'stripe', [sub('moved', -1, 'trialing', 1, ['basic']), sub('moved', -2, 'trialing', 2, ['basic'])]);
  assert.deepEqual(await both(), [null, 'basic'], 'they go with a record that changes its key');
  await deliver(db, 'second', [sub('other', -2, 'active', 3, ['pro'])]);
  await deliver(db, 'stripe', [sub('moved', -2, 'trialing', 4, ['basic', 'seat'])]);
  assert.deepEqual(await both(), [null, 'pro'], "another source's record can be the current one");
  await deliver(db, 'second', [sub('other', -2, 'canceled', 5, ['pro'])]);
  assert.deepEqual(await both(), [null, 'basic seat']);
});

test('a child that does not fit defers the whole event, with the reason', async () => {
  const { db, send } = await billing({ columns: { tax: 'tax' } });
  await db.query('ALTER TABLE lines ADD CHECK (amount >= 0)');
  const many = (count) => list(Object.fromEntries(Array.from({ length: count }, (_, i) => [`l${i}`, 1])));
  const cases = [
    [list({ a: 5, b: 'ten' }), /column "lines.amount": the value is not a number/],
    [list({ a: 5, b: { amount: 1234, currency: 'kwd' } }), /column "lines.amount": .*round/],
    [list({ a: 5, b: -1 }), /violates check constraint/],
    [{ data: [{ id: 'a' }, { amount: 1 }] }, /column "lines.id": element 2 of the list has no key/],
    [{ data: [{ id: 'a' }, { id: 'b' }, { id: 'a' }] }, /two elements of the list have the same key/],
    [{ data: { id: 'a' } }, /the list is not a JSON array/],
    [many(10_001), /more than 10000 elements/],
  ];
  for (const [n, [lines, reason]] of cases.entries()) {
    const unfit = updated(n, 2, { tax: 2, lines });
    assert.deepEqual(await send(updated(n, 1, { tax: 1, lines: list({ a: 100 }) }), unfit), ['applied', 'deferred']);
    assert.match(await db.value('SELECT last_error FROM sphook.jobs WHERE event_id = $1', [unfit.id]), reason);
    assert.deepEqual([await db.value('SELECT tax FROM invoices WHERE id = $1', [`in_${n}`]), await linesOf(db, n)], [1, 'a=1.00']);
  }
});

test('two lists that tie are a conflict, until a later event', async () => {
  const { db, send } = await billing();
  const conflicts = () => db.value('SELECT array_agg(column_name) FROM sphook.conflicts');
  assert.deepEqual(await send(...[{ a: 1 }, { a: 1 }, { b: 2 }].map((lines) => updated(1, 1, { lines: list(lines) }))), ['applied', 'stale', 'conflict']);
  assert.deepEqual([await linesOf(db, 1), await conflicts()], ['a=0.01', ['public.lines']]);
  await send(updated(1, 2, { lines: list({ b: 2 }) }));
  assert.deepEqual([await linesOf(db, 1), await conflicts()], ['b=0.02', null]);
});

test('an event that the condition refuses changes no child', async () => {
  const { db, send } = await billing();
  await db.query("CREATE FUNCTION allowed(e sphook.events, i invoices) RETURNS boolean LANGUAGE sql RETURN e.payload #>> '{data,object,note}' IS NULL");
  await db.query("SELECT sphook_sync('invoices', 'stripe', 'invoices', 'invoice', options => $1)", [{ on_missing: 'insert', condition: 'allowed', children: { lines: LINES } }]);
  assert.deepEqual(await send(updated(1, 1, { lines: list({ a: 1 }) }), updated(1, 2, { note: 'no', lines: list({ b: 1 }) })), ['applied', 'conflict']);
  assert.equal(await linesOf(db, 1), 'a=0.01');
});

test('registering fills them, and a repair undoes an edit by hand', async () => {
  const { db, send } = await billing({ options: { children: null } });
  await send(updated(1, 1, { lines: list({ a: 100, b: 200 }) }));
  await db.query("SELECT sphook_sync('invoices', 'stripe', 'invoices', 'invoice', options => $1)", [{ children: { lines: LINES } }]);
  const differences = () => db.value("SELECT array_agg(column_name) FROM sphook.row_differences('invoices', 'in_1')");
  assert.deepEqual([await linesOf(db, 1), await differences()], ['a=1.00 b=2.00', null]);

  for (const edit of ["DELETE FROM lines WHERE id = 'a'", 'UPDATE lines SET amount = 9', "INSERT INTO lines VALUES ('in_1', 'z')"]) {
    await db.query(edit);
    assert.deepEqual(await differences(), ['public.lines']);
    await db.query("SELECT sphook_repair('invoices', 'in_1')");
    assert.deepEqual([await linesOf(db, 1), await differences()], ['a=1.00 b=2.00', null]);
  }
});

test('a sync may have nothing but children', async () => {
  const { db, send } = await billing();
  await db.query("SELECT sphook_sync('invoices', 'stripe', 'invoices', 'invoice', state_column => NULL, options => $1)", [{ on_missing: 'insert', children: { lines: LINES } }]);
  assert.deepEqual(await send(updated(1, 1, { lines: list({}) }), updated(1, 2, { lines: list({ a: 1 }) }), updated(1, 3, { lines: list({ a: 1 }) })), ['applied', 'applied', 'stale']);
  assert.equal(await linesOf(db, 1), 'a=0.01');
});

test('concurrent events leave the latest list', async () => {
  const { db, send } = await billing();
  const clients = await Promise.all([0, 1, 2, 3].map(() => db.client()));
  await Promise.all(clients.map(async (client, c) => {
    for (let i = 0; i < 25; i++) await receive(client, updated(i % 3, i * 4 + c, { lines: list({ all: i * 4 + c, [`only${c}`]: 1 }) }));
  }));
  await waitFor(async () => { await send(); return (await db.value('SELECT count(*)::int FROM sphook.jobs')) === 0; }, 'the deferred events');
  assert.deepEqual(await Promise.all([0, 1, 2].map((n) => linesOf(db, n))), ['all=0.99 only3=0.01', 'all=0.91 only3=0.01', 'all=0.95 only3=0.01']);
});

test('an old snapshot leaves no child behind', async () => {
  const { db, send } = await billing();
  await send(updated(1, 1, { lines: list({ a: 1 }) }));
  const old = await db.client();
  await old.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM lines');
  await send(updated(1, 2, { lines: list({ a: 1, b: 2 }) }));
  const last = updated(1, 3, { lines: list({ a: 1 }) });
  await assert.rejects(receive(old, last), { code: '40001' });
  await old.query('ROLLBACK');
  await send(last);
  assert.equal(await linesOf(db, 1), 'a=0.01');
});
