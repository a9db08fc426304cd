"""Taking events out of a stream, and seeing what takes up space."""

from rillfold import checks
from rillfold.errors import Invalid
from rillfold.operations.declaration import Message, operation
from rillfold.operations.store import Store
from rillfold.operations.streams import Named
from rillfold.streams.samples import Scalar
from rillfold.streams.types import Erased, Unloaded, Usage
lazy from rillfold.streams.events import check_field
lazy from rillfold.streams.usage import measure
lazy from rillfold.streams.values import texts


class Unload(Named):
    load: str


class Erasure(Message):
    where: dict[str, Scalar | list[Scalar]]


class Erase(Named):
    erasure: Erasure


class FindUsage(Message):
    stream: str | None = None


@operation("POST", "/v1/streams/{stream}/unload", unhurried=True)
async def unload(store: Store, request: Unload) -> Unloaded:
    """Take a load out of every view and of the archive, by rebuilding them.

    `load` is its id, at least 8 characters of that, or its file's path or name. If the events to
    rebuild from are gone, this is a conflict.
    """
    if not isinstance(request.load, str):
        raise Invalid(f"A load is named by its id or its path, not by {request.load!r:.60}.")
    return await store.streams.undo.unload(await store.streams.get(request.stream), request.load)


@operation("POST", "/v1/streams/{stream}/erase", body="erasure", unhurried=True)
async def erase_events(store: Store, request: Erase) -> Erased:
    """Remove the events in which a field has a value, or one of several, and keep them out.

    The reply lists where the value may still be. If the events to rebuild from are gone, this is
    a conflict.
    """
    where = request.erasure.where
    if not isinstance(where, dict) or len(where) != 1:
        raise Invalid("`where` names one field, with a value or a list of them.")
    [(field, given)] = where.items()
    check_field(checks.name(field, "A field's name").decode())
    checks.batch(given := given if isinstance(given, list) else [given], "values")
    found, problems = texts(given)
    if problems or not found or None in found:
        raise Invalid("A value to erase is text that is not empty, a number, true or false.")
    values = [checks.name(text, "A value to erase").decode() for text in dict.fromkeys(found)]
    return await store.streams.undo.erase(await store.streams.get(request.stream), field, values)


@operation("GET", "/v1/usage", unhurried=True)
async def get_usage(store: Store, request: FindUsage) -> Usage:
    """Measure the bytes of each view, log and archive. This reads the whole store."""
    only = None if request.stream is None else await store.streams.get(request.stream)
    return await measure(store.engine, store.streams if store.log else None, only)
