"""Model text is rendered, and never runs, loads anything or hides part of itself."""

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
from confgen.labels.page.markup import rendered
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
        ("def f(x):\n    # twice\n    return 2 * x * 1", {"pre"}),
        (r"It is $\frac{1}{2}$ or \(x^2\).", {"mfrac", "msup"}),
        ("So\n$$\na\n- \\sqrt{b}\n$$\nholds", {"msqrt"}),
        (r"\[ \begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix} \]", {"mtable"}),
        (r"The answer is \boxed{\frac{1}{2}}", {"mfrac"}),
        (r"\frac{\pi}{4}", {"mfrac"}),
        (r"8\sqrt{3} \text { square inches}", {"msqrt"}),
        ("So $ a$ is\n\\begin{align*}\nx &= 1 \\\\\n&= 2\n\\end{align*}", {"mtable"}),
        ("# The date\ntoday = date(2021, 5, 1)", {"pre"}),
    ],
)
def test_it_is_rendered(source, expected):
    assert expected <= tags(rendered(source))


@pytest.mark.parametrize(
    "source",
    [
        "2*3*4 and 2**3**2 in __init__",
        "- 5",
        "> 5",
        "42.",
        "It costs 5$ or 10$",
        "It costs $5, or $10 with tax",
        "<!-- wrong --><span hidden>wrong</span><script>alert(1)</script> &#8203;",
        '[a](javascript:alert(1) "wrong") ![b](http://example.invalid/b.png)',
        "[note]: wrong\nRight.",
        r"C:\*\new and \_",
        "| a |\n|---|\n| 1 | wrong |",
        ">" * 200 + " wrong\nx",
        r"$1\phantom{0}$ $\color{white}{2}$ $3 % 4$ $\href{http://example.invalid}{5}$",
        r"$\rlap{1}2$ $\cancel{3}$ $a_{b_{c_{d_{e_{f_{g}}}}}}$ $\text{&#8203;}$ $\frac{$",
    ],
)
def test_what_would_change_or_vanish_stands_as_written(source):
    assert text_of(rendered(source)) == source


def test_a_bar_covers_all_the_digits_that_repeat():
    assert ["mrow", {"class": "overlined"}, ["mrow", {}, ["mn", {}, "234"]]] in walk(
        rendered(r"1.\overline{234}")
    )


def test_invisible_characters_show_but_scripts_keep_their_joiners():
    assert (
        text_of(rendered("1\u202e23\u200b\U000e0041\x1b")) == "1⟨U+202E⟩23⟨U+200B⟩⟨U+E0041⟩⟨U+001B⟩"
    )
    assert text_of(rendered(joined := "می\u200cروم ❤\ufe0f\u200d🔥")) == joined
    assert text_of(rendered("é" + "\u200d" * 4)).count("U+200D") == 2


PIECES = [*"*_`$#>|-\\{}[]()^%&! ", "\n", "\n\n", "```", "$$", "1. ", "|---|", "<b>", "    "]
PIECES += [r"\frac", r"\phantom", r"\text", r"\sqrt", r"\boxed", r"\color", r"\left", r"\kern"]
SAFE = {"p", "h3", "ul", "ol", "li", "blockquote", "hr", "strong", "em", "code", "pre"}
SAFE |= {"figure", "figcaption", "div"}
SAFE |= {"table", "thead", "tbody", "tr", "th", "td"}


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES) | st.sampled_from("23456789"), max_size=25).map("".join))
def test_no_digit_is_lost_and_no_tag_is_the_texts_own(source):
    nodes = rendered(source)
    assert sorted(re.findall("[2-9]", text_of(nodes))) == sorted(re.findall("[2-9]", source))
    assert all(tag in SAFE or tag[0] == "m" for tag in tags(nodes))
    assert not tags(nodes) & {"mphantom", "mpadded", "maction", "meta"}


def output_panels(outputs, folder, answer=None):
    table = pl.DataFrame({"id": range(len(outputs)), "output": outputs})
    table.write_parquet(folder / "t.parquet")
    store_table(folder / "t.parquet", path := folder / "t.db", "score", None, None, None)
    with Store(path) as store:
        queue = Queue(store, confgen.read(path, answer=answer))
    views = Views(queue.items, queue.samples, Images(folder, queue.items.looks))
    return [views.panels(item)[-1] for item in range(len(outputs))]


def test_conversations_parts_and_tool_calls_lose_no_field(tmp_path):
    image = {"type": "image_url", "image_url": {"url": "data:image/gif;base64,AAAA"}}
    remote = {"type": "image_url", "image_url": {"url": "http://example.invalid/far.png"}}
    call = {"id": "call7", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "**Add**"}, image, remote]},
        {"role": "assistant", "content": None, "tool_calls": [call], "refusal": "aside"},
        {"role": "tool", "content": "one"},
    ]
    twice = '{"role": "assistant", "content": "first", "content": "second"}'
    talk, calls, doubled = output_panels(
        [json.dumps(messages), confgen.Reply("", tool_calls=[call]).output, twice], tmp_path
    )
    assert {"strong", "img", "pre"} <= tags(talk["nodes"])
    said = text_of(talk["nodes"])
    assert re.search(r"(?s)userAdd.*far\.png.*assistantCalls add.*call7.*aside.*toolone", said)
    assert "content" not in said
    assert text_of(calls["nodes"]) == 'Calls add{\n  "a": 1\n}"id": "call7"'
    assert text_of(doubled["nodes"]) == twice


def test_a_nested_column_is_a_conversation_too(tmp_path):
    pl.DataFrame(
        {"id": [1], "score": [0.0], "output": [[{"role": "assistant", "content": "*Hi*"}]]}
    ).write_parquet(tmp_path / "t.parquet")
    store_table(tmp_path / "t.parquet", path := tmp_path / "t.db", "score", None, None, None)
    with Store(path) as store:
        queue = Queue(store, confgen.read(path))
    (panel,) = Views(queue.items, queue.samples, Images(tmp_path, queue.items.looks)).panels(0)
    assert text_of(panel["nodes"]) == "assistantHi"


def test_the_answer_is_marked(tmp_path):
    found, none = output_panels(
        ["<think>12?</think>Not 112. So it is 12.", "Who knows"], tmp_path, "number"
    )
    assert found["nodes"][-1][-3:] == ["Not 112. So it is ", ["mark", {}, "12"], "."]
    assert "12?" in text_of(found["nodes"])
    assert (text_of(found["answer"]), none["answer"]) == ("12", [])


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
