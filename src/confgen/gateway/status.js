// Text from requests only ever becomes text nodes, so markup in it is shown and never run.
"use strict";
const [WIDTH, HEIGHT, LEFT, BELOW] = [460, 150, 50, 24];
const [EVERY, PATIENCE, TOKEN] = [3000, 5000, "gateway token"];

// Words and numbers

const count = (value) => value.toLocaleString("en-US");
const some = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
const percent = (value, digits = 1) => `${(100 * value).toFixed(digits)}%`;
const target = (gamma) => `${+(100 * gamma).toFixed(3)}%`;
const between = (interval) => interval.map((value) => percent(value)).join(" to ");
const moment = (seconds, more) =>
  new Date(1000 * seconds).toLocaleString([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit", ...more });
const since = (fault) => `since ${moment(fault.since, { timeZoneName: "short" })}`;

function money(value, currency) {
  const size = +Math.abs(value).toFixed(9); // A difference of equal sums is not quite 0.
  const digits = size > 0 && size < 0.1 ? { maximumSignificantDigits: 2 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  const number = size.toLocaleString("en-US", digits);
  return (value < 0 && size ? "−" : "") + (currency === "USD" ? `$${number}` : `${number} ${currency}`);
}

// Elements

function element(tag, attributes, ...children) {
  const space = ["svg", "path", "text"].includes(tag) ? "2000/svg" : "1999/xhtml";
  const made = document.createElementNS(`http://www.w3.org/${space}`, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

const [p, b, small, li, ul, td, h2, h3, div] = ["p", "b", "small", "li", "ul", "td", "h2", "h3", "div"].map(
  (tag) => (...children) => element(tag, {}, children));
const section = (id, ...children) => element("section", { id }, children);
const head = (names) => element("thead", {}, element("tr", {}, names.map((name) => element("th", { scope: "col" }, name))));
const row = (attributes, name, ...cells) =>
  element("tr", attributes, element("th", { scope: "row" }, name), cells.map((cell) => td(cell)));
const table = (names, rows) => element("table", {}, head(names), element("tbody", {}, rows.map((cells) => row({}, ...cells))));

// Make `old` like `fresh`, changing only what differs, so that focus, scroll and selection stay.
function patch(old, fresh) {
  const isSelected = (node) => !getSelection().isCollapsed && getSelection().getRangeAt(0).intersectsNode(node);
  const key = (node) => [node.nodeName, node.id, node.dataset?.key].join();
  if (old.isEqualNode(fresh)) return;
  if (old instanceof Text) {
    if (!isSelected(old)) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const unused = [...old.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const place = unused.findIndex((node) => key(node) === key(child));
    if (place < 0) return child;
    patch(unused[place], child);
    return unused.splice(place, 1)[0];
  });
  for (const node of unused) node.remove();
  children.forEach((child, place) => child === old.childNodes[place] || old.insertBefore(child, old.childNodes[place] ?? null));
}

// One process in detail

// `points` are [seconds, share], and a share of null breaks the line. The dashed line is at `mark`.
function plot(title, points, [low, high], mark, history) {
  const [from, to] = [history[0].time, history.at(-1).time];
  const x = (time) => LEFT + ((WIDTH - LEFT) * (time - from)) / (to - from || 1);
  const y = (value) => (HEIGHT - BELOW) * (1 - (value - low) / (high - low));
  const line = (kind, d) => element("path", { class: kind, d });
  const label = (text, x, y, anchor) => element("text", { x, y, "text-anchor": anchor }, text);
  const date = (time) => moment(time, to - from < 600 && { second: "2-digit" });
  const curve = points.map(([time, value], place) =>
    value === null ? "" : `${place && points[place - 1][1] !== null ? "L" : "M"}${x(time)} ${y(value)}h0`);
  return curve.filter(Boolean).length > 1 && element("div", { "data-key": title }, h3(title),
    element("svg", { viewBox: `0 -10 ${WIDTH} ${HEIGHT + 10}`, role: "img", "aria-label": title },
      [low, (low + high) / 2, high].map((value) =>
        [line("grid", `M${LEFT} ${y(value)}H${WIDTH}`), label(percent(value, 0), LEFT - 6, y(value) + 4, "end")]),
      line("mark", `M${LEFT} ${y(mark)}H${WIDTH}`),
      line("curve", curve.join("")),
      label(date(from), LEFT, HEIGHT - 4, "start"),
      label(date(to), WIDTH, HEIGHT - 4, "end")));
}

function plots({ history, requests, cost_saved }, gamma) {
  const [title, spent, full] = cost_saved === null ? ["Calls", "calls", "full_calls"] : ["Estimated cost", "cost", "full_cost"];
  // Shorter stretches would show little but the luck of the draw.
  const stretch = Math.min(Math.max(10, requests / 30), 1000);
  const [spending, agreement] = [[], []];
  let before = { requests: 0, [spent]: 0, [full]: 0 };
  for (const now of history) {
    if (now.gap) for (const points of [spending, agreement]) points.push([now.time, null]);
    agreement.push([now.time, now.agreement]);
    if (now.requests - before.requests < stretch || now[full] <= before[full]) continue;
    spending.push([now.time, (now[spent] - before[spent]) / (now[full] - before[full])]);
    before = now;
  }
  const highest = Math.ceil(5 * Math.max(1, ...spending.map(([, value]) => value))) / 5;
  const lowest = Math.floor(25 * Math.min(gamma - 0.01, ...agreement.map(([, value]) => value ?? 1))) / 25;
  return [
    plot(`${title}, as a share of the full run's`, spending, [0, highest], 1, history),
    plot("Estimated agreement, and its target", agreement, [lowest, 1], gamma, history),
  ];
}

function detail(process, gamma) {
  const { state, requests, interval, cost, full_cost, currency } = process;
  const fact = (name, figure, ...notes) => div(element("dt", {}, name), element("dd", {}, b(figure), small(notes)));
  const part = (title, names, rows) => rows.length > 0 && element("div", { "data-key": title }, h3(title), table(names, rows));
  return [
    p(process.promise ?? [`Every request gets ${state === "shadow" ? "the same reply as without confgen" : "the full run's answer"}. `, process.why]),
    process.note && p(b("Note: "), process.note),
    element("dl", {},
      fact("Agreement, estimated", interval ? percent(process.agreement) : "none yet",
        interval && `95% interval: ${between(interval)}, from ${some(process.tested, "check")}. `, `The target is ${target(gamma)}.`),
      fact("Spent, estimated", cost === null ? "no price" : money(cost, currency),
        full_cost !== null && `in place of about ${money(full_cost, currency)}`),
      fact("Calls", count(process.calls), `in place of ${count(process.full_calls)}`, Object.keys(process.reached).length > 1 && " to the last stage",
        process.abandoned && `; ${count(process.abandoned)} abandoned`),
      fact("Requests", count(requests), `${count(process.in_full)} ran in full`,
        process.unanswered && `; ${count(process.unanswered)} got no answer`)),
    element("div", { class: "parts" },
      plots(process, gamma),
      part("Stages", ["Stage", "Requests that reached it"],
        Object.entries(process.reached).map(([name, reached]) => [name, `${count(reached)} (${percent(reached / (requests || 1))})`])),
      part("Answers of the full run, estimated", ["Answer", "Requests", "Agreement"], process.answers.map((own) => [
        element("bdi", {}, own.answer ?? "(not shown)"),
        count(own.requests),
        [element("span", { class: own.interval[1] < gamma ? "bad" : "" }, percent(own.agreement)), small(between(own.interval))],
      ]))),
  ];
}

// The table of processes

const opened = new Set();
const order = new Set(); // A row keeps its place, so that it never moves from under the reader.

// The cells for spent, full cost and saved. `amounts` has [currency, cost, full cost] for each currency.
function moneyCells(amounts, unpriced) {
  const shown = (value, currency) =>
    value === null ? div("not known") : element("div", { class: value < -1e-9 ? "bad" : "" }, money(value, currency));
  if (!amounts.length) return Array(3).fill(unpriced ? "no price" : "–");
  return [
    amounts.map(([currency, cost]) => shown(cost, currency)),
    amounts.map(([currency, , full]) => shown(full, currency)),
    [amounts.map(([currency, cost, full]) => shown(full === null ? null : full - cost, currency)),
      unpriced && small(`${count(unpriced)} with no price`)],
  ];
}

function processRows(process, gamma) {
  const { id, state, requests, unpriced } = process;
  const amounts = requests > unpriced && process.cost !== null ? [[process.currency, process.cost, process.full_cost]] : [];
  return element("tbody", { "data-key": id },
    row({ class: "process" },
      [element("button", { "aria-expanded": opened.has(id) }, process.name, " ", element("small", { class: "id" }, id))],
      element("span", { class: "state", "data-state": state }, state),
      count(requests),
      process.interval ? percent(process.agreement) : "–",
      ...moneyCells(amounts, unpriced)),
    opened.has(id) && element("tr", { class: "detail" }, element("td", { colspan: 7 }, detail(process, gamma))));
}

function processTable({ processes, totals, gamma }) {
  for (const { id } of processes) order.add(id);
  const listed = [...order].flatMap((id) => processes.filter((process) => process.id === id));
  const removed = totals.requests - processes.reduce((sum, process) => sum + process.requests, 0);
  const amounts = Object.entries(totals.money).map(([currency, own]) => [currency, own.cost, own.full_cost]);
  return processes.length > 0 && section("processes",
    element("table", { "aria-label": "Applications" },
      head(["Application", "State", "Requests", ...["Agreement", "Spent", "Full cost", "Saved"].map((name) => [name, div("(estimate)")])]),
      listed.map((process) => processRows(process, gamma)),
      element("tfoot", {}, row({}, "Total", "", count(totals.requests), "", ...moneyCells(amounts, totals.unpriced)))),
    p(small("Money is estimated from tokens and prices. The full cost is that of the full run on every request.",
      removed > 0 && ` The total includes ${some(removed, "request")} of applications that have been removed.`)));
}

// The whole gateway

function headline(state, { working, saved, to_do }, faults = []) {
  // With a new key it is replaced even while selected: an old state must not stay on the page.
  return element("section", { id: "headline", "data-state": state, "data-key": state },
    element("h1", {}, b(working), " ", element("span", {}, saved), " ", element("span", {}, to_do)),
    faults.length > 0 && element("ul", { id: "faults" }, faults));
}

// The server words its time in UTC. Beside the local one, that would look like a second fault.
function inLocalTime({ headline, failing, store_fault }) {
  const gravest = failing.find((fault) => fault.is_last) ?? failing[0] ?? store_fault;
  return gravest ? { ...headline, working: headline.working.replace(/since .*? UTC/, since(gravest)) } : headline;
}

function faults({ failing, store_fault }) {
  return [
    ...failing.map((fault) => li(element("strong", {}, fault.stage), `, ${fault.is_last ? "the last" : "a cheap"} stage: failing ${since(fault)}. `,
      fault.status ? `The provider's status is ${fault.status}.` : "The provider gave no status.")),
    store_fault && li(element("strong", {}, "The store"), `: failing ${since(store_fault)}. ${store_fault.why}`),
  ].filter(Boolean);
}

function forecastCard({ forecast, gamma }) {
  const saving = (share) => (share >= 0.005 ? percent(share, 0) : share > -0.005 ? "nothing" : `costs ${percent(-share, 0)} more`);
  return forecast && section("forecast", h2("What it would save without --shadow"),
    forecast.savings.length === 0 ? p("There are too few examples for a forecast yet.") : [
      table(["Target (--gamma)", "Saved (estimate)"], forecast.savings.map((own) =>
        [[`${own.gamma}`, own.gamma === gamma && b(" (your setting)")], saving(own.saving)])),
      p(small(`The share of the full run's cost saved over the next ${count(forecast.requests)} requests, from ${some(forecast.examples, "example")}.`)),
    ]);
}

function cards({ cap, totals, relayed, replicas, events }) {
  const reasons = Object.entries(relayed).sort(([, first], [, second]) => second - first);
  const notes = [
    totals.unanswered && `${some(totals.unanswered, "request")} got no answer: a call failed, or the client left.`,
    totals.abandoned && `${count(totals.abandoned)} of ${some(totals.calls, "call")} were abandoned: begun, and not waited for. Their estimated cost is counted.`,
    totals.unpriced && `No price is known for ${some(totals.unpriced, "request")}, so the money leaves them out.`,
  ].filter(Boolean);
  return element("div", { class: "cards" },
    cap && section("cap", h2("Daily cap on extra cost"),
      p(`The cap of ${money(cap.amount, cap.currency)} is ${cap.reached ? "reached" : "not reached"}. Today (UTC), requests have cost about `,
        `${money(Math.abs(cap.spent), cap.currency)} ${cap.spent < 0 ? "less" : "more"} than one call each.`),
      totals.capped && p(`In all, it has kept ${some(totals.capped, "request")} to one call.`)),
    notes.length > 0 && section("notes", h2("About these figures"), ul(notes.map((note) => li(note)))),
    reasons.length > 0 && section("relayed", h2("Relayed, outside the promise"),
      table(["Reason", "Requests"], reasons.map(([reason, requests]) => [reason, count(requests)]))),
    replicas.length > 1 && section("replicas", h2(some(replicas.length, "replica")),
      table(["Name", "Target", "Last seen"], replicas.map(({ name, gamma, shadow, seen }) =>
        [[name, shadow && " (shadow)"], `${gamma}`, new Date(1000 * seen).toLocaleTimeString()]))),
    events.length > 0 && section("events", h2("Events"), ul([...events].reverse().map(({ time, reason }) =>
      element("li", { "data-key": time }, element("time", {}, moment(time)), reason)))));
}

// Reading the status

let latest, readAt, problem, timer;

function show() {
  const state = problem ? "unknown" : latest.state;
  const old = latest?.processes.length ? `The figures below are from ${moment(readAt)}.` : "";
  document.title = `${state} · confgen gateway`;
  patch(document.querySelector("main"), element("main", { "data-state": state },
    element("header", {}, element("span", {}, b("confgen"), " gateway"),
      latest && small(`updated ${new Date(1000 * readAt).toLocaleTimeString()}`)),
    problem ? headline(state, { ...problem, saved: old }) : headline(state, inLocalTime(latest), faults(latest)),
    latest && element("div", { class: "figures" }, forecastCard(latest), processTable(latest), cards(latest))));
}

function takeToken() {
  if (!/^#token=./.test(location.hash)) return;
  sessionStorage.setItem(TOKEN, location.hash.slice("#token=".length));
  history.replaceState(null, "", location.pathname);
}

// "%41" may be itself or "A", and a browser encodes some characters unasked, so each reading is tried.
// A reading has one character for each byte, as a header needs.
function readings(token) {
  const decoded = (codes) => token.replace(codes, (code) => String.fromCharCode(parseInt(code.slice(1), 16)));
  return new Set([decoded(/%[2-9a-f][\da-f]/gi), decoded(/%(20|22|3C|3E|60|[89A-F][\dA-F])/g), token]);
}

// Returns what is wrong, if anything.
async function read() {
  const token = sessionStorage.getItem(TOKEN) ?? "";
  for (const reading of readings(token)) {
    const reply = await fetch("/status", { headers: { "x-confgen-token": reading }, signal: AbortSignal.timeout(PATIENCE) });
    if (reply.status === 401) continue;
    if (!reply.ok) return { working: `The status cannot be read: the gateway answers with status ${reply.status}.`, to_do: "Read its log." };
    const status = await reply.json();
    if (!status.headline) throw new Error("This is not a gateway's status.");
    [latest, readAt] = [status, Date.now() / 1000];
    return null;
  }
  return { working: `The token is ${token ? "wrong" : "missing"}.`, to_do: "Add #token= and the value of CONFGEN_TOKEN to this page's address." };
}

async function refresh() {
  takeToken();
  problem = await read().catch(() => ({ working: "The status cannot be read.", to_do: "Check that the gateway is running." }));
  clearTimeout(timer);
  timer = setTimeout(refresh, EVERY);
  try {
    show();
  } catch (error) {
    [latest, problem] = [null, { working: "The status cannot be shown.", to_do: `Reload this page. (${error.message})` }];
    show();
  }
}

addEventListener("click", (event) => {
  const clicked = event.target.closest(".process");
  // A drag that selects text ends in a click too. A key makes a click whose `detail` is 0.
  if (!clicked || (event.detail && !getSelection().isCollapsed && getSelection().containsNode(clicked, true))) return;
  const id = clicked.parentNode.dataset.key;
  if (!opened.delete(id)) opened.add(id);
  show();
});
addEventListener("hashchange", refresh);
refresh();
