"""What a rater sees of an item: never its score, nor anyone's label."""

import base64
import json
import re
from pathlib import Path
from typing import Any

from confgen.answers.references import aliases
from confgen.core.data import Samples

_IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp", ".gif": "gif"}
_DATA_URI = re.compile(r"data:image/(png|jpeg|webp|gif);base64,")
_SPEAKER = re.compile(r"^(User|Assistant|System): ", re.MULTILINE)
_LARGEST_IMAGE = 20_000_000
QUESTIONS = {
    "answers": "Is this answer correct?",
    "claims": "Is this claim true?",
    "clarify": "Is it clear by now what the user wants?",
    "attempts": "Did this attempt succeed?",
    "passages": "Is this passage important?",
    "images": "Is this image new, and not a copy?",
}


def shown(samples: Samples, item: int) -> dict[str, Any]:
    """The item's input, reference and output, and any earlier turns: those that it has."""
    history = (samples.process.get("generator") or {}).get("prompt", {}).get("history")
    values = {"history": samples.cell(history or "history", item)}
    values |= {role: samples.cell(role, item) for role in ("input", "reference", "output")}
    if not samples.columns.has("output") and samples.columns.has("answer"):
        values["output"] = "(no answer)" if (said := samples.cell("answer", item)) is None else said
    values["reference"] = " | ".join(aliases(values["reference"])) or None
    return {role: value for role, value in values.items() if value is not None}


def panels(samples: Samples, item: int, folder: Path) -> list[dict[str, Any]]:
    """`shown`, with each part as text, turns or an image. Image files must lie within `folder`."""
    return [
        {"role": role, **_panel(value, role, folder)}
        for role, value in shown(samples, item).items()
    ]


def _panel(value: Any, role: str, folder: Path) -> dict[str, Any]:
    if role in ("history", "input") and (turns := _turns(value)):
        return {"turns": turns}
    written = (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    )
    image = written if _DATA_URI.match(written) else _image_file(written, folder)
    return {"image": image} if image else {"text": written}


def _turns(value: Any) -> list[list[str]] | None:
    if isinstance(value, str) and _SPEAKER.match(value):
        parts = _SPEAKER.split(value)[1:]
        return [
            [who.lower(), said.strip()] for who, said in zip(parts[::2], parts[1::2], strict=True)
        ]
    try:
        messages = json.loads(value) if isinstance(value, str) else value
        messages = [json.loads(one) if isinstance(one, str) else one for one in messages]
        return [[str(one["role"]), str(one["content"])] for one in messages]
    except (ValueError, TypeError, KeyError, RecursionError):
        return None


def _image_file(name: str, folder: Path) -> str | None:
    try:
        path = (folder / name).resolve()
        kind = _IMAGE_TYPES.get(path.suffix.lower())
        if kind and path.is_relative_to(folder.resolve()) and path.stat().st_size <= _LARGEST_IMAGE:
            return f"data:image/{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"
    except (OSError, ValueError):
        pass  # It was only text that looked like a file's name.
    return None
