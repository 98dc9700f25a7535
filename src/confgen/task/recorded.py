"""The task that a policy records. The policy may be a stranger's, so it is trusted with nothing."""

import os
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from confgen.core.data import TaskRecord
from confgen.credentials import HIDDEN, is_loopback, shown_address
from confgen.errors import Error
from confgen.task.task import Task

_PASS_IT = "Pass the task too: --task FILE, or Runner(policy, task)."


def recorded_task(
    record: TaskRecord, base_url: str | None, kinds: Mapping[str, type[Task]]
) -> Task:
    """Build the task again, unless that would take code, a secret or an address on trust."""
    in_code = record.kind not in kinds or "name" in (record.answer or {})
    try:
        stages = [] if in_code else _stages(record)
        sections = {} if in_code else {"prompt": (record.generator or {})["prompt"]}
    except (KeyError, TypeError, ValueError):
        raise Error("The policy's record of its task is damaged. Calibrate again.") from None
    if in_code or any(
        stage["model"]["provider"] == "function" or "code" in stage["scorer"] for stage in stages
    ):
        raise Error(
            f"This policy's task is made in code, and a policy file never runs code. {_PASS_IT}"
        )
    if HIDDEN in str([[stage["sampling"] for stage in stages], record.scorer]):
        raise Error(
            f"This policy's `extra` has text that may be secret, and so was not stored. {_PASS_IT}"
        )
    served = [stage["model"] for stage in stages if stage["model"]["provider"] == "openai"]
    apart = len({model["base_url"] for model in served}) > 1
    for model in served:
        model |= _route(model["base_url"], base_url or os.environ.get("OPENAI_BASE_URL"), apart)
    sections |= {"answer": record.answer, "currency": record.currency, "columns": record.columns}
    sections |= {"stage": stages} if len(stages) > 1 else {"budget": record.budget, **stages[0]}
    return kinds[str(record.kind)](**sections)


def _stages(record: TaskRecord) -> list[dict[str, Any]]:
    """List the stages with only what a task file could say without naming code or a key."""
    generator, scorer = record.generator or {}, record.scorer or {}
    stages, scorers = generator.get("stages", [generator]), scorer.get("stages", [scorer])
    prices: Sequence[Any] = record.prices or [None] * len(stages)
    kept = ["sampling", "name", "samples"] if len(stages) > 1 else ["sampling"]
    return [
        {
            "model": {name: stage["model"][name] for name in ("provider", "name")}
            | {"base_url": address, "price": price},
            "scorer": dict(scoring),
            **{name: stage[name] for name in kept},
        }
        for stage, scoring, address, price in zip(
            stages, scorers, record.address, prices, strict=True
        )
    ]


def _route(address: str | None, given: str | None, apart: bool) -> dict[str, Any]:
    """Decide where calls go, and with which key. If stages lie `apart`, `given` is only one's."""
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
