"""Retries, replays, races and bad clocks."""

import asyncio
import random
from contextlib import suppress

import pytest

import rillfold
from rillfold import NotFound, Unavailable, Unreadable
from rillfold.flags import journal
from rillfold.operations import flags as ops
from tests.support.farm import eventually


def random_change(rng, number):
    """The operation, its request, and what it does to a model."""
    once, n = {"idempotency_key": str(number)}, rng.randrange(257)
    plain = ops.FlagChange("f", **once)
    return rng.choice(
        [
            (
                ops.set_flag,
                ops.NewRules("f", ops.Rules(n), **once),
                lambda was: (n, [], bool(was and was[2])),
            ),
            (
                ops.update_flag,
                ops.NewRules("f", ops.Rules(users=[n]), **once),
                lambda was: was and (was[0], [str(n)], was[2]),
            ),
            (ops.turn_flag_off, plain, lambda was: was and (*was[:2], True)),
            (ops.turn_flag_on, plain, lambda was: was and (*was[:2], False)),
            (ops.delete_flag, plain, lambda was: None),
        ]
    )


async def state(db):
    snapshot = await db.backend.store.journal.mirror.refresh()
    flag = snapshot.rules["f"].flag if snapshot.rules else None
    return flag and (flag.partitions, flag.users, flag.off)


@pytest.mark.parametrize("seed", range(2))
async def test_replays_change_nothing_whatever_the_clocks_say(seed, monkeypatch):
    rng, model, made = random.Random(seed), None, []
    monkeypatch.setattr(journal, "now_us", lambda: rng.randrange(10**15, 2 * 10**15))
    async with rillfold.open_async(":memory:") as db:
        for number in range(120):
            if made and rng.random() < 0.4:
                operation, request = rng.choice(made)
            else:
                operation, request, apply = random_change(rng, number)
                made += [(operation, request)] if model or operation is ops.set_flag else []
                model = apply(model)
            with suppress(NotFound):
                await db.backend.call(operation, request)
            assert await state(db) == model
        assert len((await db.flags.history("f", limit=1000)).changes) == len(made)


async def test_a_write_that_lands_long_after_its_retry_undoes_nothing(adb, monkeypatch):
    rows, held = adb.backend.store.engine.rows, []
    write = rows.write

    async def stuck_once(space, cells):
        if not held:
            held.append(cells)
            raise Unavailable("No answer.")
        await write(space, cells)

    monkeypatch.setattr(rows, "write", stuck_once)
    await adb.flags.set("f", 256)
    await adb.flags.set("f", 1)
    await write(journal.SPACE, held[0])
    assert await state(adb) == (1, [], False)


async def test_concurrent_changes_with_one_stamp_are_not_mixed(adb, monkeypatch):
    monkeypatch.setattr(journal, "now_us", lambda: 10**15)
    await asyncio.gather(*(adb.flags.set("f", n, users=[200 - n]) for n in range(20)))
    partitions, [user], _ = await state(adb)
    assert partitions + int(user) == 200


async def test_another_process_notices_a_change_that_lands_out_of_order(adb, tmp_path, monkeypatch):
    rows, held = adb.backend.store.engine.rows, []

    async def hold(space, cells):
        held.extend(cells)

    with monkeypatch.context() as patch, suppress(NotFound):
        patch.setattr(rows, "write", hold)
        await adb.flags.set("early", 256)
    await adb.flags.set("late", 256)
    async with rillfold.open_async(tmp_path / "store") as other:
        assert await other.flags.enabled("late")
        assert not await other.flags.enabled("early")
        await rows.write(journal.SPACE, held)
        await eventually(lambda: other.flags.enabled("early"), timeout_s=journal.RELOAD_S / 2)


async def test_a_newer_format_is_refused(adb, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(journal, "FORMAT", journal.FORMAT + 1)
        await adb.flags.set("f")
    with pytest.raises(Unreadable, match="newer release"):
        await rillfold.open_async(tmp_path / "store")


def test_a_backup_carries_flags_and_their_history(db, tmp_path):
    db.flags.set("f", users=["ann"])
    db.backup(tmp_path / "backup")
    with rillfold.open(":memory:") as other:
        other.restore(tmp_path / "backup")
        assert other.flags.enabled("f", "ann")
        assert other.flags.history() == db.flags.history()
