"""A disk that is not mounted looks like an empty one, and what is written there is later hidden."""

import os
import re
from contextlib import suppress
from os.path import ismount
from pathlib import Path

FSTAB = Path("/etc/fstab")


def expected(folder: Path) -> list[Path]:
    """The mount points that a folder lies on: those of now, and those that fstab names."""
    real, listed = Path(os.path.realpath(folder)), _listed()
    return [path for path in (real, *real.parents)[:-1] if path in listed or ismount(path)]


def require(points: list[Path]) -> None:
    for point in points:
        if not ismount(point):
            raise OSError(f"{point} is not mounted")


def _listed() -> set[Path]:
    """Without bind mounts, which `ismount` may not recognise."""
    points = set()
    with suppress(OSError):
        for line in FSTAB.read_text(errors="surrogateescape").splitlines():
            if len(fields := line.split()) > 2 and not re.search(r"^\s*#|[\s,]r?bind\b", line):
                points.add(Path(re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), fields[1])))
    return points
