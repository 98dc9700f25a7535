"""A PostgreSQL cluster of our own, on loopback, which can be stopped and started again."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

_OWNER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
"""It will not run as root, so root runs it as nobody."""


def programs():
    """The folder of PostgreSQL's programs, which Debian keeps off the PATH. None if it has none."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    return Path(found).resolve().parent if found else None


@dataclass
class Cluster:
    folder: Path
    port: int
    password: str = field(default_factory=lambda: f"secret{secrets.token_hex(8)}")
    databases: int = 0

    def url(self, database):
        return f"postgresql://owner:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        self.databases += 1
        self._run("psql", self.url("postgres"), "-c", f"CREATE DATABASE db{self.databases}")
        return self.url(f"db{self.databases}")

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off -c shared_buffers=16MB"
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        if (self.folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-D", "data", "-m", "fast")

    def create(self):
        (self.folder / "password").write_text(self.password)
        for path in (self.folder, self.folder / "password") if _OWNER else ():
            os.chown(path, _OWNER["user"], _OWNER["group"])
        options = (
            "-D data -U owner --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        )
        self._run("initdb", *options.split())

    def _run(self, name, *arguments):
        command = [programs() / name, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **_OWNER)
        assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def running():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder), port)
        cluster.create()
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()
