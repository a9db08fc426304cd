import json

import pytest

from rillfold.feeds import reader
from rillfold.streams import undo


@pytest.fixture(autouse=True)
def no_pause_for_readers(monkeypatch):
    for module in (undo, reader):
        monkeypatch.setattr(module, "BRIEF_READ_S", 0)


@pytest.fixture
def place(tmp_path):
    """A folder to archive to."""
    return tmp_path / "archive"


@pytest.fixture
def file_of(tmp_path):
    def write(name, events):
        (path := tmp_path / name).write_text("".join(json.dumps(e) + "\n" for e in events))
        return path

    return write
