"""The benchmark's scenarios on five real servers, shortened and without its stopwatch."""

import pytest

from benchmarks import cluster_processes as scenarios

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with scenarios.servers(tmp_path_factory.mktemp("cluster")) as running:
        yield running


def test_a_killed_server_loses_its_singleton_and_rejoins_when_restarted(nodes):
    owner, _ = scenarios.owner_and_others(nodes)
    scenarios.kill(nodes)
    scenarios.wait(lambda: sum(map(scenarios.runs_job, nodes)) == 1)
    assert not scenarios.runs_job(owner)


def test_a_frozen_server_is_routed_around_loses_its_singleton_and_rejoins(nodes):
    assert scenarios.freeze(nodes)["others downed"] == 0
    scenarios.wait(lambda: sum(map(scenarios.runs_job, nodes)) == 1)


def test_a_stall_downs_nobody(nodes):
    assert scenarios.stall(nodes)["downed"] == 0


def test_full_load_downs_nobody(nodes):
    assert scenarios.full_load(nodes, seconds=2)["downed"] == 0


def test_a_rolling_restart_downs_nobody_and_stops_no_write(nodes):
    """https://github.com/akka/akka-core/issues/30391"""
    figures = scenarios.rolling_restart(nodes, patient=True)
    assert figures["writes"] > 0
    assert figures["downed"] == figures["writes lost"] == 0


def test_one_bad_link_leaves_nobody_in_doubt(tmp_path):
    """The scenario waits for that while the link is still cut."""
    with scenarios.servers(tmp_path, size=3, proxied=True) as nodes:
        assert scenarios.bad_link(nodes, seconds=3)["downed"] == 0
