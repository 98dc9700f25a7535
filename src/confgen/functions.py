"""A user's functions: what files call them, and how a task file names them."""

from __future__ import annotations

import ast
import contextlib
import hashlib
import inspect
import json
import pkgutil
import re
import sys
import textwrap
from collections.abc import Callable
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import Path, PurePath
from types import CodeType
from typing import Any

from confgen.errors import Error

SECRET_NAME = re.compile(
    r"(?i)api.?key|(?:access|private|subscription)[-_]?key|secret|passw|credential|authorization"
    r"|(?:access|auth|api|bearer|session|hf).?token|headers|cookie"
)
_LEVELS = 8
"""How far into lists, objects and other functions a function's values are followed."""
_CHANGING = {"append", "extend", "add", "update", "setdefault", "insert", "pop", "remove", "clear"}


def digest(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def function_name(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def code_digest(function: Callable[..., Any]) -> str:
    """Of the function's source and the values that it is bound to, but not of what it calls."""
    return _code_digest(function, _LEVELS)


def bound_digest(function: Callable[..., Any]) -> str | None:
    """Of the texts and numbers that it is bound to, such as a model's name and temperature."""
    plain = {name: one for name, one in _bound(function).items() if type(one) in (str, int, float)}
    return digest(plain)[:8] if plain else None


def _code_digest(function: Any, levels: int) -> str:
    plain = _plain_function(function)
    tree, code = _tree(plain), getattr(plain, "__code__", None)
    parts: list[Any] = [ast.unparse(tree)] if tree else []
    # The source of a lambda is its whole line, which may hold others.
    if not tree or sum(isinstance(node, ast.Lambda) for node in ast.walk(tree)) > 1:
        parts.append(_compiled(code) if code else function_name(plain))
    bound = {name: _value(value, levels) for name, value in _bound(function).items()}
    return digest(*parts, *[bound] * bool(bound))[:8]


def _plain_function(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    is_object = not (inspect.isroutine(function) or inspect.isclass(function))
    function = function.__call__ if is_object and not hasattr(function, "__wrapped__") else function
    return inspect.unwrap(getattr(function, "__func__", function))


def _tree(source: Any) -> ast.Module | None:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(source)))
    except (OSError, TypeError, SyntaxError):
        return None


def _compiled(code: CodeType) -> list[Any]:
    def constant(value: Any) -> Any:
        return _compiled(value) if isinstance(value, CodeType) else _value(value, _LEVELS)

    return [code.co_code.hex(), code.co_names, [*map(constant, code.co_consts)]]


def _bound(function: Any) -> dict[str, Any]:
    """A partial's arguments, a closure's variables and an object's fields."""
    values: dict[str, Any] = {}
    plain = _plain_function(function)
    if isinstance(function, partial):  # A partial of a partial is flattened into one.
        values = {f"argument {place}": one for place, one in enumerate(function.args)}
        values |= {"partial of": function_name(plain), **function.keywords}
        function = function.func
    tree = _tree(plain)
    state = _changed_in(tree)
    owner = getattr(function, "__self__", None if inspect.isroutine(function) else function)
    if not (inspect.ismodule(owner) or inspect.isclass(owner)):
        state |= _changed_in(_tree(type(owner)))
        values |= {k: v for k, v in getattr(owner, "__dict__", {}).items() if k[:2] != "__"}
    if inspect.isfunction(plain):
        for name, cell in zip(plain.__code__.co_freevars, plain.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable is not set yet.
                values[name] = cell.cell_contents
        if not tree or _has_computed_defaults(tree):
            given = inspect.signature(plain).parameters.values()
            values = {
                one.name: one.default for one in given if one.default is not one.empty
            } | values
    for node in ast.walk(tree) if tree else ():
        match node:
            case ast.Attribute(ast.Name(name), field) if field not in state:
                fields = getattr(values.get(name), "__dict__", {})
                if field in fields and not inspect.ismodule(values[name]):
                    values[f"{name}.{field}"] = fields[field]
    return {
        name: value
        for name, value in values.items()
        if name not in state and not _is_secret(name, value)
    }


def _is_secret(name: Any, value: Any) -> bool:
    """A key may be replaced without changing what the function does."""
    return isinstance(value, str) and bool(SECRET_NAME.search(str(name)))


def _has_computed_defaults(tree: ast.Module) -> bool:
    return any(
        default and not isinstance(default, ast.Constant)
        for node in ast.walk(tree)
        if isinstance(node, ast.arguments)
        for default in (*node.defaults, *node.kw_defaults)
    )


def _changed_in(tree: ast.Module | None) -> set[str]:
    """The names of counters, logs and caches, which are a function's state and not its settings."""
    changed: list[Any] = []
    for node in ast.walk(tree) if tree else ():
        match node:
            case ast.Nonlocal(names):
                changed += map(ast.Name, names)
            case ast.AugAssign(target) | ast.Subscript(target, ctx=ast.Store()):
                changed.append(target)
            case ast.Call(ast.Attribute(target, method)) if method in _CHANGING:
                changed.append(target)
    return {getattr(one, "id", None) or getattr(one, "attr", "") for one in changed}


def _value(value: Any, levels: int) -> Any:
    """Data by its content, and any other object, such as a client, by its class."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | Number | PurePath | Enum | range | re.Pattern):
        return repr(value) + getattr(value, "pattern", "")
    if not levels:
        return function_name(value)
    if isinstance(value, dict):
        kept = (pair for pair in value.items() if not _is_secret(*pair))
        return sorted(digest(_value(name, 1), _value(one, levels - 1)) for name, one in kept)
    if isinstance(value, list | tuple | set | frozenset):
        found = [_value(one, levels - 1) for one in value]
        return found if isinstance(value, list | tuple) else sorted(map(digest, found))
    if hasattr(value, "to_numpy") and not inspect.isclass(value):
        return _value(value.to_numpy(), levels)
    if hasattr(value, "tobytes") and not inspect.isclass(value):
        is_objects = getattr(value, "dtype", None) == "O"
        return (
            _value(value.tolist(), levels)
            if is_objects
            else hashlib.sha256(value.tobytes()).hexdigest()
        )
    if inspect.isroutine(value) or isinstance(value, partial):
        return _code_digest(value, levels // 2)
    if getattr(getattr(value, "__dataclass_params__", None), "frozen", False):
        return _value(vars(value), levels - 1) if hasattr(value, "__dict__") else repr(value)
    return function_name(value)


def imported(name: str, beside: Path) -> Any:
    """The function "module:name", from a module that is installed or lies in that folder."""
    sys.path.append(folder := str(beside.resolve()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise Error(f"cannot import the function {name!r}: {error}.") from None
    finally:
        sys.path.remove(folder)
