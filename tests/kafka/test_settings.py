"""What needs no broker: the URL, and a store's identity."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from rillfold.engines.sqlite import open_sqlite
from rillfold.errors import Invalid
from rillfold.logs.kafka.address import parse
from rillfold.operations.identity import identify


def test_a_url_gives_brokers_a_login_and_options():
    address = parse("kafka://ann:p%40ss@a,[::1]:9093?tls=true&sasl=PLAIN&partitions=12&prefix=x")
    assert (address.brokers, address.partitions, address.prefix) == ("a:9092,[::1]:9093", 12, "x")
    assert address.security["security.protocol"] == "sasl_ssl"
    assert (address.security["sasl.mechanism"], address.security["sasl.password"]) == (
        "PLAIN",
        "p@ss",
    )
    assert "p@ss" not in f"{address} {address!r}"


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("a:9092", "A log is written kafka://"),
        ("kafka://ann:hunter2/x@a", "Percent-encode"),
        ("kafka://ann:hunter2", "Each Kafka broker"),
        ("kafka://ann@a", "takes both"),
        ("kafka://a?sasl=plain", "takes both"),
        ("kafka://ann:hunter2@a?sasl=gssapi", "one of scram-sha-512"),
        ("kafka://a:70000", "Each Kafka broker"),
        ("kafka://a?partition=4", "Did you mean 'partitions'"),
        ("kafka://a?partitions=0", "from 1 to 256"),
        ("kafka://a?prefix=a/b", "prefix is up to"),
        ("kafka://a?timeout=", "needs a value"),
        ("kafka://a?tls=false", "Write tls=true"),
        ("kafka://a?cert=c.pem", "cert and key"),
        ("kafka://a?ca=absent.pem", "not a file"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(url, complaint):
    with pytest.raises(Invalid, match=complaint) as caught:
        parse(url)
    assert "hunter2" not in str(caught.value)


async def test_each_store_keeps_an_identity_of_its_own(tmp_path):
    names = []
    for folder in "aba":
        (tmp_path / folder).mkdir(exist_ok=True)
        engine = await open_sqlite(tmp_path / folder)
        names.append(await identify(engine))
        await engine.close()
    assert names[0] == names[2] != names[1]


class QuorumRows:
    """Three replicas of one row. Each call reaches two of them, one at a time, after any delay."""

    def __init__(self, chance):
        self._chance, self._replicas = chance, [set(), set(), set()]

    async def write(self, space, cells):
        async for replica in self._two():
            replica.update((column, stamp, value) for _, column, stamp, value, _ in cells)

    async def read(self, space, slices):
        return [[column async for replica in self._two() for column in list(replica)]]

    async def _two(self):
        for replica in self._chance.sample(self._replicas, 2):
            for _ in range(self._chance.choice([0, 1, 2, 5, 30])):
                await asyncio.sleep(0)
            yield replica


async def test_servers_that_start_together_agree_on_the_identity():
    for seed in range(300):
        engine = SimpleNamespace(region="", rows=QuorumRows(random.Random(seed)))
        names = await asyncio.gather(*(identify(engine) for _ in range(2 + seed % 3)))
        assert set(names) == {await identify(engine)}, seed
