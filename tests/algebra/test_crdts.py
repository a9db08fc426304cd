"""The laws, a naive model, and states that nobody vouches for."""

import copy
import json
import os
import pickle
from functools import reduce
from random import Random

import pytest

from rillfold import Conflict, Invalid, TooLarge, limits
from rillfold.algebra.crdts import (
    TYPES,
    Clock,
    GCounter,
    GSet,
    LWWRegister,
    ORMap,
    ORSet,
    PNCounter,
    Replicated,
    TwoPhaseSet,
    VectorClock,
    decode,
)
from rillfold.algebra.laws import check_merge
from tests.support.crdts import history

every_type = pytest.mark.parametrize("name", TYPES)


@every_type
def test_merge_laws(name):
    """Separate histories use the same actors, so the laws hold even where those were misused."""
    random = Random(1)
    pool = [state for _ in range(6) for part in history(name, random, 14) for state in part]
    check_merge(lambda r: r.choice(pool), Replicated.merge, empty=TYPES[name](), rounds=40)


@every_type
def test_merging_deltas_in_any_order_equals_merging_states(name):
    for seed in range(20):
        random = Random(seed)
        copies, deltas = history(name, random, 25)
        whole = reduce(Replicated.merge, copies)
        deltas += random.choices(deltas, k=5)
        random.shuffle(deltas)
        pieced = TYPES[name]()
        for delta in deltas:
            pieced.update(decode(delta.encode()))
        assert (pieced, pieced.value, pieced.encode()) == (whole, whole.value, whole.encode()), seed
        assert decode(whole.encode()) == whole


@pytest.mark.parametrize("seed", range(20))
def test_a_map_agrees_with_a_model_that_keeps_every_operation(seed):
    """In the model, each change has its own id, and a remove is the set of ids that it saw."""
    random = Random(seed)
    maps = [ORMap(actor) for actor in "ABC"]
    made, cancelled = [{} for _ in maps], [set() for _ in maps]
    for step in range(60):
        at, other = random.randrange(3), random.randrange(3)
        field, element, roll = random.choice("kl"), random.choice("xy"), random.random()
        seen = made[at].items()
        if roll < 0.25:
            maps[at].counter(field).increment(amount := random.choice([-2, 1, 5]))
            made[at][step] = field, amount
        elif roll < 0.5:
            maps[at].set(field).add(element)
            made[at][step] = field, element
        elif roll < 0.6:
            maps[at].set(field).remove(element)
            cancelled[at] |= {number for number, what in seen if what == (field, element)}
        elif roll < 0.7:
            maps[at].remove(field)
            cancelled[at] |= {number for number, what in seen if what[0] == field}
        else:
            maps[at].update(maps[other])
            made[at] |= made[other]
            cancelled[at] |= cancelled[other]
        live = [x for n, (f, x) in made[at].items() if f == field and n not in cancelled[at]]
        assert maps[at].counter(field).value == sum(x for x in live if isinstance(x, int))
        assert maps[at].set(field).value == {x for x in live if isinstance(x, str)}


def test_a_set_keeps_nothing_of_what_was_removed_and_deltas_are_small():
    tags = ORSet("A")
    tags.add(*map(str, range(1000)))
    tags.take_delta()
    tags.add("one more")
    assert len(tags.take_delta().encode()) < 100
    tags.clear()
    assert json.loads(tags.encode()) == {"format": 1, "type": "set", "seen": {"A": [[1, 1001]]}}


def test_copies_never_share_an_actor():
    original = PNCounter()
    original.increment()
    twins = [copy.copy(original), copy.deepcopy(original), pickle.loads(pickle.dumps(original))]
    twins += [original.copy(), decode(original.encode()), original]
    for twin in twins:
        twin.increment()
    assert reduce(Replicated.merge, twins).value == 1 + len(twins)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_takes_a_new_actor():
    counter = PNCounter("parent")
    counter.increment()
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            counter.increment()
            os.write(writing, counter.encode())
        finally:
            os._exit(0)
    os.close(writing)
    counter.increment()
    with os.fdopen(reading, "rb") as pipe:
        assert counter.merge(decode(pipe.read())).value == 3
    os.waitpid(child, 0)


def test_a_clock_is_a_vector_clock():
    clock = Clock()
    clock.tick("a")
    clock.observe(other := VectorClock({"a": 0, "b": 2}))
    assert clock.vector == VectorClock({"a": 1}).merge(other)


def test_a_change_that_is_refused_changes_nothing():
    gone, deep = TwoPhaseSet(), ORMap()
    gone.remove("x")
    for _ in range(limits.MAP_DEPTH):
        deep = deep.map("in")
    for value, action, error in [
        (GCounter(), lambda v: v.increment(-1), Invalid),
        (PNCounter(), lambda v: v.increment(1.5), Invalid),
        (PNCounter(), lambda v: v.decrement(True), Invalid),
        (PNCounter(), lambda v: v.increment(2**63), TooLarge),
        (ORSet(), lambda v: v.add("fine", 7), Invalid),
        (GSet(), lambda v: v.add("fine", "x" * 1025), TooLarge),
        (gone, lambda v: v.add("fine", "x"), Conflict),
        (LWWRegister(), lambda v: v.set(float("nan")), Invalid),
        (LWWRegister(), lambda v: v.set("x" * limits.REGISTER_BYTES), TooLarge),
        (ORMap(), lambda v: v.field("k", GSet), Invalid),
        (ORMap(), lambda v: v.update(ORSet()), Invalid),
        (ORMap(), lambda v: v.set("k").encode(), Invalid),
        (deep, lambda v: v.map("in"), TooLarge),
    ]:
        before = value.value
        with pytest.raises(error):
            action(value)
        assert value.value == before


SEEN = {"seen": {"A": [[1, 1]]}}
BAD_STATES = {
    "format is 2": {"format": 2},
    "no type 'sett'": {"type": "sett"},
    "unknown field": {"more": 1},
    "ends before": {"seen": {"A": [[2, 1]]}},
    "not among those seen": {"tags": [[[], "x", "A", 1]]},
    "twice": {**SEEN, "tags": [[[], "x", "A", 1], [[], "y", "A", 1]]},
    "set cannot hold": {"tallies": [[[], "A", 1, 0, 0, 0]]},
    "set has no field": {**SEEN, "tags": [[[["k", "set"]], "x", "A", 1]]},
    "map cannot hold": {"type": "map", **SEEN, "tags": [[[], "x", "A", 1]]},
    "map has no field": {"type": "map", "marks": [[[["k", "g-set"]], "x", 0, False, ""]]},
    "nest more": {"type": "map", **SEEN, "tags": [[[["k", "map"]] * 17, "x", "A", 1]]},
    "g-counter cannot": {"type": "g-counter", "tallies": [[[], "A", 1, 1, 0, 0]]},
    "is reset than": {"type": "counter", "tallies": [[[], "A", 1, 0, 2, 0]]},
    ">= 0": {"type": "counter", "tallies": [[[], "A", -1, 0, 0, 0]]},
    "g-set cannot": {"type": "g-set", "marks": [[[], "x", 0, True, ""]]},
    "register cannot": {"type": "register", "marks": [[[], "", 1, False, "{not json"]]},
    "mv-register cannot": {
        "type": "mv-register",
        **SEEN,
        "tags": [[[], "[" * 200 + "]" * 200, "A", 1]],
    },
}


@pytest.mark.parametrize("complaint", BAD_STATES)
def test_a_state_that_no_copy_could_have_is_refused(complaint):
    with pytest.raises(Invalid, match=complaint):
        decode(json.dumps({"format": 1, "type": "set", **BAD_STATES[complaint]}))


@every_type
def test_damaged_bytes_are_refused_or_make_a_sound_value(name):
    random = Random(0)
    whole = reduce(Replicated.merge, history(name, random, 20)[0])
    refused = 0
    for _ in range(100):
        damaged = bytearray(whole.encode())
        damaged[random.randrange(len(damaged))] = random.choice(b'019a"[],-\xff')
        try:
            merged = whole.merge(decode(bytes(damaged)))
        except Invalid:
            refused += 1
        else:
            assert decode(merged.encode()).value == merged.value
    assert refused > 50


def test_a_vast_run_of_dots_is_never_walked():
    tags = ORSet("A")
    tags.add("x")
    tags.update(decode(json.dumps({"format": 1, "type": "set", "seen": {"A": [[1, 2**63 - 1]]}})))
    assert tags.value == set()
    with pytest.raises(TooLarge):
        tags.add("y")
