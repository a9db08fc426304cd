import uuid

import pytest

import rillfold


@pytest.fixture(
    scope="module",
    params=["sqlite", "http", "farm", pytest.param("cassandra", marks=pytest.mark.slow)],
)
def series(request, tmp_path_factory):
    """`db.series` on each engine, and through a server."""
    shared = {"http": "server", "farm": "shared_farm", "cassandra": "cassandra"}
    location = tmp_path_factory.mktemp("series")
    if request.param in shared:
        url = request.getfixturevalue(shared[request.param]).url
        location = url() if callable(url) else url
    with rillfold.open(location, background=False) as db:
        yield db.series


@pytest.fixture
def name():
    return f"s{uuid.uuid4().hex[:8]}"
