"""A student in Python, on simulated traffic."""

import os
import random
import re
import subprocess
import sys
import threading
from pathlib import Path

import local_postgres
import numpy as np
import pytest
from conftest import absent
from fake_endpoint import completion
from simulated_learning import (
    STUDENT,
    TOPICS,
    bag_of_words,
    figures,
    luck,
    make_repeatable,
    model,
    send,
    settle,
    share_of,
    stored_bytes,
    student_task,
    ticket,
    tickets,
    topic,
)

import confgen
from confgen import SelfCalibrating, loop
from confgen.models.encoder import USUAL_ENCODER
from confgen.online import learned_stages
from confgen.online.learned.features import Features
from confgen.online.learned.lessons import NO_REPEATS, Lesson
from confgen.online.learned.student import Student
from confgen.online.ledger import Ledger

PASSING = {"prompt": {"passthrough": True}}
LARGE = {"model": model("large", topic)}


@pytest.fixture(autouse=True)
def repeatable(monkeypatch, request):
    is_real = request.node.get_closest_marker("model")
    make_repeatable(monkeypatch, None if is_real else bag_of_words)


def chat(system, user):
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def lessons(live):
    return sum(len(own.learned.lessons["student"]) for own in live._processes.values())


@pytest.mark.parametrize("traffic", ["steady", "drifting", "sorted"])
@pytest.mark.parametrize("after", ["nothing", "a cheap stage", "a vote", "a router"])
def test_the_printed_sentence_holds(after, traffic, db):
    def truth(text):
        number = int(text.split()[-1])
        is_noise = "hard" in text and luck(text) < 0.5
        shift = is_noise + (number // 240 if traffic == "drifting" else 0)
        return TOPICS[(number + shift) % 3]

    def small(text):
        is_right = "hard" not in text or luck(text, "small") < 0.5
        return confgen.Reply(truth(text) if is_right else "none", -luck(text) - (not is_right))

    large, cheap = {"model": model("large", truth)}, {"model": model("small", small)}
    stages = {
        "nothing": [STUDENT, large],
        "a cheap stage": [STUDENT, cheap, large],
        "a vote": [STUDENT, large | {"samples": 3}],
        "a router": [cheap | {"scorer": "router"}, large],
    }
    inputs = tickets(720)
    if traffic == "sorted":
        inputs.sort(key=lambda text: ("hard" in text, topic(text)))
    with SelfCalibrating(confgen.Task(stage=stages[after]), 0.85, db) as live:
        answers, shown = send(live, inputs, 6), figures(live)
    agreement = np.mean(
        [own.outputs[0] == truth(t) for own, t in zip(answers, inputs, strict=True)]
    )
    printed = re.search(r"on average at least (\d+)% of the requests get", shown["promise"])
    # One run is off by about 0.03. test_gates.py has the mean of many.
    assert agreement > int(printed[1]) / 100 - 0.06
    assert share_of("small" if after == "a router" else "student", answers) > 0.1
    assert shown["cost_saved"] > 0.1 * shown["full_cost"]


def test_its_answer_is_free_and_marked_and_the_figures_are_the_bill(db):
    bill = []
    with SelfCalibrating(student_task(bill=bill), 0.8, db) as live:
        answers, shown = send(live, tickets(300)), figures(live)
    own = [answer for answer in answers if answer.stage == "student"]
    assert {(one.calls, one.cost, one.in_full, one.replies[0].model) for one in own} == {
        (0, 0, False, "student")
    }
    assert shown["reached"] == {"student": len(own), "large": len(bill)}
    assert len(own) + len(bill) == 300 > 2 * len(bill)
    assert shown["cost"] == pytest.approx(sum(call.cost for call in bill))
    assert shown["full_cost"] == pytest.approx(300 * shown["cost"] / len(bill), rel=0.1)


def test_neither_a_client_nor_the_store_gets_what_four_inputs_had(db):
    def answer(text):
        return "Zebediah's balance" if "account" in text and "mine" in text else topic(text)

    private = [f"mine account {word}" for word in ("now", "please", "today", "again")]
    inputs = [text for one in tickets(120) for text in (one, private[len(one) % 2], *private[2:])]
    others = [f"account {number}" for number in range(20)]
    with SelfCalibrating(student_task(answer), 0.6, db) as live:
        answers = send(live, [*inputs, *private, *others], 4)
    given = {own.outputs[0] for own in answers if own.stage == "student"}
    assert {*TOPICS} <= given <= {*TOPICS, "none"}
    assert not re.search(rb"(?i)zebediah|mine account|case \d", stored_bytes(db))


TOOL = {"type": "function", "function": {"name": "sort", "description": "Sorts."}}
LONG = "You work at the help desk of a bank, and you are always kind to people. " * 4
OTHERS = {
    "system prompt": (lambda text: chat("Be French.", f"Classify: {text}"), {}),
    "end of the system prompt": (lambda text: chat(f"{LONG}Be French.", f"Classify: {text}"), {}),
    "template": (lambda text: chat(LONG, f"Translate: {text}"), {}),
    "tools": (lambda text: chat(LONG, f"Classify: {text}"), {"tools": [TOOL]}),
    "format": (
        lambda text: chat(LONG, f"Classify: {text}"),
        {"response_format": {"type": "json_object"}},
    ),
}


@pytest.mark.parametrize("max_processes", [1, 32])
def test_no_application_gets_anothers_answers(max_processes, db):
    names = ["first"]
    task = student_task(lambda text: f'"{names[-1]} {topic(text)}"', **PASSING)
    with SelfCalibrating(task, 0.6, db, max_processes=max_processes) as live:
        first = send(live, [chat(LONG, f"Classify: {text}") for text in tickets(150)], 5)
        assert share_of("student", first[-30:]) > 0.5
        for name, (prompt, settings) in OTHERS.items():
            names.append(name)
            answers = send(live, [*map(prompt, tickets(90))], 5, **settings)
            assert all(own.outputs[0].startswith(f'"{name} ') for own in answers), name
            assert share_of("student", answers), name


def test_a_date_in_the_system_prompt_does_not_restart_it(db):
    def on(day, texts):
        return [chat(f"Today is {day}. Sort the ticket.", text) for text in texts]

    with SelfCalibrating(student_task(**PASSING), 0.7, db) as live:
        send(live, on("Monday, 2027-01-04", tickets(200)), 5)
        answers = send(live, on("Tuesday, 2027-01-05", tickets(50, 200)))
    assert share_of("student", answers) > 0.75


def filler(number, count):
    rng = random.Random(number)
    return " ".join(f"w{rng.randrange(60)}" for _ in range(count))


PADDING = "it is as it was, and so on. "
FIXED = "\n".join(f"Rule {number}: {filler(number, 12)}." for number in range(40))
PLACES = {
    "in a long template": lambda n: chat("Sort.", f'{FIXED}\nTicket: "{ticket(n)}"\n{FIXED}'),
    "in the system prompt": lambda n: chat(f"{FIXED}\nTicket: {ticket(n)}\nBe brief.", "Go on."),
    "in the last turn": lambda n: [
        *chat("Sort.", "An example"),
        {"role": "assistant", "content": "none"},
        {"role": "user", "content": ticket(n)},
    ],
}


@pytest.mark.parametrize("place", PLACES)
def test_it_finds_the_input(place, db, monkeypatch):
    read = []
    make_repeatable(monkeypatch, lambda texts: read.extend(texts) or bag_of_words(texts))
    with SelfCalibrating(student_task(**PASSING), 0.7, db) as live:
        answers = send(live, [*map(PLACES[place], range(200))], 5)[-40:]
    assert share_of("student", answers) > 0.7
    assert [own.outputs[0] for own in answers] == [*map(topic, tickets(40, 160))]
    assert {*read[-20:]} <= {*tickets(200), *TOPICS}


@pytest.mark.model
def test_an_input_longer_than_the_real_encoder_reads_does_not_blind_it(needs):
    needs("onnxruntime")

    def features(number):
        said = f"I am writing about my {TOPICS[number % 3]}, so please look at the {ticket(number)}"
        text = f"{PADDING * 45} {said} {PADDING * 45 * (number % 2)}"
        return Features.of(text, USUAL_ENCODER)

    taught = [
        Lesson.of_reply(features(n), "a", TOPICS[n % 3], confgen.Reply(TOPICS[n % 3]), 1)
        for n in range(24)
    ]
    guesses = Student(taught, np.ones(24))("a", [*map(features, range(24, 30))])
    assert sum(guess.reply.text == TOPICS[n % 3] for n, guess in enumerate(guesses)) >= 5


def test_outputs_that_never_repeat_give_a_note_and_stop_the_encoding(db, monkeypatch):
    read, is_prose = [], True
    make_repeatable(monkeypatch, lambda texts: read.extend(texts) or bag_of_words(texts))
    task = student_task(lambda text: f"About {text}" if is_prose else topic(text))
    with SelfCalibrating(task, 0.7, db) as live:
        answers = send(live, tickets(400), 5)
        assert NO_REPEATS in figures(live)["note"]
        assert (share_of("student", answers), lessons(live)) == (0, 0)
        assert len(read) <= 310
        is_prose = False
        assert share_of("student", send(live, tickets(100, 400), 5)) > 0.2
        assert not figures(live)["note"]
    assert b"About" not in stored_bytes(db)


def test_it_says_which_requests_it_cannot_answer(db):
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
    task = confgen.Task(stage=[STUDENT, {"model": lambda messages: "yes"}], **PASSING)
    with SelfCalibrating(task, 0.7, db) as live:
        inputs = [[*chat("Sort.", text), image] for text in tickets(160)]
        assert not share_of("student", send(live, inputs, 8))
        assert "they hold images" in figures(live)["note"]


def test_a_fit_that_blocks_holds_up_no_request(db, monkeypatch):
    began, may_end, fit = threading.Event(), threading.Event(), learned_stages.Student.__init__

    def blocked(*arguments, **keywords):
        began.set()
        may_end.wait()
        fit(*arguments, **keywords)

    with SelfCalibrating(student_task(), 0.7, db) as live:
        send(live, tickets(25))
        monkeypatch.setattr(learned_stages.Student, "__init__", blocked)
        try:
            send(live, tickets(100, 25), settles=False)
            assert began.wait(60)
            assert len(send(live, tickets(50, 125), settles=False)) == 50
        finally:
            may_end.set()
        settle(live)
        assert share_of("student", send(live, tickets(20, 200))) > 0.5


@pytest.mark.parametrize("part", ["Student.__init__", "Student.__call__", "Features.of"])
def test_a_fit_or_an_encoder_that_raises_loses_no_request(part, db, monkeypatch, caplog):
    def broken(*_, **__):
        raise MemoryError("a user's text")

    with SelfCalibrating(student_task(), 0.7, db) as live:
        send(live, tickets(25))
        with monkeypatch.context() as patch:
            patch.setattr(f"confgen.online.learned_stages.{part}", broken)
            answers = send(live, tickets(60, 25))
        assert [own.outputs[0] for own in answers] == [*map(topic, tickets(60, 25))]
        assert share_of("student", send(live, tickets(80, 100))) > 0.3
    assert {record.name for record in caplog.records} == {"confgen"}
    assert "MemoryError" in caplog.text
    assert "a user's text" not in caplog.text


def test_a_check_whose_model_is_down_gives_the_students_answer(fake, db):
    fake.script = lambda body: completion(topic(body["messages"][0]["content"]))
    large = {"name": "large", "base_url": fake.url, "retries": 0}
    with SelfCalibrating(
        confgen.Task(stage=[STUDENT, {"model": large}]), 0.6, db, share=0.3
    ) as live:
        send(live, tickets(100))
        fake.script, before = lambda body: (503, {"error": {"message": "Down"}}), len(fake.requests)
        assert share_of("student", send(live, tickets(15))) == 1
        assert len(fake.requests) > before
        fake.script = lambda body: (400, {"error": {"message": "Bad request"}})
        with pytest.raises(confgen.CallFailed, match="Bad request"):
            send(live, tickets(60))


def test_a_restart_starts_with_what_was_learnt(db):
    inputs = [chat("Sort.", f"Classify: {text}\nBe brief.") for text in tickets(240)]
    with SelfCalibrating(student_task(**PASSING), 0.7, db) as live:
        send(live, inputs[:200], 5)
        before = lessons(live)
    with SelfCalibrating(student_task(**PASSING), 0.7, db) as live:
        assert share_of("student", send(live, inputs[200:210])) >= 0.7
        assert before <= lessons(live) <= before + 3
    with pytest.raises(confgen.Error, match="Use a new store"):
        SelfCalibrating(confgen.Task(stage=[STUDENT | {"encoder": "b"}, LARGE], **PASSING), 0.7, db)


def test_a_replica_starts_with_what_another_has_learnt(needs):
    needs("psycopg")
    if not local_postgres.programs():
        absent("PostgreSQL")
    inputs = [f"Classify: {text}" for text in tickets(200)]
    with local_postgres.running() as cluster:
        url = cluster.new_database()
        with SelfCalibrating(student_task(), 0.6, url) as early:
            with SelfCalibrating(student_task(), 0.6, url) as first:
                send(first, inputs[:150], 5)
                learnt = lessons(first)
            with SelfCalibrating(student_task(), 0.6, url) as late:
                settle(late)
                assert lessons(late) == learnt
                for _ in range(6000):
                    if loop.at_home(lambda: lessons(early)) == learnt:
                        break
                    threading.Event().wait(0.01)
                settle(early)
                for replica in (late, early):
                    assert share_of("student", send(replica, inputs[150:175])) > 0.2


def test_replicas_do_not_add_up_each_others_weights():
    task, ledger = student_task(), Ledger("", dict)
    reading = learned_stages.Reading("a", "", Features.of("Are you there?", "any"))

    async def in_turns():
        replicas = [learned_stages.LearnedStages("", task, ledger, {}) for _ in range(2)]
        for turn in range(60):
            replicas[turn % 2].teach_student(reading, "yes", confgen.Reply("yes"), 1)
            (_, number), (run, _) = [*ledger.new.runs.items()][-1]
            replicas[1 - turn % 2].take(number, run.teaches)
        await ledger.close()
        return [sum(one.weight for one in own.lessons["student"].weighted()[0]) for own in replicas]

    assert loop.blocking(in_turns()) == [60, 60]


def test_the_lessons_and_the_store_stay_bounded(db, monkeypatch):
    monkeypatch.setattr("confgen.online.learned.lessons.MOST_LESSONS", 60)
    for start in (0, 300):
        with SelfCalibrating(student_task(), 0.99, db) as live:
            send(live, tickets(300, start), 20)
            assert lessons(live) == 60
        with SelfCalibrating(student_task(), 0.99, db) as live:
            (process,) = live._processes.values()
            assert process.learned.lessons["student"].count == 60


def test_another_model_behind_the_name_starts_it_over(db):
    version = "old"
    task = student_task(lambda text: confgen.Reply(f"{version} {topic(text)}", model=version))
    with SelfCalibrating(task, 0.7, db) as live:
        assert share_of("student", send(live, tickets(150))) > 0.3
        version = "new"
        answers = send(live, tickets(200, 150))
    with SelfCalibrating(task, 0.7, db) as live:
        settle(live)
        answers += send(live, tickets(20, 400))
    noticed = [own.stage for own in answers].index("large")
    assert all(own.outputs[0].startswith("new") for own in answers[noticed:])
    assert share_of("student", answers[-20:]) > 0.5


@pytest.mark.parametrize("between", [[], [{"model": model("small", topic), "scorer": "router"}]])
def test_shadow_mode_changes_no_reply_and_forecasts(between, db):
    task = confgen.Task(stage=[STUDENT, *between, LARGE])
    with SelfCalibrating(task, 0.9, db, shadow=True) as live:
        assert share_of("large", send(live, tickets(120), 4)) == 1
        assert {row["gamma"]: row["saving"] for row in figures(live)["forecast"]}[0.9] > 0.5
    with SelfCalibrating(task, 0.6, db) as live:
        settle(live)
        assert share_of("student", send(live, tickets(25, 120))) > 0.2


SMALL = {"model": "small"}
ROUTED = SMALL | {"scorer": "router"}


@pytest.mark.parametrize(
    ("sections", "said"),
    [
        ({"stage": [STUDENT]}, "learns from a model's stage after it"),
        ({"stage": [SMALL, STUDENT]}, "is the first"),
        ({"stage": [STUDENT, STUDENT, LARGE]}, "is the first"),
        ({"stage": [STUDENT | SMALL, LARGE]}, "Leave out `model`"),
        ({"stage": [STUDENT, {"name": "large"}]}, "stage 2 needs a 'model'"),
        ({"stage": [STUDENT, LARGE], "budget": 3}, "Leave it out"),
        ({"stage": [SMALL | {"encoder": "a"}, LARGE]}, "`encoder` is for a student or a router"),
        ({"stage": [STUDENT | {"encoder": "a"}, ROUTED | {"encoder": "b"}, LARGE]}, "has one"),
        ({"stage": [SMALL, ROUTED]}, "first of two"),
        ({"stage": [ROUTED, SMALL, LARGE]}, "first of two"),
        ({"stage": [STUDENT, ROUTED]}, "first of two"),
        ({"model": "large", "scorer": "router"}, "first of two"),
        ({"stage": [ROUTED | {"samples": 2}, LARGE]}, "of one sample each"),
        ({"stage": [STUDENT, LARGE], "rule": {"require": "as-good"}}, "two models"),
        (
            {"stage": [SMALL | {"scorer": {"name": "likelihood", "reply": "likelihood"}}, LARGE]},
            "takes a `reply`",
        ),
        ({"stage": [SMALL | {"scorer": {"name": "router", "reply": "odd"}}, LARGE]}, "'odd'"),
        ({"stage": [ROUTED, LARGE], "rule": {"require": "as-good"}, "judge": "match"}, "a model"),
    ],
)
def test_a_bad_task_says_what_is_wrong(sections, said, db):
    with pytest.raises(confgen.Error, match=said):
        SelfCalibrating(confgen.Task(**sections), 0.9, db)


def test_a_student_is_not_collected_and_silently_left_out(db):
    with pytest.raises(confgen.Error, match="student"):
        confgen.collect(student_task(), tickets(3), db)


@pytest.mark.model
def test_a_missing_or_bad_encoder_is_an_error_at_the_start(needs, tmp_path, db, monkeypatch):
    needs("onnxruntime")
    task = confgen.Task(stage=[STUDENT | {"encoder": str(tmp_path)}, LARGE])
    with pytest.raises(confgen.Error, match=r"has no model\.onnx"):
        SelfCalibrating(task, 0.9, db)
    for name in ("model.onnx", "tokenizer.json"):
        (tmp_path / name).write_text("{}")
    with pytest.raises(confgen.Error, match="Cannot use the encoder"):
        confgen.run_all(task, ["a"], db, gamma=0.9)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(confgen.Error, match=r"\[student\]"):
        SelfCalibrating(task, 0.9, db)


FORKING = """
import multiprocessing, sys
from simulated_learning import *

def learn(store):
    with confgen.SelfCalibrating(student_task(), 0.6, store) as live:
        assert share_of("student", send(live, tickets(70)))

learn("parent.db")
(child := multiprocessing.get_context("fork").Process(target=learn, args=["child.db"])).start()
child.join(100)
child.kill()
assert child.exitcode == 0
assert not {"torch", "transformers"} & {*sys.modules}
"""


@pytest.mark.model
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_the_real_encoder_needs_no_torch_and_works_in_a_forked_child(needs, tmp_path):
    needs("onnxruntime")
    paths = [str(Path(__file__).parents[1]), *sys.path]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run([sys.executable, "-c", FORKING], cwd=tmp_path, env=env, check=True)


def test_an_input_that_the_model_has_answered_never_gets_another_answer(db):
    odd, usual = tickets(1)[0] + " now", topic(tickets(1)[0])
    other = next(name for name in TOPICS if name != usual)
    large = model("large", lambda text: other if text == odd else topic(text))
    with SelfCalibrating(confgen.Task(stage=[STUDENT, {"model": large}]), 0.9, db) as live:
        send(live, tickets(400))
        answers = send(live, [odd] * 300, 1)
    first = next(place for place, answer in enumerate(answers) if answer.in_full)
    assert answers[0].outputs == (usual,) or not first
    assert {answer.outputs for answer in answers[first:]} == {(other,)}
