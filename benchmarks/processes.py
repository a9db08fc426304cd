"""Timing a whole Python process, and taking its memory."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Measured(NamedTuple):
    seconds: float
    resident_mb: float
    own_mb: float
    """Resident memory includes the files that SQLite maps. This is sampled, and leaves them out."""
    output: str


def memory_mb(pid, field):
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0


def measure(*arguments):
    command = [sys.executable, *map(str, arguments)]
    began, own_mb = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output, subprocess.Popen(command, stdout=output) as child:
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            own_mb = max(own_mb, memory_mb(child.pid, "RssAnon"))
            time.sleep(0.004)
        seconds = time.perf_counter() - began
        _, status, usage = ended
        if status:
            sys.exit(f"{' '.join(command)} failed.")
        output.seek(0)
        return Measured(seconds, usage.ru_maxrss * 1024 / 1e6, own_mb, output.read())
