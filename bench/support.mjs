// What every benchmark shares: a production-like cluster, alternating rounds, and the table.
import fs from 'node:fs';
import { startCluster } from '../test/support/cluster.mjs';

/** startCluster(), with real commits and room to work, and with no checkpoint in mid-round. */
export async function benchCluster({ settings, ...options } = {}) {
  const realistic = { fsync: 'on', shared_buffers: '1GB', min_wal_size: '2GB', max_wal_size: '8GB', checkpoint_timeout: '1h' };
  const cluster = await startCluster({ ...options, settings: { ...realistic, ...settings } });

  // A server that has run for a while reuses its WAL files, where a new one must first fill each with zeros.
  await cluster.database().psql(`${"SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal();".repeat(128)} CHECKPOINT`);
  return cluster;
}

/** A size of the workload, shrunk by the environment variable SCALE (such as 0.1) to a multiple of `step`. */
export function scaled(size, step = 1) {
  return Math.max(1, Math.round((size * Number(process.env.SCALE ?? 1)) / step)) * step;
}

/** Whether an environment variable, such as PARTS, lists the name. One that is not set lists every name. */
export function chosen(variable, name) {
  return process.env[variable]?.split(/[ ,]+/).includes(name) ?? true;
}

/** How long `work` takes, in seconds. */
export async function seconds(work) {
  const started = performance.now();
  await work();
  return (performance.now() - started) / 1000;
}

/** The CPU time that a cluster's processes have used so far, those that have ended included, in seconds. */
export function serverCpu(cluster) {
  const TICKS_PER_SECOND = 100;
  const postmaster = parseInt(fs.readFileSync(`${cluster.dataDir}/postmaster.pid`, 'utf8'));
  const read = (pid, file) => fs.readFileSync(`/proc/${pid}/task/${pid}/${file}`, 'utf8').trim();
  const children = () => read(postmaster, 'children');
  // Fields 14 to 17 of stat: its own user and system time, and that of the children it has reaped.
  const ticks = (pid) => read(pid, 'stat').split(') ').at(-1).split(' ').slice(11, 15).map(Number);

  // A backend that ends meanwhile would be counted twice or not at all, so then count again.
  for (;;) {
    const before = children();
    try {
      const total = [postmaster, ...before.split(' ')].flatMap(ticks).reduce((sum, value) => sum + value);
      if (children() === before) return total / TICKS_PER_SECOND;
    } catch (error) {
      if (children() === before) throw error;
    }
  }
}

export function median(values) {
  const sorted = [...values].sort((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)] + sorted[Math.floor(sorted.length / 2)]) / 2;
}

/**
 * Runs each contender once a round, reversing their order each time so that none always goes
 * first. A contender returns a number, or an object of numbers; the result holds their medians.
 */
export async function alternate(contenders, rounds = 5) {
  const names = Object.keys(contenders);
  const samples = Object.fromEntries(names.map((name) => [name, []]));
  for (let round = 0; round < Number(process.env.ROUNDS ?? rounds); round++, names.reverse()) {
    for (const name of names) samples[name].push(await contenders[name](round));
  }
  const summarise = (values) =>
    typeof values[0] === 'number'
      ? median(values)
      : Object.fromEntries(Object.keys(values[0]).map((key) => [key, median(values.map((value) => value[key]))]));
  return Object.fromEntries(names.map((name) => [name, summarise(samples[name])]));
}

/**
 * For a round that measures both sides, and returns `{sphook, baseline}` with a `rate` in each.
 * Returns the round whose ratio of the rates is the median.
 */
export async function medianRound(measure, rounds = 5) {
  const results = [];
  for (let round = 0; round < Number(process.env.ROUNDS ?? rounds); round++) results.push(await measure(round));
  const lead = ({ sphook, baseline }) => sphook.rate / baseline.rate;
  return results.sort((a, b) => lead(a) - lead(b))[Math.floor((results.length - 1) / 2)];
}

const number = (value) => value.toLocaleString('en-US', Math.abs(value) < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });

function print(label, figures, verdict) {
  console.log(`  ${label.padEnd(46)} ${figures.padEnd(58)} ${verdict}`.trimEnd());
}

function judge(value, { atLeast, atMost }, unit) {
  if (atLeast === undefined && atMost === undefined) return '';
  const met = value >= (atLeast ?? -Infinity) && value <= (atMost ?? Infinity);
  const target = atLeast === undefined ? `at most ${number(atMost)}` : `at least ${number(atLeast)}`;
  return `${met ? 'meets' : 'MISSES'} ${target}${unit}`;
}

export function heading(text) {
  console.log(`\n${text}`);
}

/** Prints sphook's figure, the baseline's and their ratio, against `atLeast` or `atMost` if given. */
export function ratio(label, sphook, baseline, { unit = '/s', ...target } = {}) {
  const times = sphook / baseline;
  const figures = `${times.toFixed(2).padStart(6)}×  ${number(sphook)}${unit} against ${number(baseline)}${unit}`;
  print(label, figures, judge(times, target, '×'));
}

/** Prints a figure that has no baseline. */
export function figure(label, value, { unit = '', ...target } = {}) {
  print(label, `${number(value).padStart(6)}${unit}`, judge(value, target, unit));
}
