"""`rillfold drill` as an operator runs it, and what it leaves behind."""

import json
import os
import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from rillfold.cli import main
from rillfold.drill.network import can_part
from rillfold.drill.processes import Process
from tests.support.farm import need_redis
from tests.support.server import COMMAND, run

needs_proc = pytest.mark.skipif(not can_part(), reason="needs Linux's /proc")


def processes_in(scratch):
    """Those whose working folder is within `scratch`."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if process.joinpath("cwd").readlink().is_relative_to(scratch):
                found.append(int(process.name))
    return found


@pytest.fixture
def scratch(tmp_path):
    """The drill's working and temporary folder, which must end empty and unused."""
    need_redis()
    (folder := tmp_path / "scratch").mkdir()
    yield folder
    deadline = time.monotonic() + 60
    while left := [*folder.iterdir(), *processes_in(folder)]:
        assert time.monotonic() < deadline, f"left behind: {left}"
        time.sleep(0.05)


def within(scratch, **env):
    return {"cwd": scratch, "env": {**os.environ, "TMPDIR": str(scratch), **env}}


@pytest.mark.slow
def test_by_default_it_loses_a_zone_of_a_farm_of_its_own(scratch, tmp_path):
    page, theirs = tmp_path / "drill.html", tmp_path / "theirs"
    options = within(scratch, RILLFOLD_STORE=str(theirs), RILLFOLD_API_KEY="k" * 40)
    done = run("drill", "--seconds", 1, "--json", "--html", page, **options)
    report = json.loads(done.stdout)
    assert report["acknowledged"] > 50
    assert (report["lost"], report["duplicated"], report["errors"]) == (0, 0, 0)
    [result] = report["scenarios"]
    assert (report["engine"], result["scenario"]) == ("farm", "lose-zone")
    assert result["retries"] > 0 and result["heal_s"] > 0
    assert all(words in done.stderr for words in ("is lost", "calls/s", "Whole again"))
    assert "<polyline" in page.read_text()
    assert not theirs.exists()


@pytest.mark.slow
def test_increments_applied_twice_are_reported(scratch):
    arguments = "drill", "skew-clocks", "--seconds", 0.5, "--sabotage", "count-twice"
    done = run(*arguments, check=False, **within(scratch))
    assert done.returncode == 1
    assert "Counted twice: counter:" in done.stdout and "took effect 2 times" in done.stdout
    assert done.stdout.splitlines()[-1].startswith("Failed: ") and " lost" not in done.stdout


@pytest.mark.slow
@needs_proc
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_nothing_outlives_a_drill_that_is_ended_while_a_zone_is_frozen(scratch, tmp_path, ending):
    """The command handles SIGTERM as it does Ctrl-C."""
    command = [*COMMAND, "drill", "freeze-zone"]
    with Process(command, tmp_path / "log", **within(scratch)) as drill:
        drill.wait_until(lambda: b"is frozen" in drill.log.read_bytes(), 240)
        assert len(processes_in(scratch)) > 6 and any(scratch.iterdir())
        os.kill(drill.pid, ending)
        assert drill.wait() != 0
        assert "Traceback" not in drill.log.read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["lose-zones"], "'lose-zone'"),
        (["--seconds", "0"], "above 0"),
        (["--seconds", "nan"], "above 0"),
        (["--html", "{}/absent/drill.html"], "cannot be written"),
        (["--html", "{}"], "cannot be written"),
        ([], "redis-server"),
        (["--engine", "cassandra"], "Java and Maven"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_starts(
    tmp_path, monkeypatch, arguments, words
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    arguments = [each.format(tmp_path) for each in arguments]
    result = CliRunner().invoke(main, ["drill", *arguments], env={"PATH": str(tmp_path)})
    assert result.exit_code != 0 and words in result.stderr
    assert not any(tmp_path.iterdir())
