"""What a view may lack, as every answer from one says."""

from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from rillfold.series.types import Points
from rillfold.stats.types import Answer


class Status(NamedTuple):
    gaps: list[datetime]
    """Times before which events were gone from the log when the view came to them."""
    rebuilding: bool
    lag: int | None
    skipped: int

    def onto[Found: (Answer, Points)](self, found: Found) -> Found:
        complete_from = max(filter(None, [found.complete_from, *self.gaps]), default=None)
        return replace(found, complete_from=complete_from, rebuilding=self.rebuilding, lag=self.lag)
