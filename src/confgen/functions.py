"""A user's functions: what files call them, and how a task file names them."""

import hashlib
import json
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

from confgen.errors import Error


def as_in_version_2(described: Any) -> Any:
    """Cut from a function's digest the part for the values that it reads from its module."""
    if not isinstance(described, str):
        return described
    return re.sub(r"(?<=[0-9a-f]{8})\+[0-9a-f]{8}(?=\)?$)", "", described)


def digest(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def function_name(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def imported(name: str, beside: Path) -> Any:
    """The function "module:name", from a module that is installed or lies in that folder."""
    sys.path.append(folder := str(beside.resolve()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise Error(f"cannot import the function {name!r}: {error}.") from None
    finally:
        sys.path.remove(folder)
