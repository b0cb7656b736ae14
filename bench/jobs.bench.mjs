// Running and claiming jobs, on workload.sql's 1 KB events. PARTS picks among drain, consume, scale
// and latency.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Logger, runMigrations, runOnce } from 'graphile-worker';
import { consume } from '../examples/consumer.mjs';
import { waitFor } from '../test/support/cluster.mjs';
import { paymentEvent, receive, signNative } from '../test/support/native.mjs';
import { alternate, benchCluster, chosen, figure, heading, median, ratio, scaled, seconds } from './support.mjs';

const SECRET = 'a-benchmark-secret-of-32-bytes..';
const REQUESTS = scaled(20_000, 4);
const CONCURRENCY = 10;

// Autovacuum would land on whichever side happened to be running.
const cluster = await benchCluster({
  preload: true,
  settings: { autovacuum: 'off', jit: 'off', track_commit_timestamp: 'on' },
});

async function newDatabase(name, requests) {
  const db = await cluster.createDatabase(name);
  await db.psql(`${fs.readFileSync(new URL('workload.sql', import.meta.url), 'utf8')}
    SELECT sphook_add_source('default', '${SECRET}', tolerance => '1 hour');
    CREATE TABLE requests AS SELECT * FROM bench_requests(${requests}, 22, '${SECRET}') ORDER BY seq;
    CREATE INDEX ON requests (seq);
    ANALYZE requests;`);
  return db;
}

async function receiveRequests(db, count, after = 0) {
  const accepted = await db.value(`
    SELECT count(*)::int FROM requests, sphook_receive('default', headers, raw)
    WHERE seq > $2 AND seq <= $1::int + $2 AND outcome = 'accepted'`, [count, after]);
  assert.equal(accepted, count);
}

/** The jobs a second at which `work` finishes `count` new ones. */
async function jobRate(db, count, work) {
  await db.query('TRUNCATE sphook.event_store, sphook.job_queue, sphook.job_log');
  await receiveRequests(db, count);
  const rate = await work();
  assert.equal(await db.value('SELECT count(*)::int FROM sphook.events WHERE processed_at IS NOT NULL'), count);
  return rate;
}

async function drain() {
  const db = await newDatabase('drain', REQUESTS);
  await db.psql(`
    CREATE FUNCTION nothing(sphook.events) RETURNS void LANGUAGE plpgsql AS 'BEGIN END';
    SELECT sphook_subscribe('nothing', 'default', handler => 'nothing');

    CREATE TABLE plain_queue (id bigserial PRIMARY KEY, run_at timestamptz NOT NULL DEFAULT clock_timestamp(), payload jsonb);
    CREATE INDEX ON plain_queue (run_at);
    CREATE FUNCTION nothing(jsonb) RETURNS void LANGUAGE plpgsql AS 'BEGIN END';
    CREATE PROCEDURE plain_drain() LANGUAGE plpgsql AS $$
    DECLARE
        job plain_queue;
    BEGIN
        LOOP
            SELECT * INTO job FROM plain_queue WHERE run_at <= now() ORDER BY run_at LIMIT 1 FOR UPDATE SKIP LOCKED;
            EXIT WHEN NOT FOUND;
            PERFORM nothing(job.payload);
            DELETE FROM plain_queue WHERE id = job.id;
            COMMIT;
        END LOOP;
    END $$;`);
  const holder = await db.client();

  async function timeCall(count, procedure, holdSnapshot) {
    if (holdSnapshot) await holder.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM requests');
    const elapsed = await seconds(() => db.query(`CALL ${procedure}()`));
    if (holdSnapshot) await holder.query('COMMIT');
    return count / elapsed;
  }
  const ours = (holdSnapshot) => () => jobRate(db, REQUESTS, () => timeCall(REQUESTS, 'sphook_process', holdSnapshot));

  // A shorter queue favours it, since it slows as dead rows pile up.
  const plain = (holdSnapshot) => async () => {
    const count = REQUESTS / 4;
    await db.query(`
      TRUNCATE plain_queue;
      INSERT INTO plain_queue (payload) SELECT raw::jsonb FROM requests WHERE seq <= ${count};
      ANALYZE plain_queue;`);
    const rate = await timeCall(count, 'plain_drain', holdSnapshot);
    assert.equal(await db.value('SELECT count(*)::int FROM plain_queue'), 0);
    return rate;
  };

  const rates = await alternate({ sphook: ours(false), plain: plain(false), held: ours(true), plainHeld: plain(true) }, 3);
  heading('Draining no-op handlers, against a SKIP LOCKED loop with one job per transaction');
  ratio('sphook_process', rates.sphook, rates.plain, { atLeast: 4 });
  ratio('with an old snapshot held open', rates.held, rates.plainHeld);
  ratio('  against its own rate without one', rates.held, rates.sphook);
}

async function consumers() {
  const count = scaled(4000, 4);
  const db = await newDatabase('consume', count);
  await db.query("SELECT sphook_subscribe('mail', 'default')");
  const pool = db.pool({ max: CONCURRENCY + 1 });
  pool.on('connect', (client) => client.on('error', (error) => assert.fail(error)));
  const graphile = { pgPool: pool, concurrency: CONCURRENCY, noHandleSignals: true, logger: new Logger(() => () => {}) };
  await runMigrations(graphile);

  async function example(copies, concurrency) {
    const stop = new AbortController();
    let handled = 0;
    const handle = async () => ++handled === count && stop.abort();
    const start = () => consume({ pool, subscription: 'mail', handle, signal: stop.signal, concurrency });
    return count / (await seconds(() => Promise.all(Array.from({ length: copies }, start))));
  }

  const rates = await alternate({
    sphook: () => jobRate(db, count, () => example(1, CONCURRENCY)),
    oneByOne: () => jobRate(db, count, () => example(CONCURRENCY, 1)),
    singly: () => jobRate(db, count, async () => {
      const claim = { name: 'claim', text: "SELECT * FROM sphook_claim('mail', 1)" };
      async function worker() {
        for (let job; (job = (await pool.query(claim)).rows[0]); ) {
          await pool.query({ name: 'complete', text: 'SELECT sphook_complete($1)', values: [job.lease_token] });
        }
      }
      return count / (await seconds(() => Promise.all(Array.from({ length: CONCURRENCY }, worker))));
    }),
    async graphile() {
      await db.query(`
        TRUNCATE graphile_worker._private_jobs;
        SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(
            SELECT ('mail', raw::json, NULL, NULL, NULL, NULL, NULL, NULL)::graphile_worker.job_spec FROM requests));
        ANALYZE graphile_worker._private_jobs;`);
      let handled = 0;
      const elapsed = await seconds(() => runOnce({ ...graphile, taskList: { mail: () => void handled++ } }));
      assert.equal(handled, count);
      await waitFor(() => db.value('SELECT count(*) = 0 FROM graphile_worker.jobs'), 'its last completions');
      return count / elapsed;
    },
  }, 3);
  await pool.end();
  heading(`Claiming and completing from Node, ${CONCURRENCY} jobs at a time`);
  ratio('examples/consumer.mjs against graphile-worker', rates.sphook, rates.graphile, { atLeast: 1 });
  ratio('ten copies of it, each with one job per call', rates.oneByOne, rates.graphile, { atLeast: 1 });
  ratio('claim and complete as separate calls', rates.singly, rates.graphile, { atLeast: 1 });
}

async function scale() {
  const perRound = 2000;
  const rounds = Number(process.env.ROUNDS ?? 7);

  // Only the number of stored events matters here, so theirs are short bodies.
  async function contender(stored) {
    const db = await newDatabase(`scale_${stored}`, perRound * rounds);
    await db.psql(`
      SELECT sphook_subscribe('mail', 'default');
      INSERT INTO sphook.event_store (received_at, secret_id, open_jobs, source, event_id, event_type, key, headers, body)
      SELECT clock_timestamp(), 1, 0, 'default', 'evt_' || md5('old' || n), 'payment.seen', 'pay_' || n, '{}', '{}'
      FROM generate_series(1, ${stored}) n;
      INSERT INTO sphook.job_queue (created_at, due_at, is_transition, subscription, source, event_id, key)
      SELECT received_at, received_at, false, 'mail', source, event_id, key FROM sphook.event_store;
      VACUUM ANALYZE;`);

    async function claim() {
      for (let claimed = 0; claimed < perRound; claimed += 10) {
        const sql = "SELECT sphook_complete_all(array_agg(lease_token)) FROM sphook_claim('mail', 10)";
        assert.equal(await db.value(sql), 10);
      }
    }
    return async (round) => ({
      receive: perRound / (await seconds(() => receiveRequests(db, perRound, round * perRound))),
      claim: perRound / (await seconds(claim)),
    });
  }

  const { small, large } = await alternate({ small: await contender(scaled(100_000)), large: await contender(scaled(1_000_000)) }, rounds);
  heading(`With ${scaled(1_000_000).toLocaleString('en-US')} stored events and waiting jobs, against a tenth as many`);
  ratio('receipt', large.receive, small.receive, { atLeast: 0.8 });
  ratio('claim and complete', large.claim, small.claim, { atLeast: 0.8 });
}

async function latency() {
  const db = await newDatabase('latency', 0);
  await db.psql(`
    CREATE TABLE commits (event_id text);
    CREATE TABLE starts (event_id text, at timestamptz);
    CREATE FUNCTION note_start(e sphook.events) RETURNS void LANGUAGE sql AS $$
        INSERT INTO starts VALUES (e.event_id, clock_timestamp());
        SELECT pg_sleep(5) WHERE e.key = 'slow' $$;
    SELECT sphook_subscribe('note', 'default', handler => 'note_start');`);
  await cluster.reload({ 'sphook.databases': 'latency' });
  await waitFor(() => db.value("SELECT running > 0 FROM sphook.worker_status() WHERE role = 'jobs'"), 'the worker');

  const samples = 50;
  for (let n = 0; n < samples; n++) {
    const body = paymentEvent('pay', 'seen');
    await db.query("INSERT INTO commits SELECT event_id FROM sphook_receive('default', $1, $2::text)", [signNative(SECRET, body), body]);
    await sleep(40);
  }
  await waitFor(() => db.value('SELECT count(*) = $1 FROM starts', [samples]), 'the handlers');

  // A commit's timestamp is taken before its flush, so this includes the flush.
  const delays = await db.value(`
    SELECT array_agg(extract(epoch FROM s.at - pg_xact_commit_timestamp(c.xmin))::float8 * 1000)
    FROM commits c JOIN starts s USING (event_id)`);

  const receipts = [];
  for (let n = 0; n < 200; n++) {
    const body = paymentEvent('slow', 'seen');
    receipts.push(1000 * (await seconds(() => receive(db, 'default', signNative(SECRET, body), body))));
  }
  assert.ok(await db.value("SELECT count(*) > 0 FROM sphook.jobs WHERE status = 'running'"));

  heading('The background worker');
  figure('median from commit to handler start, idle', median(delays), { unit: ' ms', atMost: 10 });
  figure('median receipt during a five-second handler', median(receipts), { unit: ' ms' });
  await cluster.reload({ 'sphook.databases': '' });
}

const parts = { drain, consume: consumers, scale, latency };
for (const [name, part] of Object.entries(parts)) {
  if (chosen('PARTS', name)) await part();
}
await cluster.remove();
