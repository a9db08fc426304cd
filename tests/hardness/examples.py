"""A sound request for every operation. Sent in order, they fill a store with some of everything."""

from collections.abc import Mapping
from typing import Any, NamedTuple

TIME = "2026-01-31T12:00:00Z"
AGGREGATES = ["sum", "mean", "min", "max", "variance", "unique", "quantiles", "first", "last"]
DEFINITION = {
    "time": "time",
    "timezone": "Europe/Berlin",
    "id": "{user}@{n}",
    "metrics": {
        **{name: {"aggregate": name, "field": "n", "by": ["user"]} for name in AGGREGATES},
        "top": {"aggregate": "top", "field": "user", "k": 2, "weight": "n"},
        "m": {
            "aggregate": "sum",
            "field": "n * (2 + a.b)",
            "by": ["user"],
            "every": ["minute", "day", "week", "month"],
            "where": {"n": {"gt": 0}, "user": {"not": {"prefix": "x"}}, "a.b": {"in": [1, 2]}},
        },
    },
    "feeds": [{"feed": "by:{user}", "id": "{n}", "data": ["n"]}],
    "series": {"levels": {"key": "{user}", "span": "1d"}},
    "retention": {"log": "90d"},
}
EVENTS = [{"time": TIME, "user": f"u{n % 2}", "n": n, "a": {"b": 1}} for n in (1, 2, 3)]
POST = {"actor": "ann", "verb": "post", "score": 1, "track": "r1"}
ITEMS = [
    {"feed": f, "id": f"{f}{n}", "time": 10**9 + n, "data": POST} for f in "bc" for n in (1, 2)
]
ITEMS += [{"feed": "b", "id": "old", "time": TIME, "data": {**POST, "verb": "like"}}]
LINKS = [{"feed": feed, "source": source} for feed in "ad" for source in "bc"]
MUTES = [{"kind": "mute", "feed": "a", "target": t, "field": "actor"} for t in "xy"]
LIKES = [{"item": item, "user": user} for item in ("b1", "b2") for user in ("ann", "bo")]
RANKING = {"half_life": "1d", "base": 1, "reactions": {"like": 1}, "fields": {"score": 1}}
RANKING["stats"] = [{"stream": "s", "metric": "m", "by": "user", "field": "actor", "weight": 1}]
RULES = {"partitions": 128, "users": ["ann", 1], "servers": ["a"], "where": {"plan": ["pro", 1]}}
STATE = {"format": 1, "type": "set", "seen": {"a": [[1, 1]]}, "tags": [[[], "x", "a", 1]]}
LOAD = {"id": "l1", "head": "ab", "path": "a.csv", "rows": 1, "time": TIME, "round": 1}
WRITE = {"action": "create", "collection": "g", "id": "g1", "fields": {"owner": "ann"}}
COMMIT = {"version": 0, "reads": [{"collection": "g", "id": "g1"}], "writes": [WRITE]}
GROUPING = "feed=a&limit=1&by=verb&window=1d&actor=actor&sample=2&timezone=Asia/Tokyo"
DAYS = "from=2026-01-30&to=2026-02-02"


class Example(NamedTuple):
    method: str
    target: str
    body: Any = None
    headers: Mapping = frozendict()


ONCE = {"Idempotency-Key": "once"}
JSON = {"Content-Type": "application/json"}
WRITES = [
    Example("PUT", "/v1/collections/c", {"unique": ["email"], "search": ["name"]}),
    Example("PUT", "/v1/collections/g", {"group": "owner"}),
    Example("POST", f"/v1/collections/c/records?time={TIME}", {"id": "r1", "fields": {"n": 1}}),
    Example("POST", "/v1/collections/c/batch", [{"fields": {"name": "Bo", "email": "b@b"}}]),
    Example("PATCH", "/v1/collections/c/records/r1", {"fields": {"name": "Ann"}, "remove": ["n"]}),
    Example("POST", "/v1/groups/ann/commit", COMMIT, ONCE),
    Example("POST", "/v1/ids?count=2"),
    Example("POST", "/v1/collections/c/reindex"),
    Example("PUT", "/v1/streams/s?force=false", DEFINITION),
    Example("POST", "/v1/streams/s/events?wait=true", EVENTS, JSON),
    Example("POST", "/v1/streams/s/wait"),
    Example("POST", "/v1/streams/s/loads", LOAD),
    Example("POST", "/v1/streams/d/samples", [{"count": 1, "tags": {"a": 1}, "time": TIME}], ONCE),
    Example("POST", "/v1/feeds/items", ITEMS),
    Example("POST", "/v1/feeds/items/edit", [{"feed": "b", "id": "b1", "data": POST}]),
    Example("POST", "/v1/feeds/follows", [*LINKS, {"feed": "e", "source": "b", "history": "7d"}]),
    Example("POST", "/v1/feeds/controls", MUTES),
    Example("POST", "/v1/reactions", LIKES),
    Example("POST", f"/v1/notifications/seen?feed=d&until={TIME}&time={TIME}"),
    Example("POST", f"/v1/notifications/read?feed=d&until={TIME}&time={TIME}"),
    Example("POST", "/v1/notifications/groups/read?feed=a", []),
    Example("POST", "/v1/values/increment", {"key": "v", "value": 1, "path": ["a", "b"]}, ONCE),
    Example("POST", "/v1/values/set", {"key": "w", "value": {"a": 1}, "time": TIME}),
    Example("POST", "/v1/values/merge?key=x", STATE),
    Example("PUT", "/v1/series/t", {"span": "1h", "keep": "200y"}),
    Example("POST", f"/v1/series/t/points?written={TIME}", [{"key": "k", "data": 1, "time": TIME}]),
    Example("POST", "/v1/series/t/points", [{"key": "k", "data": 1, "time": 10**9, "id": "p"}]),
    Example("PUT", "/v1/flags/f?note=why", RULES),
    Example("PATCH", "/v1/flags/f", {"partitions": 1}),
    Example("POST", "/v1/flags/f/off"),
    Example("POST", "/v1/flags/f/on"),
    Example("PUT", "/v1/cold/blobs/a/b", b"some bytes"),
    Example("PUT", "/v1/cold/blobs/a/c", b"more bytes"),
    Example("POST", "/v1/cold/scrub?quick=true&after=a"),
    Example("POST", "/v1/sweep"),
    Example("POST", "/v1/series/sweep"),
]
READS = [
    Example("GET", "/v1/feeds/items?feed=a&limit=1&attach=c%3Dtrack&reactions=like&viewer=ann"),
    Example("POST", "/v1/feeds/items/get", [{"feed": "b", "id": "b1"}]),
    Example("POST", "/v1/feeds/follows/get", LINKS),
    Example("POST", "/v1/feeds/controls/get", MUTES),
    Example("GET", "/v1/feeds/following?feed=a&limit=1"),
    Example("GET", "/v1/feeds/followers?feed=b&limit=1"),
    Example("GET", "/v1/feeds/controls?feed=a&limit=1"),
    Example("GET", f"/v1/feeds/groups?{GROUPING}"),
    Example("POST", "/v1/feeds/ranked?feed=a&limit=1", {**RANKING, "candidates": 10}),
    Example("GET", f"/v1/notifications?{GROUPING}&only=unread"),
    Example("GET", "/v1/notifications/counts?feed=a"),
    Example("POST", "/v1/reactions/get", LIKES),
    Example("POST", "/v1/reactions/tallies?kind=like&viewer=ann", ["b1"]),
    Example("GET", "/v1/reactions/by-user?user=ann&kind=like&limit=1"),
    Example("GET", "/v1/reactions/to-item?item=b1&limit=1"),
    Example("GET", "/v1/streams"),
    Example("GET", "/v1/streams/s"),
    Example("GET", "/v1/streams/s/dead-letters?limit=1&partition=0"),
    Example("GET", "/v1/streams/s/loads?head=ab"),
    Example("GET", f"/v1/streams/s/metrics/m?{DAYS}&every=day&by=user&where.user=u1&fill=true"),
    Example("GET", "/v1/streams/s/metrics/m?last=24h&by=user&order=-value&limit=1"),
    Example("GET", f"/v1/streams/s/metrics/unique?{DAYS}&sketches=true"),
    *[Example("GET", f"/v1/streams/s/metrics/{name}") for name in [*AGGREGATES, "top"]],
    Example("GET", "/v1/usage?stream=s"),
    Example("GET", "/v1/values?key=v&type=map"),
    Example("GET", "/v1/values/state?key=x&type=set"),
    Example(
        "POST", "/v1/values/prepare?key=y&actor=a", [{"action": "add", "type": "set", "value": "a"}]
    ),
    Example("GET", "/v1/series"),
    Example("GET", "/v1/series/t/points?key=k&from=2000-01-01&to=2026-02-02&limit=1"),
    Example("GET", f"/v1/series/levels/points?key=u1&stream=s&{DAYS}&limit=1"),
    Example("GET", "/v1/collections"),
    Example("GET", "/v1/collections/c/records?limit=1"),
    Example("GET", "/v1/collections/c/records/r1"),
    Example("POST", "/v1/collections/c/get", ["r1"]),
    Example("GET", "/v1/collections/c/find?field=email&value=b@b"),
    Example("GET", "/v1/collections/c/search?q=ann&limit=1&wait=true"),
    Example("GET", "/v1/groups/ann"),
    Example("GET", "/v1/features"),
    Example("GET", "/v1/changes?flag=f&limit=1"),
    Example("GET", "/v1/flags?version=1"),
    Example("GET", "/v1/flags/f"),
    Example("GET", "/v1/flags/f/evaluate?user=ann&server=a&attributes.plan=pro"),
    Example("GET", "/v1/cold/blobs/a/b", None, {"Range": "bytes=1-4"}),
    Example("GET", "/v1/cold/info/a/b"),
    Example("GET", "/v1/cold/blobs?prefix=a&limit=1"),
    Example("GET", "/v1/cold"),
    Example("GET", "/v1/cluster"),
    Example("GET", "/v1/cluster/route?key=a"),
    Example("GET", "/v1/status"),
    Example("GET", "/v1/status/streams"),
]
REMOVALS = [
    Example("POST", "/v1/feeds/items/remove", [{"feed": "b", "id": "z", "time": TIME}]),
    Example("POST", "/v1/feeds/follows/remove", [{"feed": "z", "source": "b", "time": TIME}]),
    Example("POST", "/v1/feeds/controls/remove", [{"kind": "block", "feed": "z", "target": "b"}]),
    Example("POST", "/v1/feeds/erase", {"feeds": ["z"], "user": "z", "time": TIME}),
    Example("POST", "/v1/reactions/remove", [{"item": "z", "user": "z", "time": TIME}]),
    Example("POST", "/v1/streams/s/erase", {"where": {"user": ["z", 1]}}),
    Example("POST", "/v1/streams/s/unload?load=z"),
    Example("PUT", "/v1/streams/s/loads/l1/k", b'{"time": 1, "user": "z", "n": 1}\n'),
    Example("DELETE", "/v1/streams/z"),
    Example("DELETE", "/v1/series/z"),
    Example("DELETE", f"/v1/collections/c/records/z?time={TIME}"),
    Example("DELETE", "/v1/flags/z?note=why"),
    Example("DELETE", "/v1/cold/blobs/z"),
]


def sites(folder):
    for site in (places := [folder / name for name in ("site-a", "site-b", "site-c")]):
        site.mkdir(exist_ok=True)
    return ",".join(map(str, places))


def fill(server, headers=frozendict()):
    for method, target, body, own in WRITES:
        reply = server.request(method, target, body, {**own, **headers})
        assert reply.status < 300, (target, reply.body)
