import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete

import rillfold
from rillfold.cli import main


def offered(line):
    *before, begun = line.split(" ")
    items = ShellComplete(main, {}, "rillfold", "_").get_completions(before, begun)
    return [item.value if item.type == "plain" else f"<{item.type}>" for item in items]


def test_commands_options_files_streams_and_metrics_complete(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (offered("stats "), list(tmp_path.iterdir())) == ([], [])
    with rillfold.open("data") as db:
        db.streams.define("plays", {"metrics": {"all": {"aggregate": "count"}}})
    assert offered("roshi") == ["roshi-server", "roshi-walker"]
    assert offered("stats --ev") == ["--every"]
    assert offered("stats --every m") == ["minute", "month"]
    assert offered("follow ") == ["<file>"]
    assert offered("stats --store data p") == ["plays"]
    assert offered("stats --store data plays ") == ["all"]


@pytest.mark.slow
def test_bash_completes_with_the_printed_script():
    script = """
    eval "$(rillfold completion bash)"
    COMP_WORDS=(rillfold compl) COMP_CWORD=1
    _rillfold_completion rillfold
    echo "${COMPREPLY[@]}"
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(["bash", "-c", script], env={"PATH": path}, capture_output=True)
    assert done.stdout == b"completion\n", done.stderr
