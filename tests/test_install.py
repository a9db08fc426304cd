"""Installed outside the checkout, with no extras, the package runs the README's first example."""

import shutil
import subprocess
import sys

import pytest

from tests.support.shared import ROOT
from tests.test_docs import blocks

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_from_a_wheel_and_from_a_git_url(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True)

    run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    run(sys.executable, "-m", "venv", "venv")
    python = tmp_path / "venv/bin/python"
    [wheel] = (tmp_path / "dist").glob("*.whl")
    for source in (wheel, f"git+{ROOT.as_uri()}"):
        run(python, "-m", "pip", "install", "--quiet", "--no-compile", source)
        assert "Hello" in run(python, "-c", blocks(ROOT / "README.md", "python")[0]).stdout
        assert "post:17" in run("venv/bin/rillfold", "feed", "home:ann", "--store", "data").stdout
        assert next(tmp_path.glob("venv/lib/*/site-packages/rillfold/py.typed"))
        page = "from rillfold.server.console import page; print(page()[0].decode())"
        assert '"views/feeds.js"' in run(python, "-c", page).stdout
        run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "rillfold")
        shutil.rmtree(tmp_path / "data")
