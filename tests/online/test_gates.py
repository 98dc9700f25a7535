"""The parts of a student and a router that need no models: exactly, and against brute force."""

import copy
import random
from fractions import Fraction
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated_learning import make_repeatable, ticket, tickets

import confgen
from confgen import loop
from confgen.online.batch_gates import GatedBatch
from confgen.online.credit import OVERDRAFT, Credit
from confgen.online.examples import Examples
from confgen.online.learned.features import Features, Inputs
from confgen.online.learned.gates import Frontier, Offer, gates_before
from confgen.online.learned.lessons import Lesson, Lessons
from confgen.online.learned.regression import Ridge, RiskCurve
from confgen.online.learned.student import Student
from confgen.online.learned.templates import Templates
from confgen.online.learner import SHARE, Learner


@pytest.fixture(autouse=True)
def repeatable(monkeypatch):
    make_repeatable(monkeypatch)


def gates(names, worst, alpha):
    risks = np.linspace(0.001, worst, 100)
    costs = {"student": (), "router": (0.05, 1.5)}
    frontiers = [Frontier.of(name, risks, risks > 1, np.ones(100), *costs[name]) for name in names]
    return gates_before(frontiers, None, alpha)


def new_learner(gamma, confidence, seed):
    examples = Examples(range(1), [None])
    return Learner(Credit.opening(gamma, confidence), examples, SHARE, random.Random(seed))


NAMES = st.sampled_from([["student"], ["router"], ["student", "router"]])


@settings(max_examples=60)
@given(
    names=NAMES,
    worst=st.sampled_from([0.01, 0.5, 0.99]),
    gamma=st.sampled_from([0.5, 0.9, 0.98]),
    confidence=st.sampled_from([None, 0.9]),
    in_flight=st.sampled_from([0, 3, 200]),
    misses=st.sampled_from([0, 0.1, 1]),
    saved=st.sampled_from([0, 3, 300]),
    seed=st.integers(0, 99),
)
def test_no_miss_overdraws_and_no_chance_depends_on_the_coin(
    names, worst, gamma, confidence, in_flight, misses, saved, seed
):
    learner, rng, checks = new_learner(gamma, confidence, seed), random.Random(~seed), []
    credit, own = learner.credit, gates(names, worst, 1 - gamma)
    credit.balance, credit.requests = credit.balance + saved, round(saved / credit.alpha)
    least = min(credit.balance, 0) - OVERDRAFT * bool(in_flight)

    def decided(coin, offers):
        twin, others = copy.copy(learner), iter([coin, 0.01, 0.01])
        twin.credit, twin.rng = copy.copy(credit), SimpleNamespace(random=lambda: next(others))
        route = twin.route(False, offers)
        is_open = route.gate and not route.is_paid
        return route.gate, route.is_paid, is_open and twin.stop_early(route, None)

    for _ in range(150):
        kept = rng.choice([None, None, True, False])
        offers = [Offer(gate, rng.choice([0, 1e-9, rng.random() ** 3, 1]), kept) for gate in own]
        gate, is_paid, chance = decided(0, offers)
        assert bool(chance) == bool(gate and not is_paid)
        for coin in (rng.random(), 0.999 * chance, chance) if chance else (rng.random(),):
            assert decided(coin, offers) == (
                gate,
                is_paid,
                chance and (chance if coin < chance else None),
            )
        route = learner.route(False, offers)
        if not route.gate:
            credit.earn()
        elif not route.is_paid and (chance := learner.stop_early(route, None)):
            checks.append(chance)
        assert not route.gate or route.risk < 1
        assert credit.balance - sum(map(credit.debit, checks)) >= least - 1e-9
        while len(checks) > in_flight:
            credit.settle(checks.pop(rng.randrange(len(checks))), rng.random() < misses)


@pytest.mark.parametrize("names", [["student"], ["student", "router"]])
@pytest.mark.parametrize("confidence", [None, 0.8])
@pytest.mark.parametrize("turns_at", [0, 1000])
def test_gates_that_are_sure_and_wrong_keep_the_promise(names, confidence, turns_at):
    own, excess, worst = gates(names, 0.02, 0.2), [], []
    for seed in range(20):
        learner, rng, missed = new_learner(0.8, confidence, seed), random.Random(~seed), []
        for number in range(2000):
            route = learner.route(False, [Offer(gate, 0.02 * rng.random()) for gate in own])
            is_miss = bool(route.gate) and number >= turns_at and rng.random() < 0.6
            if not route.gate:
                learner.credit.earn()
            elif not route.is_paid and (chance := learner.stop_early(route, None)):
                is_miss = bool(learner.credit.settle(chance, is_miss))
            missed.append(is_miss)
        excess.append(sum(missed) - 400)
        worst.append(max(np.cumsum(missed) - 0.2 * np.arange(1, 2001)))
    assert -300 < np.mean(excess) < 2 * np.std(excess) / 20**0.5
    assert not confidence or np.mean(np.greater(worst, 0)) <= 0.2


@settings(max_examples=60)
@given(
    rows=st.lists(st.tuples(st.sampled_from([0.1, 0.2, 1]), st.booleans()), min_size=1, max_size=9),
    spare=st.fractions(Fraction(1, 10), 5, max_denominator=10),
    confidence=st.sampled_from([None, 0.71]),
)
def test_a_files_threshold_keeps_the_promise_over_every_sample(rows, spare, confidence):
    def early(sample):
        """Return the rows that are checked, and those that the gate answers."""
        questions = [SimpleNamespace(id=place) for place in range(len(rows))]
        batch = GatedBatch(SimpleNamespace(salt=""), None, questions, spare, confidence)
        batch._shuffled = lambda _: sorted(batch.rows, key=lambda row: row.id not in sample)
        checked = []

        async def missed(some):
            checked.extend(row.id for row in some)
            batch.rows = [row for row in batch.rows if row not in some]
            return [rows[row.id][1] for row in some]

        risks = np.array([risk for risk, _ in rows], float)
        found = [row.id for row in loop.blocking(batch._calibrated(risks, spare, missed, 0))]
        allowed = batch.steps[0][0].misses(len(checked)) if batch.steps else 0
        untied = GatedBatch(batch.run, None, questions, spare, None)._untied(risks)
        expected = [
            place
            for place in usable
            if place not in checked
            and sum(rows[one][1] and untied[one] < untied[place] for one in checked) <= allowed
        ]
        assert found == expected
        most = sum(own.most_misses(size, 1 - (confidence or 0.95)) for own, size in batch.steps)
        return len(checked), sum(rows[place][1] for place in found), most + batch.unchecked

    usable = [place for place, (risk, _) in enumerate(rows) if risk < 1]
    size, _, most = early(())
    misses = [early(sample)[1] for sample in combinations(usable, size)]
    assert np.mean(np.less_equal(misses, most)) >= (confidence or 0.95)
    if confidence:
        assert most <= spare
    else:
        assert Fraction(sum(misses), len(misses)) <= spare


@pytest.mark.parametrize("count", [2, 25, 250])
def test_held_out_is_what_a_fit_on_the_others_predicts(count):
    features = [Features.of(text, "any") for text in tickets(count)]
    targets = np.random.default_rng(0).random((count, 3))
    ridge, alike = Ridge(features, targets, 0.35), Inputs(features).likeness(Inputs(features))
    for place in {0, count // 2, count - 1}:
        others = np.arange(count) != place
        system = alike[others][:, others].astype(float) + 0.35 * np.eye(count - 1)
        expected = alike[place, others] @ np.linalg.solve(system, targets[others])
        without = Ridge(features[:place] + features[place + 1 :], targets[others], 0.35)
        assert ridge.held_out[place] == pytest.approx(expected, abs=2e-3)
        assert without([features[place]])[0] == pytest.approx(expected, abs=2e-3)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.floats(0, 1), st.booleans(), st.floats(0.1, 50)), min_size=1))
def test_a_risk_is_a_chance_that_never_rises_with_the_score(examples):
    risks = RiskCurve.of(*map(np.array, zip(*examples, strict=True)))(np.linspace(0, 1, 5))
    assert ((risks >= 0) & (risks <= 1)).all()
    assert (np.diff(risks) <= 0).all()


def lesson(text, output, application="a"):
    features = Features.of(text, "any")
    return Lesson.of_reply(features, application, output, confgen.Reply(output), 1)


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(3, 12), st.sampled_from([30, 4000]))
def test_an_output_is_kept_and_given_only_after_five_inputs_of_its_application(seed, inputs, most):
    rng, lessons, seen, kept = random.Random(seed), Lessons(), {}, set()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("confgen.online.learned.lessons.MOST_LESSONS", most)
        for number in range(70):
            text, output, application = (
                ticket(rng.randrange(inputs)),
                *map(rng.choice, ("xy", "ab")),
            )
            seen.setdefault((application, output), set()).add(text)
            text = rng.choice([text, text.upper(), f" {text}\n"])
            stored, gone = lessons.add(number, lesson(text, output, application))
            kept = kept - {*gone} | {number}
            assert not stored.reply or len(seen[application, output]) >= 5
            assert len(kept) == len(lessons) <= min(most, 3 * 2 * inputs)
    student, features = Student(*lessons.weighted()), [Features.of(t, "any") for t in tickets(12)]
    for application in ("a", "b", "c", None):
        for guess in student(application, features):
            assert len(seen[application, guess.reply.text]) >= 5 if guess.reply else guess.risk == 1


@pytest.mark.parametrize(
    "reply",
    [
        confgen.Reply("It i", ended="length"),
        confgen.Reply("No.", ended="refusal"),
        confgen.Reply("", tool_calls=[{"name": "add", "arguments": {}}], reasoning="Add."),
        confgen.Reply("", tool_calls=[{"name": "add", "arguments": {}, "extra_content": "signed"}]),
    ],
)
def test_a_reply_that_cannot_be_given_again_teaches_no_output(reply):
    assert Lesson.of_reply(Features.of("a", None), "a", "answer", reply, 1).reply is None


RULES = "Sort the ticket below into one of our queues.\nBe brief, and do not explain yourself."
TEMPLATES = {
    "bare": "{}",
    "a label": "Classify: {}",
    "another label": "Translate: {}",
    "after": "{}\nWhich of our queues is this for?",
    "another after": "{}\nAnswer in French.",
    "rules": RULES + "\n{}",
    "one more rule": RULES + "\nAnswer in French.\n{}",
    "one more after": RULES + "\n{}\nName the customer's mood instead.",
    "tags": "<ticket>{}</ticket>",
}


def read(templates, text, in_system=False, terms=""):
    system = [{"role": "system", "content": text}] * in_system
    return templates.read([*system, {"role": "user", "content": "Go" if system else text}], terms)


@pytest.mark.parametrize("in_system", [False, True])
@pytest.mark.parametrize("order", ["one by one", "backwards", "in turns"])
def test_each_template_is_an_application_and_only_its_input_is_read(order, in_system):
    templates, names, numbers = Templates(), [*TEMPLATES], iter(range(10**6))
    turns = names * 40 if order == "in turns" else [name for name in names for _ in range(40)]
    for name in turns[:: -1 if order == "backwards" else 1]:
        read(templates, TEMPLATES[name].format(ticket(next(numbers))), in_system)
    texts = [own.format("my card") for own in TEMPLATES.values()]
    found = [read(templates, text, in_system) for text in texts]
    assert len({own.application for own in found} - {None}) == len(TEMPLATES)
    assert {own.text for own in found} == {"my card"}
    for text, own in zip(texts, found, strict=True):
        restarted = Templates(templates.described([own.application]))
        assert read(restarted, text, in_system) == own


def test_sentences_that_many_users_write_make_no_applications():
    templates, rng = Templates(), random.Random(0)
    usual = [f"This is sentence {number}, which people often write." for number in range(40)]
    texts = (f"{RULES}\n{rng.choice(usual)} {text}. {rng.choice(usual)}" for text in tickets(600))
    found = [read(templates, text).application for text in texts]
    assert len({*found[200:]}) == 1
    assert found[-1]


def test_the_templates_memory_is_bounded(monkeypatch):
    monkeypatch.setattr("confgen.online.learned.templates._MOST_PIECES", 500)
    monkeypatch.setattr("confgen.online.learned.templates._MOST_TEXTS", 50)
    templates = Templates()
    for number in range(500):
        read(templates, f"{RULES}\n{ticket(number)}", terms=str(number % 100))
    assert sum(map(len, templates._kinds.values())) == templates._pieces <= 500
    assert len(templates._recurring) <= 50
