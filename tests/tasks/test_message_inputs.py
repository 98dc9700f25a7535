"""A list of messages in the column `input`."""

import json

import polars as pl
import pytest

import confgen

TALK = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]


def sent_for(inputs, tmp_path, **settings):
    sent = []

    def model(messages):
        sent.append(messages)
        return "Hello"

    task = confgen.Task(model, scorer="agreement", budget=2, **settings)
    confgen.collect(task, inputs, tmp_path / "run.db")
    return sent[0]


@pytest.fixture(params=["list", "jsonl", "csv", "parquet"])
def inputs(request, tmp_path):
    if request.param == "list":
        return [{"input": TALK}]
    table = pl.DataFrame({"Input": [json.dumps(TALK) if request.param == "csv" else TALK] * 2})
    path = tmp_path / f"inputs.{request.param}"
    getattr(table, f"write_{request.param.replace('jsonl', 'ndjson')}")(path)
    return path


def test_with_passthrough_it_is_the_conversation(inputs, tmp_path):
    assert sent_for(inputs, tmp_path, prompt={"passthrough": True}) == TALK


def test_without_passthrough_it_is_refused(inputs, tmp_path):
    with pytest.raises(
        confgen.Error, match=r"1: .*list of messages.*passthrough|row 2: .*passthrough"
    ):
        sent_for(inputs, tmp_path)


@pytest.mark.parametrize("text", ["[]", '["a"]', '[{"role": "user"}, {"name": "b"}]', "[note] Hi"])
def test_other_lists_stay_text(text, tmp_path):
    assert sent_for([text], tmp_path) == [{"role": "user", "content": text}]


def test_a_prompt_can_quote_a_conversation_under_another_name(tmp_path):
    (turn,) = sent_for([{"chat": json.dumps(TALK)}], tmp_path, prompt="Rate {chat}")
    assert turn["content"] == f"Rate {json.dumps(TALK)}"
