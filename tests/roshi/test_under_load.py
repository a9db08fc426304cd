import pytest

from benchmarks.roshi_faults import run
from tests.support.farm import need_redis


@pytest.mark.slow
async def test_each_fault_in_turn_fails_no_request_and_loses_nothing(tmp_path):
    """The benchmark of the same name holds the waits to their limit. This holds the rest."""
    need_redis()
    phases, identical = await run(tmp_path, 1, [])
    assert len(phases) == 6 and all(phase.waits_ms for phase in phases)
    assert [(phase.name, phase.failed, phase.wrong) for phase in phases] == [
        (phase.name, 0, 0) for phase in phases
    ]
    assert identical
