"""Cold storage operations."""

from contextlib import aclosing

from rillfold import checks, cursors
from rillfold.cold.transfers import Download, Upload, span
from rillfold.cold.types import Blob, BlobPage, ColdStatus, Deleted, Scrubbed, Stored
from rillfold.operations.declaration import Message, operation
from rillfold.operations.store import Store

DEFAULT_BLOBS = 100
BLOB = "/v1/cold/blobs/{path}"


class Named(Message):
    path: str


class Putting(Named):
    content: Upload


class Getting(Named):
    range: str | None = None
    if_range: str | None = None


class Listing(Message):
    prefix: str = ""
    limit: int = DEFAULT_BLOBS
    cursor: str | None = None


class Scrubbing(Message):
    quick: bool = False
    mb_per_s: float | None = None
    after: str | None = None


class AllPlaces(Message):
    pass


@operation("PUT", BLOB, body="content", unhurried=True)
async def put_blob(store: Store, request: Putting) -> Stored:
    """Store the body, of any size, as a blob. It replaces any other of that name."""
    return await store.cold.put(request.path, request.content.open())


@operation("GET", BLOB, headers={"range": "Range", "if_range": "If-Range"}, unhurried=True)
async def get_blob(store: Store, request: Getting) -> Download:
    """Read a blob, or one range of its bytes.

    If a later part cannot be read, the connection ends before `Content-Length` is reached.
    """

    def select(blob: Blob) -> tuple[int, int] | None:
        unchanged = request.if_range in (None, f'"{blob.version}"')
        return span(request.range, blob.size_bytes) if unchanged else None

    return await store.cold.get(request.path, select)


@operation("DELETE", BLOB)
async def delete_blob(store: Store, request: Named) -> Deleted:
    """Delete a blob, if there is one, and remove its shards."""
    return await store.cold.delete(request.path)


@operation("GET", "/v1/cold/info/{path}")
async def describe_blob(store: Store, request: Named) -> Blob:
    """Show a blob's size and time, and how many of its shards are in reach."""
    return await store.cold.describe(request.path)


@operation("GET", "/v1/cold/blobs")
async def list_blobs(store: Store, request: Listing) -> BlobPage:
    """List the blobs whose names start with a prefix, by name."""
    limit, found = checks.page_size(request.limit), list[Blob]()
    after = cursors.decode(request.cursor, str) if request.cursor else None
    async with aclosing(store.cold.list(request.prefix, after)) as blobs:
        async for blob in blobs:
            if len(found) == limit:
                return BlobPage(found, cursors.encode(found[-1].name))
            found.append(blob)
    return BlobPage(found, None)


@operation("POST", "/v1/cold/scrub", unhurried=True)
async def scrub_blobs(store: Store, request: Scrubbing) -> Scrubbed:
    """Check and repair blobs for a few seconds. Pass `next` as `after` to go on."""
    return await store.cold.upkeep.scrub(request.after, request.mb_per_s, quick=request.quick)


@operation("GET", "/v1/cold")
async def get_cold_status(store: Store, request: AllPlaces) -> ColdStatus:
    """Show which places answer, and what the last scrub found."""
    return await store.cold.upkeep.status()
