"""A selector's or a guarantee's own fields as data: to and from files, and in its name."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from confgen.errors import Error, check_choice
from confgen.functions import function_name

T = TypeVar("T")


def configured(what: str, kinds: Mapping[str, type[T]], name: str, options: Mapping[str, Any]) -> T:
    """The kind called `name`, with its options checked against the types of its fields."""
    check_choice(what, name := str(name).lower(), kinds)
    kind, checked = kinds[name], {}
    for option, value in options.items():
        if option not in _names(kind):
            others = " and ".join(one for one in kinds if option in _names(kinds[one]))
            only = f"applies only to {others}, not to" if others else "is no option of"
            raise Error(f"`{option}` {only} {name}.")
        hint, config = get_type_hints(kind)[option], ConfigDict(arbitrary_types_allowed=True)
        try:
            checked[option] = TypeAdapter(tuple[hint], config=config).validate_python([value])[0]  # type: ignore[valid-type]
        except ValidationError as error:
            raise Error(f"`{option}` cannot be {value!r}: {error.errors()[0]['msg']}.") from None
    try:
        return kind(**checked)
    except TypeError as error:
        raise Error(f"The {what} {name} lacks an option: {error}.") from None


def options_of(one: Any) -> dict[str, Any]:
    """Its fields, less those that are empty by default and still are. A function is only named."""
    values = {
        field.name: getattr(one, field.name)
        for field in fields(one)
        if field.compare and (field.default or getattr(one, field.name) != field.default)
    }
    return {
        name: {"function": function_name(value)} if callable(value) else value
        for name, value in values.items()
    }


def _names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind) if field.compare]
