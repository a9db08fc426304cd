"""Search operations."""

import os

from rillfold import checks
from rillfold.operations.declaration import Done, Message, operation
from rillfold.operations.store import Store
from rillfold.search.text import Query
from rillfold.search.types import Found, Match

DEFAULT_RESULTS = 20


class SearchRequest(Message):
    name: str
    q: str = ""
    match: Match = "substring"
    limit: int = DEFAULT_RESULTS
    wait: bool = False


class Reindex(Message):
    name: str
    key: str | None = None


@operation("GET", "/v1/collections/{name}/search")
async def search_records(store: Store, request: SearchRequest) -> Found:
    """Find the records that have every word of `q` in their `search` fields, whole or in part."""
    query, limit = Query(request.q, request.match), checks.page_size(request.limit)
    name = checks.label(request.name, "collection")
    return await store.search.search(name, query, limit, wait=request.wait)


@operation("POST", "/v1/collections/{name}/reindex", headers={"key": "Idempotency-Key"})
async def reindex(store: Store, request: Reindex) -> Done:
    """Make every server rebuild its index of a collection. Answers once this one has."""
    key = os.urandom(16) if request.key is None else checks.name(request.key, "Idempotency-Key")
    await store.search.reindex(checks.label(request.name, "collection"), key)
    return Done()
