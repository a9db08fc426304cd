"""The index on OpenSearch, over its REST API: each edition is an index behind an alias.

OpenSearch's own versions will not do, since it forgets a delete after `index.gc_deletes`. So a
delete is a document with no text, and a script keeps the higher rank. Writes require the alias,
or one that came after a drop would create the index again, with no mapping.
"""

import base64
import ssl
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import aiohttp
import msgspec

from rillfold.errors import Invalid, Unavailable
from rillfold.limits import MIB
from rillfold.search.contract import Document, Index
from rillfold.search.text import GRAM

TIMEOUT_S = 30.0
CONNECT_S = 5.0
BULK_BYTES = 8 * MIB
"""Well under `http.max_content_length`, which is as low as 10 MiB on hosted clusters."""
CONFLICT_RETRIES = 10

_PREFIX = "rillfold1-"
"""The digit is the format's version: another release builds indexes of its own."""
_DATA = "-data"
_NOTE = "note"
_KEEP_HIGHER = (
    "if (ctx._source.rank == null || params.rank.compareTo(ctx._source.rank) > 0)"
    " { ctx._source.putAll(params) } else { ctx.op = 'none' }"
)
_LAYOUT = {
    "settings": {
        "auto_expand_replicas": "0-1",
        "analysis": {
            "tokenizer": {"grams": {"type": "ngram", "min_gram": GRAM, "max_gram": GRAM}},
            "analyzer": {"grams": {"tokenizer": "grams"}},
        },
    },
    "mappings": {
        "dynamic": False,
        "properties": {"text": {"type": "text", "analyzer": "grams"}},
    },
}
_encode = msgspec.json.encode


class OpenSearchIndex(Index):
    """At `http[s]://[USER:PASSWORD@]HOST:PORT[?ca=FILE]`."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            options = parse_qs(parts.query, strict_parsing=bool(parts.query))
            usable = parts.hostname and parts.port != 0 and options.keys() <= {"ca"}
        except ValueError:
            usable = False
        if not usable or "@" in parts.path + parts.fragment:
            raise Invalid(
                "An OpenSearch is named http[s]://[USER:PASSWORD@]HOST:PORT[?ca=FILE],"
                " with special characters in the password percent-encoded."
            )
        credentials, _, host = parts.netloc.rpartition("@")
        self._url = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
        try:
            tls = ssl.create_default_context(cafile=options["ca"][0]) if options else True
        except (OSError, ValueError) as error:
            raise Invalid(f"OpenSearch's `ca` file cannot be used: {error}.") from error
        basic = "Basic " + base64.b64encode(unquote(credentials).encode()).decode()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls),
            headers={"Authorization": basic} if credentials else None,
            timeout=aiohttp.ClientTimeout(TIMEOUT_S, sock_connect=CONNECT_S),
        )

    async def editions(self, prefix: str) -> dict[str, bytes]:
        found = await self._call("GET", f"{_PREFIX}{prefix}*{_DATA}/_alias")
        notes = await self._fetch([{"_index": index, "_id": _NOTE} for index in found])
        return {
            index.removeprefix(_PREFIX).removesuffix(_DATA): note[_NOTE].encode() if note else b""
            for index, note in zip(found, notes, strict=True)
        }

    async def create(self, edition: str) -> None:
        layout = {**_LAYOUT, "aliases": {_PREFIX + edition: {}}}
        await self._call("PUT", _PREFIX + edition + _DATA, _encode(layout))

    async def note(self, edition: str, note: bytes) -> None:
        path = f"{_PREFIX}{edition}/_doc/{_NOTE}?require_alias=true"
        await self._call("PUT", path, _encode({_NOTE: note.decode()}))

    async def put(self, edition: str, documents: Sequence[Document]) -> None:
        body = bytearray()
        for count, document in enumerate(documents, 1):
            fields = {"id": document.id, "rank": document.rank, "text": document.text}
            action = {"update": {"_id": _key(document.id), "retry_on_conflict": CONFLICT_RETRIES}}
            update = {"script": {"source": _KEEP_HIGHER, "params": fields}, "upsert": fields}
            body += b"%s\n%s\n" % (_encode(action), _encode(update))
            if len(body) >= BULK_BYTES or count == len(documents):
                path = f"{_PREFIX}{edition}/_bulk?require_alias=true"
                for item in (await self._call("POST", path, bytes(body)))["items"]:
                    self._check(item["update"])
                body.clear()
        # Not an option of the bulk call, which skips it when another process wrote the same first.
        await self._call("POST", f"{_PREFIX}{edition}/_refresh")

    async def get(self, edition: str, ids: Sequence[str]) -> dict[str, Document]:
        found = await self._fetch([{"_index": _PREFIX + edition, "_id": _key(i)} for i in ids])
        return {fields["id"]: _document(fields) for fields in found if fields}

    async def find(self, edition: str, needles: Sequence[str], limit: int) -> list[Document]:
        phrases = [{"match_phrase": {"text": needle}} for needle in needles]
        query = {"bool": {"filter": phrases}}
        body = {"query": query, "size": limit, "sort": "_doc", "track_total_hits": False}
        path = f"{_PREFIX}{edition}/_search?allow_partial_search_results=false"
        found = await self._call("POST", path, _encode(body))
        return [_document(hit["_source"]) for hit in found["hits"]["hits"]]

    async def drop(self, edition: str) -> None:
        await self._call("DELETE", f"{_PREFIX}{edition}{_DATA}?ignore_unavailable=true")

    async def close(self) -> None:
        await self._session.close()

    async def _fetch(self, places: Sequence[Any]) -> list[Any]:
        if not places:
            return []
        found = await self._call("POST", "_mget", _encode({"docs": places}))
        return [self._check(reply).get("_source") for reply in found["docs"]]

    async def _call(self, method: str, path: str, body: bytes | None = None) -> Any:
        headers = {"Content-Type": "application/json"}
        try:
            async with self._session.request(
                method, f"{self._url}/{path}", data=body, headers=headers, allow_redirects=False
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            why = str(error) or "it took too long"
            raise Unavailable(f"OpenSearch at {self._url} cannot be reached: {why}.") from error
        try:
            reply = self._check(msgspec.json.decode(content, type=dict[str, Any]))
        except ValueError:
            reply = None
        if reply is None or response.status >= 300:
            status = f"{response.status} {response.reason}"
            raise Unavailable(f"OpenSearch at {self._url} gave no usable answer: {status}.")
        return reply

    def _check(self, reply: dict[str, Any]) -> dict[str, Any]:
        if error := reply.get("error"):
            why = error.get("reason") if isinstance(error, dict) else error
            raise Unavailable(f"OpenSearch at {self._url} refused a call: {why!s:.300}.")
        return reply


def _key(record_id: str) -> str:
    """An `_id` takes 512 bytes at most, which is less than a record's id may."""
    return blake2b(record_id.encode(), digest_size=16).hexdigest()


def _document(fields: dict[str, Any]) -> Document:
    return Document.ranked(fields["id"], fields["rank"], fields["text"])
