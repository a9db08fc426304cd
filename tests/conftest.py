import os

import pytest

import rillfold
from tests.support.server import Server


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in os.environ:
        if name.startswith("RILLFOLD_") and not name.startswith("RILLFOLD_TEST_"):
            monkeypatch.delenv(name)


@pytest.fixture
def db(tmp_path):
    """A store in a folder, which folds only on demand."""
    with rillfold.open(tmp_path / "store", background=False) as opened:
        yield opened


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server for the whole run. Tests keep to names of their own."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
async def adb(tmp_path):
    """The same for async tests, which can reach inside through `adb.backend.store`."""
    async with rillfold.open_async(tmp_path / "store", background=False) as opened:
        yield opened


@pytest.fixture(
    scope="module",
    params=["sqlite", "http", "farm", pytest.param("cassandra", marks=pytest.mark.slow)],
)
def any_store(request, tmp_path_factory):
    """A store on each engine in turn, and a server. Tests keep to names of their own."""
    if request.param == "sqlite":
        return tmp_path_factory.mktemp("store")
    if request.param == "http":
        return request.getfixturevalue("server").url
    return request.getfixturevalue("shared_farm" if request.param == "farm" else "cassandra").url()
