"""After `unload`, a store answers as one that never had the load."""

import random

import pytest

import rillfold
from rillfold.errors import Conflict, NotFound
from rillfold.streams import intake, loads
from rillfold.streams.types import Load
from tests.support.archives import VIEWS, answers, archived, events, expire_log

COUNT = {"metrics": {"n": {"aggregate": "count"}}}


def total(db):
    return sum(row.value for row in db.stats.query("s", "n").rows)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_every_answer_is_that_of_a_store_that_never_had_the_load(
    seed, tmp_path, file_of, monkeypatch
):
    """Files grow, begin alike, share ids with each other and with sent events, and come back."""
    monkeypatch.setattr(intake, "BATCH_ROWS", 8)
    rng, history = random.Random(seed), []
    definition = VIEWS | ({"id": "{k}"} if seed % 2 else {})
    keys = 60 if seed % 2 else 10**9
    rows = {name: events(f"{seed}{name}", 40, keys=keys) for name in "ab"}
    rows["c"] = rows["a"][:8] + events(f"{seed}c", 32, keys=keys)
    lengths = dict.fromkeys(rows, 9)

    def play(db, step):
        if step[0] == "send":
            db.streams.send("s", events(step[1], 5, keys=keys), idempotency_key=str(step[1]))
        else:
            db.streams.load("s", file_of(f"{step[0]}.jsonl", rows[step[0]][: step[1]]))

    with rillfold.open(":memory:", background=False) as db:
        db.streams.define("s", definition | {"archive": str(tmp_path / "undone")})
        for turn in range(1, 13):
            standing = [load for load in db.streams.loads("s") if not load.unloaded]
            if turn % 4 == 0 and standing:
                load = rng.choice(standing)
                assert db.streams.unload("s", load).done
                history = [step for step in history if step != (load.path[-7], load.rows)]
                continue
            name = rng.choice([*rows, "send"])
            if name != "send":
                lengths[name] = min(40, lengths[name] + rng.choice([0, 3, 9]))
            history.append((name, lengths.get(name) or rng.randrange(3)))
            play(db, history[-1])
        with rillfold.open(":memory:", background=False) as spared:
            spared.streams.define("s", definition | {"archive": str(tmp_path / "spared")})
            for step in history:
                play(spared, step)
            assert answers(db) == answers(spared)
            assert total(db) == len(archived(tmp_path / "undone/s")) > 0
    assert archived(tmp_path / "undone/s") == archived(tmp_path / "spared/s")


def test_a_file_is_mended_by_unloading_it_and_loading_it_again(db, file_of):
    db.streams.define("s", COUNT)
    db.streams.load("s", path := file_of("a.jsonl", rows := events(1, 10)))
    with pytest.raises(Conflict, match="changed or removed"):
        db.streams.load("s", file_of("a.jsonl", rows[:1] + rows[5:]))
    assert db.streams.unload("s", path).load.rows == 10
    assert (total(db), db.streams.unload("s", "a.jsonl").done) == (0, True)
    assert db.streams.load("s", path).accepted == total(db) == 6
    assert [load.unloaded for load in db.streams.loads("s")] == [True, False]


def test_a_load_is_named_without_doubt(db, file_of):
    db.streams.define("s", COUNT)
    for count in (3, 5):
        db.streams.load("s", file_of("a.jsonl", events(1, count)))
    first, grown = db.streams.loads("s")
    with pytest.raises(Conflict, match=f"loaded 2 times.*{first.id[:8]}"):
        db.streams.unload("s", "a.jsonl")
    for name in ("", "b.jsonl", first.id[:7]):
        with pytest.raises(NotFound):
            db.streams.unload("s", name)
    assert (db.streams.unload("s", first.id[:8]).kept_by, total(db)) == ([grown.id], 5)
    assert (db.streams.unload("s", grown).kept_by, total(db)) == ([], 0)


def test_a_removed_item_stays_removed_through_the_rebuild(db, file_of):
    db.streams.define("s", {"feeds": [{"feed": "f", "id": "{k}"}]})
    db.streams.send("s", [{"k": "kept"}, {"k": "removed"}])
    db.streams.load("s", path := file_of("a.jsonl", [{"k": "loaded"}]))
    db.feeds.remove("f", "removed")
    db.streams.unload("s", path)
    assert [item.id for item in db.feeds.read("f").items] == ["kept"]


@pytest.mark.slow
def test_undoing_needs_the_log_or_the_archive(db, place, file_of):
    brief = COUNT | {"time": "t", "retention": {"log": "1s"}}
    paths = [file_of(f"{n}.jsonl", events(n, 10)) for n in range(2)]
    for stream, definition in (("bare", brief), ("s", brief | {"archive": str(place)})):
        db.streams.define(stream, definition)
        for path in paths:
            db.streams.load(stream, path)
    expire_log(db)
    db.streams.unload("s", paths[0])
    assert total(db) == len(archived(place / "s")) == 10

    max((place / "s/_log").iterdir()).unlink()
    db.streams.define("bare", brief | {"archive": str(place)})
    for stream, count in (("bare", 20), ("s", 10)):
        before = db.streams.loads(stream)
        with pytest.raises(Conflict, match="no longer in its log"):
            db.streams.unload(stream, paths[1])
        with pytest.raises(Conflict, match="no longer in its log"):
            db.streams.erase(stream, {"user": "ann"})
        db.streams.send(stream, [{"t": 0, "user": "ann"}])
        assert db.streams.loads(stream) == before
        assert db.stats.query(stream, "n").rows[0].value == count + 1


def test_only_the_last_link_of_a_chain_of_loads_holds_it():
    def chain(unloaded):
        return [
            Load(str(n), "", "", n, None, extends=f"{n - 1}-0", unloaded=n in unloaded)
            for n in range(5)
        ]

    assert loads.unneeded(chain({0, 1, 4})) == {"4-0"}
    assert loads.unneeded(chain({1, 3, 4})) == {"3-0", "4-0"}
    assert loads.heirs(chain({0, 1, 4}), "0-0") == ["2", "3"]
