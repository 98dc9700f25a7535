"""`confgen estimate`, from a simulated log to a gateway that starts with what was learned."""

import json
import math
import random
from collections import Counter

import polars as pl
import pytest
from fake_provider import Provider, Reply, failure

import confgen
from confgen import loop

pytestmark = [pytest.mark.model, pytest.mark.slow]

TOPICS = {
    "billing": ["I was charged twice", "my invoice is wrong", "the fee is too high"],
    "delivery": ["my parcel is late", "the courier never came", "where is my package"],
    "returns": ["I want to send it back", "how do I return these", "please exchange this"],
}
ROUTE, WRITE = "Name the queue for this ticket.", "Write a <script>kind</script> reply."
PRICES = "--price", "large=2,10", "--price", "small=0.1,0.5"


@pytest.fixture(autouse=True)
def encoder(needs):
    needs("onnxruntime")


@pytest.fixture
def provider(monkeypatch):
    with Provider().running() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", running.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        yield running


def tickets(count, seed=0):
    rng = random.Random(seed)
    topics = rng.choices([*TOPICS], k=count)
    return [
        (f"{rng.choice(TOPICS[topic])}, order {rng.randrange(10**6)}", topic) for topic in topics
    ]


def write_log(path, **applications):
    """Write each system prompt's pairs of an input and an output, mixed."""
    rows = [
        {"system": {"route": ROUTE, "write": WRITE}[name], "input": text, "output": output}
        for name, pairs in applications.items()
        for text, output in pairs
    ]
    table = pl.DataFrame(rows).with_columns(model=pl.lit("large"), tokens_in=400, tokens_out=50)
    table.sample(fraction=1, shuffle=True, seed=0).write_csv(path / "log.csv")


def sums(count):
    """Answers that never repeat, so that no student can help."""
    return [(f"Add one to {number}", str(number + 1)) for number in range(1000, 1000 + count)]


def adds(request):
    """Is right and sure on four of five sums, and wrong and unsure on the fifth."""
    number = int(request.body["messages"][-1]["content"].split()[-1])
    is_right = number % 5 > 0
    text, logprob = str(number + is_right), math.log(0.99 if is_right else 0.3)
    return Reply(text, logprob=logprob, input_tokens=400, output_tokens=50)


def test_a_student_is_tried_for_free_and_the_gateway_starts_with_it(cli, tmp_path, provider):
    prose = [(text, f"Dear customer {number}") for number, (text, _) in enumerate(tickets(320, 1))]
    write_log(tmp_path, route=tickets(480), write=prose)
    printed = cli("estimate", "log.csv", "--report", "report.html", *PRICES[:2]).stdout
    assert not provider.requests
    assert "800 requests, which cost $1.04 by their tokens" in printed
    assert "480 requests, 60% of the bill\n  saves 8" in printed
    assert "320 requests, 40% of the bill\n  No saving. The student cannot help" in printed
    assert len(printed.splitlines()) <= 24
    report = (tmp_path / "report.html").read_text("utf-8")
    assert "<svg" in report
    assert "<script" not in report
    stored = (tmp_path / "task.live.db").read_bytes()
    assert not any(text.encode() in stored for text in (ROUTE, "charged twice", "Dear customer"))

    new = dict(tickets(300, 2))
    provider.script = lambda request: Reply(new[request.body["messages"][-1]["content"]])
    task, answers = confgen.Task.load(tmp_path / "task.toml"), []
    with confgen.SelfCalibrating(task, 0.95, tmp_path / "task.live.db") as model:
        loop.blocking(model._shared.running.wind_up(60))
        for text in new:
            messages = [{"role": "system", "content": ROUTE}, {"role": "user", "content": text}]
            answers.append(model(messages, model="large"))
            loop.blocking(model._shared.running.wind_up(60))
        lessons = max(process["examples"] for process in model.status()["processes"])
    assert [answer.outputs[0] for answer in answers] == [*new.values()]
    assert Counter(answer.stage for answer in answers)["student"] > 180
    assert lessons > 480
    assert "has served requests" in cli("estimate", "log.csv", status=2).stderr


def test_a_model_is_called_on_a_sample_only_after_its_cost_was_shown(cli, tmp_path, provider):
    write_log(tmp_path, route=sums(3000))
    command = "estimate", "log.csv", "--model", "small", "--sample", 150, "--json", *PRICES
    refused = cli(*command, status=2, input="").stderr
    assert "up to 150 of the logged requests. That should cost under $0.0195." in refused
    assert not provider.requests

    provider.script = lambda request: failure(402) if len(provider.requests) > 60 else adds(request)
    cli(*command, "--yes", status=1)
    assert not (tmp_path / "task.toml").exists()
    failed, provider.script = len(provider.requests) - 60, adds
    found = json.loads(cli(*command, "--yes").stdout)
    assert len(provider.requests) - failed == 150
    assert {request.model for request in provider.requests} == {"small"}
    assert provider.requests[0].body["messages"][0] == {"role": "system", "content": ROUTE}
    assert found["plan"] == "small"
    assert found["interval"][0] < found["saving"] < found["interval"][1]
    assert 0.6 < found["saving"] < 0.82  # 85% may stop at a twentieth of the price, less checks.
    assert found["spent"] == pytest.approx(90 * 65e-6)

    calls = len(provider.requests)
    assert json.loads(cli(*command, "--yes").stdout)["spent"] == 0
    assert len(provider.requests) == calls
    with (tmp_path / "task.toml").open("a") as task:
        task.write("# Mine.\n")
    assert "would be lost" in cli(*command, "--yes", status=2).stderr


def test_prose_needs_a_judge_and_a_model_that_rejects_it_is_named(cli, tmp_path, provider):
    write_log(tmp_path, write=[(text, f"It is {output}.") for text, output in sums(1500)])

    def script(request):
        asked = request.body["messages"][-1]["content"]
        if request.model == "strict":
            return failure(400)
        if request.model == "mistyped":
            return failure(404, "There is no such model.")
        if request.model == "large":  # The judge finds a tie, whose number comes last.
            return Reply(asked.split()[-4], input_tokens=500)
        return Reply(f"The sum is {asked}.", input_tokens=400, output_tokens=50)

    provider.script = script
    command = "estimate", "log.csv", "--sample", 60, "--yes", "--json", *PRICES
    (same,) = json.loads(cli(*command, "--model", "small").stdout)["applications"]
    assert (
        same["why"] == "small gave the logged answer on 0 of 60 requests. For prose, try --as-good."
    )
    found = json.loads(cli(*command, "--model", "strict", "-o", "strict.toml").stdout)
    assert found["applications"][0]["why"] == "strict rejected 60 of 60 requests."
    assert not (tmp_path / "strict.toml").exists()
    assert "no such model" in cli(*command, "--model", "mistyped", status=1).stderr
    found = json.loads(cli(*command, "--model", "small", "--as-good", "--gamma", 0.9).stdout)
    assert 0.6 < found["saving"] < 0.95
    assert confgen.Task.load(tmp_path / "task.toml").is_judged_in_pairs


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gamma", 95], "0.95"),
        (["--as-good"], "Name one with --model"),
        (["--price", "small=cheap"], "MODEL=0.15,0.6"),
        (["-o", "log.csv"], "does not end in .toml"),
        (["--model", "small", "--max-cost", 1], "needs every price"),
        (["--model", "large"], "is the model of the log"),
    ],
)
def test_bad_input_is_named(flags, message, cli, tmp_path):
    write_log(tmp_path, route=tickets(120))
    assert message in cli("estimate", "log.csv", *flags, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


def test_a_log_that_is_too_small_says_so(cli, tmp_path):
    write_log(tmp_path, route=tickets(30))
    assert "No saving. It takes 100 requests to tell." in cli("estimate", "log.csv").stdout
    assert not (tmp_path / "task.toml").exists()
