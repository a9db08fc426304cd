"""Several processes on one store, paused or cut off between any two engine calls."""

import asyncio
from contextlib import AsyncExitStack, suppress
from functools import partial
from itertools import count
from random import Random
from types import SimpleNamespace

import pytest

import rillfold
from rillfold import AsyncDatabase, Conflict, NotFound, Read, Stale, Unavailable, Write
from rillfold.api import backend, transactions
from rillfold.api import records as api
from rillfold.api.records import AsyncRecords
from rillfold.cluster import Cluster, Timing
from rillfold.engines.sqlite.guarded import SqliteGuardedRows
from rillfold.operations.store import MEMORY, Store
from rillfold.records import claims, commits, relay
from rillfold.records.draft import Commit
from rillfold.records.types import Collection
from tests.support.histories import Bank

KINDS = {"plain": {}, "unique": {"unique": ["email"]}, "grouped": {"group": "team"}}


class Stepped:
    """One primitive of an engine, with `step` awaited before and after each call."""

    def __init__(self, primitive, step):
        self._primitive, self._step = primitive, step

    def __getattr__(self, name):
        async def call(*arguments, **options):
            await self._step()
            reply = await getattr(self._primitive, name)(*arguments, **options)
            await self._step()
            return reply

        return call


@pytest.fixture
async def process(monkeypatch):
    """Opens the store as another process would, sharing nothing else."""
    monkeypatch.setattr(claims, "PATIENCE_S", 0)
    for module in (backend, transactions):
        monkeypatch.setattr(module, "LONGEST_PAUSE_S", 0.002)
    monkeypatch.setattr(backend, "FIRST_PAUSE_S", 0.001)
    shared = await Store.open(MEMORY)

    def open(step=None):
        engine = shared.engine
        if step:
            rows, guarded = Stepped(engine.rows, step), Stepped(engine.guarded, step)
            engine = SimpleNamespace(rows=rows, guarded=guarded, reads_in_any_thread=False)
        store = Store(shared.engine, None, AsyncExitStack())
        store.records = type(store.records)(engine)
        db = AsyncDatabase(None)
        db.records, db.service = AsyncRecords(backend.Local(store, 60)), store.records
        return db

    yield open
    await shared.close()


async def at_every_step(process, fault, story):
    """Runs `story(name, interrupted)` once for each step of the call that it interrupts.

    `interrupted(call, meanwhile)` holds `call(db)` at that step while `meanwhile()` runs. Then the
    call goes on ("pause"), or fails there and is retried ("cut").
    """
    for halt in count():
        steps = count()

        async def interrupted(call, meanwhile, halt=halt, steps=steps):
            async def step():
                if next(steps) == halt:
                    await meanwhile()
                    if fault == "cut":
                        raise Unavailable("cut off")

            return await call(process(step))

        await story(f"c{halt}", interrupted)
        if next(steps) <= halt:
            assert halt > 3
            return


async def wins(write):
    try:
        return [(await write).id]
    except Conflict:
        return []


async def listed(db, name):
    return {each.id: each.fields for each in (await db.records.list(name, 1000)).records}


@pytest.mark.parametrize("fault", ["pause", "cut"])
@pytest.mark.parametrize("group", [None, "team"])
async def test_a_halted_writer_neither_blocks_a_value_nor_shares_it(process, fault, group):
    db = process()

    async def story(name, interrupted):
        await db.records.define(name, unique=["email"], group=group)
        owners = []

        def sign_up(db, id):
            return wins(db.records.create(name, {"email": "x", "team": name + id}, id=id))

        async def rival():
            owners.extend(await sign_up(db, "b"))
            assert await db.records.find(name, "email", "x"), "blocked by an unfinished claim"

        owners.extend(await interrupted(lambda db: sign_up(db, "a"), rival))
        assert owners == list(await listed(db, name))
        assert owners == [(await db.records.find(name, "email", "x")).id]

    await at_every_step(process, fault, story)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_retried_patch_does_not_undo_one_made_after_it(process, kind):
    db = process()

    async def story(name, interrupted):
        await db.records.define(name, **KINDS[kind])
        await db.records.create(name, {"team": name, "n": 0}, id="a")
        expected = {"team": name, "n": 1}

        async def overwrite():
            seen = (await db.records.get(name, "a")).fields["n"]
            expected.update({"n": 2} if seen else {"other": True})
            await db.records.patch(name, "a", {"n": 2} if seen else {"other": True})

        await interrupted(lambda db: db.records.patch(name, "a", {"n": 1}), overwrite)
        assert await listed(db, name) == {"a": expected}

    await at_every_step(process, "cut", story)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_late_patch_brings_back_no_part_of_a_deleted_record(process, kind):
    db = process()

    async def story(name, interrupted):
        await db.records.define(name, **KINDS[kind])
        await db.records.create(name, {"team": name, "old": 1}, id="a")
        versions = await db.service.versions(name, ["a"])

        async def delete():
            await db.records.delete(name, "a")
            versions.extend(await db.service.versions(name, ["a"]))

        with suppress(NotFound):
            await interrupted(lambda db: db.records.patch(name, "a", {"late": 1}), delete)
        if len(versions) == 1:
            await delete()
        assert await db.records.get(name, "a") is None
        assert [each[::2] for each in (await db.service.scan(name))[0]] == [("a", None)]
        await db.records.create(name, {"team": name + "2"}, id="a")
        assert await listed(db, name) == {"a": {"team": name + "2"}}
        [last] = await db.service.versions(name, ["a"])
        assert versions[0].version < versions[1].version < last.version

    await at_every_step(process, "pause", story)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("nick", ["taken", "free"])
async def test_a_write_in_flight_cannot_slip_past_a_new_unique_field(process, kind, nick):
    db = process()

    async def story(name, interrupted):
        await db.records.define(name, **KINDS[kind])
        await db.records.create(name, {"team": name, "nick": "taken"}, id="a")
        declared = []

        async def declare():
            with suppress(Conflict):
                declared.append(await db.records.define(name, **KINDS[kind] | {"unique": "nick"}))

        fields = {"team": name + "2", "nick": nick}
        won = await interrupted(lambda db: wins(db.records.create(name, fields, id="b")), declare)
        assert list(await listed(db, name)) == ["a", *won]
        assert bool(won) == (nick == "free" or not declared)
        if declared and won:
            assert (await db.records.find(name, "nick", nick)).id == "b"

    await at_every_step(process, "pause", story)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["pause", "cut"])
async def test_an_overtaken_change_of_definition_harms_nothing(process, fault):
    db = process()

    async def story(name, interrupted):
        await db.records.define(name)
        await db.records.create_many(name, [({"email": id}, id) for id in "ab"])
        expected = {id: {"email": id} for id in "ab"}

        async def overtake():
            await db.records.define(name, unique="email")
            await db.records.delete(name, "a")
            expected["b"] = (await db.records.patch(name, "b", expected.pop("a"))).fields

        await interrupted(lambda db: db.records.define(name, unique="email"), overtake)
        assert await listed(db, name) == expected
        assert not await wins(db.records.create(name, expected["b"], id="c"))

    await at_every_step(process, fault, story)


async def test_a_patch_beats_what_it_read_whatever_the_clocks_say(process, monkeypatch):
    db = process()
    await db.records.define("users")
    await db.records.create("users", {}, id="a")
    versions = []
    for day in ("2200-01-01", "1990-01-01", "2100-01-01"):
        monkeypatch.setattr(api, "stamp", lambda _, day=day: day)
        await db.records.patch("users", "a", {"day": day})
        versions += await db.service.versions("users", ["a"])
        assert versions[-1].fields == {"day": day}
    assert versions[0].version < versions[1].version < versions[2].version


async def test_a_commit_is_remembered_after_its_receipt_has_left_the_group(process, monkeypatch):
    monkeypatch.setattr(commits, "RECEIPTS_IN_HOME", 2)
    db = process()
    await db.records.define("users", group="team")
    await db.records.create("users", {"team": "t"}, id="a")
    for n in [*range(7), *range(6)]:
        await db.service.commit("t", 1, [], [Write("patch", "users", "a", {"n": n})], f"key-{n}")
    assert (await db.records.get("users", "a")).fields["n"] == 6


async def test_racing_callers_of_one_process_all_define_and_one_creates(process):
    db = process(partial(asyncio.sleep, 0))
    for kind, unique in {"plain": (), "unique": ("email",)}.items():
        define = partial(db.service.define, Collection(kind, unique))
        assert len(set(await asyncio.gather(*(define() for _ in range(5))))) == 1
        racers = (wins(db.records.create(kind, {"n": n}, id="a")) for n in range(5))
        assert sorted(await asyncio.gather(*racers)) == [[]] * 4 + [["a"]]


async def test_the_version_rises_when_a_patch_wins_a_tie_of_stamps(process, monkeypatch):
    """Or a search index that saw the loser would keep it for good."""
    db = process()
    monkeypatch.setattr(api, "stamp", lambda _: "2030-01-01")

    async def story(name, interrupted):
        await db.records.define(name)
        await db.records.create(name, {}, id="a")
        seen = []

        async def rival():
            await db.service.write(name, [Write("patch", name, "a", {"n": 1})], "rival", 0)
            seen.extend(await db.service.versions(name, ["a"]))

        await interrupted(lambda db: db.records.patch(name, "a", {"n": 2}), rival)
        [last] = await db.service.versions(name, ["a"])
        assert all(each == last or each.version < last.version for each in seen)

    await at_every_step(process, "pause", story)


async def test_a_repeat_does_not_follow_its_record_to_another_group(process):
    db = process()
    await db.records.define("users", group="team")
    writes = [Write("patch", "users", "a", {"n": 1}), Write("delete", "users", "a")]
    for team in "tuv":
        await db.records.create("users", {"team": team}, id="a")
        for write in writes:
            await db.service.write("users", [write], "the same key", 0)
        assert await listed(db, "users") == ({} if team == "t" else {"a": {"team": team}})
        if team != "t":
            await db.records.delete("users", "a")


@pytest.mark.parametrize("receipts", [1, 256])
async def test_a_commit_that_was_relayed_in_vain_cannot_follow_its_refusal(
    process, monkeypatch, receipts
):
    monkeypatch.setattr(commits, "RECEIPTS_IN_HOME", receipts)
    db, frozen, sent = process(), process(), []
    await db.records.define("users", group="team")
    await db.records.create("users", {"team": "t"}, id="a")

    async def unanswered(self, commit):
        sent.append(commit)
        raise TimeoutError

    monkeypatch.setattr(relay.Relay, "_ask", unanswered)
    commit = Commit(b"gt", "t", b"token", [Write("create", "users", "a")])
    with pytest.raises(Conflict):
        await relay.Relay(None, db.service._submit).submit(commit)
    await db.records.delete("users", "a")
    with pytest.raises(Unavailable, match="called it off"):
        await frozen.service._submit(*sent)
    assert await listed(db, "users") == {}
    await db.service._submit(commit)
    assert list(await listed(db, "users")) == ["a"]


@pytest.mark.parametrize("receipts", [1, 256])
async def test_a_stale_commit_costs_no_call_and_a_repeat_is_not_taken_for_one(
    process, monkeypatch, receipts
):
    monkeypatch.setattr(commits, "RECEIPTS_IN_HOME", receipts)
    calls = []
    db = process(lambda: asyncio.sleep(0, calls.append(1)))
    await db.records.define("users", group="team")
    await db.records.create("users", {"team": "t"}, id="a")

    def commit(since, key):
        writes = [Write("patch", "users", "a", {"by": key})]
        return db.service.commit("t", since, [Read("users", "a")], writes, key)

    for since, key in [(1, "first"), (2, "second"), (1, "first"), (2, "second")]:
        await commit(since, key)
    calls.clear()
    with pytest.raises(Stale):
        await commit(2, "late")
    assert calls == []
    assert await listed(db, "users") == {"a": {"team": "t", "by": "second"}}


async def run_bank(process, seed, failure_rate):
    random = Random(seed)

    async def step():
        for _ in range(random.choice([0, 0, 1, 30])):
            await asyncio.sleep(0)
        if random.random() < failure_rate:
            raise Unavailable("cut off")

    async def work(db, random):
        for _ in range(4):
            for action in (bank.append, bank.transfer, bank.audit):
                await action(db, random)

    bank = await Bank(f"bank-{seed}").open(process())
    coordinators = [process(step) for _ in range(3)]
    await asyncio.gather(*(work(coordinators[n % 3], Random(seed * 9 + n)) for n in range(9)))
    return await bank.faults(process())


@pytest.mark.parametrize("seed", range(2))
async def test_rival_coordinators_that_fail_at_random_stay_serializable(process, monkeypatch, seed):
    monkeypatch.setattr(commits, "RECEIPTS_IN_HOME", 3)
    assert await run_bank(process, seed, 0.03) == []


@pytest.mark.parametrize(("checked", "caught"), [("written", "cycle"), ("nothing", "lost")])
async def test_the_checker_catches_a_weakened_commit(process, monkeypatch, checked, caught):
    """Checking only what was written is snapshot isolation, which allows write skew."""
    commit = AsyncRecords.commit

    def weakened(self, group, writes, *, reads, version):
        kept = {write.id for write in writes if checked == "written" or write.action == "create"}
        reads = [read for read in reads if read.id in kept]
        return commit(self, group, writes, reads=reads, version=version)

    monkeypatch.setattr(AsyncRecords, "commit", weakened)
    for seed in range(20):
        if any(fault.startswith(caught) for fault in await run_bank(process, seed, 0)):
            return
    pytest.fail("The weakened commit went unnoticed.")


@pytest.mark.slow
async def test_one_member_decides_a_groups_commits_together(process, monkeypatch):
    monkeypatch.setattr(relay, "ANSWER_S", 60)
    calls = [0, 0]

    async def counting(n):
        calls[n] += 1

    dbs = [process(lambda n=n: counting(n)) for n in range(2)]
    await dbs[0].records.define("users", group="team")
    await dbs[0].records.create("users", {"team": "t"}, id="a")
    async with (
        Cluster("127.0.0.1:0", timing=Timing(found_after_s=0.01)) as first,
        Cluster("127.0.0.1:0", join=[first.address]) as second,
    ):
        members = [first, second]
        serving = [asyncio.create_task(dbs[n].service.coordinate(members[n])) for n in range(2)]
        await asyncio.gather(first.joined(2), second.joined(2))
        while not all(m.pubsub.wanted(relay._topic(o.address)) for m in members for o in members):
            await asyncio.sleep(0.01)
        owner = [m.address for m in members].index(first.route("t").address)
        calls[:] = 0, 0
        writes = [[Write("patch", "users", "a", {f"f{n}": n})] for n in range(100)]
        await asyncio.gather(*(dbs[1 - owner].records.commit("t", each) for each in writes))
        with pytest.raises(NotFound):
            await dbs[1 - owner].records.commit("t", [Write("delete", "users", "nobody")])
        assert calls[1 - owner] == 0 < calls[owner] < len(writes)
        for task in serving:
            task.cancel()
    assert len((await dbs[0].records.get("users", "a")).fields) == 101


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
async def test_a_restore_mends_what_a_backup_read_at_different_moments(
    adb, tmp_path, monkeypatch, kind
):
    await adb.records.define("users", **KINDS[kind])
    await adb.records.create("users", {"team": "t", "email": "early"}, id="early")
    engine = adb.backend.store.engine
    rows_scan, guarded_scan = engine.rows.scan, partial(SqliteGuardedRows.scan, engine.guarded)

    async def scan_rows(space, *arguments):
        if space == "records-listed" and kind == "plain":
            await adb.records.delete("users", "early")
        return await rows_scan(space, *arguments)

    async def scan_guarded(self, space, *arguments):
        if space == "records":
            await adb.records.create("users", {"team": "t", "email": "late"}, id="late")
        elif space == "records-claims":
            await adb.records.delete("users", "early")
            await adb.records.create("users", {"team": "u", "email": "early"}, id="heir")
        return await guarded_scan(space, *arguments)

    monkeypatch.setattr(engine.rows, "scan", scan_rows)
    monkeypatch.setattr(SqliteGuardedRows, "scan", scan_guarded)
    await adb.backup(tmp_path / "backup")
    monkeypatch.undo()
    async with rillfold.open_async(MEMORY, background=False) as copy:
        assert (await copy.restore(tmp_path / "backup")).warnings == []
        assert list(await listed(copy, "users")) == ["early", "late"][: 1 + (kind != "plain")]
        if kind == "unique":
            assert not await wins(copy.records.create("users", {"email": "early"}))
