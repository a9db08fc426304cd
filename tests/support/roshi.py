"""A client of Roshi's protocol, and the programs that serve it."""

import json
import os
import struct
import sys
from base64 import b64decode, b64encode, urlsafe_b64encode
from pathlib import Path

import pytest
from yarl import URL

from rillfold.drill.processes import Process, free_port, listening

RILLFOLD = [sys.executable, "-m", "rillfold"]


def real_roshi(program):
    folder = os.environ.get("RILLFOLD_TEST_ROSHI")
    if not folder:
        pytest.skip("RILLFOLD_TEST_ROSHI does not name a folder with Roshi's built programs")
    return [Path(folder) / program]


def start_server(command, folder, *flags):
    """A running roshi-server, ours or Roshi's, and its URL."""
    port = free_port()
    server = Process([*command, *flags, f"-http.address=127.0.0.1:{port}"], folder / f"{port}.log")
    return server.start().wait_until(lambda: listening(port)), f"http://127.0.0.1:{port}"


def raw(text):
    return text if isinstance(text, bytes) else text.encode()


def b64(text):
    return b64encode(raw(text)).decode()


def marks(text):
    """`a@1 b@2.5` as [(member, score)]."""
    return [(word.partition("@")[0], float(word.partition("@")[2])) for word in text.split()]


def entries(text, deleted=False, key="k"):
    return [(raw(key), raw(member), score, deleted) for member, score in marks(text)]


def cursor(score, member, key=None):
    texts = [urlsafe_b64encode(raw(text)).decode() for text in (member, key) if text is not None]
    return f"{int.from_bytes(struct.pack('>d', score))}A{'.'.join(texts)}"


class Client:
    def __init__(self, session, url, engine=None):
        self.session, self.url, self.engine = session, url, engine

    async def send(self, method, target="/", body="", **options):
        """The status, and the body as JSON if it is that."""
        url = URL(self.url + target, encoded=True)
        data = body if isinstance(body, str | bytes) else json.dumps(body)
        async with self.session.request(method, url, data=data, **options) as reply:
            is_json = reply.content_type == "application/json"
            return reply.status, await (reply.json() if is_json else reply.text())

    async def insert(self, text, key="k", method="POST"):
        tuples = [{"key": b64(key), "score": at, "member": b64(name)} for name, at in marks(text)]
        status, reply = await self.send(method, "/", tuples)
        assert status == 200, reply

    async def delete(self, text, key="k"):
        await self.insert(text, key, "DELETE")

    async def records(self, query="", keys=("k",)):
        status, reply = await self.send("GET", f"/?{query}", [b64(key) for key in keys])
        assert status == 200, reply
        return reply["records"]

    async def select(self, query="", key="k"):
        """One key's page, as `b@2 a@1`."""
        found = await self.records(query, [key])
        page = found if isinstance(found, list) else found[key]
        return " ".join(f"{b64decode(t['member']).decode()}@{t['score']:g}" for t in page)

    async def metrics(self):
        _, text = await self.send("GET", "/metrics")
        pairs = (line.split() for line in text.splitlines() if not line.startswith("#"))
        return {name: float(value) for name, value in pairs}
