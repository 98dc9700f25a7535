"""The labelling page in real browsers, used as a rater uses it."""

import base64
import json
import shlex
import signal
import sqlite3
from contextlib import closing
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import polars as pl
import pytest

import confgen
from confgen.core.wording import paragraphs

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
MARKUP = "</p><img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"
CITIES = ["Paris", "Rome", "Lima", "Oslo"]
RICH = (
    "**So** $\\frac{1}{2}$:\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n```py\nx = 1"
    + " " * 300
    + "+ 1\n```"
)


class Rater:
    def __init__(self, page, address, name="ana"):
        self.page, self.requests = page, []
        page.on("request", lambda request: self.requests.append(request.url))
        page.goto(address)
        page.get_by_label("Your name").fill(name)
        page.keyboard.press("Enter")
        expect(page.locator("#tools")).to_be_visible()

    def sees(self, text, where="#panels .output"):
        expect(self.page.locator(where)).to_be_visible()
        expect(self.page.locator(where)).to_contain_text(text)

    def press(self, key, then=None, where="#panels .output"):
        expect(self.page.locator(f"[data-key={key}]")).to_be_enabled()
        self.page.keyboard.press(key)
        if then is not None:
            self.sees(then, where)


@pytest.fixture(params=[(1280, 720), (375, 667)], ids=["laptop", "phone"])
def join(request, browser):
    context = browser.new_context(
        viewport=dict(zip(("width", "height"), request.param, strict=True))
    )
    yield lambda address, name="ana": Rater(context.new_page(), address, name)
    context.close()


@pytest.fixture
def start(server, tmp_path):
    def serve(outputs, *flags, port=0, **columns):
        table = {"id": range(len(outputs)), "output": outputs, "score": [0.123456] * len(outputs)}
        pl.DataFrame(table | columns).write_csv(tmp_path / "t.csv")
        return server("label", "t.csv", *flags, port=port)

    return serve


@pytest.fixture
def labels(tmp_path):
    return lambda: np.nan_to_num(confgen.read(tmp_path / "t.labels.db").labels, nan=-1).tolist()


def end(process):
    process.kill()
    process.wait()


def test_only_what_was_seen_is_labelled(join, start, labels):
    talk = json.dumps([{"role": "user", "content": f"Turn {k}"} for k in range(40)])
    _, address = start(CITIES, input=["Short", "Short", "Short", talk])
    page = (ana := join(address)).page
    ana.sees("Is this answer right?", "#question")
    page.locator("#yes").dblclick(delay=60)
    ana.sees("Rome")
    # The same key again, in the very moment in which the next item shows.
    page.evaluate(
        """new MutationObserver((_, watcher) => {
            watcher.disconnect();
            document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "n", bubbles: true}));
        }).observe($("panels"), {childList: true})"""
    )
    ana.press("n", "Lima")
    page.locator("#yes").click()
    expect(page.locator("#later")).to_be_enabled()
    expect(page.locator("#reveal")).to_be_visible()
    assert labels() == [1, 0, 1, -1]
    page.keyboard.press("y")
    page.keyboard.press("Space")
    page.wait_for_function("() => scrollY > 100")
    expect(page.locator("#yes")).to_be_disabled()
    page.locator("#reveal").click()
    expect(page.locator(".output")).to_be_in_viewport()
    expect(page.locator("#no")).to_be_enabled()
    assert labels() == [1, 0, 1, -1]
    # On a Russian layout, the key of N gives this letter.
    page.dispatch_event("body", "keydown", {"key": "т", "code": "KeyN"})
    ana.sees("Done", "#end")
    assert labels() == [1, 0, 1, 0]


def test_space_does_not_press_the_last_button_again(join, start, labels):
    page = (ana := join(start(CITIES)[1])).page
    page.locator("#yes").click()
    ana.sees("Rome")
    expect(page.locator("#yes")).to_be_enabled()
    page.keyboard.press("Space")
    page.locator("#format").click()
    page.keyboard.press("Space")
    expect(page.locator("#format")).to_have_attribute("aria-pressed", "true")
    ana.press("n", "Lima")
    assert labels() == [1, 0, -1, -1]


def test_faults_of_the_server_are_seen_and_cost_no_label(join, start, labels, tmp_path):
    long = [f"{city}\n\n" + "More.\n\n" * 60 for city in CITIES]
    process, address = start(CITIES, input=["Short"] * 4)
    page, port = (ana := join(address)).page, address.rpartition(":")[2]
    ana.press("y", "Rome")
    ana.press("y", "Lima")
    # The server does as it is told, but its reply is lost, and the rater tries again.
    page.route("**/act", lambda route: (route.fetch(), route.abort()), times=1)
    ana.press("u", "Not saved", "#fault")
    ana.press("u", "Rome")
    assert labels() == [1, -1, -1, -1]
    process.send_signal(signal.SIGSTOP)
    ana.press("l", "waiting for the server", "#fault")
    process.send_signal(signal.SIGCONT)
    ana.sees("Lima")
    expect(page.locator("#fault")).to_be_hidden()
    end(process)
    process, _ = start(CITIES, input=["Short"] * 4, port=port)
    page.reload()
    ana.sees("Lima")  # Rome is still put off.
    end(process)
    for file in tmp_path.glob("t.labels.db*"):
        file.unlink()
    process, _ = start(long, input=["Short"] * 4, port=port)
    ana.press("y", "has changed", "#fault")
    assert labels() == [-1] * 4
    end(process)
    page.keyboard.press("End")
    ana.press("y", "did not answer", "#fault")
    expect(page.locator("#fault")).to_be_in_viewport(ratio=1)


def test_a_label_from_long_ago_is_corrected_and_nothing_is_lost(join, start, labels, tmp_path):
    page = (ana := join(start(CITIES)[1])).page
    for city in CITIES[1:]:
        ana.press("y", city)
    ana.press("h", "Paris", "#history")
    page.get_by_role("button", name="Paris").click()
    ana.sees("You said Yes", "#question")
    ana.press("n", "Oslo")
    assert labels() == [0, 1, 1, -1]
    ana.press("h", "labelled again", "#history")
    page.keyboard.press("Escape")
    ana.press("u", "Paris")
    assert labels() == [1, 1, 1, -1]
    with closing(sqlite3.connect(tmp_path / "t.labels.db")) as store:
        entries = store.execute("SELECT label, undone FROM history WHERE example = 1").fetchall()
    assert entries == [(1, 0), (0, 1)]


def test_two_raters_markup_and_images(join, start, labels, tmp_path):
    (tmp_path / "a.gif").write_bytes(PIXEL)
    inputs = [f"User: {MARKUP}\nAssistant: which?", "Draw"]
    _, address = start([MARKUP, "a.gif"], "--raters", 2, input=inputs, reference=[MARKUP, "a.gif"])
    ana, ben = join(address, "Ana"), join(address, "<b>ben")
    ana.sees(MARKUP)
    ana.sees("at most 4 to go", "#count")
    with ana.page.expect_response("**/act") as reply:
        ana.page.keyboard.press("End")
        ana.press("y", "Draw", "#panels")
    assert "123456" not in reply.value.text()
    assert ana.page.locator(".picture img").count() == 2
    ana.press("y", "Waiting", "#end")
    join(address, " ana").sees("Waiting", "#end")
    ben.page.keyboard.press("End")
    ben.press("n", "Draw", "#panels")
    ben.press("y", "Done", "#end")
    ben.sees("Ana 2 · <b>ben 2 · Raters agree on 50% of 2 pairs", "#raters")
    assert ana.page.title() == "Label · confgen"
    assert all(url.startswith((address, "data:")) for url in ana.requests)
    assert labels() == [0.5, 1]


def test_an_image_that_went_or_is_damaged_cannot_be_labelled(join, start, tmp_path):
    for name, content in {"a.gif": PIXEL, "b.gif": b"not an image"}.items():
        (tmp_path / name).write_bytes(content)
    _, address = start(["a.gif", "b.gif"])
    (tmp_path / "a.gif").unlink()
    ana = join(address)
    for problem in ("'a.gif' cannot be shown", "damaged"):
        ana.sees(problem)
        expect(ana.page.locator("#later")).to_be_enabled()
        expect(ana.page.locator("#yes")).to_be_disabled()
        ana.press("l")


def test_the_main_path(join, start, cli):
    """From rich text to the policy, by the command that the page gives."""
    process, address = start([RICH, *CITIES], "--gamma", 0.5, "--select", "first")
    page = (ana := join(address)).page
    ana.sees("| a | b |")
    ana.press("f")
    half = page.locator(".output mfrac").bounding_box()
    assert half["height"] > 1.3 * half["width"]
    expect(page.locator(".output td")).to_have_count(2)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    ana.press("f", "| a | b |")
    ana.press("y", "Paris")
    ana.press("y", "Rome")
    ana.press("y", "With 95% confidence", "#end")
    command = page.locator("#end pre").inner_text()
    assert next(line for line in process.stdout if "Next" in line) == f"Next: {command}\n"
    promise = json.loads(cli(*command.split()[1:], "--json").stdout)["promise"]
    ana.sees("".join(paragraphs(promise)), "#end")


def test_the_main_path_in_firefox(needs, start, labels, tmp_path):
    needs("websockets")
    _, address = start([RICH, *CITIES], "--gamma", 0.5, "--select", "first")
    import firefox

    with firefox.started(tmp_path / "profile") as page:
        page.go(address)
        page.click("#name")
        page.type("ana\ue007")
        page.until("$('panels').innerText.includes('| a | b |')")
        page.type("f")
        half = "document.querySelector('.output mfrac').getBoundingClientRect()"
        page.until(f"{half}.height > 1.3 * {half}.width")
        page.click("#yes", times=2)
        for city in ("Paris", "Rome"):
            page.until(f"$('panels').innerText.includes('{city}') && !$('yes').disabled")
            page.type("y")
        assert "confgen calibrate t.labels.db" in page.until(
            "!$('end').hidden && $('end').innerText"
        )
    assert labels() == [1, 1, 1, -1, -1]


AS_WRITTEN = [
    "export PATH=$HOME/bin:$PATH",
    "- old = 1\n+ new = 2\n",
    "for x in xs:\n    if x:\n\ty = 2 * x * 3\nprint(y)",
    '[{"type": "cat", "name": null}, {"type": "dog", "weight": 1.10}]',
    "$$" + " + ".join(f"x_{{{k}}}^2" for k in range(60)) + "$$",
]
CUT_OFF = """() => [...document.querySelectorAll("#panels .text *")].filter((element) => {
    const box = element.getBoundingClientRect();
    const card = element.closest(".card").getBoundingClientRect();
    const scrolls = element.tagName === "PRE" && element.scrollWidth > element.clientWidth;
    const lacksDigits = element.tagName === "mn" && box.width < 5 * element.textContent.length;
    return box.width && (scrolls || lacksDigits || box.left < card.left || box.right > card.right);
}).length"""
LEFT_EDGES = """(words) => words.map((word) => {
    const texts = document.createTreeWalker(document.querySelector(".output .text"), 4);
    while (!texts.nextNode().data.includes(word));
    const range = new Range(), start = texts.currentNode.data.indexOf(word);
    range.setStart(texts.currentNode, start);
    range.setEnd(texts.currentNode, start + word.length);
    return range.getBoundingClientRect().left;
})"""


def test_text_is_shown_as_written_and_nothing_is_cut_off(join, start):
    matrix = r"\begin{pmatrix}" + " & ".join(["1000"] * 20) + r"\end{pmatrix}"
    arguments = json.dumps({"query": "word " * 60, "url": "x" * 300})
    call = json.dumps({"tool_calls": [{"function": {"name": "find", "arguments": arguments}}]})
    page = (ana := join(start([*AS_WRITTEN, f"$${matrix}$$\n- ${matrix}$\n- b", call])[1])).page
    for text in AS_WRITTEN:
        ana.sees(text.split()[-1])
        assert page.locator(".output .text").text_content() == text
        assert not page.evaluate(CUT_OFF)
        if text.startswith("for"):
            outer, inner, last = page.evaluate(LEFT_EDGES, ["for", "if", "print"])
            assert outer == last < inner - 20
        if text.startswith("$$"):
            ana.press("f")
            expect(page.locator(".output msubsup").last).to_be_visible()
            assert not page.evaluate(CUT_OFF)
        ana.press("l")
    ana.sees("1000")
    assert not page.evaluate(CUT_OFF)
    ana.press("f")
    ana.press("l", "Calls find")
    assert not page.evaluate(CUT_OFF)


def test_each_line_reads_in_its_own_direction(join, start):
    right_to_left = [["Python", "היא", "שפת", "תכנות"], ["Visual", "هو", "محرر", "جيد"]]
    left_to_right = [["The", "שלום", "means"], ["print", "בוקר", ")"], ["Translate", "ערב"]]
    lines = ["Python היא שפת תכנות.", "Visual Studio هو محرر جيد.", "The word שלום means peace."]
    lines += ['print("בוקר טוב לכולם")', 'Translate "ערב טוב לך"']
    page = (ana := join(start(["\n\n".join(lines)])[1])).page
    for _view in ("as written", "formatted"):
        for words in [*left_to_right, *(words[::-1] for words in right_to_left)]:
            edges = page.evaluate(LEFT_EDGES, words)
            assert edges == sorted(edges), words
        ana.press("f")


@pytest.fixture
def laptop(browser):
    """Like `join`, for what does not depend on the screen's size."""
    with browser.new_context() as context:
        yield lambda address, name="ana": Rater(context.new_page(), address, name)


def test_a_rater_goes_on_to_the_highest_target_within_reach(laptop, start, cli):
    outputs = ["wrong a", "wrong b", "right c", "right d", "wrong e", "right f"]
    flags = "--gamma", 0.8, "--select", "first", "--question", "Is it good?"
    page = (ana := laptop(start(outputs, *flags)[1])).page
    ana.press("n", "0.8 is out of reach", "#end")
    expect(page.locator("#end pre")).to_have_count(0)
    page.get_by_role("button", name="Go on").click()
    for output in outputs[1:]:
        ana.sees(output)
        ana.sees("Is it good?", "#question")
        ana.press("y" if "right" in output else "n")
    ana.sees("chosen after seeing the labels", "#end")
    command = shlex.split(page.locator("#end pre").inner_text())
    assert command[3:5] == ["--gamma", "0.42"]  # Three right of six, over n + 1.
    promise = json.loads(cli(*command[1:], "--json").stdout)["promise"]
    ana.sees("".join(paragraphs(promise)), "#end")


def test_the_command_to_go_on_is_printed_once_it_can_work(start, server):
    process, _ = start(CITIES, "--gamma", 0.7, "--question", "Good?", admissible=[0, None, 1, 1])
    process.send_signal(signal.SIGINT)
    command = shlex.split(process.stdout.read().rpartition("Next: confgen ")[2])
    process.wait()
    step = json.dumps({"rater": "ana"}).encode()
    asked = Request(f"{server(*command)[1]}/act", step, {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(asked) as reply:
        state = json.load(reply)
    assert (state["question"], state["remaining"]) == ("Good?", 1)


def test_a_done_tab_follows_another_raters_undo(laptop, start):
    _, address = start(CITIES[:2], "--gamma", 0.5)
    ana, ben = laptop(address), laptop(address, "ben")
    ben.press("y", "Paris")
    ana.press("y", "With 95% confidence", "#end")
    ben.press("u", "Rome")
    ana.sees("Rome")
    expect(ana.page.locator("#end")).to_be_hidden()


def test_a_token_that_is_added_to_the_address_works_at_once(browser, start, monkeypatch):
    monkeypatch.setenv("CONFGEN_TOKEN", "a-long-secret-token")
    _, address = start(CITIES)
    with browser.new_page() as page:
        page.goto(address)
        page.get_by_label("Your name").fill("ana")
        page.keyboard.press("Enter")
        expect(page.locator("#fault")).to_contain_text("#token=")
        page.evaluate("location.hash = 'token=a-long-secret-token'")
        expect(page.locator(".output")).to_contain_text("Paris")
        assert "token" not in page.url


def test_history_rows_begin_where_conversations_differ(laptop, start):
    system = {"role": "system", "content": "You are a helpful travel agent. " * 20}
    talks = [json.dumps([system, {"role": "user", "content": f"To {city}"}]) for city in CITIES]
    page = (ana := laptop(start(["Sure."] * 4, input=talks)[1])).page
    for city in CITIES[1:3]:
        ana.press("l", city, "#panels")
    ana.press("h")
    expect(page.locator("#entries li")).to_contain_text(["To Rome", "To Paris"])
