"""The log that many servers share: Apache Kafka. docs/kafka.md runs it."""

from rillfold.errors import Unsupported
from rillfold.logs.contract import Log


def open_kafka_log(url: str, deployment: str) -> Log:
    """The log at `kafka://...`, under topics and a group that carry the name `deployment`.

    It connects on first use, so whatever needs no log goes on working while Kafka is down.
    """
    try:
        from rillfold.logs.kafka.log import KafkaLog
    except ModuleNotFoundError as error:
        if error.name != "confluent_kafka":
            raise
        raise Unsupported("A Kafka log needs its client: pip install 'rillfold[kafka]'") from error
    from rillfold.logs.kafka.address import parse

    return KafkaLog(parse(url), deployment)
