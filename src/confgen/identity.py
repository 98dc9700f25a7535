"""Telling one function or local model from another, whatever it is called."""

import ast
import contextlib
import dataclasses
import datetime
import hashlib
import inspect
import re
import sys
import textwrap
from collections.abc import Callable
from enum import Enum
from functools import cached_property, lru_cache, partial
from itertools import chain, count
from numbers import Number
from pathlib import PurePath
from types import CodeType, SimpleNamespace
from typing import Any

from confgen.credentials import SECRET_NAME
from confgen.functions import digest, function_name

_LEVELS = 8
"""How far into lists, objects and other functions a function's values are followed."""
_CHANGING = {"append", "extend", "add", "update", "setdefault", "insert", "pop", "remove", "clear"}
_SETS_UP = ("__init__", "__post_init__", "set", "fit", "configure")
_BY_TEXT = (bytes, Number, PurePath, Enum, range, datetime.date, datetime.time, datetime.timedelta)
_SAMPLED_WEIGHTS = 256


def fingerprint(module: Any) -> str:
    """Of evenly spread weights from each tensor of a torch module. Any training changes those."""
    found = hashlib.sha256()
    for tensor in module.parameters():
        if not tensor.is_meta:  # Offloaded to disk.
            flat = tensor.detach().flatten()
            some = flat[:: max(len(flat) // _SAMPLED_WEIGHTS, 1) | 1].float().cpu()
            found.update(some.numpy().tobytes())
    return found.hexdigest()[:12]


def code_digest(function: Callable[..., Any]) -> str:
    """Of the function's source and the values that it is bound to, but not of what it calls."""
    return _code_digest(function, _LEVELS)


def bound_digest(function: Callable[..., Any]) -> str | None:
    """Of the texts and numbers that it is bound to, such as a model's name and temperature."""
    plain = {name: one for name, one in _bound(function).items() if type(one) in (str, int, float)}
    return digest(plain)[:8] if plain else None


def _code_digest(function: Any, levels: int) -> str:
    plain = _plain_function(function)
    code = getattr(plain, "__code__", None)
    tree = _tree(code)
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
        code = function.func.__code__ if inspect.isfunction(function.func) else None
        names = code.co_varnames[: code.co_argcount] if code else ()
        values = dict(zip(chain(names, map(str, count())), function.args, strict=False))
        values |= {"partial of": function_name(plain), **function.keywords}
        function = function.func
    tree = _tree(getattr(plain, "__code__", None))
    state = _changed_in(tree)
    owner = getattr(function, "__self__", None if inspect.isroutine(function) else function)
    if not (owner is None or inspect.ismodule(owner) or inspect.isclass(owner)):
        values |= _fields(owner)
    if inspect.isfunction(plain):
        for name, cell in zip(plain.__code__.co_freevars, plain.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable is not set yet.
                values[name] = cell.cell_contents
        if not tree or _has_computed_defaults(tree):
            given = inspect.signature(plain).parameters.values()
            values = {
                one.name: one.default for one in given if one.default is not one.empty
            } | values
    return {
        name: value
        for name, value in values.items()
        if name not in state and not _is_secret(name, value)
    }


def _fields(one: Any) -> dict[str, Any]:
    slots = (name for kind in type(one).__mro__ for name in vars(kind).get("__slots__", ()))
    fields = {name: getattr(one, name, None) for name in slots} | getattr(one, "__dict__", {})
    kind: type = type(one)
    state = _state_of(kind)
    return {name: value for name, value in fields.items() if name[:2] != "__" and name not in state}


@lru_cache(maxsize=256)
def _state_of(kind: type) -> set[str]:
    """The fields that an object changes or caches by itself, once it is set up."""
    state = {name for name, one in vars(kind).items() if isinstance(one, cached_property)}
    for method in ast.walk(_tree(kind) or ast.Pass()) if _is_users(kind) else ():
        is_method = isinstance(method, ast.FunctionDef | ast.AsyncFunctionDef)
        if is_method and not getattr(method, "name", "").startswith(_SETS_UP):
            state |= _changed_in(method)
    return state


def _is_users(kind: type) -> bool:
    """Whether it is from the user's own code, and not a library's client, lock or file."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    return not (is_standard or re.search("(?:site|dist)-packages", file))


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


def _changed_in(tree: ast.AST | None) -> set[str]:
    """The names of counters, logs and caches, which are a function's state and not its settings."""
    changed: list[Any] = []
    for node in ast.walk(tree) if tree else ():
        match node:
            case ast.Nonlocal(names):
                changed += map(ast.Name, names)
            case ast.AugAssign(target) | ast.Subscript(target, ctx=ast.Store()):
                changed.append(target)
            case ast.Attribute(ctx=ast.Store()):
                changed.append(node)
            case ast.Call(ast.Attribute(target, method)) if method in _CHANGING:
                changed.append(target)
    return {getattr(one, "id", None) or getattr(one, "attr", "") for one in changed}


def _value(value: Any, levels: int) -> Any:
    """Data, settings and weights by their content; a library's other objects by their class."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, (*_BY_TEXT, re.Pattern)):
        return repr(value) + getattr(value, "pattern", "")
    if not levels or inspect.isclass(value) or inspect.ismodule(value):
        return function_name(value)
    if isinstance(value, dict):
        kept = (pair for pair in value.items() if not _is_secret(*pair))
        return sorted(digest(_value(name, 1), _value(one, levels - 1)) for name, one in kept)
    if isinstance(value, list | tuple | set | frozenset):
        found = [_value(one, levels - 1) for one in value]
        return found if isinstance(value, list | tuple) else sorted(map(digest, found))
    if inspect.isroutine(value) or isinstance(value, partial):
        return _code_digest(value, levels // 2)
    kind = type(value)
    if hasattr(kind, "named_parameters"):
        return fingerprint(value)
    if hasattr(kind, "to_numpy"):
        return _value(value.to_numpy(), levels)
    if getattr(value, "dtype", None) == "O" and hasattr(kind, "tolist"):
        return _value(value.tolist(), levels)
    if hasattr(kind, "tobytes"):
        return hashlib.sha256(value.tobytes()).hexdigest()
    is_data = isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(value)
    if is_data or _is_users(kind) or hasattr(kind, "get_params"):
        return kind.__name__, _value(_fields(value), levels // 2)
    return function_name(value)
