"""A table becomes a run store, so that labels have a place and the table stays as it is."""

from pathlib import Path
from typing import Any

import numpy as np

from confgen.errors import Error
from confgen.formats.store import Item, Store, first_copies, judge_name
from confgen.functions import digest
from confgen.tables.frames import fold
from confgen.tables.table import Table

_NOT_CARRIED = ("step", "output", "admissible", "labelled_by")


def store_table(
    source: Path, path: Path, score: str, label: str | None, id: str | None, answer: Any
) -> None:
    """Make the store at `path` from the table, or check that it was made from this very one."""
    table = Table.open(source, score, id, label).read_as(answer)
    samples = table.samples(score, label)
    outputs = table.values("output") if table.has("output") else np.full(len(samples.scores), None)
    labels = np.full(len(outputs), np.nan) if samples.labels is None else samples.labels
    identity = digest(table.ids.tolist(), samples.scores.tolist(), outputs.tolist())
    names = [name for name in table.frame.data.columns if name not in (table.id_name, label)]
    carried = table.frame.data.select(name for name in names if fold(name) not in _NOT_CARRIED)
    with Store(path, create=True) as store, store.together():
        if store.get("table") == identity:
            return
        if store.count(done=True) or store.count(done=False):
            raise Error(
                f"{path} holds other items or scores than {source}. Choose another with -o."
            )
        store.set("table", identity)
        told = samples.process
        judged = {name: told[name] for name in ("judged_by", "label_from_text") if name in told}
        store.set("process", judged or None)
        for example, name in enumerate(table.ids):
            start, length = int(samples.offsets[example]), int(samples.lengths[example])
            rows = [
                {fold(k): v for k, v in row.items()}
                for row in carried.slice(start, length).to_dicts()
            ]
            texts = [
                None if text is None else str(text) for text in outputs[start : start + length]
            ]
            given = {
                step: float(a) for step, a in enumerate(labels[start : start + length]) if a == a
            }
            # A repeated output shares its label, unless its input or its given label differs.
            said = {(texts[step], value) for step, value in given.items()}
            apart = len({str(row.get("input")) for row in rows}) > 1 or len(said) > len(dict(said))
            items = [
                Item(
                    text,
                    float(samples.scores[start + step]),
                    row | ({"position": step} if apart else {}),
                )
                for step, (text, row) in enumerate(zip(texts, rows, strict=True))
            ]
            firsts = first_copies(items)
            labelled = {firsts[step]: value for step, value in given.items()}
            store.finish(store.add(name, {}, ""), items, judge_name(judged), labelled)
