from itertools import permutations
from random import Random

import pytest
from msgspec.structs import replace

from rillfold.algebra.vector_clock import Order, VectorClock
from rillfold.cluster.messages import Gossip, decode, encode
from rillfold.cluster.state import Member, State, Status, Verdict

A, B, C, D, E = (f"{name}:1#64.{index}" for index, name in enumerate("abcde"))


def cluster(*ids):
    members = (Member(each, jobs=("job",), status=Status.UP, up_ms=1) for each in ids)
    return State(tuple(members), VectorClock().tick(ids[0]))


def content(state):
    return replace(state, clock=VectorClock())


def test_vector_clocks_order_as_sets_of_events_do():
    random = Random(0)
    history = [(VectorClock(), frozenset())]
    for _ in range(60):
        clock, events = random.choice(history)
        if random.random() < 0.6:
            node = random.choice("abc")
            history.append((clock.tick(node), events | {(node, clock[node] + 1)}))
        else:
            other, more = random.choice(history)
            history.append((clock.merge(other), events | more))
    orders = {
        (True, True): Order.SAME,
        (True, False): Order.BEFORE,
        (False, True): Order.AFTER,
        (False, False): Order.CONCURRENT,
    }
    for (one, ours), (other, theirs) in permutations(history, 2):
        assert one.compare(other) is orders[ours <= theirs, ours >= theirs]


@pytest.mark.parametrize("seed", range(30))
def test_states_merge_to_the_same_content_in_any_order(seed):
    random = Random(seed)
    states = dict.fromkeys((A, B, C), cluster(A, B, C, D, E))
    for step in range(12):
        author = random.choice((A, B, C))
        state = states[author]
        subject = random.choice([each for each in state.by_id if each not in states] or [None])
        move = random.randrange(5)
        if move == 0 or subject is None:
            state = state.merge(State((Member(f"n{step}:1#65.0"),)), author)
        elif move == 1:
            state = state.with_status(author, [subject], random.choice(list(Status)))
        elif move == 2:
            state = state.with_report(author, random.choice(({}, {subject: Verdict.GONE})))
        elif move == 3:
            state = state.without(author, [subject], 1000 + step)
        else:
            state = state.merge(random.choice(list(states.values())), author)
        states[author] = state

    results = [x.merge(y, A).merge(z, A) for x, y, z in permutations(states.values())]
    results += [x.merge(y.merge(z, A), A) for x, y, z in permutations(states.values())]
    assert all(content(result) == content(results[0]) for result in results)
    assert all(results[0].merge(state, A) is results[0] for state in states.values())
    assert decode(encode(Gossip(A, results[0], b""))).state == results[0]


def test_removal_prunes_the_clock_and_reports_and_a_merge_prunes_them_again():
    before = cluster(A, B, C).with_report(C, {B: Verdict.SUSPECT})
    removed = before.without(A, [C], 1000)
    merged = removed.merge(before.with_report(B, {C: Verdict.GONE}), A)
    for state in (removed, merged):
        assert C not in state.clock.counts
        assert not state.reports
        assert state.condemns(C)


def test_a_last_change_by_a_removed_member_still_spreads():
    start = cluster(A, B, C)
    removed = start.without(A, [C], 1000)
    admitted = start.merge(State((Member(D),)), C)
    merged = removed.merge(admitted, B)
    assert D in merged.by_id
    assert merged.clock.compare(removed.clock) is Order.AFTER


def test_a_pruned_tombstone_still_keeps_its_member_out():
    stale = cluster(A, B, C).with_status(C, [C], Status.LEAVING)
    removed = cluster(A, B, C).without(A, [C], 1000)
    assert removed.forgetting(A, before_s=999) is removed
    pruned = removed.forgetting(A, before_s=1001)
    assert not pruned.tombstones
    assert set(pruned.merge(stale, A).by_id) == set(stale.merge(pruned, A).by_id) == {A, B}
    assert not pruned.condemns("c:1#3e9.0")


def test_a_retraction_outlives_the_accusation_in_a_merge():
    accused = cluster(A, B, C).with_report(B, {C: Verdict.UNREACHABLE})
    concurrent = accused.changed(A)
    assert not concurrent.reachable(C)
    assert concurrent.merge(accused.with_report(B, {}), A).reachable(C)


def test_the_leader_is_the_first_reachable_member_that_is_up():
    state = cluster(B, C, D).merge(State((Member(A),)), B)
    assert state.leader.id == B
    assert state.with_report(D, {B: Verdict.SUSPECT}).leader.id == B
    assert state.with_report(D, {B: Verdict.UNREACHABLE}).leader.id == C


def test_exactly_one_side_of_any_split_is_the_majority():
    for size in range(1, 6):
        state, everyone = cluster(*(A, B, C, D, E)[:size]), 2**size - 1
        for side in range(2**size):
            assert state.is_majority(side) != state.is_majority(everyone & ~side)
