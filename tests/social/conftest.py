import uuid

import pytest

import rillfold


@pytest.fixture(scope="module")
def store(any_store):
    """A database on each engine, and through a server."""
    with rillfold.open(any_store) as db:
        yield db


@pytest.fixture
def name():
    """Makes names that no other test uses."""
    unique = uuid.uuid4().hex[:8]
    return lambda text: f"{unique}:{text}"


@pytest.fixture
def db():
    with rillfold.open(":memory:", background=False) as opened:
        yield opened
