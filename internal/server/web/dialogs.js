// The dialogs, and the notices that tell how each submission ended. Users' text only ever goes in as text.
import { download, read, send, sentence } from "./api.js";

const byId = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const noticeLife = 15_000;

// notify shows a notice. One that is no plain success stays until it is dismissed.
function notify(text, sort = "success") {
  if (sort === "success") byId("news").querySelector(".success")?.remove();
  const notice = element("div", { className: `notice ${sort}` });
  notice.append(element("p", { textContent: text }));
  if (sort !== "pending") notice.append(element("button", { textContent: "Dismiss", onclick: () => notice.remove() }));
  if (sort === "success") setTimeout(() => notice.remove(), noticeLife);
  byId("news").append(notice);
  return notice;
}

function reported(text, { notes = [] }) {
  const needsAction = notes.some((note) => note.level !== "info");
  return { text: [text, ...notes.map((note) => sentence(note.text))].join(" "), sort: needsAction ? "caution" : "success" };
}

const itemsOf = ({ held, remaining }) => held + remaining;
const totalOf = (report) => report.places.reduce((sum, place) => sum + itemsOf(place), 0);

// findings says what a search found, with one line for each place.
function findings(report) {
  const lines = report.places.filter(itemsOf).map((place) => `${place.store}, ${place.place}: ${itemsOf(place)}${place.held ? ` (${place.held} held)` : ""}`);
  const known = Object.entries(report.identifiers ?? {}).map(([identifier, count]) => `${identifier} (${count})`);
  return [
    ...(lines.length ? lines : [`Nothing was found in ${report.places.length} places.`]),
    `Values searched for: ${known.join(", ")}.`,
    ...(report.failures ?? []).map(({ store, error }) => `Store ${store} could not be searched: ${error}`),
    ...(report.not_searched ?? []).map((store) => `Store ${store} has no personal key, and is not searched.`),
    ...(report.waiting ? [`It needs approval, since ${report.waiting}.`] : []),
  ];
}

// Each action gets its button's data and its dialog's fields. `about` names it in a notice.
// `submit` returns what to tell the user, or the dialog that comes next.
const actions = {
  token: {
    about: () => "Signing in",
    async submit({ token }) {
      const { name } = await read("session", { token: token.trim() });
      if (!name) throw new Error("the token is empty");
      sessionStorage.token = token.trim();
      return {}; // the header says who is signed in
    },
  },
  approve: {
    about: ({ plan }) => `Approving plan ${plan}`,
    async submit({ plan }) {
      await send(`plans/${encodeURIComponent(plan)}/approve`);
      return { text: `Plan ${plan} is approved.` };
    },
  },
  run: {
    about: ({ store }) => `Asking for a run of ${store}`,
    async submit({ store }) {
      await send("runs", { store });
      return { text: `Store ${store} will run as soon as it is free.` };
    },
  },
  hold: {
    about: ({ name }) => `Placing hold ${name}`,
    async submit({ name, store, match, reason, from, to }) {
      const report = await send("holds", { name, store, match, reason, from, to });
      return reported(`Hold ${name} is in force. Items that it matches now: ${report.matched?.items ?? "not known"}.`, report);
    },
  },
  release: {
    about: ({ name }) => `Releasing hold ${name}`,
    async submit({ name, ids, parts, reason }) {
      const report = await send("holds/release", { name, reason, ids: ids ?? undefined });
      return reported(`Released ${parts.length === 1 ? "1 part" : `${parts.length} parts`} of hold ${name}.`, report);
    },
  },
  erase: {
    about: ({ name }) => `Searching for request ${name}`,
    async submit({ name, received, identifiers, ...fields }) {
      const given = identifiers.map((identifier) => [identifier, fields[`who.${identifier}`]]);
      const who = Object.fromEntries(given.filter(([, value]) => value.trim()));
      const found = findings(await send("erasures/preview", { name, who, received }));
      return { next: ["record", { name, who, received, found }], text: `Request ${name} was not recorded, since its dialog was closed.`, sort: "caution" };
    },
  },
  record: {
    about: ({ name }) => `Recording request ${name}`,
    async submit({ name, who, received }) {
      await send("erasures", { name, who, received });
      return { text: `Request ${name} is recorded.` };
    },
  },
  review: {
    about: ({ name }) => `Searching for request ${name}`,
    async submit({ name }) {
      const report = await send("erasures/approve/preview", { name });
      const found = findings(report);
      return { next: ["allow", { name, found, items: totalOf(report) }], text: `Request ${name} was not approved, since its dialog was closed.`, sort: "caution" };
    },
  },
  allow: {
    about: ({ name }) => `Approving request ${name}`,
    async submit({ name, items }) {
      await send("erasures/approve", { name, max_items: items });
      return { text: `Request ${name} is approved.` };
    },
  },
  withdraw: {
    about: ({ name }) => `Cancelling request ${name}`,
    async submit({ name, reason }) {
      await send("erasures/cancel", { name, reason });
      return { text: `Request ${name} is cancelled.` };
    },
  },
  evidence: {
    about: () => "Gathering the evidence",
    async submit({ format, from, to }) {
      await download(`evidence?${new URLSearchParams({ format, from, to })}`, `evidence.${format}`);
      return { text: "The evidence is downloaded." };
    },
  },
  receipt: {
    about: ({ name }) => `Fetching the receipt for ${name}`,
    async submit({ name, format }) {
      await download(`erasures/${encodeURIComponent(name)}/receipt?format=${format}`, `receipt-${name}.${format}`);
      return { text: `The receipt for ${name} is downloaded.` };
    },
  },
};

function identifierField(identifier) {
  const label = element("label", { textContent: `${identifier} ` });
  label.append(element("input", { name: `who.${identifier}`, autocomplete: "off", autocapitalize: "off", spellcheck: false }));
  return label;
}

// The attributes by which a template takes a list, with what each entry becomes.
const listed = {
  options: (text) => new Option(text, text),
  lists: (text) => element("li", { textContent: text }),
  fields: identifierField,
};

function build(name, data) {
  const dialog = document.importNode(byId("dialog").content.firstElementChild, true);
  const form = dialog.firstElementChild;
  const content = document.importNode(byId(`${name}-dialog`).content, true);
  form.append(content.querySelector("footer"));
  form.prepend(content);
  for (const place of form.querySelectorAll("[data-shows]")) place.textContent = data[place.dataset.shows];
  for (const [attribute, make] of Object.entries(listed)) {
    for (const place of form.querySelectorAll(`[data-${attribute}]`)) place.append(...data[place.dataset[attribute]].map(make));
  }
  dialog.ariaLabel = form.querySelector("h2").textContent;
  return dialog;
}

// ask opens a dialog. It calls onEnd whenever a submission has ended.
export function ask(name, data, onEnd) {
  const dialog = build(name, data);
  const form = dialog.firstElementChild;
  const alert = form.querySelector(".alert");
  // about is set while a submission waits. pending is the notice that stands for it once the dialog is closed.
  let about, pending;
  const wait = (text) => {
    about = text;
    form.ariaBusy = text ? "true" : null;
    form.querySelector(".waiting").hidden = !text;
  };
  form.querySelector("[data-closes]").addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => {
    dialog.remove(); // no identifier stays in the page
    if (about) pending = notify(`${about}…`, "pending");
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (about) return;
    const fields = { ...data, ...Object.fromEntries(new FormData(form)) };
    alert.hidden = true;
    wait(actions[name].about(fields));
    const result = await actions[name].submit(fields).catch((error) => ({ error }));
    const attempt = about;
    wait(undefined);
    pending?.remove();
    if (result.error && dialog.open) {
      Object.assign(alert, { textContent: sentence(result.error.message), hidden: false });
    } else if (result.error) {
      notify(`${attempt} ran into an error. ${sentence(result.error.message)}`, "failure");
    } else if (result.next && dialog.open) {
      dialog.close();
      ask(...result.next, onEnd);
    } else {
      dialog.close();
      if (result.text) notify(result.text, result.sort);
    }
    onEnd();
  });
  document.body.append(dialog);
  dialog.showModal();
}
