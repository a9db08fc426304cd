"""An S3-compatible object store as a place."""

import asyncio
import builtins
import os
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress
from datetime import timedelta
from typing import Any

from rillfold import limits, urls
from rillfold.cold.place import Content, Entry, Place, check_path, gathered
from rillfold.errors import Invalid, NotFound, Unavailable, Unsupported

PART_BYTES = 5 * limits.MIB
"""The least that S3 takes. It takes 10,000 parts."""
RUN_BYTES = 256 * limits.KIB
"""What is handed to an upload at a time. A smaller file goes in one request."""
READ_BYTES = 2 * limits.MIB
SILENCE_S = 60

_URL = re.compile(r"s3://([\w.-]+)(?:/([^?]*?))?/?(?:\?(.*))?", re.IGNORECASE)
_ENDPOINT = re.compile(r"(https?)://((?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::\d{1,5})?)(?:/[\w./-]*)?")
_RETRIES: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}


class Bucket(Place):
    """`s3://BUCKET/PREFIX?endpoint=URL&region=NAME&credentials=NAME`.

    The keys are in the variables NAME_ACCESS_KEY_ID and NAME_SECRET_ACCESS_KEY, where NAME is AWS
    unless given. Nothing else is asked for them.
    """

    def __init__(self, location: str) -> None:
        if not (match := _URL.fullmatch(location)):
            raise Invalid(
                "An object store is written s3://BUCKET/PREFIX?endpoint=URL. Its keys go in"
                " AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, not in its URL."
            )
        given = urls.options(match[3] or "", ["endpoint", "region", "credentials"], "bucket")
        keys = _keys(given.pop("credentials", "AWS"))
        if not (endpoint := _ENDPOINT.fullmatch(given.get("endpoint", "https://aws"))):
            raise Invalid("A bucket's endpoint is written http://HOST:PORT or https://HOST.")
        # obstore fills in from the AWS_ variables whatever is left out. So it would send another
        # account's session token with these keys, and prefer AWS_ENDPOINT_URL_S3 to `endpoint`.
        config: dict[str, Any] = {"credential_provider": lambda: keys, **given}
        if "endpoint" in given:
            config["aws_endpoint_url_s3"] = given["endpoint"]
        try:
            from obstore.exceptions import BaseError
            from obstore.store import S3Store
        except ImportError:
            raise Unsupported("Object stores need `pip install 'rillfold[cold]'`.") from None
        self.location, self._error = location, BaseError
        client: Any = {
            "allow_http": endpoint[1] == "http",
            "connect_timeout": timedelta(seconds=3),
            "read_timeout": timedelta(seconds=SILENCE_S),
            "timeout": timedelta(days=1),
        }
        prefix = check_path(match[2]) if match[2] else None
        self._address = (f"{endpoint[2]}/{match[1]}".lower(), f"/{prefix or ''}")
        with self._failing():
            self._store = S3Store(
                match[1], prefix=prefix, client_options=client, retry_config=_RETRIES, **config
            )

    async def put(self, name: str, content: Content) -> builtins.list[str]:
        check_path(name)
        async with aclosing(gathered(content, RUN_BYTES)) as runs:
            first, second = b"".join(await anext(runs)), await anext(runs, None)
            if second is None:
                with self._failing():
                    await self._store.put_async(name, first, use_multipart=False)
            else:
                await self._put_parts(name, [first, *second], runs)
        return []

    async def _put_parts(
        self, name: str, begun: builtins.list[bytes], rest: AsyncGenerator[builtins.list[bytes]]
    ) -> None:
        """obstore aborts an upload whose source fails, but not one that is cancelled."""
        handed: asyncio.Queue[list[bytes] | BaseException | None] = asyncio.Queue(1)

        async def source() -> AsyncGenerator[bytes]:
            while (run := await handed.get()) is not None:
                if isinstance(run, BaseException):
                    raise OSError("The upload was given up.")
                while run:
                    yield run.pop(0)

        async def hand(item: list[bytes] | BaseException | None) -> None:
            handing = asyncio.ensure_future(handed.put(item))
            try:
                await asyncio.wait([handing, upload], return_when=asyncio.FIRST_COMPLETED)
            finally:
                handing.cancel()

        upload: asyncio.Future[Any] = asyncio.ensure_future(
            self._store.put_async(name, source(), chunk_size=PART_BYTES, max_concurrency=1)
        )
        try:
            await hand(begun)
            while not upload.done() and (run := await anext(rest, None)) is not None:
                await hand(run)
            await hand(None)
        except BaseException as error:
            with suppress(Exception):
                async with asyncio.timeout(5):
                    await hand(error)
                    await upload
            upload.cancel()
            raise
        with self._failing():
            await upload

    async def get(self, name: str, start: int = 0, end: int | None = None) -> AsyncGenerator[bytes]:
        if end is not None and end <= start:
            return
        span: Any = (start, end) if end else {"offset": start}
        with self._failing(name):
            found = await self._store.get_async(
                check_path(name), options={"range": span} if start or end else {}
            )
            async for piece in found.stream(READ_BYTES):
                yield bytes(piece)

    async def delete(self, name: str) -> builtins.list[str]:
        with suppress(NotFound), self._failing(name):
            await self._store.delete_async(check_path(name))
        return []

    def address(self) -> tuple[str, str]:
        return self._address

    async def sweep(self) -> None:
        """Unfinished uploads are out of obstore's reach. A lifecycle rule removes them."""

    async def list(self, folder: str = "", after: str = "") -> AsyncGenerator[Entry]:
        with self._failing():
            prefix = check_path(folder) if folder else None
            # SeaweedFS lists nothing after a name that is before the prefix.
            offset = after if after > (f"{folder}/" if folder else "") else None
            async for batch in self._store.list(prefix, offset=offset, chunk_size=1000):
                for found in batch:
                    yield Entry(found["path"], found["size"])

    @contextmanager
    def _failing(self, name: str | None = None) -> Iterator[None]:
        try:
            yield
        except (self._error, OSError) as error:
            if name and isinstance(error, FileNotFoundError) and "NoSuchBucket<" not in str(error):
                raise NotFound(f"There is no file {name} in {self.location}.") from None
            raise Unavailable(f"{self.location}: {_cause(str(error))}.") from None


def _keys(name: str) -> dict[str, Any]:
    """With keys given, obstore does not go looking for others at a cloud's metadata service."""
    fields = ["access_key_id", "secret_access_key"]
    found = {field: os.environ.get(f"{name}_{field.upper()}") for field in fields}
    if not all(found.values()):
        raise Invalid(
            f"An object store needs keys: set {name}_ACCESS_KEY_ID and {name}_SECRET_ACCESS_KEY."
        )
    return found | {"token": os.environ.get(f"{name}_SESSION_TOKEN") or None, "expires_at": None}


def _cause(message: str) -> str:
    """A server's reply may repeat the signed request, so only its code is kept."""
    if code := re.search(r"<Code>(\w+)</Code>", message):
        return f"the server answered {code[1]}"
    return message.partition("\n")[0].partition("<")[0].rstrip(". ")
