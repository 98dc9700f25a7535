"""Ordinary uses in which a printed sentence could be false, in simulations with known truth."""

import itertools
import json
import re

import numpy as np
import polars as pl
import pytest
from cases import achieved, fake_task, numbers, questions

import confgen
from confgen import Auto, First, Prefix, Samples, calibrate
from confgen.core.wording import paragraphs
from confgen.evaluation.study import Study
from confgen.evaluation.verdict import verdict
from confgen.formats.store import Store
from confgen.labels.queue import Queue
from confgen.tasks.claims import Claims
from confgen.tasks.clarify import Chat, Clarifier
from confgen.tasks.passages import Passages

ABSTAINING = First(exhausted="abstain")


def ragged(scores, labels, ends):
    return Samples(
        *([row[:end] for row, end in zip(rows, ends, strict=True)] for rows in (scores, labels))
    )


def policy_or_none(*arguments, **options):
    try:
        return calibrate(*arguments, **options)
    except confgen.Unreachable:
        return None


def verdict_on(evaluation):
    return verdict(Study(evaluation.comparison))


def table_of(scores, labels, **columns):
    n, steps = np.shape(scores)
    given = {"id": np.arange(n).repeat(steps), "step": np.tile(np.arange(steps), n)}
    given |= {"score": scores, "admissible": labels} | columns
    return pl.DataFrame({name: np.ravel(values) for name, values in given.items()})


@pytest.mark.parametrize("ceiling", [0.85, 0.97])
def test_all_policies_of_one_kind_get_one_wording_whose_level_holds(ceiling):
    rng, wordings, false, covered = np.random.default_rng(0), set(), 0, []
    for _ in range(1000):
        labels = np.c_[np.zeros(100), rng.random(100) < ceiling]
        if policy := policy_or_none(Samples(np.c_[rng.random(100), np.full(100, 2)], labels), 0.88):
            wordings.add(re.sub(r"\d[\d.]*", "#", policy.promise))
            level = float(
                re.match(r"With 95% confidence, .*? at least ([\d.]+)%", policy.promise)[1]
            )
            false += ceiling * policy.threshold < level / 100
            low, high = policy.cutoffs[0].ceiling_interval
            covered.append(low <= ceiling <= high)
    (wording,) = wordings
    assert "if the best possible success rate is well above #%" in wording
    assert false <= 60
    assert np.sum(np.logical_not(covered)) <= 50


@pytest.mark.parametrize("whole", [0.25, 0.94])
def test_short_recordings_do_not_flatter_an_abstaining_chatbot(whole):
    rng, true, trusted = np.random.default_rng(0), [], []
    for _ in range(150):
        (scores, labels), fresh = questions(rng, 300, 4, 1), questions(rng, 2000, 4, 1)
        data = ragged(
            scores, labels, rng.choice([1, 2, 3, 4], 300, p=[*[(1 - whole) / 3] * 3, whole])
        )
        for seen, options in ((true, {}), (trusted, {"trust_lengths": True})):
            policy = policy_or_none(data, 0.9, select=ABSTAINING, **options)
            seen.append(achieved(policy, *fresh).mean() if policy else 1)
    assert np.mean(true) >= 0.9
    assert np.mean(trusted) < 0.89 if whole < 0.5 else np.median(true) < 1


def test_a_noisy_log_of_retries_does_not_pass():
    rng = np.random.default_rng(0)
    scores, labels = questions(rng, 2000)
    ends = np.where(labels.any(axis=1), labels.argmax(axis=1) + 1, 6)
    data = ragged(scores, labels ^ (rng.random(labels.shape) < 0.01), ends)
    with pytest.raises(confgen.Unreachable, match="shorter than the budget of 6"):
        calibrate(data, 0.8, select="first")


def test_a_cut_sequence_is_a_wrong_answer_among_the_answered():
    """Those that were cut would have gone on to a confident, wrong answer."""
    scores, labels = (
        np.tile([[5, 0], [5, 0], [5, 0], [0, 9]], (200, 1)),
        np.tile([[1, 0]] * 3 + [[0, 0]], (200, 1)),
    )
    data = ragged(scores, labels, [2, 2, 2, 1] * 200)
    assert not policy_or_none(data, 0.9, select=ABSTAINING, among_answered=True)
    assert policy_or_none(data, 0.65, select=ABSTAINING, among_answered=True)
    assert (
        confgen.evaluate(data, 0.9, select=ABSTAINING, among_answered=True, splits=3)[
            "unreachable"
        ][0]
        == 1
    )


def test_trusted_lengths_impose_no_budget(tmp_path):
    """Only the last item is right, so a sequence that is cut at the budget fails."""
    rng, true = np.random.default_rng(0), []

    def simulate(n):
        ends = rng.integers(1, 60, n)
        return ends, Samples(
            [np.zeros(end) for end in ends], [np.arange(end) == end - 1 for end in ends]
        )

    for _ in range(60):
        policy, (ends, fresh) = calibrate(simulate(9)[1], 0.9, trust_lengths=True), simulate(50)
        fresh = fresh.take(ends >= policy.provenance.shortest)
        true += (policy.apply(fresh).used == fresh.lengths).tolist()
    assert all(true)
    policy.save(tmp_path / "p.json")
    assert confgen.load(tmp_path / "p.json").run((k, 0) for k in range(99)).used == 99


def test_a_chat_with_trusted_lengths_still_ends_at_its_tasks_budget(tmp_path):
    task = Clarifier(lambda _: "?", scorer=lambda *_: 0, judge="given", budget=2)
    talk = {"input": "Hi", "exchanges": [["?", "this"]], "labels": [0, 1]}
    confgen.collect(task, [talk] * 30, tmp_path / "run.db")
    chat = Chat(calibrate(confgen.read(tmp_path / "run.db"), 0.9, trust_lengths=True), task)
    assert chat.reply("this", chat.reply("Hi").state).kind == "answer"


def sampled_answers(rng, n, steps):
    chances = rng.dirichlet([0.4] * 6, n)
    answers = np.array([rng.choice(6, steps, p=row) for row in chances])
    same = answers[:, :, None] == answers[:, None, :]
    return table_of(
        np.log(np.take_along_axis(chances, answers, 1)),
        answers == 0,
        output=answers.astype(str),
        frequency=same.mean(axis=2),
        jittered=same.sum(axis=2) + rng.normal(0, 0.1, answers.shape),
        so_far=np.tril(same).sum(axis=2),
    )


@pytest.mark.parametrize(("n", "steps"), [(60, 5), (100, 40), (1000, 10)])
def test_a_score_that_looks_ahead_is_refused_and_even_a_perfect_one_that_does_not_passes(n, steps):
    for seed in range(20):
        table = sampled_answers(np.random.default_rng(seed), n, steps)
        for score in ("frequency", "jittered"):
            with pytest.raises(confgen.Error, match=f"'{score}' follows how often"):
                calibrate(confgen.read(table, score=score), 0.1)
        for score in ("score", "so_far"):
            assert (
                "no score looks at later"
                in calibrate(confgen.read(table, score=score), 0.1).promise
            )


def test_every_door_refuses_a_score_that_looks_ahead(tmp_path):
    table = sampled_answers(np.random.default_rng(0), 400, 10)
    (tmp_path / "shards").mkdir()
    table.write_parquet(tmp_path / "shards" / "0.parquet")
    for door in (
        lambda: confgen.evaluate(confgen.read(table), scores=["score", "frequency"]),
        lambda: calibrate(confgen.read(table), 0.3, select=Prefix(Auto(["frequency"]))),
        lambda: confgen.Shards(tmp_path / "shards", "frequency").calibrate(0.3),
    ):
        with pytest.raises(confgen.Error, match="follows how often"):
            door()
    assert calibrate(confgen.read(table, score="frequency"), 0.3, select="cover").n == 400
    assert calibrate(confgen.read(table.with_columns(looks_ahead=False), score="frequency"), 0.3)


def test_public_scores_that_look_ahead_are_told_from_the_others(public):
    with pytest.raises(confgen.Error, match="follows how often"):
        calibrate(confgen.read(public("triviaqa_llama13b"), score="frequency"), 0.7)
    for name, score in [
        ("bestof_math", "score"),
        ("cascade_mmlu", "logprob"),
        ("vote_gsm8k_4omini", "tokens"),
    ]:
        assert calibrate(confgen.read(public(name), score=score), 0.5).n


def test_an_export_keeps_that_its_scores_look_ahead(fake, tmp_path):
    task = fake_task(fake, scorer={"name": "agreement", "looks_ahead": True}, budget=2)
    confgen.collect(task, numbers(9), tmp_path / "run.db")
    confgen.export(tmp_path / "run.db", tmp_path / "run.csv")
    with pytest.raises(confgen.Error, match="look at later items"):
        calibrate(confgen.read(tmp_path / "run.csv"), 0.1)


def test_people_overrule_a_lenient_judge_unless_it_is_kept(tmp_path, cli):
    replies, db = itertools.count(), tmp_path / "run.db"
    task = confgen.Task(
        lambda _: str(next(replies)), budget=1, scorer="agreement", judge=lambda *_: 1
    )
    confgen.collect(task, [f"q{k}" for k in range(400)], db)
    with Store(db) as store:
        queue = Queue(store, confgen.read(db))
        for item in range(100):
            queue.vote("rater", item, float(item < 40))
    assert "--keep-judged" in cli("calibrate", db, "--gamma", 0.6, status=2).stderr
    data = confgen.read(db)
    assert (np.isnan(data.labels).sum(), data.columns.numbers("judge_label").sum()) == (300, 400)
    cli("label", db, "--keep-judged", "--export", "open.csv")
    cli("label", db, "--export", "open.csv")
    promise = calibrate(confgen.read(db), 0.6).promise
    assert "people (rater) for 100 items, and for 300 more by the function" in promise
    assert "the promise rests on that judge" in promise
    assert "300 items" in cli("label", db, "--no-keep-judged", "--export", "open.csv").stdout


@pytest.mark.parametrize("column", [None, "input", "reference"])
def test_two_files_that_reuse_ids_do_not_merge(column):
    rng = np.random.default_rng(0)
    files = [table_of(*questions(rng, 50)).drop("step") for _ in range(2)]
    if column:
        files = [
            one.with_columns(pl.format(f"{k}: {{}}?", "id").alias(column))
            for k, one in enumerate(files)
        ]
    with pytest.raises(confgen.Error, match="give each its own id"):
        confgen.read(pl.concat(files))
    assert confgen.read(files[0].sample(fraction=1, shuffle=True, seed=0)).budget == 6


def test_a_growing_conversation_is_one_example_and_two_spellings_of_an_id_are_not():
    assert len(confgen.read({"id": [1, 1], "score": [0, 0], "input": ["Hi", "Hi\nWhich?"]})) == 1
    with pytest.raises(confgen.Error, match="3 and '3' both occur"):
        confgen.read([{"id": 3, "score": 0}, {"id": "3", "score": 0}])


def test_repeated_inputs_are_counted(tmp_path):
    table = table_of(
        *questions(np.random.default_rng(0), 200), input=(np.arange(1200) // 60).astype(str)
    )
    policy = calibrate(confgen.read(table), 0.7)
    assert re.search("200 examples have only 20 distinct inputs.*--cluster input", policy.promise)
    (tmp_path / "shards").mkdir()
    table.write_parquet(tmp_path / "shards" / "0.parquet")
    assert confgen.Shards(tmp_path / "shards").calibrate(0.7) == policy
    clustered = calibrate(confgen.read(table), 0.7, cluster="input").promise
    assert "distinct" not in clustered
    assert "Each cluster counts equally" in clustered


def test_sentences_say_what_counts_as_a_success(tmp_path):
    data = Samples(*questions(np.random.default_rng(0), 500))
    policy = calibrate(data, 0.9, select="filter", require="all")
    shown = (policy.apply(data).sizes > 0).mean()
    assert f"returned something for {shown:.1%}" in paragraphs(policy.promise)[0]
    assert "An empty output counts as a success" in policy.promise
    assert (
        "nothing to recall counts" in calibrate(data, 0.9, select="cover", require="recall").promise
    )
    task = confgen.Task(
        lambda m: str(1 // int(m[0]["content"])), scorer="agreement", judge=lambda *_: 1
    )
    with pytest.raises(confgen.CallFailed):
        confgen.collect(task, list("0123"), tmp_path / "run.db")
    confgen.collect(task, list("123"), tmp_path / "run.db", withdraw=True)
    assert (
        "1 unfinished question was withdrawn"
        in calibrate(confgen.read(tmp_path / "run.db"), 0.5).promise
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"confidence": 0.9},
        {"group": "side"},
        {"cluster": "pair"},
        {"weight": "ratio"},
        {"select": ABSTAINING},
        {"select": ABSTAINING, "among_answered": True, "max_abstain": 0.9},
        {"select": "filter", "require": "precision"},
        {"select": "vote"},
        {"select": "vote", "require": "no-worse"},
        {"require": "sum"},
    ],
    ids=str,
)
def test_a_promise_opens_with_two_plain_sentences(options):
    rng = np.random.default_rng(0)
    data = Samples(
        *questions(rng, 600),
        answers=rng.choice(["a", "b"], (600, 6)).tolist(),
        columns={"side": ["l", "r"] * 300, "pair": np.arange(600) // 2, "ratio": np.ones(600)},
    )
    promise = calibrate(data, 0.6, **options).promise
    opening, conditions = paragraphs(promise)
    assert len(re.findall(r"\.(?: |$)", opening)) == 2
    assert conditions.startswith("The promise holds only if")
    assert not re.search("ceiling|level|process|admissib|abst|[γλ]", promise)


def test_a_shortfall_in_ratings_is_printed_as_what_it_is_and_holds():
    rng, false = np.random.default_rng(0), 0

    def rated(n):
        answers = rng.integers(0, 3, (n, 5))
        labels = np.take_along_axis(rng.random((n, 3)), answers, 1)
        return Samples(rng.random((n, 5)), labels, answers=answers.astype(str).tolist())

    fresh = rated(5000)
    scores, labels = fresh.scores.reshape(-1, 5), fresh.labels.reshape(-1, 5)
    full = labels[np.arange(5000), scores.argmax(axis=1)]
    for _ in range(100):
        policy = calibrate(rated(200), 0.95, select="first", require="no-worse")
        most = float(re.search(r"is rated at most ([\d.]+) below the highest", policy.promise)[1])
        false += np.maximum(full - fresh.labels[policy.apply(fresh).picked], 0).mean() > most
    assert false <= 5


def test_a_policy_that_hardly_answers_says_so_first():
    data = Samples([[1]] * 4 + [[0]] * 1996, [[1]] * 4 + [[0]] * 1996)
    opening, _ = paragraphs(calibrate(data, 0.9, select=ABSTAINING).promise)
    assert "answered 0.2%, and gave no answer to 99.8%" in opening
    found = verdict_on(confgen.evaluate(data, 0.9, select=ABSTAINING, splits=5))
    assert not found.holds
    assert found.headline.startswith("Only 0.")


def drifting(rng, n, fall):
    labels = rng.random((n, 6)) < np.linspace(0.5, 0.5 - fall, n)[:, None]
    days = np.datetime64("2026-01-01") + np.arange(n).repeat(6)
    table = table_of(
        rng.random((n, 6)), labels, day=days.astype(str), group=(np.arange(n) % 3).repeat(6)
    )
    return table.sample(fraction=1, shuffle=True, seed=0)


def test_only_a_split_in_time_order_speaks_of_later_traffic(tmp_path, cli):
    drifting(np.random.default_rng(0), 900, 0.4).write_csv(tmp_path / "drift.csv")
    options = ["evaluate", "drift.csv", "--gamma", 0.7, "--splits", 20]
    assert not re.search(r"\bmet\b|falls short", cli(*options).stdout)
    ordered = cli(*options, "--order-by", "day", "--report", "r.html").stdout
    assert "On later examples, the rule falls short" in ordered
    assert "In time order" in (tmp_path / "r.html").read_text("utf-8")
    (own, *_) = json.loads(cli(*options, "--order-by", "day", "--json").stdout)["in_order"]
    table = pl.read_csv(tmp_path / "drift.csv").sort("id", "step")
    policy, later = calibrate(confgen.read(table[:3600]), 0.7), table[3600:]
    right = (
        later.filter(policy.apply(confgen.read(later)).picked)
        .group_by("id")
        .agg(pl.max("admissible"))
    )
    assert own["admissibility"] == pytest.approx(right["admissible"].mean())


def test_steady_traffic_and_identical_groups_are_rarely_called_short():
    rng = np.random.default_rng(0)
    found = [
        verdict_on(
            confgen.evaluate(confgen.read(drifting(rng, 300, 0)), 0.7, splits=20, order_by="day")
        )
        for _ in range(100)
    ]
    assert sum("groups fell short" in " ".join(one.findings) for one in found) <= 5
    assert sum("later examples" in one.headline for one in found) <= 5
    scores, labels = questions(rng, 600)
    labels[::3, :3] = False
    data = Samples(scores, labels, columns={"group": ["hard", "b", "c"] * 200})
    assert "1 of the 3 groups fell short" in " ".join(
        verdict_on(confgen.evaluate(data, 0.75, splits=5)).findings
    )


@pytest.mark.parametrize("n", [150, 250])
def test_auto_is_judged_as_the_whole_file_would_use_it_and_is_cheap_on_few_examples(n):
    rng = np.random.default_rng(0)
    labels = rng.random((n, 8)) < 0.4
    data = Samples(rng.normal(size=labels.shape) - 5.0 * labels * (1 if n > 200 else -1), labels)
    made = calibrate(data, 0.85, select=Prefix("auto")).apply(data).used.mean()
    table = confgen.evaluate(data, 0.85, select=Prefix("auto"), splits=30).table
    assert table["calls"][0] == pytest.approx(made, rel=0.12)
    assert made < 0.75 * table.filter(rule="random mix of k")["calls"][0]


@pytest.mark.parametrize("score", [0.0, 1.0, -1e-3])
def test_on_few_examples_auto_breaks_ties_and_meets_gamma_exactly(score):
    rng, true = np.random.default_rng(0), []
    for seed in range(200):
        data = Samples(np.full((99, 4), score), rng.random((99, 4)) < 0.5)
        policy = calibrate(data, 0.65, select=Prefix("auto"), seed=seed)
        true.append(1 - np.mean(0.5 ** policy.apply(np.full((1000, 4), score)).used))
    assert np.mean(true) == pytest.approx(0.65, abs=0.01)


def test_picked_follows_the_rows_of_a_shuffled_frame():
    table = table_of(*questions(np.random.default_rng(0), 300))
    policy, shuffled = (
        calibrate(confgen.read(table), 0.8),
        table.sample(fraction=1, shuffle=True, seed=0),
    )
    one, other = (
        rows.filter(policy.apply(confgen.read(rows)).picked) for rows in (table, shuffled)
    )
    assert one.equals(other.sort("id", "step"))
    for frame in (table, table.to_pandas(), table.to_arrow()):
        assert len(policy.apply(frame)) == len(one)


def test_the_advice_fits_the_rule():
    scores, labels = questions(np.random.default_rng(0), 400)
    with pytest.raises(confgen.Unreachable, match="--require all"):
        calibrate(Samples(scores, labels), 0.8, select="filter")
    with pytest.raises(confgen.Unreachable, match="cut the longer ones down") as caught:
        calibrate(ragged(scores, labels, [6] + [3] * 399), 0.9, select=ABSTAINING)
    assert "abstain" not in str(caught.value)


def test_later_abstentions_do_not_pass_unsaid():
    later = np.arange(900)[:, None] >= 600
    labels = (np.arange(900)[:, None] % 8 > 0) & ~later
    data = confgen.read(table_of(labels, labels, day=np.arange(900)))
    result = confgen.evaluate(data, 0.95, select=ABSTAINING, splits=5, order_by="day")
    assert verdict_on(result).headline == "On later examples, only 0.0% get an answer."


def test_an_audit_replays_the_policys_own_score_and_process(fake, tmp_path):
    scores, labels = questions(np.random.default_rng(0), 2000, signal=3)
    table = table_of(-scores, labels, verifier=scores)
    policy = calibrate(confgen.read(table, score="verifier"), 0.8, select="first")
    assert not confgen.audit(policy, confgen.read(table)).alarm
    for name in ("one", "other"):
        confgen.collect(fake_task(fake, {"name": name}), numbers(30), tmp_path / f"{name}.db")
    policy = calibrate(confgen.read(tmp_path / "one.db"), 0.5)
    with pytest.raises(confgen.Error, match="another model"):
        confgen.audit(policy, confgen.read(tmp_path / "other.db"))


def test_a_partial_rule_keeps_the_rest(fake, tmp_path, cli):
    assert Claims(str, rule={"require": "precision:0.8"}).rule["select"] == "filter"
    assert Passages(rule={"require": "recall:0.5"}).rule["select"] == "cover"
    assert Clarifier(str, rule={"exhausted": "abstain"}).rule["select"] == "first"
    rule = {"select": "first", "exhausted": "abstain", "accumulate": "mean"}
    confgen.collect(fake_task(fake, rule=rule), numbers(60), tmp_path / "run.db")
    for name, expected in (("first", First("mean", "abstain")), ("prefix", Prefix())):
        cli("calibrate", "run.db", "--gamma", 0.7, "--select", name, "-o", "p.json")
        in_python = calibrate(confgen.read(tmp_path / "run.db"), 0.7, select=name)
        assert confgen.load(tmp_path / "p.json").selector == in_python.selector == expected


@pytest.mark.parametrize("option", ["group", "weight"])
def test_a_plain_policy_takes_no_group_or_weight(option):
    data = Samples(*questions(np.random.default_rng(0), 50))
    with pytest.raises(confgen.Error, match=f"without {option}s"):
        calibrate(data, 0.5).apply(data, **{option: np.ones(50)})


def test_one_key_for_all_examples_is_refused():
    data = Samples(*questions(np.random.default_rng(0), 50))
    with pytest.raises(confgen.Error, match="keys are repeated"):
        calibrate(data, 0.7, select=Prefix("mix")).apply(data, keys=[0] * 50)


def test_a_cost_is_minimised_by_first_too():
    rng = np.random.default_rng(0)
    scores, labels = questions(rng, 2000, items=8)
    data = Samples(
        scores, labels, columns={"tokens": np.exp(rng.normal(4, 1.2, (2000, 1))) + 0 * scores}
    )
    rules = {"calls": First("auto"), "tokens": First(Auto(cost="tokens"))}
    table = confgen.evaluate(data, 0.7, select=rules, cost="tokens", splits=10).table
    assert table["cost"][1] < 0.9 * table["cost"][0]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"prompt": "{input} ({Reference})"}, "only a judge may see"),
        ({"prompt": {"system": "{reference}"}}, "only a judge may see"),
        ({"scorer": {"name": "self-assessment", "prompt": "Is it {reference}?"}}, "only a judge"),
        ({"prompt": "Answer the question."}, "none of the input"),
        ({"prompt": "{{input}}"}, "none of the input"),
        ({"judge": {"name": "model", "prompt": "Is {reference} right?"}}, "no {output}"),
    ],
)
def test_a_prompt_that_cannot_be_productions_is_refused(sections, message):
    with pytest.raises(confgen.Error, match=message):
        confgen.Task(str, **sections)


def test_a_batchs_mean_tokens_never_pass_for_an_items_own(fake, tmp_path):
    db, select = tmp_path / "run.db", Prefix(Auto(["tokens"]))
    for batch, judge in ((5, "match"), (1, "f1")):
        confgen.collect(
            fake_task(fake, {"batch": batch}, scorer="agreement", judge=judge), numbers(20), db
        )
        assert calibrate(confgen.read(db), 0.5).n == 20
        with pytest.raises(confgen.Error, match="batch = 1"):
            calibrate(confgen.read(db), 0.5, select=select)
