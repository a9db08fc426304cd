"""Kills and freezes of real servers, on SQLite and on three Cassandra nodes."""

import asyncio

import pytest

from rillfold.drill.cassandra import THREE_RACKS, Cassandra
from tests.support import ordeals

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["sqlite", "cassandra"])
def deployment(request, tmp_path_factory):
    """A store, and a storage node that may be broken."""
    folder = tmp_path_factory.mktemp("deployment")
    if request.param == "sqlite":
        yield folder / "store", None
    else:
        request.getfixturevalue("java")
        with Cassandra(folder, THREE_RACKS) as cluster:
            yield cluster.url(), cluster.nodes[1]


async def test_one_racer_gets_an_address_whatever_happens_to_its_server(deployment, tmp_path):
    halts = ["claimed.SIGKILL", "committing.SIGSTOP", "committed.SIGKILL"]
    races = await ordeals.race_for_addresses(tmp_path, deployment[0], 40, halts)
    for winners, holders, found in races:
        assert winners == holders == [found]


async def test_transactions_stay_serializable_as_coordinators_and_storage_fail(
    deployment, tmp_path
):
    bank, faults, _ = await asyncio.wait_for(
        ordeals.transfers_under_faults(tmp_path, *deployment, commits=10), 240
    )
    assert faults == []
    assert len(bank.history) > 10 < bank.totals.total()
