// Text from the run only ever becomes text nodes. Tags and attributes are the server's own.
"use strict";
const $ = (id) => document.getElementById(id);
const TITLES = { history: "Earlier turns", input: "Input", reference: "Reference", full_run: "To compare with", output: "To judge", reply_a: "Reply A", reply_b: "Reply B" };
const MATHML = "http://www.w3.org/1998/Math/MathML";
const TIME_TO_SEE = 350; // ms; a click that comes sooner was meant for the item before
const PATIENCE = 1000; // ms before the page says that it waits for the server
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}]/u;
const CODE = /\w\(|":| = |[\w\s] (#|\/\/) |<\w/;

let rater = sessionStorage.getItem("rater");
let state = null; // the server's last reply
const view = { busy: false, formatted: false, browsing: false, settled: false, endSeen: false, broken: false };
let settling; // the timer for TIME_TO_SEE

// A node is a text, or [tag, attributes, ...children].
function build(node, namespace = document.body.namespaceURI) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...children] = node;
  const made = document.createElementNS(tag === "math" ? MATHML : namespace, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  for (const child of children) made.append(build(child, made.namespaceURI));
  return made;
}

const fill = (id, nodes) => $(id).replaceChildren(...nodes.map((node) => build(node)));
const word = (label) => (state.are_pairs ? ["Neither", "A", "B"] : ["No", "Yes"])[label] ?? String(label ?? "Later");

function showFault(text) {
  $("fault").textContent = text;
  $("fault").hidden = !text;
}

// Talking to the server

const send = (path, body) => fetch(path, {
  method: "POST",
  headers: { "Content-Type": "application/json", Authorization: `Bearer ${sessionStorage.getItem("token")}` },
  body: JSON.stringify({ rater, ...body }),
});

// Sends a request and shows any fault. Nothing else is sent meanwhile, so labels keep their order.
async function post(path, body, failure) {
  if (view.busy) return null;
  view.busy = true;
  refresh();
  const waiting = setTimeout(showFault, PATIENCE, `${failure} yet: waiting for the server to answer.`);
  try {
    const response = await send(path, body);
    const reply = await response.json();
    if (response.status === 401) showFault("Add #token=… to the address, with this server's token.");
    else showFault(response.ok ? "" : `${failure}. ${reply.error.message}`);
    return response.ok ? reply : null;
  } catch {
    showFault(`${failure}: the server did not answer. Try again once it is back.`);
    return null;
  } finally {
    clearTimeout(waiting);
    view.busy = false;
    refresh();
  }
}

async function act(action, { item, entry } = { item: state?.item?.key }) {
  const saves = !["next", "open", "lower"].includes(action);
  const reply = await post("act", { action, item, entry, question: state?.question }, saves ? "Not saved" : "Not loaded");
  if (reply) show(reply);
}

// Follows other raters while there is no item: they may open new ones, or undo what a promise rests on.
async function poll() {
  const before = state;
  const isIdle = () => rater && state && state === before && !state.item && !view.browsing && !view.busy;
  const response = isIdle() && (await send("act", { action: "next" }).catch(() => null));
  const reply = response?.ok && (await response.json());
  if (!isIdle()) return;
  showFault(reply || state.outcome ? "" : "The server did not answer. This page goes on once it is back.");
  if (reply && JSON.stringify(reply) !== JSON.stringify(state)) show(reply);
}

function show(reply) {
  state = reply;
  sessionStorage.setItem("rater", (rater = state.rater));
  if (state.is_stale) showFault("Not saved: that item has changed, or is from an earlier run. Here is the current one.");
  Object.assign(view, { browsing: false, settled: false, endSeen: false });
  clearTimeout(settling);
  settling = setTimeout(() => refresh(Object.assign(view, { settled: true })), TIME_TO_SEE);
  scrollTo(0, 0);
  showStatus();
  showItem();
  $("main").focus({ preventScroll: true });
}

async function browse(before) {
  const reply = await post("history", { entry: before }, "Not loaded");
  if (!reply) return;
  if (!before) $("entries").replaceChildren();
  for (const entry of reply.entries) {
    const row = build(["li", {}, ["button", { class: entry.state ? "past" : "" },
      ["b", { "data-label": word(entry.label) }, word(entry.label)],
      ["span", {}, ["span", {}, entry.output], ["small", {}, entry.input]],
      ["small", {}, entry.state ?? (entry.time ? new Date(1000 * entry.time).toLocaleTimeString() : "")]]]);
    row.querySelectorAll("span > *").forEach(setDirection);
    Object.assign(row.firstChild, { disabled: !entry.item, onclick: () => act("open", entry) });
    $("entries").append(row);
  }
  $("more").hidden = !reply.has_more;
  $("more").onclick = () => browse(reply.entries.at(-1).entry);
  if (!before) scrollTo(0, 0);
  refresh((view.browsing = true));
}

// Drawing

// Sets the direction by a third of the words, since a browser would go by the first letter alone.
// Quoted words do not count, and code runs left to right whatever its strings and comments are.
function setDirection(element) {
  const text = element.textContent;
  const words = text.replace(/"[^"]*"|“[^”]*”/g, " ").match(/\p{L}[\p{L}\p{M}]*/gu) ?? text.match(/\p{L}+/gu) ?? [];
  const count = words.filter((word) => RIGHT_TO_LEFT.test(word)).length;
  element.dir = count && 3 * count >= words.length && !CODE.test(text.split(RIGHT_TO_LEFT)[0]) ? "rtl" : "ltr";
}

function panel({ role, written, formatted, is_image, answer, problem }) {
  const title = TITLES[role] + (view.formatted && !is_image ? " · formatted, not exact" : "");
  const parts = [["h2", {}, title], ["div", { class: "text" }, ...(view.formatted ? formatted : written)]];
  if (answer) parts.push(["div", { class: "answer" }, ["p", {}, answer]]);
  if (problem) parts.push(["p", { class: "problem" }, problem]);
  return ["section", { class: `card ${role}${is_image ? " picture" : ""}` }, ...parts];
}

function showItem() {
  const panels = state.item?.panels ?? [];
  fill("panels", panels.map(panel));
  $("panels").querySelectorAll("pre > span, p, li, h3, blockquote, table, th, td").forEach(setDirection);
  for (const line of $("panels").querySelectorAll("pre > span")) {
    // A wrapped line keeps its indentation, so that it does not look like the end of a block.
    const indent = Math.min(line.textContent.match(/^[ \t]*/)[0].replaceAll("\t", "    ").length, 16);
    if (indent) line.style.textIndent = `${indent + 2}ch hanging`;
  }
  view.broken = panels.some(({ problem }) => problem);
  for (const image of $("panels").querySelectorAll("img")) {
    image.onload = () => refresh(image.classList.toggle("tiny", image.naturalWidth < 128));
    image.onerror = () => {
      image.replaceWith(build(["p", { class: "problem" }, "This image is damaged, and cannot be shown."]));
      refresh(Object.assign(view, { broken: true }));
    };
  }
  refresh(); // It shows the panels, so that they can be measured.
  refresh(fitWidth());
}

// Breaks a wide formula into lines, or else shows its source.
function fitWidth() {
  for (const formula of $("panels").querySelectorAll(".formula")) {
    formula.classList.remove("wrapped", "source");
    for (const remedy of ["wrapped", "source"]) formula.classList.toggle(remedy, formula.scrollWidth > formula.clientWidth + 2);
  }
}

function showStatus() {
  const { given, remaining, agreement, outcome, item } = state;
  const counts = Object.entries(given);
  const total = counts.reduce((sum, [, count]) => sum + count, 0);
  $("count").textContent = `${total.toLocaleString()} labelled` + (remaining ? ` · at most ${remaining.toLocaleString()} to go` : "");
  $("progress").value = remaining ? total / (total + remaining) : 1;
  $("who").textContent = rater;
  $("question").textContent = !item ? "" : state.question + (item.label === null ? "" : ` You said ${word(item.label)}.`);
  $("yes").hidden = document.body.classList.toggle("pairs", state.are_pairs);
  $("a").hidden = $("b").hidden = !state.are_pairs;
  $("no").firstChild.data = `${word(0)} `;
  $("later").firstChild.data = item && item.label !== null ? "Keep " : "Later ";
  $("raters").textContent = counts.length > 1 ? [...counts.map((pair) => pair.join(" ")), agreement ?? []].flat().join(" · ") : "";
  fill("end", outcome ? doneScreen(outcome) : [
    ["h1", {}, "Waiting for other raters"],
    ["p", {}, "You have labelled all that is open. More may follow once the others catch up."]]);
}

function doneScreen({ headline, paragraphs, command, can_go_on }) {
  const next = command ? [["h2", {}, "Next, in a terminal"], ["pre", {}, command]] : [];
  if (can_go_on) next.push(["button", { id: "lower", class: "strong" }, "Go on, to a lower target"]);
  return [["h2", {}, can_go_on ? "Stopped early" : "Done. Thank you."], ["h1", {}, headline], ...paragraphs.map((text) => ["p", {}, text]), ...next];
}

// Measures what is judged: the last panel or, of a conversation with no output, the last turn.
function itemPlace() {
  const last = $("panels").lastElementChild;
  const turns = last.matches(".output, .reply_b") ? [] : [...last.querySelectorAll(".turn")];
  const { top, bottom, height } = (turns.at(-1) ?? last).getBoundingClientRect();
  const floor = $("footer").getBoundingClientRect().top;
  const shown = Math.min(bottom, floor) - Math.max(top, 0);
  return { top, floor, isShown: shown >= Math.min(height, 100) - 1, reachesEnd: bottom <= floor + 24 };
}

function refresh() {
  const started = Boolean(rater && state);
  const hasItem = started && !view.browsing && Boolean(state.item);
  $("welcome").hidden = started;
  $("tools").hidden = !started;
  $("controls").hidden = !started || view.browsing;
  $("panels").hidden = !hasItem;
  $("end").hidden = !started || view.browsing || hasItem;
  $("history").hidden = !started || !view.browsing;
  $("format").setAttribute("aria-pressed", view.formatted);
  $("browse").setAttribute("aria-pressed", view.browsing);
  const place = hasItem && $("panels").lastElementChild ? itemPlace() : { isShown: true, reachesEnd: hasItem };
  const loading = [...$("panels").querySelectorAll("img")].some((image) => !image.complete);
  view.endSeen ||= place.isShown && place.reachesEnd && !loading;
  const seen = place.isShown && view.endSeen;
  $("question").hidden = hasItem && !seen && !loading;
  $("reveal").hidden = !$("question").hidden;
  const ready = view.settled && !view.busy && !$("controls").hidden;
  for (const id of ["yes", "no", "a", "b"]) $(id).disabled = $(id).hidden || !(ready && hasItem && seen && !view.broken);
  $("later").disabled = !(ready && hasItem);
  $("undo").disabled = !(ready && state.undo);
}

// Input

const CLICKS = {
  yes: () => act("yes"),
  no: () => act(state.are_pairs ? "neither" : "no"),
  a: () => act("a"),
  b: () => act("b"),
  later: () => act(state.item.label === null ? "later" : "next"),
  undo: () => act("undo", state.undo),
  lower: () => act("lower"),
  format: () => showItem((view.formatted = !view.formatted)),
  browse: () => (view.browsing ? showItem((view.browsing = false)) : browse()),
  who: () => {
    rater = null;
    refresh();
    $("name").focus();
  },
  reveal: () => {
    const { top, floor, isShown } = itemPlace();
    scrollBy(0, isShown && top < floor / 4 ? floor * 0.85 : top - 16);
  },
};

document.onclick = (event) => {
  const button = event.target.closest("button");
  if (!button || button.form) return;
  // With the focus elsewhere, Space scrolls and presses nothing.
  $("main").focus({ preventScroll: true });
  const isSecondClick = event.detail > 1 && button.id !== "reveal";
  if (!isSecondClick) CLICKS[button.id]?.();
};
document.onkeydown = (event) => {
  if (!rater || !state || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  // A Latin layout gives the letter itself; on any other, the key's place stands for it.
  const letter = /^[a-z]$/i.test(event.key) ? event.key : event.code.match(/^Key(.)$/)?.[1];
  const key = event.key === "Escape" && view.browsing ? "h" : letter?.toLowerCase();
  document.querySelector(`[data-key="${key}"]`)?.click();
};
$("welcome").onsubmit = (event) => {
  event.preventDefault();
  [rater, state] = [$("name").value, null];
  act("next");
};
document.onscroll = refresh;
window.onresize = () => refresh(fitWidth());
document.onvisibilitychange = poll;
setInterval(poll, 2000);

// Takes any token out of the address, and loads the rater's item.
function start() {
  if (location.hash.startsWith("#token=")) {
    sessionStorage.setItem("token", decodeURIComponent(location.hash.slice("#token=".length)));
    history.replaceState(null, "", location.pathname);
  }
  if (rater) act("next");
  else refresh();
}
window.onhashchange = start;
start();
$("name").value = rater ?? "";
$("name").focus();
