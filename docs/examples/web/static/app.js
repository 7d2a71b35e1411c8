// The help desk's page.  Text reaches the document only as textContent, and ids stay strings.

import { live } from "./live.js";

const STATES = { live: "Live", loading: "Loading", reconnecting: "Reconnecting", stopped: "Stopped" };
const PAGE = 8;
const MAX_ROWS = 999;  // the most that the gateway lets a page ask for
const NOTHING = { teams: [], list: [], counts: [] };
const $ = (selector, within = document) => within.querySelector(selector);
const filter = $("#filter");
const add = $("#add");

let person = null;
let selected = null;       // a ticket's id
let opening = null;        // the same, until the panel has shown it and taken the focus
let limit = PAGE;
let stream = null;
let failures = 0;
let sessionRequests = 0;   // tells the latest reply from one that it overtook
let retryTimer = null;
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
  stream?.stop();
  clearTimeout(retryTimer);
  const request = ++sessionRequests;
  const session = await api("GET", "session").catch(() => null);
  if (request !== sessionRequests) return;
  if (!session) return retry();
  showSession(session);
  if (!person) return;
  stream = live("/api/stream", { onDraw: draw, onState, onEnd });
  ask();
}

// Names all that the page shows.  A new filter or a longer list only alters parameters, so only the
// rows that differ are sent.
function ask() {
  const chosen = [filter.status.value, filter.team.value, filter.q.value];
  stream.want({
    teams: [],
    list: [...chosen, String(limit)],
    counts: chosen,
    ...selected && { ticket: [selected], similar: [selected] },
  });
}

function onState(state) {
  if (state === "live") failures = 0;
  showState(state);
}

function onEnd(cause) {
  if (["expired", "signed_out", "access", "too_large"].includes(cause)) {
    selected = null;
    draw(NOTHING, []);
  }
  if (cause !== "too_large") return retry();
  showState("stopped");
  $("#problem").textContent = "That is too much to show. Please reload the page.";
}

function retry() {
  showState("reconnecting");
  retryTimer = setTimeout(start, Math.min(250 * 2 ** failures++, 10000) * (0.5 + Math.random()));
}

function showSession({ person: name = null, demo = [] }) {
  if (name !== person) {
    filter.reset();
    add.reset();
    selected = null;
    limit = PAGE;
    draw(NOTHING, []);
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
}

// Drawing

// The results are all as of one commit.  The edits are this page's changes of status that they do
// not include yet, and are laid over the list, the counts and the panel alike.
function draw({ teams, list, counts, ticket = [], similar = [] }, edits) {
  const moves = new Map(edits.map(({ id, status }) => [id, status]));
  const edited = (row) => (moves.has(row.id) ? { ...row, status: moves.get(row.id), pending: true } : row);
  showTeams(teams.map(({ team }) => team));
  showTickets(list.map(edited));
  showCounts(counts, list, moves);
  showPanel(ticket.map(edited)[0], similar.map(edited));
}

function showTeams(teams) {
  if (JSON.stringify(teams) === JSON.stringify([...add.team.options].map(({ value }) => value))) return;
  const before = filter.team.value;
  for (const [menu, extra] of [[filter.team, [new Option("All teams", "")]], [add.team, []]]) {
    const chosen = menu.value;
    menu.replaceChildren(...extra, ...teams.map((team) => new Option(team, team, false, team === chosen)));
  }
  if (filter.team.value !== before) ask();  // the person has left the team that was chosen
}

function showCounts(counts, list, moves) {
  const tally = { "": 0, open: 0, active: 0, done: 0 };
  let total = 0;
  for (const { status, count, listed } of counts) {
    tally[status] = Number(count);
    tally[""] += Number(count);
    if (listed) total += Number(count);
  }
  for (const { id, status } of list.filter((row) => moves.has(row.id))) {
    tally[status]--;
    tally[moves.get(id)]++;
  }
  for (const radio of filter.status) radio.nextElementSibling.textContent = tally[radio.value];
  $("#count").textContent = `${list.length} of ${total} ${total === 1 ? "ticket" : "tickets"}`;
  $("#more").hidden = list.length >= Math.min(total, MAX_ROWS);
}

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
    item.classList.toggle("pending", Boolean(row.pending));
    fill(item, row);
    if (item === next) next = next.nextElementSibling;
    else list.insertBefore(item, next);
  }
}

function showTickets(rows) {
  const highlight = $("#tickets").children.length > 0;
  reconcile($("#tickets"), $("#row"), rows, (item, row) => {
    const version = JSON.stringify({ ...row, pending: undefined });
    if (highlight && item.version !== version && !matchMedia("(prefers-reduced-motion)").matches) {
      item.animate({ backgroundColor: ["var(--flash)", "transparent"] }, 1800);
    }
    item.version = version;
    $(".body", item).textContent = row.body || "No description";
    $(".author", item).textContent = row.author;
    $(".team", item).textContent = row.team;
    $("time", item).dateTime = row.opened_at;
  });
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

function showPanel(ticket, similar) {
  const panel = $("#ticket");
  panel.hidden = !ticket;
  $("#hint").hidden = Boolean(ticket);
  $("#desk").classList.toggle("reading", Boolean(ticket));
  panel.dataset.id = ticket?.id ?? "";
  $(".id", panel).textContent = ticket && `${ticket.team} · #${ticket.id}`;
  $(".title", panel).textContent = ticket?.title;
  $(".author", panel).textContent = ticket && `Opened by ${ticket.author}`;
  if ($(".body", panel).textContent !== ticket?.body) $(".body", panel).textContent = ticket?.body;
  $("#move").classList.toggle("pending", Boolean(ticket?.pending));
  for (const radio of $("#move").elements) radio.checked = radio.value === ticket?.status;
  reconcile($("#similar"), $("#neighbour"), similar, (item, row) => {
    $(".score", item).textContent = $(".bar span", item).style.width =
      `${Math.round(100 * row.similarity)}%`;
  });
  $("#unique").hidden = similar.length > 0;
  if (ticket && ticket.id === opening) {
    opening = null;
    $("#panel").focus({ preventScroll: true });
  }
}

function select(id) {
  selected = opening = id;
  markSelected();
  ask();
}

function closePanel() {
  $("#tickets [aria-current=true]")?.focus();
  select(null);
}

// Input

for (const list of [$("#tickets"), $("#similar")]) {
  list.onclick = ({ target }) => {
    const item = target.closest("li");
    if (item) select(item.dataset.id);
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
  typingTimer = setTimeout(() => {
    limit = PAGE;
    ask();
  }, target === filter.q ? 200 : 0);
};
$("#more").onclick = () => {
  limit = Math.min(limit + PAGE, MAX_ROWS);
  ask();
};

// A change of status is shown at once.  The other writes wait to come back through the stream.
$("#move").onchange = action(({ target }) => {
  const edit = { id: $("#ticket").dataset.id, status: target.value };
  return stream.edit(edit, (mark) => api("PATCH", `tickets/${edit.id}?${mark}`, { status: edit.status }));
});
add.onsubmit = action(async () => {
  const { id } = await api("POST", "tickets", Object.fromEntries(new FormData(add)));
  add.elements.title.value = "";
  select(id);
});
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
