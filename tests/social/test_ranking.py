import random
import time

import pytest

from rillfold import Invalid, NotFound, TooLarge

HOUR = 3600


def test_a_score_is_its_weighted_terms_halved_with_age(db):
    now = time.time()
    db.feeds.add_many([("f", "old", now - 48 * HOUR, {"stars": 3}), ("f", "new", now)])
    db.feeds.add("f", "pinned", {"pinned": True, "stars": "many"}, time=now - 24 * HOUR)
    db.reactions.add_many(("old", user) for user in "ab")
    ranking = {"reactions": {"like": 2}, "fields": {"stars": 1, "pinned": 99}}
    items = db.feeds.ranked("f", ranking, reactions="like").items
    assert [(item.id, item.score) for item in items] == [
        (id, pytest.approx(score, rel=0.01))
        for id, score in [("pinned", 50), ("old", 2), ("new", 1)]
    ]
    assert items[1].reactions["like"].count == 2


def test_a_field_may_spell_its_number_as_a_csv_file_does(db):
    scores = {"50": 50, "-2.5": -2.5, "true": 1, "many": 0, "NaN": 0, "1e999": 0, "[1]": 0, "": 0}
    db.feeds.add_many({"feed": "f", "id": f"={text}", "data": {"n": text}} for text in scores)
    items = db.feeds.ranked("f", {"half_life": None, "base": 0, "fields": {"n": 1}}).items
    assert {item.data["n"]: item.score for item in items} == scores


@pytest.mark.slow
def test_stats_rank_items(db):
    metrics = {
        "plays": {"aggregate": "count", "by": ["track"]},
        "fans": {"aggregate": "top", "field": "user", "by": ["track"]},
    }
    db.streams.define("s", {"metrics": metrics})
    db.streams.send("s", [{"track": track, "user": "u"} for track in "1223"] + [{"user": "u"}])
    db.feeds.add_many([("f", "a", 1, {"track": 2}), ("f", "3", 2), ("f", "c", 3, {"track": "9"})])

    def ranked(feed="f", **stat):
        stat = {"stream": "s", "metric": "plays", "by": "track", "weight": 10} | stat
        items = db.feeds.ranked(feed, {"half_life": None, "stats": [stat]}).items
        return [(item.id, item.score) for item in items]

    assert ranked(field="track", last="24h") == [("a", 21), ("c", 1), ("3", 1)]
    assert ranked() == [("3", 11), ("c", 1), ("a", 1)]
    assert ranked("empty") == []
    with pytest.raises(Invalid, match="not one number"):
        ranked(metric="fans")
    with pytest.raises(NotFound, match="plays"):
        ranked("empty", metric="palys")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_paging_shows_each_item_once_while_scores_move_and_items_come_and_go(db, seed):
    rng, ids = random.Random(seed), [str(n) for n in range(40)]
    db.feeds.add_many(("f", id, rng.randrange(20)) for id in ids)
    kept, shown, cursor = set(ids), [], None
    while True:
        page = db.feeds.ranked("f", {"reactions": {"like": 1}, "candidates": 12}, 5, cursor)
        shown += [item.id for item in page.items]
        if not (cursor := page.next):
            break
        assert len(page.items) == 5
        db.reactions.add_many((id, f"u{len(shown)}") for id in rng.sample(ids, 9))
        db.feeds.add_many(("f", f"new{len(shown)}:{n}", rng.randrange(30)) for n in range(2))
        db.feeds.remove("f", gone := rng.choice(ids))
        kept.discard(gone)
    assert len(shown) == len(set(shown))
    assert kept <= set(shown)


@pytest.mark.parametrize(
    ("ranking", "error", "message"),
    [
        ({"halflife": "1d"}, Invalid, "unknown field `halflife`"),
        ({"half_life": "long"}, Invalid, "half_life must be"),
        ({"reactions": {"like": "2"}}, Invalid, "reactions"),
        ({"reactions": {"": 2}}, Invalid, "kind"),
        ({"base": float("nan")}, Invalid, "NaN"),
        ({"candidates": 1001}, Invalid, "1000"),
        ({"fields": dict.fromkeys("abcdefghijklmnopq", 1)}, TooLarge, "up to 16"),
        ("likes", Invalid, "Expected `object`"),
    ],
)
def test_a_bad_ranking_is_refused(db, ranking, error, message):
    with pytest.raises(error, match=message):
        db.feeds.ranked("f", ranking)
