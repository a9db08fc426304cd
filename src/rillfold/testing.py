"""Fixtures that pytest finds by itself wherever Rillfold is installed."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

import rillfold
lazy from rillfold import Database
lazy from rillfold.drill.processes import LOOPBACK, Process, free_port, listening


@pytest.fixture
def rillfold_store(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Path:
    """A new, empty store, which `rillfold.open()` and commands use until the test ends.

    Other `RILLFOLD_*` variables and `rillfold.toml` are set aside, so no real store is touched.
    """
    folder = tmp_path_factory.mktemp("rillfold")
    for name in [name for name in os.environ if name.startswith("RILLFOLD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RILLFOLD_CONFIG", os.devnull)
    monkeypatch.setenv("RILLFOLD_STORE", str(folder / "store"))
    return folder / "store"


@pytest.fixture
def rillfold_db(rillfold_store: Path) -> Iterator[Database]:
    """That store, open."""
    with rillfold.open(rillfold_store) as db:
        yield db


@pytest.fixture
def rillfold_url(rillfold_store: Path) -> Iterator[str]:
    """The address of a real server on that store."""
    port = free_port()
    command = [sys.executable, "-m", "rillfold", "serve", "--listen", f"{LOOPBACK}:{port}"]
    with Process(command, rillfold_store.with_name("server.log")) as server:
        server.wait_until(lambda: listening(port))
        yield f"http://{LOOPBACK}:{port}"
