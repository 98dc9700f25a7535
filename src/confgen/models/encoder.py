"""A small sentence encoder that runs on ONNX Runtime, with no PyTorch."""

import hashlib
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from confgen.core.data import Array
from confgen.errors import Error, needing

USUAL_ENCODER = "Xenova/all-MiniLM-L6-v2"
_WINDOW, _MOST_WINDOWS, _CHARACTERS = 128, 8, 4
"""It reads so many tokens at a time, in so many places, at about so many characters a token."""
_REMEMBERED, _HALF = 25_000, 256
"""Texts; and half of the tokens that an encoder takes, which a window in Chinese can pass."""


class Encoder:
    """Turns texts into vectors of length 1. Any number of threads may call it."""

    def __init__(self, name: str) -> None:
        """Load a folder or a Hugging Face model that has `tokenizer.json` and `model.onnx`."""
        with needing("student"):
            import onnxruntime
            from tokenizers import Tokenizer
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self._recent: dict[bytes, Array] = {}
        model, tokenizer = _file(name, "onnx/model.onnx"), _file(name, "tokenizer.json")
        try:
            self._tokenizer = Tokenizer.from_str(_unlimited(tokenizer))
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
            self._inputs = [given.name for given in self._session.get_inputs()]
            self.size = len(self._encode("a"))
        except Exception as error:  # Neither library has a class for its errors.
            raise Error(f"Cannot use the encoder {name!r}: {error}") from None

    def __call__(self, texts: Sequence[str]) -> Array:
        return np.array([*map(self._recalled, texts)], np.float32).reshape(-1, self.size)

    def _recalled(self, text: str) -> Array:
        """Encode a text, unless that was done of late. The text itself is not kept."""
        key = hashlib.sha256(text.encode(errors="replace")).digest()
        if (vector := self._recent.get(key)) is None:
            self._recent = self._recent if len(self._recent) < _REMEMBERED else {}
            vector = self._recent[key] = self._encode(text)
        return vector

    def _encode(self, text: str) -> Array:
        """Average the tokens' vectors. A long text is read in windows, spread over all of it."""
        span = _WINDOW * _CHARACTERS
        count = min(max(round(len(text) / span), 1), _MOST_WINDOWS)
        width = min(-(-len(text) // count), 2 * span)
        total = 0
        for start in np.linspace(0, len(text) - width, count).astype(int):
            part = text[start : start + width].encode(errors="replace").decode()
            own = self._tokenizer.encode(part).ids
            ids = np.array([own if len(own) <= 2 * _HALF else own[:_HALF] + own[-_HALF:]])
            given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            vectors = self._session.run(None, {name: given[name] for name in self._inputs})[0]
            total += vectors.reshape(-1, vectors.shape[-1]).sum(axis=0)
        return np.asarray(total / np.linalg.norm(total))


load_encoder = cache(Encoder)


def _file(name: str, part: str) -> Path:
    """Find one of an encoder's files. What has been downloaded needs no network again."""
    if Path(name).is_dir():
        for path in (Path(name, part), Path(name, Path(part).name)):
            if path.is_file():
                return path
        raise Error(f"The encoder's folder {name} has no {Path(part).name}.")
    with needing("student"):
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    try:
        known = try_to_load_from_cache(name, part)
        return Path(known if isinstance(known, str) else hf_hub_download(name, part))
    except Exception as error:
        why = str(error).partition("\n")[0]
        raise Error(
            f"The encoder {name!r} is no folder, and its {part} could not be downloaded: {why} "
            "Set `encoder` to a model on Hugging Face that has that file, or to a folder."
        ) from None


def _unlimited(tokenizer: Path) -> str:
    """Read a tokenizer without its own padding and truncation, which would cut off a text's end."""
    return json.dumps(json.loads(tokenizer.read_bytes()) | {"padding": None, "truncation": None})
