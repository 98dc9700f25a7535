"""The status page of a real gateway, in a real browser.

With CONFGEN_PICTURES set to a folder, each state is saved there as a picture.
docs/images/status.png is its `open.png`.
"""

import json
import os
import random
import re
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from urllib.parse import quote
from zoneinfo import ZoneInfo

import pytest
from cases import chat, post
from fake_provider import Provider, Reply, failure

MARKUP = "<img src=x onerror=alert(1)>"
GREEN, ZONE = "rgb(23, 120, 79)", "Asia/Tokyo"
CASCADE = """
prompt.passthrough = true
[[stage]]
model = {{name = "small", base_url = "{url}", price = 0.001, retries = 0}}
[[stage]]
model = {{name = "large", base_url = "{url}", price = 0.02, retries = 0}}
"""


def classify(request):
    """The small model is unsure of one ticket in five, and gets half of those wrong."""
    if "messages" not in request.body:
        return Reply()
    number = int(request.body["messages"][-1]["content"].split()[-1])
    answer = ("billing", "delivery", "refund")[number % 3]
    if request.model == "small" and number % 5 == 0:
        return Reply(answer if number % 2 else "other", logprob=-1 - number % 7 / 10)
    return Reply(answer, logprob=-0.01 - number % 11 / 100)


def send(address, requests, **settings):
    def ask(number):
        return chat(address, messages=[{"role": "user", "content": f"Ticket {number}"}], **settings)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, random.Random(requests).sample(range(10**6), requests)))


def status_of(address):
    with urllib.request.urlopen(f"{address}/status") as response:
        return json.load(response)


@contextmanager
def serving(folder, *arguments, task=CASCADE, **variables):
    """Yield a gateway's address, its provider and its process."""
    with Provider(classify, record=False).running() as provider:
        (folder / "task.toml").write_text(task.format(url=provider.url))
        command = [sys.executable, "-m", "confgen", "serve", "task.toml", "--gamma", "0.95"]
        variables |= dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"), provider.url)
        with subprocess.Popen(
            [*command, "--port", "0", *arguments],
            cwd=folder,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        ) as process:
            try:
                found = (re.search(r"http://[\d.:]+", line) for line in process.stdout)
                yield next(filter(None, found))[0], provider, process
            finally:
                process.kill()


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """The address of a gateway that is saving, with seven processes."""
    with serving(tmp_path_factory.mktemp("busy")) as (address, _, _):
        for requests in (130, 110, 90, 70):
            send(address, requests)
            time.sleep(0.15)  # The history gains a point only when the figures are stored.
        for name in ("find_order", "refund", "search", "escalate"):
            send(address, 12, tools=[{"type": "function", "function": {"name": name}}])
        send(address, 9, model="unlisted")
        send(address, 3, model=MARKUP)
        post(f"{address}/v1/embeddings", {"model": "large", "input": "x"})
        yield address


@pytest.fixture
def visit(browser):
    """Open a page. No script may fail or be refused, and nothing may come from elsewhere."""
    errors = []

    def open_page(address, width=1280, **options):
        size = {"width": width, "height": 720}
        page = browser.new_page(viewport=size, locale="en-US", timezone_id=ZONE, **options)
        pages.enter_context(page).set_default_timeout(10_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and errors.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(address) or errors.append(sent))
        page.goto(address)
        page.wait_for_selector("#headline")
        return page

    with ExitStack() as pages:
        yield open_page
    assert not errors


def refresh_until(page, selector):
    deadline = time.monotonic() + 10
    while not page.locator(selector).count():
        assert time.monotonic() < deadline, page.inner_text("main")
        page.evaluate("refresh()")


def expect_state(page, state):
    refresh_until(page, f'#headline[data-state="{state}"]')
    color = page.locator("h1 b").evaluate("node => getComputedStyle(node).color")
    assert (color == GREEN) == (state == "saving")


def answer_with(page, status):
    """Stand in for /status, for what would take a real gateway days or a database."""
    page.route("**/status", lambda route: route.fulfill(json=status))


def picture(page, name):
    if folder := os.environ.get("CONFGEN_PICTURES"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def test_seven_processes_fit_one_screen(busy, visit):
    page, status = visit(busy), status_of(busy)
    picture(page, "saving")
    expect_state(page, "saving")
    assert page.inner_text("h1") == " ".join(status["headline"].values())
    names = page.locator(".process th").all_inner_texts()
    assert [name.split()[-1] for name in names] == [own["id"] for own in status["processes"]]
    assert len(set(names)) == 7
    assert page.evaluate("document.documentElement.scrollHeight") <= 760
    total = page.inner_text("tfoot")
    assert f"{status['totals']['requests']:,}" in total
    assert f"${status['totals']['money']['USD']['saved']:.2f}" in total
    assert page.inner_text("#processes thead").count("(estimate)") == 4
    unpriced = page.inner_text(".process:has-text('unlisted')")
    assert "no price" in unpriced
    assert "$" not in unpriced
    assert "No price is known for 12 requests" in page.inner_text("#notes")
    assert [*status["relayed"]] == page.locator("#relayed tbody th").all_inner_texts() != []
    assert not page.locator("#replicas, #cap, #forecast, #faults, .detail").count()


def test_a_row_opens_by_keyboard(busy, visit):
    page = visit(busy)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    detail = page.inner_text(".detail")
    for words in ("at least 95%", "95% interval: ", "in place of about $", "small", "billing"):
        assert words in detail
    assert page.locator(".curve").count() == 2
    page.evaluate("document.activeElement.blur()")
    picture(page, "open")
    page.locator("[aria-expanded=true]").press("Space")
    assert not page.locator(".detail").count()


@pytest.mark.parametrize(("width", "scheme"), [(340, "light"), (1280, "dark")])
def test_phones_and_dark_mode(busy, visit, width, scheme):
    page = visit(busy, width, color_scheme=scheme)
    page.click(".process")
    picture(page, f"{scheme}-{width}")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("tfoot td").last.is_visible()
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(re.search(r"\d+", background)[0]) < 128) == (scheme == "dark")


def test_refreshing_keeps_the_selection_the_open_rows_the_focus_and_the_scroll(busy, visit):
    page, status = visit(busy), status_of(busy)
    page.click(".process button")
    requests = page.locator(".process td:nth-child(3)").first
    requests.evaluate("node => getSelection().selectAllChildren(node)")
    page.evaluate("scrollTo(0, 150)")
    kept = "[`${getSelection()}`, scrollY, document.activeElement.ariaExpanded]"
    assert page.evaluate(kept) == ["400", 150, "true"]
    status["processes"][0]["requests"], status["totals"]["requests"] = 401, 9999
    status["processes"].reverse()
    answer_with(page, status)
    refresh_until(page, "tfoot:has-text('9,999')")
    assert page.evaluate(kept) == ["400", 150, "true"]
    page.evaluate("getSelection().removeAllRanges()")
    refresh_until(page, "tbody:first-of-type .process td:text-is('401')")


def test_events_replicas_gaps_and_markup(busy, visit):
    page, status = visit(busy), status_of(busy)
    first = status["processes"][0]
    event = {"time": time.time(), "reason": f"A new model: {MARKUP}"}
    first["history"] = [
        {"time": 1_800_000_000 + 3600 * hours, "requests": requests, "agreement": 0.97}
        | {"cost": requests / 3, "full_cost": requests, "gap": hours == 30}
        for hours, requests in ((0, 100), (9, 200), (30, 200), (39, 300), (48, 400))
    ]
    first["name"] = first["note"] = first["answers"][0]["answer"] = MARKUP
    first["latest_events"] = status["events"] = [event]
    status["replicas"].append(status["replicas"][0] | {"name": "second", "shadow": True})
    status["totals"] |= {"abandoned": 217, "calls": 563}
    status["totals"]["money"]["EUR"] = {"cost": 2, "full_cost": 5, "saved": 3}
    answer_with(page, status)
    refresh_until(page, "#events")
    page.click(".process")
    picture(page, "events")
    text = page.inner_text("main")
    assert (text.count("A new model"), text.count(MARKUP), page.locator("img").count()) == (1, 4, 0)
    for words in ("2 replicas", "second (shadow)", "217 of 563 calls were abandoned", "3.00 EUR"):
        assert words in text
    curves = page.locator(".curve").all()
    assert [curve.get_attribute("d").count("M") for curve in curves] == [2, 2]
    assert "Jan 15" in page.text_content("svg")


def test_a_status_that_cannot_be_read_is_not_green(busy, visit):
    page = visit(busy)
    page.evaluate("getSelection().selectAllChildren(document.body)")
    for answer in (
        lambda route: route.abort(),
        lambda route: route.fulfill(status=500),
        lambda route: route.fulfill(body="<html>"),
        lambda route: route.fulfill(json={"state": "saving", "headline": {}}),
    ):
        page.route("**/status", answer)
        expect_state(page, "unknown")
        assert "It is working" not in page.inner_text("h1")
        page.unroute("**/status")
        expect_state(page, "saving")


def test_from_waiting_through_faults_to_a_gateway_that_is_gone(tmp_path, visit):
    with serving(tmp_path) as (address, provider, process):
        page = visit(address)
        expect_state(page, "waiting")
        picture(page, "waiting")
        post(f"{address}/v1/embeddings", {"model": "large", "input": "x"})
        expect_state(page, "not saving")
        send(address, 20)
        expect_state(page, "learning")
        provider.script = lambda sent: failure(500) if sent.model == "small" else classify(sent)
        send(address, 5)
        expect_state(page, "degraded")
        picture(page, "degraded")
        assert "small, a cheap stage" in page.inner_text("#faults")
        for code, name in ((503, "down"), (401, "wrong-key")):
            provider.script = lambda _, code=code: failure(code)
            send(address, 5)
            refresh_until(page, f"#faults li:has-text('large'):has-text('status is {code}')")
            expect_state(page, "failing")
            picture(page, name)
        assert "Check the API key for large." in page.inner_text("h1")
        (fault,) = (fault for fault in status_of(address)["failing"] if fault["is_last"])
        local = datetime.fromtimestamp(fault["since"], ZoneInfo(ZONE))
        assert f"{local.hour % 12 or 12}:{local:%M}" in page.inner_text("li:has-text('the last')")
        assert "UTC" not in page.inner_text("#headline")
        process.kill()
        page.wait_for_selector("text=The status cannot be read.")  # It refreshes by itself.
        expect_state(page, "unknown")
        picture(page, "gone")
        assert "The figures below are from" in page.inner_text("h1")


def test_shadow_mode_shows_its_forecast(tmp_path, visit):
    with serving(tmp_path, "--shadow") as (address, _, _):
        send(address, 1)
        page = visit(address)
        assert "too few examples" in page.inner_text("#forecast")
        send(address, 70)
        refresh_until(page, "#forecast table")
        expect_state(page, "shadow")
        page.click(".process")
        picture(page, "shadow")
        text = page.inner_text("#forecast")
        assert page.locator("#forecast tbody tr").count() == 4
        assert re.search(r"0.95 \(your setting\)\s+\d+%", text)
        assert re.search(r"next 20,000 requests, from \d+ examples", text)


def test_losing_money_up_to_the_cap(tmp_path, visit):
    task = CASCADE.replace("0.001", "0.015")
    with serving(tmp_path, "--max-extra-cost", "0.3", task=task) as (address, _, _):
        send(address, 5)
        page = visit(address)
        expect_state(page, "learning")
        assert "$0.30 is not reached" in page.inner_text("#cap")
        assert page.inner_text("tfoot .bad").startswith("−$")
        picture(page, "losing")
        send(address, 60)
        expect_state(page, "capped")
        picture(page, "capped")
        assert re.search(r"(?s)\$0.30 is reached.*kept \d+ requests", page.inner_text("#cap"))


def test_tokens(tmp_path, visit):
    token = '100%-%41 "é€"&+#=%'
    with serving(tmp_path, CONFGEN_TOKEN=token) as (address, _, _):
        page = visit(address)
        for path in ("status", "metrics"):
            assert page.request.get(f"{address}/{path}").status == 401
        assert "The token is missing." in page.inner_text("h1")
        for written in (token, quote(token, safe="")):
            page.goto(f"{address}/#token=wrong%0A%")
            page.wait_for_selector("text=The token is wrong.")
            picture(page, "wrong-token")
            page.goto(f"{address}/#token={written}")
            page.wait_for_selector("text=No request has come yet.")
            assert "token" not in page.url
        page.goto(f"{address}/#processes")
        page.reload()
        page.wait_for_selector("text=No request has come yet.")
