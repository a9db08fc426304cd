"""What a search takes and returns."""

from typing import Literal

from msgspec import Struct

from rillfold.records.types import Record

Match = Literal["word", "prefix", "substring"]
"""How loosely a query's words may match. Each kind takes in those before it."""


class Found(Struct, frozen=True):
    """Records as they are now. Whole words come first, then prefixes, then substrings."""

    records: list[Record]
    more: bool
    """Whether other records match too."""
    complete: bool
    """False while the index is being built or has changes to catch up on, or if the log is out of
    reach. Records that match may then be missing."""
