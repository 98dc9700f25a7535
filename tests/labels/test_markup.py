"""Model text is shown as written, can be formatted, and never runs or loads anything."""

import json
import re

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import confgen
from confgen.formats.store import Store
from confgen.labels.images import Images
from confgen.labels.importing import store_table
from confgen.labels.page.markup import formatted
from confgen.labels.page.nodes import as_written
from confgen.labels.page.views import Views
from confgen.labels.queue import Queue


def walk(nodes):
    for node in nodes:
        yield node
        if isinstance(node, list):
            yield from walk(node[2:])


def text_of(nodes):
    return "".join(
        one if isinstance(one, str) else one[1].get("data-marker", one[1].get("data-who", ""))
        for one in walk(nodes)
    )


def tags(nodes):
    return {node[0] for node in walk(nodes) if isinstance(node, list)}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("**Paris**, *maybe*, `x`", {"strong", "em", "code"}),
        ("# Steps\n1. one\n2. two\n\n- a\n\n> b", {"h3", "ol", "ul", "li", "blockquote"}),
        ("| a | b |\n|---|---|\n| 1 | 2 |", {"table", "th", "td"}),
        ("So:\n```python\nx = 1\n```", {"pre"}),
        (r"It is $\frac{1}{2}$ or \(x^2\).", {"mfrac", "msup"}),
        ("So\n$$\na\n- \\sqrt{b}\n$$\nholds", {"msqrt"}),
        (r"\[ \begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix} \]", {"mtable"}),
        (r"The answer is \boxed{\frac{1}{2}}", {"mfrac"}),
        (r"\frac{\pi}{4}", {"mfrac"}),
        (r"8\sqrt{3} \text { square inches}", {"msqrt"}),
        ("So $ a$ is\n\\begin{align*}\nx &= 1 \\\\\n&= 2\n\\end{align*}", {"mtable"}),
    ],
)
def test_it_is_formatted(source, expected):
    assert expected <= tags(formatted(source))


def test_what_would_change_or_vanish_stands_as_written(tmp_path):
    sources = [
        "2*3*4 and 2**3**2 in __init__",
        "- 5",
        "> 5",
        "42.",
        "It costs 5$ or 10$",
        "def f(x):\n    # twice\n    return 2 * x * 1",
        r"C:\*\new and \_",
        "| a |\n|---|\n| 1 | wrong |",
        ">" * 200 + " wrong\nx",
        r"$3 % 4$ $a_{b_{c_{d_{e_{f_{g}}}}}}$",
        "  <think> a </think>\n\n  b  \n",
        '{"a":1.10,  "b": null, "c": 1e400}',
        '[{"type": "text", "size": null}, {"role": "admin", "content": null}]',
        '[{"type": "image", "alt": null}, {"type": "function", "name": null}]',
        '{"messages": ["a", null], "role": "admin", "content": 1}',
        '["Paris", null]',
        "nan",
        '[{"role": "user", "content": "x", "weight": 1.10}]',
        "*" * 3000 + "a" + "*" * 3000,
        *NOT_FORMATTED,
    ]
    for source, item in zip(
        sources, panels(tmp_path, output=sources, reference=sources), strict=True
    ):
        assert [text_of(panel["written"]) for panel in item] == [source] * 2


NOT_FORMATTED = [
    "It costs $5, or $10 with tax",
    "<!-- wrong --><span hidden>wrong</span><script>alert(1)</script> &#8203;",
    '[a](javascript:alert(1) "wrong") ![b](http://example.invalid/b.png)',
    "[note]: wrong\nRight.",
    r"$1\phantom{0}$ $\cancel{3}$ $\frac{$",
]


@pytest.mark.parametrize("source", NOT_FORMATTED)
def test_html_links_and_unknown_maths_stay_text_when_formatted(source):
    assert text_of(formatted(source)) == source


def test_a_bar_covers_all_the_digits_that_repeat():
    assert ["mrow", {"class": "overlined"}, ["mrow", {}, ["mn", {}, "234"]]] in walk(
        formatted(r"1.\overline{234}")
    )


def test_invisible_characters_show_but_scripts_keep_their_joiners():
    assert (
        text_of(formatted("1\u202e23\u200b\U000e0041\x1b"))
        == "1⟨U+202E⟩23⟨U+200B⟩⟨U+E0041⟩⟨U+001B⟩"
    )
    assert text_of(formatted(joined := "می\u200cروم ❤\ufe0f\u200d🔥")) == joined
    assert text_of(formatted("é" + "\u200d" * 4)).count("U+200D") == 2


PIECES = [*"*_`$#>|-\\{}[]()^%&! ", "\n", "\n\n", "```", "$$", "1. ", "|---|", "<b>", "    "]
PIECES += [r"\frac", r"\phantom", r"\text", r"\sqrt", r"\boxed", r"\color", r"\left", r"\kern"]
SAFE = {"p", "h3", "ul", "ol", "li", "blockquote", "hr", "strong", "em", "code", "pre"}
SAFE |= {"figure", "figcaption", "div", "span"}
SAFE |= {"table", "thead", "tbody", "tr", "th", "td"}


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES) | st.sampled_from("23456789"), max_size=25).map("".join))
def test_no_character_is_lost_and_no_tag_is_the_texts_own(source):
    assert text_of([as_written(source)]) == source
    nodes = formatted(source)
    assert all(tag in SAFE or tag[0] == "m" for tag in tags(nodes))
    assert not tags(nodes) & {"mphantom", "mpadded", "maction", "meta"}


def panels(folder, answer=None, **columns):
    table = pl.DataFrame(columns).with_row_index("id").with_columns(score=0.0)
    table.write_parquet(folder / "t.parquet")
    with Store(path := folder / "t.db", create=True) as store:
        store_table(folder / "t.parquet", store, "score", None, None, None)
        queue = Queue(store, confgen.read(path, answer=answer))
    views = Views(queue.items, queue.samples, Images(folder, queue.items.looks))
    return [views.panels(item) for item in range(len(table))]


def output_panels(outputs, folder, answer=None):
    return [item[-1] for item in panels(folder, answer, output=outputs)]


def test_conversations_parts_and_tool_calls_lose_no_field(tmp_path):
    image = {
        "type": "image_url",
        "image_url": {"url": "data:image/gif;base64,AAAA", "detail": "low"},
    }
    remote = {"type": "image_url", "image_url": {"url": "http://example.invalid/far.png"}}
    call = {
        "id": "call7",
        "type": "function",
        "function": {"name": "add", "arguments": '{"a": 1.10, "b": null}'},
    }
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "**Add**"}, image, remote]},
        {"role": "assistant", "content": None, "tool_calls": [call], "refusal": "aside"},
        {"role": "tool", "content": "one"},
    ]
    twice = '{"role": "assistant", "content": "first", "content": "second"}'
    talk, calls, doubled = output_panels(
        [json.dumps(messages), confgen.Reply("", tool_calls=[call]).output, twice], tmp_path
    )
    assert {"strong", "img"} <= tags(talk["formatted"])
    assert "img" in tags(talk["written"])
    assert re.search(
        r'(?s)user\*\*Add\*\*.*"low".*far\.png.*'
        r'assistantCalls add.*call7.*"content": null.*aside.*toolone',
        text_of(talk["written"]),
    )
    assert text_of(calls["written"]) == (
        'Calls add{"a": 1.10, "b": null}"id": "call7", "type": "function"'
    )
    assert text_of(doubled["written"]) == twice


def test_a_nested_column_and_a_transcript_are_conversations_too(tmp_path):
    talk = [{"role": "agent", "content": "*Hi*"}]
    ((said, nested),) = panels(tmp_path, input=["User:   x\n\nAssistant: y "], output=[talk])
    assert text_of(said["written"]) == "user  x\nassistanty "
    assert text_of(nested["written"]) == "agent*Hi*"


def test_the_answer_is_marked(tmp_path):
    found, none = output_panels(
        ["<think>12?</think>Not 112. So it is 12.", "Who knows"], tmp_path, "number"
    )
    for line in (found["written"][-1][-1], found["formatted"][-1]):
        assert line[-3:] == ["<think>12?</think>Not 112. So it is ", ["mark", {}, "12"], "."]
    assert (found["answer"], none["answer"]) == ("12", "none could be read")


def test_only_images_within_the_runs_folder_are_read(tmp_path):
    (inside := tmp_path / "run").mkdir()
    for path in (inside / "a.gif", tmp_path / "secret.gif", inside / "notes.txt"):
        path.write_bytes(b"GIF89a")
    (inside / "link.gif").symlink_to(tmp_path / "secret.gif")
    names = [
        "a.gif",
        "../secret.gif",
        str(tmp_path / "secret.gif"),
        "link.gif",
        "notes.txt",
        "a\0.gif",
    ]
    assert [one["is_image"] for one in output_panels(names, inside)] == [True] + [False] * 5
