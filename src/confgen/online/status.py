"""A gateway's status: all its processes and replicas, and what an operator must know first."""

import time
from collections.abc import Mapping, Sequence
from functools import reduce

from confgen.formats.live_store import WHOLE, Parts
from confgen.online.cap import Cap, today
from confgen.online.figures import Totals, added, distinct
from confgen.online.forecast import HORIZON
from confgen.online.ledger import Ledger

_EVENTS, _ENOUGH_EXAMPLES, _ENOUGH_PAIRS, _SETTLED = 20, 500, 100, 2000
_FLAGS = "gamma", "shadow", "cap"
_ADVICE = {
    401: "Check the API key for {}.",
    403: "Check that the API key may use {}.",
    404: "Check the name and the address of {}.",
    429: "Check your rate limit and your quota for {}.",
    400: "{} rejects these requests: check its settings, or choose another model.",
}


def described(
    ledger: Ledger,
    current: Mapping[str, Parts],
    processes: list[Parts],
    own: Parts,
    cap: Cap | None = None,
) -> Parts:
    """Describe it all. `own` is this replica's state, and `processes` are described already."""
    replicas: Parts = {ledger.name: own | {"seen": time.time()}} | ledger.others()
    faults = sorted((one for state in replicas.values() for one in state["failing"]), key=_since)
    totals = Totals(**reduce(added, [parts.get("totals", {}) for parts in current.values()]))
    events = [event for one in processes for event in one["latest_events"]]
    status: Parts = {
        "gamma": own["gamma"],
        "shadow": own["shadow"],
        "totals": totals.described(),
        "failing": [*{one["stage"]: one for one in faults[::-1]}.values()],
        "store_fault": ledger.fault,
        "cap": cap and _cap(cap, current[WHOLE], replicas),
        "forecast": _forecast(processes) if own["shadow"] else None,
        "replicas": [
            {"name": name} | {part: state[part] for part in (*_FLAGS, "seen")}
            for name, state in sorted(replicas.items())
        ],
        "events": distinct(sorted(events, key=lambda event: event["time"]))[-_EVENTS:],
        "relayed": current[WHOLE].get("relayed", {}),
        "processes": sorted(processes, key=lambda one: -one["requests"]),
    }
    for one in processes if any(fault["is_last"] for fault in faults) else ():
        one["state"] = "failing" if one["time"] >= faults[0]["since"] - 1 else one["state"]
    state, working, to_do = _fault(status) or _without_fault(status, learns=bool(ledger.store))
    headline = {"working": working, "saved": _saved(status, own["samples"]), "to_do": to_do}
    return {"state": state, "headline": headline} | status


def _since(fault: Parts) -> float:
    return float(fault["since"])


def _moment(seconds: float) -> str:
    return time.strftime("%d %b, %H:%M UTC", time.gmtime(seconds)).lstrip("0")


def _amount(value: float, currency: str) -> str:
    """Write money as the page's table does."""
    number = (
        f"{value:,.2f}" if value >= 0.1 else f"{float(f'{value:.2g}'):.9f}".rstrip("0").rstrip(".")
    )
    return f"${number}" if currency == "USD" else f"{number} {currency}"


def _cap(cap: Cap, whole: Parts, replicas: Mapping[str, Parts]) -> Parts:
    day = today(cap.currency)
    is_reached = any(state.get("capped") == day for state in replicas.values())
    spent = whole.get("extra", {}).get(day, 0)
    is_reached |= spent >= cap.amount > 0
    return {"amount": cap.amount, "currency": cap.currency, "spent": spent, "reached": is_reached}


def _forecast(processes: Sequence[Parts]) -> Parts:
    """Weigh the processes by their cost. One that has no forecast yet counts as saving nothing."""
    known = [one for one in processes if one["forecast"]]
    total = sum(one["history"][-1]["full_cost"] for one in processes) or 1
    savings: Parts = {}
    for one in known:
        weight = one["history"][-1]["full_cost"] / total
        savings = added(savings, {row["gamma"]: weight * row["saving"] for row in one["forecast"]})
    return {
        "requests": HORIZON,
        "examples": sum(one["examples"] for one in known),
        "savings": [{"gamma": gamma, "saving": savings[gamma]} for gamma in sorted(savings)],
    }


def _fault(status: Parts) -> tuple[str, str, str] | None:
    """Name the gravest fault: the state, what is wrong, and what to do."""
    for one in sorted(status["failing"], key=lambda one: not one["is_last"]):
        why = one["why"].replace(f"{one['stage']} ", "It ", one["why"].startswith(one["stage"]))
        what = f"{one['stage']} has been failing since {_moment(one['since'])}. {why}"
        to_do = _ADVICE.get(one["status"], "Check that the provider of {} is up, and its address.")
        if one["is_last"]:
            return "failing", f"Requests are failing: {what}", to_do.format(one["stage"])
        return "degraded", f"Requests are answered, but {what}", to_do.format(one["stage"])
    if fault := status["store_fault"]:
        what = f"nothing has been stored since {_moment(fault['since'])}. {fault['why']}"
        return (
            "degraded",
            f"Requests are answered, but {what}",
            "Repair the store before a restart.",
        )
    if (cap := status["cap"]) and cap["reached"]:
        what = f"today's cap of {_amount(cap['amount'], cap['currency'])} is reached"
        to_do = "Raise --max-extra-cost, or wait for midnight UTC."
        return "capped", f"Requests are only relayed, since {what}.", to_do
    return None


def _without_fault(status: Parts, learns: bool) -> tuple[str, str, str]:
    totals, processes = status["totals"], status["processes"]
    if not totals["requests"] and (relayed := status["relayed"]):
        to_do = f"The most common reason is: {max(relayed, key=relayed.get)}."
        return "not saving", "It is working, but every request so far was only relayed.", to_do
    if not totals["requests"]:
        return "waiting", "No request has come yet.", "Point a client's base URL at /v1."
    advice = next((f"Read the note on {one['name']}." for one in processes if one["advice"]), "")
    if len({tuple(map(one.get, _FLAGS)) for one in status["replicas"]}) > 1:
        advice = "Give all replicas the same --gamma, --shadow and --max-extra-cost."
    if not (advice or totals["money"]):
        advice = "Give each model a `price` in the task, so that costs are known."
    if status["shadow"]:
        enough = _ENOUGH_PAIRS if totals["judged"] else _ENOUGH_EXAMPLES
        is_ready = status["forecast"]["examples"] >= enough
        to_do = "To begin saving, start it again without --shadow."
        to_do = to_do if is_ready else f"Wait: a firm forecast takes {enough} examples."
        return "shadow", "It is working, in shadow mode.", advice or to_do
    states = {one["state"] for one in processes}
    currencies = {one["currency"] for one in processes}
    in_all = [own["saved"] for currency, own in totals["money"].items() if currency in currencies]
    if "saving" in states and all(saved > 0 for saved in in_all):
        return "saving", "It is working.", advice or "There is nothing to do."
    busiest = processes[0]["state"] if processes else "learning"
    is_new = sum(one["promised"] for one in processes) < _SETTLED
    if learns and (busiest == "learning" or is_new):
        return "learning", "It is working, and still learning.", advice or "There is nothing to do."
    to_do = "Try a lower --gamma, a better cheap model, or comparing less, under [answer]."
    return "not saving", "It is working, but not saving.", advice or to_do


def _recent_saving(status: Parts) -> float | None:
    """Find the latest requests' saving, if learning or shadow mode holds the total below it."""
    points = [(one["history"][-1], one["recent_saving"]) for one in status["processes"]]
    if status["shadow"] or not (full := sum(point["full_cost"] for point, _ in points)):
        return None
    recent = sum(point["full_cost"] * (saving or 0) for point, saving in points) / full
    in_all = 1 - sum(point["cost"] for point, _ in points) / full
    return float(recent) if status["totals"]["money"] and recent > max(in_all, 0) + 0.1 else None


def _saved(status: Parts, samples: int) -> str:
    """Say what has been saved. The full run has so many samples of the last stage."""
    totals, said = status["totals"], list[str]()
    for currency, own in totals["money"].items():
        share = f" ({abs(own['saved']) / own['full_cost']:.1%})" if own["full_cost"] else ""
        how = "saved about {}" if own["saved"] > 0 else "cost about {} more"
        if abs(own["saved"]) > 1e-9:
            said.append(how.format(_amount(abs(own["saved"]), currency) + share))
    against = f" against the whole vote of {samples}, not against one call"
    sentence = (
        f"In all, it has {', and '.join(said)}{against * (samples > 1 and not status['shadow'])}."
    )
    if not said and (totals["money"] or not totals["requests"]):
        sentence = "It has saved nothing so far."
    elif not said:
        early = totals["requests"] - totals["in_full"] - totals["unanswered"]
        sentence = f"{early:,} of {totals['requests']:,} requests stopped early; no price is known."
    if (recent := _recent_saving(status)) is not None:
        sentence += f" Its latest requests saved {recent:.0%}."
    for row in status["forecast"]["savings"] if status["forecast"] else ():
        if row["gamma"] == status["gamma"]:
            outcome = (
                f"save about {row['saving']:.0%}" if row["saving"] >= 0.005 else "save nothing"
            )
            if samples > 1:
                calls = samples * (1 - row["saving"])
                outcome = f"cost as much as {calls:.1f} calls a request, in place of one"
            sentence += f" At a target of {100 * row['gamma']:g}% it would {outcome}."
    return sentence
