// Text from the run only ever becomes text nodes. Tags and attributes are the server's own.
"use strict";
const $ = (id) => document.getElementById(id);
const TITLES = { history: "Earlier turns", input: "Input", reference: "Reference", output: "To judge" };
const MATHML = "http://www.w3.org/1998/Math/MathML";
const TIME_TO_SEE = 350; // ms; a click that comes sooner was meant for the item before
const PATIENCE = 1000;

let rater = sessionStorage.getItem("rater");
let state = null; // the server's last reply
const view = { busy: false, raw: false, browsing: false, settled: false, endSeen: false, broken: false };
let settling;

if (location.hash.startsWith("#token=")) {
  sessionStorage.setItem("token", decodeURIComponent(location.hash.slice("#token=".length)));
  history.replaceState(null, "", location.pathname);
}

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
const word = (label) => ({ 1: "Yes", 0: "No" })[label] ?? String(label ?? "Later");

function complain(text) {
  $("fault").textContent = text;
  $("fault").hidden = !text;
}

// Talking to the server

// Nothing else is sent until the reply comes, so labels cannot overtake each other.
async function post(path, body, failure) {
  if (view.busy) return null;
  view.busy = true;
  refresh();
  const waiting = setTimeout(complain, PATIENCE, `${failure} yet: waiting for the server to answer.`);
  try {
    const response = await fetch(path, {
      method: "POST",
      headers: { "Content-Type": "application/json", Authorization: `Bearer ${sessionStorage.getItem("token")}` },
      body: JSON.stringify({ rater, ...body }),
    });
    const reply = await response.json();
    if (response.status === 401) complain("Add #token=… to the address, with this server's token.");
    else complain(response.ok ? "" : `${failure}. ${reply.error.message}`);
    return response.ok ? reply : null;
  } catch {
    complain(`${failure}: the server did not answer. Try again once it is back.`);
    return null;
  } finally {
    clearTimeout(waiting);
    view.busy = false;
    refresh();
  }
}

async function act(action, { item, entry } = { item: state?.item?.key }) {
  const saves = !["next", "open"].includes(action);
  const reply = await post("act", { action, item, entry, question: state?.question }, saves ? "Not saved" : "Not loaded");
  if (!reply) return;
  state = reply;
  sessionStorage.setItem("rater", (rater = state.rater));
  if (state.is_stale) complain("Not saved: that item has changed, or is from an earlier run. Here is the current one.");
  Object.assign(view, { browsing: false, settled: false, endSeen: false });
  clearTimeout(settling);
  settling = setTimeout(() => refresh(Object.assign(view, { settled: true })), TIME_TO_SEE);
  scrollTo(0, 0);
  showStatus();
  showItem();
}

async function browse(before) {
  const reply = await post("history", { before }, "Not loaded");
  if (!reply) return;
  if (!before) $("entries").replaceChildren();
  for (const entry of reply.entries) {
    const row = build(["li", {}, ["button", { class: entry.state ? "past" : "" },
      ["b", { "data-label": word(entry.label) }, word(entry.label)],
      ["span", {}, ["span", {}, entry.output], ["small", {}, entry.input]],
      ["small", {}, entry.state ?? ""]]]);
    Object.assign(row.firstChild, { disabled: !entry.item, onclick: () => act("open", entry) });
    $("entries").append(row);
  }
  $("more").hidden = !reply.has_more;
  $("more").onclick = () => browse(reply.entries.at(-1).entry);
  view.browsing = true;
  if (!before) scrollTo(0, 0);
  refresh();
}

// Drawing

function panel({ role, nodes, raw, is_image, answer, problem }) {
  const parts = [["h2", {}, TITLES[role]], ["div", { class: "text" }, ...(view.raw ? raw : nodes)]];
  if (answer) parts.push(["div", { class: "answer" }, ...(answer.length ? answer : ["none could be read"])]);
  if (problem) parts.push(["p", { class: "problem" }, problem]);
  return ["section", { class: `card ${role}${is_image ? " picture" : ""}` }, ...parts];
}

function showItem() {
  const panels = state.item?.panels ?? [];
  fill("panels", panels.map(panel));
  $("panels").dataset.item = state.item?.key ?? "";
  $("panels").classList.toggle("raw", view.raw);
  view.broken = panels.some(({ problem }) => problem);
  for (const image of $("panels").querySelectorAll("img")) {
    image.onload = () => refresh(image.classList.toggle("tiny", image.naturalWidth < 128));
    image.onerror = () => {
      image.replaceWith(build(["p", { class: "problem" }, "This image is damaged, and cannot be shown."]));
      refresh(Object.assign(view, { broken: true }));
    };
  }
  refresh();
  markWide();
}

// What scrolls sideways says so, since a scroll bar may not show.
function markWide() {
  for (const wide of $("panels").querySelectorAll("figure > :last-child, math[display=block]")) {
    wide.parentNode.classList.toggle("wide", wide.scrollWidth > wide.clientWidth + 1);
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
  $("later").firstChild.data = item && item.label !== null ? "Keep " : "Later ";
  $("raters").textContent = counts.length > 1 ? [...counts.map((pair) => pair.join(" ")), agreement ?? []].flat().join(" · ") : "";
  fill("end", outcome ? ending(outcome) : [
    ["h1", {}, "Waiting for other raters"],
    ["p", {}, "You have labelled all that is open. More may follow once the others catch up."]]);
}

function ending({ headline, paragraphs, command }) {
  const next = command ? [["h2", {}, "Next, in the terminal"], ["pre", {}, command]] : [];
  return [["h1", {}, "Done. Thank you."], ["h2", {}, headline], ...paragraphs.map((text) => ["p", {}, text]), ...next];
}

// The item is the last panel. Of a conversation with no output, it is the last turn.
function itemPlace() {
  const last = $("panels").lastElementChild;
  const turns = last.matches(".output") ? [] : [...last.querySelectorAll(".turn")];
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
  $("raw").setAttribute("aria-pressed", view.raw);
  $("browse").setAttribute("aria-pressed", view.browsing);
  const place = hasItem && $("panels").lastElementChild ? itemPlace() : { isShown: true, reachesEnd: hasItem };
  const loading = [...$("panels").querySelectorAll("img")].some((image) => !image.complete);
  view.endSeen ||= place.isShown && place.reachesEnd && !loading;
  const seen = place.isShown && view.endSeen;
  $("question").hidden = hasItem && !seen && !loading;
  $("reveal").hidden = !$("question").hidden;
  const ready = view.settled && !view.busy && !$("controls").hidden;
  $("yes").disabled = $("no").disabled = !(ready && hasItem && seen && !view.broken);
  $("later").disabled = !(ready && hasItem);
  $("undo").disabled = !(ready && state.undo);
}

// Input

const CLICKS = {
  yes: () => act("yes"),
  no: () => act("no"),
  later: () => act(state.item.label === null ? "later" : "next"),
  undo: () => act("undo", state.undo),
  raw: () => showItem((view.raw = !view.raw)),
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
$("welcome").onsubmit = async (event) => {
  event.preventDefault();
  [rater, state] = [$("name").value, null];
  await act("next");
  if (state) $("main").focus({ preventScroll: true });
};
document.onscroll = refresh;
window.onresize = () => refresh(markWide());
setInterval(() => rater && state && !state.item && !state.outcome && !view.browsing && act("next"), 3000);

if (rater) act("next");
else refresh();
$("name").value = rater ?? "";
$("name").focus();
