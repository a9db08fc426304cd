"""Reading a user's own topic, where each record is one event as JSON, and nothing was checked."""

import re
from collections.abc import Sequence

import msgspec
from xxhash import xxh3_128_digest

from rillfold import limits
from rillfold.errors import Invalid
from rillfold.logs.contract import Record
from rillfold.streams.definition import Definition
from rillfold.streams.files.reader import is_utf8
from rillfold.streams.records import FORMAT_VERSION, Batch

_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_NO_EVENT = b"null"
_decode_any_object = msgspec.json.Decoder(msgspec.defstruct("Event", [], gc=False)).decode


def check_source(definition: Definition) -> None:
    if definition.source is None:
        return
    if not _NAME.fullmatch(definition.source):
        raise Invalid(
            f"`source` names a topic in up to 249 letters, digits, '.', '_' and '-',"
            f" unlike {definition.source!r}."
        )
    if definition.retention.log is not None:
        raise Invalid(
            "A stream with a `source` takes no `retention.log`: Rillfold never trims your topic."
            " Set the topic's own retention."
        )


def fault(payload: bytes) -> str | None:
    """Why a record is no event at all, in words that follow "the record".

    Each is checked alone. Among others, two halves of an event might read as one, and the result
    would depend on where a run was cut.
    """
    if len(payload) > limits.EVENT_BYTES:
        return f" is larger than {limits.EVENT_BYTES:,} bytes"
    if not is_utf8(payload):
        return " is not UTF-8 text"
    try:
        _decode_any_object(payload)
    except RecursionError:
        return " is nested too deep"
    except msgspec.ValidationError:
        return " is not a JSON object"
    except msgspec.DecodeError as error:
        why = str(error).removeprefix("JSON is malformed: ")
        return f" is not valid JSON ({why})" if payload else " has no value"
    return None


def as_batch(record: Record) -> Batch:
    """In valid JSON a line break can only be white space."""
    _, time_us, payload = record
    line = _NO_EVENT if fault(payload) else payload.replace(b"\n", b" ")
    return Batch(FORMAT_VERSION, b"", None, None, time_us, 1, False, line + b"\n")


def within_partition(
    topic: str, partition: int, sightings: Sequence[tuple[bytes, int, int]]
) -> list[tuple[bytes, int, int]]:
    """Makes each id another key in each partition.

    Nothing brings an id's copies to one partition of a user's topic, and partitions have no order
    between them. Which copy came first would differ from one folder or replay to the next.
    """
    place = b"%s %d" % (topic.encode(), partition)
    return [(xxh3_128_digest(key + place), offset, index) for key, offset, index in sightings]
