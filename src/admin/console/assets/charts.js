// Small charts of load, from the statuses that this page has seen.

import { byId, fill, list } from "./dom.js";
import { bytes, count } from "./format.js";

const WINDOW_SECONDS = 180;

/** @type {object[]} */
let samples = [];

/** @type {(status: object) => void} */
export function showLoad(status) {
  const now = status.uptime_seconds;
  // A sample from the future is from before a restart.
  if (samples.at(-1)?.at > now) samples = [];
  samples = samples.filter(({ at }) => at >= now - WINDOW_SECONDS);
  const last = samples.at(-1);
  // Typing in the filter refreshes often, and a rate over so short a time is noise.
  if (!last || now - last.at >= 1) samples.push(sample(status, last));

  const latest = samples.at(-1);
  const busy = (key) => count(sum(status, key));
  const hasOwnQuota = status.flight_max_connections < status.max_connections;
  const flight = ` · Flight ${count(status.flight_sessions)} of ${count(status.flight_max_connections)}`;
  const quota = `of ${count(status.max_connections)}${hasOwnQuota ? flight : ""}`;
  const failures = `${count(latest.errors)} failing · ${count(status.totals.statements)} in all`;
  const charts = [
    { key: "sessions", title: "Sessions", value: count(status.sessions), note: quota },
    { key: "running", title: "Running", value: busy("running"), note: `${busy("queued")} queued` },
    { key: "statements", title: "Statements a second", value: count(latest.statements), note: failures },
    { key: "bytes", title: "Sent a second", value: bytes(latest.bytes), note: `${bytes(status.totals.bytes)} in all` },
  ];
  list(byId("load"), "chart", charts, (chart) => chart.key, draw);
}

/** @type {(status: object, key: string) => number} */
const sum = (status, key) => status.backends.reduce((total, backend) => total + backend[key], 0);

/** @type {(status: object, last?: object) => object} */
function sample(status, last) {
  const { totals, sessions, uptime_seconds: at } = status;
  const rate = (key) => (last ? Math.max(totals[key] - last.totals[key], 0) / (at - last.at) : 0);
  const rates = { statements: rate("statements"), errors: rate("errors"), bytes: rate("bytes") };
  return { at, totals, sessions, running: sum(status, "running"), ...rates };
}

/** @type {(figure: HTMLElement, chart: object) => void} */
function draw(figure, chart) {
  fill(figure, chart);
  const end = samples.at(-1).at;
  const top = Math.max(1, ...samples.map((each) => each[chart.key]));
  // A page that has just opened fills its charts soon, and then widens them to the whole window.
  const span = Math.max(end - samples[0].at, WINDOW_SECONDS / 9);
  const x = ({ at }) => 100 - (100 * (end - at)) / span;
  const points = samples.map((each) => `${x(each)},${29 - (26 * each[chart.key]) / top}`).join(" ");
  figure.querySelector("polyline").setAttribute("points", points);
  figure.querySelector("polygon").setAttribute("points", `${x(samples[0])},30 ${points} 100,30`);
}
