"""JSON Lines, passed on unparsed. Only a block with an odd line is looked at line by line."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rillfold import limits
from rillfold.streams.files.reader import Rows, line_ends, screened
from rillfold.streams.files.source import Source

_FEW_BYTES = 2 * limits.KIB
"""Below this, going line by line costs less than setting up arrays."""


def read_json_lines(source: Source) -> Iterator[Rows]:
    place = 1
    for block in source.lines(limits.EVENT_BYTES):
        if _FEW_BYTES < len(block) <= limits.EVENT_BYTES:
            ends = plain_line_ends(block)
            if ends is not None:
                yield screened(block, block, range(place, place + len(ends)), {})
                place += len(ends)
                continue
        lines = block.split(b"\n")[:-1]
        places = [number for number, line in enumerate(lines, place) if line and not line.isspace()]
        # How much of an overlong line survives depends on where blocks fall, so cut it evenly.
        kept = [lines[number - place][: limits.EVENT_BYTES + 1] for number in places]
        events = b"\n".join([*kept, b""])
        yield screened(events, events, places, {})
        place += len(lines)


def plain_line_ends(lines: bytes) -> NDArray[np.intp] | None:
    """Where each line ends, if all run from { to }. Then no JSON value can span two of them."""
    ends, data = line_ends(lines), np.frombuffer(lines, np.uint8)
    opened = lines.startswith(b"{") and (data[ends[:-1] + 1] == ord("{")).all()
    return ends if opened and (data[ends - 1] == ord("}")).all() else None
