"""The table of cases. `db` is the async API, `w` the world, and `x` what `given` made, untimed."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.interfaces.baselines import copy, get, page, put
from benchmarks.interfaces.world import COUNTED
from rillfold.operations import records, status, values

UNTIMED = {
    "leave_cluster": "Ends a member. cluster_processes.py times a rolling restart.",
    "down_member": "Ends a member. cluster_processes.py times its removal.",
    "get_cluster": "Needs a cluster. cluster_processes.py polls it.",
    "route_key": "Needs a cluster, and is a hash of the key with each member.",
}


class Case(NamedTuple):
    name: str
    bare: Callable
    call: Callable
    command: str | None = None
    """With `{x}` for the input."""
    given: Callable = lambda db, w: w.id()
    guarded: bool = False
    """Whether it needs compare-and-set, which a farm lacks."""


def new(make, *arguments):
    """The input is what a method of the world makes."""
    return lambda db, w: getattr(w, make)(*arguments)


def after(*steps):
    """The input is a fresh name, which each step is first given."""

    async def given(db, w):
        name = w.id()
        for step in steps:
            await step(db, w, name)
        return name

    return given


async def deep_cursor(db, w):
    return (await db.feeds.read("home:100", len(w.range(1000)))).next


async def added(db, w):
    await db.feeds.add_many(items := w.items(1000, "other"))
    return [item[:2] for item in items]


async def marks(db, w):
    await db.feeds.add("user:1", w.id(), w.data())
    return (await db.notifications.read("user:1", 1)).groups[0].mark


async def watch(db, x):
    async with db.feeds.watch(x) as updates:
        await db.feeds.add(x, "post")
        assert await updates.next(30)


async def count(db, x):
    for user in x:
        await db.stats.count("direct", tags={"letter": user[1]})
    await db.stats.flush()


async def deposit(tx):
    await tx.patch("accounts", "ann", {"sum": (await tx.get("accounts", "ann")).fields["sum"] + 1})


def keyed_increment(db, key):
    request = values.ChangeRequest("increment", values.Target("keyed", 1), key)
    return db.backend.call(values.change_value, request)


def at_once(call):
    return lambda db, x: asyncio.gather(*(call(db, each) for each in x))


def ids(size):
    return lambda db, w: [w.id() for _ in w.range(size)]


def people(db, w):
    return [(w.person(),) for _ in w.range(1000)]


def someone(db, w):
    return w.rng.choice(w.people)


a_stream = after(lambda db, w, x: db.streams.define(x, COUNTED))
a_load = after(
    lambda db, w, x: db.streams.define(x, COUNTED),
    lambda db, w, x: db.streams.load(x, w.csv(w.events(1000)).rename(w.folder / "load.csv")),
    lambda db, w, x: db.streams.send(x, [{"user": "ann"}], wait=True),
)
a_feed = after(lambda db, w, x: db.feeds.add_many((x, *item[1:]) for item in w.items(100)))
a_follow = after(lambda db, w, x: db.feeds.follow(x, "idol"))
a_mute = after(lambda db, w, x: db.feeds.mute(x, "idol"))
a_like = after(lambda db, w, x: db.reactions.add("hit", x))
a_record = after(lambda db, w, x: db.records.create("plain", w.person(), id=x))
a_series = after(lambda db, w, x: db.series.define(x))
a_flag = after(lambda db, w, x: db.flags.set(x))
a_blob = after(lambda db, w, x: db.cold.put(x, b"blob"))
RANKING = {"reactions": {"like": 1}}

# fmt: off
CASES = {
    "feeds": [
        Case("Add 1 item", put(1), lambda db, x: db.feeds.add("other:1", x, {"n": 1})),
        Case("Add 10,000 items", put(10_000), lambda db, x: db.feeds.add_many(x),
             given=new("items", 10_000, "other")),
        Case("Remove 1,000 items", put(1000), lambda db, x: db.feeds.remove_many(x), given=added),
        Case("Edit 1 item", put(1), lambda db, x: db.feeds.edit(*x[0], {"verb": "edit"}),
             given=new("stocked", 1)),
        Case("Get 1,000 items", get(1000), lambda db, x: db.feeds.get_many(x),
             given=new("stocked", 1000)),
        Case("Page of 20, 10 follows", page(20, 10), lambda db, x: db.feeds.read("home:10"),
             "feed home:10"),
        Case("Page of 20, 2,000 follows", page(20, 2000), lambda db, x: db.feeds.read("home:2000"),
             "feed home:2000"),
        Case("Page of 20, 1,000 deep", page(20, 100),
             lambda db, x: db.feeds.read("home:100", 20, x), "feed home:100 --cursor={x}",
             deep_cursor),
        Case("Page of 1,000", page(1000, 100), lambda db, x: db.feeds.read("home:100", 1000),
             "feed home:100 --limit 1000 --json"),
        Case("Follow", put(1), lambda db, x: db.feeds.follow(x, "idol"), "control follow {x} idol"),
        Case("Add 1,000 follows", put(1000), lambda db, x: db.feeds.follow_many(x),
             given=new("links", 1000)),
        Case("Unfollow", put(1), lambda db, x: db.feeds.unfollow(x, "idol"),
             "control unfollow {x} idol", a_follow),
        Case("List following", page(20), lambda db, x: db.feeds.following("home:2000")),
        Case("List followers", page(20), lambda db, x: db.feeds.followers("idol")),
        Case("Mute", put(1), lambda db, x: db.feeds.mute(x, "idol"), "control mute {x} idol"),
        Case("Unmute", put(1), lambda db, x: db.feeds.unmute(x, "idol"),
             "control unmute {x} idol", a_mute),
        Case("List controls", get(1), lambda db, x: db.feeds.controls("home:muting"),
             "control list home:muting"),
        Case("Erase a feed of 100", put(100), lambda db, x: db.feeds.erase(x, user=x),
             "control erase {x} --yes", a_feed),
    ],
    "social": [
        Case("Grouped page", page(200, 100), lambda db, x: db.feeds.grouped("home:100"),
             "grouped home:100"),
        Case("Ranked page", page(200, 100), lambda db, x: db.feeds.ranked("home:100", RANKING),
             "ranked home:100"),
        Case("Notifications", page(100), lambda db, x: db.notifications.read("user:0"),
             "notifications user:0"),
        Case("Badge", page(100), lambda db, x: db.notifications.counts("user:0")),
        Case("Mark 100 seen", put(1), lambda db, x: db.notifications.mark_all_seen(x),
             "mark {x} seen", a_feed),
        Case("Mark 100 read", put(1), lambda db, x: db.notifications.mark_all_read(x),
             "mark {x} read", a_feed),
        Case("Mark a group read", put(1), lambda db, x: db.notifications.mark_read("user:1", x),
             "mark user:1 read --group={x}", marks),
        Case("Like", put(1), lambda db, x: db.reactions.add("hit", x), "reactions add hit {x}"),
        Case("Add 5,000 likes", put(5000), lambda db, x: db.reactions.add_many(x),
             given=new("likes", 5000)),
        Case("Unlike", put(1), lambda db, x: db.reactions.remove("hit", x),
             "reactions remove hit {x}", a_like),
        Case("Count likes", get(1), lambda db, x: db.reactions.tally("hit", viewer="fan"),
             "reactions count hit"),
        Case("Count likes of 1,000", get(1000), lambda db, x: db.reactions.tally_many(x),
             given=lambda db, w: [id for _, id in w.stocked(1000)]),
        Case("List a user's likes", page(20), lambda db, x: db.reactions.by_user("fan"),
             "reactions list --user fan"),
        Case("List an item's likes", page(20), lambda db, x: db.reactions.to_item("hit"),
             "reactions list --item hit"),
    ],
    "streams": [
        Case("Send 1 event, folded", put(1), lambda db, x: db.streams.send("sent", x, wait=True),
             given=new("events", 1)),
        Case("Send 10,000 events, folded", put(10_000),
             lambda db, x: db.streams.send("sent", x, wait=True), given=new("events", 10_000)),
        Case("Send 1,000 wide, nested events", put(1000),
             lambda db, x: db.streams.send("wide", x, wait=True), given=new("wide_events", 1000)),
        Case("Load 100 CSV rows", put(100), lambda db, x: db.streams.load("loaded", x),
             "load loaded {x}", lambda db, w: w.csv(w.events(100))),
        Case("Load 30,000 CSV rows", put(30_000), lambda db, x: db.streams.load("loaded", x),
             "load loaded {x}", lambda db, w: w.csv(w.events(30_000))),
        Case("Count 1,000 times, and flush", put(1000), count, given=ids(1000)),
        Case("Query 1 row", get(1), lambda db, x: db.stats.query("plays", "listeners"),
             "stats plays listeners"),
        Case("Query 4,000 rows", page(4000, 2000),
             lambda db, x: db.stats.query("plays", "plays", every="hour", by=["country"]),
             "stats plays plays --every hour --by country --json"),
        Case("Get a stream", get(1), lambda db, x: db.streams.get("plays")),
        Case("List streams", page(5), lambda db, x: db.streams.list(), "streams"),
        Case("List loads", get(1), lambda db, x: db.streams.loads("plays"), "loads plays"),
        Case("List dead letters", get(1), lambda db, x: db.streams.dead_letters("plays"),
             "dead-letters plays"),
        Case("Wait, with nothing to fold", get(1), lambda db, x: db.streams.wait("plays")),
        Case("Measure lags", page(5),
             lambda db, x: db.backend.call(status.get_stream_statuses, status.Look())),
    ],
    "records": [
        Case("Create a record", put(1), lambda db, x: db.records.create("plain", {"n": 1}),
             """records create plain '{{"n": 1}}'"""),
        Case("Create 1,000 records", put(1000), lambda db, x: db.records.create_many("plain", x),
             given=people),
        Case("Create, with a unique field", put(1),
             lambda db, x: db.records.create("members", {"email": x}),
             """records create members '{{"email": "{x}"}}'""", guarded=True),
        Case("Get a record", get(1),
             lambda db, x: db.backend.call(records.get_record, records.Getting("people", x)),
             "records get people {x}", someone),
        Case("Get 1,000 records", get(1000), lambda db, x: db.records.get_many("people", x),
             given=lambda db, w: w.people),
        Case("Find by a unique field", get(1),
             lambda db, x: db.records.find("members", "email", "ann"),
             "records find members email ann", guarded=True),
        Case("List 20 records", page(20), lambda db, x: db.records.list("people"),
             "records list people"),
        Case("Search", page(20), lambda db, x: db.records.search("people", "surname1"),
             "search people surname1"),
        Case("Patch a record", put(1), lambda db, x: db.records.patch("plain", x, {"n": 2}),
             """records patch plain {x} '{{"n": 2}}'""", a_record),
        Case("Delete a record", put(1), lambda db, x: db.records.delete("plain", x),
             "records delete plain {x}", a_record),
        Case("Transact", put(1), lambda db, x: db.transact("b", deposit), guarded=True),
        Case("Make an id", get(1), lambda db, x: db.records.new_ids(), "records ids"),
        Case("List collections", page(5), lambda db, x: db.records.collections(),
             "records collections"),
    ],
    "values": [
        Case("Increment", put(1), lambda db, x: db.values.increment("counter"),
             "value counter --increment 1"),
        Case("Increment, keyed", put(1), keyed_increment),
        Case("64 keyed increments at once", put(64), at_once(keyed_increment), given=ids(64)),
        Case("Add to a set of 10,000", put(1), lambda db, x: db.values.add("large", x),
             "value large --add {x}"),
        Case("Get a counter", get(1), lambda db, x: db.values.get("counter"), "value counter"),
        Case("Get a set of 10,000", page(10_000, 2000), lambda db, x: db.values.get("large"),
             "value large --json"),
        Case("Fetch a counter's state", get(1), lambda db, x: db.backend.call(
             values.get_value_state, values.StateRef("counter", "counter"))),
    ],
    "series": [
        Case("Append 1 point", put(1), lambda db, x: db.series.append("heat", "other", {"n": 1}),
             "series append heat other 1"),
        Case("Append 5,000 points", put(5000), lambda db, x: db.series.append_many("heat", x),
             given=lambda db, w: [("other" + key, *rest) for key, *rest in w.points(5000)]),
        Case("Read 50 points", page(50), lambda db, x: db.series.read("heat", "k0", limit=50),
             "series read heat k0 --limit 50"),
        Case("Read 1,000 points", page(1000, 10),
             lambda db, x: db.series.read("heat", "k0", limit=1000)),
        Case("List series", get(1), lambda db, x: db.series.list(), "series list"),
    ],
    "flags": [
        Case("Evaluate a flag", get(1), lambda db, x: db.flags.evaluate("beta", x),
             "flags check beta {x}"),
        Case("Get a flag", get(1), lambda db, x: db.flags.get("beta")),
        Case("List flags", get(1), lambda db, x: db.flags.list(), "flags list"),
        Case("Set a flag", put(1), lambda db, x: db.flags.set("new", users=[x]),
             "flags set new --user {x}"),
        Case("Update a flag", put(1), lambda db, x: db.flags.update("beta", description=x),
             "flags update beta --description {x}"),
        Case("Turn a flag off", put(1), lambda db, x: db.flags.off("beta"), "flags off beta"),
        Case("Turn a flag on", put(1), lambda db, x: db.flags.on("beta"), "flags on beta"),
        Case("Delete a flag", put(1), lambda db, x: db.flags.delete(x), "flags delete {x}", a_flag),
        Case("List changes", page(50), lambda db, x: db.flags.history(), "flags history"),
        Case("List features", get(1), lambda db, x: db.features.view(), "features list"),
        Case("Switch a feature", put(1), lambda db, x: db.features.switch("series", "on"),
             "features switch series on"),
        Case("Status", get(1), lambda db, x: db.backend.call(status.get_status, status.Look())),
    ],
    "cold": [
        Case("Scrub 20 MB", copy, lambda db, x: db.cold.scrub(), "cold scrub",
             new("blob", 20_000_000)),
        Case("Put 10 kB", copy, lambda db, x: db.cold.put(x.name, x), "cold put {x.name} {x}",
             new("blob", 10_000)),
        Case("Put 20 MB", copy, lambda db, x: db.cold.put("large", x), "cold put large {x}",
             new("blob", 20_000_000)),
        Case("Get 10 kB", copy, lambda db, x: db.cold.download("small", x), "cold get small {x}",
             new("blob", 10_000)),
        Case("Get 20 MB", copy, lambda db, x: db.cold.download("large", x), "cold get large {x}",
             new("blob", 20_000_000)),
        Case("Describe a blob", get(1), lambda db, x: db.cold.describe("small")),
        Case("List blobs", page(20), lambda db, x: db.cold.list(limit=20), "cold list --limit 20"),
        Case("Delete a blob", put(1), lambda db, x: db.cold.delete(x), "cold delete {x}", a_blob),
        Case("Status of the sites", get(1), lambda db, x: db.cold.status(), "cold status"),
    ],
    # These leave streams, collections and watchers behind, so they come last.
    "upkeep": [
        Case("Usage of a stream", page(10_000, 2000), lambda db, x: db.streams.usage("plays"),
             "usage plays"),
        Case("Define a stream", put(1), lambda db, x: db.streams.define(x, COUNTED),
             "define {x} counted.json"),
        Case("Unload 1,000 events", put(1000), lambda db, x: db.streams.unload(x, "load.csv"),
             "unload {x} load.csv", a_load),
        Case("Erase 1 event of 1,001", put(1000),
             lambda db, x: db.streams.erase(x, {"user": "ann"}), "erase {x} --where user=ann",
             a_load),
        Case("Drop a stream", put(1), lambda db, x: db.streams.drop(x), "drop {x} --yes", a_stream),
        Case("Sweep streams", get(1), lambda db, x: db.streams.sweep()),
        Case("Define a series", put(1), lambda db, x: db.series.define(x), "series define {x}"),
        Case("Drop a series", put(1), lambda db, x: db.series.drop(x), "series drop {x} --yes",
             a_series),
        Case("Sweep series", get(1), lambda db, x: db.series.sweep()),
        Case("Define a collection", put(1), lambda db, x: db.records.define(x),
             "records define {x}"),
        Case("Reindex", put(1), lambda db, x: db.records.reindex("people"), "reindex people"),
    ],
    "live": [Case("Watch, add and hear of it", put(1), watch)],
}
# fmt: on
