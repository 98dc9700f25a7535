"""The labelling page in real browsers, used as a rater uses it."""

import base64
import json
import signal
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest

import confgen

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
    page.locator("#raw").click()
    page.keyboard.press("Space")
    expect(page.locator("#raw")).to_have_attribute("aria-pressed", "true")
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
    half = page.locator(".output mfrac").bounding_box()
    assert half["height"] > 1.3 * half["width"]
    expect(page.locator(".output td")).to_have_count(2)
    expect(page.locator(".output .wide pre")).to_have_css("white-space", "pre")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    ana.press("r", "| a | b |")
    ana.press("r")
    ana.press("y", "Paris")
    ana.press("y", "Rome")
    ana.press("y", "With 95% confidence", "#end")
    command = page.locator("#end pre").inner_text()
    assert next(line for line in process.stdout if "Next" in line) == f"Next: {command}\n"
    promise = json.loads(cli(*command.split()[1:], "--json").stdout)["promise"]
    ana.sees(promise, "#end")


def test_the_main_path_in_firefox(start, labels, tmp_path):
    _, address = start([RICH, *CITIES], "--gamma", 0.5, "--select", "first")
    import firefox

    with firefox.started(tmp_path / "profile") as page:
        page.go(address)
        page.click("#name")
        page.type("ana\ue007")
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
