"""An item as the page shows it: a panel for each of its cells, as written and formatted."""

from dataclasses import dataclass
from typing import Any

from confgen.answers.structured import calls_tools
from confgen.core.data import Samples
from confgen.labels.images import Images
from confgen.labels.items import Items
from confgen.labels.page.conversations import Layout
from confgen.labels.page.markup import formatted
from confgen.labels.page.nodes import Node, as_written, mark_last, visible

_VIEWS = {"written": lambda text: [as_written(text)], "formatted": formatted}
_LONGEST_ANSWER = 300


@dataclass(frozen=True)
class Views:
    items: Items
    samples: Samples
    images: Images

    def panels(self, item: int) -> list[dict[str, Any]]:
        """Lay out each cell of the item. A panel that cannot be shown has a `problem`."""
        row = self.items.shown([item]).row(0, named=True).items()
        cells = {role: text or "" for role, text in row if text is not None or role == "output"}
        panels = [self._panel(role, text) for role, text in cells.items()]
        if "output" in cells and not panels[-1]["is_image"]:
            self._mark_answer(panels[-1], item, cells["output"])
        return panels

    def one_line(self, *cells: str | None) -> str:
        """Join the words of the cells, without a conversation's JSON."""
        layout = Layout(self.images, _VIEWS["written"])
        texts = ["(image)" if text[:11] == "data:image/" else text for text in filter(None, cells)]
        return " ".join(" ".join(_text_of(n) for text in texts for n in layout.cell(text)).split())

    def _panel(self, role: str, text: str) -> dict[str, Any]:
        image, problem = self.images.source(text), self.images.problem(role, text)
        panel: dict[str, Any] = {"role": role, "is_image": bool(image), "problem": problem}
        # In a column of text, a file's name may itself be the answer.
        has_text = not image or (role not in self.images.roles and image != text)
        for view, render in _VIEWS.items():
            panel[view] = Layout(self.images, render).cell(text) if has_text else []
            panel[view] += [["img", {"src": image, "alt": "An image"}]] if image else []
        return panel

    def _mark_answer(self, panel: dict[str, Any], item: int, output: str) -> None:
        kind = self.samples.kind
        if (kind.kind in ("text", "code") and not kind.in_column) or calls_tools(output):
            return
        answer = self.samples.cell("answer", item) if kind.needs_column else kind.read(output)
        said = "" if answer is None else visible(str(answer).strip())
        if said != output.strip() and len(said) <= _LONGEST_ANSWER:
            panel["answer"] = said or "none could be read"
            for view in _VIEWS if said else ():
                mark_last(panel[view], said)


def _text_of(node: Node) -> str:
    return node if isinstance(node, str) else " ".join(map(_text_of, node[2:]))
