"""JSON that is not one value a line: an array, or objects laid out over several lines.

numpy finds where the top-level values end, so that msgspec can take them a block at a time.
"""

from collections.abc import Iterator
from itertools import chain, pairwise

import msgspec
import numpy as np

from rillfold import limits
from rillfold.errors import Invalid, TooLarge
from rillfold.streams.files.reader import Rows, screened
from rillfold.streams.files.source import BLOCK_BYTES, SPAN_BYTES, Source

_MARKS = bytes(byte in b'"[]{},' for byte in range(256))
_DEPTH_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])


def read_json_array(source: Source) -> Iterator[Rows]:
    if isinstance(source.content, bytes) and source.size <= BLOCK_BYTES:
        try:
            yield _whole(source.content, 1)
            return
        except ValueError, RecursionError:
            pass  # the careful way below finds the row
    blocks = source.blocks()
    first = next(block for block in blocks if not block.isspace())
    place, text = 1, b""
    for block in chain([first.lstrip()[1:]], blocks):
        text += block
        commas, _, closer = _boundaries(text)
        ends = commas
        if closer is not None:
            if text[closer:].rstrip() != b"]" or not all(map(bytes.isspace, blocks)):
                raise Invalid(
                    f"{source.name} is not one JSON array: check its brackets after row "
                    f"{place + len(commas)}."
                )
            has_last = bool(text[commas[-1] + 1 if commas else 0 : closer].strip())
            ends = [*commas, closer] if has_last else commas
        if ends:
            try:
                yield _whole(b"[%b]" % text[: ends[-1]], place, len(ends))
            except ValueError, RecursionError:
                yield _singly([text[a + 1 : b] for a, b in pairwise([-1, *ends])], place)
            place, text = place + len(ends), text[ends[-1] + 1 :]
        if closer is not None:
            return
        _check_span(source, text, place)
    raise _cut_short(source, place)


def read_json_objects(source: Source) -> Iterator[Rows]:
    place, text = 1, b""
    for block in source.blocks():
        text += block
        _, ends, closer = _boundaries(text)
        if closer is not None:
            raise Invalid(f"{source.name} has a stray bracket after row {place + len(ends) - 1}.")
        if ends:
            yield _singly([text[a + 1 : b + 1] for a, b in pairwise([-1, *ends])], place)
            place, text = place + len(ends), text[ends[-1] + 1 :]
        _check_span(source, text, place)
    if text.strip():
        raise _cut_short(source, place)


def _boundaries(text: bytes) -> tuple[list[int], list[int], int | None]:
    """Offsets of top-level commas and closing brackets, up to a bracket that `text` never opened.

    `text` starts outside any value. The third result is that unopened bracket, if there is one.
    """
    if b"\\" in text:
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    offsets = np.flatnonzero(np.frombuffer(text.translate(_MARKS), np.bool_))
    marks = np.frombuffer(text, np.uint8)[offsets]
    outside = ~np.logical_xor.accumulate(marks == ord('"')) & (marks != ord('"'))
    offsets, marks = offsets[outside], marks[outside]
    steps = _DEPTH_STEPS[marks]
    depths = steps.cumsum(dtype=np.int32)
    top = depths == 0
    closer = None
    if len(unopened := np.flatnonzero(depths < 0)):
        top[unopened[0] :] = False
        closer = int(offsets[unopened[0]])
    return offsets[top & (steps == 0)].tolist(), offsets[top & (steps < 0)].tolist(), closer


def _whole(array: bytes, place: int, count: int | None = None) -> Rows:
    items = _ITEMS.decode(msgspec.json.format(array, indent=-1))
    if count not in (None, len(items)):
        raise ValueError("an item is empty")
    events = b"\n".join([*items, b""])
    return screened(events, events, range(place, place + len(items)), {})


def _singly(items: list[bytes], place: int) -> Rows:
    problems = {}
    for index, item in enumerate(items):
        try:
            items[index] = msgspec.json.format(item, indent=-1)
        except (ValueError, RecursionError) as error:
            items[index] = b" ".join(item.split())
            problems[index] = _why_not_json(items[index], error)
    events = b"\n".join([*items, b""])
    return screened(events, events, range(place, place + len(items)), problems)


def _why_not_json(item: bytes, error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "is nested too deeply"
    cause = str(error).removeprefix("JSON is malformed: ").partition(" (byte")[0]
    return f"is not valid JSON ({cause}): {item[:200].decode(errors='replace')!r}"


def _check_span(source: Source, text: bytes, place: int) -> None:
    if len(text) > SPAN_BYTES:
        raise TooLarge(
            f"{source.name}, row {place}, does not end within {SPAN_BYTES // limits.MIB} MiB. "
            "Events must be the items of a top-level array, or one to a line."
        )


def _cut_short(source: Source, place: int) -> Invalid:
    return Invalid(
        f"{source.name} is not complete JSON: it is cut short, or a quote or bracket is left "
        f"open, at row {place}."
    )
