"""What needs no server: addresses, replication and the order of timestamps."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rillfold.drill.processes import free_port
from rillfold.engines.cassandra import open_cassandra
from rillfold.engines.cassandra.address import Tls, parse
from rillfold.engines.cassandra.hedging import Hedging
from rillfold.engines.cassandra.schema import replication
from rillfold.engines.cassandra.scores import to_score, to_timestamp
from rillfold.errors import Invalid, Unavailable


def test_an_address_with_everything():
    address = parse("cassandra://an%40n:p%2Fw:d@a,[::1]:9043,a/feeds?dc=east&timeout=2.5&ca=ca.pem")
    assert (address.hosts, address.port, address.keyspace) == (("a", "::1"), 9043, "feeds")
    assert (address.user, address.password) == ("an@n", "p/w:d")
    assert (address.dc, address.timeout_s) == ("east", 2.5)
    assert address.tls == Tls(Path("ca.pem"), None, None, "dns")
    assert "p/w" not in f"{address} {address!r}"


def test_an_address_with_nothing():
    address = parse("cassandra://127.0.0.1")
    assert (address.port, address.keyspace) == (9042, "rillfold")
    assert (address.dc, address.tls, address.user) == (None, None, None)


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("", "is written"),
        ("a@b/k", "Percent-encode"),
        ("a,/k", "Each Cassandra node"),
        ("a:70000/k", "Each Cassandra node"),
        ("a:1,b:2/k", "one port"),
        ("a/Feeds-1", "cannot name a keyspace"),
        ("a/k?timeuot=1", "Did you mean 'timeout'"),
        ("a/k?dc=", "needs a value"),
        ("a/k?timeout=nan", "timeout is seconds"),
        ("a/k?tls=false&ca=ca.pem", "tls=true"),
        ("a/k?cert=me.pem", "cert and key"),
        ("a/k?verify=none", "ip, dns or ca"),
    ],
)
def test_a_bad_address_names_its_fault_and_not_its_password(rest, cause):
    with pytest.raises(Invalid, match=cause) as caught:
        parse(f"cassandra://ann:hunter2@{rest}")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("password", ["hunter/2", "hunter?2", "1/hunter2", "1/k?hunter2"])
def test_a_password_that_is_not_encoded_is_not_repeated(password):
    with pytest.raises(Invalid, match="Percent-encode") as caught:
        parse(f"cassandra://ann:{password}@a/k")
    assert "hunter" not in str(caught.value)


@pytest.mark.parametrize(
    ("nodes", "regional", "replicas"),
    [
        ({"a": 1}, False, {"a": 1}),
        ({"a": 9}, False, {"a": 3}),
        ({"a": 4, "b": 4, "c": 1}, False, {"a": 1, "b": 1, "c": 1}),
        ({"a": 1, "b": 5}, False, {"a": 1, "b": 2}),
        ({"a": 1, "b": 2, "c": 2, "d": 2}, False, {"b": 1, "c": 1, "d": 1}),
        ({"east": 6, "west": 1}, True, {"east": 3, "west": 1}),
    ],
)
def test_replication_fits_the_nodes(nodes, regional, replicas):
    assert replication(nodes, regional) == replicas


@given(st.floats(allow_nan=False), st.floats(allow_nan=False))
def test_timestamps_are_in_the_order_of_their_scores(one, other):
    assert (to_timestamp(one) < to_timestamp(other)) == (one < other)
    assert to_score(to_timestamp(one)) == one
    assert -(2**63) < to_timestamp(-math.inf) - 1 < to_timestamp(one) < 2**63


async def test_nothing_listening_is_unavailable():
    port = free_port()
    with pytest.raises(Unavailable, match=f"127.0.0.1:{port}") as caught:
        await open_cassandra(f"cassandra://ann:hunter2@127.0.0.1:{port}/k")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("content", [None, b"not a certificate", b"\xff\xfe"])
async def test_an_unusable_tls_file_is_refused(tmp_path, content):
    if content:
        (tmp_path / "ca.pem").write_bytes(content)
    with pytest.raises(Invalid, match="TLS file"):
        await open_cassandra(f"cassandra://127.0.0.1:{free_port()}/k?ca={tmp_path / 'ca.pem'}")


def test_without_the_driver_the_error_says_what_to_install():
    program = """import asyncio, sys
sys.modules["acsylla"] = None
from rillfold.engines.cassandra import open_cassandra
asyncio.run(open_cassandra("cassandra://127.0.0.1:1"))"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr.strip().endswith("pip install 'rillfold[cassandra]'")


def test_requests_are_hedged_past_one_slow_zone_but_not_when_all_are_slow():
    hedging = Hedging()
    assert not hedging.helps
    hedging.possible = True

    def helps_after(latencies_s):
        return [hedging.note(took_s) or hedging.helps for took_s in latencies_s]

    # In a bulk call, the answers of the node that hangs come last.
    assert all(helps_after(([0.002] * 32 + [0.21] * 16) * 20))
    assert not any(helps_after([0.5] * 200)[32:])
    assert all(helps_after([0.002, 0.002, 5.0] * 100)[32:])
