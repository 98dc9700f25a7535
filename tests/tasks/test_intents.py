"""The chatbot that chooses among intents."""

import json
import re

import numpy as np
import polars as pl
import pytest

import confgen
from confgen.tasks import intents
from confgen.tasks.clarify import Chat, Clarifier
from confgen.tasks.loading import load_task

WORDS = ["stolen", "code", "charge", "branch"]
LIST = {"lost": "Block a stolen card", "pin": "Reset a code", "fee": "Dispute a charge"}
TALKS = [
    {
        "input": "Help",
        "exchanges": [["Why?", f"The {word}"], ["And?", "No more"]],
        "reference": name,
    }
    for name, word in zip(LIST, WORDS, strict=False)
] * 10


@pytest.fixture
def counting(monkeypatch):
    """An encoder that counts four words."""

    def encode(texts):
        return np.array([[text.count(word) for word in WORDS] for text in texts], float)

    monkeypatch.setattr(intents, "load_encoder", lambda _: encode)
    intents._vectors.cache_clear()
    yield
    intents._vectors.cache_clear()


def echo(messages):
    return messages[-1]["content"]


def calibrated(task, talks, db):
    confgen.collect(task, talks, db)
    return confgen.calibrate(confgen.read(db), 0.9)


def test_it_asks_until_one_intent_leads_and_answers_for_that_one(counting, db):
    task = Clarifier(echo, intents=LIST, budget=3)
    chat = Chat(calibrated(task, TALKS, db), task)
    asked = chat.reply("Help")
    assert (asked.kind, asked.intent) == ("question", None)
    again = chat.reply("Hmm", json.loads(json.dumps(asked.state)))
    assert again.kind == "question"
    for turn in (chat.reply("My code", again.state), chat.reply("I forgot my code")):
        assert (turn.kind, turn.intent) == ("answer", "pin")
        assert [text for text in LIST.values() if text in turn.text] == ["Reset a code"]


def test_a_question_is_about_the_likeliest_three(counting, db):
    task = Clarifier(echo, intents=LIST | {"visit": "Find a branch"}, budget=3)
    asked = Chat(calibrated(task, TALKS, db), task).reply("A branch, a code or stolen")
    assert re.findall(r"^- (\w+)", asked.text, re.MULTILINE) == ["Block", "Reset", "Find"]


def test_a_chat_sees_the_scores_and_choices_that_collecting_saw(counting, db):
    replies = ["A code or a charge, or stolen", "no", "A charge"]

    def user(example, messages):
        return replies[len(messages) // 2 - 1]

    task = Clarifier(echo, intents=LIST, user=user, prompt="Not stolen: {input}")
    confgen.collect(task, [{"input": "My code", "reference": "fee"}] * 20, db)
    data = confgen.read(db)
    assert data.scores[0] == pytest.approx(1 / 3)  # The prompt's own words do not count.
    chat = Chat(confgen.calibrate(data, 0.9), task)
    turn = chat.reply("My code")
    for reply in replies:
        state, turn = turn.state, chat.reply(reply, turn.state)
    assert state["scores"] == data.scores[:3].tolist()
    assert turn.intent == data.columns.values("output")[3] == "fee"


@pytest.mark.parametrize(("reply", "gain"), [("Yes!", 0.5), ("Nothing", 0), ("no.", -0.25)])
def test_a_yes_or_a_no_counts_for_or_against_the_question(counting, reply, gain):
    ranking = intents.rank(LIST, ["code", "Is it the code?", reply], "")
    assert (ranking.names[0], ranking.lead) == ("pin", pytest.approx(1 / 3 + gain))


def test_the_choice_must_be_the_reference_to_the_letter(counting, db):
    task = Clarifier(echo, intents={"A": "stolen", "a": "code", 7: "charge"}, budget=1)
    pairs = [("code", "a"), ("code", "A"), ("charge", 7), ("code", ["A", "a"]), ("code", "none")]
    talks = [{"input": text, "exchanges": [], "reference": meant} for text, meant in pairs]
    confgen.collect(task, talks, db)
    assert confgen.read(db).labels.tolist() == [1, 0, 1, 1, 0]


@pytest.mark.parametrize("form", ["list", "jsonl", "csv", "parquet"])
def test_each_input_may_bring_its_own_list(counting, tmp_path, db, form):
    lists = [{"a": "stolen", "b": "code"}, {"c": "charge", "d": "code"}]
    talks = [
        {"input": "?", "exchanges": [["?", "code"]], "intents": own, "reference": max(own)}
        for own in lists * 10
    ]
    source = talks if form == "list" else tmp_path / f"talks.{form}"
    if form == "jsonl":
        source.write_text("\n".join(map(json.dumps, talks)))
    elif form == "csv":
        lists = ("exchanges", "intents")
        pl.DataFrame([t | {k: json.dumps(t[k]) for k in lists} for t in talks]).write_csv(source)
    elif form == "parquet":
        blank = dict.fromkeys("abcd")
        pl.DataFrame([t | {"intents": blank | t["intents"]} for t in talks]).write_parquet(source)
    task = Clarifier(echo, scorer="intents", budget=2)
    chat = Chat(calibrated(task, source, db), task)
    asked = chat.reply({"input": "?", "intents": ["A branch", "A charge"]})
    assert chat.reply("The charge", asked.state).intent == "A charge"
    assert chat.reply({"input": "?", "intents": ["Only this"]}).intent == "Only this"
    with pytest.raises(confgen.Error, match="each input needs its own"):
        chat.reply("Help")


def test_a_policy_and_a_store_hold_to_their_list_and_encoder(counting, db):
    policy = calibrated(Clarifier(echo, intents=LIST, encoder="mine", budget=3), TALKS, db)
    assert Chat(policy, Clarifier(echo, scorer="intents", budget=3)).reply("code").intent == "pin"
    for change in ({"intents": LIST | {"pin": "Other"}}, {"encoder": "other"}):
        with pytest.raises(confgen.Error, match=f"another generator.{next(iter(change))}"):
            Chat(policy, Clarifier(echo, budget=3, **change))
    talks, asked = [{"input": "Help", "reference": "pin"}], db.with_name("asked.db")
    confgen.collect(Clarifier(echo, intents=LIST, user=lambda *_: "code"), talks, asked)
    with pytest.raises(confgen.Error, match="new store"):
        confgen.collect(Clarifier(echo, intents=["Other"], user=lambda *_: "code"), talks, asked)


@pytest.mark.parametrize(
    ("options", "talk", "message"),
    [
        ({"intents": []}, {}, "must be a list of texts"),
        ({"intents": "lost, pin"}, {}, "must be a list of texts"),
        ({"intents": {"lost": " "}}, {}, "must be a list of texts"),
        ({"intents": LIST, "scorer": "clarity"}, {}, "Only the scorer 'intents'"),
        ({"intents": LIST}, {"intents": ["Other"]}, "Both the task and the input"),
        ({"intents": LIST}, {"reference": None}, "needs a column 'reference'"),
        ({"intents": LIST}, {"reference": " "}, "reference is empty"),
        ({"scorer": "intents"}, {"intents": [1]}, "Input 1: `intents` must be"),
    ],
)
def test_mistakes_are_refused_before_a_store_is_made(db, options, talk, message):
    with pytest.raises(confgen.Error, match=message):
        confgen.collect(Clarifier(echo, **options), [TALKS[0] | talk], db)
    assert not db.exists()


@pytest.mark.model
def test_from_a_task_file_to_a_chat_with_the_real_encoder(needs, fake, cli, tmp_path):
    needs("onnxruntime")
    listed = "".join(f'{name} = "{text}"\n' for name, text in LIST.items())
    (tmp_path / "task.toml").write_text(
        f'kind = "clarify"\nbudget = 2\n[model]\nname = "fake"\nbase_url = "{fake.url}"\n'
        f"[intents]\n{listed}"
    )
    said = {"lost": "A thief took my card", "pin": "I need a new passcode", "fee": "A wrong fee"}
    talks = [{"input": "Help", "exchanges": [["Why?", said[k]]], "reference": k} for k in said] * 4
    confgen.collect(load_task(tmp_path / "task.toml"), talks, tmp_path / "run.db")
    assert not fake.requests
    cli("calibrate", "run.db", "--gamma", 0.9, "-o", "chat.json")
    assert cli("chat", "chat.json", input="Help\nI was billed twice\n").stdout.count("bot> ") == 2
    question, answer = (body["messages"][-1]["content"] for body in fake.requests)
    assert "find out which" in question
    assert answer.endswith("Dispute a charge")
