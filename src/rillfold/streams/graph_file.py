"""Reading a file of who follows whom, in any format that `load` takes."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from rillfold import limits
from rillfold.errors import Invalid, TooLarge
from rillfold.streams import intake
from rillfold.streams.events import Events
from rillfold.streams.fields import Field, Template
from rillfold.streams.files import Expected, open_file, rereadable
from rillfold.streams.spellings import check_time_format, parse_times
from rillfold.streams.unseen import UnseenFields
from rillfold.times import now_us, spell, zone

type Link = tuple[str, str, str]
"""A feed, its source and since when."""


class Shape(NamedTuple):
    """How a row becomes a follow."""

    feed: str
    source: str
    time: str | None = None
    time_format: str | None = None
    timezone: str = "UTC"


def read_links(
    path: Path, shape: Shape, progress: Callable[[float], object]
) -> Iterator[list[Link]]:
    """The file's follows, in batches. The first comes only once every row has been checked.

    Without a time field they date from when the file was saved, so that importing it again does
    not undo an unfollow made since.
    """
    with rereadable(path) as stored:
        saved = spell(min(stored.stat().st_mtime_ns // 1000, now_us()))

        def batches(report: Callable[[float], object] = lambda share: None) -> Iterator[list[Link]]:
            return _batches(stored, str(path), shape, saved, report)

        rows = Counter(feed for batch in batches() for feed, _, _ in batch)
        if busy := {feed for feed, count in rows.items() if count > limits.FOLLOWS}:
            pairs = {(f, source) for batch in batches() for f, source, _ in batch if f in busy}
            [(feed, count)] = Counter(feed for feed, _ in pairs).most_common(1)
            if count > limits.FOLLOWS:
                raise TooLarge(
                    f"{path} was not imported, because {feed!r} would follow {count:,} feeds,"
                    f" and the limit is {limits.FOLLOWS:,}."
                )
        yield from batches(progress)


def _batches(
    path: Path, name: str, shape: Shape, saved: str, report: Callable[[float], object]
) -> Iterator[list[Link]]:
    templates = [Template(shape.feed), Template(shape.source)]
    fields = [field for template in templates for field in template.fields]
    if not fields:
        raise Invalid("Neither template names a field. Write one as in 'home:{follower}'.")
    if shape.time is not None:
        fields.append(Field(shape.time, "value"))
    if shape.time_format is not None:
        check_time_format(shape.time_format)
    names, local = frozenset(field.name for field in fields), zone(shape.timezone)
    with open_file(path, Expected(names, frozenset(), shape.time, shape.time_format)) as reader:
        for rows in intake.batches(reader):
            events = Events(rows.events, rows.count, names)
            feeds, sources = (template.read(events, required=True) for template in templates)
            problems, times = sources.problems | feeds.problems, [saved] * rows.count
            if shape.time is not None:
                times_us, reasons = parse_times(events.column(shape.time), local, shape.time_format)
                problems |= {i: f", field {shape.time!r}: {why}" for i, why in reasons.items()}
                times = list(map(spell, times_us.tolist()))
            for problem in intake.describe(rows, reader.unit, problems | events.problems):
                unseen = UnseenFields(fields, fields)
                unseen.look(events)
                raise Invalid(f"{name} was not imported, because {problem}{unseen.hint(problem)}")
            yield list(zip(feeds.values, sources.values, times, strict=True))
            done, size = reader.progress()
            report(done / max(size, 1))
