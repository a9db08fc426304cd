"""The two kinds of deployment."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rillfold.drill.cassandra import Cassandra
from rillfold.drill.deployment import ZONES, Deployment, Zone
from rillfold.drill.jvm import require_tools
from rillfold.drill.kafka import Kafka
from rillfold.drill.processes import Process
from rillfold.drill.proxy import FaultProxy
from rillfold.drill.redis import RedisFarm, RedisServer
from rillfold.errors import Unsupported


class FarmZones(Deployment):
    """A Redis replica in each zone, which comes back from its last snapshot."""

    engine, replica, fault_s, pause_s = "farm", "Redis", 5, 0.025

    def _launch(self, stack: ExitStack) -> list[dict[Process, Sequence[FaultProxy]]]:
        _require("redis", "hiredis")
        self.farm = farm = stack.enter_context(RedisFarm(self.folder, proxied=True))
        self.store = farm.url()
        return [{server: proxies} for server, proxies in zip(farm, farm.proxies, strict=True)]

    def _wait_for_storage(self) -> None:
        """A Redis is ready when its `start` returns."""

    def storage_is_whole(self) -> bool:
        return self.farm.whole()

    def save(self, zone: Zone) -> None:
        self._redis(zone).ask("SAVE")

    def wipe(self, zone: Zone) -> None:
        self._redis(zone).ask("FLUSHALL")
        self._redis(zone).snapshot.unlink(missing_ok=True)

    def _redis(self, zone: Zone) -> RedisServer:
        return self.farm.replicas[self.zones.index(zone)][0]


class CassandraZones(Deployment):
    """A Cassandra node and a Kafka broker in each zone, with the zone as its data centre."""

    engine, replica, fault_s, pause_s = "cassandra", "Cassandra node and Kafka broker", 20, 1

    def __init__(
        self,
        folder: Path,
        cassandra: dict[str, Any] | None = None,
        kafka: dict[str, Any] | None = None,
        log_options: str = "",
    ) -> None:
        """Takes further settings for the nodes and the brokers, and for the log's URL."""
        super().__init__(folder)
        self._cassandra_settings = {
            # Hints count as pending while they are on disk, so they must get there soon.
            "hints_flush_period": "200ms",
            # Idle workers spin, and here they would take the time from eight other processes.
            "concurrent_reads": 2,
            "concurrent_writes": 2,
        } | (cassandra or {})
        self._kafka_settings, self._log_options = kafka, log_options

    def _launch(self, stack: ExitStack) -> list[dict[Process, Sequence[FaultProxy]]]:
        _require("cassandra,kafka", "acsylla", "confluent_kafka")
        require_tools()
        places = [(zone, "rack1") for zone in ZONES]
        cassandra = Cassandra(self.folder, places, proxied=True, settings=self._cassandra_settings)
        self.cassandra = stack.enter_context(closing(cassandra))
        for node in cassandra.nodes:
            node.start()
        kafka = Kafka(self.folder, len(ZONES), proxied=True, settings=self._kafka_settings)
        self.kafka = stack.enter_context(closing(kafka))
        self.store, self.log = cassandra.url(), kafka.url() + self._log_options
        return [
            {each.nodes[index]: each.proxies[index] for each in (cassandra, kafka)}
            for index in range(len(ZONES))
        ]

    def _wait_for_storage(self) -> None:
        for node in (*self.cassandra.nodes, *self.kafka.nodes):
            node.wait_ready()

    def storage_is_whole(self) -> bool:
        return self.cassandra.whole() and self.kafka.whole()

    def save(self, zone: Zone) -> None:
        """Both write everything to their logs."""

    def wipe(self, zone: Zone) -> None:
        self.cassandra.wipe(self.zones.index(zone))
        self.kafka.wipe(self.zones.index(zone))


ENGINES: dict[str, type[Deployment]] = {each.engine: each for each in (FarmZones, CassandraZones)}


def _require(extras: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise Unsupported(f"This drill needs more packages: pip install 'rillfold[{extras}]'")
