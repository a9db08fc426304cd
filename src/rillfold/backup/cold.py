"""A backup as a blob of cold storage: `cold://NAME`."""

import io
import re
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from rillfold.backup.file import MAGIC, Reader, Writer
from rillfold.cold.service import Cold
from rillfold.concurrency import in_thread
from rillfold.errors import Conflict, Invalid, NotFound, Unavailable


def blob_of(path: Path) -> str | None:
    """The blob that a path names, if it is no file's. `Path` has made one slash of the two."""
    if not (match := re.fullmatch(r"cold:(?:/(.*))?", str(path), re.IGNORECASE | re.DOTALL)):
        return None
    if not match[1]:
        raise Invalid("A backup in cold storage needs a name: cold://NAME.")
    return match[1]


async def write(
    cold: Cold, name: str, fill: Callable[[Writer], AsyncGenerator[None]]
) -> tuple[Writer, list[str]]:
    """Sends each frame as `fill` writes it. Also returns the places that it did not reach."""

    async def pieces() -> AsyncGenerator[bytes]:
        async with aclosing(fill(writer)) as frames:
            async for _ in frames:
                yield buffer.getvalue()
                buffer.seek(0)
                buffer.truncate()

    with suppress(NotFound):
        present = await cold.get(name, lambda blob: (0, min(len(MAGIC), blob.size_bytes)))
        if b"".join([piece async for piece in present.pieces]) not in (MAGIC, b""):
            raise Conflict(f"The blob {name!r} exists and is not a backup, so it was left alone.")
    writer = Writer(buffer := io.BytesIO())
    async with aclosing(pieces()) as content:
        return writer, (await cold.put(name, content)).unreached


@asynccontextmanager
async def reading(cold: Cold, name: str) -> AsyncIterator[Reader]:
    """Both passes of a restore read one copy, in a temporary file that has no name."""
    with tempfile.TemporaryFile() as file:
        try:
            async with aclosing((await cold.get(name)).pieces) as pieces:
                async for piece in pieces:
                    await in_thread(partial(file.write, piece))
            file.flush()
        except OSError as error:
            raise Unavailable(
                f"The backup cannot be copied to {tempfile.gettempdir()}: {error.strerror}."
                " TMPDIR names another folder."
            ) from error
        yield Reader(file, f"cold://{name}")
