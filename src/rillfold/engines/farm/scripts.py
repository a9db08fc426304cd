"""The Lua scripts in lua/, each of which states its arguments and its reply.

A script that reads answers `{mark, result}`, so that every answer shows whether it may vote.
"""

from collections.abc import Callable, Sequence
from hashlib import sha1
from importlib.resources import files
from typing import Any, cast

import hiredis

from rillfold.engines.farm.link import Pipeline

FORMAT = 1
"""The version of the layout in Redis. An instance that records a later one is refused."""

INSTANCE_KEY = "rillfold:instance"

_SHARED = f"local FORMAT, INSTANCE, call = {FORMAT}, '{INSTANCE_KEY}', redis.call\n"

# Bytes go as they are, and numbers as their `repr`, which is exact if they are of no subclass.
_pack = cast(Callable[[tuple[Any, ...]], bytes], hiredis.pack_command)

_ALL: list[Script] = []


class Script:
    def __init__(self, *parts: str, flags: str = "") -> None:
        # With a #! line, a full Redis refuses a script before it starts and not half way through.
        body = "\n".join((files(__package__) / "lua" / f"{part}.lua").read_text() for part in parts)
        if flags == "no-writes":
            body = f"return {{call('HGET', INSTANCE, 'mark'), (function()\n{body}\nend)()}}"
        self.source = f"#!lua{f' flags={flags}' if flags else ''}\n{_SHARED}{body}".encode()
        self._head = b"EVALSHA", sha1(self.source, usedforsecurity=False).hexdigest().encode(), b"0"
        _ALL.append(self)

    def __call__(self, *arguments: Any) -> bytes:
        """The command that runs this script, ready to be sent to any number of instances."""
        return _pack(self._head + arguments)


def command(*words: Any) -> bytes:
    return _pack(words)


_READ_MARK = command("HGET", INSTANCE_KEY, "mark")


def set_ends(
    prefix: bytes, suffix: bytes, limit: int, ascending: bool, keys: Sequence[bytes]
) -> bytes:
    """What `set_select` answers when it starts from an end, at half the cost to Redis."""
    verb, last = b"ZRANGE" if ascending else b"ZREVRANGE", b"%d" % (limit - 1)
    reads = [_pack((verb, prefix + key + suffix, b"0", last, b"WITHSCORES")) for key in keys]
    # The mark is read last, so that a wipe in the middle cannot go unnoticed.
    return Pipeline.of([*reads, _READ_MARK])


def load_all() -> bytes:
    return Pipeline.of([command("SCRIPT", "LOAD", script.source) for script in _ALL])


set_write = Script("set_write")
set_lookup = Script("set_lookup", flags="no-writes")
set_select = Script("window", "set_select", flags="no-writes")
set_merge = Script("window", "set_merge", flags="no-writes")
set_trim = Script("set_trim", flags="allow-oom")
row_write = Script("row_write")
row_read = Script("row_read", flags="no-writes")
names = Script("names", flags="no-writes")
contents = Script("contents", flags="no-writes")
digests = Script("digests", flags="no-writes")
digest_page = Script("digest_page", flags="no-writes")
probe = Script("probe", flags="allow-oom")
mark = Script("mark", flags="allow-oom")
lease = Script("lease", flags="allow-oom")
