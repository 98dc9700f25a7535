import importlib.util
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fake_endpoint import Fake
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PUBLIC_DATA = Path(os.environ.get("CONFGEN_DATA", ROOT.parent / "shared" / "data"))


def excerpt(page):
    """A page's one `py` block, which needs more around it than the docs test can give."""
    (code,) = re.findall(
        r"^```(?:py|toml)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE
    )
    return code


def absent(what):
    """Skip a test for want of an optional part. CI installs every part, so there it fails."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def needs():
    def check(*modules):
        for module in modules:
            if importlib.util.find_spec(module) is None:
                absent(f"the optional package {module}")

    return check


@pytest.fixture(scope="session")
def public():
    """The path of a public data set. These are not part of the project; see docs/benchmarks.md."""

    def path(name):
        if not (PUBLIC_DATA / f"{name}.parquet").exists():
            pytest.skip(f"needs the public data set {name}; set CONFGEN_DATA to its folder")
        return PUBLIC_DATA / f"{name}.parquet"

    return path


@pytest.fixture
def cli(tmp_path):
    """Run the real command in an empty folder, and check its exit status."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "confgen", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, encoding="utf-8", **options
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture(scope="module")
def browser(needs):
    needs("playwright")
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or absent("chromium on the PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=quiet)
        yield launched
        launched.close()


@pytest.fixture(autouse=True)
def no_real_endpoint(monkeypatch):
    """No test may find a key, or reach an address that it did not set up."""
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def repeatable_luck(monkeypatch):
    """Salts and fresh draws still differ from call to call, but not from run to run."""
    luck, generator = random.Random(0), np.random.default_rng
    monkeypatch.setattr("secrets.token_hex", lambda size: luck.randbytes(size).hex())
    monkeypatch.setattr(
        "numpy.random.default_rng",
        lambda seed=None: generator(luck.getrandbits(64) if seed is None else seed),
    )


@pytest.fixture
def db(tmp_path):
    return tmp_path / "run.db"


@pytest.fixture
def fake():
    with Fake().running() as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def llama():
    """The address of a real llama-server with SmolLM2-135M; `.ci/llama-server` starts one."""
    return os.environ.get("CONFGEN_LLAMA_URL") or absent("a llama-server in CONFGEN_LLAMA_URL")


@pytest.fixture
def server(tmp_path):
    """Start a confgen command that listens on loopback, and return its process and address."""
    started = []

    def start(*arguments, port=0):
        command = [sys.executable, "-m", "confgen", *map(str, arguments), "--port", str(port)]
        started.append(
            subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, encoding="utf-8")
        )
        address = next(
            found for line in started[-1].stdout if (found := re.search(r"http://[\d.:]+", line))
        )
        return started[-1], address[0]

    yield start
    for process in started:
        process.kill()
        process.communicate()
