"""Model-written requests of the kinds that users of other gateways report, in `cases.jsonl`.

A case has a `task`, a `request` for `path`, the replies of each model in `upstream`, in chat form,
and in `expect` the right behaviour, which the function of the same name asserts.
"""

import json
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import httpx2
import pytest
from fake_provider import CHAT, RESPONSES, Provider, Reply
from test_relay import content, serving, wait_until

LINES = Path(__file__).with_name("cases.jsonl").read_text("utf-8").splitlines()
CASES = [json.loads(line) for line in LINES]


def scripted(replies, request):
    """The first of a model's replies that fits the request."""

    def fits(reply):
        # What the cases say of a request's fields holds for chat completions only.
        fields = all(name in request.body for name in reply.get("has", ()))
        return request.path != CHAT or (
            fields and reply.get("says", "") in json.dumps(request.body)
        )

    reply = next(filter(fits, replies[request.model]))
    more = {name: reply[name] for name in ("status", "body", "headers", "delay") if name in reply}
    message, usage = reply.get("message", {}), reply.get("usage")
    if usage and request.path == RESPONSES:
        more |= {
            "input_tokens": usage["prompt_tokens"],
            "output_tokens": usage["completion_tokens"],
        }
        more |= usage["prompt_tokens_details"] | usage["completion_tokens_details"]
    elif usage:
        more["usage"] = usage
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return Reply(
        message.get("content"),
        [(function["name"], json.loads(function["arguments"])) for function in functions],
        reasoning=message.get("reasoning_content"),
        refusal=message.get("refusal"),
        ended=reply.get("finish_reason", "stop").replace("tool_calls", "stop"),
        **more,
    )


@dataclass
class Case:
    gateway: httpx2.Client
    calls: list
    """The requests that the provider got."""
    path: str
    request: dict

    def send(self, timeout=30, **changes):
        return self.gateway.post(self.path, json=self.request | changes, timeout=timeout)

    def reply(self, **changes):
        response = self.send(**changes)
        assert response.status_code == 200, response.text
        return content(response)

    def choice(self, **changes):
        (choice,) = self.reply(**changes)["choices"]
        return choice

    def processes(self):
        return self.gateway.get("/status").json()["processes"]

    def cost_of_a_call(self):
        self.reply()
        wait_until(lambda: any(process["cost"] for process in self.processes()))
        return sum(process["cost"] for process in self.processes()) / len(self.calls)


def streamed_cached_tokens(case):
    *_, last, done = case.reply()
    assert done == "data: [DONE]"
    assert last["usage"]["prompt_tokens"] == 2000 * len(case.calls)
    assert last["usage"]["prompt_tokens_details"]["cached_tokens"] == 1900 * len(case.calls)


def cached_price(case):
    assert case.cost_of_a_call() == pytest.approx(0.000334 / 3, rel=0.01)


def gemini_thinking_tokens(case):
    assert case.cost_of_a_call() == pytest.approx(0.006783 / 3, rel=0.01)


def retry_after(case):
    case.send()  # A vote's first samples are under way together when the fault shows.
    case.calls.clear()
    response = case.send()
    assert (response.status_code, response.headers["retry-after"], len(case.calls)) == (429, "1", 1)


def spent_quota(case):
    response = case.send()
    assert (response.status_code, response.json()["error"]["code"]) == (429, "insufficient_quota")


def error_mentions_moderation(case):
    response = case.send()
    assert (response.status_code, response.json()["error"]["param"]) == (400, "moderation")


def embeddings(case):
    assert case.reply()["data"][0]["embedding"] == [0.5, 0.25]


def client_leaves(case):
    with pytest.raises(httpx2.TimeoutException):
        case.send(timeout=0.6)
    begun = len(case.calls)
    time.sleep(1)  # The calls take 1 s, so the next ones would have begun by now.
    assert len(case.calls) == begun > 0


def previous_response(case):
    first = case.reply()["id"]
    assert first.startswith("resp_fake")
    case.calls.clear()
    assert case.reply(previous_response_id=first)["previous_response_id"] == first
    assert [call.body["previous_response_id"] for call in case.calls] == [first]


def refusal(case):
    assert case.choice()["message"]["refusal"] == "That is not something I can do."
    assert case.choice(model="filtered")["finish_reason"] == "content_filter"


def responses_tools_reasoning(case):
    (call,) = case.reply()["output"]
    assert (call["name"], json.loads(call["arguments"])) == ("add", {"a": 2, "b": 3})
    arrives_unchanged(case)


def arrives_unchanged(case):
    case.reply()
    assert case.calls
    assert all((call.path, call.body) == (case.path, case.request) for call in case.calls)


def store_false(case):
    case.reply()
    assert case.calls
    assert all(case.request.items() <= call.body.items() for call in case.calls)


def reasoning_used_the_limit(case):
    assert case.choice()["finish_reason"] == "length"


def reasoning_content(case):
    message = case.choice()["message"]
    assert (message["reasoning_content"], len(message["tool_calls"])) == ("Add them.", 1)


def indentation(case):
    assert case.choice()["message"]["content"] == "    return a + b\n"


def responses_usage(case):
    usage, calls = case.reply()["usage"], len(case.calls)
    assert usage["input_tokens_details"] == {"cached_tokens": 1900 * calls, "cache_write_tokens": 0}
    assert usage["output_tokens_details"] == {"reasoning_tokens": 300 * calls}


def cascade_tool_calls(case):
    def unaided():
        case.calls.clear()
        return case.reply()["model"] == "small" and all(c.model == "small" for c in case.calls)

    assert any(unaided() for _ in range(400))


def per_request_field(case):
    def requests():
        return {process["id"]: process["requests"] for process in case.processes()}

    for number in range(80):
        case.reply(session_id=f"s{number}", prompt_cache_key=f"k{number}", user=f"u{number}")
    wait_until(lambda: sum(requests().values()) == 80)
    assert len(requests()) == 1


codex_tools = responses_file_url = arrives_unchanged
ALONE = {"per-request-field"}
"""Cases that count the processes, and so cannot share a gateway."""


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    @cache
    def start(task, alone):
        provider = stack.enter_context(Provider(ignores_n=True).running())
        folder = tmp_path_factory.mktemp("case")
        return provider, stack.enter_context(serving(folder, task, 0.95, provider.url))

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, start):
    provider, gateway = start(case["task"], case["name"] in ALONE)
    provider.script = lambda request: scripted(case["upstream"], request)
    provider.requests.clear()
    check = globals()[case["name"].replace("-", "_")]
    check(Case(gateway, provider.requests, case["path"], case["request"]))
