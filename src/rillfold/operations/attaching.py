"""Adding to a feed's page the records that its items refer to."""

from collections.abc import Sequence

from rillfold import checks, limits
from rillfold.errors import TooLarge
from rillfold.feeds.types import Item
from rillfold.operations.store import Store
from rillfold.social.types import Records


async def attached(store: Store, items: Sequence[Item], references: Sequence[str]) -> Records:
    """A reference is `COLLECTION` for an item's id, or `COLLECTION=FIELD` for one in its data."""
    if len(references) > limits.ATTACHMENTS:
        raise TooLarge(f"A page takes up to {limits.ATTACHMENTS} attachments.")
    records: Records = {}
    wanted: set[tuple[str, str]] = set()
    for reference in references:
        name, _, field = str(reference).partition("=")
        records[checks.label(name, "collection")] = {}
        wanted |= {(name, id) for item in items if (id := _id(item, field))}
    places = sorted(wanted)
    for (name, id), found in zip(places, await store.records.read(places), strict=True):
        if found.fields is not None:
            records[name][id] = found.fields
    return records


def _id(item: Item, field: str) -> str | None:
    if not field:
        return item.id
    value = item.data.get(field) if isinstance(item.data, dict) else None
    fits = type(value) in (str, int) and len(str(value).encode()) <= limits.NAME_BYTES
    return str(value) if fits else None
