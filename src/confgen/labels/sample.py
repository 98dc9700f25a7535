"""The examples that are drawn for labelling, and then calibrate alone."""

import hashlib
from collections import defaultdict

from confgen.core.data import Samples
from confgen.errors import Error
from confgen.formats.store import Store


def draw_sample(store: Store, samples: Samples, size: int, seed: int, cluster: str | None) -> None:
    """Record a sample of that size, or of whole clusters up to it. An earlier one is extended.

    The order of drawing comes from the seed and the ids alone: not from the rows, nor the labels.
    """
    assert samples.ids is not None
    sample = store.get("sample") or {"seed": seed, "cluster": cluster, "size": 0, "ids": []}
    has_labels, size = bool(store.labels()), min(size, len(samples))
    if size == sample["size"]:
        return
    if size < sample["size"] and has_labels:
        raise Error(
            f"The sample has {sample['size']:,} examples, and labelling has begun, so dropping any "
            "could bias the promise. Leave out --examples, or give more."
        )
    by = sample["cluster"]
    members = defaultdict(list)
    for id, unit in zip(samples.ids, samples.per_example(by) if by else samples.ids, strict=True):
        members[unit].append(id)
    ids = dict.fromkeys(sample["ids"] if size > sample["size"] else ())
    lots = {unit: hashlib.blake2s(f"{sample['seed']}/{unit}".encode()).digest() for unit in members}
    for unit in sorted(members, key=lots.__getitem__):
        if len(ids) >= size:
            break
        ids |= dict.fromkeys(members[unit])
    raised = sample.get("raised", 0) + (has_labels and bool(sample["ids"]))
    store.set("sample", sample | {"size": size, "ids": list(ids), "raised": raised})
