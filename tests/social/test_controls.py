import asyncio
import time
from contextlib import suppress
from functools import partial
from itertools import count

import pytest

import rillfold
from rillfold import Invalid, Tally, TooLarge, limits
from rillfold.feeds.items import DATA_SPACE
from tests.support.paging import all_ids, paged
from tests.support.stores import Crash, before_each_call, stored


def test_a_follow_brings_as_much_history_as_it_asks_for(db):
    db.feeds.add_many([("bo", "year", time.time() - 3e7), ("bo", "day", time.time() - 86400)])
    for feed, history in [("all", True), ("week", "7d"), ("none", False)]:
        db.feeds.follow(feed, "bo", history=history)
    db.feeds.add("bo", "new")
    assert [len(all_ids(db.feeds, feed)) for feed in ("all", "week", "none")] == [3, 2, 1]
    [follow] = db.feeds.following("none").follows
    assert follow.since == follow.time


def test_pages_stay_full_past_what_is_muted(db):
    db.feeds.add_many(("bo", str(n), n, {"tag": "ad" if n % 20 else "news"}) for n in range(200))
    db.feeds.add_many(("loud", f"x{n}", n) for n in range(200))
    db.feeds.follow_many([("home", "bo"), ("home", "loud")])
    db.feeds.mute("home", "loud")
    db.feeds.mute("home", "ad", field="tag")
    assert all_ids(db.feeds, "home", limit=4) == [str(n) for n in range(180, -1, -20)]
    controls = paged(partial(db.feeds.controls, "home", 1), "controls")
    assert [(each.field, each.target) for each in controls] == [("tag", "ad"), (None, "loud")]
    db.feeds.unmute("home", "ad", field="tag")
    assert len(all_ids(db.feeds, "home")) == 200


def test_a_very_long_muted_run_gives_a_short_page_that_goes_on(db, monkeypatch):
    monkeypatch.setattr(limits, "MUTED_RUN", 8)
    db.feeds.add_many(("f", str(n), n, {"ad": n % 50 > 0, "verb": "post"}) for n in range(120))
    db.feeds.mute("f", "true", field="ad")
    assert db.feeds.read("f", 2).items == []
    for read in (db.feeds.read, partial(db.feeds.ranked, ranking={"candidates": 2})):
        items = paged(lambda cursor, read=read: read("f", limit=2, cursor=cursor), "items")
        assert [item.id for item in items] == ["100", "50", "0"]
    assert sum(group.count for group in paged(partial(db.feeds.grouped, "f", 2), "groups")) == 3


def test_a_block_ends_follows_both_ways_and_only_its_maker_lifts_it(db):
    both = [("ann", "bo"), ("bo", "ann")]
    db.feeds.follow_many(both)
    db.feeds.block("ann", "bo")
    db.feeds.unblock("bo", "ann")
    db.feeds.follow_many(both)
    assert not any(db.feeds.follows(*pair) for pair in both)
    db.feeds.unblock("ann", "bo")
    db.feeds.follow("bo", "ann")
    assert [db.feeds.follows(*pair) for pair in both] == [False, True]


def test_a_backfilled_block_does_not_outlast_its_unblock(db):
    db.feeds.follow("ann", "bo", time=2)
    db.feeds.block("bo", "ann", time=1)
    db.feeds.unblock("bo", "ann", time=3)
    assert not db.feeds.follows("ann", "bo")
    db.feeds.follow("ann", "bo", time=4)
    db.feeds.block("bo", "ann", time=1)
    assert db.feeds.follows("ann", "bo")


@pytest.mark.slow
def test_watchers_are_not_sent_what_their_feed_hides(db):
    db.feeds.follow("home", "bo", history=False)
    with db.feeds.watch("home") as updates:
        db.feeds.mute("home", "ad", field="tag")
        assert updates.next(30).reason == "follows"
        db.feeds.add("bo", "muted", {"tag": "ad"})
        db.feeds.add("bo", "history", time=1)
        db.feeds.add("bo", "shown")
        db.feeds.edit("bo", "shown", {"tag": "ad"})
        told = [updates.next(30) for _ in range(2)]
        assert [(u.kind, u.item.id) for u in told] == [("add", "shown"), ("remove", "shown")]


@pytest.mark.slow
@pytest.mark.parametrize("step", range(4))
async def test_a_block_in_the_middle_of_a_follow_wins(adb, monkeypatch, step):
    calls = count()

    async def block(*_):
        if next(calls) == step:
            await adb.feeds.block("bo", "ann", time=1)

    before_each_call(monkeypatch, adb.backend.store.engine, block)
    await adb.feeds.follow("ann", "bo", time=2)
    assert not await adb.feeds.follows("ann", "bo")


def test_bad_controls_are_refused(db, monkeypatch):
    monkeypatch.setattr(limits, "CONTROLS", 1)
    db.feeds.mute("f", "a")
    db.feeds.mute("f", "a")
    with pytest.raises(TooLarge, match="up to 1 mutes and blocks"):
        db.feeds.block("f", "b")
    for call, message in [
        (partial(db.feeds.block, "f", "f"), "cannot block itself"),
        (partial(db.feeds.follow, "f", "a", history="some"), "history must be"),
        (db.feeds.erase, "Name the feeds"),
        (partial(db.feeds.erase, "f", time="2200-01-01"), "every write until then"),
    ]:
        with pytest.raises(Invalid, match=message):
            call()


def live_a_little(db, name, time):
    db.feeds.add_many([(name("bo"), "post", time, "secret"), (name("ann"), "hers", time)])
    db.feeds.follow_many([(name("bo"), name("ann"), time), (name("ann"), name("bo"), time)])
    db.feeds.mute(name("bo"), "x", time=time)
    db.reactions.add_many((name("hers"), name(u), k, time) for u in ("bo", "cy") for k in "kq")


def assert_erased(db, name):
    assert [all_ids(db.feeds, name(feed)) for feed in ("bo", "ann")] == [[], ["hers"]]
    for feed in ("bo", "ann"):
        assert db.feeds.following(name(feed)).follows == []
        assert db.feeds.followers(name(feed)).follows == []
    assert db.feeds.controls(name("bo")).controls == []
    for kind in "kq":
        assert db.reactions.tally(name("hers"), kind, viewer=name("bo")) == Tally(1, False)
        assert db.reactions.by_user(name("bo"), kind=kind).reactions == []


@pytest.mark.slow
def test_an_erasure_survives_replays_and_late_writes(store, name):
    live_a_little(store, name, 10)
    store.feeds.add(name("bo"), "scheduled", time="2200-01-01")
    store.feeds.erase(name("bo"), user=name("bo"))
    assert_erased(store, name)
    for again in (10, 20):
        live_a_little(store, name, again)
    store.feeds.add(name("bo"), "never delivered", time=5)
    store.feeds.add(name("bo"), "scheduled", time="2200-01-01")
    assert_erased(store, name)
    store.feeds.add(name("bo"), "a new start")
    assert all_ids(store.feeds, name("bo")) == ["a new start"]


@pytest.mark.slow
def test_an_erasure_survives_the_restore_of_an_older_backup(db, name, tmp_path):
    with rillfold.open(":memory:") as older:
        live_a_little(older, name, 10)
        older.backup(tmp_path / "backup")
    db.feeds.erase(name("bo"), user=name("bo"))
    db.feeds.erase(name("cy"))
    db.feeds.add(name("cy"), "scheduled", time="2200-01-01")
    db.restore(tmp_path / "backup")
    assert_erased(db, name)
    assert all_ids(db.feeds, name("cy")) == ["scheduled"]


@pytest.mark.slow
def test_a_backup_takes_reactions_marks_and_erasures_to_another_engine(
    db, name, tmp_path, start_farm
):
    live_a_little(db, name, 10)
    db.feeds.erase(name("bo"), user=name("bo"))
    db.notifications.mark_all_seen(name("ann"))
    db.backup(tmp_path / "backup")
    with rillfold.open(start_farm([1]).url()) as farm:
        farm.restore(tmp_path / "backup")
        assert_erased(farm, name)
        live_a_little(farm, name, 10)
        assert_erased(farm, name)
        assert farm.notifications.counts(name("ann")) == db.notifications.counts(name("ann"))


@pytest.mark.slow
async def test_an_erasure_survives_the_rebuilding_of_a_stream(adb):
    rule = {"feed": "user:{user}", "id": "{track}"}
    await adb.streams.define("s", {"feeds": [rule]})
    await adb.streams.send("s", [{"user": "bo", "track": "secret"}, {"user": "cy", "track": "t"}])
    assert len((await adb.feeds.read("user:bo")).items) == 1
    await adb.feeds.erase("user:bo")
    cells = await stored(adb.backend.store.engine.rows, DATA_SPACE)
    assert not any(b"secret" in (cell[3] or b"") for cell in cells)
    await adb.streams.define("s", {"feeds": [rule | {"id": "new:{track}"}]})
    await adb.streams.wait("s")
    assert [item.id for item in (await adb.feeds.read("user:cy")).items] == ["new:t"]
    assert (await adb.feeds.read("user:bo")).items == []


@pytest.mark.slow
@pytest.mark.parametrize("write", ["add", "follow", "like"])
async def test_an_erasure_in_the_middle_of_a_write_wins(tmp_path, monkeypatch, write):
    async with rillfold.open_async(tmp_path) as writer, rillfold.open_async(tmp_path) as eraser:
        call = {"add": writer.feeds.add, "follow": writer.feeds.follow}.get(
            write, writer.reactions.add
        )
        for step in range(8):
            bo, calls = f"bo{step}", count()

            async def erase(*_, bo=bo, calls=calls, step=step):
                if next(calls) == step:
                    await eraser.feeds.erase(bo, user=bo)

            with monkeypatch.context() as patch:
                before_each_call(patch, writer.backend.store.engine, erase)
                await call(bo, bo, time=1)
            if next(calls) > step:
                assert (await eraser.feeds.read(bo)).items == []
                assert not await eraser.feeds.follows(bo, bo)
                assert await eraser.reactions.tally(bo, viewer=bo) == Tally(0, False)


@pytest.mark.slow
async def test_an_erasure_that_was_cut_short_is_finished_by_another(adb, monkeypatch):
    engine = adb.backend.store.engine
    for step in count(step=2):
        bo, calls = f"bo{step}", count()
        await adb.feeds.add(bo, "post", "secret")
        await adb.feeds.follow("fan", bo)
        await adb.reactions.add("post", bo)

        async def crash(*_, calls=calls, step=step):
            if next(calls) == step:
                raise Crash

        with monkeypatch.context() as patch, suppress(Crash):
            before_each_call(patch, engine, crash)
            await adb.feeds.erase(bo, user=bo)
            break
        await adb.feeds.erase(bo, user=bo)
    assert step > 20
    assert b'"secret"' not in [cell[3] for cell in await stored(engine.rows, DATA_SPACE)]
    assert (await adb.feeds.following("fan")).follows == []
    assert (await adb.reactions.tally("post")).count == 0


def test_a_mute_looks_inside_a_list(db):
    tags = [["film", "tv"], ["tv"], [7.0], [], "film"]
    db.feeds.add_many(("f", str(n), n, {"tags": each}) for n, each in enumerate(tags))
    for tag in ("film", "7"):
        db.feeds.mute("f", tag, field="tags")
    assert all_ids(db.feeds, "f") == ["3", "1"]


@pytest.mark.slow
@pytest.mark.parametrize("control", ["block", "mute", "unfollow"])
async def test_a_watcher_is_not_sent_an_item_written_just_after_a_control(
    adb, monkeypatch, control
):
    await adb.feeds.follow_many([("home", "bo"), ("home", "cy")])
    hub, written = adb.backend.store.feeds.hub, asyncio.Event()
    async with adb.feeds.watch("home") as updates:

        async def slowly(audience, tune=hub._tune):
            await written.wait()
            await tune(audience)

        with monkeypatch.context() as patch:
            patch.setattr(hub, "_tune", slowly)
            await getattr(adb.feeds, control)("home", "bo")
            await adb.feeds.add("bo", "hidden")
            await adb.feeds.add("cy", "shown")
            written.set()
            while (update := await updates.next(30)).kind == "reload":
                pass
        assert update.item.id == "shown"
