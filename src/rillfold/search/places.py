"""Where an index is: in a folder, or on OpenSearch."""

from pathlib import Path

from rillfold.errors import Invalid
from rillfold.search.contract import Index
from rillfold.search.fts import open_fts
lazy from rillfold.search.opensearch import OpenSearchIndex


def is_opensearch(place: str) -> bool:
    """Raises unless it is that or a folder."""
    scheme, is_url, _ = place.partition("://")
    if is_url and scheme.lower() not in ("http", "https"):
        raise Invalid(f"A search index is in a folder or at http(s)://, not at {scheme:.20}://.")
    return bool(is_url)


async def open_index(place: str, *, durable: bool) -> Index:
    if not is_opensearch(place):
        return await open_fts(Path(place) / "search.db", durable=durable)
    return OpenSearchIndex(place)
