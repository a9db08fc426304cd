"""One Cassandra node and one Kafka broker for the whole test run, each started on first use.

Tests share them, so each takes a keyspace, space or topic of its own and leaves the servers up.
A test that kills a server starts its own, after asking for the `java` fixture.
"""

import os

import pytest

from rillfold.drill.cassandra import JAVA_RELEASE, Cassandra
from rillfold.drill.jvm import find_java, missing_tools
from rillfold.drill.kafka import Kafka


@pytest.fixture(scope="session")
def java():
    """Skips where Java or Maven is missing, except under CI, where that is a failure."""
    if missing := missing_tools() + [f"Java {JAVA_RELEASE}"] * (not find_java(JAVA_RELEASE)):
        refuse = pytest.fail if os.environ.get("CI") else pytest.skip
        refuse(f"not installed: {', '.join(missing)}")


@pytest.fixture(scope="session")
def cassandra(java, tmp_path_factory):
    with Cassandra(tmp_path_factory.mktemp("cassandra")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def kafka(java, tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as cluster:
        yield cluster
