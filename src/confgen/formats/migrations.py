"""Policy files and stores of earlier format versions, as the current one.

Version 2 may hold the record of a task that 0.1.0 wrote, which is the one with no `answer`.
"""

import copy
import json
import sqlite3
from typing import Any

from confgen.answers import judges
from confgen.answers.kinds import EXACT
from confgen.completions import Reply
from confgen.core.data.record import ANY_DIGEST, DIGESTS
from confgen.core.guarantees import interval
from confgen.credentials import shown_address, shown_extra
from confgen.errors import Error

OLD_FOLLOW_UPS, OLD_IDS = "follow-ups of version", "ids from sentences"
OLD_LIKELIHOOD = "likelihood covers reasoning"
"""Settings that tell `run/upgrading.py` what is left to do once the task is known."""
_READING_SCORERS = ("agreement", "embedding", "entailment", "self-assessment", "stated-confidence")
_SAMPLES_BY_MODEL = """UPDATE calls SET key = (
    SELECT json_extract(value, '$.generator.model.name') FROM meta WHERE meta.key = 'process'
) || ': ' || key WHERE key GLOB 'sample *'"""


def upgraded_policy(content: dict[str, Any]) -> dict[str, Any]:
    if (version := content.get("version")) not in (1, 2):
        return content
    try:
        content = _from_1(content) if version == 1 else content
        return content | {"version": 3, "process": upgraded_record(content.get("process") or {})}
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise Error(f"It is not a whole policy of format version {version} ({error!r}).") from None


def upgraded_record(old: dict[str, Any]) -> dict[str, Any]:
    """Bring a task's record from version 1 or 2 to the fields of `TaskRecord`."""
    new = {name: value for name, value in copy.deepcopy(old).items() if value is not None}
    generator, is_first_release = new.get("generator"), "answer" not in old
    if "address" in old and not isinstance(address := old["address"], list):
        new["address"] = [address and shown_address(address)]
    if isinstance(served_by := new.get("served_by"), str):
        new["served_by"] = {"model": served_by}
    # A function is known by the digests that its version recorded, and by no others.
    stages = (generator or {}).get("stages", [generator or {}])
    for part in [*(stage.get("model") for stage in stages), new.get("scorer", {}).get("by")]:
        if part and part["provider"] == "function":
            part |= dict.fromkeys(DIGESTS[: 1 + ("bound" not in part)], ANY_DIGEST)
    if generator and "attempt" in generator:
        generator |= dict.fromkeys(DIGESTS[: 1 + is_first_release], ANY_DIGEST)
    if generator and "pipeline" in generator and is_first_release:
        generator |= dict.fromkeys(DIGESTS, ANY_DIGEST)
    return _of_first_release(new) if is_first_release else new


def _of_first_release(record: dict[str, Any]) -> dict[str, Any]:
    """Hide the secrets that 0.1.0 wrote in full, and mark what it worked out differently."""
    if extra := (sampling := record.get("generator", {}).get("sampling", {})).get("extra"):
        sampling["extra"] = shown_extra(extra)
    if record.get("rule", {}).get("require") == "any":  # Its default, and not the user's choice.
        del record["rule"]["require"]
    scorer, judge = record.get("scorer", {}), record.get("judged_by", "")
    outdated = {
        "scores": ("code" not in scorer and scorer.get("name") in _READING_SCORERS)
        or record.get("kind") in ("claims", "passages")
        or "score_from_text" in record,
        "labels": judge.startswith(("the model ", *judges.OPENINGS))
        and "label_from_text" not in record,
        "likelihood": "generator" in record,
    }
    return record | {"outdated": [part for part, is_outdated in outdated.items() if is_outdated]}


def upgraded_run(old: dict[str, Any]) -> dict[str, Any]:
    """Drop a full run's test of the threshold. In version 2 all were of the plain sample."""
    return {name: value for name, value in old.items() if name not in ("level", "same")}


def upgrade_store(db: sqlite3.Connection, version: int, record_keys: tuple[str, ...]) -> None:
    """Change a store of version 1 or 2 in place, within the caller's transaction."""
    if version == 1:
        db.execute(_SAMPLES_BY_MODEL)
    if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'processes'").fetchone():
        _upgrade_processes(db)
    meta = {key: json.loads(value) for key, value in db.execute("SELECT * FROM meta")}
    new: dict[str, Any] = {key: upgraded_record(meta[key]) for key in record_keys if meta.get(key)}
    if log := meta.get("log"):  # Its digest was of a form that is gone. The record is compared.
        new["log"] = {"policy": ANY_DIGEST} if "policy" in log else {"task": "itself"}
    record = meta.get("process") or {}
    if record.get("kind") == "passages" and "answer" not in record:
        new[OLD_IDS] = True
    for made_by, key in ((2, "follow-up *"), (1, "ask *")):
        if db.execute("SELECT 1 FROM calls WHERE key GLOB ?", (key,)).fetchone():
            new[OLD_FOLLOW_UPS] = made_by
    oldest = "SELECT result FROM calls WHERE key GLOB '*: sample *' AND result NOT GLOB ?"
    samples = db.execute(oldest, ('*"reasoning_tokens"*',))
    if any(Reply(**json.loads(result)).has_reasoning for (result,) in samples.fetchall()):
        new[OLD_LIKELIHOOD] = True
    rows = [(key, json.dumps(value)) for key, value in new.items()]
    db.executemany("REPLACE INTO meta VALUES (?, ?)", rows)


def _upgrade_processes(db: sqlite3.Connection) -> None:
    """Split a gateway's figures into parts that add up, with its money under its currency."""
    for table in ("full_runs", "processes"):
        db.execute(f"ALTER TABLE {table} ADD COLUMN version BIGINT NOT NULL DEFAULT 0")
    sql = """SELECT process, a.value, b.value FROM processes a JOIN processes b USING (process)
        WHERE a.part = 'figures' AND b.part = 'totals'"""
    for process, *texts in db.execute(sql).fetchall():
        old, totals = (json.loads(text.replace('"alarms":', '"events":')) for text in texts)
        money = {name: totals.pop(name) for name in ("cost", "full_cost")}
        totals["money"] = {old["currency"] or "": money | {"requests": totals["requests"]}}
        figures = {name: old[name] for name in ("name", "currency", "stages", "why", "examples")}
        parts = {"figures": figures, "totals": totals, "history": old["history"]}
        for part, value in (parts | {"events": old["events"]}).items():
            db.execute(
                "REPLACE INTO processes VALUES (?, ?, ?, 0)", (process, part, json.dumps(value))
            )


def _from_1(old: dict[str, Any]) -> dict[str, Any]:
    new = old | {"version": 2, "cutoffs": [_cutoff(one, old) for one in old["cutoffs"]]}
    if old.get("fitted") and old["fitted"]["features"].get("answers"):
        new["answer"] = {"kind": EXACT}  # It was fitted on outputs that repeat to the letter.
    return new


def _cutoff(cutoff: dict[str, Any], policy: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had a flag for being near the ceiling, in place of the ceiling's interval."""
    new = {name: value for name, value in cutoff.items() if name != "near_ceiling"}
    if cutoff["level"] is None or policy["rule"]["floor"]:
        return new | {"ceiling_interval": None}  # The file does not hold all that it takes.
    binary = cutoff["binary"] and not policy["columns"].get("cluster")
    total = round(cutoff["ceiling"] * cutoff["n"], 6)
    return new | {"ceiling_interval": interval(total, total, cutoff["n"], binary=binary)}
