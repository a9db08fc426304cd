"""Sequences that other systems' replicated types have got wrong."""

from itertools import permutations

import pytest

from rillfold.algebra.crdts import Flag, LWWRegister, MVRegister, ORMap, ORSet, PNCounter


@pytest.mark.parametrize("remove_travels_first", [False, True])
def test_a_counter_that_is_removed_and_added_again_starts_from_zero(remove_travels_first):
    a, b = ORMap(), ORMap()
    a.counter("k").increment(5)
    b.update(a)
    b.remove("k")
    if remove_travels_first:
        a.update(b)
    b.counter("k").increment(1)
    assert a.merge(b).value == {"k": 1}


def test_a_remove_beside_an_increment_takes_away_only_what_it_saw():
    """https://github.com/basho/riak_dt/issues/98"""
    a, b = ORMap(), ORMap()
    a.counter("k").increment(5)
    b.update(a)
    b.remove("k")
    a.counter("k").increment(1)
    assert a.merge(b).value == b.merge(a).value == {"k": 1}


def test_an_old_copy_never_counts_a_departed_actor_twice():
    """https://github.com/akka/akka-core/pull/22130. Actors are never folded into each other."""
    a, b, c = PNCounter(), PNCounter(), PNCounter()
    for counter, amount in (a, 1), (b, 2), (c, 20):
        counter.increment(amount)
    old = a.merge(b).merge(c)
    a.update(old)
    a.increment(7)
    a.decrement(7)
    assert a.merge(old).value == 23


def test_a_replica_that_restarts_empty_loses_no_increment():
    """https://github.com/basho/riak_kv/pull/1094"""
    a, b = PNCounter(), PNCounter()
    a.increment(5)
    b.update(a)
    a = PNCounter()
    a.increment(1)
    assert a.merge(b).value == 6


def test_a_write_beats_what_it_read_whatever_the_clocks_say():
    a, b = LWWRegister(), LWWRegister()
    a.set("x", time_us=100)
    b.update(a)
    b.set("y", time_us=90)
    assert a.merge(b).value == "y"


def test_removing_a_register_does_not_bring_back_the_write_that_it_beat():
    """https://github.com/basho/riak_dt/issues/100"""
    a, b = ORMap(), ORMap()
    b.register("k").set("b", time_us=0)
    a.register("k").set("a", time_us=1)
    b.update(a)
    assert b.value == {"k": "a"}
    a.remove("k")
    assert b.merge(a).value == {}
    a.register("k").set("again", time_us=0)
    assert b.merge(a).value == {"k": "again"}


def test_an_element_in_both_inputs_can_be_absent_from_their_merge():
    """https://github.com/basho/riak_dt/pull/82"""
    a, b, c = ORSet(), ORSet(), ORSet()
    a.add("x")
    b.add("x")
    c.update(a)
    a.remove("x")
    a.update(b)
    b.remove("x")
    assert "x" in a and "x" in c
    assert len(a.merge(c).document().tags) == 1
    assert "x" not in a.merge(c).merge(b)


def test_copies_that_disagree_on_a_type_still_merge():
    a, b = ORMap(), ORMap()
    a.counter("k").increment(2)
    b.set("k").add("x")
    b.flag("k:set").enable()
    both = a.merge(b)
    assert both.value == {"k:counter": 2, "k:set:set": {"x"}, "k:set": True}
    both.remove("k", "k:set")
    assert both.value == {}


def test_deltas_and_states_agree_on_a_key_that_one_side_added_to_and_removed():
    """https://github.com/akka/akka-core/issues/22648"""
    a, b = ORMap(), ORMap()
    a.set("b").add("B1")
    b.set("b").add("B2")
    deltas = [a.take_delta(), b.take_delta()]
    b.remove("b")
    deltas.append(b.take_delta())
    assert a.merge(b).value == {"b": {"B1"}}
    for first, second, third in permutations(deltas):
        assert first.merge(second).merge(third) == a.merge(b)


def test_concurrent_writes_are_all_kept_until_one_sees_them():
    a, b = MVRegister(), MVRegister()
    a.set("x")
    b.set("y")
    a.update(b)
    assert a.value == ["x", "y"]
    a.set("z")
    assert b.merge(a).value == ["z"]


def test_an_enable_beats_a_concurrent_disable():
    a, b = Flag(), Flag()
    a.enable()
    b.update(a)
    b.disable()
    assert not a.merge(b)
    a.enable()
    assert a.merge(b)
