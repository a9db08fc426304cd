"""Conversations recorded from Roshi itself, against a server on Cassandra."""

import subprocess
import sys

import pytest

from rillfold.drill.processes import free_port, listening
from tests.support.cassandra import fresh_name
from tests.support.server import Server
from tests.support.shared import shared


@pytest.mark.slow
def test_every_recording_replays_with_no_pause(cassandra, tmp_path):
    replay, recordings = shared("tools/roshi_replay.py"), shared("data/roshi-recordings.jsonl")
    port = free_port()
    options = ["--roshi-listen", f"127.0.0.1:{port}"]
    with Server(tmp_path, *options, store=cassandra.url(fresh_name())) as server:
        server.wait_until(lambda: listening(port))
        words = [replay, f"http://127.0.0.1:{port}", recordings, "--pause", "0"]
        done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    assert done.stdout.strip() == "62 of 62 scenarios match"
