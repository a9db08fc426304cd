"""Acting on a Kafka cluster from outside, as its operator and its other users do."""

import json
import time
import uuid

from confluent_kafka import KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic

WAIT_S = 60


def until(condition):
    """Waits until `condition()` gives something true, and returns that."""
    deadline = time.monotonic() + WAIT_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {WAIT_S} s"
        time.sleep(0.05)
    return result


def total(db, stream, metric="n"):
    return sum(row.value for row in db.stats.query(stream, metric).rows)


def gauge(server, name, stream):
    """A metric of a running server, or None if it has none yet."""
    for line in server.request("GET", "/metrics").body.decode().splitlines():
        if line.startswith(f'{name}{{stream="{stream}"}} '):
            return float(line.split()[-1])
    return None


class Operator:
    def __init__(self, kafka):
        self._settings = {"bootstrap.servers": kafka.bootstrap, "log_level": 0}
        self.admin = AdminClient(self._settings)

    def topics(self, prefix=""):
        found = self.admin.list_topics(timeout=WAIT_S).topics
        return {name: topic for name, topic in found.items() if name.startswith(prefix)}

    def create(self, partitions=1, name=None, **config):
        name = name or f"user-{uuid.uuid4().hex}"
        config = {key.replace("_", "."): value for key, value in config.items()}
        self.admin.create_topics([NewTopic(name, partitions, 1, config=config)])[name].result()
        until(lambda: name in self.topics())
        return name

    def delete(self, name):
        self.admin.delete_topics([name])[name].result()
        until(lambda: name not in self.topics())

    def widen(self, name, partitions):
        self.admin.create_partitions([NewPartitions(name, partitions)])[name].result()
        until(lambda: len(self.topics()[name].partitions) == partitions)

    def expire(self, name, partition, offset):
        """Does at once what retention does: raises the partition's first offset."""
        [done] = self.admin.delete_records([TopicPartition(name, partition, offset)]).values()
        done.result()

    def config(self, name):
        [found] = self.admin.describe_configs([ConfigResource("topic", name)]).values()
        return {key: entry.value for key, entry in found.result().items()}

    def members(self, prefix):
        """How many partitions each member holds, in the one group with this prefix."""
        listed = self.admin.list_consumer_groups().result().valid
        groups = [group.group_id for group in listed if group.group_id.startswith(prefix)]
        try:
            described = self.admin.describe_consumer_groups(groups)[groups[0]] if groups else None
            members = described.result().members if described else []
        except KafkaException:
            return []
        return sorted(len(member.assignment.topic_partitions) for member in members)

    def producer(self, **settings):
        settings = {key.replace("_", "."): value for key, value in settings.items()}
        return Producer({**self._settings, "enable.idempotence": True, **settings})

    def produce(self, name, values, partition=0, *, producer=None, **options):
        """Dicts go as JSON."""
        producer = producer or self.producer(message_max_bytes=4 * 2**20)
        errors = []
        for value in values:
            producer.produce(
                name,
                json.dumps(value) if isinstance(value, dict) else value,
                partition=partition,
                on_delivery=lambda error, _: errors.append(error),
                **options,
            )
        assert producer.flush(WAIT_S) == 0
        assert not any(errors), errors
