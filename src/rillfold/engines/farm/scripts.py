"""The Lua scripts in lua/, each of which states its arguments and its reply.

A script that reads answers `{mark, result}`, so that every answer shows whether it may vote.
"""

from hashlib import sha1
from importlib.resources import files
from typing import Any

from hiredis import pack_command

FORMAT = 1
"""The version of the layout in Redis. An instance that records a later one is refused."""

_SHARED = f"local FORMAT, INSTANCE, call = {FORMAT}, 'rillfold:instance', redis.call\n"
ALL: list["Script"] = []


class Script:
    def __init__(self, *parts: str, flags: str = "") -> None:
        # With a #! line, a full Redis refuses a script before it starts and not half way through.
        body = "\n".join((files(__package__) / "lua" / f"{part}.lua").read_text() for part in parts)
        if flags == "no-writes":
            body = f"return {{call('HGET', INSTANCE, 'mark'), (function()\n{body}\nend)()}}"
        self.source = f"#!lua{f' flags={flags}' if flags else ''}\n{_SHARED}{body}".encode()
        self._head = b"EVALSHA", sha1(self.source, usedforsecurity=False).hexdigest().encode(), b"0"
        ALL.append(self)

    def __call__(self, *arguments: Any) -> bytes:
        """The command that runs this script, ready to be sent to any number of instances."""
        return command(*self._head, *arguments)


def command(*words: Any) -> bytes:
    """Bytes go as they are, and numbers as their `repr`, which is exact."""
    packed: bytes = pack_command(words)
    return packed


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
