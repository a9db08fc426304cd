"""Every fault on a real farm, and the flaws that a drill must find."""

import os
import signal
import sys
import threading

import pytest

from rillfold.drill import stage
from rillfold.drill.engines import FarmZones
from rillfold.drill.network import Side, can_part, parted
from rillfold.drill.processes import Process
from rillfold.drill.proxy import FaultProxy
from rillfold.drill.redis import RedisServer
from rillfold.drill.report import conclusion, gather
from rillfold.drill.scenarios import SCENARIOS, restart
from tests.support.farm import need_redis

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not can_part(), reason="needs Linux's /proc")]

PING = """
import socket, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as connection:
    while not open(sys.argv[2]).read():
        pass
    connection.sendall(b"INCR arrived\\r\\n")
    connection.recv(9)
"""


class QuietZones(FarmZones):
    pause_s = 0.1
    """Fewer keys are sooner repaired and read back."""


@pytest.fixture
def zones(tmp_path):
    need_redis()
    with QuietZones(tmp_path) as deployment:
        yield deployment


def drill(zones, *faults, sabotage=None):
    def in_a_row(stage):
        for fault in faults:
            fault(stage)

    zones.sabotage(sabotage)
    return stage.run(zones, "test", in_a_row, fault_s=0.5)


def test_a_weakened_quorum_loses_writes(zones):
    result = drill(zones, SCENARIOS["lose-zone"], sabotage="weak-quorum")
    assert result.lost > 0 and not result.passed


def test_a_server_that_crashes_during_a_fault_fails_the_drill(zones):
    """Its clients fail over and healing starts it again, so nothing else would tell."""

    def crash(stage):
        with stage.healing("Zone a is killed on purpose"):
            stage.zones[0].server.kill()
            os.kill(stage.zones[1].server.pid, signal.SIGKILL)
            stage.zones[1].server.wait()

    result = drill(zones, crash)
    [finding] = result.findings
    assert finding.startswith("Crashed: ") and "ended by itself in zone b" in finding
    assert conclusion(gather("farm", 0, None, [result])) == "Failed: a server crashed."


def test_a_fault_that_cannot_be_inflicted_does_not_pass():
    tried = threading.Event()

    def inflict():
        tried.set()
        raise OSError("no such proxy")

    with pytest.raises(OSError, match="no such proxy"), stage.repeating(inflict, 0):
        tried.wait()


def test_nothing_is_lost_through_each_fault_in_a_row(zones):
    """The command's own test loses a zone. The other two scenarios only repeat these faults."""
    names = "freeze-zone", "cut-zone", "wipe-replica", "lose-replies", "skew-clocks"
    result = drill(zones, *map(SCENARIOS.get, names), lambda stage: restart(stage, stage.zones[0]))
    assert result.findings == []
    assert result.acknowledged > 100 and result.retries > 0
    assert len(result.faults) == 6 and all(fault.heal_s is not None for fault in result.faults)


def test_parting_holds_what_crosses_and_spares_the_rest(tmp_path):
    need_redis()
    (go := tmp_path / "go").touch()
    with RedisServer(tmp_path) as redis, FaultProxy(redis.port) as proxy:
        command = [sys.executable, "-c", PING, proxy.port, go]
        with (
            Process(command, tmp_path / "near.log") as near,
            Process(command, tmp_path / "far.log") as far,
        ):
            with parted(Side([near], [proxy]), Side([far], [])):
                go.write_text("go")
                assert near.wait() == 0
                assert far.running and redis.ask("GET", "arrived") == "1"
            assert far.wait() == 0 and redis.ask("GET", "arrived") == "2"
