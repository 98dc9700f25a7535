"""OpenAI's Batch files, whose inputs and outputs are joined by `custom_id`."""

import marshal
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from confgen.errors import Error
from confgen.estimate.logs import request
from confgen.estimate.logs.request import LoggedRequest, Skip
from confgen.gateway.wire.wire import Json

_ADVICE = "Give each batch's input file together with its output file."


class Batches:
    """Keeps the rows in a scratch file until all are known, since a .gz has no offsets to seek."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch, self._places = scratch, dict[str, list[tuple[Path, int, int]]]()

    def add(self, row: Json, folder: Path) -> None:
        place = folder, self._scratch.tell(), self._scratch.write(marshal.dumps(row))
        self._places.setdefault(str(row["custom_id"]), []).append(place)

    def joined(self) -> Iterator[Json]:
        """Yield each input with its output. Ids that recur are told apart by their folders."""
        for id, places in self._places.items():
            pairs: dict[Path | None, Json] = {}
            for folder, offset, size in places:
                self._scratch.seek(offset)
                row = marshal.loads(self._scratch.read(size))
                pair = pairs.setdefault(folder if len(places) > 2 else None, {})
                if ("body" if "body" in row else "response") in pair:
                    raise Error(
                        f"The custom_id {id!r} occurs in more than one batch, so its replies "
                        "cannot be matched. Put each batch's two files in a folder of their own."
                    )
                pair |= row
            yield from pairs.values()


def read(pair: Json) -> LoggedRequest:
    response = pair.get("response") or {}
    if pair.get("error") or response.get("status_code", 200) != 200:
        raise Skip(request.FAILED)
    if not response or "body" not in pair:
        raise Skip(
            f"batch {'outputs with no input' if response else 'inputs with no output'}", _ADVICE
        )
    if not pair["url"].endswith(("/chat/completions", "/responses")):
        raise Skip(request.OTHER)
    reply = response["body"]
    time = reply.get("created") or reply.get("created_at")
    return request.logged(pair["body"], request.completion_of(reply), None, time, "")
