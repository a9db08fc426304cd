"""`db.values` on every engine, and through a server."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from random import Random

import pytest

import rillfold
from rillfold.algebra.crdts import TYPES, ORMap, Replicated, VectorClock
from tests.support.crdts import history


@pytest.fixture(scope="module")
def clients(any_store):
    """`db.values` of two clients of one store."""
    with rillfold.open(any_store) as one, rillfold.open(any_store) as other:
        yield one.values, other.values


@pytest.fixture
def key():
    return f"{uuid.uuid4().hex} /é?"


def test_everyday_calls(clients, key):
    values, other = clients
    assert (values.get(key), values.get(key, "counter")) == (None, 0)
    values.increment(key, 5)
    other.increment(key, -2)
    assert values.get(key) == 3
    other.clear(key, "counter")
    values.increment(key)
    values.add(key, "b", "a", "007")
    other.remove(key, "b", "never there")
    values.set(key, {"n": [1, None]}, time="2100-01-01")
    other.set(key, {"n": 2})
    values.enable(key)
    values.tick(key, "phone")
    other.merge(key, VectorClock({"laptop": 3}))
    kinds = ["counter", "set", "register", "flag", "clock"]
    found = [1, ["007", "a"], {"n": 2}, True, {"laptop": 3, "phone": 1}]
    assert [other.get(key, kind) for kind in kinds] == found
    with pytest.raises(rillfold.Invalid, match="several types"):
        values.get(key)


def test_a_copy_changed_offline_merges_with_what_happened_meanwhile(clients, key):
    values, other = clients
    values.increment(key, 5, path=["cart", "apples"])
    values.add(key, "gift", path="tags")
    offline = other.fetch(key, ORMap)
    offline.remove("cart")
    offline.set("tags").add("urgent")
    values.increment(key, 1, path=["cart", "apples"])
    values.remove(key, "tags", type="map")
    for copy in offline.take_delta(), offline, offline:
        other.merge(key, copy)
        assert values.get(key) == {"cart": {"apples": 1}, "tags": ["urgent"]}


@pytest.mark.slow
def test_every_type_is_stored_as_the_merge_of_its_deltas(clients, key):
    for name, kind in TYPES.items():
        copies, deltas = history(name, random := Random(name), 40 if name == "map" else 5)
        for delta in random.sample(deltas, len(deltas)):
            random.choice(clients).merge(key, delta)
        assert clients[0].fetch(key, kind) == reduce(Replicated.merge, copies)


@pytest.mark.slow
def test_racing_clients_lose_no_increment(clients, key):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: clients[n % 2].increment(key, n), range(200)))
    assert clients[0].get(key) == sum(range(200))
