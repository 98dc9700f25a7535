"""A policy, or the full runs, from the store of a task that calibrates itself."""

import json
from pathlib import Path
from typing import Any

from confgen.core.data import TaskRecord
from confgen.core.rules.full_run import AsGood
from confgen.errors import Error, check_choice
from confgen.files import PathLike, check_output, write_text
from confgen.formats.live_store import WHOLE, FullRun, LiveTables, shown_store
from confgen.formats.store_file import LIVE, SUFFIXES, StoreFile
from confgen.online.stores import opened
from confgen.tables.frames import from_columns
from confgen.tables.writing import write


def is_live(path: PathLike) -> bool:
    if "://" in str(path) or Path(path).suffix.lower() not in SUFFIXES:
        return "://" in str(path)
    with StoreFile(path, reading=True) as store:
        return bool(store.get(LIVE))


def export_policy(path: PathLike, output: PathLike, process: str | None) -> None:
    """Write a policy for new inputs, from a batch or even from a gateway that is running."""
    check_output(output, "policy", path)
    if is_live(path):
        with opened(path, reading=True) as live:
            _check_is_fixed(live.record, path)
            policy = live.processes()[_chosen(live, path, process)].get("policy")
    else:
        with StoreFile(path, reading=True) as store:
            if (policy := store.get("policy")) is None:
                _check_is_fixed(store.record, path)
    if policy is None:
        raise Error(
            f"{shown_store(path)} has no policy: it is still learning, or has too few full runs "
            "for one. If it is from `confgen collect`, use `confgen calibrate`."
        )
    write_text(output, json.dumps(policy, indent=2, ensure_ascii=False) + "\n", "policy")


def export_runs(path: PathLike, output: PathLike, process: str | None) -> str:
    """Write the plain sample's full runs, or the judged pairs, with one row an item.

    Equal answers share a number. Returns what to say.
    """
    check_output(output, "table", path)
    rows: list[dict[str, Any]] = []
    with opened(path, reading=True) as store:
        record, key = store.record, _chosen(store, path, process)
        is_judged = _is_judged(record)
        sizes = [stage["samples"] for stage in (record.generator or {}).get("stages", ())]
        sizes = sizes or [record.budget]
        figures, last = store.processes()[key]["figures"], range(sum(sizes[:-1]), sum(sizes))
        stages = [
            name for name, size in zip(figures["stages"], sizes, strict=False) for _ in range(size)
        ]
        for number, (_, stored, text) in enumerate(store.runs(key), 1):
            # One that is in flight counts as failed, since the quick ones end first.
            run = stored or FullRun()
            if not (run.votes if is_judged else run.is_sampled):
                continue
            whole = run.filled(last)
            items = {"output": text["outputs"]} if text else {}
            items |= {} if is_judged else {"answer": whole.answers}
            items |= {"score": whole.scores}
            items |= {"cost": whole.costs} if figures["currency"] else {}
            items |= (
                {"prompt_cost": whole.prompt_costs} if run.prompt_costs and "cost" in items else {}
            )
            items |= {"stage": stages} if stages else {}
            if is_judged:
                items |= {"admissible": [int(_is_passed(run)), 1], "weight": [run.weight] * 2}
            own = {"input": text["input"]} if text else {}
            for step in range(len(whole.votes)):
                cells = {name: values[step] for name, values in items.items() if step < len(values)}
                rows.append({"id": number, "step": step} | own | cells)
    if not rows:
        raise Error(
            f"{shown_store(path)} has no {'judged pairs' if is_judged else 'full runs'} yet."
        )
    names = dict.fromkeys(name for row in rows for name in row)
    write(from_columns({name: [row.get(name) for row in rows] for name in names}), output)
    if is_judged:
        return "These are the latest judged pairs. Each stands for `weight` requests."
    return "These are the latest full runs." + " For the policy, add --policy." * (
        not _learns(record)
    )


def judged_pairs(path: PathLike, process: str | None) -> list[dict[str, Any]]:
    """Read the pairs whose text was kept: `input`, `outputs` (cheap, full), `passed`, `weight`."""
    with opened(path, reading=True) as store:
        if not _is_judged(store.record):
            raise Error(
                f"{shown_store(path)} has no judge for people to check: its task does not require "
                "`as-good`. To label its full runs, write them out with `confgen export`."
            )
        stored = store.runs(_chosen(store, path, process))
        runs = [(run, text) for _, run, text in stored if run and run.votes]
    if not runs:
        raise Error(f"{shown_store(path)} has no judged pairs yet.")
    if not any(text for _, text in runs):
        raise Error(
            f"{shown_store(path)} has verdicts, but not the replies. Start `confgen serve` with "
            "--keep-text, and label the pairs that are judged from then on."
        )
    return [text | {"passed": _is_passed(run), "weight": run.weight} for run, text in runs if text]


def _is_passed(run: FullRun) -> bool:
    return run.votes[0] == run.votes[-1] >= 0


def _is_judged(record: TaskRecord) -> bool:
    return (record.rule or {}).get("require") == AsGood.name


def _learns(record: TaskRecord) -> bool:
    return _is_judged(record) or "encoder" in (record.generator or {})


def _check_is_fixed(record: TaskRecord, path: PathLike) -> None:
    if _learns(record):
        raise Error(
            f"{shown_store(path)} has no policy, and will have none: a task with a student, a "
            "router or the judge of `as-good` learns as it goes. Run the task itself, with --gamma."
        )


def _chosen(store: LiveTables, path: PathLike, process: str | None) -> str:
    if not (processes := {key: own for key, own in store.processes().items() if key != WHOLE}):
        raise Error(f"{shown_store(path)} has seen no request yet.")
    if process is None and len(processes) > 1:
        known = "; ".join(f"{key} ({parts['figures']['name']})" for key, parts in processes.items())
        raise Error(
            f"{shown_store(path)} has several kinds of request. Choose one with --process: {known}."
        )
    check_choice("process", process := process or next(iter(processes)), processes)
    return process
