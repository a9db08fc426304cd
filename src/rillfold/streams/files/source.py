"""The bytes of a file or a body: unpacked, in blocks, and readable more than once."""

import codecs
import gzip
import io
import shutil
import stat
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rillfold import limits
from rillfold.errors import Invalid

BLOCK_BYTES = 256 * limits.KIB
"""Small enough to stay in the processor's cache between passes, and below `EVENT_BYTES`."""

SPAN_BYTES = 8 * limits.EVENT_BYTES
"""How far to look for the end of a quoted or bracketed row before giving up on the source."""


class Source:
    """A named run of bytes. Each pass over it is independent of the others."""

    def __init__(self, name: str, content: Path | bytes) -> None:
        self.name = name
        self.content = content
        self.size = len(content) if isinstance(content, bytes) else content.stat().st_size
        self.position = 0
        """How far the tracked pass has come, in stored bytes."""

    def blocks(self, *, tracked: bool = True) -> Iterator[bytes]:
        """The unpacked bytes, without a byte-order mark."""
        with translated(self.name), ExitStack() as stack:
            stream: io.BufferedIOBase
            if isinstance(self.content, bytes):
                stored = stream = io.BytesIO(self.content)
            else:
                stored = stream = stack.enter_context(self.content.open("rb"))  # type: ignore[assignment]
                if is_gzip(self.content):
                    stream = stack.enter_context(gzip.GzipFile(fileobj=stored))
            block = stream.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
            while block:
                if tracked:
                    self.position = stored.tell()
                yield block
                block = stream.read(BLOCK_BYTES)
            if tracked:
                self.position = self.size

    def lines(self, longest: int, *, tracked: bool = True) -> Iterator[bytes]:
        """Blocks of whole lines, each line ending in a bare newline.

        Only a block's first line can be longer than `BLOCK_BYTES`. If it is longer than `longest`
        it may have lost its middle, but it still is longer than that.
        """
        begun = b""
        after_return = False
        for block in self.blocks(tracked=tracked):
            if after_return:
                block = block.removeprefix(b"\n")
            after_return = block.endswith(b"\r")
            if b"\r" in block:
                block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if end := block.rfind(b"\n") + 1:
                yield b"".join((begun, memoryview(block)[:end]))
                begun = block[end:]
            elif len(begun) <= longest:
                begun += block
        if begun:
            yield begun + b"\n"

    def progress(self) -> tuple[int, int]:
        return min(self.position, self.size), self.size


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def rereadable(path: Path) -> Iterator[Path]:
    """`path` itself, or a temporary copy if it is a pipe, which can be read only once."""
    with ExitStack() as stack:
        with translated(str(path)):
            mode = path.stat().st_mode
            if stat.S_ISFIFO(mode):
                copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / path.name
                with path.open("rb") as pipe, copy.open("wb") as file:
                    shutil.copyfileobj(pipe, file)
                path = copy
            elif not stat.S_ISREG(mode):
                kind = "a folder" if stat.S_ISDIR(mode) else "a device"
                raise Invalid(f"{path} is {kind}, not a file.")
        yield path


@contextmanager
def translated(name: str) -> Iterator[None]:
    """Turn a failure to read into an error that names the file."""
    try:
        yield
    except EOFError as error:
        raise Invalid(f"{name} is cut short: its gzip data ends early.") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise Invalid(f"{name} holds damaged gzip data: {error}.") from error
    except OSError as error:
        raise Invalid(f"Cannot read {name}: {error.strerror or error}.") from error
