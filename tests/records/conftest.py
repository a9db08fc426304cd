import uuid

import pytest

import rillfold


@pytest.fixture(
    scope="module", params=["sqlite", "http", pytest.param("cassandra", marks=pytest.mark.slow)]
)
def store(request, tmp_path_factory):
    """A database on each engine that has guarded rows, and through a server."""
    location = tmp_path_factory.mktemp("records")
    if request.param == "http":
        location = request.getfixturevalue("server").url
    elif request.param == "cassandra":
        location = request.getfixturevalue("cassandra").url()
    with rillfold.open(location, background=False) as db:
        yield db


@pytest.fixture
def name():
    """Makes names that no other test uses."""
    unique = uuid.uuid4().hex[:8]
    return lambda word: f"{word}-{unique}"
