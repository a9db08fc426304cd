"""What becomes of a stream's events, keys and views on the way."""

import asyncio

import pytest

import rillfold
from rillfold.backup import saving
from rillfold.operations.store import Store
from rillfold.streams import sealed, sweeper
from rillfold.streams.progress import Position, progress_cells, read_progress
from rillfold.times import DAY, now_us
from tests.support.moving import events, with_metric
from tests.support.stores import Crash, before_each_call, stored

COUNTED = {"time": "time", "metrics": {"events": {"aggregate": "count", "every": []}}}
CHANGED = with_metric(COUNTED, "events", aggregate="count", by=["user"], every=[])
EXPIRING = {**COUNTED, "retention": {"log": "1d"}}


async def count(db, metric="events"):
    return sum(row.value for row in (await db.stats.query("s", metric)).rows)


def during_the_scans(monkeypatch, db, action):
    """Runs the action once, after a backup has read the streams' progress and logs."""
    rows, pending = db.backend.store.engine.rows, [action]

    async def scan(*arguments, real=rows.scan):
        if pending:
            await pending.pop()()
        return await real(*arguments)

    monkeypatch.setattr(rows, "scan", scan)


async def test_a_new_id_keeps_the_first_event_over_restored_and_live_ones(source, target, path):
    summed = with_metric(COUNTED, "total", aggregate="sum", field="amount")
    await source.streams.define("s", summed)
    await source.streams.send("s", [{"time": 1, "n": n, "amount": 1} for n in range(3)])
    await source.streams.send("s", [{"time": 1, "n": 3, "amount": 1}])
    await source.backup(path)
    await target.restore(path)
    await target.streams.send("s", [{"time": 1, "n": n, "amount": 100} for n in range(5)])
    await target.streams.define("s", {**summed, "id": "{n}"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rillfold.streams.runs.RUN_EVENTS", 1)
        patch.setattr("rillfold.streams.runs.BATCH_ROWS", 1)
        assert await count(target, "total") == 104


async def test_the_background_fold_rebuilds_from_restored_events(source, target, path):
    await source.streams.define("s", COUNTED)
    await source.streams.send("s", events(0, 5))
    await source.backup(path)
    await target.restore(path)
    assert (await target.streams.define("s", CHANGED)).rebuilding
    streams = target.backend.store.streams
    await streams.background.fold_some()
    stream = await streams.get("s")
    [made] = await read_progress(streams.engine, list(stream.wanted.ids()))
    assert [position.offset for position in made.positions.values()] == [1]


async def test_retention_and_a_drop_reach_restored_events(source, target, path, monkeypatch):
    monkeypatch.setattr(sealed, "SEGMENT_BYTES", 600)
    monkeypatch.setattr(sealed, "STEP_SEGMENTS", 2)
    await source.streams.define("s", EXPIRING)
    for n in range(20):
        with monkeypatch.context() as patch:
            patch.setattr(
                "rillfold.streams.service.now_us", lambda n=n: now_us() - (n < 15) * 2 * DAY
            )
            await source.streams.send("s", events(n, 1))
    await source.backup(path)
    await target.restore(path)
    rows = target.backend.store.engine.rows

    async def size():
        return sum(len(cell[3] or b"") for cell in await stored(rows, sealed.SPACE))

    before = await size()
    await target.streams.sweep()
    assert 0 < await size() < before / 2
    assert await count(target) == 20
    with pytest.raises(rillfold.Conflict, match="would lose the history"):
        await target.streams.define("s", CHANGED)
    await target.streams.define("s", with_metric(EXPIRING, "late", aggregate="count"))
    assert await count(target, "late") == 5
    assert (await target.stats.query("s", "late")).complete_from
    await target.streams.drop("s")
    assert not await stored(rows, sealed.SPACE)


async def test_a_trimmed_log_stays_known_as_trimmed(source, target, path, monkeypatch):
    await source.streams.define("s", EXPIRING)
    await source.streams.send("s", events(0, 5), wait=True)
    with monkeypatch.context() as patch:
        patch.setattr(sweeper, "now_us", lambda: now_us() + 2 * DAY)
        await source.streams.sweep()
    assert (await source.backup(path)).log_records == 0
    await target.restore(path)
    assert await count(target) == 5
    assert (await target.stats.query("s", "events")).complete_from is None
    with pytest.raises(rillfold.Conflict, match="would lose the history"):
        await target.streams.define("s", CHANGED)


@pytest.mark.parametrize("followed", [True, False])
async def test_trimming_under_a_backup(source, target, path, monkeypatch, followed):
    """Records that the backup has by then do no harm. If it needs others, it fails."""
    monkeypatch.setattr(saving, "FOLLOW_S", 60)
    monkeypatch.setattr(sweeper, "now_us", lambda: now_us() + 2 * DAY)
    await source.streams.define("s", EXPIRING)
    await source.streams.send("s", events(0, 5))

    async def trim():
        await source.streams.send("s", [] if followed else events(5, 5), wait=True)
        await source.streams.sweep()

    during_the_scans(monkeypatch, source, trim)
    if followed:
        await source.backup(path)
        await target.restore(path)
        assert await count(target) == 5
    else:
        with pytest.raises(rillfold.Unavailable, match="lost records before the backup"):
            await source.backup(path)
        assert not list(path.parent.iterdir())


async def test_buckets_that_expire_under_a_backup_are_known_to_be_gone(
    source, target, path, monkeypatch
):
    daily = with_metric(COUNTED, "events", aggregate="count", every=["day"])
    daily["feeds"] = [{"feed": "all", "id": "{n}"}]
    await source.streams.define("s", daily)
    await source.streams.send("s", events(0, 5), wait=True)
    rows = source.backend.store.engine.rows

    async def scan(space, *arguments, real=rows.scan):
        if space == "streams":  # The last space of rows, so the floors' rows have been passed.
            await source.streams.define("s", {**daily, "retention": {"day": "1d", "feeds": "1d"}})
            await source.streams.sweep()
            await source.streams.define("s", daily)
        return await real(space, *arguments)

    monkeypatch.setattr(rows, "scan", scan)
    await source.backup(path)
    await target.restore(path)
    answer = await target.stats.query("s", "events", every="day")
    assert answer.complete_from and not answer.rows
    await target.streams.send("s", events(5, 5))
    assert not (await target.feeds.read("all")).items


async def test_a_stream_that_is_replaced_under_a_backup(source, target, path, monkeypatch):
    monkeypatch.setattr(sweeper, "GRACE_US", 0)
    await source.streams.define("s", COUNTED)
    await source.streams.send("s", events(0, 5), wait=True)

    async def replace():
        await source.streams.drop("s")
        await source.streams.define("s", COUNTED)
        await source.streams.send("s", events(0, 2), wait=True)

    during_the_scans(monkeypatch, source, replace)
    await source.backup(path)
    await target.restore(path)
    assert await count(target) == 2


async def test_data_of_replaced_views_is_swept_in_the_target(source, target, path, monkeypatch):
    monkeypatch.setattr(sweeper, "GRACE_US", 0)
    await source.streams.define("s", COUNTED)
    await source.streams.send("s", events(0, 5), wait=True)
    await source.streams.define("s", CHANGED)
    await source.streams.wait("s")
    await source.backup(path)
    await target.restore(path)
    rows = target.backend.store.engine.rows
    assert len({cell[0][:8] for cell in await stored(rows, "stats")}) == 2
    await target.streams.sweep()
    await target.streams.sweep()
    assert len({cell[0][:8] for cell in await stored(rows, "stats")}) == 1
    assert await count(target) == 5


async def test_keys_and_ids_count_once_in_another_region(source, target, path):
    source.backend.store.engine.region, target.backend.store.engine.region = "eu", "us"
    await source.streams.define("s", {**COUNTED, "id": "{n}"})
    await source.streams.send("s", events(0, 5), idempotency_key="first", wait=True)
    await source.backup(path)
    await target.restore(path)
    await target.streams.send("s", events(100, 5), idempotency_key="first")
    await target.streams.send("s", events(0, 7))
    assert await count(target) == 7
    assert (await target.streams.define("s", {**CHANGED, "id": "{n}"})).rebuilding
    assert await count(target) == 7
    assert not (await target.streams.get("s")).rebuilding


@pytest.mark.parametrize("rebuilding", [False, True])
async def test_another_regions_log_is_reported_missing(source, target, path, rebuilding):
    await source.streams.define("s", COUNTED)
    await source.streams.send("s", events(0, 5))
    store: Store = source.backend.store
    [view_id] = (await store.streams.get("s")).views
    theirs = progress_cells(view_id, b"0123456789", Position(7, 0, "asia"), None)
    await store.engine.rows.write("streams", theirs)
    if rebuilding:
        await source.streams.define("s", CHANGED)
    [warning] = (await source.backup(path)).warnings
    assert "other regions (asia)" in warning

    assert len((await target.restore(path)).warnings) == 1 + rebuilding
    assert not (await target.streams.get("s")).rebuilding
    assert await count(target) == 5
    assert bool((await target.stats.query("s", "events")).complete_from) == rebuilding
    with pytest.raises(rillfold.Conflict, match="would lose the history"):
        await target.streams.define("s", COUNTED if rebuilding else CHANGED)


@pytest.mark.parametrize("dropped", [False, True])
async def test_a_stream_of_the_same_name_is_refused(source, target, path, dropped):
    await source.streams.define("s", COUNTED)
    await source.feeds.add("user:bo", "post:1")
    await source.backup(path)
    await target.streams.define("s", COUNTED)
    if dropped:
        await target.streams.drop("s")
    with pytest.raises(rillfold.Conflict, match="a stream 's' of its own"):
        await target.restore(path)
    assert not (await target.feeds.read("user:bo")).items


async def test_other_data_in_the_target_is_kept(source, target, path):
    for db, name in [(source, "s"), (target, "other")]:
        await db.streams.define(name, COUNTED)
        await db.streams.send(name, events(0, 5))
        await db.feeds.add("user:bo", name, data=name)
    await source.backup(path)
    await target.restore(path)
    assert [item.data for item in (await target.feeds.read("user:bo")).items] == ["other", "s"]
    assert await count(target) == (await target.stats.query("other", "events")).rows[0].value == 5


async def cut_short(db, path, writes):
    """Restores, dying before that many writes have been made. Says whether it did die."""

    async def hook(primitive, method, space):
        nonlocal writes
        if method == "write" and (writes := writes - 1) < 0:
            raise Crash

    with pytest.MonkeyPatch.context() as patch:
        before_each_call(patch, db.backend.store.engine, hook)
        try:
            await db.restore(path)
        except Crash:
            return True
    return False


@pytest.fixture
async def half_folded(source, path):
    await source.streams.define("s", {**COUNTED, "feeds": [{"feed": "all", "id": "{n}"}]})
    await source.streams.send("s", events(0, 5), idempotency_key="a", wait=True)
    await source.streams.send("s", events(5, 5), idempotency_key="b")
    await source.backup(path)


@pytest.mark.slow
async def test_a_restore_that_dies_at_any_write_can_be_run_again(half_folded, path, monkeypatch):
    monkeypatch.setattr(sweeper, "GRACE_US", 0)
    writes, died = 0, True
    while died:
        async with rillfold.open_async(":memory:", background=False) as db:
            if (died := await cut_short(db, path, writes)) and await db.streams.list():
                assert await count(db) == 10
            await db.restore(path)
            await db.streams.sweep()
            await db.streams.sweep()
            await db.streams.send("s", events(5, 5), idempotency_key="b")
            await db.streams.send("s", events(10, 1))
            await db.restore(path)
            assert await count(db) == len((await db.feeds.read("all")).items) == 11
        writes += 1
    assert writes > 15


async def test_an_abandoned_restore_does_not_leak_into_a_new_stream(half_folded, target, path):
    assert await cut_short(target, path, 12)
    assert await stored(target.backend.store.engine.rows, "stats")
    await target.streams.define("s", COUNTED)
    await target.streams.send("s", events(0, 1), idempotency_key="a")
    assert await count(target) == 1
    with pytest.raises(rillfold.Conflict, match="of its own"):
        await target.restore(path)


async def test_a_running_sweeper_leaves_a_restore_alone(half_folded, target, path, monkeypatch):
    """The restore is slow enough for the grace to pass, until its last few writes."""
    monkeypatch.setattr(sweeper, "GRACE_US", 0)
    restoring = asyncio.current_task()

    async def sweep_twice(primitive, method, space):
        if asyncio.current_task() is restoring and space != "streams":
            for _ in range(2):
                await asyncio.create_task(target.streams.sweep())

    with monkeypatch.context() as patch:
        before_each_call(patch, target.backend.store.engine, sweep_twice)
        await target.restore(path)
    assert await count(target) == 10


async def test_progress_rises_to_the_end(half_folded, source, target, path):
    for call in (source.backup, target.restore):
        seen = []
        result = await call(path, progress=lambda *state, seen=seen: seen.append(state))
        assert seen == sorted(seen) and len(set(seen)) > 5
        assert seen[-1] == (1.0, result.set_entries + result.cells + result.log_records)
