"""Lists what a space holds, from enough replicas to meet everything that was acknowledged."""

import re
from typing import Any

import msgspec

from rillfold.engines.contract import Scanned
from rillfold.engines.farm import scripts
from rillfold.engines.farm.instance import Instance
from rillfold.engines.farm.layout import affixes
from rillfold.engines.farm.link import Failure
from rillfold.engines.farm.replicas import Replicas
from rillfold.errors import Invalid, Unavailable

SCAN_COUNT = 500


class Contents(msgspec.Struct):
    """A place in reading some keys of one instance, however large they are."""

    names: list[bytes] = []
    cursor: bytes = b"0"

    def command(self) -> bytes:
        return scripts.contents(self.cursor, *self.names)

    def advance(self, result: Any) -> list[tuple[bytes, list[bytes]]]:
        """Moves past the command's result, and returns it as (name, [member, score, ...])."""
        self.cursor, pages = result
        found = list(zip(self.names, pages, strict=False))
        del self.names[: len(pages) - (self.cursor != b"0")]
        return found


class _Position(msgspec.Struct):
    """A scan's cursor. `scanned` holds each finished replica, and whether it voted throughout."""

    scanned: dict[int, bool] = {}
    replica: int | None = None
    voting: bool = True
    shard: int = 0
    identity: bytes = b""
    cursor: bytes | None = b"0"
    contents: Contents = msgspec.field(default_factory=Contents)


async def list_keys(
    replicas: Replicas,
    space: str,
    parts: tuple[bytes, ...],
    prefixes: tuple[bytes, ...],
    cursor: bytes | None,
) -> Scanned[bytes]:
    shared = prefixes[0] if len(prefixes) == 1 else b""
    pairs, cursor = await scan_page(replicas, space, parts, shared, cursor, members=False)
    return Scanned([key for key, _ in pairs if key.startswith(prefixes)], cursor)


async def scan_page(
    replicas: Replicas,
    space: str,
    parts: tuple[bytes, ...],
    prefix: bytes,
    cursor: bytes | None,
    *,
    members: bool = True,
) -> tuple[list[tuple[bytes, bytes]], bytes | None]:
    """Some (key, member) as one replica has them, and the cursor. Their winners need looking up.

    Without `members`, each key comes with one that is empty.
    """
    at = _decode(cursor, replicas)
    head = affixes(space, parts[0])[0]
    stem = re.sub(rb"[\\*?\[\]]", rb"\\\g<0>", head + prefix)
    pattern = stem + b"*[%b]" % b"".join(b"\\" + affixes(space, part)[1] for part in parts)
    problems: dict[int, str] = {}
    while True:
        if at.replica is None or at.replica in problems:
            at = _Position(at.scanned, _choose(replicas, at.scanned, problems))
        replica = at.replica or 0
        instance = replicas.shards[replica][at.shard]
        try:
            found = await _step(instance, at, pattern, members)
            break
        except Failure as failure:
            problems[replica] = f"{instance.address}: {failure}"

    if at.cursor is None and not at.contents.names:
        if at.shard + 1 < len(replicas.shards[replica]):
            at = _Position(at.scanned, replica, at.voting, at.shard + 1)
        else:
            at = _Position({**at.scanned, replica: at.voting})
    pairs = [(name[len(head) : -1], member) for name, flat in found for member in flat[::2]]
    votes = sum(at.scanned.values())
    finished = votes >= replicas.read_quorum or len(at.scanned) == len(replicas.shards)
    return pairs, None if finished else msgspec.msgpack.encode(at)


def _decode(cursor: bytes | None, replicas: Replicas) -> _Position:
    if cursor is None:
        return _Position()
    try:
        at = msgspec.msgpack.decode(cursor, type=_Position)
        replicas.shards[at.replica or 0][at.shard]
    except msgspec.DecodeError, IndexError:
        raise Invalid("This is not the cursor of a scan of this farm.") from None
    return at


def _choose(replicas: Replicas, scanned: dict[int, bool], problems: dict[int, str]) -> int:
    left = [n for n in range(len(replicas.shards)) if n not in scanned and n not in problems]
    if not left:
        raise Unavailable(f"no quorum ({'; '.join(problems.values())})")
    return max(left, key=lambda n: all(i.up and i.voting for i in replicas.shards[n]))


async def _step(
    instance: Instance, at: _Position, pattern: bytes, members: bool
) -> list[tuple[bytes, list[bytes]]]:
    await instance.revive()
    link = instance.link
    if link.failure is None and at.identity != instance.identity:
        # Redis's cursors mean nothing after a restart, so this instance is scanned afresh.
        at.identity, at.cursor, at.contents = instance.identity, b"0", Contents()

    async def ask(command: bytes) -> Any:
        mark, result = await link.call(command)
        at.voting &= mark == at.identity
        return result

    if not at.contents.names:
        cursor, names = await ask(scripts.names(at.cursor or 0, pattern, SCAN_COUNT))
        at.cursor = None if cursor == b"0" else cursor
        if not members:
            return [(name, [b""]) for name in names]
        at.contents.names = names
    return at.contents.advance(await ask(at.contents.command())) if at.contents.names else []
