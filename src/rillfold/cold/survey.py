"""What the places hold under one blob's name, and which version of it counts."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from rillfold.cold.layout import File
from rillfold.cold.place import Place
from rillfold.cold.shards import NEEDED


class Held(NamedTuple):
    place: Place
    file: File


@dataclass
class Survey:
    name: str
    held: list[Held] = field(default_factory=list)
    down: dict[Place, str] = field(default_factory=dict)
    """Why each of these places could not be asked."""

    @property
    def newest(self) -> str | None:
        """Finished or not."""
        return max((file.version for _, file in self.held), default=None)

    @property
    def mark(self) -> File | None:
        """The newest. Whatever is older than it is never read again, and may be removed."""
        marks = (file for _, file in self.held if file.shard is None)
        return max(marks, key=lambda file: file.version, default=None)

    @property
    def version(self) -> str | None:
        """The one to read, unless the blob is deleted or was never finished.

        Enough shards count without a mark, so that the shards alone restore everything.
        """
        distinct = {(file.version, file.shard) for _, file in self.held if file.shard is not None}
        counts = Counter(version for version, _ in distinct)
        readable = max((v for v, count in counts.items() if count >= NEEDED), default=None)
        if (mark := self.mark) is None or (readable and readable > mark.version):
            return readable
        return None if mark.size_bytes is None else mark.version

    def shards(self, version: str) -> list[tuple[int, Held]]:
        """In order, so that those which need no decoding come first."""
        found = [(held.file.shard, held) for held in self.held if held.file.version == version]
        return sorted(((n, held) for n, held in found if n is not None), key=lambda pair: pair[0])

    def count(self, version: str) -> int:
        return len({shard for shard, _ in self.shards(version)})

    def obsolete(self) -> list[Held]:
        mark = self.mark
        return [held for held in self.held if mark and held.file.version < mark.version]
