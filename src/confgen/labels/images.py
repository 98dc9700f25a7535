"""Items that are images: data URIs, or files in or below one folder."""

import base64
import re
from pathlib import Path

import polars as pl

from confgen.core.data import Array
from confgen.errors import Error
from confgen.labels.items import Items

_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp", ".gif": "gif"}
_DATA_URI = re.compile(r"data:image/(png|jpeg|webp|gif);base64,")
_NAME = r"(?i)^[^\n]{1,1000}\.(?:png|jpe?g|webp|gif|bmp|tiff?|svg|avif|heic)(?:\?\S*)?$"
_LARGEST = 20_000_000
_CHECKED = 2000


class Images:
    def __init__(self, folder: Path | None, looks: pl.DataFrame) -> None:
        """Take images from that folder. With none, no text is ever taken for a file's name."""
        self.folder = folder and folder.resolve()
        self.roles = {
            column.name
            for column in looks.drop("id").head(_CHECKED)
            if folder and column.str.contains(f"{_NAME}|^data:image/").sum() > column.count() / 2
        }
        """The columns that mostly name images. Elsewhere "logo.png" may be an answer."""

    def source(self, text: str) -> str | None:
        """The image as a data URI, if the text is one or names one."""
        if _DATA_URI.match(text):
            return text
        if (path := self._file(text)) is None:
            return None
        content = base64.b64encode(path.read_bytes()).decode()
        return f"data:image/{_TYPES[path.suffix.lower()]};base64,{content}"

    def problem(self, role: str, text: str | None) -> str | None:
        """Why the image that this cell stands for cannot be shown."""
        if role not in self.roles or not re.match(_NAME, text or "") or self._file(text or ""):
            return None
        return (
            f"The image {text!r} cannot be shown. It must be a PNG, JPEG, WebP or GIF file of up "
            f"to 20 MB, in or below {self.folder}."
        )

    def check(self, items: Items, rows: Array) -> None:
        """Refuse to start if an image is missing among the first of those items."""
        for role in sorted(self.roles):
            for text in items.looks[role].gather(rows[:_CHECKED]).unique(maintain_order=True):
                if problem := self.problem(role, text):
                    raise Error(f"{problem} Put it there, or correct its name.")

    def _file(self, name: str) -> Path | None:
        if self.folder is None:
            return None
        try:
            path = (self.folder / name).resolve()
            is_inside = path.suffix.lower() in _TYPES and path.is_relative_to(self.folder)
            is_image = is_inside and path.is_file() and path.stat().st_size <= _LARGEST
            return path if is_image else None
        except (OSError, ValueError):
            return None  # It was only text that looked like a file's name.
