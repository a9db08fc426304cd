"""What a blob's files are called in a place.

    blobs/KEY-/VERSION.07            a shard
    blobs/KEY-/VERSION.whole-SIZE    a mark: enough of this version's shards were written
    blobs/KEY-/VERSION.deleted       a mark: every version before this one is deleted

KEY is the blob's name in hex, so no name means anything to a file system. It is cut into folders
after the name's first slashes and wherever it grows long. Keys sort as names do.
"""

import os
import re
from typing import NamedTuple

from rillfold import checks, limits
from rillfold.errors import TooLarge
from rillfold.times import now_us

ROOT = "blobs"
LEVELS = 8
FOLDER_BYTES = 100

_FILE = re.compile(
    rf"{ROOT}/([0-9a-f/]+)-/([0-9a-f]{{30}})\.(?:(0\d|1[0-7])|whole-(\d+)|deleted)", re.ASCII
)


class File(NamedTuple):
    path: str
    name: str
    version: str
    shard: int | None
    """None for a mark."""
    size_bytes: int | None
    """A shard's own size, or the blob's size in its mark. None in the mark of a delete."""


def check_name(name: str) -> str:
    if len(checks.name(name, "A blob's name")) > limits.BLOB_NAME_BYTES:
        raise TooLarge(f"A blob's name takes up to {limits.BLOB_NAME_BYTES} bytes.")
    return name


def key(name: str) -> str:
    """The start of the path of every blob whose name starts so."""
    folders, levels = [ROOT, ""], 0
    for byte in name.encode():
        folders[-1] += f"{byte:02x}"
        levels += (slash := byte == ord("/"))
        if (slash and levels <= LEVELS) or len(folders[-1]) == 2 * FOLDER_BYTES:
            folders.append("")
    return "/".join(folders)


def folder(name: str) -> str:
    return f"{key(name)}-"


def past(name: str) -> str:
    """Sorts after the blob's files, and before those of any later name."""
    return f"{folder(name)}/z"


def shard_path(name: str, version: str, shard: int) -> str:
    return f"{folder(name)}/{version}.{shard:02}"


def mark_path(name: str, version: str, size_bytes: int | None) -> str:
    return f"{folder(name)}/{version}.{'deleted' if size_bytes is None else f'whole-{size_bytes}'}"


def parse(path: str, size_bytes: int) -> File | None:
    """None for a file that is not ours, which is left alone."""
    if not (match := _FILE.fullmatch(path)):
        return None
    try:
        name = bytes.fromhex(match[1].replace("/", "")).decode()
    except ValueError:
        return None
    if match[3]:
        return File(path, name, match[2], int(match[3]), size_bytes)
    return File(path, name, match[2], None, int(match[4]) if match[4] else None)


def new_version(after: str | None) -> str:
    """Later than `after`, whatever this machine's clock says."""
    return f"{max(now_us(), time_us(after) + 1 if after else 0):014x}{os.urandom(8).hex()}"


def time_us(version: str) -> int:
    return int(version[:14], 16)
