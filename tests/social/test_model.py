"""Every kind of feed equals a naive model, under random writes and replays of them."""

import random
from functools import partial
from itertools import batched

import pytest

import rillfold
from tests.support.paging import paged

WINDOW_S, HALF_LIFE_S, CANDIDATES = 20, 211, 7
"""No two items are a whole half-life apart, so no scores tie by chance."""
RANKING = {
    "half_life": f"{HALF_LIFE_S}s",
    "reactions": {"like": 2},
    "fields": {"boost": -1.25},
    "candidates": CANDIDATES,
}


def data_of(id, time):
    rng = random.Random(f"{id[-1]}{time}")
    verb = rng.choice(["like", "like", "play", None])
    return {"verb": verb, "actor": rng.choice("wxyz"), "boost": rng.randrange(3)}


class Model:
    """Only items come out of order. Everything else happens as it is called."""

    def __init__(self):
        self.items, self.follows, self.likes, self.erased = {}, {}, {}, {}
        self.mutes, self.blocks, self.seen, self.read = set(), set(), set(), set()

    def write(self, feed, id, time, removed):
        self.items[feed, id] = max((time, removed), self.items.get((feed, id), (0, False)))

    def erase(self, feed, time):
        self.erased[feed] = time
        self.follows = {pair: since for pair, since in self.follows.items() if feed not in pair}
        self.likes = {like: at for like, at in self.likes.items() if like[1] != feed}
        for kept in (self.mutes, self.blocks, self.seen, self.read):
            kept -= {each for each in kept if each[0] == feed}

    def flat(self, feed):
        sources = {s: since for (f, s), since in self.follows.items() if f == feed} | {feed: 0}
        live = {
            (time, id)
            for (holder, id), (time, removed) in self.items.items()
            if not removed
            and time > self.erased.get(holder, 0)
            and time >= sources.get(holder, time + 1)
            and (feed, None, holder) not in self.mutes
            and (feed, "actor", data_of(id, time)["actor"]) not in self.mutes
        }
        return sorted(live, reverse=True)

    def groups(self, feed):
        groups = {}
        for time, id in self.flat(feed):
            key = data_of(id, time)["verb"] or (time, id)
            groups.setdefault((time // WINDOW_S, key), []).append((time, id))
        return list(groups.values())

    def likers(self, id):
        return {user for item, user in self.likes if item == id}

    def ranked(self, feed):
        def score(item):
            time, id = item
            weight = 1 + 2 * len(self.likers(id)) - 1.25 * data_of(id, time)["boost"]
            return weight * 2 ** (time / HALF_LIFE_S)

        rounds = batched(self.flat(feed), CANDIDATES, strict=False)
        return [item for some in rounds for item in sorted(some, key=score, reverse=True)]


def place(item):
    return item.time.timestamp(), item.id


def summary(members):
    actors = list(dict.fromkeys(data_of(id, time)["actor"] for time, id in members))
    return len(members), len(actors), actors[:3], members[:3]


def shown(group):
    return group.count, group.actor_count, group.actors, [place(item) for item in group.items]


def check(db, model, feed, rng):
    limit, grouping = rng.randint(3, 8), {"by": "verb", "window": f"{WINDOW_S}s"}
    flat, groups = model.flat(feed), model.groups(feed)

    items = paged(partial(db.feeds.read, feed, limit, reactions="like", viewer=feed), "items")
    assert [place(item) for item in items] == flat
    for item in items:
        likers, tally = model.likers(item.id), item.reactions["like"]
        assert (tally.count, tally.mine) == (len(likers), feed in likers)
    upwards, page = [], db.feeds.read(f"{feed}:empty")
    while (page := db.feeds.read(feed, limit, page.newer)).items:
        upwards = page.items + upwards
    assert [place(item) for item in upwards] == flat

    found = paged(partial(db.feeds.grouped, feed, limit, **grouping), "groups")
    assert [shown(group) for group in found] == [summary(members) for members in groups]

    ranked = paged(partial(db.feeds.ranked, feed, RANKING, limit), "items")
    assert [place(item) for item in ranked] == model.ranked(feed)

    def state(members):
        return [all((feed, m) in marked for m in members) for marked in (model.seen, model.read)]

    only = rng.choice([None, "unseen", "unread"])
    found = paged(partial(db.notifications.read, feed, limit, only=only, **grouping), "groups")
    groups = [g for g in groups if not (only and state(g)[only == "unread"])]
    assert [(shown(n), [n.seen, n.read]) for n in found] == [(summary(g), state(g)) for g in groups]
    counts = db.notifications.counts(feed)
    assert counts.unseen == sum((feed, item) not in model.seen for item in flat)
    assert counts.unread == sum((feed, item) not in model.read for item in flat)

    liked = paged(partial(db.reactions.by_user, feed, limit), "reactions")
    expected = [(time, id) for (id, user), time in model.likes.items() if user == feed]
    assert [(each.time.timestamp(), each.item) for each in liked] == sorted(expected, reverse=True)
    return list(zip(found, groups, strict=True))


STEPS = {
    "add": 8,
    "remove": 2,
    "follow": 5,
    "unfollow": 1,
    "like": 5,
    "unlike": 2,
    "replay": 4,
    "mute": 1,
    "unmute": 2,
    "block": 0.7,
    "unblock": 2,
    "see": 0.7,
    "read": 0.4,
    "erase": 0.4,
}


def run(db, name, seed, steps, check_every=8):
    rng, model = random.Random(seed), Model()
    feeds, ids = [name(n) for n in range(3)], [name(letter) for letter in "abcdefghijklmnoé"]
    done = []

    def write(call, *arguments, **options):
        done.append(partial(call, *arguments, **options))
        done[-1]()

    for now in range(60, 60 + steps):
        (feed, other), id, time = rng.sample(feeds, 2), rng.choice(ids), rng.randint(now - 59, now)
        field, target = rng.choice([(None, other), ("actor", rng.choice("wx"))])
        [step] = ["erase"] if now == 110 else rng.choices(list(STEPS), list(STEPS.values()))
        match step:
            case "add":
                batch = [(feed, id, rng.choice([time, now, now - 30])) for id in rng.sample(ids, 4)]
                write(db.feeds.add_many, [(*each, data_of(*each[1:])) for each in batch])
                for each in batch:
                    model.write(*each, False)
            case "remove":
                write(db.feeds.remove, feed, id, time=time)
                model.write(feed, id, time, True)
            case "follow":
                history, since = rng.choice([(True, 0), (True, 0), (False, now), ("9s", now - 9)])
                write(db.feeds.follow, feed, other, time=now, history=history)
                if not model.blocks & {(feed, other), (other, feed)}:
                    model.follows[feed, other] = since
            case "unfollow":
                write(db.feeds.unfollow, feed, other, time=now)
                model.follows.pop((feed, other), None)
            case "like":
                batch = [(id, feed, "like", now) for id in rng.sample(ids, 3)]
                write(db.reactions.add_many, batch)
                model.likes |= {like[:2]: now for like in batch}
            case "unlike":
                write(db.reactions.remove, id, feed, time=now)
                model.likes.pop((id, feed), None)
            case "mute":
                write(db.feeds.mute, feed, target, field=field, time=now)
                model.mutes.add((feed, field, target))
            case "unmute":
                write(db.feeds.unmute, feed, target, field=field, time=now)
                model.mutes.discard((feed, field, target))
            case "block":
                write(db.feeds.block, feed, other, time=now)
                model.blocks.add((feed, other))
                model.follows.pop((feed, other), None)
                model.follows.pop((other, feed), None)
            case "unblock":
                write(db.feeds.unblock, feed, other, time=now)
                model.blocks.discard((feed, other))
            case "see" | "read":
                until = rng.choice([None, time])
                marked = {(feed, item) for item in model.flat(feed) if item[0] <= (until or now)}
                mark = (
                    db.notifications.mark_all_seen
                    if step == "see"
                    else db.notifications.mark_all_read
                )
                mark(feed, until=until)
                model.seen |= marked
                model.read |= marked if step == "read" else set()
            case "erase":
                db.feeds.erase(feed, user=feed, time=now)
                model.erase(feed, now)
            case "replay":
                for again in rng.sample(done, min(3, len(done))):
                    again()
        if now % check_every == 0 and (listed := check(db, model, feed, rng)):
            notification, members = rng.choice(listed)
            db.notifications.mark_read(feed, notification.mark)
            model.seen |= {(feed, member) for member in members}
            model.read |= {(feed, member) for member in members}
    return model, feeds, done


@pytest.mark.slow
def test_each_engine_agrees_with_the_model(store, name):
    model, feeds, done = run(store, name, seed=1, steps=70, check_every=16)
    assert model.erased and model.likes and model.read and any(map(model.flat, feeds))
    for again in reversed(done):
        again()
    for feed in feeds:
        check(store, model, feed, random.Random(0))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2, 6))
def test_other_seeds_and_their_backups_agree_with_the_model(db, name, seed, tmp_path):
    model, feeds, done = run(db, name, seed, steps=140)
    db.backup(tmp_path / "backup")
    with rillfold.open(":memory:") as restored:
        restored.restore(tmp_path / "backup")
        for feed in feeds:
            check(restored, model, feed, random.Random(0))
        for again in done:
            part = "reactions" if again.func.__self__ is db.reactions else "feeds"
            getattr(getattr(restored, part), again.func.__name__)(*again.args, **again.keywords)
        for feed in feeds:
            check(restored, model, feed, random.Random(1))
