// Text from the run only ever goes into textContent, so markup in it is shown and never run.
"use strict";
const $ = (id) => document.getElementById(id);
const KEYS = { y: "yes", n: "no", l: "later", u: "undo" };
const TITLES = { history: "Earlier turns", input: "Input", reference: "Reference", output: "To judge" };
let rater = sessionStorage.getItem("rater");
let state = {};
let busy = false;

if (location.hash.startsWith("#token=")) {
  sessionStorage.setItem("token", decodeURIComponent(location.hash.slice("#token=".length)));
  history.replaceState(null, "", location.pathname);
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function panel({ role, text, turns, image }) {
  const section = element("section", { className: role }, element("h2", {}, TITLES[role]));
  if (image) {
    const picture = element("img", { src: image, alt: TITLES[role] });
    picture.onload = () => picture.classList.toggle("tiny", picture.naturalWidth < 128);
    section.classList.add("picture");
    section.append(picture);
  }
  for (const [who, said] of turns ?? []) {
    section.appendChild(element("p", { className: "turn" }, said)).dataset.who = who;
  }
  if (text !== undefined) section.append(element("p", {}, text));
  return section;
}

function show() {
  const { item, given, remaining, agreement, done } = state;
  const total = Object.values(given).reduce((sum, count) => sum + count, 0);
  $("count").textContent = `${total.toLocaleString()} labelled` + (done ? "" : ` · at most ${remaining.toLocaleString()} to go`);
  $("progress").value = done ? 1 : total / (total + remaining);
  $("panels").replaceChildren(...state.panels.map(panel));
  $("panels").dataset.item = item;
  $("question").textContent = item === null ? "" : state.question;
  $("end").hidden = item !== null;
  $("end").querySelector("h1").textContent = done ? "Done. Thank you." : "Waiting for other raters";
  $("end").querySelector("p").textContent = state.outcome ?? "You have labelled all that is open. More may follow once the others catch up.";
  for (const button of $("controls").querySelectorAll("button")) {
    button.disabled = button.dataset.action === "undo" ? !Object.hasOwn(given, rater) : item === null;
  }
  const parts = Object.entries(given).map(([name, count]) => `${name} ${count}`);
  if (agreement) {
    const kappa = agreement.kappa === null ? "" : `, κ = ${agreement.kappa.toFixed(2)}`;
    parts.push(`raters agree on ${Math.round(100 * agreement.share)}% of ${agreement.pairs} pairs${kappa}`);
  }
  $("raters").textContent = parts.length > 1 ? parts.join(" · ") : "";
}

async function act(action) {
  if (busy) return;
  busy = true;
  try {
    const response = await fetch("act", {
      method: "POST",
      headers: { "Content-Type": "application/json", Authorization: `Bearer ${sessionStorage.getItem("token")}` },
      body: JSON.stringify({ rater, action, item: state.item ?? -1, run: state.run ?? "" }),
    });
    const reply = await response.json();
    if (response.status === 401) throw new Error("Add #token=… to the address, with this server's token.");
    if (!response.ok) throw new Error(reply.error.message);
    state = reply;
    $("fault").hidden = true;
    show();
    scrollTo(0, 0);
  } catch (error) {
    const lost = error instanceof TypeError || error instanceof SyntaxError;
    $("fault").textContent = lost ? "Not saved: the server did not answer. Try again once it is back." : error.message;
    $("fault").hidden = false;
  } finally {
    busy = false;
  }
}

function start() {
  $("welcome").hidden = Boolean(rater);
  $("who").hidden = $("controls").hidden = $("panels").hidden = !rater;
  $("who").textContent = rater;
  if (rater) act("next");
  else $("name").focus();
}

$("welcome").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("rater", (rater = $("name").value.trim()));
  start();
};
$("who").onclick = () => {
  rater = null;
  $("end").hidden = true;
  start();
};
$("controls").onclick = ({ target }) => {
  const button = target.closest("button");
  if (button && !button.disabled) act(button.dataset.action);
};
document.onkeydown = (event) => {
  const action = KEYS[event.key.toLowerCase()];
  if (rater && action && !(event.repeat || event.ctrlKey || event.metaKey || event.altKey)) {
    document.querySelector(`[data-action=${action}]`).click();
  }
};
setInterval(() => rater && state.item === null && !state.done && act("next"), 3000);
start();
