"""Undoing where each region has its own log. The two here share one store, with no delay."""

import pytest

import rillfold
from rillfold.engines.sqlite import open_sqlite
from rillfold.errors import Conflict
from rillfold.operations import store
from tests.support.archives import USERS, archived, as_archived, events, expire_log, traces

pytestmark = pytest.mark.slow

SECRET = "Zq7-xanthippe"
COUNT = {"time": "t", "metrics": {"n": {"aggregate": "count"}}}
BRIEF = {"retention": {"log": "1s"}}


@pytest.fixture
def regions(tmp_path, monkeypatch):
    def open_region(name):
        async def open_here(*arguments, **options):
            engine = await open_sqlite(*arguments, **options)
            engine.region = name
            return engine

        monkeypatch.setattr(store, "open_sqlite", open_here)
        return rillfold.open(tmp_path / name, background=False)

    with open_region("east") as east:
        (tmp_path / "west").mkdir()
        (tmp_path / "west/store.db").symlink_to(tmp_path / "east/store.db")
        with open_region("west") as west:
            yield east, west


def total(db):
    return db.stats.query("s", "n").rows[0].value


def test_an_erasure_is_done_once_every_region_has_rewritten_its_files(regions, place):
    east, west = regions
    east.streams.define("s", COUNT | BRIEF | {"archive": str(place)})
    sent = [events(seed, 20, [*USERS, SECRET]) for seed in range(2)]
    for db, share in zip(regions, sent, strict=True):
        db.streams.send("s", share)
        expire_log(db)
    left = [event for share in sent for event in share if event["user"] != SECRET]

    assert not east.streams.erase("s", {"user": SECRET}).done
    assert total(west) == len(left)  # That rebuilds its share of the views, but not of the archive.
    assert traces(SECRET, place)
    assert not east.streams.erase("s", {"user": SECRET}).done
    west.streams.sweep()
    erased = east.streams.erase("s", {"user": SECRET})
    assert erased.done
    assert not [left for left in erased.unreached if left.place.endswith("in the archive")]
    assert (archived(place / "s"), traces(SECRET, place)) == (as_archived(left), [])


def test_no_rebuild_loses_what_another_regions_log_has_dropped(regions):
    east, west = regions
    east.streams.define("s", COUNT | BRIEF)
    west.streams.send("s", events(1, 20))
    expire_log(west)
    with pytest.raises(Conflict, match="no longer in its log"):
        east.streams.erase("s", {"user": "ann"})
    with pytest.raises(Conflict, match="would lose the history"):
        east.streams.define("s", COUNT | BRIEF | {"timezone": "Asia/Tokyo"})
    assert total(east) == total(west) == 20
