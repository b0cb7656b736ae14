// Outbound delivery: rate against wrk, latency when idle, the worker's memory, and the cost of an emit.
// PARTS picks among emit, rate, memory and neighbours.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import fs from 'node:fs';
import net from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { atExit, freePort, run, serverUser, waitFor } from '../test/support/cluster.mjs';
import { addTenant, deliveryWorker, senderSettings, startEndpoint } from '../test/support/endpoint.mjs';
import { listen } from '../test/support/http.mjs';
import { alternate, benchCluster, chosen, figure, heading, median, ratio, scaled, seconds } from './support.mjs';

const EVENTS_PER_ROUND = scaled(25_000);
const IDLE_SAMPLES = 30;
const MEMORY_DELIVERIES = scaled(1_000_000, 4);
const MEMORY_ENDPOINTS = 4;
const EMITS_PER_ROUND = scaled(5000);
const MANY_ENDPOINTS = scaled(5000);

// Hashes, which do not compress; with the envelope, the body is a little over 1 KB.
const ONE_KB = "(SELECT jsonb_build_object('note', string_agg(md5(n::text), '')) FROM generate_series(1, 28) n)";

const cluster = await benchCluster({ preload: true, settings: senderSettings });
const db = await cluster.createDatabase('gateway');

async function startNginx() {
  const port = await freePort();
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path ${cluster.dir}/nginx-${kind};`);
  const config = cluster.writeFile(
    'nginx.conf',
    `daemon off; master_process off; pid ${cluster.dir}/nginx.pid; error_log stderr;
     events {}
     http { access_log off; keepalive_requests 100000000; ${temporary.join(' ')}
            server { listen 127.0.0.1:${port}; return 204; } }`,
  );
  const nginx = spawn('nginx', ['-e', 'stderr', '-c', config], { ...serverUser, stdio: 'inherit', env: { PATH: `${process.env.PATH}:/usr/sbin` } });
  const stop = atExit('kill "$1"', [String(nginx.pid)]);
  const url = `http://127.0.0.1:${port}/`;
  await waitFor(() => fetch(url).catch(() => false), 'nginx');
  return { url, stop };
}

const nginx = await startNginx();
const workerPid = await deliveryWorker(db);
const privateKb = () => Number(fs.readFileSync(`/proc/${workerPid}/status`, 'utf8').match(/RssAnon:\s*(\d+)/)[1]);
const succeeded = () => db.value('SELECT coalesce(sum(succeeded), 0)::int FROM sphook.attempt_counts');

/** Queues events for a tenant's paused endpoints, and returns how long sending them all then takes. */
async function drain(tenant, events, endpoints, whileWaiting = () => {}) {
  const all = (action) => db.query(`SELECT sphook_${action}_endpoint(name, tenant) FROM sphook.endpoints WHERE tenant = $1`, [tenant]);
  await all('pause');
  await db.query(`SELECT count(sphook_emit('order.placed', ${ONE_KB}, $1)) FROM generate_series(1, $2)`, [tenant, events]);
  const before = await succeeded();
  return seconds(async () => {
    await all('resume');
    for (let done = 0; done < events * endpoints; await sleep(25)) whileWaiting((done = (await succeeded()) - before));
  });
}

async function deliveryRate() {
  await drain('rate', 1000, 1);
  const body = await db.value("SELECT convert_from(body, 'UTF8') FROM sphook.deliveries LIMIT 1");
  assert.ok(body.length >= 1024);
  const script = cluster.writeFile('post.lua', `wrk.method = "POST"\nwrk.headers["content-type"] = "application/json"\nwrk.body = [[${body}]]\n`);

  const rates = await alternate(
    {
      sphook: async () => EVENTS_PER_ROUND / (await drain('rate', EVENTS_PER_ROUND, 1)),
      async wrk() {
        const { stdout } = await run('wrk', ['-t1', '-c32', '-d2s', '-s', script, nginx.url]);
        assert.doesNotMatch(stdout, /Non-2xx|Socket errors/);
        return Number(stdout.match(/Requests\/sec:\s*([\d.]+)/)[1]);
      },
    },
    3,
  );
  ratio('signed, logged 1 KB events, against wrk', rates.sphook, rates.wrk, { atLeast: 0.2 });
}

// Timed from when COMMIT is sent until the whole request has arrived, which can only overstate it.
async function latency(label, target, { scanAll = false } = {}) {
  const endpoint = await startEndpoint();
  const tenant = await addTenant(db, endpoint.url);
  const client = await db.client();
  const samples = [];
  for (let i = 0; i < IDLE_SAMPLES; i++) {
    await sleep(30);
    await client.query('BEGIN');
    await client.query(`SELECT sphook_emit('order.placed', ${ONE_KB}, $1)`, [tenant.name]);
    if (scanAll) await client.query("SELECT sphook.wake_at_commit('delivery')");
    const arrived = new Promise((resolve) => (endpoint.answer = ({ at }) => (resolve(at), 204)));
    const committing = performance.now();
    await client.query('COMMIT');
    samples.push((await arrived) - committing);
  }
  await tenant.until(IDLE_SAMPLES);
  figure(label, median(samples), { unit: ' ms', ...target });
}

async function latencyBesideBadNeighbours() {
  const [failing, hanging] = await Promise.all([startEndpoint(() => 500), startEndpoint(() => {})]);
  const add = (tenant, url, count, options) =>
    db.query("SELECT count(sphook_add_endpoint('e' || n, $1, tenant => $2, options => $4)) FROM generate_series(1, $3) n", [url, tenant, count, options]);
  await add('failing', failing.url, MANY_ENDPOINTS, { retry_base: '30 days', retry_cap: '30 days' });
  await db.query("SELECT sphook_emit('order.placed', '{}', 'failing')");
  await waitFor(() => failing.requests.length >= MANY_ENDPOINTS, 'the failures');
  await latency('the same, with 5,000 endpoints in backoff');
  await latency('the same, if the wakeup names no endpoint', {}, { scanAll: true });

  // Only the first few are ever read, so the rest of the backlog needs no bodies.
  await add('hanging', hanging.url, 1, { timeout: '5 min' });
  await db.query("SELECT count(sphook_emit('order.placed', '{}', 'hanging')) FROM generate_series(1, 100)");
  await db.query(`INSERT INTO sphook.delivery_queue (endpoint_id, created_at, due_at, confirms, event_id)
                  SELECT endpoint_id, now(), clock_timestamp(), false, n FROM sphook.endpoints, generate_series(1, ${scaled(1_000_000)}) n WHERE tenant = 'hanging'`);
  await latency('and one that hangs with a million waiting');
  hanging.server.closeAllConnections();
}

// Each of the other endpoints has sent one event, and must wait for its rate limit to send the next.
async function rateBesideBacklogs() {
  const rate = async () => EVENTS_PER_ROUND / (await drain('rate', EVENTS_PER_ROUND, 1));
  const all = (action) => db.query(`SELECT sphook_${action}_endpoint(name, tenant) FROM sphook.endpoints WHERE tenant = 'limited'`);
  const before = await succeeded();
  await db.query("SELECT count(sphook_add_endpoint('e' || n, $1, tenant => 'limited', options => $3)) FROM generate_series(1, $2) n", [nginx.url, MANY_ENDPOINTS, { rate_limit: 0.0001 }]);
  await db.query("SELECT sphook_emit('order.placed', '{}', 'limited') FROM generate_series(1, 2)");
  await waitFor(async () => (await succeeded()) - before === MANY_ENDPOINTS, 'the first events');

  const rates = await alternate({ beside: () => all('resume').then(rate), alone: () => all('pause').then(rate) }, 3);
  ratio('beside 5,000 rate-limited backlogs, to alone', rates.beside, rates.alone, { atLeast: 0.8 });
  await all('drop');
}

// The peak follows the number of deliveries that the worker holds at once, at 4 kB each, and that number
// varies by some hundreds. The longer period has more chances to see a high one, even if nothing leaks.
async function workerMemory() {
  await db.query("SELECT sphook_add_endpoint('nginx ' || n, $1, tenant => 'memory') FROM generate_series(1, $2) n", [nginx.url, MEMORY_ENDPOINTS]);
  const peak = { early: 0, late: 0 };
  const elapsed = await drain('memory', MEMORY_DELIVERIES / MEMORY_ENDPOINTS, MEMORY_ENDPOINTS, (done) => {
    const part = done < MEMORY_DELIVERIES / 10 ? 'early' : 'late';
    peak[part] = Math.max(peak[part], privateKb());
  });
  figure(`rate over ${MEMORY_DELIVERIES.toLocaleString('en-US')} deliveries`, MEMORY_DELIVERIES / elapsed, { unit: '/s' });
  ratio("worker's peak memory, after and in first tenth", peak.late, peak.early, { unit: ' kB', atMost: 1.1 });
}

// The endpoint reads nothing, so every body that the worker has loaded stays in its memory.
async function largeBodyMemory() {
  const sockets = [];
  const url = await listen(net.createServer({ pauseOnConnect: true }, (socket) => sockets.push(socket)));
  await db.query("SELECT count(sphook_add_endpoint('e', $1, tenant => 'large ' || n)) FROM generate_series(1, $2) n", [url, scaled(300)]);
  await db.query("SELECT count(sphook_emit('big', jsonb_build_object('padding', repeat('x', 1000000)), 'large ' || n)) FROM generate_series(1, $1) n", [scaled(300)]);
  let peak = 0;
  for (let sample = 0; sample < 40; sample++, await sleep(50)) peak = Math.max(peak, privateKb());
  assert.ok(sockets.length > 0);
  figure('memory with 1 MB events to 300 that hang', peak / 1024, { unit: ' MB', atMost: 128 });
  await db.query("SELECT sphook_drop_endpoint(name, tenant) FROM sphook.endpoints WHERE tenant LIKE 'large %'");
  for (const socket of sockets) socket.destroy();
}

// In databases with no worker, so that only the emit is timed. Each event is taken by one endpoint.
async function emitCost() {
  async function layout(name, endpoints, { tenant, pattern, type }) {
    const client = await (await cluster.createDatabase(name)).client();
    await client.query(`SELECT count(sphook_add_endpoint('e' || n, $1, ARRAY[${pattern}], ${tenant})) FROM generate_series(0, $2 - 1) n`, [nginx.url, endpoints]);
    const emit = `SELECT count(sphook_emit(${type}, ${ONE_KB}, ${tenant})) FROM (SELECT i % ${endpoints} FROM generate_series(1, ${EMITS_PER_ROUND}) i) s(n)`;
    await client.query(emit);
    return async () => {
      await client.query('TRUNCATE sphook.message_store, sphook.delivery_queue');
      const elapsed = await seconds(() => client.query(emit));
      assert.equal((await client.query('SELECT count(*)::int FROM sphook.delivery_queue')).rows[0].count, EMITS_PER_ROUND);
      return (elapsed * 1e6) / EMITS_PER_ROUND;
    };
  }
  const byType = { tenant: "'default'", pattern: "'shop' || n || '.*'", type: "'shop' || n || '.paid'" };
  const byTenant = { tenant: "'shop' || n", pattern: "'*'", type: "'order.paid'" };
  const layouts = {
    one: await layout('one', 1, byType),
    types: await layout('types', MANY_ENDPOINTS, byType),
    tenants: await layout('tenants', MANY_ENDPOINTS, byTenant),
  };
  const cost = await alternate(layouts, 15);
  ratio('5,000 endpoints of one tenant, against one', cost.types, cost.one, { unit: ' µs', atMost: 1.2 });
  ratio('5,000 tenants with one each, against one', cost.tenants, cost.one, { unit: ' µs', atMost: 1.2 });
}

if (chosen('PARTS', 'emit')) {
  heading('Emitting');
  await emitCost();
}
heading('Delivering to nginx on loopback');
await latency('commit to arrival when idle, median', { atMost: 10 });
await db.query("SELECT sphook_add_endpoint('nginx', $1, tenant => 'rate')", [nginx.url]);
if (chosen('PARTS', 'rate')) await deliveryRate();
if (chosen('PARTS', 'memory')) await workerMemory();
assert.equal(await db.value('SELECT sum(failed)::int FROM sphook.attempt_counts'), 0);
if (chosen('PARTS', 'memory')) await largeBodyMemory();
if (chosen('PARTS', 'neighbours')) {
  await rateBesideBacklogs();
  await latencyBesideBadNeighbours();
}

await nginx.stop();
await cluster.remove();
