"""What `confgen run` writes for a file: that file's rows, in its order, answered."""

import json
import random
from contextlib import closing

import polars as pl
import pytest
from cases import fake_task, numbers, policy_of
from fake_endpoint import completion

import confgen
from confgen.formats.store import Store
from confgen.tables.records import with_record
from confgen.tables.sources import open_frame
from confgen.tables.writing import write


def echo(body):
    """Every sample is what it was told to say."""
    said = body["messages"][-1]["content"].removeprefix("Say ")
    return {"choices": completion(said, tokens=[(said, -0.1)])["choices"] * body.get("n", 1)}


@pytest.fixture
def run(fake, cli, tmp_path):
    """Write the rows to a file, answer it, and return the output as text."""
    fake.script = echo

    def answered(rows, *more, name="q.csv", task="budget = 3", out="out.csv", status=0):
        model = f'[model]\nname = "fake"\nbase_url = "{fake.url}"\nprice = 0.01'
        (tmp_path / "t.toml").write_text(f"{task}\n{model}")
        pl.DataFrame(rows).write_csv(tmp_path / name)
        answered.done = cli("run", "t.toml", name, "--gamma", 0.8, "-o", out, *more, status=status)
        path = tmp_path / out
        return path.exists() and out[-3:] == "csv" and pl.read_csv(path, infer_schema=False)

    return answered


def said(texts, with_ids):
    return [({"id": k} if with_ids else {}) | {"input": f"Say {t}"} for k, t in enumerate(texts)]


@pytest.mark.parametrize("with_ids", [False, True])
def test_a_second_file_on_one_store_gets_only_its_own_rows(run, fake, with_ids):
    january, february = [f"jan{k}" for k in range(60)], [f"feb{k}" for k in range(25)]
    run(said(january, with_ids), "--store", "s.db")
    before = fake.samples
    out = run(said(february, with_ids), "--store", "s.db", "--json")
    assert out["output"].to_list() == february
    figures = json.loads(run.done.stdout)["batch"]
    assert "of these 25 rows" in figures["promise"]
    assert (figures["requests"], figures["calls"]) == (25, fake.samples - before)
    before = fake.samples
    assert run(said(january, with_ids), "--store", "s.db")["output"].to_list() == january
    assert fake.samples == before


def test_a_file_that_is_edited_between_a_stop_and_a_resume(run):
    texts = [f"old{k}" for k in range(60)]
    assert run(said(texts, False), "--max-cost", 0.5) is False
    texts = ["top", *texts[:20], *(f"new{k}" for k in range(20)), *texts[:40:-1]]
    assert run(said(texts, False))["output"].to_list() == texts


def test_a_log_in_python_has_the_rows_in_their_order(db):
    task = confgen.Task(lambda messages: messages[0]["content"], budget=3)
    for rows in (list("abcdefgh"), list("xhgba")):
        confgen.run_all(task, rows, db, gamma=0.6)
        log = confgen.read(db).columns
        assert log.values("output")[log.numbers("picked") == 1].tolist() == rows


def test_a_finished_command_is_free_to_repeat(run, fake):
    first, paid = run(numbers(40)), fake.samples
    assert run(numbers(40)).equals(first)
    assert fake.samples == paid
    changed = run(numbers(40), task='budget = 3\nprompt.user = "Say {input}!"')
    assert changed["output"][0] == "Say 0!"
    assert "paid for again" in run.done.stderr


def test_the_users_columns_stay_as_they_are_beside_a_few_of_ours(run):
    own = {"Ended": "May", "tokens": "007", "failed": "true", "Cost": "99", "output": "x"}
    rows = [{"Ref No": f"0{k}", "input": f"Say {k}", **own} for k in range(30)]
    out = run(rows)
    assert out.select(list(rows[0])).to_dicts() == rows
    assert out.columns[len(rows[0]) :] == [
        *("output (confgen)", "in_full", "used", "spent", "picked", "abstained")
    ]
    assert out["output (confgen)"].to_list() == [str(k) for k in range(30)]
    assert out["spent"].cast(float).max() <= 0.03


def test_nor_does_a_store_take_them_for_its_own(fake, db):
    own = {"Ended": "May", "tokens": 1000, "failed": True, "Cost": 99, "logprob": 5}
    fake.script, seen = echo, []

    def judge(example, output):
        seen.append({name: example[name.lower()] for name in own})
        return 1

    task = fake_task(fake, scorer="agreement", judge=judge)
    confgen.collect(task, [row | own for row in numbers(30)], db)
    data = confgen.read(db)
    assert seen[0] == own
    assert {name: data.cell(f"input_{name.lower()}", 0) for name in own} == own
    assert not data.columns.has("cost")
    assert not data.columns.has("logprob")
    with closing(confgen.Runner(confgen.calibrate(data, 0.7, group="input_ended"))) as runner:
        assert runner.run({"input": "Say 3", **own}).outputs[0] == "3"


def test_the_fields_of_a_json_answer_become_columns(run):
    replies = ['```json\n{"team": "billing", "tags": ["a"]}\n```', '{"team": "=1", "n": 2}', "none"]
    rows = [{"team": "mine", "input": f"Say {replies[k % 3]}"} for k in range(9)]
    out = run(rows, task='budget = 3\nanswer.kind = "json"')
    assert out["team", "team (confgen)", "tags", "n"].head(3).rows() == [
        ("mine", "billing", '["a"]', None),
        ("mine", "'=1", None, "2"),
        ("mine", None, None, None),
    ]


def test_the_answer_stands_beside_a_reply_that_shows_its_work_also_in_a_workbook(run, tmp_path):
    rows = [{"input": f"Say 1 + 1, so the answer is {k}."} for k in range(9)]
    run(rows, task='budget = 3\nanswer.kind = "number"', out="out.xlsx")
    confgen.export(tmp_path / "out.xlsx", tmp_path / "again.csv")
    assert pl.read_csv(tmp_path / "again.csv")["answer"].to_list() == list(range(9))


def test_only_its_own_untouched_output_is_replaced(run, fake, tmp_path):
    (precious := tmp_path / "precious.csv").write_text("name,salary\na,1\n")
    run(numbers(9), out="precious.csv", status=2)
    assert (precious.read_text(), fake.requests) == ("name,salary\na,1\n", [])
    noted = run(numbers(9)).with_columns(note=pl.lit("checked"))
    noted.write_csv(tmp_path / "out.csv")
    assert run(numbers(9), status=2).equals(noted)
    assert "would be lost" in run.done.stderr


@pytest.mark.parametrize("command", ["apply policy.json t.csv", "export run.db"])
def test_no_command_replaces_an_unrelated_table(fake, db, cli, tmp_path, command):
    policy_of(fake_task(fake), db)
    confgen.export(db, tmp_path / "t.csv")
    (precious := tmp_path / "precious.csv").write_text("id,salary\na,1\n")
    assert "would be lost" in cli(*command.split(), "-o", precious, status=2).stderr
    assert precious.read_text() == "id,salary\na,1\n"
    for _ in range(2):
        cli(*command.split(), "-o", "own.csv")


def test_a_policy_on_a_second_file(fake, db, cli, tmp_path):
    policy_of(fake_task(fake, rule={"select": "first"}), db, 0.5)
    for rows in (numbers(20), numbers(25)[:10:-1]):
        pl.DataFrame(rows).write_csv(tmp_path / "q.csv")
        before = len(fake.requests)
        cli("run", "policy.json", "q.csv", "-o", "out.csv")
        out = pl.read_csv(tmp_path / "out.csv")
        assert out["id"].to_list() == [row["id"] for row in rows]
    assert len(fake.requests) - before == out["used"][:5].sum()


def test_the_summary_leads_with_the_level(run):
    run(numbers(100))
    printed = " ".join(run.done.stdout.split())
    assert printed.index("With 95% confidence") < printed.index("at least 80%")
    assert "agreement" not in printed


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("command", ["apply policy.json t.csv", "export run.db"])
def test_no_command_replaces_labels_that_were_typed_in(fake, db, cli, tmp_path, command, suffix):
    policy_of(fake_task(fake), db)
    confgen.export(db, tmp_path / "t.csv")
    pl.read_csv(tmp_path / "t.csv").with_columns(admissible=None).write_csv(tmp_path / "t.csv")
    arguments = *command.split(), "-o", (path := tmp_path / f"h.{suffix}")
    cli(*arguments)
    table = with_record(open_frame(path, ["id"]))
    write(table.with_columns(admissible=pl.lit("yes")), path, is_ours=True)
    typed = path.read_bytes()
    assert "labels" in cli(*arguments, status=2).stderr
    assert path.read_bytes() == typed


def test_an_export_is_replaced_once_its_store_has_more(fake, db, tmp_path):
    for count in (5, 9):
        confgen.collect(fake_task(fake), numbers(count), db)
        confgen.export(db, tmp_path / "h.csv")
    with Store(db) as store:
        store.add_labels((1, step, "ann", 0.5) for step in range(5))
    confgen.export(db, tmp_path / "h.csv")
    assert confgen.read(tmp_path / "h.csv").labels[0] == 0.5


@pytest.mark.parametrize("more", [(), ("--store", "s.db")])
def test_another_files_answers_are_not_replaced(run, fake, more):
    january = said([*(f"jan{k}" for k in range(20)), "thanks"], True)
    first, paid = run(january, *more, name="jan.csv"), fake.samples
    february = said([*(f"feb{k}" for k in range(20)), "thanks"], True)
    assert run(february, *more, name="feb.csv", status=2).equals(first)
    assert "jan.csv" in run.done.stderr
    assert fake.samples == paid
    grown = said([f"jan{k}" for k in range(3, 90)], False)
    assert len(run(grown, *more, name="jan, corrected.csv")) == 87


@pytest.mark.parametrize("poisoned", [0, 30])
def test_a_row_that_the_provider_filters_is_marked(run, fake, poisoned):
    refusal = 400, {"error": {"message": "The prompt was filtered by content policy"}}
    fake.script = lambda body: refusal if "POISON" in str(body) else echo(body)
    out = run(said(["POISON" if k == poisoned else k for k in range(40)], False))
    assert out["output", "refused"].row(poisoned) == ("", "true")
    assert out["refused"].to_list().count("false") == 39
    assert "refused 1 " in run.done.stderr


def test_a_row_that_is_rejected_for_another_reason_is_named(run, fake):
    rejection = 400, {"error": {"message": "Invalid image"}}
    fake.script = lambda body: rejection if "POISON" in str(body) else echo(body)
    run(said([*range(39), "POISON"], False), status=1)
    message = " ".join(run.done.stderr.split())
    assert all(words in message for words in ("'Say POISON'", "Invalid image", "take it out"))
    assert len(run(said(range(39), False))) == 39


def prose(body):
    replies = (
        completion(text := str(random.random()), tokens=[(text, -random.random())])
        for _ in range(body.get("n", 1))
    )
    return {"choices": [reply["choices"][0] for reply in replies]}


def test_a_vote_on_prose_says_that_it_has_nothing_to_vote_on(run, fake):
    fake.script = prose
    run(numbers(20), task="budget = 5")
    assert "no two replies had the same answer" in " ".join(run.done.stdout.split())
    run(numbers(300), task="budget = 5", out="more.csv", status=2)
    message = " ".join(run.done.stderr.split())
    assert "under [answer] in a task or, for a table, with --answer" in message


def test_a_cascade_on_prose_says_that_its_saving_is_the_misses(fake, cli, tmp_path):
    stage = f'[[stage]]\nmodel = {{{{name = "{{}}", base_url = "{fake.url}", price = {{}}}}}}\n'
    (tmp_path / "t.toml").write_text(stage.format("small", 0.001) + stage.format("large", 0.1))
    pl.DataFrame(numbers(100)).write_csv(tmp_path / "q.csv")
    command = "run", "t.toml", "q.csv", "--gamma", 0.8, "-o"
    printed = " ".join(cli(*command, "o.csv", "--dry-run").stdout.split())
    assert "($10.10)" in printed
    assert "The full run alone would cost about $10.00" in printed
    for fake.script in (prose, echo):
        printed = " ".join(cli(*command, f"{fake.script.__name__}.csv").stdout.split())
        assert ("the misses that γ allows" in printed) == (fake.script is prose)


def test_a_healthy_run_reports_no_failure_and_no_noise(run, fake):
    refusal = 400, {"error": {"message": "'n' must be 1"}}
    fake.script = lambda body: refusal if "n" in body else echo(body)
    assert run(numbers(9), "--max-cost", 0.02, task="budget = 11") is False
    assert "out.csv is not written" in run.done.stdout
    assert "0.06" in run(numbers(9), task="budget = 11")["spent"].to_list()
    assert "failed" not in run.done.stdout


def test_a_filtered_prompt_says_nothing_of_how_many_samples_a_server_takes(fake, db):
    def script(body):
        if "Say 0" in str(body):
            return 400, {"error": {"message": "Blocked by the content filter"}}
        return (400, {"error": {"message": "'n' must be 1"}}) if "n" in body else echo(body)

    fake.script = script
    assert not confgen.collect(fake_task(fake, rule={"select": "vote"}), numbers(9), db).pending
