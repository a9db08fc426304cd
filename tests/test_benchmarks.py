"""The benchmark's table of cases, run once on tiny inputs, with no regard to time."""

import pytest

import rillfold
from benchmarks.interfaces import baselines, running
from benchmarks.interfaces.cases import CASES
from benchmarks.interfaces.world import World


@pytest.mark.slow
async def test_every_operation_has_a_case_that_runs(tmp_path):
    world = World(1, tmp_path, shrink=500)
    with running.engine("sqlite", tmp_path) as (settings, driver):
        async with rillfold.open_async(**settings) as db, driver as bare:
            await world.fill(db, guarded=True)
            await baselines.fill(bare, world)
            called = running.note_operations(db)
            assert running.uncovered(called)
            for case in (case for cases in CASES.values() for case in cases):
                for way in running.through_api(case, db), running.through_driver(case, bare, world):
                    await running.time_case(case, db, world, 0, way)
    assert running.uncovered(called) == set()
