"""An estimate in words and numbers, for the terminal, the report and JSON."""

from typing import Any

from confgen.core.rules import percent
from confgen.estimate.estimate import Estimate
from confgen.estimate.forecasts import WORTH_HAVING, total
from confgen.estimate.traffic import Application
from confgen.money import amount
from confgen.task.settings import STUDENT

_MOST_SHOWN = 12
_BETTER = 0.05


def described(estimate: Estimate) -> dict[str, Any]:
    best, traffic, choices = estimate.best, estimate.traffic, estimate.choices
    bill = sum(own.cost for own in traffic.applications)
    saving, interval = total(best.forecasts)
    return {
        "gamma": choices.gamma,
        "requests": traffic.requests,
        "skipped": dict(traffic.skipped),
        "bill": bill if estimate.is_priced else None,
        "is_bill_logged": traffic.has_costs,
        "plan": best.name,
        "saving": saving,
        "interval": interval,
        "saves": saving >= WORTH_HAVING,
        "applications": [
            {
                "name": _name(own.application, estimate.last),
                "requests": len(own.application.rows),
                "share": own.application.cost / (bill or 1),
                "answered": own.answered,
                "saving": own.saving,
                "interval": own.interval,
                "why": own.why or None,
                "remark": _remark(estimate, place),
            }
            for place, own in enumerate(best.forecasts)
        ],
        "tried": [{"plan": own.name, "saving": own.saving} for own in estimate.candidates],
        "spent": None if estimate.unpriced else estimate.spent,
    }


def headline(found: dict[str, Any]) -> str:
    bill, target = found["bill"], percent(found["gamma"])
    by_price = "" if found["is_bill_logged"] else " by their tokens or length"
    said = f"The log has {found['requests']:,} requests"
    said += f", which cost {amount(bill, 'USD')}{by_price}." if bill else "."
    if not found["saves"]:
        return (
            f"{said} At a target of {target}, nothing that was tried would save enough to matter."
        )
    money = f", or {amount(found['saving'] * bill, 'USD')} on as many again" if bill else ""
    return (
        f"{said} At a target of {target}, {found['plan']} before your model would save about "
        f"{with_interval(found)} of the bill{money}."
    )


def with_interval(found: dict[str, Any]) -> str:
    low, high = (round(100 * end) for end in found["interval"])
    return f"{round(100 * found['saving'])}% ({low}% to {high}%)"


def rows(found: dict[str, Any]) -> list[dict[str, str]]:
    """Word each application's figures. The smallest ones share a row."""
    shown, others = found["applications"][:_MOST_SHOWN], found["applications"][_MOST_SHOWN:]
    if others:
        summed = {name: sum(own[name] for own in others) for name in ("requests", "share")}
        why = "Each is too small to study." if not any(own["answered"] for own in others) else ""
        shown += [others[0] | summed | {"name": f"{len(others):,} others", "saving": 0, "why": why}]
    return [
        {
            "name": own["name"],
            "requests": f"{own['requests']:,}",
            "share": f"{own['share']:.0%}",
            "plan": _plan(own["answered"]) if own["saving"] >= WORTH_HAVING else "no change",
            "saving": with_interval(own) if own["saving"] >= WORTH_HAVING else "none",
            "note": " ".join(filter(None, [own["why"], own["remark"]])),
        }
        for own in shown
    ]


def notes(estimate: Estimate, found: dict[str, Any]) -> list[str]:
    choices, said = estimate.choices, []
    if len(tried := found["tried"]) > 1:
        each = "; ".join(f"{own['plan']}, {round(100 * own['saving'])}%" for own in tried)
        said.append(f"What each choice would save: {each}.")
    if skipped := found["skipped"]:
        said.append(f"Left out: {', '.join(f'{why} ({n:,})' for why, n in skipped.items())}.")
    if choices.models and estimate.unpriced:
        said.append(
            f"No price is known for {' or '.join(estimate.unpriced)}, so a cheap model is taken to "
            f"cost a third of yours. Give it: --price {estimate.unpriced[0]}=INPUT,OUTPUT"
        )
    if estimate.traffic.usual_model is None and not choices.logged_model:
        said.append(
            f"The log names no model, so the task has {estimate.last}. Name yours with "
            "--logged-model."
        )
    if not choices.models and not all(
        own["saving"] >= WORTH_HAVING for own in found["applications"]
    ):
        said.append("To try a cheaper model too, add --model NAME; for prose, also --as-good.")
    return said


def _name(application: Application, last: str) -> str:
    opening = application.opening and f'"{application.opening}"'
    return ", ".join(filter(None, [opening, application.model or last, *application.traits]))


def _plan(answered: dict[str, float]) -> str:
    return ", ".join(
        f"{share:.0%} by {'the student' if name == STUDENT else name}"
        for name, share in answered.items()
    )


def _remark(estimate: Estimate, place: int) -> str | None:
    """Name a choice that suits this application better than the whole log's best."""
    own = max(estimate.candidates, key=lambda candidate: candidate.forecasts[place].saving)
    if (saving := own.forecasts[place].saving) < estimate.best.forecasts[place].saving + _BETTER:
        return None
    return f"With {own.name}, this one would save {saving:.0%}."
