import uuid

import pytest

import rillfold


@pytest.fixture(scope="module")
def series(any_store):
    """`db.series` on each engine, and through a server."""
    with rillfold.open(any_store, background=False) as db:
        yield db.series


@pytest.fixture
def name():
    return f"s{uuid.uuid4().hex[:8]}"
