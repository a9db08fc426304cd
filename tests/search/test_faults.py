"""Lost and late notices, and an index or a log that is down. On each kind of index."""

import asyncio
import itertools
import json
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import pytest

import rillfold
from rillfold import Invalid, Unavailable, Unsupported
from rillfold.drill.processes import free_port
from rillfold.drill.proxy import FaultProxy
from rillfold.search import edition, notices, service
from rillfold.search.contract import Document
from rillfold.search.places import open_index
from tests.support.server import Server, run


@pytest.fixture
async def opener(tmp_path, index_place):
    """Opens the same store and index again and again, as other processes would."""
    async with AsyncExitStack() as opened:

        async def open_one(store="store", **options):
            options = {"search": index_place, "background": False, "retry_s": 0} | options
            return await opened.enter_async_context(
                rillfold.open_async(tmp_path / store, **options)
            )

        yield open_one


@pytest.fixture
async def app(opener):
    db = await opener()
    await db.records.define("users", search=["name"])
    await db.records.create("users", {"name": "Ann"}, id="a")
    assert await ids(db, "ann") == ["a"]
    return db


async def ids(db, query, **options):
    found = await db.records.search("users", query, **{"wait": True} | options)
    return [record.id for record in found.records]


async def editions(db):
    index, identity = await db.backend.store.search._open()
    return index, list(await index.editions(identity))


def lose_notices(db):
    db.backend.store.records.listeners.clear()


async def test_an_old_change_never_overwrites_a_newer_one(index_place, name):
    index = await open_index(index_place, durable=False)
    await index.create(name)
    changes = [("01", "  old  "), ("02", "  new  "), ("02", None)]
    orders = {f"{n}": order for n, order in enumerate(itertools.permutations(changes))}
    orders |= {f"é{'x' * 1000}": changes[:2], "backwards": changes[1::-1]}
    for step in range(3):
        await index.put(name, [Document(i, *o[step]) for i, o in orders.items() if o[step:]])
    assert await index.find(name, ["old"], 20) == []
    assert {hit.id for hit in await index.find(name, ["new"], 20)} == set(list(orders)[-2:])
    assert await index.get(name, ["0", "never"]) == {"0": Document("0", "02", None)}
    await index.drop(name)
    for late in (index.put(name, [Document("a", "03", "late")]), index.note(name, b"{}")):
        with pytest.raises(Unavailable):
            await late
    assert await index.editions(name) == {}
    await index.close()


async def test_a_change_whose_notice_was_lost_is_caught_up(app, opener, monkeypatch):
    lose_notices(app)
    await app.records.patch("users", "a", {"name": "Anke"})
    await app.records.create("users", {"name": "Anker"}, id="b")
    assert await ids(app, "anke") == []
    monkeypatch.setattr(edition, "AUDIT_PAUSE_US", 0)
    following = await opener(background=True)
    async with asyncio.timeout(60):
        while await ids(following, "anke", wait=False) != ["a", "b"]:
            await asyncio.sleep(0.02)


async def test_a_stale_index_never_returns_a_record_that_no_longer_matches(app):
    await app.records.create_many("users", [({"name": "Ann"}, id) for id in "bcd"])
    assert await ids(app, "ann") == ["a", "b", "c", "d"]
    lose_notices(app)
    await app.records.delete("users", "a")
    await app.records.patch("users", "b", {"name": "Bo"})
    assert await ids(app, "ann", limit=2) == ["c", "d"]
    assert await ids(app, "bo") == ["b"]


@pytest.mark.parametrize("loss", ["trimmed", "re-created", "overflowed"])
async def test_notices_that_are_known_to_be_missing_cause_a_walk(app, monkeypatch, loss):
    store, topic = app.backend.store, notices.topic("users")
    if loss == "overflowed":
        monkeypatch.setattr(notices, "WAITING_IDS", 0)
    await app.records.create("users", {"name": "Bo"}, id="b")
    await store._notices.flush()
    if loss == "trimmed":
        await store.log.trim(topic, 0, 2**60, 2**60)
    elif loss == "re-created":
        await store.log.drop(topic)
        await app.records.create("users", {"name": "Cy"}, id="c")
    assert await ids(app, "bo") == ["b"]


async def test_writes_and_searches_go_on_while_the_log_is_down(app, monkeypatch):
    async def refuse(*_):
        raise Unavailable("The log is down.")

    with monkeypatch.context() as patch:
        patch.setattr(app.backend.store.log, "append", refuse)
        await app.records.create("users", {"name": "Anna"}, id="b")
        found = await app.records.search("users", "ann")
        assert ([record.id for record in found.records], found.complete) == (["a"], False)
    assert await ids(app, "ann") == ["a", "b"]


async def test_writes_go_on_while_the_index_is_down(app, opener, index_place, tmp_path):
    async with AsyncExitStack() as stack:
        if "://" in index_place:
            proxy = stack.enter_context(FaultProxy(urlsplit(index_place).port))
            place, heal = f"http://127.0.0.1:{proxy.port}", proxy.heal
            proxy.refuse()
        else:
            (blocker := tmp_path / "blocked").touch()
            place, heal = blocker / "index", blocker.unlink
        db = await opener(search=place, background=True)
        await db.records.define("users", search=["name"])
        await db.records.patch("users", "a", {"name": "Bo"})
        with pytest.raises(Unavailable, match=r"search index|OpenSearch"):
            await ids(db, "bo")
        await db.records.create("users", {"name": "Bob"}, id="b")
        heal()
        assert await ids(db, "bo") == ["a", "b"]
        await db.close()


async def test_reindex_reaches_every_index_which_serves_until_it_is_rebuilt(
    app, opener, tmp_path, monkeypatch
):
    elsewhere = await opener(search=tmp_path / "elsewhere")
    assert await ids(elsewhere, "ann") == ["a"]
    index, [old] = await editions(app)
    await index.put(old, [Document("b", "ff", "  spoilt  ")])
    await app.records.create("users", {"name": "Anna"}, id="b")
    assert await ids(app, "ann") == ["a"]

    await elsewhere.records.reindex("users")
    monkeypatch.setattr(service, "CATCH_UP_ALONE_S", 0)
    found = await app.records.search("users", "ann")
    assert ([record.id for record in found.records], found.complete) == (["a"], False)
    assert await ids(app, "ann") == ["a", "b"]
    _, [new] = await editions(app)
    assert new != old


async def test_processes_that_share_an_index_end_with_one_edition(opener):
    dbs = [await opener(retry_s=30) for _ in range(3)]
    await dbs[0].records.define("users", search=["name"])
    await dbs[0].records.create("users", {"name": "Ann"}, id="a")
    assert await asyncio.gather(*[ids(db, "ann") for db in dbs]) == [["a"]] * 3
    await dbs[0].records.create("users", {"name": "Bo"}, id="b")
    assert await ids(dbs[0], "bo") == ["b"]
    assert len((await editions(dbs[0]))[1]) == 1


async def test_an_index_that_was_deleted_is_built_again(app):
    index, [name] = await editions(app)
    await index.drop(name)
    assert await ids(app, "ann") == ["a"]


async def test_the_index_is_right_after_a_restore(app, opener, tmp_path):
    target = await opener("target")
    await target.records.define("users", search=["name"])
    assert await ids(target, "ann") == []
    await app.backup(tmp_path / "backup")
    await target.restore(tmp_path / "backup")
    assert await ids(target, "ann") == ["a"]


def test_a_wrong_place_is_named_and_its_password_is_not(tmp_path):
    with pytest.raises(Invalid, match="folder or at http"):
        rillfold.open(tmp_path, search="redis://127.0.0.1")
    for tail, kind in [("", Unavailable), ("?cafile=x", Invalid)]:
        place = f"http://me:hunter2@127.0.0.1:{free_port()}{tail}"
        with rillfold.open(tmp_path, search=place, retry_s=0, background=False) as db:
            db.records.define("users", search=["name"])
            with pytest.raises(kind, match="OpenSearch") as caught:
                db.records.search("users", "ann")
        assert "hunter2" not in str(caught.value)


def test_search_without_a_log_is_refused_with_the_reason(shared_farm, name):
    with rillfold.open(shared_farm.url()) as db, pytest.raises(Unsupported, match="kafka://"):
        db.records.define(name, search=["name"])


@pytest.mark.slow
async def test_each_server_keeps_its_own_index_from_one_log(cassandra, kafka, tmp_path, name):
    async with AsyncExitStack() as stack:
        options = ["--log", kafka.url(), "--search", str(tmp_path / "server")]
        server = stack.enter_context(Server(tmp_path, *options, store=cassandra.url()))
        opening = rillfold.open_async(cassandra.url(), log=kafka.url(), search=tmp_path / "app")
        db = await stack.enter_async_context(opening)
        await db.records.define(name, search=["name"])
        path = f"/v1/collections/{name}"

        async def both_find(query):
            # Well within the pause between audits, so only the log can have told them.
            async with asyncio.timeout(45):
                while not (
                    server.request("GET", f"{path}/search?q={query}").json["records"]
                    and (await db.records.search(name, query)).records
                ):
                    await asyncio.sleep(0.05)

        await db.records.create(name, {"name": "Ann"}, id="a")
        await both_find("ann")
        server.request("PATCH", f"{path}/records/a", {"fields": {"name": "Bo"}})
        await both_find("bo")
        await db.records.patch(name, "a", {"name": "Cy"})
        await both_find("cy")
    assert len(list(tmp_path.glob("*/search.db"))) == 2


@pytest.mark.slow
def test_the_command_line(db, tmp_path):
    db.records.define("users", search=["name"])
    db.records.create("users", {"name": "Zoë Bo"}, id="z")
    store = ["--store", tmp_path / "store"]
    assert "Zoë Bo" in run("search", "users", "bo", "zoe", *store).stdout
    run("reindex", "users", *store)
    found = json.loads(run("search", "users", "zo", "--json", *store).stdout)
    assert found["records"] == [{"id": "z", "fields": {"name": "Zoë Bo"}}]
