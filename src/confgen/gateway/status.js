// Names from requests only ever become text nodes, so markup in them is shown and never run.
"use strict";
const [WIDTH, HEIGHT, LEFT, BELOW] = [460, 190, 46, 24];
const token = decodeURIComponent(location.hash.replace(/^#token=/, "")) || sessionStorage.getItem("gateway token") || "";
sessionStorage.setItem("gateway token", token);
history.replaceState(null, "", location.pathname);

const count = (value) => value.toLocaleString("en-US");
const percent = (value, digits = 1) => `${(100 * value).toFixed(digits)}%`;
const between = (interval) => interval.map((value) => percent(value)).join(" to ");
const money = (value, currency) =>
  value.toLocaleString("en-US", { style: "currency", currency, ...(Math.abs(value) < 1 && { maximumSignificantDigits: 2 }) });
const moment = (seconds, options) => new Date(1000 * seconds).toLocaleString([], options);

function element(tag, attributes, ...children) {
  const space = ["svg", "path", "text"].includes(tag) ? "2000/svg" : "1999/xhtml";
  const made = document.createElementNS(`http://www.w3.org/${space}`, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter(Boolean));
  return made;
}

function tile(name, figure, note) {
  return element("div", {}, element("dt", {}, name), element("dd", { class: "figure" }, figure), element("dd", {}, note));
}

function saved(spent, full, format) {
  const ratio = spent && full / spent >= 1.05 ? `, ${(full / spent).toFixed(1)} times less` : "";
  return `${format(spent)} in place of ${format(full)}${ratio}`;
}

function tiles(one, gamma) {
  const inMoney = (value) => money(value, one.currency);
  const unanswered = one.unanswered ? `, ${count(one.unanswered)} got no answer` : "";
  const isCascade = Object.keys(one.reached).length > 0;
  return element("dl", {},
    one.cost_saved !== null ? tile("Money saved, net", inMoney(one.cost_saved), saved(one.cost, one.full_cost, inMoney))
      : one.cost !== null && tile("Money spent", inMoney(one.cost)),
    isCascade ? tile("Calls", count(one.calls), `in place of ${count(one.full_calls)} to the last stage`)
      : tile("Calls saved, net", count(one.calls_saved), saved(one.calls, one.full_calls, count)),
    tile("Agreement, estimated", one.interval ? percent(one.agreement) : "–",
      one.interval ? `${between(one.interval)}, from ${count(one.tested)} checks; the target is ${+(100 * gamma).toFixed(3)}%` : "no estimate yet"),
    tile("Requests", count(one.requests), `${count(one.in_full)} ran in full${unanswered}`));
}

// `points` are [seconds, share], with null for a gap. The dashed line is at `mark`.
function plot(title, points, [low, high], mark, one) {
  const [from, to] = [one.history[0].time, one.history.at(-1).time];
  const x = (time) => LEFT + ((WIDTH - LEFT) * (time - from)) / (to - from || 1);
  const y = (value) => (HEIGHT - BELOW) * (1 - (value - low) / (high - low));
  const line = (kind, d) => element("path", { class: kind, d });
  const when = to - from > 86400 ? { dateStyle: "medium" } : { timeStyle: to - from > 600 ? "short" : "medium" };
  const label = (text, x, y, anchor) => element("text", { x, y, "text-anchor": anchor }, text);
  return element("div", {}, element("h2", {}, title),
    element("svg", { viewBox: `0 -10 ${WIDTH} ${HEIGHT + 10}`, role: "img", "aria-label": title },
      ...[low, (low + high) / 2, high].flatMap((value) => [
        line("grid", `M${LEFT} ${y(value)}H${WIDTH}`),
        label(percent(value, 0), LEFT - 6, y(value) + 4, "end"),
      ]),
      line("mark", `M${LEFT} ${y(mark)}H${WIDTH}`),
      ...one.latest_events.filter(({ time }) => time >= from).map(({ time }) => line("event", `M${x(Math.min(time, to))} 0V${y(low)}`)),
      line("curve", points.map(([time, value], place) =>
        value === null ? "" : `${(points[place - 1]?.[1] ?? null) === null ? "M" : "L"}${x(time)} ${y(value)}`).join("")),
      label(moment(from, when), LEFT, HEIGHT - 4, "start"),
      label(moment(to, when), WIDTH, HEIGHT - 4, "end")));
}

function plots(one, gamma) {
  const [spent, full] = one.cost_saved === null ? ["calls", "full_calls"] : ["cost", "full_cost"];
  const spending = [];
  let before = { requests: 0, [spent]: 0, [full]: 0 };
  for (const now of one.history) {
    // Shorter stretches would show little but the luck of the draw.
    if (now.requests - before.requests < Math.min(Math.max(10, one.requests / 60), 1000) || now[full] <= before[full]) continue;
    spending.push([now.time, (now[spent] - before[spent]) / (now[full] - before[full])]);
    before = now;
  }
  const agreement = one.history.map((now) => [now.time, now.agreement]);
  const known = agreement.map(([, value]) => value).filter((value) => value !== null);
  const highest = Math.ceil(5 * Math.max(1, ...spending.map(([, value]) => value))) / 5;
  const lowest = Math.floor(25 * Math.min(gamma - 0.01, ...known)) / 25;
  return [
    spending.length > 1 && plot(`${spent === "cost" ? "Cost" : "Calls"}, as a share of the full run's`, spending, [0, highest], 1, one),
    known.length > 1 && plot("Estimated agreement so far, and its target", agreement, [lowest, 1], gamma, one),
  ];
}

function list(title, kind, rows) {
  return rows.length > 0 && element("div", { class: kind }, element("h2", {}, title),
    element("ul", {}, ...rows.map((cells) => element("li", {}, ...cells))));
}

function card(one, gamma) {
  const stages = Object.entries(one.reached).map(([name, reached]) => [name, reached / (one.requests || 1)]);
  const below = [
    ...plots(one, gamma),
    list("Stages reached", "stages", stages.map(([name, value]) =>
      [element("span", {}, name), element("progress", { value }), element("span", {}, percent(value))])),
    list("Agreement, by the full run's answer", "answers", one.answers.map(({ answer, requests, agreement, interval }) =>
      [element("bdi", {}, answer ?? "(a rare answer)"), element("small", {}, `about ${count(requests)} requests`),
        element("span", { class: interval[1] < gamma ? "low" : "" }, percent(agreement)), element("small", {}, between(interval))])),
    list("Events", "events", one.latest_events.slice(-5).reverse().map(({ time, request, reason }) =>
      [element("time", {}, `${moment(time)}, at request ${count(request)}`), reason])),
  ].filter(Boolean);
  return element("section", {},
    element("h1", {}, element("span", {}, one.name), element("span", { class: `state ${one.state}` }, one.state)),
    element("p", { class: "promise" }, one.promise ?? `Every request gets the full run's answer. ${one.why}`),
    one.note && element("p", { class: "promise" }, one.note),
    tiles(one, gamma),
    below.length > 0 && element("div", { class: "plots" }, ...below));
}

async function refresh() {
  const fault = document.getElementById("fault");
  try {
    const reply = await fetch("/status", { headers: { Authorization: `Bearer ${token}` }, signal: AbortSignal.timeout(10000) });
    if (reply.status === 401) throw new Error("Add #token=YOUR-TOKEN to this page's address.");
    const { gamma, processes } = await reply.json();
    const cards = processes.map((one) => card(one, gamma));
    document.querySelector("main").replaceChildren(...(cards.length ? cards : [element("section", {}, "No request has come yet.")]));
    document.getElementById("updated").textContent = `updated ${new Date().toLocaleTimeString()}`;
    fault.hidden = true;
  } catch (error) {
    Object.assign(fault, { hidden: false, textContent: `The gateway's figures cannot be read. ${error.message}` });
  }
  setTimeout(refresh, 3000);
}

addEventListener("hashchange", () => location.reload());
refresh();
