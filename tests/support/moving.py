"""A small application's data, and every answer that a store gives about it."""

import random
from collections import Counter

DAY = 86_400
START = 1_700_000_000

PLAYS = {
    "time": "time",
    "metrics": {
        "plays": {"aggregate": "count", "by": ["track", "user"]},
        "listeners": {"aggregate": "unique", "field": "user", "by": ["track"]},
        "favourites": {"aggregate": "top", "field": "track"},
        **{
            name: {"aggregate": name, "field": "seconds", "by": ["track"], "every": ["day"]}
            for name in ("sum", "mean", "min", "max", "variance", "quantiles", "first", "last")
        },
    },
    "feeds": [{"feed": "user:{user}", "id": "play:{n}", "data": ["track"]}],
    "series": {"lengths": {"key": "{user}", "data": ["seconds"], "id": "{n}"}},
}
ORDERS = {"time": "time", "id": "{n}", "metrics": {"orders": {"aggregate": "count"}}}
FEEDS = ["home:ann", "user:ann", "user:bo", "user:cy"]


def events(first, count):
    rng = random.Random(first)
    return [
        {
            "n": n,
            "time": START + rng.randrange(3) * DAY + n,
            "user": rng.choice(["ann", "bo", "cy"]),
            "track": rng.choice(["t1", "t2"]),
            "seconds": rng.randrange(1, 300),
        }
        for n in range(first, first + count)
    ]


def begin(db):
    db.streams.define("plays", PLAYS)
    db.streams.define("orders", ORDERS)
    db.streams.define("gone", ORDERS)
    db.streams.drop("gone")
    db.series.define("heat", span="1h")
    db.feeds.follow("home:ann", "user:bo", time=START)
    db.feeds.follow("home:ann", "user:cy", time=START)
    db.feeds.unfollow("home:ann", "user:cy", time=START + 1)


def live_on(db, stop):
    """One stop's writes, after retrying those of every earlier stop. The last are left unfolded."""
    for earlier in range(stop + 1):
        at = START + 10 * DAY + earlier
        db.feeds.add("user:bo", f"post:{earlier}", time=at, data={"title": "Hello"})
        db.feeds.add("user:bo", f"bare:{earlier}", time=at)
        db.feeds.add("user:bo", f"withdrawn:{earlier}", time=at, data={"title": "Oops"})
        db.feeds.follow("home:ann", "user:cy", time=START)
        db.streams.send("plays", events(100 * earlier, 30), idempotency_key=f"a{earlier}")
    db.feeds.remove("user:bo", f"withdrawn:{stop}", time=at)
    db.feeds.edit("user:bo", f"post:{stop}", {"title": "Edited"})
    db.streams.wait("plays")
    first, second = events(100 * stop, 30)[:2]
    db.feeds.edit(f"user:{first['user']}", f"play:{first['n']}", {"track": "edited"})
    db.feeds.remove(f"user:{second['user']}", f"play:{second['n']}")
    db.stats.count("visits", tags={"page": "home"}, time=START)
    db.stats.flush()
    db.records.define("posts")
    db.records.create_many("posts", [({"title": "Hello"}, f"{stop}{n}") for n in "ab"])
    db.records.patch("posts", "0a", {f"seen at {stop}": True})
    db.records.delete("posts", f"{stop}b")
    db.series.append("heat", "attic", stop, time=at + stop * DAY)
    db.series.append("heat", "attic", f"corrected at {stop}", time=START, id="first")
    db.values.increment("likes", 3)
    db.values.add("genres", f"genre {stop}", "polka")
    db.values.remove("genres", f"genre {stop - 1}")
    for earlier in range(stop + 1):
        db.streams.send("plays", events(100 * earlier + 50, 20), idempotency_key=f"b{earlier}")
    db.streams.send("orders", events(0, 40 * (stop + 1)))


def answers(db):
    found = {name: db.values.get(name) for name in ("likes", "genres")}
    found["posts"] = db.records.list("posts")
    for stream in db.streams.list():
        db.streams.wait(stream.name)
        found[stream.name] = stream.definition
        for name, metric in stream.definition.metrics.items():
            for by in ([], metric.by):
                for every in (None, *metric.every):
                    answer = db.stats.query(stream.name, name, by=by, every=every)
                    rows = [(row.time, row.tags, rounded(row.value)) for row in answer.rows]
                    found[stream.name, name, *by, every] = (rows, answer.complete_from)
    found["heat"] = list(db.series.iterate("heat", "attic"))
    found["lengths"] = list(db.series.iterate("lengths", "bo", stream="plays"))
    for feed in FEEDS:
        found[feed] = (
            db.feeds.read(feed, limit=1000),
            db.feeds.following(feed),
            db.feeds.followers(feed),
        )
    return found


def rounded(value):
    """Floats that were merged in another order differ in their last digits."""
    return float(f"{value:.10g}") if isinstance(value, float) else value


def totals(db, stream, metric, by):
    db.streams.wait(stream)
    answer = db.stats.query(stream, metric, by=[by])
    return Counter({row.tags[by]: row.value for row in answer.rows})


def with_metric(definition, name, **metric):
    return {**definition, "metrics": {**definition["metrics"], name: metric}}
