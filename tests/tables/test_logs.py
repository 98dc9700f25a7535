"""Other tools' logs: Inspect's as it writes them, the others in their documented forms."""

import json

import numpy as np
import pytest

import confgen


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.fixture
def inspect_log(tmp_path, needs, monkeypatch):
    needs("inspect_ai")
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.model import Logprob, Logprobs, ModelOutput
    from inspect_ai.scorer import exact, includes
    from inspect_ai.solver import solver

    def run(log_format="eval", fails=None, fault=None):
        @solver
        def scripted():
            async def solve(state, generate):
                if (state.sample_id, state.epoch) == fails:
                    raise fault("the provider failed")
                right = state.epoch > state.sample_id % 3
                state.output = ModelOutput.from_content(
                    "scripted", str(state.sample_id) if right else "no"
                )
                state.output.choices[0].logprobs = Logprobs(
                    content=[Logprob(token="t", logprob=-1 / state.epoch)] * 2
                )
                return state

            return solve

        dataset = [
            Sample(f"Say {k}", target=str(k), id=k, metadata={"score": 7, "answer": str(k)})
            for k in range(1, 13)
        ]
        task = inspect_ai.Task(dataset, solver=scripted(), scorer=[includes(), exact()], epochs=3)
        options = {"log_format": log_format, "display": "none", "fail_on_error": False}
        return inspect_ai.eval(task, model="none", log_dir=str(tmp_path), **options)[0].location

    return run


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("log_format", ["eval", "json"])
def test_inspect(inspect_log, cli, log_format):
    data = confgen.read(path := inspect_log(log_format))
    assert data.labels.reshape(12, 3).tolist() == [
        [epoch > int(k) % 3 for epoch in (1, 2, 3)] for k in data.ids
    ]
    assert data.scores[:3].tolist() == pytest.approx([-2, -1, -2 / 3])
    assert confgen.read(path, score="agreement", label="exact").scores[:3].tolist() == [1, 1, 2]
    assert (
        json.loads(cli("calibrate", path, "--gamma", 0.6, "--json").stdout)["columns"]["score"]
        == "logprob"
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fault", [RuntimeError, TimeoutError])
def test_an_errored_inspect_sample_is_neither_wrong_nor_dropped(inspect_log, fault):
    with pytest.raises(confgen.Error, match="epoch 2 of sample 5 ended in an error"):
        confgen.read(inspect_log(fails=(5, 2), fault=fault))


@pytest.mark.filterwarnings("ignore")
def test_an_invalidated_inspect_sample_does_not_calibrate(inspect_log):
    from inspect_ai.log import ProvenanceData, invalidate_samples, read_eval_log, write_eval_log

    log = read_eval_log(path := inspect_log())
    write_eval_log(
        invalidate_samples(log, [log.samples[4].uuid], ProvenanceData(author="test")), path
    )
    with pytest.raises(confgen.Error, match="was invalidated"):
        confgen.read(path)


def test_the_evaluation_harness(tmp_path, cli):
    def record(k, name):
        answers = ["It is 1.", f" So {k}.", f"so {k}"]
        doc = {"question": f"Q{k}"}
        return {
            "doc_id": k,
            "doc": doc,
            "target": f"2 + 2 #### {k}",
            "resps": [answers],
            "filtered_resps": ["1"],
            "filter": name,
        }

    path = write(
        tmp_path / "samples.jsonl",
        [record(k, name) for name in ("strict", "flexible") for k in range(2, 32)],
    )
    data = confgen.read(path, label="numeric")
    assert (len(data), data.scores[:3].tolist(), data.labels[:3].tolist()) == (
        30,
        [1, 1, 2],
        [0, 1, 1],
    )
    cli("calibrate", path, "--gamma", 0.8, "--label", "numeric", "-o", "p.json")
    assert "as judged by numeric equality" in confgen.load(tmp_path / "p.json").promise
    assert json.loads(cli("apply", "p.json", path, "--json").stdout)["used"] == 90
    cli("evaluate", path, "--label", "numeric", "--gamma", 0.8, "--splits", 5)
    write(path, [record(1, "none") | {"resps": [[["-1.5", "False"]], [["-0.2", "True"]]]}])
    with pytest.raises(confgen.Error, match="generate_until"):
        confgen.read(path)


def request(name, *answers):
    choices = [
        {
            "index": k,
            "message": {"content": text},
            "logprobs": text and {"content": [{"token": text, "logprob": -k - 1}]},
        }
        for k, text in enumerate(answers)
    ]
    response = {"status_code": 200, "request_id": "r", "body": {"choices": choices}}
    return {"id": f"batch_req_{name}", "custom_id": name, "response": response, "error": None}


def test_openai_batch(tmp_path):
    references = {"id": ["q-1", "q-2"], "reference": ["a", "c"]}
    path = write(tmp_path / "batch.jsonl", [request("q-2", "c", None), request("q-1", "b", "a")])
    data = confgen.read(path, references=references)
    assert (data.scores.tolist(), data.labels.tolist()) == ([-1, -2, -1, -1000], [0, 1, 1, 0])
    assert confgen.read(path).labels is None
    singles = [
        request("q-2-1", "d"),
        request("q-1-1", "a"),
        request("q-1-0", "b"),
        request("q-2-0", "c"),
    ]
    assert confgen.read(write(path, singles), references=references).labels.tolist() == [0, 1, 1, 0]
    for absent in (singles[1:], singles[1:3]):
        with pytest.raises(confgen.Error, match=r"of 2 samples for 'q-2'.*error file"):
            confgen.read(write(path, absent), references=references)
    failed = {"id": "b", "custom_id": "q-2-1", "response": None, "error": {"code": "batch_expired"}}
    with pytest.raises(confgen.Error, match=r"line 4.*'q-2-1' ended in an error"):
        confgen.read(write(path, [*singles[1:], failed]))


def test_humaneval(tmp_path):
    tries = [
        ("A/0", "return 1", False),
        ("A/1", "[1]", True),
        ("A/0", "return 2", True),
        ("A/0", "return 2", True),
    ]
    records = [
        {"task_id": name, "completion": code, "result": "", "passed": passed}
        for name, code, passed in tries
    ]
    data = confgen.read(write(tmp_path / "results.jsonl", records))
    assert (data.ids.tolist(), data.scores.tolist(), data.labels.tolist()) == (
        ["A/0", "A/1"],
        [1, 1, 2, 1],
        [0, 1, 1, 1],
    )


def test_any_table_can_be_scored_and_judged_from_its_text():
    table = {
        "id": [1, 1, 2],
        "output": ["Paris", "paris.", "x"],
        "reference": ["Paris", "Paris", None],
    }
    data = confgen.read(table, score="agreement", label="match")
    assert data.scores.tolist() == [1, 2, 1]
    np.testing.assert_array_equal(data.labels, [1, 1, np.nan])


def test_a_score_from_the_text_never_stands_in_for_a_column_of_that_name():
    table = {
        "id": list(range(20)),
        "output": ["x"] * 20,
        "agreement": [0.5] * 20,
        "admissible": [1] * 20,
    }
    policy = confgen.calibrate(confgen.read(table, score="agreement"), 0.5)
    with pytest.raises(confgen.Error, match="needs the column 'agreement'"):
        policy.apply(confgen.read({"id": [1], "output": ["x"]}, score="agreement"))
