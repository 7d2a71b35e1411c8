// The help desk's page.  Text reaches the document only as textContent, and ids stay strings.

import { live } from "./live.js";

const STATES = { live: "Live", loading: "Loading", reconnecting: "Reconnecting", stopped: "Stopped" };
const $ = (selector, within = document) => within.querySelector(selector);
const filter = $("#filter");
const add = $("#add");

let person = null;
let selected = null;       // a ticket's id
let stop = () => {};       // ends the stream, or the wait for the next one
let failures = 0;
let sessionRequests = 0;   // these two tell the latest reply from one that it overtook
let panelRequests = 0;
let panelTimer = null;
let typingTimer = null;

async function api(method, path, body) {
  const response = await fetch(`/api/${path}`, { method, body: body && JSON.stringify(body) });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.status === 204 ? null : response.json();
}

// An event handler that shows what went wrong.
function action(work) {
  return async (event) => {
    if (event.type === "submit") event.preventDefault();
    $("#problem").textContent = "";
    try {
      await work(event);
    } catch (error) {
      $("#problem").textContent = error.status ? error.message : "The server cannot be reached.";
    }
  };
}

function showState(state) {
  if ($("#state").className !== state) $("#state").textContent = STATES[state] ?? "";
  $("#state").className = state;
}

// The session and the stream

async function start() {
  stop();
  const request = ++sessionRequests;
  const session = await api("GET", "session").catch(() => null);
  if (request !== sessionRequests) return;
  if (!session) return retry();
  showSession(session);
  if (person) subscribe();
}

// Joining or leaving a team reloads the stream by itself, but the menus have to follow.
async function checkTeams() {
  const session = await api("GET", "session").catch(() => null);
  const shown = [...add.team.options].map((option) => option.value);
  if (!session) return;
  if (session.person !== person || JSON.stringify(session.teams) !== JSON.stringify(shown)) start();
}

function retry() {
  showState("reconnecting");
  const timer = setTimeout(start, Math.min(250 * 2 ** failures++, 10000) * (0.5 + Math.random()));
  stop = () => clearTimeout(timer);
}

function subscribe() {
  stop();
  clearTimeout(typingTimer);
  let first = true;
  stop = live(`/api/tickets?${new URLSearchParams(new FormData(filter))}`, {
    onState: showState,
    onRows(rows, loaded) {
      if (first) $("#problem").textContent = "";
      else if (loaded) checkTeams();
      showTickets(rows, !first);
      first = false;
      failures = 0;
      panelTimer ??= setTimeout(refreshPanel, 300);
    },
    onEnd(cause) {
      if (["expired", "signed_out", "access", "too_large"].includes(cause)) {
        showTickets([]);
        select(null);
      }
      if (cause !== "too_large") return retry();
      showState("stopped");
      $("#problem").textContent = "Too many tickets match. Please narrow the filter.";
    },
  });
}

function showSession({ person: name = null, teams = [], demo = [] }) {
  if (name !== person) {
    filter.reset();
    add.reset();
    showTickets([]);
    select(null);
  }
  person = name;
  if (!person) showState("");
  $("#person").textContent = person;
  $("#welcome").hidden = Boolean(person);
  $("#desk").hidden = $("#account").hidden = !person;
  $("#demo-note").hidden = !demo.length;
  $("#people").replaceChildren(...demo.map((name) => Object.assign(document.createElement("button"), {
    className: "primary", textContent: name, value: name,
    onclick: action(async () => {
      await api("POST", "session", { person: name });
      await start();
    }),
  })));
  for (const [menu, extra] of [[filter.team, [new Option("All teams", "")]], [add.team, []]]) {
    const chosen = menu.value;
    menu.replaceChildren(...extra, ...teams.map((team) => new Option(team, team, false, team === chosen)));
  }
}

// Lists

// Makes a list show these rows.  Items that stay are kept, so that focus stays with them.
function reconcile(list, template, rows, fill) {
  const focused = document.activeElement;
  const wanted = new Set(rows.map((row) => row.id));
  const items = new Map([...list.children].map((item) => [item.dataset.id, item]));
  for (const [id, item] of items) {
    if (wanted.has(id)) continue;
    if (item.contains(focused)) {
      (item.nextElementSibling ?? item.previousElementSibling)?.firstElementChild.focus();
    }
    item.remove();
  }
  let next = list.firstElementChild;
  for (const row of rows) {
    const item = items.get(row.id) ?? document.importNode(template.content.firstElementChild, true);
    item.dataset.id = row.id;
    $(".title", item).textContent = row.title;
    $(".status", item).textContent = $(".status", item).dataset.status = row.status;
    fill(item, row);
    if (item === next) next = next.nextElementSibling;
    else list.insertBefore(item, next);
  }
}

function showTickets(rows, highlight = false) {
  rows.sort((a, b) => (BigInt(a.id) < BigInt(b.id) ? 1 : -1));
  reconcile($("#tickets"), $("#row"), rows, (item, row) => {
    const version = JSON.stringify(row);
    if (highlight && item.version !== version && !matchMedia("(prefers-reduced-motion)").matches) {
      item.animate({ backgroundColor: ["var(--flash)", "transparent"] }, 1800);
    }
    item.version = version;
    $(".body", item).textContent = row.body || `Opened by ${row.author}`;
    $(".team", item).textContent = row.team;
    $("time", item).dateTime = row.opened_at;
  });
  $("#count").textContent = `${rows.length} ${rows.length === 1 ? "ticket" : "tickets"}`;
  $("#empty").hidden = rows.length > 0;
  showAges();
  markSelected();
}

function showAges() {
  for (const time of document.querySelectorAll("time")) {
    const minutes = Math.floor((Date.now() - Date.parse(time.dateTime)) / 60000);
    time.textContent = minutes >= 1440 ? `${Math.floor(minutes / 1440)}d`
      : minutes >= 60 ? `${Math.floor(minutes / 60)}h` : minutes >= 1 ? `${minutes}m` : "now";
  }
}

function markSelected() {
  for (const item of $("#tickets").children) {
    item.firstElementChild.setAttribute("aria-current", item.dataset.id === selected);
  }
}

// The panel, which is an ordinary query: asked again whenever the list changes

async function select(id) {
  selected = id;
  markSelected();
  await refreshPanel();
}

async function refreshPanel() {
  clearTimeout(panelTimer);
  panelTimer = null;
  const request = ++panelRequests;
  let ticket = null;
  try {
    if (selected) ticket = await api("GET", `tickets/${selected}`);
  } catch (error) {
    const gone = error.status >= 400 && error.status < 500;
    if (!gone && $("#ticket").dataset.id === selected) return;  // keep it through an outage
  }
  if (request === panelRequests) showPanel(ticket);
}

function showPanel(ticket) {
  const panel = $("#ticket");
  panel.hidden = !ticket;
  $("#hint").hidden = Boolean(ticket);
  $("#desk").classList.toggle("reading", Boolean(ticket));
  panel.dataset.id = ticket?.id ?? "";
  $(".id", panel).textContent = ticket && `${ticket.team} · #${ticket.id}`;
  $(".title", panel).textContent = ticket?.title;
  $(".body", panel).textContent = ticket?.body;
  for (const radio of $("#move").elements) radio.checked = radio.value === ticket?.status;
  reconcile($("#similar"), $("#neighbour"), ticket?.similar ?? [], (item, row) => {
    $(".score", item).textContent = $(".bar span", item).style.width =
      `${Math.round(100 * row.similarity)}%`;
  });
  $("#unique").hidden = ticket?.similar.length > 0;
}

function closePanel() {
  $("#tickets [aria-current=true]")?.focus();
  select(null);
}

// Input

for (const list of [$("#tickets"), $("#similar")]) {
  list.onclick = async ({ target }) => {
    const item = target.closest("li");
    if (!item) return;
    await select(item.dataset.id);
    $("#panel").focus({ preventScroll: true });
  };
  list.onkeydown = (event) => {
    const step = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
    if (!step) return;
    event.preventDefault();
    event.target.closest("li")[step]?.firstElementChild.focus();
  };
}

filter.onsubmit = (event) => event.preventDefault();
filter.oninput = ({ target }) => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => person && subscribe(), target === filter.q ? 200 : 0);
};

// These write, and leave the list alone: the change comes back through the stream.
add.onsubmit = action(async () => {
  const { id } = await api("POST", "tickets", Object.fromEntries(new FormData(add)));
  add.elements.title.value = "";
  await select(id);
});
$("#move").onchange = action(({ target }) =>
  api("PATCH", `tickets/${$("#ticket").dataset.id}`, { status: target.value }).finally(refreshPanel));
$("#delete").onclick = action(async () => {
  await api("DELETE", `tickets/${$("#ticket").dataset.id}`);
  closePanel();
});

$("#close").onclick = closePanel;
document.onkeydown = ({ key }) => {
  if (key === "Escape" && selected) closePanel();
};
$("#sign-out").onclick = action(async () => {
  await api("DELETE", "session");
  await start();
});

setInterval(showAges, 30000);
start();
