"""Keys of a task file that are mistyped, or stand in the wrong section."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel

from confgen.core.rules import SELECTORS
from confgen.errors import Error
from confgen.task.settings import TaskFile

Section = tuple[str, ...]
_FILLED_IN = ("budget", "spans")
"""A selector's options that calibration sets."""
_OTHER_WORDS = {"scoring": "scorer", "judging": "judge", "endpoint": "base_url"}
_OTHER_WORDS |= {"api_key": "api_key_env", "n": "budget", "samples": "budget", "url": "base_url"}
_OTHER_WORDS |= {"replies": "reply"}


def check_keys(given: Mapping[str, Any], more: Collection[str] = ()) -> None:
    """Refuse an unknown key, and suggest the right one. `more` are keys at the top."""
    known = dict(_sections(TaskFile, ()))
    known[()] = list(dict.fromkeys([*known[()], *more]))
    options = {option.name for kind in SELECTORS.values() for option in fields(kind)} - {
        *_FILLED_IN
    }
    known[("rule",)] = ["select", "require", "monotone", "floor", *sorted(options)]
    known[("answer",)] = ["kind", "fields", "pattern", "function", "name", "in_column"]
    for section, key in _keys(given, (), known):
        if key not in known[section]:
            raise Error(
                f"There is no setting {key!r} {_place(section)}. {_advice(section, key, known)}"
            )


def _sections(model: type[BaseModel], path: Section) -> Iterator[tuple[Section, list[str]]]:
    yield path, list(model.model_fields)
    for name, field in model.model_fields.items():
        for kind in get_args(field.annotation) or [field.annotation]:
            if isinstance(kind, type) and not get_args(kind) and issubclass(kind, BaseModel):
                yield from _sections(kind, (*path, name))


def _keys(
    given: Any, section: Section, known: Collection[Section]
) -> Iterator[tuple[Section, str]]:
    for table in given if isinstance(given, list) else [given]:
        for key, value in table.items() if isinstance(table, Mapping) and section in known else ():
            yield section, str(key)
            yield from _keys(value, (*section, key), known)


def _advice(section: Section, key: str, known: Mapping[Section, list[str]]) -> str:
    word = _OTHER_WORDS.get(key.lower(), key.lower())
    # The nearest sections first, and of a cascade's only those within it.
    near = sorted(known, key=lambda path: (path != section, section[:1] != path[:1], len(path)))
    near = [path for path in near if (path[:1] == ("stage",)) <= (section[:1] == ("stage",))]
    for cutoff in (1, 0.7):
        for other in near:
            for match in get_close_matches(word, known[other], 1, cutoff):
                where = "" if other == section else f" {_place(other)}"
                return f"Did you mean {match!r}{where}?"
    return f"There are: {', '.join(known[section])}."


def _place(section: Section) -> str:
    if not section:
        return "at the top, above the first [section]"
    return "under [[stage]]" if section == ("stage",) else f"under [{'.'.join(section)}]"
