import uuid

import pytest

import rillfold


@pytest.fixture(
    scope="module",
    params=["sqlite", "http", "farm", pytest.param("cassandra", marks=pytest.mark.slow)],
)
def feeds(request, tmp_path_factory):
    """`db.feeds` on each engine, and through a server."""
    shared = {"http": "server", "farm": "shared_farm", "cassandra": "cassandra"}
    location = tmp_path_factory.mktemp("feeds")
    if request.param in shared:
        url = request.getfixturevalue(shared[request.param]).url
        location = url() if callable(url) else url
    with rillfold.open(location) as db:
        yield db.feeds


@pytest.fixture
def name():
    """Makes feed names that no other test uses."""
    unique = uuid.uuid4().hex[:8]
    return lambda feed: f"{unique}:{feed}"
