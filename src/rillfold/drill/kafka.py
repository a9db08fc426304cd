"""A local Apache Kafka cluster in KRaft mode, for drills, tests and benchmarks."""

import base64
import shutil
import uuid
from pathlib import Path
from typing import Any

lazy from confluent_kafka import KafkaException
lazy from confluent_kafka.admin import AdminClient

from rillfold.drill.jvm import PASSWORD, Ensemble, Java, Keystore, classpath, java, run
from rillfold.drill.processes import LOOPBACK, free_port
from rillfold.drill.proxy import FaultProxy

ARTIFACTS = ("org.apache.kafka:kafka_2.13:4.4.0", "org.slf4j:slf4j-simple:1.7.36")

USER = "rillfold"
LISTENERS = ("CLIENT", "BROKER", "CONTROLLER")


class Kafka(Ensemble):
    """`brokers` brokers, each in its own rack and each a controller, with files under `folder`.

    With `sasl`, clients log in as `USER` with `PASSWORD`, by PLAIN or SCRAM. With `tls`, they must
    speak TLS and trust `ca_file`. `tuned` turns on the optimising compiler, for benchmarks.
    `settings` are added to every broker's server.properties. With `proxied`, clients and other
    brokers reach each broker through fault proxies.
    """

    def __init__(
        self,
        folder: Path,
        brokers: int = 1,
        *,
        sasl: bool = False,
        tls: bool = False,
        tuned: bool = False,
        proxied: bool = False,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.sasl = sasl
        bound = [[free_port() for _ in LISTENERS] for _ in range(brokers)]
        self.proxies = [[FaultProxy(port) for port in ports] for ports in bound if proxied]
        dialled = [[proxy.port for proxy in proxies] for proxies in self.proxies] or bound
        self.addresses = [f"{LOOPBACK}:{ports[0]}" for ports in dialled]
        controllers = [f"{LOOPBACK}:{ports[-1]}" for ports in dialled]
        keystore = Keystore(folder, [LOOPBACK]) if tls else None
        self.ca_file = keystore and keystore.ca_file
        shared = _settings(controllers) | _security(sasl, keystore) | (settings or {})
        jars = classpath(*ARTIFACTS)
        # An id that began with "-" would be read as an option.
        cluster_id = base64.urlsafe_b64encode(b"\0" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        logins = [
            f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]"
            for bits in ((256, 512) if sasl else ())
        ]
        self.nodes = []
        for index in range(brokers):
            home = folder / f"kafka-{index}"
            home.mkdir(parents=True)
            own = {
                "node.id": index,
                "broker.rack": f"rack{index + 1}",
                "listeners": _listeners(bound[index]),
                "advertised.listeners": _listeners(dialled[index]),
                "log.dirs": home / "data",
            }
            config = home / "server.properties"
            config.write_text("".join(f"{key}={value}\n" for key, value in (shared | own).items()))
            storage = ["kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", str(config)]
            run(home, *java(jars), *storage, *logins)
            command = [*java(jars, heap_mb=512, tuned=tuned), "kafka.Kafka", str(config)]
            self.nodes.append(Java(home, command, ready={"Kafka Server started": 1}))

    @property
    def bootstrap(self) -> str:
        """The value of a client's `bootstrap.servers`."""
        return ",".join(self.addresses)

    def wipe(self, index: int) -> None:
        """Kills a broker and deletes its partitions. It keeps its seat among the controllers."""
        self.nodes[index].kill()
        for entry in (self.nodes[index].home / "data").iterdir():
            if entry.is_dir() and not entry.name.startswith("__cluster_metadata"):
                shutil.rmtree(entry)

    def whole(self) -> bool:
        """Whether every broker is in the cluster, and every replica is in sync."""
        admin = AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})
        try:
            cluster = admin.list_topics(timeout=2)
        except KafkaException:
            return False
        partitions = [each for t in cluster.topics.values() for each in t.partitions.values()]
        in_sync = all(len(each.isrs) == len(each.replicas) for each in partitions)
        return in_sync and len(cluster.brokers) == len(self.nodes)

    def url(self) -> str:
        """The value of `--log` for this cluster."""
        login = f"{USER}:{PASSWORD}@" if self.sasl else ""
        return f"kafka://{login}{self.bootstrap}" + (f"?ca={self.ca_file}" if self.ca_file else "")


def _listeners(ports: list[int]) -> str:
    pairs = zip(LISTENERS, ports, strict=True)
    return ",".join(f"{name}://{LOOPBACK}:{port}" for name, port in pairs)


def _settings(controllers: list[str]) -> dict[str, Any]:
    replicas = min(len(controllers), 3)
    in_sync = replicas // 2 + 1
    return {
        "process.roles": "broker,controller",
        "controller.quorum.voters": ",".join(f"{n}@{at}" for n, at in enumerate(controllers)),
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "BROKER",
        "auto.create.topics.enable": "false",
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": replicas,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": in_sync,
        "share.coordinator.state.topic.replication.factor": replicas,
        "share.coordinator.state.topic.min.isr": in_sync,
        "group.initial.rebalance.delay.ms": 0,
        # Lets a test evict a frozen consumer in seconds.
        "group.min.session.timeout.ms": 1000,
        "log.cleaner.dedupe.buffer.size": 8 * 2**20,
        "num.network.threads": 2,
        "num.io.threads": 2,
    }


def _security(sasl: bool, keystore: Keystore | None) -> dict[str, Any]:
    protocol = ("SASL_" if sasl else "") + ("SSL" if keystore else "PLAINTEXT")
    protocols = f"CLIENT:{protocol},BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT"
    settings: dict[str, Any] = {"listener.security.protocol.map": protocols}
    if sasl:
        package = "org.apache.kafka.common.security"
        scram = f"{package}.scram.ScramLoginModule required;"
        modules = {
            "plain": f'{package}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
            "scram-sha-256": scram,
            "scram-sha-512": scram,
        }
        settings["sasl.enabled.mechanisms"] = ",".join(modules).upper()
        for mechanism, module in modules.items():
            settings[f"listener.name.client.{mechanism}.sasl.jaas.config"] = module
    if keystore:
        settings["ssl.keystore.type"] = "PKCS12"
        settings["ssl.keystore.location"] = keystore.file
        settings["ssl.keystore.password"] = PASSWORD
    return settings
