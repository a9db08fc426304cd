import uuid

import pytest

import rillfold


@pytest.fixture(scope="module")
def feeds(any_store):
    """`db.feeds` on each engine, and through a server."""
    with rillfold.open(any_store) as db:
        yield db.feeds


@pytest.fixture
def name():
    """Makes feed names that no other test uses."""
    unique = uuid.uuid4().hex[:8]
    return lambda feed: f"{unique}:{feed}"
