"""Carries out the Dockerfile with no engine, and tries its command: `try_dockerfile.py ENV ROOT`.

The Python environment ENV stands in for the base image, and the new folder ROOT for its /. The
port becomes a free one. Unless root runs this, the image's user becomes whoever does.
"""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.request import Request, urlopen

CHECKOUT = Path(__file__).resolve().parent.parent
sys.path.append(str(CHECKOUT / "tests"))
from fake_provider import CHAT, Provider  # noqa: E402

TASK = """prompt.passthrough = true
stage = [{ model.name = "small" }, { model.name = "large" }]
"""


def instructions(root, port):
    text = re.sub(r"(?m)^#.*|\\\n", "", (CHECKOUT / "Dockerfile").read_text("utf-8"))
    text = text.replace(re.search(r"EXPOSE (\d+)", text)[1], str(port))
    text = re.sub(r'(?<=[ "])/', f"{root}/", text)
    if os.geteuid():
        user = re.search(r"USER (\d+)", text)[1]
        text = re.sub(rf"(?<=:){user}|(?<=-g ){user}", str(os.getegid()), text)
        text = text.replace(user, str(os.geteuid()))
    return [line.split(maxsplit=1) for line in text.splitlines() if line]


def copy(*paths):
    *sources, target = paths
    for source in sources:
        assert f"!{source}" in (CHECKOUT / ".dockerignore").read_text().split(), source
        if (CHECKOUT / source).is_dir():
            shutil.copytree(CHECKOUT / source, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            Path(target).mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / source, target)


def build(base, root, port):
    """Return the image's settings, and the options with which to run a program in it."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    image, options = {}, {"cwd": root, "env": env | {"PATH": f"{base}/bin:/usr/bin:/bin"}}
    for name, rest in instructions(root, port):
        image[name] = rest
        if name == "FROM":
            version = subprocess.check_output(["python", "--version"], text=True, **options)
            assert re.fullmatch(r"python:(3\.\d+)-slim", rest)[1] in version, version
        elif name == "COPY":
            copy(*rest.split())
        elif name == "RUN":
            subprocess.run(rest, shell=True, check=True, stdout=subprocess.DEVNULL, **options)
        elif name == "WORKDIR":
            options["cwd"] = rest
        elif name == "USER":
            user, group = map(int, rest.split(":"))
            options |= {"user": user, "group": group, "extra_groups": None if os.geteuid() else []}
        else:
            assert name in ("ENV", "EXPOSE", "HEALTHCHECK", "ENTRYPOINT", "CMD"), (
                f"{name} is not tried."
            )
    env = {"PATH": options["env"]["PATH"], "HOME": "/nonexistent"}
    return image, options | {"env": env | dict([image["ENV"].split("=")])}


def try_out(image, options, task, address):
    def run(command):
        return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)

    serve = [*json.loads(image["ENTRYPOINT"]), task, "--gamma", "0.95"]
    health = json.loads(image["HEALTHCHECK"].partition("CMD ")[2])
    assert run(["python", "-c", "import psycopg"]).returncode == 0
    assert "CONFGEN_TOKEN" in (refused := run(serve)).stderr, refused
    options["env"]["CONFGEN_TOKEN"] = token = secrets.token_hex(16)
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True, **options) as gateway:
        try:
            assert "http://0.0.0.0:" in gateway.stdout.readline()
            assert run(health).returncode == 0
            body = {"model": "large", "messages": [{"role": "user", "content": "Hello"}]}
            asked = Request(address + CHAT, json.dumps(body).encode(), {"x-confgen-token": token})
            with urlopen(asked, timeout=60) as reply:
                assert b"Lima" in reply.read()
            gateway.terminate()
            assert gateway.wait(60) == 0
        finally:
            gateway.kill()
    (store,) = Path(options["cwd"]).iterdir()
    assert store.stat().st_uid == options["user"] != 0


if __name__ == "__main__":
    base, root = (Path(given).resolve() for given in sys.argv[1:])
    root.mkdir()
    (task := root / "task.toml").write_text(TASK)
    with socket.create_server(("127.0.0.1", 0)) as held:
        image, options = build(base, root, port := held.getsockname()[1])
    with Provider().running() as provider:
        options["env"] |= {"OPENAI_BASE_URL": provider.url, "ANTHROPIC_BASE_URL": provider.url}
        try_out(image, options, task, f"http://127.0.0.1:{port}")
    print(f"The Dockerfile's steps work, and its command serves as the user {options['user']}.")
