"""Running the real command, and talking to a real server."""

import http.client
import json
import subprocess
import sys
from contextlib import closing
from typing import NamedTuple

from rillfold.drill.processes import Process, free_port, listening

COMMAND = [sys.executable, "-m", "rillfold"]


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: dict

    @property
    def json(self):
        return json.loads(self.body)


class Server(Process):
    """`rillfold serve` on a free port. By default its store is in `folder`."""

    def __init__(self, folder, *options, store=None, env=None):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.store = str(store or folder / "store")
        arguments = ["serve", "--store", self.store, "--listen", f"127.0.0.1:{self.port}", *options]
        super().__init__([*COMMAND, *arguments], folder / f"server-{self.port}.log", env=env)

    def start(self):
        super().start()
        return self.wait_until(self._ready)

    def request(self, method, target, body=None, headers=None):
        """A body that is not bytes is sent as JSON."""
        if body is not None and not isinstance(body, bytes):
            body, headers = (
                json.dumps(body),
                {"Content-Type": "application/json", **(headers or {})},
            )
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, target, body, headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.read(), dict(response.getheaders()))

    def _ready(self):
        try:
            return listening(self.port) and self.request("GET", "/health").status == 200
        except OSError:
            return False


def run(*arguments, check=True, **options):
    """Runs a `rillfold` command to its end."""
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done
