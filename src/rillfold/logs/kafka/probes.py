"""Asking whether Kafka is there."""

from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from rillfold.concurrency import in_thread
from rillfold.logs.kafka.address import Address, parse
from rillfold.logs.kafka.clients import Clients

TIMEOUT_S = 4.0
THREADS_PER_BROKER = 3
"""Probes of a broker that hangs overlap, and must not take the threads that requests use."""


def probes(url: str) -> list[Callable[[], Awaitable[object]]]:
    """One for each broker that the URL names."""
    address = parse(url)
    brokers = [replace(address, brokers=broker) for broker in address.brokers.split(",")]
    threads = ThreadPoolExecutor(THREADS_PER_BROKER * len(brokers), "rillfold-probe")
    return [partial(in_thread, partial(_ask, broker), threads) for broker in brokers]


def _ask(broker: Address) -> None:
    """With a new client, since an old one goes on waiting for whichever broker it last chose."""
    clients = Clients(broker, "probe")
    admin = clients.make(AdminClient, {})
    try:
        admin.list_topics(f"{broker.prefix}-probe", timeout=TIMEOUT_S)
    except KafkaException as error:
        admin.poll(0)  # Brings in what went wrong with the connection.
        raise clients.failure("be reached", error.args[0]) from None
