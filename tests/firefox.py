"""Drives the system's Firefox by WebDriver BiDi. Playwright needs a build of its own."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

from conftest import absent
from websockets.sync.client import connect


class Firefox:
    def __init__(self, connection):
        self.connection = connection
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        self.connection.send(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(self.connection.recv(60))
        assert reply["type"] == "success", reply
        return reply["result"]

    def go(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def until(self, expression):
        """Its value, once that is true."""
        asked = {"expression": expression, "target": {"context": self.context}}
        for _ in range(200):
            reply = self.send("script.evaluate", **asked, awaitPromise=False)
            if value := reply.get("result", {}).get("value"):
                return value
            time.sleep(0.05)
        raise AssertionError(f"{expression}: {reply}")

    def type(self, text):
        strokes = [{"type": way, "value": key} for key in text for way in ("keyDown", "keyUp")]
        self._perform("key", strokes)

    def click(self, selector, times=1):
        box = f"document.querySelector('{selector}:enabled').getBoundingClientRect()"
        x, y = (round(self.until(f"{box}.{axis} + 10")) for axis in "xy")
        press = [{"type": way, "button": 0} for way in ("pointerDown", "pointerUp")]
        self._perform("pointer", [{"type": "pointerMove", "x": x, "y": y}, *press * times])

    def _perform(self, kind, actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self.send("input.performActions", context=self.context, actions=[source])


@contextmanager
def started(profile):
    path = shutil.which("firefox-esr") or shutil.which("firefox") or absent("Firefox on the PATH")
    # Whatever Firefox would fetch for itself goes to this socket, and no further.
    with socket.create_server(("127.0.0.1", 0)) as sink:
        proxy = {"type": 1, "socks": "127.0.0.1", "socks_port": sink.getsockname()[1]}
        proxy |= {"failover_direct": False, "allow_bypass": False, "socks5_remote_dns": True}
        prefs = {f"network.proxy.{name}": value for name, value in proxy.items()}
        lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in prefs.items())
        profile.mkdir()
        (profile / "user.js").write_text("".join(lines), "utf-8")
        command = [path, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
        env = os.environ | {"HOME": str(profile)}
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env) as process:
            try:
                with connect(_address(profile), proxy=None, max_size=None) as connection:
                    yield Firefox(connection)
            finally:
                process.kill()


def _address(profile):
    for _ in range(600):
        with suppress(OSError, ValueError):
            told = json.loads((profile / "WebDriverBiDiServer.json").read_text("utf-8"))
            return f"ws://127.0.0.1:{told['ws_port']}/session"
        time.sleep(0.1)
    raise AssertionError("Firefox did not start.")
