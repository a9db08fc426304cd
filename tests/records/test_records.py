"""Records, unique fields and transactions as a caller sees them."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import rillfold
from rillfold import Conflict, Invalid, NotFound, Record, Stale, TooLarge, Unsupported, limits
from tests.support.server import run

KINDS = {"plain": {}, "unique": {"unique": ["email"]}, "grouped": {"group": "team"}}


@pytest.mark.parametrize("kind", KINDS)
def test_a_record_from_creation_to_deletion(store, name, kind):
    records, users = store.records, name("users")
    records.define(users, **KINDS[kind])
    fields = {"team": "a/b", "email": "é@x", "tags": [1, {"x": None}], "big": 2**70, "none": None}
    made = records.create(users, fields)
    assert made.id.isdigit()
    assert records.get_many(users, ["nobody", made.id]) == [None, Record(made.id, fields)]
    with pytest.raises(Conflict, match="already has a record"):
        records.create(users, {"team": "other"}, id=made.id)

    patched = records.patch(users, made.id, {"tags": []}, remove=["big", "none", "never"])
    assert patched.fields == {"team": "a/b", "email": "é@x", "tags": []}
    assert records.get(users, made.id) == patched == records.delete(users, made.id)
    assert records.get(users, made.id) is None
    assert records.list(users).records == []
    for gone in (records.patch, records.delete):
        for id in (made.id, "nobody"):
            with pytest.raises(NotFound, match="has no record"):
                gone(users, id)

    again = records.create(users, {"team": "other"}, id=made.id)
    assert records.list(users).records == [again] == [Record(made.id, {"team": "other"})]


@pytest.mark.parametrize("kind", KINDS)
def test_pages_give_each_live_record_once_in_order(store, name, kind):
    records, users = store.records, name("users")
    records.define(users, **KINDS[kind])
    count = 400 if kind == "plain" else 24
    ids = [f"{n:03}/é" for n in range(count)]
    batch = [{"id": id, "fields": {"team": name("t")}} for id in ids]
    assert records.create_many(users, batch[:1]).refused == {}
    assert list(records.create_many(users, batch).refused) == ids[:1]
    for id in ids[3:12]:
        records.delete(users, id)
    for limit in (7, 1000):
        seen, page = [], records.list(users, limit)
        while page.next:
            assert len(page.records) == limit
            seen += page.records
            page = records.list(users, limit, page.next)
        assert [record.id for record in seen + page.records] == ids[:3] + ids[12:]


def test_bad_input_names_its_cause_and_writes_nothing(store, name):
    records, users = store.records, name("users")
    records.define(users, unique="email", group="team")
    for fields, error, words in [
        ({"email": "a"}, Invalid, "needs its group"),
        ({"team": "t", "email": ["a"]}, Invalid, "must be text"),
        ({"team": "t", "x": float("nan")}, Invalid, "NaN"),
        ({"team": "t", 1: 2}, Invalid, "field's name"),
        ({"team": "t", "x": "x" * limits.RECORD_BYTES}, TooLarge, "limit"),
        ([1], Invalid, "an object"),
    ]:
        with pytest.raises(error, match=words):
            records.create(users, fields)
    with pytest.raises(Invalid, match="In entry 2"):
        records.create_many(users, [{"fields": {"team": "t"}}, {"fields": {}}])
    with pytest.raises(NotFound, match=f"Did you mean '{users}'"):
        records.get(users + "x", "1")
    with pytest.raises(Invalid, match="not a unique field"):
        records.find(users, "team", "t")
    assert records.list(users).records == []


@pytest.mark.parametrize("group", [None, "team"])
def test_a_unique_value_is_freed_by_a_change_or_a_delete(store, name, group):
    records, users, one, two = store.records, name("users"), name("one"), name("two")
    records.define(users, unique=["email", "number"], group=group)
    ann = records.create(users, {"team": one, "email": "a@x", "number": 7})
    for team in (one, two):
        for taken in ({"email": "a@x"}, {"email": "new@x", "number": "7"}, {"number": 7.0}):
            with pytest.raises(Conflict, match="Another record"):
                records.create(users, {"team": team, **taken})
        records.create(users, {"team": team, "email": None})
    assert records.find(users, "number", 7) == records.find(users, "email", "a@x") == ann
    assert records.find(users, "email", "new@x") is None

    records.patch(users, ann.id, {"email": "new@x"})
    assert records.find(users, "email", "a@x") is None
    bo = records.create(users, {"team": two, "email": "a@x"})
    records.delete(users, ann.id)
    assert records.patch(users, bo.id, {"number": 7}) == records.find(users, "number", "7")


@pytest.mark.parametrize("kind", KINDS)
def test_a_field_becomes_unique_only_once_it_has_no_duplicates(store, name, kind):
    records, users = store.records, name("users")
    before = records.define(users, **KINDS[kind])
    for id, nick in {"1": "ann", "2": "bo", "3": "ann", "4": "ann"}.items():
        records.create(users, {"team": name(id), "nick": nick}, id=id)
    records.delete(users, "4")
    wanted = KINDS[kind] | {"unique": ["email", "nick"]}
    with pytest.raises(Conflict, match=r"nick 'ann' in '1', '3'\.$"):
        records.define(users, **wanted)
    assert before in records.collections()

    records.patch(users, "3", {"nick": "cy"})
    listed = records.list(users).records
    records.define(users, **wanted)
    assert records.list(users).records == listed
    assert records.find(users, "nick", "bo").id == "2"
    with pytest.raises(Conflict):
        records.patch(users, "3", {"nick": "bo"})
    with pytest.raises(Conflict, match="its group cannot change"):
        records.define(users, group="nick")
    records.define(users, group=before.group)
    assert records.patch(users, "3", {"nick": "bo"}).fields["nick"] == "bo"


@pytest.fixture
def shop(store, name):
    store.records.define(name("users"), group="user", unique=["email"])
    store.records.define(name("albums"), group="owner")
    return name("users"), name("albums"), name("ann")


def test_a_transaction_sees_its_writes_and_others_see_all_or_none(store, shop):
    users, albums, ann = shop

    def sign_up(tx):
        tx.create(users, {"albums": 0}, id="ann")
        album = tx.create(albums, {"title": "Sea"})
        tx.patch(users, "ann", {"albums": len(tx.list(albums))})
        tx.get(users, "ann").fields["albums"] = "not a write"
        assert tx.get(users, "ann").fields == {"user": ann, "albums": 1}
        assert store.records.get(users, "ann") is store.records.get(albums, album.id) is None
        return album

    album = store.transact(ann, sign_up)
    assert store.records.get(albums, album.id).fields == {"owner": ann, "title": "Sea"}

    def regret(tx):
        tx.delete(albums, album.id)
        assert tx.list(albums) == []
        raise KeyError

    with pytest.raises(KeyError):
        store.transact(ann, regret)
    store.records.create(users, {"user": ann + "2", "email": "taken"})
    with pytest.raises(Conflict, match="Another record"):
        store.transact(
            ann,
            lambda tx: (tx.delete(albums, album.id), tx.patch(users, "ann", {"email": "taken"})),
        )
    assert store.records.list(albums).records == [album]
    assert store.records.get(users, "ann").fields["albums"] == 1


@pytest.mark.parametrize("rival", ["patch", "create", "delete"])
def test_a_plain_write_makes_a_transaction_that_read_it_run_again(store, shop, rival):
    users, albums, ann = shop
    store.records.create(albums, {"owner": ann, "size": 1}, id="a")
    rivals = {
        "patch": lambda: store.records.patch(albums, "a", {"size": 5}),
        "create": lambda: store.records.create(albums, {"owner": ann, "size": 4}),
        "delete": lambda: store.records.delete(albums, "a"),
    }

    def total(tx):
        size = sum(album.fields["size"] for album in tx.list(albums))
        rivals.pop(rival, lambda: None)()
        tx.create(users, {"total": size}, id="ann")

    store.transact(ann, total)
    assert store.records.get(users, "ann").fields["total"] == (0 if rival == "delete" else 5)


def test_no_lost_update_and_no_write_skew(store, shop):
    users, _, team = shop
    for id in "abcdef":
        store.records.create(users, {"user": team, "on_call": True, "count": 0}, id=id)

    def go_home(tx, id):
        if sum(tx.get(users, other).fields["on_call"] for other in "abcdef") > 1:
            tx.patch(users, id, {"on_call": False})

    def count(tx):
        tx.patch(users, "a", {"count": tx.get(users, "a").fields["count"] + 1})

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda id: store.transact(team, lambda tx: go_home(tx, id)), "abcdef"))
        list(threads.map(lambda _: store.transact(team, count), range(12)))
    after = store.records.list(users).records
    assert sum(record.fields["on_call"] for record in after) == 1
    assert after[0].fields["count"] == 12


def test_what_a_transaction_cannot_do(store, shop, name):
    users, albums, ann = shop
    store.records.define(name("plain"))
    store.records.create(users, {"user": ann, "email": "a"}, id="a")
    with pytest.raises(Invalid, match="declares a group"):
        store.transact(ann, lambda tx: tx.get(name("plain"), "1"))
    with pytest.raises(Invalid, match="declares no group"):
        store.records.commit(ann, [rillfold.Write("create", name("plain"), "1")])
    with pytest.raises(Invalid, match="action"):
        store.records.commit(ann, [rillfold.Write("remove", users, "a")])
    with pytest.raises(Invalid, match="id"):
        store.records.commit(ann, [], reads=[rillfold.Read(users, "")])
    with pytest.raises(Invalid, match="must stay"):
        store.records.patch(users, "a", {"user": "bo"})
    with pytest.raises(Invalid, match="has ended"):
        store.transact(ann, lambda tx: tx).delete(users, "a")
    with pytest.raises(TooLarge, match="The group would take"):
        store.transact(ann, lambda tx: [tx.create(albums, {"x": "x" * 250_000}) for _ in range(4)])
    with pytest.raises(Stale, match="Nothing was written"):
        store.transact(
            ann, lambda tx: (tx.delete(users, "a"), store.records.patch(users, "a")), retry_s=0
        )
    assert store.records.get(users, "a")


def test_two_records_of_a_group_can_trade_unique_values(store, shop):
    users, _, ann = shop
    store.transact(ann, lambda tx: [tx.create(users, {"email": id}, id=id) for id in "ab"])
    store.transact(ann, lambda tx: [tx.patch(users, x, {"email": y}) for x, y in ("ab", "ba")])
    assert [store.records.find(users, "email", email).id for email in "ab"] == ["b", "a"]


async def test_a_page_of_a_feed_gets_its_records_in_one_more_call(adb, monkeypatch):
    for collection in ("posts", "users"):
        await adb.records.define(collection)
        await adb.records.create(collection, {"in": collection}, id="1")
    await adb.feeds.add_many([("f", "1", None, {"by": 1}), ("f", "2", None, "no object")])
    rows, calls = adb.backend.store.engine.rows, []
    read = rows.read
    monkeypatch.setattr(rows, "read", lambda *a, **k: calls.append(a[0]) or read(*a, **k))
    page = await adb.feeds.read("f", attach=["posts", "users=by"])
    assert page.records == {"posts": {"1": {"in": "posts"}}, "users": {"1": {"in": "users"}}}
    assert calls.count("records") == 1


@pytest.mark.parametrize("kind", KINDS)
def test_bare_http_repeats_are_harmless_with_a_key(server, name, kind):
    base = f"/v1/collections/{name('users')}"
    assert server.request("PUT", base, KINDS[kind]).status == 200

    def send(method, path, body=None, key=None):
        return server.request(method, base + path, body, key and {"Idempotency-Key": key})

    body = {"fields": {"team": name("t"), "email": "a@x"}}
    first, second = (send("POST", "/records", body, "create") for _ in range(2))
    assert (first.status, second.status, first.json) == (201, 201, second.json)
    path = f"/records/{first.json['id']}"
    assert send("POST", "/records", {"id": first.json["id"], **body}).status == 409
    for value, key in ((1, "one"), (2, "two"), (1, "one")):
        assert send("PATCH", path, {"fields": {"n": value}}, key).status == 200
    server.request("POST", "/v1/feeds/items", [{"feed": name("f"), "id": first.json["id"]}])
    page = server.request("GET", f"/v1/feeds/items?feed={name('f')}&attach={name('users')}").json
    assert page["records"][name("users")][first.json["id"]]["n"] == 2
    assert [send("DELETE", path, key=key).status for key in ("d", "d", "e")] == [200, 200, 404]
    assert send("POST", "/records", body, "create").status == 201
    assert (send("GET", path).status, send("GET", "/records").json["records"]) == (404, [])


def test_the_farm_keeps_plain_records_and_says_why_it_refuses_the_rest(
    shared_farm, name, monkeypatch
):
    users = name("users")
    with rillfold.open(shared_farm.url()) as db:
        db.records.define(users)
        db.records.create(users, {"a": 1}, id="1")
        assert [db.records.patch(users, "1", {"b": 2})] == db.records.list(users).records
        db.records.delete(users, "1")
        assert db.records.get(users, "1") is None
        for refused in (
            lambda: db.records.define(users, unique=["a"]),
            lambda: db.records.define(name("new"), group="a"),
            lambda: db.transact("g", lambda tx: None),
            lambda: db.records.create(users, {}),
        ):
            with pytest.raises(Unsupported, match="cannot compare and set"):
                refused()
    monkeypatch.setenv("RILLFOLD_NODE_ID", "5")
    with rillfold.open(shared_farm.url()) as db:
        assert int(db.records.create(users, {}).id) >> 12 & 1023 == 5


@pytest.mark.slow
def test_the_command_line(tmp_path):
    def records(*words, **options):
        return run("records", *words, "--store", tmp_path / "store", **options)

    records("define", "users", "--unique", "email", "--group", "team")
    made = json.loads(records("create", "users", '{"team": "t", "email": "a"}', "--json").stdout)
    assert "Another record" in (
        records("create", "users", '{"team": "u", "email": "a"}', check=False).stderr
    )
    write = {"action": "patch", "collection": "users", "id": made["id"], "fields": {"n": 41}}
    records("commit", "t", "-", input=json.dumps({"writes": [write]}))
    for words in (["group", "t"], ["find", "users", "email", "a"], ["list", "users"]):
        assert '"n":41' in records(*words).stdout
    batch = json.dumps([{"fields": {"team": "t", "email": email}} for email in "ab"])
    assert "1 of 2 records" in records("create-many", "users", "-", input=batch, check=False).stderr
    records("delete", "users", made["id"])
    assert "has no record" in records("get", "users", made["id"], check=False).stderr
