"""One pass over every key of every instance, which leaves the replicas equal.

Replicas compare digests first, and only keys that differ are copied. A copy is an ordinary
merge, so it is safe beside clients' writes and beside other walks.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from rillfold.engines.contract import Entry
from rillfold.engines.farm import scripts
from rillfold.engines.farm.budget import Budget
from rillfold.engines.farm.instance import Instance
from rillfold.engines.farm.layout import DELETED, LIVE, ROSHI_SPACE, ROW, Name, parse_name
from rillfold.engines.farm.link import Failure
from rillfold.engines.farm.quorum import Route
from rillfold.engines.farm.repair import Item, write_repair
from rillfold.engines.farm.replicas import Job, Replicas
from rillfold.engines.farm.rows import FarmRows
from rillfold.engines.farm.scan import Contents
from rillfold.engines.farm.sets import FarmSets

REMEMBERED_KEYS = 1_000_000
"""Keys that a walk remembers, so as not to compare them again on meeting another replica's copy."""
CAPPED_PASSES = 3
"""Under Roshi's cap a copy can evict, so a key that changed is compared again."""
DIGEST_MODULUS = 2**52


@dataclass
class Walk:
    """How far a walk has come."""

    instances: int
    instances_done: int = 0
    keys: int = 0
    differing_keys: int = 0
    repaired_entries: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    """The address of each instance that could not take part throughout, and why."""

    def __str__(self) -> str:
        skipped = "".join(f"; skipped {address}: {why}" for address, why in self.skipped.items())
        return (
            f"{self.instances_done} of {self.instances} instances, {self.keys} keys, "
            f"{self.differing_keys} differed, {self.repaired_entries} entries repaired{skipped}"
        )


class Walker:
    """Good for one walk."""

    def __init__(self, replicas: Replicas, sets: FarmSets, rows: FarmRows, budget: Budget) -> None:
        self._replicas = replicas
        self._sets = sets
        self._rows = rows
        self._budget = budget
        # Held throughout, because a scan cannot go on across a restart of its instance.
        self._links = {instance: instance.link for instance in replicas.instances}
        self._seen: set[int] = set()
        self.walk = Walk(len(replicas.instances))

    async def run(self, on_progress: Callable[[Walk], object] | None) -> Walk:
        for instance in self._replicas.instances:
            cursor = b"0"
            while step := await self._ask(
                instance, scripts.names(cursor, "*", self._replicas.options.walk_batch)
            ):
                cursor, names = step
                await self._visit(instance, names)
                if on_progress:
                    on_progress(self.walk)
                if cursor == b"0":
                    self.walk.instances_done += 1
                    break
        for instance, link in self._links.items():
            if link.failure:
                self._skip(instance, link.failure)
        return self.walk

    async def _visit(self, instance: Instance, names: list[bytes]) -> None:
        keys = []
        for name in filter(None, map(parse_name, names)):
            key = name._replace(part=LIVE) if name.part == DELETED else name
            # A key on the wrong shard is left over from an earlier layout, and nobody reads it.
            if hash(key) not in self._seen and instance in self._replicas.route(key.key):
                keys.append(key)
        keys = list(dict.fromkeys(keys))
        if len(self._seen) < REMEMBERED_KEYS:
            self._seen.update(map(hash, keys))
        await self._budget.spend(len(keys))
        groups = self._replicas.split(keys, lambda name: name.key)
        await asyncio.gather(*(self._level(route, group) for route, group in groups))
        self.walk.keys += len(keys)
        self._replicas.meter.counts["walk.keys"] += len(keys)

    async def _level(self, route: Route, keys: Sequence[Name]) -> None:
        for attempt in range(CAPPED_PASSES):
            deletes = [key._replace(part=DELETED) for key in keys if key.part == LIVE]
            differing = await self._compare(route, [*deletes, *keys])
            unequal = {(name.space, name.key, name.part == ROW) for name in differing}
            if attempt == 0:
                self.walk.differing_keys += len(unequal)
            changed = 0
            for deleted in (True, False):  # Deletes go first, to make room under the cap.
                part = {n: held for n, held in differing.items() if (n.part == DELETED) == deleted}
                for source in route:
                    changed += await self._copy(source, part)
            self.walk.repaired_entries += changed
            keys = [key for key in keys if (ROSHI_SPACE, key.key, False) in unequal]
            if not (changed and keys):
                return

    async def _compare(self, route: Route, names: list[Name]) -> dict[Name, dict[Instance, Any]]:
        """The names on which the replicas differ, each with every replica's digest."""
        differing = {}
        while names:
            command = scripts.digests(*(name.encode() for name in names))
            asked = await asyncio.gather(*(self._ask(instance, command) for instance in route))
            answers = {i: answer for i, answer in zip(route, asked, strict=True) if answer}
            if len(answers) < 2:
                break
            for name, *digests in zip(names, *answers.values(), strict=False):
                if b"foreign" in digests:
                    continue
                if b"large" in digests:
                    digests = await asyncio.gather(*(self._sum(i, name) for i in answers))
                if len(set(digests)) > 1:
                    differing[name] = dict(zip(answers, digests, strict=True))
            names = names[min(map(len, answers.values())) :]
        return differing

    async def _sum(self, instance: Instance, name: Name) -> object:
        """The digest of a large key, or one that matches nothing if it cannot be had."""
        cursor, total = b"0", 0
        while step := await self._ask(instance, scripts.digest_page(name.encode(), cursor)):
            cursor, total = step[0], (total + step[1]) % DIGEST_MODULUS
            if cursor == b"0":
                return total
        return object()

    async def _copy(self, source: Instance, differing: dict[Name, dict[Instance, Any]]) -> int:
        """Merges each version that `source` is the first to hold into the replicas with another."""
        targets: dict[bytes, tuple[Name, list[Instance]]] = {}
        for name, digests in differing.items():
            own = digests.get(source, b"")
            if own != b"" and source is next(i for i in digests if digests[i] == own):
                targets[name.encode()] = name, [i for i in digests if digests[i] != own]
        changed = 0
        contents = Contents(list(targets))
        while contents.names and (result := await self._ask(source, contents.command())):
            parcels: defaultdict[Instance, list[tuple[Name, list[bytes]]]] = defaultdict(list)
            for encoded, flat in contents.advance(result):
                name, lacking = targets[encoded]
                for target in lacking:
                    parcels[target].append((name, flat))
            changed += sum(
                await asyncio.gather(*map(self._deliver, parcels, parcels.values(), strict=False))
            )
        return changed

    async def _deliver(self, target: Instance, parcel: list[tuple[Name, list[bytes]]]) -> int:
        total = 0
        for _, command, items in self._writes(target, parcel):
            changed = await write_repair(self._replicas.meter, target, command, len(items))
            if isinstance(changed, Failure):
                self._skip(target, changed)
                break
            total += changed
        return total

    def _writes(self, target: Instance, parcel: list[tuple[Name, list[bytes]]]) -> Iterator[Job]:
        entries: defaultdict[str, list[Entry]] = defaultdict(list)
        records: defaultdict[str, list[Item]] = defaultdict(list)
        for (space, key, part), flat in parcel:
            if part == ROW:
                records[space] += ((key, record) for record in flat[::2])
            else:
                scored = zip(flat[::2], map(float, flat[1::2]), strict=True)
                entries[space] += ((key, member, at, part == DELETED) for member, at in scored)
        for space, some in entries.items():
            yield from self._sets.write_jobs(space, [((target,), some)], "repair")
        for space, cells in records.items():
            yield from self._rows.write_jobs(space, cells)

    async def _ask(self, instance: Instance, command: bytes) -> Any:
        """The result of a reading script, or None once the failure has been noted."""
        try:
            return (await self._links[instance].call(command))[1]
        except Failure as failure:
            self._skip(instance, failure)
            return None

    def _skip(self, instance: Instance, failure: Failure) -> None:
        self.walk.skipped.setdefault(str(instance.address), str(failure))
