"""The door from the core's objects to data frames, which are `confgen.tables`' business."""

import pkgutil
from typing import Any


def is_table(given: Any, *names: str) -> bool:
    """Whether it is a data frame of items, and no matrix of scores. `names` would show that too."""
    if hasattr(given, "collect_schema"):
        own = given.collect_schema().names()
    else:
        own = getattr(given, "column_names", given.columns if hasattr(given, "iloc") else ())
    telling = ("id", "step", "score", "output", "answer", *names)
    return bool({str(name).lower() for name in own} & {name.lower() for name in telling})


def of_tables(name: str) -> Any:
    """A function of `confgen.tables.data_frames`. The core loads no table library until then."""
    return pkgutil.resolve_name(f"confgen.tables.data_frames:{name}")
