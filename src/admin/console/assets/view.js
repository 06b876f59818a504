// Shows the gateway's state.

import { byId, fill, list, setText } from "./dom.js";
import { bytes, count, duration } from "./format.js";

const SHOWN_USERS = 8;

/** @type {(element: HTMLElement, state: string) => void} */
export function setState(element, state) {
  setText(element, state);
  element.dataset.state = state;
}

/** @type {(status: object) => void} */
export function showStatus(status) {
  document.title = `${count(status.sessions)} · Flightgate`;
  setText(byId("about"), `${status.version} · ${location.host} · up ${duration(status.uptime_seconds)}`);
  list(byId("backends"), "backend", status.backends, (backend) => backend.name, showBackend);
  const share = (user) => user.sessions / user.max_connections;
  const users = status.users.filter((user) => user.sessions > 0).sort((one, other) => share(other) - share(one));
  list(byId("users"), "user", users.slice(0, SHOWN_USERS), (user) => user.name, showUser);
}

/** @type {(endings: object[]) => void} */
export function showEndings(endings) {
  const show = (item, ending) => {
    fill(item, { ...ending, ago: duration(ending.seconds_ago).split(" ")[0] });
    item.dataset.kind = ending.kind;
    item.title = `${ending.user}: ${ending.reason} (${ending.token_id})`;
  };
  list(byId("endings"), "ending", endings, (ending) => ending.id, show);
}

/** @type {(listing: {sessions: object[], matched: number}, isFiltered: boolean, selected?: object) => void} */
export function showSessions({ sessions, matched }, isFiltered, selected) {
  const show = (row, session) => showSession(row, session, session === selected);
  list(byId("sessions"), "session", sessions, (session) => session.id, show);
  const part = sessions.length < matched ? `first ${sessions.length} of ` : "";
  setText(byId("matched"), part + count(matched));
  byId("empty").hidden = matched > 0;
  setText(byId("empty"), isFiltered ? "No session matches." : "No session is open.");
  byId("detail").hidden = !selected;
  if (selected) showDetail(selected);
}

/** @type {(row: HTMLElement, session: object, isSelected: boolean) => void} */
function showSession(row, session, isSelected) {
  const isIdle = session.command === "Sleep";
  fill(row, {
    ...session,
    host: session.host.replace(/:\d+$/, ""),
    time: duration(session.time),
    transaction: session.transaction_time === null ? "" : duration(session.transaction_time),
    sent: session.bytes ? bytes(session.bytes) : "",
    sql: (session.info ?? "").slice(0, 300),
  });
  const idle = session.connected ? "Idle" : "Disconnected";
  setState(row.querySelector(".state"), isIdle ? idle : { Query: "Running", Queued: "Queued" }[session.command]);
  const progress = row.querySelector("progress");
  progress.hidden = session.progress === null;
  progress.value = session.progress ?? 0;
  row.querySelector("[data-action=cancel]").hidden = isIdle;
  row.ariaCurrent = String(isSelected);
}

/** @type {(session: object) => void} */
function showDetail(session) {
  const facts = [
    `Session ${session.id}`,
    `${session.user} at ${session.host}`,
    [session.backend, session.db].filter(Boolean).join(" / "),
    session.protocol,
    session.client,
    session.token_id,
    session.progress !== null && `${Math.floor(session.progress * 100)}% done`,
  ];
  setText(byId("facts"), facts.filter(Boolean).join("  ·  "));
  setText(byId("statement"), session.info ?? "");
}

/** @type {(item: HTMLElement, backend: object) => void} */
function showBackend(item, backend) {
  const { name, kind, running, queued, leases, paused, healthy } = backend;
  const work = `${kind} · ${count(running)} running · ${count(queued)} queued · ${count(leases)} leased`;
  fill(item, { name, work, verb: paused ? "Resume" : "Pause" });
  setState(item.querySelector(".state"), paused ? "Paused" : healthy ? "Up" : "Down");
}

/** @type {(item: HTMLElement, user: object) => void} */
function showUser(item, { name, sessions, disconnected, max_connections: limit }) {
  const gone = disconnected ? `${count(disconnected)} disconnected · ` : "";
  fill(item, { name, use: `${gone}${count(sessions)} of ${count(limit)}` });
  const progress = item.querySelector("progress");
  progress.value = Math.min(sessions / limit, 1);
  progress.classList.toggle("full", progress.value >= 0.9);
}
