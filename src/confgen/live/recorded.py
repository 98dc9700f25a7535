"""The task that a policy records. The policy may be a stranger's, so it is trusted with nothing."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from confgen.credentials import HIDDEN, is_loopback, shown_address
from confgen.errors import Error
from confgen.live.task import Task

_PASS_IT = "Pass the task too: --task FILE, or Runner(policy, task)."


def recorded_task(
    recorded: Mapping[str, Any], base_url: str | None, kinds: Mapping[str, type[Task]]
) -> Task:
    try:
        generator, scorer, answer = (
            recorded["generator"],
            recorded["scorer"],
            recorded.get("answer", "text"),
        )
        in_code = recorded["kind"] not in kinds or "name" in recorded.get("answer", {})
        stages = [] if in_code else _stages(recorded)
        sections = {} if in_code else {"prompt": generator["prompt"], "answer": answer}
    except (KeyError, TypeError, ValueError, AttributeError):
        raise Error("The policy's record of its task is damaged. Calibrate again.") from None
    if in_code or any(
        one["model"]["provider"] == "function" or "code" in one["scorer"] for one in stages
    ):
        raise Error(
            f"This policy's task is made in code, and a policy file never runs code. {_PASS_IT}"
        )
    if HIDDEN in str([[one["sampling"] for one in stages], scorer]):
        raise Error(
            f"This policy's `extra` has text that may be secret, and so was not stored. {_PASS_IT}"
        )
    served = [one["model"] for one in stages if one["model"]["provider"] == "openai"]
    given, apart = (
        base_url or os.environ.get("OPENAI_BASE_URL"),
        len({str(one["base_url"]) for one in served}) > 1,
    )
    for model in served:
        model |= _route(model["base_url"], given, apart)
    sections |= {name: recorded.get(name) for name in ("currency", "columns")}
    if len(stages) > 1:
        return kinds[recorded["kind"]](stage=stages, **sections)
    return kinds[recorded["kind"]](budget=recorded.get("budget"), **stages[0], **sections)


def _stages(recorded: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Only what a task file could say without naming code or a key."""
    generator, scorer, address = recorded["generator"], recorded["scorer"], recorded["address"]
    staged = "stages" in generator
    parts = (
        (generator["stages"], scorer["stages"], address)
        if staged
        else ([generator], [scorer], [address])
    )
    prices = recorded.get("prices") or [None] * len(parts[0])
    return [
        {
            "model": {name: one["model"][name] for name in ("provider", "name")}
            | {"base_url": at, "price": price},
            "scorer": dict(own),
            **{name: one[name] for name in ("sampling", "name", "samples")[: 3 if staged else 1]},
        }
        for one, own, at, price in zip(*parts, prices, strict=True)
    ]


def _route(address: str | None, given: str | None, apart: bool) -> dict[str, Any]:
    """Where calls go, and with which key. Among stages that lie `apart`, `given` is only one's."""
    if (shown_address(given) if given else None) == address or (given and not apart):
        return {"base_url": given, "api_key_env": "OPENAI_API_KEY"}
    if address and is_loopback(urlsplit(str(address)).hostname) and HIDDEN not in str(address):
        return {"api_key_env": None}
    where = shown_address(str(address)) if address else "https://api.openai.com/v1"
    ways = "" if apart else "--base-url, OPENAI_BASE_URL, or "
    raise Error(
        f"This policy was calibrated at {where!r}. To send your questions and your key there, say "
        f"so yourself: {ways}--task with your task file."
    )
