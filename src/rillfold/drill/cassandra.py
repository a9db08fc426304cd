"""A local Apache Cassandra cluster, for drills, tests and benchmarks."""

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from rillfold.drill.jvm import PASSWORD, Ensemble, Java, Keystore, classpath, java
from rillfold.drill.processes import free_port
from rillfold.drill.proxy import FaultProxy

VERSION = "5.0.9"
JAVA_RELEASE = 17
"""The newest that Cassandra 5 runs on: it installs a security manager, which Java 24 removed."""
JAMM_JAR = "jamm-0.4.0.jar"
MAIN_CLASS = "org.apache.cassandra.service.CassandraDaemon"

REPLACEMENT_DELAY_MS = 5000
"""How long a replacement listens to gossip before it picks the nodes to stream from."""

ONE_NODE = (("dc1", "rack1"),)
THREE_RACKS = (("dc1", "rack1"), ("dc1", "rack2"), ("dc1", "rack3"))
TWO_REGIONS = (("east", "rack1"), ("west", "rack1"))

USER = "cassandra"
"""The superuser that a new cluster makes for itself. Its password is its name."""

# What Cassandra's own jvm17-server.options lets it reach inside the JDK.
_EXPORTS = """java.base/jdk.internal.misc java.base/jdk.internal.ref java.base/sun.nio.ch
    java.base/java.lang.ref java.management.rmi/com.sun.jmx.remote.internal.rmi
    java.rmi/sun.rmi.registry java.rmi/sun.rmi.server java.sql/java.sql jdk.unsupported/sun.misc"""
_OPENS = """java.base/java.lang java.base/java.lang.module java.base/java.lang.reflect
    java.base/java.io java.base/java.nio java.base/java.math java.base/java.util
    java.base/java.util.concurrent java.base/java.util.concurrent.atomic java.base/sun.nio.ch
    java.base/jdk.internal.loader java.base/jdk.internal.ref java.base/jdk.internal.reflect
    java.base/jdk.internal.math java.base/jdk.internal.module java.base/jdk.internal.util.jar
    jdk.management/com.sun.management.internal"""

_LOGBACK = """<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%date{HH:mm:ss.SSS} %level %logger{0} %msg%n</pattern></encoder>
  </appender>
  <root level="INFO"><appender-ref ref="out"/></root>
</configuration>"""


class Cassandra(Ensemble):
    """One node for each (data centre, rack) in `places`, with its files under `folder`.

    With `auth`, clients log in as `USER`. With `tls`, they must speak TLS and trust `ca_file`.
    `tuned` turns on the optimising compiler and a larger heap, for benchmarks. `settings` are
    added to every node's cassandra.yaml. With `proxied`, clients and other nodes reach each node
    through fault proxies.
    """

    def __init__(
        self,
        folder: Path,
        places: Sequence[tuple[str, str]] = ONE_NODE,
        *,
        auth: bool = False,
        tls: bool = False,
        tuned: bool = False,
        proxied: bool = False,
        settings: dict[str, Any] | None = None,
    ) -> None:
        # Drivers expect a cluster's nodes to share a port, so each takes its own address.
        self.hosts = [f"127.0.0.{index + 1}" for index in range(len(places))]
        self.port = free_port()
        self.auth = auth
        keystore = Keystore(folder, self.hosts) if tls else None
        self.ca_file = keystore and keystore.ca_file
        self._gossip_port = free_port()
        shared = _settings(self.port, self._gossip_port, auth, keystore) | (settings or {})
        self.nodes, proxies = [], []
        for index, (host, (dc, rack)) in enumerate(zip(self.hosts, places, strict=True)):
            token = -(2**63) + (2 * index + 1) * 2**63 // len(places)
            bound = f"127.0.1.{index + 1}" if proxied else host
            own = {"listen_address": bound, "rpc_address": bound, "initial_token": str(token)}
            own |= {"broadcast_address": host, "broadcast_rpc_address": host}
            home = folder / f"cassandra-{index}"
            (home / "triggers").mkdir(parents=True)
            (home / "cassandra.yaml").write_text(json.dumps(shared | own))
            (home / "cassandra-rackdc.properties").write_text(f"dc={dc}\nrack={rack}\n")
            (home / "logback.xml").write_text(_LOGBACK)
            self.nodes.append(_node(home, len(places), tuned))
            if proxied:
                ports = self.port, self._gossip_port
                proxies.append([FaultProxy(p, target_host=bound, port=p, host=host) for p in ports])
        self.proxies = proxies

    def start(self) -> Self:
        super().start()
        if self.auth:
            # One node makes the superuser, once, and may do so after it has begun to listen.
            made = b"Created default superuser role"
            self.nodes[0].wait_until(lambda: any(made in n.log.read_bytes() for n in self.nodes))
        return self

    def wipe(self, index: int) -> None:
        """Kills a node and deletes its data. It next starts as its own replacement, which
        streams the data from the other nodes before it serves."""
        node, host = self.nodes[index], self.hosts[index]
        node.kill()
        for name in ("data", "commitlog", "hints", "saved_caches"):
            shutil.rmtree(node.home / name)
        file = node.home / "cassandra.yaml"
        others = [other for other in self.hosts if other != host]
        changes = {"auto_bootstrap": True, "seed_provider": _seeds(others, self._gossip_port)}
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))
        node.command[-1:] = [
            f"-Dcassandra.replace_address_first_boot={host}:{self._gossip_port}",
            f"-Dcassandra.ring_delay_ms={REPLACEMENT_DELAY_MS}",
            MAIN_CLASS,
        ]

    def whole(self) -> bool:
        """Whether every node sees the others up, and keeps no writes that one of them missed."""
        for node in self.nodes:
            peers = dict(re.findall(r"InetAddress (\S+) is now (UP|DOWN)", node.output()))
            if list(peers.values()) != ["UP"] * (len(self.nodes) - 1):
                return False
        return not any(any(node.home.glob("hints/*.hints")) for node in self.nodes)

    def url(self, keyspace: str = "rillfold", dc: str | None = None) -> str:
        """The value of `--store` for this cluster."""
        login = f"{USER}:{USER}@" if self.auth else ""
        options = [f"dc={dc}"] * bool(dc) + [f"ca={self.ca_file}"] * bool(self.ca_file)
        query = "?" + "&".join(options) if options else ""
        return f"cassandra://{login}{','.join(self.hosts)}:{self.port}/{keyspace}{query}"


def _settings(port: int, gossip_port: int, auth: bool, keystore: Keystore | None) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "cluster_name": f"rillfold-{gossip_port}",
        "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
        "endpoint_snitch": "GossipingPropertyFileSnitch",
        "seed_provider": _seeds(["127.0.0.1"], gossip_port),
        "storage_port": gossip_port,
        "native_transport_port": port,
        "start_native_transport": True,
        "num_tokens": 1,
        "auto_bootstrap": False,
        "auto_snapshot": False,
        "commitlog_sync": "periodic",
        "commitlog_sync_period": "10000ms",
        "commitlog_total_space": "512MiB",
        "file_cache_size": "32MiB",
        "networking_cache_size": "32MiB",
        "key_cache_size": "8MiB",
        "counter_cache_size": "0MiB",
        "concurrent_reads": 8,
        "concurrent_writes": 8,
        "concurrent_counter_writes": 2,
        "concurrent_materialized_view_writes": 2,
        "native_transport_max_threads": 32,
        "paxos_variant": "v2",
        "crypto_provider": {"class_name": "org.apache.cassandra.security.JREProvider"},
    }
    if auth:
        settings["authenticator"] = "PasswordAuthenticator"
    if keystore:
        settings["client_encryption_options"] = {
            "enabled": True,
            "optional": False,
            "keystore": str(keystore.file),
            "keystore_password": PASSWORD,
            "store_type": "PKCS12",
        }
    return settings


def _seeds(hosts: Sequence[str], port: int) -> list[dict[str, Any]]:
    seeds = ",".join(f"{host}:{port}" for host in hosts)
    provider = "org.apache.cassandra.locator.SimpleSeedProvider"
    return [{"class_name": provider, "parameters": [{"seeds": seeds}]}]


def _node(home: Path, count: int, tuned: bool) -> Java:
    jars = classpath(f"org.apache.cassandra:cassandra-all:{VERSION}")
    properties = {
        "cassandra.config": (home / "cassandra.yaml").resolve().as_uri(),
        "cassandra-rackdc.properties": (home / "cassandra-rackdc.properties").resolve().as_uri(),
        "cassandra.storagedir": home,
        "cassandra.triggers_dir": home / "triggers",
        "cassandra-foreground": "yes",
        "cassandra.skip_wait_for_gossip_to_settle": 0,
        "cassandra.ring_delay_ms": 1000,
        "cassandra.superuser_setup_delay_ms": 0,
        "cassandra.auth_bcrypt_gensalt_log2_rounds": 4,
        # Nodes with fixed tokens and no data need not wait for each other to start.
        "cassandra.allow_unsafe_join": "true",
        # By default a node spends seconds on sizing 100,000 rows, and wakes 500 times a second.
        "cassandra.memtable_row_overhead_computation_step": 1000,
        "cassandra.approximate_time_precision_ms": 20,
        "io.netty.tryReflectionSetAccessible": "true",
        "logback.configurationFile": home / "logback.xml",
    }
    options = [
        f"-javaagent:{jars / JAMM_JAR}",
        *(f"--add-exports={package}=ALL-UNNAMED" for package in _EXPORTS.split()),
        *(f"--add-opens={package}=ALL-UNNAMED" for package in _OPENS.split()),
        *(f"-D{name}={value}" for name, value in properties.items()),
    ]
    start = java(jars, heap_mb=2048 if tuned else 768, tuned=tuned, release=JAVA_RELEASE)
    command = [*start, *options, MAIN_CLASS]
    return Java(home, command, ready={"Startup complete": 1, "is now UP": count - 1})
