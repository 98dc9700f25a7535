"""Gateways that share a real PostgreSQL. CONFGEN_OUTAGE sets the seconds for which it is away."""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPException
from urllib.request import urlopen

import local_postgres
import pytest
from conftest import absent
from fake_provider import CHAT, Provider
from simulated_bills import Books, Traffic

import confgen
from confgen.online import ledger
from confgen.online.exports import export_policy, export_runs
from confgen.tasks.loading import load_task

GAMMA, AT_ONCE, TRAFFIC = 0.9, 6, Traffic()
OUTAGE = float(os.environ.get("CONFGEN_OUTAGE", 3))
SERVE = "serve", "task.toml", "--gamma", str(GAMMA), "--port", "0", "--store"


@pytest.fixture(scope="module")
def cluster(needs):
    needs("psycopg")
    if not local_postgres.programs():
        absent("PostgreSQL")
    with local_postgres.running() as started:
        yield started


@pytest.fixture
def url(cluster):
    return cluster.new_database()


@pytest.fixture(autouse=True)
def books(tmp_path, monkeypatch, no_real_endpoint):
    (tmp_path / "task.toml").write_text(TRAFFIC.task_file())
    books = Books(TRAFFIC, 0)
    with Provider(books.script, record=False).running() as provider:
        for name in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{name}_BASE_URL", provider.url)
        yield books


def wait_until(is_done, seconds=60):
    deadline = time.monotonic() + seconds
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def allowance(status):
    (process,) = status["processes"]
    return int(re.search(r"allowance of (\d+)", process["promise"])[1])


class Replica:
    def __init__(self, process):
        self.process, self.is_killed = process, False
        self.address = re.search(r"http://[\d.:]+", process.stdout.readline())[0]

    def read(self, path, body=None):
        with urlopen(self.address + path, body and json.dumps(body).encode(), 30) as response:
            return response.read().decode()

    def status(self):
        return json.loads(self.read("/status"))

    def is_ready(self):
        try:
            return bool(self.read("/ready"))
        except (OSError, HTTPException) as error:
            getattr(error, "close", bool)()
            return False


class Balancer:
    """Sends requests to the ready replicas in turn, and again only if one has been killed."""

    def __init__(self, books, replicas):
        self.books, self.replicas, self.ready = books, replicas, [*replicas]
        self.numbers, self.turns, self.answers, self.lost = (
            itertools.count(),
            itertools.count(),
            [],
            [],
        )

    @contextmanager
    def loaded(self):
        def repeat(work):
            while not stop.is_set():
                work()

        stop = threading.Event()
        with ThreadPoolExecutor(AT_ONCE + 1) as pool:
            jobs = self._jobs = [
                pool.submit(repeat, work) for work in [self._watch, *[self._send] * AT_ONCE]
            ]
            try:
                yield
            finally:
                stop.set()
                for job in jobs:
                    job.result()

    def wait_for(self, count):
        goal = len(self.answers) + count
        wait_until(lambda: len(self.answers) >= goal or any(job.done() for job in self._jobs))

    def _watch(self):
        self.ready = [replica for replica in self.replicas if replica.is_ready()]
        time.sleep(0.2)

    def _send(self):
        number, reply = next(self.numbers), None
        while reply is None:
            ready = self.ready
            replica = ready[next(self.turns) % len(ready)]
            try:
                reply = json.loads(replica.read(CHAT, TRAFFIC.request(number)))
            except (OSError, HTTPException):
                if not replica.is_killed:
                    raise
                self.lost.append(number)
        agrees = self.books.received(reply) == self.books.first("large", number)[1]
        self.answers.append((replica, reply["model"], agrees))
        time.sleep(0.01)


@pytest.fixture
def start(tmp_path, url):
    """Start so many replicas at the same moment."""

    def start(count):
        command = [sys.executable, "-m", "confgen", *SERVE, url]
        options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": log, "text": True}
        processes = [
            stack.enter_context(subprocess.Popen(command, **options)) for _ in range(count)
        ]
        for process in processes:
            stack.callback(process.kill)
        return [*map(Replica, processes)]

    with ExitStack() as stack, (tmp_path / "log").open("w") as log:
        yield start


def settled(replicas):
    """Wait until all show the same totals, with nothing left to store."""

    def agree():
        first, *others = shown[:] = [replica.status() for replica in replicas]
        return not any(one["store_fault"] for one in shown) and all(
            one["totals"] == first["totals"] for one in others
        )

    shown = []
    wait_until(agree)
    return shown[0]


@pytest.mark.slow
def test_replicas_come_and_go_and_so_does_the_database(cluster, start, books, tmp_path):
    stopped, killed, lasting = replicas = start(3)
    balancer = Balancer(books, replicas)
    with balancer.loaded():
        balancer.wait_for(600)
        stopped.process.terminate()
        (added,) = start(1)
        replicas.append(added)
        assert stopped.process.wait(30) == 0
        cluster.stop()
        try:
            time.sleep(OUTAGE)
            balancer.wait_for(100)
            wait_until(lambda: lasting.status()["store_fault"])
            during = lasting.status()
            assert (during["state"], lasting.is_ready()) == ("degraded", True)
        finally:
            cluster.start()
    before = len(balancer.answers)
    assert settled([killed, lasting, added])["totals"]["requests"] == before

    with balancer.loaded():
        balancer.wait_for(100)
        killed.is_killed = True
        killed.process.kill()
        balancer.wait_for(200)
    status, answers = settled([lasting, added]), balancer.answers
    # What the killed one had not stored is all that may be missing.
    unsure = sum(replica is killed for replica, *_ in answers[before:])
    assert -unsure <= status["totals"]["requests"] - len(answers) <= AT_ONCE

    # The added one has its own credit, unless the stopped one's had been left by then.
    assert allowance(status) in (300, 400)
    assert allowance(status) == allowance(added.status())
    misses, models = sum(not agrees for *_, agrees in answers), Counter(one[:2] for one in answers)
    print(f"{len(answers)} requests, {misses} misses, {len(balancer.lost)} sent again")
    assert misses <= (1 - GAMMA) * len(answers) + allowance(status)
    assert misses <= 1.5 * (1 - GAMMA) * len(answers), "So short a run hardly uses its allowance."
    assert all(models[replica, "small"] for replica in replicas)

    lasting.process.terminate()
    shown = json.dumps(during), lasting.read("/metrics"), (tmp_path / "log").read_text()
    assert not re.search(
        f"{cluster.password}|Traceback", "".join(shown) + stopped.process.stdout.read()
    )


@pytest.fixture
def join(tmp_path, url, monkeypatch):
    """Open a replica in this process. These exchange their news far more often."""
    monkeypatch.setattr(ledger, "_SHARED_PAUSE", 0.02)

    def join(**options):
        task = load_task(tmp_path / "task.toml")
        return stack.enter_context(confgen.SelfCalibrating(task, GAMMA, url, **options))

    with ExitStack() as stack:
        yield join


def send(model, numbers):
    return [model(f"Ticket {number}") for number in numbers]


def wait_until_stored(model):
    wait_until(lambda: not any(changes.counts for changes in model.ledger.pending))


def requests(model):
    return model.status()["totals"]["requests"]


def test_a_new_replica_needs_no_examples_and_a_rolling_restart_hands_credit_on(join):
    first = join()
    send(first, range(200))
    wait_until_stored(first)
    second = join()
    # Before its credit has grown, it checks most of those that would stop early.
    assert not all(answer.in_full for answer in send(second, range(200, 248)))
    wait_until(lambda: requests(first) == requests(second) == 248)
    assert allowance(first.status()) == allowance(second.status()) == 200
    assert len(first.status()["replicas"]) == 2

    for old in (first, second):
        ((key, process),) = old._processes.items()
        credit = process.learner.credit
        old.close()
        new = join()
        assert new._processes[key].learner.credit == credit
    assert allowance(new.status()) == 200
    assert len(new.status()["replicas"]) == 2
    third = join()
    assert third._processes[key].learner.credit.requests == 0
    assert allowance(third.status()) == 300


def test_the_daily_cap_is_shared(join, books):
    cap, count = 0.01, 120
    books.traffic = Traffic("prose")  # Its cheap stage only adds to the bill.
    replicas = [join(max_extra_cost=cap) for _ in range(3)]
    for sent in range(6, count + 1, 6):
        for at, replica in enumerate(replicas):
            send(replica, range(sent - 6 + at, sent, 3))
        # Only what they spend between two exchanges could pass the cap.
        wait_until(lambda sent=sent: all(requests(one) == sent for one in replicas))
    extra = (books.bill - sum(books.first("large", number)[0] for number in range(count))) / 1e6
    assert cap / 4 < extra <= cap
    for status in (one.status() for one in replicas):
        assert (status["state"], status["cap"]["spent"]) == ("capped", pytest.approx(extra))


def test_a_commit_whose_answer_is_lost_is_not_counted_twice(join, monkeypatch):
    import psycopg

    model, commit, lost = join(), psycopg.Transaction.__exit__, []

    def without_answer(*arguments):
        commit(*arguments)
        if (changes := model.ledger._sending).runs and changes.number not in lost:
            lost.append(changes.number)
            raise psycopg.OperationalError("server closed the connection unexpectedly")

    with monkeypatch.context() as patch:
        patch.setattr(psycopg.Transaction, "__exit__", without_answer)
        send(model, range(30))
        wait_until_stored(model)
    assert lost
    for replica in (model, join()):
        (process,) = replica.status()["processes"]
        assert process["requests"] == 30
        assert replica._processes[process["id"]].learner.examples.count == 30


def test_a_connection_that_hangs_is_replaced(join, monkeypatch):
    monkeypatch.setattr("confgen.formats.postgres._LONGEST_TURN", 2)
    db = (model := join()).ledger.store.opened.result()._db
    os.kill(frozen := db.info.backend_pid, signal.SIGSTOP)
    try:
        send(model, range(5))
        wait_until(lambda: db.closed, 10)
    finally:
        os.kill(frozen, signal.SIGCONT)
    wait_until_stored(model)
    assert (requests(join()), model.status()["store_fault"]) == (5, None)


def test_export_reads_the_database_while_a_replica_runs(join, url, cluster, cli, tmp_path):
    with pytest.raises(confgen.Error, match="holds no gateway's store"):
        export_runs(url, tmp_path / "runs.csv", None)
    send(model := join(), range(80))
    wait_until_stored(model)
    done = cli("export", url, "-o", "runs.csv")
    assert len(confgen.read(tmp_path / "runs.csv")) >= 49
    assert cluster.password not in done.stdout + done.stderr
    export_policy(url, tmp_path / "policy.json", None)
    assert confgen.load(tmp_path / "policy.json").promise == model.policy.promise


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ("postgresql://owner:Canary@{place}/postgres", "password authentication failed"),
        ("postgresql://owner@{place}/postgres?password=Canary", "password authentication failed"),
        ("postgresql://owner:{password}@{place}/other", 'database "other" does not exist'),
        ("postgresql://owner:Canary%zz@{place}/postgres", "not a valid"),
        ("postgresql://owner:Canary%ff@{place}/postgres", "not a valid"),
        ("postgresql://owner:Canary@{place}/postgres?colour=red", "not a valid"),
        ("postgresql://127.0.0.1:Canary/x@{place}/postgres", "not a valid"),
        ("postgresql://owner:x@%2Fnowhere%2FCanary@{place}/postgres", "not a valid"),
        ("postgresql+psycopg://owner:Canary@{place}/postgres", "a file or a postgresql:// URL"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(cluster, tmp_path, monkeypatch, wrong, said):
    monkeypatch.chdir(tmp_path)
    url = wrong.format(place=f"127.0.0.1:{cluster.port}", password=cluster.password)
    with pytest.raises(confgen.Error, match=re.escape(said)) as caught:
        confgen.SelfCalibrating(load_task("task.toml"), GAMMA, url)
    assert not re.search(f"Canary|{cluster.password}", str(caught.value))


def test_an_absent_database_is_bad_input(cluster, url, cli):
    cluster.stop()
    try:
        said = cli(*SERVE, url, status=2).stderr
    finally:
        cluster.start()
    assert f"127.0.0.1:{cluster.port}" in said
    assert "refused" in said
    assert cluster.password not in said


def test_without_the_extra_it_says_what_to_install(tmp_path, cli):
    (tmp_path / "psycopg.py").write_text("raise ImportError('No module named psycopg')")
    said = cli(*SERVE, f"postgresql:///db?host={tmp_path}", status=2).stderr
    assert '".[postgres]"' in said
