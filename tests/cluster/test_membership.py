"""The protocol's promises, in simulated time."""

import pytest

from rillfold.cluster import Downing, Timing
from rillfold.cluster.messages import Gossip
from rillfold.cluster.simulator import Simulation
from rillfold.cluster.state import State, Status
from rillfold.cluster.storm import Storm, Violation
from tests.support.cluster import simulated


def states(simulation, addresses=None):
    return [
        simulation.processes[each].membership.state for each in addresses or simulation.processes
    ]


def ids(simulation):
    return {address: each.membership.id for address, each in simulation.processes.items()}


def run_watching(simulation, seconds):
    """Each different list of places where the singleton ran."""
    seen = []
    for _ in range(round(seconds / 0.05)):
        simulation.run(0.05)
        if [running := simulation.running()] != seen[-1:]:
            seen.append(running)
    return seen


@pytest.mark.parametrize(
    "seed", [0, 1, 2, 3, 18, 19, *(pytest.param(n, marks=pytest.mark.slow) for n in range(20, 30))]
)
def test_a_storm_heals_with_one_leader_and_revives_nobody(seed):
    assert Storm(seed).run().faults


def test_a_seed_replays_exactly():
    assert Storm(37).run() == Storm(37).run()


def test_storms_catch_a_protocol_that_forgets_its_tombstones(monkeypatch):
    monkeypatch.setattr(State, "has_removed", lambda self, member_id: False)
    with pytest.raises(Violation):
        for seed in range(10):
            Storm(seed).run()


def test_a_member_goes_through_each_status_in_order():
    simulation, (first, second, third) = simulated(3)
    simulation.exit_after_s = 1
    history = []

    def note(process):
        if process.address == "new:1":
            history.append(process.membership.me.status)

    simulation.on_change = note
    simulation.stall(third, 12)
    simulation.start("new:1", [second])
    simulation.run(12)
    simulation.run_until(simulation.agreed, 5)
    simulation.mark(first, "new:1", Status.LEAVING)
    simulation.run_until(lambda: len(simulation.processes) == 3 and simulation.agreed(), 5)
    assert list(dict.fromkeys(history)) == list(Status)[: Status.DOWN]


def test_a_joiner_whose_seed_is_away_founds_nothing():
    simulation = Simulation(0)
    simulation.start("b:1", ["a:1"])
    assert run_watching(simulation, 30) == [[]]
    simulation.start("a:1", [])
    simulation.run_until(simulation.agreed, 5)


def test_clusters_founded_apart_become_one():
    simulation, addresses = Simulation(0), ["a:1", "b:1", "c:1"]
    simulation.network.split(addresses[:1], addresses[1:])
    for address in addresses:
        simulation.start(address, addresses)
    simulation.run(5)
    assert len(simulation.running()) == 2
    simulation.network.cuts.clear()
    simulation.run_until(simulation.agreed, 5)
    assert len(simulation.running()) == 1


def test_a_restarted_founder_finds_its_cluster_without_a_seed():
    simulation, addresses = simulated(3)
    simulation.kill(addresses[0])
    simulation.run(10)
    simulation.start(addresses[0], [])
    assert run_watching(simulation, 5) == [[addresses[1]]]
    assert simulation.agreed()


@pytest.mark.parametrize("seed", range(3))
def test_a_killed_member_is_unreachable_within_1_s_and_replaced_within_2_5_s(seed):
    simulation, addresses = simulated(5, seed)
    victim = ids(simulation)[addresses[0]]
    simulation.kill(addresses[0])
    took_s = simulation.run_until(
        lambda: not any(s.reachable(victim) for s in states(simulation)), 1
    )
    simulation.run_until(simulation.running, 2.5 - took_s)


def test_a_frozen_member_is_passed_over_within_2_s_and_replaced_within_22_s():
    simulation, (frozen, *others) = simulated(5)
    victim = ids(simulation)[frozen]
    simulation.stall(frozen, 30)
    simulation.run_until(lambda: all(victim in s.doubts for s in states(simulation, others)), 2)
    assert simulation.run_until(lambda: others[0] in simulation.running(), 20) > 15
    simulation.run_until(simulation.agreed, 15)
    assert ids(simulation)[frozen] != victim
    assert simulation.running() == [others[0]]


@pytest.mark.parametrize("size", [2, 5])
def test_a_stall_of_3_s_makes_nobody_unreachable(size):
    simulation, addresses = simulated(size)
    simulation.run(10)
    unreachable = []
    simulation.on_change = lambda process: unreachable.extend(
        each
        for each in process.membership.state.doubts
        if not process.membership.state.reachable(each)
    )
    simulation.stall(addresses[0], 3)
    assert run_watching(simulation, 6) == [[addresses[0]]]
    assert not unreachable
    assert simulation.agreed()


@pytest.mark.parametrize("refuse", [False, True])
def test_one_bad_link_is_not_even_reported(refuse):
    simulation, addresses = simulated(4)
    before = states(simulation)
    simulation.network.split(addresses[:1], addresses[1:2], refuse)
    simulation.run(30)
    assert states(simulation) == before


@pytest.mark.parametrize(("size", "losers"), [(5, 2), (4, 2), (12, 1)])
def test_the_losing_side_stops_first_and_rejoins_by_itself(size, losers):
    simulation, addresses = simulated(size)
    # Restart the first, so that the oldest member and the one that breaks ties differ.
    simulation.start(addresses[0], addresses[1:2])
    simulation.run_until(simulation.agreed, 10)
    minority = addresses[1 : 1 + losers]
    majority = [each for each in addresses if each not in minority]
    before = ids(simulation)
    simulation.network.split(minority, majority)
    assert run_watching(simulation, 30) == [[minority[0]], [], [majority[1]]]
    assert all(len(state.members) == len(majority) for state in states(simulation, majority))
    simulation.network.cuts.clear()
    simulation.run_until(simulation.agreed, 10)
    assert [each for each in addresses if ids(simulation)[each] != before[each]] == minority


def test_a_split_with_no_majority_downs_nobody():
    simulation, addresses = simulated(3)
    before = ids(simulation)
    simulation.network.cut(addresses, addresses)
    assert run_watching(simulation, 40) == [[addresses[0]], []]
    simulation.network.cuts.clear()
    simulation.run_until(simulation.agreed, 5)
    assert ids(simulation) == before


@pytest.mark.parametrize("deaf", [False, True])
def test_a_member_that_is_cut_off_one_way_is_the_only_one_downed(deaf):
    simulation, (victim, *others) = simulated(5)
    before = ids(simulation)
    simulation.network.cut(*((others, [victim]) if deaf else ([victim], others)))
    assert run_watching(simulation, 30) == [[victim], [], [others[0]]]
    for state in states(simulation, others):
        assert list(state.by_id) == [before[each] for each in others]


def test_a_restart_brings_the_majority_back():
    simulation, addresses = simulated(3)
    simulation.kill(addresses[0])
    simulation.kill(addresses[1])
    assert run_watching(simulation, 25) == [[]]
    simulation.start(addresses[1], addresses[:1])
    simulation.run_until(simulation.agreed, 5)
    assert simulation.running() == [addresses[2]]


def test_manual_downing_waits_for_the_operator():
    simulation, addresses = simulated(3, downing=Downing.MANUAL)
    simulation.kill(addresses[0])
    assert run_watching(simulation, 40) == [[]]
    simulation.mark(addresses[2], addresses[0], Status.DOWN)
    simulation.run_until(simulation.agreed, 3)
    assert simulation.running() == [addresses[1]]


def test_sides_that_downed_each_other_end_as_one_cluster():
    simulation, addresses = simulated(5, downing=Downing.MANUAL)
    small, large = addresses[:2], addresses[2:]
    simulation.network.split(small, large)
    for ours, theirs in ((small, large), (large, small)):
        for address in theirs:
            simulation.mark(ours[0], address, Status.DOWN)
    simulation.run(5)
    assert len(simulation.running()) == 2
    simulation.network.cuts.clear()
    simulation.run_until(simulation.agreed, 30)
    assert len(simulation.running()) == 1


@pytest.mark.parametrize("seed", range(10))
def test_members_that_all_leave_at_once_do_not_wait_for_each_other(seed):
    simulation, addresses = simulated(4, seed)
    for address in addresses:
        simulation.mark(address, address, Status.LEAVING)
        simulation.run(simulation.random.random() * 0.004)
    simulation.run_until(lambda: not simulation.processes, 2)


def test_a_crash_loop_leaves_a_bounded_number_of_tombstones(monkeypatch):
    monkeypatch.setattr("rillfold.cluster.membership.TOMBSTONES", 3)
    simulation, addresses = simulated(3)
    for _ in range(10):
        simulation.start(addresses[2], addresses)
        simulation.run(2)
    assert simulation.agreed()
    assert len(states(simulation)[0].tombstones) == 3


def test_the_state_does_not_grow_with_restarts():
    simulation, addresses = simulated(3, timing=Timing(tombstone_s=5))
    for restart in range(12):
        simulation.start(addresses[restart % 3], addresses)
        simulation.run(2)
    simulation.run(10)
    assert simulation.agreed()
    state = states(simulation)[0]
    assert not state.tombstones
    assert state.clock.counts.keys() <= state.by_id.keys()


@pytest.mark.parametrize("seed", range(3))
def test_a_rollout_with_overlapping_accusations_downs_only_what_was_replaced(seed):
    """https://github.com/akka/akka-core/issues/30391"""
    simulation, addresses = simulated(4, seed)
    for index, address in enumerate(addresses):
        others = addresses[:index] + addresses[index + 1 :]
        before = ids(simulation)
        simulation.kill(address, silently=True)
        simulation.network.split(others[:1], others[1:2])
        simulation.stall(others[2], 6)
        simulation.run(5)
        assert len({subject for s in states(simulation) for subject in s.doubts}) >= 2
        simulation.run(3)
        simulation.start(address, others)
        simulation.network.cuts.clear()
        simulation.run_until(simulation.agreed, 10)
        assert [ids(simulation)[each] for each in others] == [before[each] for each in others]


def test_refused_connections_in_a_split_do_not_bypass_the_majority_rule():
    """https://github.com/akka/akka-core/issues/25632"""
    simulation, addresses = simulated(5)
    minority, majority = addresses[:2], addresses[2:]
    simulation.network.split(minority, majority, refuse=True)
    assert run_watching(simulation, 40) == [[minority[0]], [], [majority[0]]]
    assert all(len(state.active) == 5 for state in states(simulation, minority))


def test_old_gossip_replayed_revives_nobody():
    """https://github.com/akkadotnet/akka.net/pull/8484"""
    simulation, addresses = simulated(4)
    recorded = []
    simulation.on_send = lambda _, packet: recorded.append(packet)
    simulation.exit_after_s = 1
    simulation.mark(addresses[0], addresses[3], Status.LEAVING)
    simulation.run_until(lambda: len(simulation.processes) == 3 and simulation.agreed(), 5)
    stale = [packet for packet in recorded if isinstance(packet, Gossip)]
    assert any(m.status is Status.LEAVING for packet in stale for m in packet.state.members)
    before = states(simulation)
    for packet in stale:
        for address in addresses[:3]:
            simulation.inject(address, packet)
    simulation.run(3)
    assert states(simulation) == before


def test_an_observer_that_keeps_stalling_stays_a_member_and_accuses_nobody():
    """https://github.com/akka/akka-core/issues/25529, where heartbeats were 3.8 s apart."""
    simulation, addresses = simulated(4)
    before, accusers = ids(simulation), set()
    simulation.on_change = lambda process: accusers.update(process.membership.state.reports)
    for _ in range(10):
        simulation.stall(addresses[0], 3.8)
        simulation.run(3.85)
    simulation.run_until(simulation.agreed, 5)
    assert ids(simulation) == before
    assert accusers
    assert before[addresses[0]] not in accusers
