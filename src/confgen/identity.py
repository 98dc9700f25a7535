"""Telling one function or local model from another, by a digest of its source and its values."""

import ast
import contextlib
import dataclasses
import datetime
import dis
import hashlib
import inspect
import re
import sys
import textwrap
from collections.abc import Callable
from enum import Enum
from functools import partial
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
_BY_TEXT = (bytes, Number, PurePath, Enum, range, datetime.date, datetime.time, datetime.timedelta)
_SAMPLED_WEIGHTS = 256


def fingerprint(module: Any) -> str:
    """Hash evenly spread weights from each tensor of a torch module. Any training changes those."""
    found = hashlib.sha256()
    for tensor in module.parameters():
        if not tensor.is_meta:  # Offloaded to disk.
            flat = tensor.detach().flatten()
            some = flat[:: max(len(flat) // _SAMPLED_WEIGHTS, 1) | 1].float().cpu()
            found.update(some.numpy().tobytes())
    return found.hexdigest()[:12]


def code_digest(function: Callable[..., Any], alone: bool = False) -> str:
    """Hash the function's source and the values that it is bound to, but not what it calls.

    The source of a lambda is its whole line. With `alone`, the rest of that line does not count.
    What a lambda reads from its module follows a "+", since files of version 2 lack that part.
    """
    read = _module_values(_plain_function(function))
    return _digest(function, _LEVELS, alone) + (f"+{digest(read)[:8]}" if read else "")


def _module_values(function: Any) -> dict[str, str]:
    """Gather the numbers, texts and tuples of them that a lambda reads from its module."""
    if not inspect.isfunction(function) or function.__name__ != "<lambda>":
        return {}
    codes, names = [function.__code__], set()
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        names |= {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"}
    values = _without_keys({name: function.__globals__.get(name, ...) for name in sorted(names)})
    return {name: repr(value) for name, value in values.items() if _is_constant(value)}


def _is_constant(value: Any) -> bool:
    is_plain = value is None or isinstance(value, str | bytes | Number)
    return all(map(_is_constant, value)) if isinstance(value, tuple) else is_plain


def _digest(function: Callable[..., Any], levels: int, alone: bool = False) -> str:
    code = getattr(plain := _plain_function(function), "__code__", None)
    tree = _tree(code)
    lambdas = sum(isinstance(node, ast.Lambda) for node in ast.walk(tree)) if tree else 0
    parts: list[Any] = (
        [] if not tree or (alone and function_name(plain) == "<lambda>") else [ast.unparse(tree)]
    )
    if not parts or lambdas > 1:
        parts.append(_compiled(code) if code else function_name(plain))
    bound = {name: _value(value, levels) for name, value in _bound(function).items()}
    return digest(*parts, *[bound] * bool(bound))[:8]


def bound_digest(function: Callable[..., Any]) -> str | None:
    """Hash the texts and numbers that it is bound to, such as a model's name and temperature."""
    bound = _bound(function).items()
    plain = {name: value for name, value in bound if type(value) in (str, int, float)}
    return digest(plain)[:8] if plain else None


def _plain_function(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    is_object = not (inspect.isroutine(function) or inspect.isclass(function))
    function = function.__call__ if is_object and not hasattr(function, "__wrapped__") else function
    return inspect.unwrap(getattr(function, "__func__", function))


def _tree(code: Any) -> ast.Module | None:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, TypeError, SyntaxError):
        return None


def _compiled(code: CodeType) -> list[Any]:
    constants = [
        _compiled(value) if isinstance(value, CodeType) else _value(value, _LEVELS)
        for value in code.co_consts
    ]
    return [code.co_code.hex(), code.co_names, constants]


def _bound(function: Any) -> dict[str, Any]:
    """Gather a partial's arguments, a closure's variables and an object's fields."""
    values: dict[str, Any] = {}
    plain = _plain_function(function)
    if isinstance(function, partial):  # A partial of a partial is flattened into one.
        code = function.func.__code__ if inspect.isfunction(function.func) else None
        names = code.co_varnames[: code.co_argcount] if code else ()
        values = dict(zip(chain(names, map(str, count())), function.args, strict=False))
        values |= {"partial of": function_name(plain), **function.keywords}
        function = function.func
    owner = getattr(function, "__self__", None if inspect.isroutine(function) else function)
    if not (owner is None or inspect.ismodule(owner) or inspect.isclass(owner)):
        values |= _fields(owner)
    nodes = list(ast.walk(_tree(getattr(plain, "__code__", None)) or ast.Pass()))
    if inspect.isfunction(plain):
        for name, cell in zip(plain.__code__.co_freevars, plain.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable is not set yet.
                values[name] = cell.cell_contents
        if len(nodes) == 1 or any(map(_has_computed_defaults, nodes)):
            given = inspect.signature(plain).parameters.values()
            values = {p.name: p.default for p in given if p.default is not p.empty} | values
    changed = set(chain.from_iterable(map(_changed_by, nodes)))
    return _without_keys({name: value for name, value in values.items() if name not in changed})


def _fields(owner: Any) -> dict[str, Any]:
    slots = (name for kind in type(owner).__mro__ for name in vars(kind).get("__slots__", ()))
    fields = {name: getattr(owner, name, None) for name in slots} | getattr(owner, "__dict__", {})
    return {name: value for name, value in fields.items() if name[:2] != "__"}


def _without_keys(values: dict[Any, Any]) -> dict[Any, Any]:
    """Leave out secrets, which may be replaced without changing what the function does."""
    return {k: v for k, v in values.items() if not (type(v) is str and SECRET_NAME.search(str(k)))}


def _has_computed_defaults(node: ast.AST) -> bool:
    defaults = [*node.defaults, *node.kw_defaults] if isinstance(node, ast.arguments) else []
    return any(default and not isinstance(default, ast.Constant) for default in defaults)


def _changed_by(node: ast.AST) -> list[str]:
    """Name what this statement changes: a counter or a log, which is no setting."""
    match node:
        case ast.Nonlocal(names):
            return names
        case ast.AugAssign(target) | ast.Subscript(target, ctx=ast.Store()):
            pass
        case ast.Attribute(ctx=ast.Store()) as target:
            pass
        case ast.Call(ast.Attribute(target, method)) if method in _CHANGING:
            pass
        case _:
            return []
    return [getattr(target, "id", None) or getattr(target, "attr", "")]


def _value(value: Any, levels: int) -> Any:
    """Stand in for a value: data and weights by their content, a library's object by its class."""
    kind = type(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, (*_BY_TEXT, re.Pattern)):
        return repr(value) + getattr(value, "pattern", "")
    if not levels or inspect.isclass(value) or inspect.ismodule(value):
        return function_name(value)
    if isinstance(value, dict):
        pairs = _without_keys(value).items()
        return sorted(digest(_value(key, 1), _value(member, levels - 1)) for key, member in pairs)
    if isinstance(value, list | tuple | set | frozenset):
        found = [_value(member, levels - 1) for member in value]
        return found if isinstance(value, list | tuple) else sorted(map(digest, found))
    if inspect.isroutine(value) or isinstance(value, partial):
        return _digest(value, levels // 2)
    if hasattr(kind, "named_parameters"):
        return fingerprint(value)
    if hasattr(kind, "to_numpy"):
        return _value(value.to_numpy(), levels)
    if getattr(value, "dtype", None) == "O" and hasattr(kind, "tolist"):
        return _value(value.tolist(), levels)
    if hasattr(kind, "tobytes"):
        return hashlib.sha256(value.tobytes()).hexdigest()
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    is_data = isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(value)
    if is_data or hasattr(kind, "get_params") or not (is_standard or "-packages" in file):
        return kind.__name__, _value(_fields(value), levels // 2)
    return function_name(value)
