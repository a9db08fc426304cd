"""JSON Lines, passed on unparsed. Only a block with an odd line is looked at line by line."""

from collections.abc import Iterator

import numpy as np

from rillfold import limits
from rillfold.streams.files.reader import Rows, line_ends, screened
from rillfold.streams.files.source import Source

_FEW_BYTES = 2 * limits.KIB
"""Below this, going line by line costs less than setting up arrays."""


def read_json_lines(source: Source) -> Iterator[Rows]:
    place = 1
    for block in source.lines(limits.EVENT_BYTES):
        if _FEW_BYTES < len(block) <= limits.EVENT_BYTES:
            ends = line_ends(block)
            after_ends = np.frombuffer(block, np.uint8)[1:][ends[:-1]]
            if block.startswith(b"{") and (after_ends == ord("{")).all():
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
