"""`evaluate` against calibrating and applying by hand, and the report in a browser."""

import numpy as np
import pytest
from cases import questions
from polars.testing import assert_frame_equal

import confgen
from confgen import First, Samples
from confgen.evaluation.trials import Trial

SCORES, LABELS = questions(np.random.default_rng(0), 450)
COLUMNS = {
    "kind": ["a", "b", "b"] * 150,
    "user": np.arange(450) // 3,
    "w": [1, 2, 5] * 150,
    "noise": SCORES[::-1],
}
DATA = Samples(SCORES.round(1), LABELS, outputs=SCORES.round(), columns=COLUMNS)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"select": confgen.Prefix("sum", distinct=True), "confidence": 0.9},
        {"select": First(exhausted="abstain"), "monotone": "average"},
        {"select": First(), "monotone": "assume"},
        {"group": "kind"},
        {"cluster": "user"},
        {"weight": "w"},
    ],
)
def test_it_equals_calibrating_and_applying_on_each_split(options):
    gammas = [0.6, 0.85, 0.92]
    result = confgen.evaluate(DATA, gammas, splits=6, **options)
    plan = result.comparison.plan
    for gamma, row in zip(gammas, result.table.iter_rows(named=True), strict=False):
        seen = []
        for number in range(6):
            tested = plan.split(number)[0]
            try:
                picks = confgen.calibrate(DATA.take(~tested), gamma, **options).apply(
                    DATA.take(tested)
                )
            except confgen.Unreachable:
                continue
            right = (picks.picked.reshape(-1, 6) & LABELS[tested]).any(axis=1) | picks.abstained
            weights = np.array(COLUMNS["w"])[tested] if "weight" in options else None
            seen.append(np.average([right, picks.used, picks.sizes, picks.sizes == 0], 1, weights))
        assert row["unreachable"] == pytest.approx(1 - len(seen) / 6)
        found = [row[name] for name in ("admissibility", "calls", "size", "abstention")]
        assert found == (pytest.approx(np.mean(seen, axis=0).tolist()) if seen else [None] * 4)


def test_the_default_sweep_spans_the_reachable_range_with_baselines():
    result = confgen.evaluate(DATA, scores=["noise"], splits=20)
    gammas = result["gamma"].unique()
    assert 6 <= len(gammas) <= 15
    assert LABELS[:, 0].mean() < gammas.min() < 0.6
    assert 0.85 < gammas.max() < LABELS.any(axis=1).mean()
    assert result["rule"].unique(maintain_order=True).to_list()[1:] == [
        "fixed k",
        "random mix of k",
    ]
    assert result._repr_html_().count("<tr>") == len(result) + 1


def test_baselines_return_the_same_kind_of_thing():
    best_of = confgen.evaluate(DATA, 0.6, select="first", splits=5).table.filter(rule="fixed k")
    assert best_of["size"][0] == 1 < best_of["calls"][0]
    leading = confgen.evaluate(DATA, 0.25, select="filter", require="all", splits=5).table
    assert 1 <= leading.filter(rule="fixed k")["size"][0] < leading["size"][0]


def test_split_by_keeps_related_examples_together():
    plan = confgen.evaluate(DATA, 0.6, split_by="user", splits=2).comparison.plan
    tested = plan.split(0)[0].reshape(-1, 3)
    assert (tested.all(axis=1) == tested.any(axis=1)).all()
    assert tested.sum() == 150


def test_among_answered_is_measured_among_the_answers():
    options = {"select": First(exhausted="abstain"), "among_answered": True}
    rows = confgen.evaluate(DATA, [0.7, 0.85], splits=40, **options).table[:2]
    assert (rows["admissibility"] > rows["gamma"]).all()
    assert rows["abstention"][0] < rows["abstention"][1]


def test_missing_labels_are_refused():
    with pytest.raises(confgen.Error, match="Some are missing"):
        confgen.evaluate(Samples(SCORES, np.where(SCORES > 3, np.nan, LABELS)))


@pytest.mark.parametrize(
    ("name", "score", "gammas", "options"),
    [
        ("triviaqa_llama13b", "count_so_far", [0.6, 0.7, 0.75], {}),
        ("nq_gpt35", "logprob", [0.5, 0.55, 0.58], {}),
        (
            "claims_gpt4",
            "frequency",
            [0.7, 0.75],
            {"select": "filter", "require": "all", "group": "group"},
        ),
        ("summ_csds", "gemini25_flash", [0.8, 0.9], {"select": "cover", "require": "recall"}),
    ],
)
def test_the_promise_holds_on_real_data(public, name, score, gammas, options):
    result = confgen.evaluate(confgen.read(public(name), score=score), gammas, **options)
    rows = result.comparison.rows.filter(rule=result["rule"][0])
    assert (rows["admissibility"] >= rows["gamma"] - 2 * rows["error"]).all()


@pytest.mark.parametrize(
    "name",
    ["admissibility", "calls", "size", "abstention", "groups", "curve", "scores", "examples"],
)
def test_plots_come_singly(name):
    (axes,) = confgen.evaluate(DATA, splits=5, report_by="kind").plot(name).axes
    assert axes.lines or axes.patches
    assert axes.get_xlabel()
    assert axes.get_ylabel()


MARKUP = "</td></svg><script>document.title='run'</script><img src=x.png> $a^{ 世界"


def test_the_report_is_self_contained_and_shows_markup_as_text(browser, tmp_path):
    columns = {"group": [MARKUP, "<b>"] * 225, "input": [MARKUP] * 450}
    data = Samples(SCORES, LABELS, outputs=[[MARKUP] * 6] * 450, columns=columns)
    result = confgen.evaluate(data, 0.8, select={MARKUP: First(exhausted="abstain")}, splits=10)
    result.report(tmp_path / "report.html")
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert requests == [page.url]
    assert page.locator("script, img, b").count() == 0
    assert page.locator("td.text").first.inner_text() == MARKUP
    assert "is within reach" in page.locator(".verdict").inner_text()
    assert page.locator("figure > svg").count() == 7
    assert "A stricter threshold can do worse" in page.locator("h2").all_inner_texts()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize(
    ("above_ceiling", "words"),
    [(0.03, "is out of reach"), (-0.005, "of the 30 splits yielded no policy")],
)
def test_the_report_never_hides_an_unreachable_target(tmp_path, above_ceiling, words):
    gamma = round(LABELS.any(axis=1).mean() + above_ceiling, 3)
    confgen.evaluate(DATA, gamma, splits=30).report(tmp_path / "r.html")
    assert words in (tmp_path / "r.html").read_text("utf-8")


def test_the_report_says_when_a_rule_falls_short(tmp_path):
    """With labels that have nothing to do with the scores, `assume` stops at a lucky bump."""
    rng = np.random.default_rng(0)
    labels = rng.permuted(np.tile(np.arange(150)[:, None] < 117, 30), axis=0)
    data = Samples(np.arange(30) + rng.normal(0, 0.1, labels.shape), labels)
    result = confgen.evaluate(data, 0.8, select=First(exhausted="abstain"), monotone="assume")
    result.report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert 'class="verdict fails"' in page
    assert "The rule falls short of the target of 0.8, at 0.7" in page


def test_splits_that_share_a_fit_never_test_on_it_and_keep_the_promise(monkeypatch):
    monkeypatch.setattr("confgen.evaluation.trials.LARGE", 100)
    data = confgen.Samples(*questions(np.random.default_rng(0), 900))
    result = confgen.evaluate(data, 0.8, splits=60, select=confgen.Prefix("auto"))
    assert result["admissibility"][0] == pytest.approx(0.8, abs=0.012)
    splits = list(result.comparison.main.splits())
    assert len({id(split.fit) for _, split in splits}) == 4
    assert len({tested.tobytes() for tested, _ in splits}) == 60
    for tested, split in splits:
        assert (tested.sum(), (tested & (split.among | split.fit.aside)).sum()) == (300, 0)


def test_the_cost_is_drawn_as_the_tables_give_it(tmp_path):
    scores = np.random.default_rng(0).random((60, 3))
    data = confgen.Samples(scores, scores > 0.2, columns={"cost": np.full((60, 3), 1e-8)})
    result = confgen.evaluate(data, splits=5)
    (axes,) = (figure := result.plot("cost")).axes
    figure.draw_without_rendering()
    assert axes.get_ylabel() == "cost per 1,000 examples"
    assert np.nanmin(axes.lines[0].get_ydata()) >= 0.99e-5
    assert not axes.yaxis.get_offset_text().get_text()
    result.report(tmp_path / "r.html")
    assert "scored by" not in (tmp_path / "r.html").read_text("utf-8")


def test_a_report_runs_no_split_twice_and_changes_no_result(tmp_path, monkeypatch):
    samples = confgen.Samples(*questions(np.random.default_rng(0), 200))
    plain, runs, run = confgen.evaluate(samples, 0.8, splits=5), [], Trial.run_on_share

    def counted(trial, guarantees, kept):
        runs.append((trial.rule, kept))
        return run(trial, guarantees, kept)

    monkeypatch.setattr(Trial, "run_on_share", counted)
    result = confgen.evaluate(samples, 0.8, splits=5, for_report=True)
    result.report(tmp_path / "r.html")
    assert len(runs) == len(set(runs))
    assert_frame_equal(result.table, plain.table)
