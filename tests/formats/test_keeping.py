"""Nothing that was paid for is lost, and nothing secret is kept."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
from cases import chat, fake_task, numbers, policy_of, post
from fake_endpoint import completion

import confgen
from confgen.formats.store import Store


@pytest.mark.slow
def test_an_output_replaces_only_its_own_kind_and_no_input(fake, db, tmp_path, cli):
    policy = policy_of(fake_task(fake), db)
    confgen.export(db, tmp_path / "t.csv")
    shutil.copy(db, tmp_path / "store.csv")
    (tmp_path / "refs.csv").write_text("id,x\n" + "".join(f"q{k},1\n" for k in range(30)))
    (tmp_path / "notes.md").write_text("mine")
    (tmp_path / "other.json").write_text('{"mine": 1}')
    (tmp_path / "sheet.csv").write_text("\ufeffitem,label\nitem1x0,yes\n", "utf-8")
    before, calls = {path: path.read_bytes() for path in tmp_path.iterdir()}, len(fake.requests)
    for command in (
        "calibrate t.csv --gamma 0.7 -o run.db",
        "evaluate t.csv --report run.db",
        "apply policy.json t.csv --references refs.csv -o refs.csv",
        "export run.db -o policy.json",
        "run policy.json t.csv -o other.json",
    ):
        assert "Choose another name" in cli(*command.split(), status=2).stderr
    report = confgen.evaluate(confgen.read(db), 0.7, splits=2).report
    for write, names in (
        (policy.save, "run.db t.csv notes.md other.json"),
        (report, "run.db t.csv notes.md policy.json"),
        (lambda path: confgen.export(tmp_path / "t.csv", path), "t.csv store.csv sheet.csv"),
    ):
        for name in names.split():
            with pytest.raises(confgen.Error, match="Choose another name"):
                write(tmp_path / name)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(fake.requests) == calls
    for _ in range(2):
        policy.save(tmp_path / "policy.json")
        report(tmp_path / "r.html")
        confgen.export(db, tmp_path / "t.json")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_store_is_whole_or_says_that_it_is_not(fake, db, tmp_path, server, stop):
    confgen.collect(fake_task(fake, judge=None), numbers(30), db)
    process, address = server("label", "run.db")
    state = post(f"{address}/act", {"rater": "r", "action": "next"})[1]
    for _ in range(20):
        given = {"rater": "r", "action": "yes", "item": state["item"]["key"]}
        state = post(f"{address}/act", given | {"question": state["question"]})[1]
    process.send_signal(stop)
    process.wait()
    copy = Path(shutil.copy(db, tmp_path / "copy.db"))
    if stop == signal.SIGKILL:
        for start in (confgen.read, lambda to: confgen.collect(fake_task(fake), numbers(30), to)):
            with pytest.raises(confgen.Error, match=r"without its log, copy\.db-wal"):
                start(copy)
        shutil.copy(f"{db}-wal", f"{copy}-wal")
    else:
        assert list(tmp_path.glob("run*")) == [db]
    with Store(copy) as store:
        assert len(store.labels()) == 20


def test_a_long_run_keeps_its_log_short_and_a_copy_without_it_still_shows(db, tmp_path):
    with Store(db, create=True) as store:
        for k in range(30):
            store.set(f"{k}", "x" * 1_000_000)
        assert Path(f"{db}-wal").stat().st_size < 10_000_000
        shutil.copy(db, tmp_path / "copy.db")
    with pytest.raises(confgen.Error, match="make an empty file"):
        Store(tmp_path / "copy.db")
    (tmp_path / "copy.db-wal").touch()
    for _ in range(2):
        with Store(tmp_path / "copy.db") as store:
            assert store.get("20")


def test_a_store_whose_tables_were_all_in_its_log_is_not_taken_for_a_new_one(fake, db):
    with closing(sqlite3.connect(db)) as bare:
        bare.execute("PRAGMA journal_mode = WAL")
    with pytest.raises(confgen.Error, match="without its log"):
        confgen.collect(fake_task(fake), numbers(1), db)
    assert not fake.requests


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("folder_mode", [0o555, 0o777])
@pytest.mark.parametrize("with_log", [False, True])
def test_a_read_only_store_is_read_and_nothing_is_left(fake, db, folder_mode, with_log):
    confgen.collect(fake_task(fake), numbers(3), db)
    # Root may write anywhere, so the reader becomes another user once it has imported its code.
    code = (
        f"import confgen, os, sys; confgen.read({str(db)!r}); os.geteuid() or os.setuid(65534); "
        "print(len(confgen.read(sys.argv[1])))"
    )
    with tempfile.TemporaryDirectory() as name, Store(db) if with_log else open(db):  # noqa: PTH123
        folder = Path(name)
        for ending in ("", "-wal")[: 1 + with_log]:
            Path(shutil.copy(f"{db}{ending}", folder)).chmod(0o444)
        folder.chmod(folder_mode)
        before = sorted(folder.iterdir())
        assert subprocess.check_output([sys.executable, "-c", code, folder / db.name]) == b"3\n"
        assert sorted(folder.iterdir()) == before


@pytest.mark.parametrize("odd", [float("nan"), float("inf"), -float("inf"), None])
@pytest.mark.parametrize("scorer", ["likelihood", "mean-likelihood", "self-assessment"])
def test_a_log_probability_that_is_no_number_counts_as_the_lowest(fake, db, odd, scorer):
    reply = completion("Yes", tokens=[("Yes", odd, ("Yes", odd), ("No", -1))])
    fake.script = lambda body: body["messages"][0]["content"] == "Say 3" and reply
    confgen.collect(fake_task(fake, scorer=scorer), numbers(9), db)
    assert set(confgen.read(db).scores[15:20]) == {0 if scorer == "self-assessment" else -1000}


def test_the_gateways_log_survives_odd_requests_and_its_answers_a_full_disk(fake, db, server):
    resource = pytest.importorskip("resource")
    policy_of(fake_task(fake, rule={"select": "first"}), db, 0.5)
    process, address = server("serve", "policy.json", "--log", "log.db")
    for depth, status in ((40, 200), (600, 400)):
        nested = json.loads("[" * depth + "]" * depth)
        assert chat(address, confgen={"columns": {"notes": nested}})[0] == status
    for _ in range(100):  # No reply waits for the log.
        with suppress(confgen.Error):
            confgen.read(db.with_name("log.db"))
            break
        time.sleep(0.1)
    assert len(confgen.read(db.with_name("log.db"))) == 1
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, 1))
    before, answers = len(fake.requests), [chat(address)[1] for _ in range(5)]
    assert sum(one["confgen"]["calls"] for one in answers) == len(fake.requests) - before


def test_secrets_reach_the_server_and_nothing_else(fake, db, tmp_path, monkeypatch):
    def task(key="SECRET-1", note="SECRET-2"):
        extra = {"api_key": key, "metadata": {"note": [note]}, "top_k": 5, "verbosity": "low"}
        return confgen.Task(
            {"name": "fake", "retries": 0},
            sampling={"extra": extra},
            scorer={"name": "self-assessment", "sampling": {"extra": extra}},
            judge="model",
            budget=2,
            rule={"select": "first"},
        )

    url = fake.url.replace("/v1", "/SECRET-3/v1")
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    policy = policy_of(task(), db, 0.3)
    assert all(body["api_key"] == "SECRET-1" for body in fake.requests)
    assert policy.record.generator["sampling"]["extra"]["verbosity"] == "low"
    assert confgen.collect(task(key="SECRET-4"), numbers(30), db).calls == 0
    confgen.Runner(policy, task(key="SECRET-4"))
    fake.script = lambda body: (401, {"error": {"message": f"{url} {body}"}})

    def with_query():
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}?code=SECRET-6")
        confgen.collect(task(), numbers(31), db)

    for start, message in (
        (lambda: confgen.Runner(policy), "Pass the task too"),
        (lambda: confgen.collect(task(note="SECRET-5"), numbers(30), db), "another generator"),
        (lambda: confgen.collect(task(), numbers(31), db), "failed"),
        (with_query, "no password or query"),
    ):
        with pytest.raises(confgen.Error, match=message) as caught:
            start()
        assert "SECRET" not in str(caught.value)
    assert not any(b"SECRET" in path.read_bytes() for path in tmp_path.iterdir())


def test_the_secrets_that_an_old_store_holds_go_no_further(fake, db):
    task = fake_task(fake, sampling={"extra": {"api_key": "SECRET"}})
    confgen.collect(task, numbers(30), db)
    with Store(db) as store:
        process = store.get("process")
        process["generator"]["sampling"]["extra"]["api_key"] = "SECRET"
        del process["answer"]
        store.set("process", process | {"address": fake.url})
        store.db.execute("PRAGMA user_version = 2")
    assert "SECRET" not in str(confgen.calibrate(confgen.read(db), 0.7).described())
    assert confgen.collect(task, numbers(30), db).calls == 0
    assert b"SECRET" not in db.read_bytes()


def test_a_long_store_reads_as_a_short_one_does(fake, db, monkeypatch):
    confgen.collect(fake_task(fake), numbers(30), db)
    short = confgen.read(db).to_frame()
    monkeypatch.setattr("confgen.tables.filetypes.json_lines._START", 20)
    assert confgen.read(db).to_frame().equals(short)
