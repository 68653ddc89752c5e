// The server renders each screen. This script fetches the one that the address names, and keeps it current or marks it as old.
import { read, request, sentence, slowTimeout } from "./api.js";
import { ask } from "./dialogs.js";
import { patch } from "./patch.js";

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const refreshEvery = 3000;
// patience is how long an answer may take before the screen is marked as old, and readTimeout before it is asked for again.
const patience = 4000;
const readTimeout = 35_000;

// Each section has a screen for its list, and one for a thing in it.
const sections = {
  "": ["overview"],
  stores: ["stores", "store"],
  runs: ["runs", "run"],
  obligations: ["obligations", "obligation"],
  holds: ["holds", "hold"],
  requests: ["requests", "request"],
  log: ["audit"],
  why: ["explain"],
};

// screenAt reads an address such as #/stores/NAME or #/log?q=WORD.
function screenAt(hash) {
  const [, section = "", name = "", query = ""] = hash.match(/^#\/([^/?]*)\/?([^?]*)\??(.*)$/) ?? [];
  const parameters = new URLSearchParams(query);
  const screen = Object.hasOwn(sections, section) ? sections[section][name ? 1 : 0] : undefined;
  // The name stays encoded, since it need not be UTF-8.
  const named = name && `name=${name.replace(/[&+#;]/g, encodeURIComponent)}&`;
  // A screen that searches the log or reads a store is fetched once, and says when that was.
  const isLive = !["q", "item", "counts"].some((key) => parameters.get(key));
  return { section, isLive, path: screen && `page/${screen}?${named}${parameters}` };
}

// A link such as the demo's brings a token in its fragment, which no server sees.
function takeLinkToken() {
  const [, before, token] = location.hash.match(/^(.*?)[#?&]token=([^&]+)$/) ?? [];
  if (!token) return;
  sessionStorage.token = new URLSearchParams(`token=${token}`).get("token");
  history.replaceState(null, "", location.pathname + before);
}

function banner(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
  byId(id).hidden = !text;
}

// clockOffset turns this machine's time into the server's.
let clockOffset = 0;
const relativeTime = new Intl.RelativeTimeFormat("en");
const units = [["day", 86_400_000, 2], ["hour", 3_600_000, 2], ["minute", 60_000, 1]];

function distance(milliseconds) {
  const [unit, length] = units.find(([, length, least]) => Math.abs(milliseconds) >= length * least) ?? [];
  if (unit) return relativeTime.format(Math.round(milliseconds / length), unit);
  return milliseconds > 2000 ? "within a minute" : "just now";
}

function showAges(root) {
  for (const time of root.querySelectorAll("time.ago")) {
    const text = distance(Date.parse(time.dateTime) - Date.now() - clockOffset);
    if (time.textContent !== text) time.textContent = text;
  }
}

function showSession(session) {
  const right = session?.access === "write" ? "may make changes" : "read only";
  byId("who").textContent = session ? `${session.name ?? "Not signed in"}, ${right}` : "";
  byId("sign").textContent = sessionStorage.token ? "Sign out" : "Sign in";
  document.body.classList.toggle("writes", session?.access === "write");
}

function showMessage(title, text) {
  const card = Object.assign(document.createElement("section"), { className: "card message" });
  card.append(Object.assign(document.createElement("h1"), { textContent: title, tabIndex: -1 }));
  card.append(Object.assign(document.createElement("p"), { textContent: text }));
  const holder = document.createDocumentFragment();
  holder.append(card);
  patch(main, holder);
  document.title = `${title} – keeptil`;
}

// visit is the stay at one address. `confirmed` is when its screen was last known to be current, and `asked` when the open request began.
let visit;

function showScreen(html) {
  const fetched = document.createElement("template");
  fetched.innerHTML = html;
  const heading = fetched.content.querySelector("h1");
  heading.tabIndex = -1;
  document.title = `${heading.textContent} – keeptil`;
  showAges(fetched.content);
  if (visit.isShown) return patch(main, fetched.content);
  main.replaceChildren(fetched.content);
  visit.isShown = true;
  if (visit.focus !== undefined && !document.querySelector("dialog")) (byId(visit.focus) ?? heading).focus({ preventScroll: true });
}

// showAge marks the screen as old as soon as it cannot be vouched for.
function showAge() {
  const now = Date.now();
  const isSilent = visit.asked !== undefined && now - visit.asked > patience;
  const wasAsleep = visit.isShown && visit.asked !== undefined && now - visit.confirmed > refreshEvery + 2 * patience;
  const why = visit.failure ?? (isSilent ? "the server does not answer" : wasAsleep ? "this page has not been refreshed" : "");
  const since = new Date(visit.confirmed + clockOffset).toISOString().slice(11, 19);
  const howLong = now - visit.confirmed < 60_000 ? "" : `, ${distance(visit.confirmed - now)}`;
  const age = visit.isShown ? ` What you see is old: it is from ${since} UTC${howLong}.` : "";
  banner("trouble", why && sentence(why) + age);
  main.classList.toggle("old", Boolean(why));
  showAges(main);
}

function refuseSession(error) {
  visit.isShown = false;
  if (sessionStorage.token) {
    delete sessionStorage.token;
    banner("refusal", `Your token was refused, so you are signed out. ${sentence(error.message)}`);
    queueMicrotask(refresh);
  }
  showSession();
  showMessage("Sign in to see this page", "Use the button above, and enter one of the policy's serve.tokens.");
}

// loadScreen gives a screen that is fetched once all the time that it needs.
async function loadScreen(signal) {
  const { path, isLive } = visit;
  if (!path) throw Object.assign(new Error("this page has no such address"), { status: 404 });
  if (!isLive) visit.asked = undefined;
  const html = await (await request(path, { signal, timeout: isLive ? readTimeout : slowTimeout })).text();
  if (!signal.aborted) showScreen(html);
}

let refreshing, timer, isIdle;
async function refresh({ again = false } = {}) {
  refreshing?.abort();
  clearTimeout(timer);
  isIdle = false;
  const { signal } = (refreshing = new AbortController());
  visit.asked = Date.now();
  showAge();
  try {
    const session = await read("session", { signal, timeout: readTimeout });
    if (signal.aborted) return;
    clockOffset = Date.parse(session.time) - Date.now();
    showSession(session);
    if (session.name) banner("refusal", "");
    if (visit.isLive || !visit.isShown || again) await loadScreen(signal);
    if (signal.aborted) return;
    Object.assign(visit, { confirmed: Date.now(), failure: undefined });
  } catch (error) {
    if (signal.aborted) return;
    const isRefusal = [400, 401, 404].includes(error.status);
    visit.failure = isRefusal ? undefined : error.message;
    visit.isShown &&= !isRefusal;
    if (error.status === 401) refuseSession(error);
    else if (isRefusal) showMessage("There is nothing here", sentence(error.message));
  }
  visit.asked = undefined;
  showAge();
  isIdle = true;
  timer = setTimeout(() => document.hidden || refresh(), refreshEvery);
}

// arrive never leaves one address's screen under another's. `focus` is the id of what gets the focus, if the new screen has it.
function arrive(focus) {
  takeLinkToken();
  visit = { ...screenAt(location.hash), focus, isShown: false, confirmed: Date.now() };
  for (const link of document.querySelectorAll(".top nav a")) link.ariaCurrent = link.hash === `#/${visit.section}` ? "page" : null;
  const waiting = visit.isLive ? "Loading…" : "Searching. This can take a while…";
  main.replaceChildren(Object.assign(document.createElement("p"), { className: "loading", textContent: waiting }));
  refresh();
}

const focusInScreen = () => (main.contains(document.activeElement) ? document.activeElement.id : "");

function go(hash) {
  if (hash === location.hash) arrive(focusInScreen());
  else location.hash = hash;
}

main.addEventListener("click", (event) => {
  const { opens, asks, ...data } = event.target.closest("button")?.dataset ?? {};
  if (opens || asks) ask(opens ?? asks, Object.fromEntries(Object.entries(data).map(([key, value]) => [key, JSON.parse(value)])), () => refresh({ again: true }));
  if (event.target.closest("a")?.getAttribute("href") === location.hash) go(location.hash);
});

main.addEventListener("submit", (event) => {
  event.preventDefault();
  const given = [...new FormData(event.target)].filter(([, value]) => value);
  go(`#/${event.target.dataset.goes}?${new URLSearchParams(given)}`);
});

byId("sign").addEventListener("click", () => {
  if (!sessionStorage.token) return ask("token", {}, () => refresh({ again: true }));
  delete sessionStorage.token;
  showSession();
  arrive();
});

addEventListener("hashchange", () => arrive(focusInScreen()));
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && isIdle) refresh();
});
arrive();
setInterval(showAge, 1000);
