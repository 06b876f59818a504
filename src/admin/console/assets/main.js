// Polls the gateway, and turns clicks and keys into its actions.

import { showLoad } from "./charts.js";
import { byId, setText } from "./dom.js";
import { setState, showEndings, showSessions, showStatus } from "./view.js";

const REFRESH_MS = 2000;
const TYPING_MS = 150;
const NOTICE_MS = 6000;

const page = {
  listing: { sessions: [], matched: 0 },
  /** @type {?number} */
  selected: null,
  /** @type {?string} */
  user: null,
  isFrozen: false,
  /** Counts refreshes, so that a slow answer cannot replace a newer one. */
  round: 0,
  refreshTimer: 0,
  noticeTimer: 0,
};

/** @type {(method: string, request: object) => Promise<object>} */
async function call(method, request) {
  // Not relative to the whole address: fetch refuses one that holds a user's name.
  const response = await fetch(new URL(`console/${method}`, location.origin + location.pathname), {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(request),
    signal: AbortSignal.timeout(10_000),
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @type {() => object} */
function filter() {
  const state = document.querySelector("#states :checked").value;
  const disconnected = state === "disconnected";
  const search = byId("search").value.trim() || null;
  return { search, user: page.user, command: disconnected ? null : state || null, disconnected };
}

/** @type {() => object | undefined} */
const selection = () => page.listing.sessions.find((session) => session.id === page.selected);

/** @type {() => void} */
function redraw() {
  showSessions(page.listing, Object.values(filter()).some(Boolean), selection());
  byId("only").hidden = page.user === null;
  setText(byId("only"), `${page.user} ×`);
}

/** @type {(delay: number) => void} */
function refreshIn(delay) {
  clearTimeout(page.refreshTimer);
  const round = ++page.round;
  page.refreshTimer = setTimeout(async () => {
    const answer = await call("overview", filter()).catch((error) => error);
    if (round !== page.round) return;
    if (!page.isFrozen && !document.hidden) refreshIn(REFRESH_MS);
    document.body.classList.toggle("stale", answer instanceof Error);
    if (answer instanceof Error) {
      setState(byId("link"), "No answer");
      return notify(answer.message, true);
    }
    setState(byId("link"), page.isFrozen ? "Frozen" : answer.status.draining ? "Draining" : "Live");
    page.listing = answer.listing;
    showLoad(answer.status);
    showStatus(answer.status);
    showEndings(answer.endings);
    redraw();
  }, delay);
}

/** @type {(text: string, isError?: boolean) => void} */
function notify(text, isError = false) {
  setText(byId("notice"), text);
  byId("notice").classList.toggle("error", isError);
  clearTimeout(page.noticeTimer);
  page.noticeTimer = setTimeout(() => setText(byId("notice"), ""), NOTICE_MS);
}

/**
 * Rows move between refreshes, so whatever harms a client first names its target.
 * @type {(verb: string, target: string, consequence: string) => Promise<boolean>}
 */
function confirmed(verb, target, consequence) {
  const dialog = byId("confirm");
  setText(byId("question"), `${verb} ${target}?`);
  setText(byId("consequence"), consequence);
  setText(byId("agree"), verb === "Cancel" ? "Cancel statement" : verb);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

/** @type {(method: string, request: object, describe: (reply: object) => string) => Promise<void>} */
async function act(method, request, describe) {
  try {
    notify(describe(await call(method, request)));
  } catch (error) {
    notify(error.message, true);
  }
  refreshIn(0);
}

/** @type {Record<string, (session: object) => Promise<void>>} */
const sessionActions = {
  async kill({ id, user }) {
    if (!(await confirmed("Kill", `session ${id} of ${user}`, "It ends now, and its transaction rolls back."))) return;
    await act("kill", { id, user }, ({ ids }) => (ids.length ? `Killed session ${id}.` : `Session ${id} has ended.`));
  },
  async cancel({ id, user }) {
    if (!(await confirmed("Cancel", `the statement of session ${id}`, `The session of ${user} stays open.`))) return;
    await act("cancel", { id }, ({ cancelled }) =>
      cancelled ? `Cancelled the statement of session ${id}.` : `Session ${id} is running no statement.`,
    );
  },
};

/** @type {(step: number) => void} */
function moveSelection(step) {
  const { sessions } = page.listing;
  const index = Math.max(0, Math.min(sessions.indexOf(selection()) + step, sessions.length - 1));
  page.selected = sessions[index]?.id ?? null;
  document.activeElement.blur();
  redraw();
  byId("sessions").children[index]?.scrollIntoView({ block: "nearest" });
}

/** @type {() => void} */
function clear() {
  if (!selection()) {
    byId("search").value = "";
    document.querySelector("#states input").checked = true;
    page.user = null;
  }
  page.selected = null;
  document.activeElement.blur();
  refreshIn(0);
}

/** @type {() => void} */
function toggleFreeze() {
  page.isFrozen = !page.isFrozen;
  byId("freeze").ariaPressed = String(page.isFrozen);
  refreshIn(0);
}

/** @type {() => void} */
function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = system === "dark" ? "light" : "dark";
  localStorage.theme = localStorage.theme === other ? "" : other;
  document.documentElement.dataset.theme = localStorage.theme;
}

/** @type {Record<string, () => unknown>} */
const keys = {
  "/": () => byId("search").select(),
  j: () => moveSelection(1),
  k: () => moveSelection(-1),
  ArrowDown: () => moveSelection(1),
  ArrowUp: () => moveSelection(-1),
  c: () => selection() && sessionActions.cancel(selection()),
  x: () => selection() && sessionActions.kill(selection()),
  f: toggleFreeze,
  t: toggleTheme,
  Escape: clear,
};

document.addEventListener("keydown", (event) => {
  const isTyped = event.target === byId("search") && event.key.length === 1;
  if (isTyped || event.ctrlKey || event.metaKey || event.altKey || byId("confirm").open || !keys[event.key]) return;
  event.preventDefault();
  keys[event.key]();
});

/** @type {(id: string, selector: string, handle: (key: string, target: HTMLElement) => unknown) => void} */
function onClick(id, selector, handle) {
  byId(id).addEventListener("click", ({ target }) => {
    if (target.closest(selector)) handle(target.closest("[data-key]").dataset.key, target);
  });
}

onClick("sessions", "tr", (id, target) => {
  page.selected = Number(id);
  redraw();
  sessionActions[target.dataset.action]?.(selection());
});
onClick("backends", "button", async (backend, button) => {
  if (button.textContent === "Resume") await act("resume", { backend }, () => `Resumed ${backend}.`);
  else if (await confirmed("Pause", `the backend ${backend}`, "Its new statements wait until you resume it.")) {
    await act("pause", { backend }, () => `Paused ${backend}.`);
  }
});

/** @type {(user: ?string) => void} */
function showOnly(user) {
  page.user = user;
  refreshIn(0);
}

onClick("users", "button", showOnly);
byId("only").addEventListener("click", () => showOnly(null));
byId("search").addEventListener("input", () => refreshIn(TYPING_MS));
byId("states").addEventListener("change", () => refreshIn(0));
byId("freeze").addEventListener("click", toggleFreeze);
byId("theme").addEventListener("click", toggleTheme);
document.addEventListener("visibilitychange", () => document.hidden || page.isFrozen || refreshIn(0));

document.documentElement.dataset.theme = localStorage.theme ?? "";
refreshIn(0);
