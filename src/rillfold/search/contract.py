"""What an index provides. tests/search runs the same tests on each.

An index holds *editions*: each is one build of one collection. Several processes may share it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple


class Document(NamedTuple):
    id: str
    version: str
    """ASCII that sorts as the record's versions do."""
    text: str | None
    """None if the record is deleted. That is kept, so that an older change cannot return."""

    @property
    def rank(self) -> str:
        """The higher one wins: the later version, and at the same version a delete."""
        return f"{self.version} {int(self.text is None)}"

    @classmethod
    def ranked(cls, record_id: str, rank: str, text: str | None) -> Document:
        return cls(record_id, rank[:-2], text)


class Index(ABC):
    """Every call raises `Unavailable` if the index is down, or if its edition is gone.

    An edition's name is made of lower-case letters, digits and underscores.
    """

    @abstractmethod
    async def editions(self, prefix: str) -> dict[str, bytes]:
        """The editions whose names start with `prefix`, each with its note."""

    @abstractmethod
    async def create(self, edition: str) -> None:
        """Makes an empty edition, whose note is empty."""

    @abstractmethod
    async def note(self, edition: str, note: bytes) -> None:
        """Replaces the edition's note, which never outlasts the documents written before it."""

    @abstractmethod
    async def put(self, edition: str, documents: Sequence[Document]) -> None:
        """Keeps each document that outranks the one with its id. Searches then see it."""

    @abstractmethod
    async def get(self, edition: str, ids: Sequence[str]) -> dict[str, Document]:
        """Those of these documents that are there, deletes included."""

    @abstractmethod
    async def find(self, edition: str, needles: Sequence[str], limit: int) -> list[Document]:
        """Some documents whose text contains every needle, each of three characters or more."""

    @abstractmethod
    async def drop(self, edition: str) -> None:
        """Removes an edition, if it exists."""

    @abstractmethod
    async def close(self) -> None:
        """Lets go of every connection and thread."""
