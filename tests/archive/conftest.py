import json

import pytest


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
