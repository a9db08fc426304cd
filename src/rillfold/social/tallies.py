"""Exact counts of reactions, with no lock, no compare-and-set and no recount.

A *vote* is a cell that says whether one user has one kind of reaction to one item. The votes of an
item and kind are the leaves of a tree, spread by the user's hash, and each node above them keeps a
*sum*: the count of live votes under it, and their *progress*. Every change to a vote raises its
progress, and of two sums the one with more progress wins. So a sum that saw every vote beats any
that missed one.

A writer writes before it looks: its votes, then each sum on the way up that has fallen behind its
children. Whoever finishes last under a node has seen all its children, so the root ends up exact.
The first write also carries the sums that the writer expects, which is usually all it takes.
"""

import asyncio
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from rillfold.engines.contract import Cell, Rows, Slice
from rillfold.times import EARLIEST_US

VOTES, SUMS = "reactions", "tallies"

FAN_OUT = 128
DEPTH = 2
"""A leaf holds about 60 votes of a million."""

_SEPARATOR = b"\xff"
_COUNT_BITS = 48
_SUM_BYTES = 20
"""Progress and then count, big-endian: sums add as numbers, and compare as bytes."""

type _Node = bytes
"""The key of the row that holds its children. All but its last byte is its parent's."""


class Vote(NamedTuple):
    item: bytes
    kind: bytes
    user: bytes
    time_us: int
    removed: bool


def leaf_of(vote: Vote) -> _Node:
    return _root(vote.item, vote.kind) + _path(vote.user)


def vote_of(cell: Cell) -> Vote:
    item, kind, _ = cell[0].split(_SEPARATOR)
    return Vote(item, kind, cell[1], cell[2], cell[3] is None)


async def counts(rows: Rows, subjects: Sequence[tuple[bytes, bytes]]) -> list[int]:
    """For each (item, kind), from one cell: its root's sum."""
    sums = await rows.get(SUMS, [(item + _SEPARATOR + kind, _SEPARATOR) for item, kind in subjects])
    return [int.from_bytes(s[1][-_COUNT_BITS // 8 :]) if s and s[1] else 0 for s in sums]


async def times(rows: Rows, voters: Sequence[tuple[bytes, bytes, bytes]]) -> list[int | None]:
    """For each (item, kind, user), the time of the vote, if it is live."""
    paths = {user: _path(user) for user in {voter[2] for voter in voters}}
    votes = await rows.get(VOTES, [(_root(i, kind) + paths[u], u) for i, kind, u in voters])
    return [vote[0] if vote and vote[1] is not None else None for vote in votes]


async def record(rows: Rows, votes: Sequence[Vote]) -> None:
    """If this is cut short, it must be run again: a sum may count a vote that is not stored."""
    unstored: dict[_Node, dict[bytes, int]] = {}
    cells: list[Cell] = []
    for vote in votes:
        leaf, (_, _, user, time_us, removed) = leaf_of(vote), vote
        own = unstored.setdefault(leaf, {})
        own[user] = max(own.get(user, 0), _weight(time_us, removed))
        cells.append((leaf, user, time_us, None if removed else b"", 0))
    leaves = list(unstored)
    # After the votes, each round makes sure of one more level of sums.
    for _ in range(DEPTH + 2):
        sums = await _behind(rows, leaves, unstored)
        if not (sums or cells):
            return
        await asyncio.gather(rows.write(VOTES, cells), rows.write(SUMS, sums))
        unstored, cells = {}, []


async def _behind(
    rows: Rows, leaves: Sequence[_Node], unstored: dict[_Node, dict[bytes, int]]
) -> list[Cell]:
    """The sums to write above these leaves: all if votes go with them, or else the stale ones."""
    parents = list({leaf[:-height] for leaf in leaves for height in range(1, DEPTH + 2)})
    votes = await rows.read(VOTES, [Slice(leaf) for leaf in leaves], deleted=True)
    stored = await rows.read(SUMS, [Slice(parent) for parent in parents])
    children = {
        parent: {column: int.from_bytes(value or b"") for column, _, value in columns}
        for parent, columns in zip(parents, stored, strict=True)
    }
    level: dict[_Node, int] = {}
    for leaf, columns in zip(leaves, votes, strict=True):
        weights = {user: _weight(stamp, value is None) for user, stamp, value in columns}
        for user, weight in unstored.get(leaf, {}).items():
            weights[user] = max(weight, weights.get(user, 0))
        level[leaf] = sum(weights.values())
    cells: list[Cell] = []
    for _ in range(DEPTH + 1):
        for node, total in level.items():
            siblings, known = children[node[:-1]], children[node[:-1]].get(node[-1:], 0)
            siblings[node[-1:]] = max(total, known)
            if total > known or unstored:
                cells.append((node[:-1], node[-1:], 0, max(total, known).to_bytes(_SUM_BYTES), 0))
        level = {above: sum(children[above].values()) for above in {node[:-1] for node in level}}
    return cells


def _weight(time_us: int, removed: bool) -> int:
    """One vote as a sum. Progress follows the order in which votes win."""
    return (2 * (time_us - EARLIEST_US) + removed + 1) << _COUNT_BITS | (not removed)


def _root(item: bytes, kind: bytes) -> _Node:
    return item + _SEPARATOR + kind + _SEPARATOR


def _path(user: bytes) -> bytes:
    return bytes(byte % FAN_OUT for byte in zlib.crc32(user).to_bytes(4)[:DEPTH])
