// sphook_verify and sphook_receive against hand-written PL/pgSQL. The native workloads are
// workload.sql against baseline.sql, with a guard and a track. The Stripe one is stripe.sql, with a
// sync that copies two columns. PARTS picks among verify, receive, pgbench, first and memory, and
// SIZES among 1KB, stripe, 4KB and 1MB.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { alternate, benchCluster, chosen, figure, heading, medianRound, ratio, scaled, seconds, serverCpu } from './support.mjs';

const SECRET = 'a-benchmark-secret-of-32-bytes..';
const CLIENTS = 8;
const TURNS = 40;
const PGBENCH_TURN_MS = 100;
const MB = 1024 * 1024;

// Each side has its events, the application's table, and expressions over the table "requests".
const NATIVE = {
  requests: ({ events, fields }) => `bench_requests(${events}, ${fields}, '${SECRET}')`,
  finished: "state = 'settled'",
  sphook: {
    events: 'sphook.event_store',
    payments: 'public.payments',
    verify: 'sphook_verify(raw, ts, sig)',
    receive: "sphook_receive('default', headers, raw) AS answer (status)",
  },
  baseline: {
    events: 'baseline.events',
    payments: 'baseline.payments',
    verify: 'baseline.verify(raw, ts, sig)',
    receive: 'baseline.receive(headers, raw) AS answer (status)',
  },
};
const STRIPE = {
  requests: ({ events }) => `bench_stripe_requests(${events}, '${SECRET}')`,
  finished: "state = 'succeeded' AND amount_received = 1250 AND latest_charge = 'ch_' || md5(id)",
  sphook: {
    events: 'sphook.event_store',
    payments: 'public.intents',
    receive: "sphook_receive('stripe', headers, raw) AS answer (status)",
  },
  baseline: {
    events: 'baseline.events',
    payments: 'baseline.intents',
    receive: 'baseline.receive_stripe(headers, raw) AS answer (status)',
  },
};
const SIZES = {
  '1KB': { workload: NATIVE, fields: 22, events: scaled(20_000, CLIENTS), targets: { verify: 5, receive: 1.25, pgbench: 1.2 } },
  stripe: { workload: STRIPE, events: scaled(12_000, CLIENTS), targets: { receive: 1 } },
  '4KB': { workload: NATIVE, fields: 100, events: scaled(6_000, CLIENTS), targets: {} },
  '1MB': { workload: NATIVE, fields: 26_000, events: scaled(32, CLIENTS), targets: {} },
};

// Autovacuum would land on whichever side happened to be running.
const cluster = await benchCluster({ settings: { autovacuum: 'off', jit: 'off' } });
const db = await cluster.createDatabase();
for (const file of ['baseline.sql', 'workload.sql', 'stripe.sql']) {
  await db.psql(fs.readFileSync(new URL(file, import.meta.url), 'utf8'));
}
await db.psql(`
  INSERT INTO baseline.secrets (secret) VALUES ('${SECRET}');
  CREATE TABLE payments (id text PRIMARY KEY, state sphook.payment_state NOT NULL DEFAULT 'created');
  SELECT sphook_add_source('default', '${SECRET}');
  SELECT sphook_guard('payments');
  SELECT sphook_track('payments', 'default', 'payments');`);
if (chosen('SIZES', 'stripe')) {
  await db.psql(`
    CREATE TABLE intents (id text PRIMARY KEY, state text NOT NULL DEFAULT 'requires_payment_method',
                          amount_received bigint, latest_charge text);
    SELECT sphook_add_source('stripe', '${SECRET}', 'stripe');
    SELECT sphook_sync('intents', 'stripe', 'intents', 'payment_intent',
                       columns => '{"amount_received": "amount_received", "latest_charge": "latest_charge"}');`);
}
const session = await db.client();
const sessions = { sphook: session, baseline: await db.client() };

// sphook is charged for every table that holds data, and not only for its events.
const sphookTables = await db.value('SELECT sphook.data_tables()::text[]');
const tablesOf = ({ events }) => (events.startsWith('sphook.') ? sphookTables : [events]);

// Bodies are kept uncompressed and, where they fit, in line, as if they had just come off the wire.
async function loadRequests(shape) {
  await db.psql(`
    DROP TABLE IF EXISTS requests;
    CREATE UNLOGGED TABLE requests WITH (toast_tuple_target = 8160) AS SELECT * FROM ${shape.workload.requests(shape)} WITH NO DATA;
    ALTER TABLE requests ADD PRIMARY KEY (seq), ALTER raw SET STORAGE EXTERNAL;
    INSERT INTO requests SELECT * FROM ${shape.workload.requests(shape)} ORDER BY seq;
    VACUUM ANALYZE requests;`);
  return db.value('SELECT avg(octet_length(raw))::int FROM requests');
}

async function startOver(side) {
  await db.query(`
    TRUNCATE ${tablesOf(side).join(', ')}, ${side.payments};
    INSERT INTO ${side.payments} (id) SELECT DISTINCT payment_id FROM requests;
    ANALYZE ${side.payments};`);
}

const sizeOf = (side) => db.value('SELECT sum(pg_total_relation_size(t))::float8 FROM unnest($1::regclass[]) t', [tablesOf(side)]);

async function count(sql) {
  return Number((await session.query(sql)).rows[0].count);
}

const verifyAll = (side) => count(`SELECT count(*) FROM requests WHERE ${side.verify}`);
const receiveAll = (side) => count(`SELECT count(*) FROM requests, ${side.receive} WHERE status < 300`);

/** Starts pgbench on a side, paused. `takeTurn()` lets it run for a moment, and `hasEnded` tells when it is done. */
function startPgbench({ name, side }, events) {
  const script = `\\set done :done + 1
    \\set seq (:done - 1) * ${CLIENTS} + :client_id + 1
    SELECT answer.* FROM requests, ${side.receive} WHERE seq = :seq;`;
  const load = ['-c', CLIENTS, '-j', 2, '-t', events / CLIENTS].map(String);
  const args = ['-n', '-M', 'prepared', '-D', 'done=0', ...load, '-f', cluster.writeFile(`${name}.sql`, script), db.name];
  const child = spawn(cluster.bin('pgbench'), args, { env: cluster.env, stdio: ['ignore', 'ignore', 'inherit'] });
  child.kill('SIGSTOP');
  const exit = once(child, 'exit');
  return {
    hasEnded: () => child.exitCode !== null || child.signalCode !== null,
    async takeTurn() {
      child.kill('SIGCONT');
      await Promise.race([exit, sleep(PGBENCH_TURN_MS)]);
      child.kill('SIGSTOP');
    },
  };
}

const walPosition = () => db.value("SELECT (pg_current_wal_insert_lsn() - '0/0')::float8");

/** Runs `work`, and adds the time, the server's CPU and the WAL that it takes to `cost`. */
async function charge(cost, work) {
  const [wal, cpu] = [await walPosition(), serverCpu(cluster)];
  cost.elapsed += await seconds(work);
  cost.cpu += serverCpu(cluster) - cpu;
  cost.wal += (await walPosition()) - wal;
}

// Each side receives all the requests in one statement. The statements are cursors that advance in
// turns, so that a moment in which the machine is slow falls on both. The side that goes first
// brings the turn's requests into the processor's cache for the other, so that alternates.
async function receiveInServer(contenders, events) {
  const turn = Math.ceil(events / TURNS);
  for (const { client, side } of contenders) {
    await client.query(`BEGIN; DECLARE receipts NO SCROLL CURSOR FOR SELECT FROM requests, ${side.receive} WHERE status < 300`);
  }
  for (let done = 0, order = contenders; done < events; done += turn, order = [...order].reverse()) {
    for (const { client, cost } of order) {
      await charge(cost, async () => assert.equal((await client.query(`MOVE ${turn} IN receipts`)).rowCount, Math.min(turn, events - done)));
    }
  }
  for (const { client, cost } of contenders) await charge(cost, () => client.query('COMMIT'));
}

// The two runs of pgbench take turns too. The one that is paused sends nothing.
async function receiveFromPgbench(contenders, events) {
  let running = contenders.map((contender) => ({ cost: contender.cost, pgbench: startPgbench(contender, events) }));
  while (running.length > 0) {
    for (const { cost, pgbench } of running) await charge(cost, pgbench.takeTurn);
    running = running.filter(({ pgbench }) => !pgbench.hasEnded());
  }
}

// Has both sides receive every request, checks that they did, and returns their costs for each event.
async function costsOfReceiving({ workload, events }, receive, round) {
  const contenders = Object.entries(sessions).map(([name, client]) => ({ name, client, side: workload[name], cost: { elapsed: 0, cpu: 0, wal: 0 } }));
  for (const contender of contenders) {
    await startOver(contender.side);
    contender.empty = await sizeOf(contender.side);
  }
  await receive(round % 2 ? [...contenders].reverse() : contenders, events);

  const costs = {};
  for (const { name, side, cost, empty } of contenders) {
    const outcome = await db.row(`SELECT (SELECT count(*)::int FROM ${side.events}) AS recorded,
                                         (SELECT count(*)::int FROM ${side.payments} WHERE (${workload.finished}) IS NOT TRUE) AS unsettled`);
    assert.deepEqual(outcome, { recorded: events, unsettled: 0 });
    costs[name] = { rate: events / cost.elapsed, cpu: (cost.cpu * 1e6) / events, wal: cost.wal / events, stored: ((await sizeOf(side)) - empty) / events };
  }
  return costs;
}

// What an application pays if it connects for each request: loading the library and the configuration.
async function firstReceipts(workload) {
  for (const name of Object.keys(sessions)) await startOver(workload[name]);
  const milliseconds = (side) => async (round) => {
    const client = await db.client();
    const sql = `SELECT status < 300 AS ok FROM requests, ${side.receive} WHERE seq = $1`;
    const elapsed = await seconds(async () => assert.deepEqual((await client.query(sql, [round + 1])).rows, [{ ok: true }]));
    await client.end();
    return elapsed * 1000;
  };
  return alternate({ sphook: milliseconds(workload.sphook), baseline: milliseconds(workload.baseline) }, 31);
}

async function speed(size, shape) {
  const { workload, events, targets } = shape;
  const compare = (measure, rounds) =>
    alternate({ sphook: () => measure(workload.sphook), baseline: () => measure(workload.baseline) }, rounds);
  heading(`${size} bodies: ${events} events of ${await loadRequests(shape)} bytes`);
  const rounds = targets.receive ? 5 : 3;

  if (chosen('PARTS', 'verify') && workload.sphook.verify) {
    const rate = async (side) => events / (await seconds(async () => assert.equal(await verifyAll(side), events)));
    const { sphook, baseline } = await compare(rate, 7);
    ratio('sphook_verify', sphook, baseline, { atLeast: targets.verify });
  }
  for (const [part, label, work] of [
    ['receive', 'sphook_receive, inside the server', receiveInServer],
    ['pgbench', `sphook_receive, ${CLIENTS} clients and real commits`, receiveFromPgbench],
  ]) {
    if (!chosen('PARTS', part)) continue;
    const { sphook, baseline } = await medianRound((round) => costsOfReceiving(shape, work, round), rounds);
    ratio(label, sphook.rate, baseline.rate, { atLeast: targets[part] });
    ratio("  server's CPU for each event", sphook.cpu, baseline.cpu, { unit: ' µs' });
    ratio('  WAL for each event', sphook.wal, baseline.wal, { unit: ' B' });
    if (part === 'receive') ratio('  stored for each event, in all tables', sphook.stored, baseline.stored, { unit: ' B' });
  }
  if (chosen('PARTS', 'first') && targets.receive) {
    const { sphook, baseline } = await firstReceipts(workload);
    ratio("the time of a session's first receipt", sphook, baseline, { unit: ' ms' });
  }
}

async function privateMemory(client) {
  const { rows } = await client.query('SELECT pg_backend_pid() AS pid');
  return fs.readFileSync(`/proc/${rows[0].pid}/status`, 'utf8').match(/RssAnon:\s*(\d+)/)[1] * 1024;
}

async function growthOverAMillionCalls() {
  const events = 10_000;
  await loadRequests({ workload: NATIVE, events, fields: 4 });
  const forged = { receive: "sphook_receive('default', headers, raw || ' ')" };
  const fourPasses = async () => {
    await startOver(NATIVE.sphook);
    assert.equal(await receiveAll(NATIVE.sphook), events); // new
    assert.equal(await receiveAll(NATIVE.sphook), events); // duplicates
    assert.equal(await receiveAll(forged), 0);
    assert.equal(await verifyAll(NATIVE.sphook), events);
  };
  await fourPasses();
  await fourPasses();
  const before = await privateMemory(session);
  for (let calls = 0; calls < scaled(1e6); calls += 4 * events) await fourPasses();
  return (await privateMemory(session)) - before;
}

async function peakDuring(sql, values) {
  await startOver(NATIVE.sphook);
  const client = await db.client();
  await client.query("SELECT sphook_verify('', '', '')");
  const before = await privateMemory(client);
  assert.deepEqual((await client.query(sql, values)).rows, [{ ok: true }]);
  const peak = (await privateMemory(client)) - before;
  await client.end();
  return peak;
}

async function memory() {
  heading("A backend's memory");
  figure('growth over a million calls', (await growthOverAMillionCalls()) / 1024, { unit: ' kB', atMost: 1024 });

  // The kernel's own peak counts shared buffers too. So malloc is told to keep all it has touched.
  cluster.options.env = { MALLOC_MMAP_MAX_: '0', MALLOC_TRIM_THRESHOLD_: String(2048 * MB) };
  await cluster.restart();
  const bytes = await loadRequests({ workload: NATIVE, events: 1, fields: 655_000 });
  const { headers, raw } = await db.row('SELECT headers, raw FROM requests');
  const body = Buffer.from(raw);
  const applied = "SELECT transition = 'applied' AS ok FROM";
  const times = { unit: '× its size' };
  const inServer = await peakDuring(`${applied} requests, sphook_receive('default', headers, raw)`);
  figure(`peak for a body of ${(bytes / MB).toFixed(0)} MB, counting the body`, inServer / bytes, { ...times, atMost: 3 });
  const sent = await peakDuring(`${applied} sphook_receive('default', $1::jsonb, $2::bytea)`, [headers, body]);
  figure('  sent as a parameter', sent / bytes, times);
  figure('  sent as a parameter to length() instead', (await peakDuring('SELECT length($1::bytea) > 0 AS ok', [body])) / bytes, times);
}

for (const [size, shape] of Object.entries(SIZES)) {
  if (chosen('SIZES', size) && process.env.PARTS !== 'memory') await speed(size, shape);
}
if (chosen('PARTS', 'memory')) await memory();
await cluster.remove();
