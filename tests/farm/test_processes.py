"""The servers that tests and drills start do not outlive them."""

import socket
import sys

import pytest

from rillfold.drill.processes import LOOPBACK, Process
from tests.support.farm import need_redis

PARENT = """
import pathlib, sys, time
from rillfold.drill.redis import RedisServer

server = RedisServer(pathlib.Path(sys.argv[1])).start()
server.freeze()
print(server.port, flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize("end", [Process.kill, Process.stop], ids=["SIGKILL", "SIGTERM"])
def test_a_frozen_child_ends_with_its_parent(tmp_path, end):
    need_redis()
    with Process([sys.executable, "-c", PARENT, tmp_path], tmp_path / "parent.log") as parent:
        port = int(parent.wait_until(lambda: parent.log.read_text().endswith("\n")).log.read_text())
        with socket.create_connection((LOOPBACK, port), timeout=60) as connection:
            end(parent)
            with pytest.raises(ConnectionResetError):  # Only its death resets this.
                connection.recv(1)
