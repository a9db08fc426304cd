"""Whatever users bring, as JSON Lines, in flat memory. docs/loading.md lists what is accepted.

`open_file` and `open_body` pick a format. Each format yields blocks of `Rows`, and a `Reader`
cuts those to the lengths that its caller asks for.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from rillfold.errors import Invalid, Unsupported
from rillfold.streams.files.json_lines import read_json_lines
from rillfold.streams.files.json_values import read_json_array, read_json_objects
from rillfold.streams.files.reader import CHUNK_BYTES, NOT_UTF8, Expected, Reader, Rows
from rillfold.streams.files.source import Source, rereadable, translated
from rillfold.streams.files.tables import read_table
lazy from rillfold.streams.files.parquet import read_parquet

__all__ = [
    "CHUNK_BYTES",
    "Expected",
    "Reader",
    "Rows",
    "may_be_lines",
    "open_body",
    "open_file",
    "rereadable",
]

_SUFFIXES = {
    "application/x-ndjson": ".jsonl",
    "application/jsonl": ".jsonl",
    "application/json": ".json",
    "text/csv": ".csv",
    "text/tab-separated-values": ".tsv",
}
_SPREADSHEET = "is a spreadsheet or a zip archive; save or unpack it as CSV"
_REPACK = "is compressed in a way that Rillfold does not read; unpack it, or use gzip once"
_FOREIGN = {
    b"PK\x03\x04": _SPREADSHEET,
    b"\xd0\xcf\x11\xe0": _SPREADSHEET,
    b"\x1f\x8b": _REPACK,
    b"\x28\xb5\x2f\xfd": _REPACK,
    b"\xfd7zXZ": _REPACK,
    b"BZh91AY": _REPACK,
    codecs.BOM_UTF16_LE: NOT_UTF8,
    codecs.BOM_UTF16_BE: NOT_UTF8,
}
_JSON_START = re.compile(rb'\{\s*["}]|\[\s*[{\]]')
_WRAPPER = re.compile(rb'\{[^\[\]]{0,1000}?"(\w+)"\s*:\s*\[\s*\{')
_PARQUET_START = re.compile(rb"PAR1[\x00-\x08\x0e-\x1f]")


def open_file(path: Path, expected: Expected) -> Reader:
    """Read CSV, TSV, JSON, JSON Lines or Parquet, gzipped or not.

    To read a pipe more than once, open the path that `rereadable` gives for it.
    """
    with ExitStack() as resources:
        stored = resources.enter_context(rereadable(path))
        with translated(str(path)):
            source = Source(str(path), stored)
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        head = _head(source)
        if _PARQUET_START.match(head) or suffix == ".parquet":
            unit, blocks = "row", _parquet(source, stored, expected)
        else:
            unit, blocks = _text(source, head, suffix, expected)
        return Reader(unit, blocks, source.progress, resources.pop_all())


def open_body(body: bytes, media_type: str, expected: Expected) -> Reader:
    """Read a request's body. Events can be far larger than a CSV body, so cap their total."""
    if (suffix := _suffix(media_type)) is None:
        raise Invalid(f"Events must be sent as one of {', '.join(_SUFFIXES)}, not {media_type!r}.")
    source = Source("The body", body)
    unit, blocks = _text(source, _head(source), suffix, expected)
    return Reader(unit, blocks, source.progress, ExitStack())


def may_be_lines(body: bytes, media_type: str) -> bool:
    """Whether `open_body` would give this body as it is, provided that each line is an object."""
    suffix = _suffix(media_type)
    lines = suffix == ".jsonl" or (suffix == ".json" and not _WRAPPER.match(body))
    return lines and body.startswith(b"{") and b"\r" not in body


def _suffix(media_type: str) -> str | None:
    return _SUFFIXES.get(media_type) or _SUFFIXES.get(media_type.partition(";")[0].strip().lower())


def _head(source: Source) -> bytes:
    """The first bytes that are not white space."""
    blocks = source.blocks(tracked=False)
    return next((block.lstrip() for block in blocks if not block.isspace()), b"")


def _parquet(source: Source, path: Path, expected: Expected) -> Iterator[Rows]:
    if find_spec("pyarrow") is None:
        raise Unsupported(f"{source.name} is Parquet, which needs: pip install 'rillfold[parquet]'")
    return read_parquet(source, path, expected)


def _text(
    source: Source, head: bytes, suffix: str, expected: Expected
) -> tuple[str, Iterator[Rows]]:
    """The unit and rows of a text format. Content counts for more than the file's name."""
    first_line = head[:4096].splitlines()[0].rstrip() if head else b""
    if not head.startswith(b"{"):
        for magic, why in _FOREIGN.items():
            if head.startswith(magic):
                raise Invalid(f"{source.name} {why}.")
    if b"\0" in first_line:
        raise Invalid(f"{source.name} is not UTF-8 text in CSV, TSV, JSON or JSON Lines.")
    is_lines = suffix in (".jsonl", ".ndjson")
    if not (is_lines or suffix == ".json" or _JSON_START.match(head)):
        return "line", read_table(source, expected, "\t" if suffix == ".tsv" else ",")
    if head.startswith(b"[") and (not is_lines or _JSON_START.match(head)):
        return "row", read_json_array(source)
    if not is_lines:
        _check_not_wrapped(source, head, expected)
    if first_line == b"{":
        return "row", read_json_objects(source)
    if is_lines or not head:
        return "line", read_json_lines(source)
    if not head.startswith(b"{"):
        raise Invalid(
            f"{source.name} is not JSON events: it must start with [ or {{, not "
            f"{first_line[:40].decode(errors='replace')!r}."
        )
    if re.split(rb"[\r\n]", head, maxsplit=1)[0].rstrip().endswith(b"}"):
        return "line", read_json_lines(source)
    return "row", read_json_objects(source)


def _check_not_wrapped(source: Source, head: bytes, expected: Expected) -> None:
    """Refuse a saved reply such as {"events": [{...}]}, which would count as a single event."""
    if wrapper := _WRAPPER.match(head):
        keys = {f'"{field.partition(".")[0]}"'.encode() for field in expected.fields}
        inside, *after = re.split(rb"\}\s*\]", head[wrapper.end() :], maxsplit=1)
        outside = b"".join([wrapper[0], *after])
        if any(key in inside for key in keys) and not any(key in outside for key in keys):
            name = wrapper[1].decode()
            raise Invalid(
                f"{source.name} holds its events under {name!r}. Give that array by itself, "
                f"as `jq .{name}` would."
            )
