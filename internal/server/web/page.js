// The server renders every part. This script fetches them, and sends changes to the API.
const byId = (id) => document.getElementById(id);
const refreshEvery = 5000;
const auditRows = 15;

// The demo's link brings its token in the fragment, which no server sees.
function takeLinkToken() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    sessionStorage.token = given;
    history.replaceState(null, "", location.pathname);
  }
}

async function request(path, { method = "GET", body, token = sessionStorage.token } = {}) {
  const headers = { "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token}`;
  const response = await fetch(path, { method, headers, body: body && JSON.stringify(body) });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: `the server answered with status ${response.status}` }));
  throw Object.assign(new Error(error), { status: response.status });
}

const send = async (path, body) => (await request(`api/v1/${path}`, { method: "POST", body })).json();

function warn(place, text) {
  if (place.textContent !== text) place.textContent = text;
  place.hidden = !text;
}

// show replaces only the parts that have changed, and keeps the focus and what is unfolded.
const shown = new Map();
function show(html) {
  const fetched = document.createElement("template");
  fetched.innerHTML = html;
  for (const part of fetched.content.querySelectorAll("[data-part]")) {
    const place = byId(part.dataset.part);
    if (shown.get(place) === part.innerHTML) continue;
    shown.set(place, part.innerHTML);
    const focused = place.contains(document.activeElement) && document.activeElement.id;
    const unfolded = [...place.querySelectorAll("details[open]")].map((details) => details.id);
    place.replaceChildren(...(part.content ?? part).childNodes);
    for (const id of unfolded) byId(id)?.setAttribute("open", "");
    if (focused) byId(focused)?.focus({ preventScroll: true });
  }
}

let search = {};
let newest = 0;
async function refresh() {
  const turn = ++newest;
  const main = document.querySelector("main");
  byId("sign").textContent = sessionStorage.token ? "Sign out" : "Sign in";
  try {
    const paths = ["page/overview", `page/audit?${new URLSearchParams({ ...search, limit: auditRows })}`];
    const parts = await Promise.all(paths.map(async (path) => (await request(path)).text()));
    if (turn !== newest) return;
    parts.forEach(show);
    main.hidden = false;
    warn(byId("trouble"), "");
  } catch (error) {
    if (turn !== newest) return;
    const refused = error.status === 401;
    main.hidden ||= refused;
    if (refused && sessionStorage.token) return signOut();
    warn(byId("trouble"), refused ? `Sign in to see this page: ${error.message}.` : `What you see may be out of date: ${error.message}.`);
  }
}

function signOut() {
  delete sessionStorage.token;
  return refresh();
}

const notes = (report) => (report.notes ?? []).map((note) => ` Note: ${note.text}.`).join("");

const itemsOf = ({ held, remaining }) => held + remaining;
const totalOf = (report) => report.places.reduce((sum, place) => sum + itemsOf(place), 0);

// findings says what a search found, one line for each place. It is only ever shown as text.
function findings(report) {
  const lines = report.places.filter(itemsOf).map((place) => `${place.store}, ${place.place}: ${itemsOf(place)}${place.held ? ` (${place.held} held)` : ""}`);
  const known = Object.entries(report.identifiers ?? {}).map(([identifier, count]) => `${identifier} (${count})`);
  return [
    lines.length ? "Found:" : `Nothing was found in ${report.places.length} places.`,
    ...lines,
    `Values searched for: ${known.join(", ")}.`,
    ...(report.failures ?? []).map(({ store, error }) => `Store ${store} could not be searched: ${error}`),
    ...(report.not_searched ?? []).map((store) => `Store ${store} has no personal key, and is not searched.`),
    ...(report.waiting ? [`It needs approval, since ${report.waiting}.`] : []),
  ].join("\n");
}

// Each takes its dialog's fields and its button's data, and returns what to tell the user.
const changes = {
  async token({ token }) {
    await request("api/v1/plans", { token: token.trim() });
    sessionStorage.token = token.trim();
    return "Signed in.";
  },
  async approve({ plan }) {
    await send(`plans/${encodeURIComponent(plan)}/approve`);
    return `Plan ${plan} is approved.`;
  },
  async run({ store }) {
    await send("runs", { store });
    return `A run of ${store} is asked for.`;
  },
  async hold(fields) {
    const report = await send("holds", fields);
    return `Hold ${fields.name} is in force. Items that it matches now: ${report.matched.items}.${notes(report)}`;
  },
  async release({ name, reason }) {
    return `Hold ${name} is released.${notes(await send("holds/release", { name, reason }))}`;
  },
  async erase({ name, received, ...fields }) {
    const given = Object.entries(fields).filter(([, value]) => value.trim());
    const who = Object.fromEntries(given.map(([key, value]) => [key.slice("who.".length), value]));
    const found = findings(await send("erasures/preview", { name, who, received }));
    afterClose = () => ask("record", { name, who, received, found });
    return "";
  },
  async record({ name, who, received }) {
    await send("erasures", { name, who, received });
    return `Request ${name} is recorded.`;
  },
  async review({ name }) {
    const report = await send("erasures/approve/preview", { name });
    afterClose = () => ask("allow", { name, found: findings(report), items: totalOf(report) });
    return "";
  },
  async allow({ name, items }) {
    await send("erasures/approve", { name, max_items: items });
    return `Request ${name} is approved.`;
  },
  async withdraw({ name, reason }) {
    await send("erasures/cancel", { name, reason });
    return `Request ${name} is cancelled.`;
  },
};

// A link could not send the token, so the receipt is fetched and then saved.
async function saveReceipt(name) {
  const response = await request(`api/v1/erasures/${encodeURIComponent(name)}/receipt`);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: `receipt-${name}.html` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
  return `The receipt for ${name} is downloaded.`;
}

// ask opens a dialog. After signing in or a search, the user goes on to the change that needed it.
let subject = {};
let afterClose;
function ask(id, data = {}) {
  if (id !== "token" && !sessionStorage.token) {
    ask("token");
    afterClose = () => ask(id, data);
    return;
  }
  [subject, afterClose] = [data, undefined];
  const dialog = byId(id);
  dialog.querySelector("form").reset();
  for (const place of dialog.querySelectorAll("[data-shows]")) place.textContent = data[place.dataset.shows];
  warn(dialog.querySelector(".alert"), "");
  dialog.showModal();
}

let newsTimer;
function tell(text) {
  byId("news").textContent = text;
  clearTimeout(newsTimer);
  newsTimer = setTimeout(() => byId("news").replaceChildren(), 15000);
}

for (const dialog of document.querySelectorAll("dialog")) {
  const form = dialog.querySelector("form");
  dialog.addEventListener("close", () => dialog.open || form.reset()); // no identifier stays in the page
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    try {
      tell(await changes[dialog.id]({ ...subject, ...Object.fromEntries(new FormData(form)) }));
      const wasLeft = !dialog.open; // during a long search
      dialog.close();
      if (!wasLeft) afterClose?.();
    } catch (error) {
      warn(dialog.querySelector(".alert"), error.message);
    }
    form.ariaBusy = null;
    refresh();
  });
}

document.addEventListener("click", ({ target }) => {
  const { opens, closes, before, receipt, ...data } = target.closest("button")?.dataset ?? {};
  if (opens) ask(opens, Object.fromEntries(Object.entries(data).map(([key, value]) => [key, JSON.parse(value)])));
  if (closes !== undefined) target.closest("dialog").close();
  if (receipt) saveReceipt(JSON.parse(receipt)).then(tell, (error) => tell(`There is no receipt: ${error.message}.`));
  if (before) {
    search.before = before;
    refresh();
  }
});

byId("sign").addEventListener("click", () => (sessionStorage.token ? signOut() : ask("token")));

byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  search = { q: byId("words").value };
  refresh();
});

addEventListener("hashchange", () => {
  takeLinkToken();
  refresh();
});

takeLinkToken();
for (;;) {
  if (!document.hidden || !shown.size) await refresh();
  await new Promise((done) => setTimeout(done, refreshEvery));
}
