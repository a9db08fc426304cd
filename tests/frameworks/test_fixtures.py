"""The fixtures, as another project's tests meet them."""

import subprocess
import sys

import pytest

from tests.support.shared import ROOT
from tests.test_docs import blocks

MORE = """
def test_each_test_starts_empty(rillfold_db):
    assert rillfold_db.feeds.read("user:bo").items == []

def test_the_server_shares_the_store(rillfold_db, rillfold_url):
    rillfold_db.feeds.add("user:bo", "post:1")
    with rillfold.open(rillfold_url) as remote:
        assert remote.feeds.get("user:bo", "post:1")
"""


@pytest.mark.slow
def test_the_documented_test_passes_and_leaves_real_settings_alone(tmp_path, monkeypatch):
    example = blocks(ROOT / "docs/frameworks.md", "python")[-1]
    (tmp_path / "test_site.py").write_text(example + MORE)
    (tmp_path / "rillfold.toml").write_text('store = "real"\nlog = "not a log"\nworkers = "x"')
    monkeypatch.setenv("RILLFOLD_STORE", "real")
    monkeypatch.setenv("RILLFOLD_API_KEY", "real")
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert b" 3 passed" in done.stdout, done.stdout.decode()
    assert not (tmp_path / "real").exists()
