// Headers and JSON as they really arrive, and every limit of the verifier.
import assert from 'node:assert/strict';
import { createHash, createHmac } from 'node:crypto';
import { after, test } from 'node:test';
import { startCluster } from '../support/cluster.mjs';
import { signNative } from '../support/native.mjs';
import { HOOK_URL, SUBSCRIPTION_ID, addSource, adyenBody, adyenItem } from '../support/providers.mjs';
import { readLines } from '../support/vectors.mjs';

const cluster = await startCluster();
after(() => cluster.remove());
const db = await cluster.createDatabase();
const latin1 = await cluster.createDatabase('latin1', { encoding: 'LATIN1' });

const hashOf = (text) => `sha256:${createHash('sha256').update(text).digest('hex')}`;
const verdict = (receipt) => receipt.reason ?? receipt.outcome;
const bytes = (text) => Buffer.from(text, 'latin1');

/** What the scanner reads at a path, seen as the event's type. */
async function read(path, body, database = db) {
  const source = await addSource(database, 'body-only', { options: { type_path: path } });
  const receipt = await source.deliver(body);
  assert.equal(receipt.outcome, 'accepted');
  return receipt.event_type;
}

test('paths read scalars, with indexes from either end', async () => {
  const body = '{"a":[{"b":[1,2.50,true]},null,{"b":["x","y"]}],"0":"key","c.d":"dotted","e":{}}';
  const expected = { 'a.0.b.1': '2.50', 'a.-3.b.-1': 'true', 'a.-1.b.-2': 'x', 0: 'key', 'c\\.d': 'dotted' };
  for (const [path, value] of Object.entries(expected)) assert.equal(await read(path, body), value, path);
  for (const path of ['a', 'e', 'a.1', 'a.3', 'a.-4', 'a.b', 'a.0.b.0.c']) assert.equal(await read(path, body), null, path);
});

test('of two members with one name the last counts, as in jsonb', async () => {
  assert.equal(await read('a', '{"a":1,"\\u0061":2}'), '2');
  assert.equal(await read('a.b', '{"a":{"b":1},"a":{"c":2}}'), null);
  assert.equal(await read('a.-1', '{"a":[1],"a":[2,3]}'), '3');
});

test('a value is read whatever lies around it', async () => {
  const deep = 200_000;
  const around = ['"\\u0000"', '"\\ud800"', '"\\udc00\\ud800"', '1e999999', '"\xff\xc3"', '"\\\\"', '"}\\"]"',
    '['.repeat(deep) + ']'.repeat(deep), `${'{"t":['.repeat(deep)}1${']}'.repeat(deep)}`];
  for (const value of around) {
    assert.equal(await read('t', bytes(`{"x":${value},"t":"found","y":${value}}`)), 'found', value.slice(0, 20));
  }
  assert.equal(await read('t', '\ufeff {\r\n\t"\\u0074" : "a\\/\\n\\u00e9\\ud83d\\ude00" }\r\n'), 'a/\né😀');
});

test('a body that is not wholly JSON yields nothing', async () => {
  const source = await addSource(db, 'body-only');
  const whole = '{"id":"evt_12","type":"t","n":[120,{"a":true}]}';
  const broken = [`${whole}x`, whole + whole, whole.replace('}]', ']}'), whole.replace(']}', '],}'), whole.replace('120', '0120'), '['.repeat(200_000)];
  for (const body of [...Array.from(whole, (_, length) => whole.slice(0, length)), ...broken]) {
    const receipt = await source.deliver(body);
    assert.deepEqual([receipt.outcome, receipt.event_id, receipt.event_type], ['accepted', hashOf(body), null], body.slice(0, 60));
  }
  assert.equal(verdict(await source.deliver(whole)), 'accepted', 'a truncated copy does not use up the id');
});

test('a body with one character changed is JSON exactly when JSON.parse says so', async () => {
  const source = await addSource(db, 'body-only');
  const members = '"a": null,\n  "bb":true,"ccc": false, "ddddd": 0,"e": 120,"f": "x","g":1.5,"t":"inner","h": -1,"i":""';
  const whole = `{"x":1,${members},"y":{"x":1,${members}},"z":[0,"a",null],"type":"found","padding":"12345678"}`;
  const typeIn = (body) => {
    try {
      return JSON.parse(body).type ?? null;
    } catch {
      return null;
    }
  };
  const bodies = Array.from(whole, (_, at) => ['', '0', ',', '"', '\\', '\t'].map((c) => whole.slice(0, at) + c + whole.slice(at + 1)));
  for (const body of new Set(bodies.flat())) assert.equal((await source.deliver(body)).event_type, typeIn(body), body);
});

test('an id that text or an index cannot hold is hashed, and stays distinct', async () => {
  const source = await addSource(db, 'body-only');
  const idOf = async (id) => (await source.deliver(bytes(`{"id":"${id}"}`))).event_id;
  assert.equal(await idOf('x'.repeat(512)), 'x'.repeat(512));
  assert.equal(await idOf('x'.repeat(513)), hashOf('x'.repeat(513)));
  assert.equal(await idOf('a\\u0000b'), hashOf('a\0b'));
  assert.equal(await idOf('\xff'), hashOf(bytes('\xff')));
  assert.notEqual(await idOf('\\ud800'), await idOf('\\ud801'));
  assert.equal(await idOf(''), hashOf('{"id":""}'));
});

test('a LATIN1 database reads UTF-8 names and values', async () => {
  assert.equal(await read('clé', '{"x":"日本","cl\\u00e9":"café"}', latin1), 'café');
  assert.equal(await read('t', '{"t":"日本"}', latin1), null);
  const source = await addSource(latin1, 'standard-webhooks');
  assert.equal((await source.receive(await source.sign('{}', { id: 'é' }), '{}')).event_id, 'é');
});

// SPHOOK_JSON_CASES names a JSONL file of {json_b64}, such as a conformance suite.
test('every kind of JSON value is skipped, and read, as JSON.parse does', async () => {
  const file = process.env.SPHOOK_JSON_CASES;
  const extra = file ? readLines(file).map((line) => Buffer.from(line.json_b64, 'base64').toString()) : [];
  const source = await addSource(db, 'body-only', { options: { type_path: 'x.0' } });
  for (const [i, json] of ['[]', '{}', '[[],{}]', '-0.0e+1', '["\\"\\\\\\b\\f\\r\\t"]', '["\\uFFFF\x7f"]', '{"":null}', ...extra].entries()) {
    const receipt = await source.deliver(`{"x":${json},"id":"e${i}"}`);
    const first = /^\s*\[/.test(json) && JSON.parse(json)[0];
    assert.equal(receipt.event_id, `e${i}`, json);
    if (typeof first === 'string' && /^[^\0]+$/.test(first)) assert.equal(receipt.event_type, first, json);
  }
});

test('header values may be strings, numbers or arrays, in any case', async () => {
  const source = await addSource(db, 'timestamped');
  const { 'x-timestamp': time, 'x-signature': signature } = signNative(source.secret, '{}');
  const wrong = '0'.repeat(64);
  const cases = [
    [{ 'X-TIMESTAMP': Number(time), 'X-Signature': ` ${signature.toUpperCase()}\t` }, 200],
    [{ 'x-timestamp': [time, time], 'x-signature': [wrong, signature] }, 200],
    [{ 'x-timestamp': time, 'X-Timestamp': time, 'x-signature': `${wrong}, ${signature}` }, 200],
    [{ 'x-timestamp': time, 'x-signature': signature, other: { nested: [true] } }, 200],
    [{ 'x-timestamp': time, 'x-signature': wrong }, 'bad_signature'],
    [{ 'x-timestamp': time, 'x-signature': signature.slice(0, -2) }, 'bad_signature'],
    [{ 'x-timestamp': time - 1000, 'x-signature': signature }, 'bad_signature'],
    [{ 'x-timestamp': time, 'x-signature': null }, 'missing_header'],
    [{ 'x-timestamp': [], 'x-signature': signature }, 'missing_header'],
    ...[[], 'text', 1, null].map((headers) => [headers, 'missing_header']),
    ...['', 'not hex', true, {}, [[signature]]].map((value) => [{ 'x-timestamp': time, 'x-signature': value }, 'malformed_header']),
    ...['', `+${time}`, `${time}.0`, '-1', 1e30, [time, '1']].map((value) => [{ 'x-timestamp': value, 'x-signature': signature }, 'malformed_header']),
    [signNative(source.secret, '{}', '9'.repeat(18)), 'future_timestamp'],
    [signNative(source.secret, '{}', 0), 'stale_timestamp'],
  ];
  for (const [headers, expected] of cases) {
    const receipt = await source.receive(headers, '{}');
    assert.equal(receipt.reason ?? receipt.status, expected, JSON.stringify(headers));
  }
});

test('headers that were split at their commas verify, under every scheme', async () => {
  const adapters = {
    exact: (value) => value.split(','),
    trimmed: (value) => value.split(',').map((piece) => piece.trim()),
    'joined again': (value, name) => (/sig/.test(name) ? value.split(',').join(', ') : value),
    repeated: (value, name) => (/sig/.test(name) && name !== 'sphook-item-signatures' ? `${value},${value}` : value).split(','),
  };
  for (const { name: scheme } of await db.rows('SELECT name FROM sphook.schemes')) {
    const source = await addSource(db, scheme, { secret: ['revenuecat', 'xendit'].includes(scheme) ? 'a,b,a' : undefined });
    for (const [i, [adapter, split]] of Object.entries(adapters).entries()) {
      const body = scheme === 'adyen' ? adyenBody(adyenItem('00'), adyenItem('00')) : JSON.stringify({ n: i, subscription_id: SUBSCRIPTION_ID });
      const headers = await source.sign(body, { id: `${i},${i},x` });
      const receipt = await source.receive(Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, split(value, name)])), body);
      assert.equal(verdict(receipt), 'accepted', `${scheme}, ${adapter}`);
      if (scheme === 'svix') assert.equal(receipt.event_id, `${i},${i},x`);
      assert.equal(await db.value('SELECT outcome FROM sphook_replay($1, $2)', [source.name, receipt.event_id]), 'accepted', `${scheme}, ${adapter}`);
    }
  }
});

test('a rejected request whose id was split can be readmitted', async () => {
  const [sender, source] = [await addSource(db, 'svix'), await addSource(db, 'svix', { options: { keep_rejected: '1 hour' } })];
  const headers = Object.entries(await sender.sign('{}', { id: 'a,b' })).map(([name, value]) => [name, value.split(',')]);
  assert.equal(verdict(await source.receive(Object.fromEntries(headers), '{}')), 'bad_signature');
  await db.query('SELECT sphook_add_secret($1, $2)', [source.name, sender.secret]);
  assert.deepEqual(await db.rows('SELECT outcome, event_id FROM sphook_readmit($1)', [source.name]), [{ outcome: 'accepted', event_id: 'a,b' }]);
});

test('a split list of signatures verifies by any one of them', async () => {
  const source = await addSource(db, 'standard-webhooks');
  const headers = await source.sign('{}');
  const [right, wrong] = [headers['webhook-signature'], `v1,${'A'.repeat(43)}=`];
  const status = async (...items) => (await source.receive({ ...headers, 'webhook-signature': items.join(' ').split(',') }, '{}')).status;
  assert.deepEqual([await status(wrong, right), await status(right, wrong), await status('v2,zz', right), await status(wrong, wrong)], [200, 200, 200, 401]);
  assert.equal(await status(right.replace('v1', 'v2')), 401);
});

test('signed text cannot be cut at another place', async () => {
  const now = Math.floor(Date.now() / 1000);
  const standard = await addSource(db, 'standard-webhooks');
  const headers = await standard.sign(`{"note":"x.${now}.rest"}`, { id: 'msg' });
  const id = `msg.${headers['webhook-timestamp']}.{"note":"x`;
  assert.equal(verdict(await standard.receive({ ...headers, 'webhook-id': id, 'webhook-timestamp': now }, 'rest"}')), 'malformed_header');
  for (const honest of [`order.${now}.paid`, 'items.[3]', '{guid}']) {
    assert.equal(verdict(await standard.receive(await standard.sign('{}', { id: honest }), '{}')), 'accepted', honest);
  }

  const timeLast = await addSource(db, 'timestamped', { options: { signed: '{body}{timestamp}' } });
  const signed = await timeLast.sign('amount=100');
  assert.equal(verdict(await timeLast.receive({ ...signed, 'x-timestamp': `0${signed['x-timestamp']}` }, 'amount=10')), 'malformed_header');
  assert.equal(verdict(await timeLast.receive(signed, 'amount=100')), 'accepted');
});

test('Twilio is answered with empty TwiML, since it sends plain text on as a message', async () => {
  const source = await addSource(db, 'twilio');
  const headers = await source.sign('Body=hi');
  for (const outcome of ['accepted', 'duplicate']) {
    const receipt = await source.receive(headers, 'Body=hi');
    assert.deepEqual([receipt.outcome, receipt.response, receipt.response_headers], [outcome, '<Response/>', { 'content-type': 'text/xml' }]);
  }
});

/** Passes at the limit, and is refused one past it. */
async function checkLimit(limit, refusal, send) {
  assert.deepEqual([(await send(limit)).status, verdict(await send(limit + 1))], [200, refusal]);
}

test('limits on headers', async () => {
  const source = await addSource(db, 'standard-webhooks');
  const headers = await source.sign('{}');
  const withSignatures = (count, join) => {
    const signatures = [...Array(count - 1).fill(`v1,${'A'.repeat(43)}=`), headers['webhook-signature']];
    return source.receive({ ...headers, 'webhook-signature': join(signatures) }, '{}');
  };
  const padding = (count) => Object.fromEntries(Array.from({ length: count }, (_, i) => [`x-${i}`, '']));

  await checkLimit(1000, 'malformed_header', (count) => source.receive({ ...headers, ...padding(count - 3) }, '{}'));
  await checkLimit(65536, 'malformed_header', async (size) => source.receive(await source.sign('{}', { id: 'x'.repeat(size) }), '{}'));
  await checkLimit(100, 'malformed_header', (count) => withSignatures(count, (all) => all.join(' ')));
  await checkLimit(100, 'malformed_header', (count) => withSignatures(count, (all) => all));
  assert.equal(verdict(await withSignatures(100_000, (all) => all.join(' '))), 'malformed_header');
});

test('limit on the headers that a request lists as signed', async () => {
  const source = await addSource(db, 'coinbase-business');
  const time = Math.floor(Date.now() / 1000);
  await checkLimit(16, 'malformed_header', (count) => {
    const names = Array.from({ length: count }, (_, i) => `x-${i}`);
    const v1 = createHmac('sha256', source.secret).update(`${time}.${names.join(' ')}.${names.join('.')}.{}`).digest('hex');
    const listed = Object.fromEntries(names.map((name) => [name, name]));
    return source.receive({ ...listed, 'x-hook0-signature': `t=${time},h=${names.join(' ')},v1=${v1}` }, '{}');
  });
});

test('limit on public-key signatures', async () => {
  const secret = await db.value("SELECT sphook.new_secret(sphook.scheme_definition('svix', '{}'), true)");
  const source = await addSource(db, 'svix', { secret });
  const headers = await source.sign('{}');
  await checkLimit(4, 'bad_signature', (count) =>
    source.receive({ ...headers, 'svix-signature': `v1a,${'A'.repeat(86)}== `.repeat(count - 1) + headers['svix-signature'] }, '{}'),
  );
});

test('limits on batches, forms and URLs', async () => {
  const [sendgrid, adyen, twilio] = [await addSource(db, 'sendgrid'), await addSource(db, 'adyen'), await addSource(db, 'twilio')];
  await checkLimit(10_000, 'too_large', (count) => sendgrid.deliver(Array(count).fill({})));
  const item = adyenItem(adyen.secret);
  await checkLimit(10_000, 'too_large', (count) => adyen.receive({}, adyenBody(...Array(count).fill(item))));
  const headers = await twilio.sign('a=1');
  await checkLimit(10_000, 'too_large', (count) => twilio.receive(headers, Array(count).fill('a=1').join('&')));

  await checkLimit(65536, 'too_large', async (length) => {
    const square = await addSource(db, 'square', { url: HOOK_URL.padEnd(length, 'x') });
    return square.deliver('{}');
  });
});

test('limits on paths and types', async () => {
  const path = (steps) => Array(steps).fill('0').join('.');
  assert.equal(await read(path(32), `${'['.repeat(32)}"deep"${']'.repeat(32)}`), 'deep');
  await assert.rejects(read(path(33), '{}'), { code: '22023' });
  assert.equal((await read('t', { t: 'x'.repeat(1024) })).length, 1024);
  assert.equal(await read('t', { t: 'x'.repeat(1025) }), null);
});

test('more paths than one pass takes are all read', async () => {
  const source = await addSource(db, 'body-only');
  const names = Array.from({ length: 40 }, (_, i) => `t${i}`);
  await db.query('CREATE TABLE many (id text PRIMARY KEY, state sphook.payment_state)');
  await db.query("INSERT INTO many SELECT unnest($1::text[]), 'created'", [names]);
  await db.query("SELECT sphook_track(n, $1, 'many', key_path => n || '.0', state_path => n || '.1') FROM unnest($2::text[]) n", [source.name, names]);
  await source.deliver({ type: 'payment.seen', ...Object.fromEntries(names.map((name) => [name, [name, 'seen']])) });
  assert.equal(await db.value("SELECT count(*)::int FROM many WHERE state = 'seen'"), names.length);
});
