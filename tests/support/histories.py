"""Transfers and list appends in one group, and a checker for what they saw.

Each list's final state gives the order of its appends, and so which transaction came before which
(the method of Elle, by Kingsbury and Alvaro). A history is serializable if that has no cycle.
"""

from collections import Counter, defaultdict
from graphlib import CycleError, TopologicalSorter
from itertools import count, pairwise
from typing import NamedTuple

ACCOUNTS = [f"account-{n}" for n in range(6)]
OPENING = 100
LISTS_AT_ONCE = 4
TURNS_PER_LIST = 25


class Committed(NamedTuple):
    number: int
    """What it appended."""
    reads: dict[str, list[int]]
    appended_to: str


class Bank:
    """Runs the transactions, and remembers each one that was acknowledged."""

    def __init__(self, name):
        self.group, self.accounts, self.lists = name, f"{name}-accounts", f"{name}-lists"
        self.history, self.totals = [], Counter()
        self._numbers = count()

    async def open(self, db):
        for collection in (self.accounts, self.lists):
            await db.records.define(collection, group="bank")

        async def fill(tx):
            for id in ACCOUNTS:
                await tx.create(self.accounts, {"balance": OPENING}, id=id)

        await db.transact(self.group, fill)
        return self

    async def transfer(self, db, random):
        giver, taker = random.sample(ACCOUNTS, 2)
        amount = random.randint(1, 30)

        async def move(tx):
            for id, change in ((giver, -amount), (taker, amount)):
                balance = (await tx.get(self.accounts, id)).fields["balance"]
                await tx.patch(self.accounts, id, {"balance": balance + change})

        await db.transact(self.group, move, retry_s=120)

    async def append(self, db, random):
        """Reads two lists, and appends to one of them."""
        number = next(self._numbers)
        first = number // TURNS_PER_LIST
        target, other = (f"list-{first + n}" for n in random.sample(range(LISTS_AT_ONCE), 2))

        async def work(tx):
            found = {id: await tx.get(self.lists, id) for id in (target, other)}
            reads = {id: record.fields["items"] if record else [] for id, record in found.items()}
            if found[target]:
                await tx.patch(self.lists, target, {"items": [*reads[target], number]})
            else:
                await tx.create(self.lists, {"items": [number]}, id=target)
            return reads

        reads = await db.transact(self.group, work, retry_s=120)
        self.history.append(Committed(number, reads, target))

    async def audit(self, db, random):
        if random.random() < 0.5:
            accounts = await db.records.get_many(self.accounts, ACCOUNTS)
        else:
            accounts = await db.transact(self.group, lambda tx: tx.list(self.accounts))
        self.totals[sum(account.fields["balance"] for account in accounts)] += 1

    async def faults(self, db):
        """Call it once every transaction has ended."""
        lists = await db.transact(self.group, lambda tx: tx.list(self.lists))
        wrong = [f"a total of {total}" for total in self.totals if total != OPENING * len(ACCOUNTS)]
        return wrong + anomalies(self.history, {each.id: each.fields["items"] for each in lists})


def anomalies(history, final):
    stored = Counter((id, number) for id, items in final.items() for number in items)
    acknowledged = Counter((each.appended_to, each.number) for each in history)
    found = [f"lost: {append}" for append in acknowledged - stored]
    found += [f"applied twice, or though refused: {append}" for append in stored - acknowledged]
    follows = defaultdict(set)
    for items in final.values():
        for earlier, later in pairwise(items):
            follows[later].add(earlier)
    for number, reads, _ in history:
        for id, seen in reads.items():
            items = final.get(id, [])
            if items[: len(seen)] != seen:
                found.append(f"{number} read a state that {id} never had")
                continue
            follows[number].update(seen[-1:])
            for overwriter in set(items[len(seen) : len(seen) + 1]) - {number}:
                follows[overwriter].add(number)
    try:
        TopologicalSorter(follows).prepare()
    except CycleError as error:
        found.append(f"cycle: {error.args[1]}")
    return found
