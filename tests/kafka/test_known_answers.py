"""The Wikipedia edits through Kafka, into each engine that has no log of its own."""

import uuid

import pytest

import rillfold
from tests.support import wikipedia
from tests.support.server import Server
from tests.support.shared import shared

pytestmark = pytest.mark.slow


@pytest.fixture(params=["cassandra", "farm"])
def store(request):
    if request.param == "farm":
        return request.getfixturevalue("shared_farm").url()
    return request.getfixturevalue("cassandra").url("kafka_known_answers")


def test_known_answers(store, kafka, tmp_path):
    stream, file = f"edits-{uuid.uuid4().hex}", shared("data/wikipedia-edits.jsonl.gz")
    with Server(tmp_path, "--log", kafka.url(), store=store) as server:
        with rillfold.open(server.url) as db:
            db.streams.define(stream, wikipedia.DEFINITION)
            assert db.streams.load(stream, file).accepted == 39_244
            wikipedia.check_known_answers(wikipedia.python_query(db, stream))
        with rillfold.open(store, log=kafka.url(), background=False) as db:
            assert db.streams.load(stream, file).accepted == 0
            assert db.stats.query(stream, "edits").lag == 0
            wikipedia.check_known_answers(wikipedia.python_query(db, stream))
            db.streams.drop(stream)
