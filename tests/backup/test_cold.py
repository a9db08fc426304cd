import shutil

import pytest

import rillfold
from tests.support.sites import Disks

pytestmark = pytest.mark.slow
PLAYS = {"metrics": {"plays": {"aggregate": "count"}}}


def test_a_backup_in_cold_storage_restores_with_a_site_gone(tmp_path):
    disks = Disks(tmp_path)
    with rillfold.open(tmp_path / "old", sites=disks.sites, background=False) as db:
        db.streams.define("plays", PLAYS)
        db.streams.send("plays", [{"n": n} for n in range(100)])
        db.backup("cold://backups/monday")
        db.feeds.add("user:bo", "post:17")
        made = db.backup("cold://backups/monday")
        assert made.path == "cold://backups/monday"
        assert db.cold.describe("backups/monday").size_bytes == made.size_bytes
    shutil.rmtree(disks.sites[1])
    with rillfold.open(tmp_path / "new", sites=disks.sites, background=False) as db:
        assert db.restore("cold://backups/monday").path == made.path
        assert db.stats.query("plays", "plays").rows[0].value == 100
        assert db.feeds.get("user:bo", "post:17")


def test_a_blob_that_is_no_backup_is_neither_replaced_nor_restored(tmp_path):
    with rillfold.open(":memory:", sites=Disks(tmp_path).sites, background=False) as db:
        db.cold.put("photo", b"precious")
        for call, path, error in [
            (db.backup, "cold://photo", rillfold.Conflict),
            (db.restore, "cold://photo", rillfold.Invalid),
            (db.restore, "cold://absent", rillfold.NotFound),
            (db.backup, "cold://", rillfold.Invalid),
        ]:
            with pytest.raises(error):
                call(path)
        assert db.cold.get("photo") == b"precious"


def test_erased_events_stay_out_of_an_archive_in_cold_storage_and_of_a_restore(tmp_path):
    disks, events = Disks(tmp_path), [{"id": "1", "user": "ann"}, {"id": "2", "user": "bo"}]
    with rillfold.open(tmp_path / "old", sites=disks.sites, background=False) as db:
        db.streams.define("plays", PLAYS | {"id": "{id}", "archive": {"to": "cold://archive"}})
        db.streams.send("plays", events)
        db.streams.wait("plays")
        before = {blob.version for blob in db.cold.list("archive/").blobs}
        db.streams.erase("plays", where={"user": "ann"})
        assert before - {path.stem for path in disks.shards()}
        db.backup("cold://backup")
    with rillfold.open(tmp_path / "new", sites=disks.sites, background=False) as db:
        [warning] = db.restore("cold://backup").warnings
        assert "goes on archiving to cold://archive" in warning
        db.streams.send("plays", events)
        assert db.stats.query("plays", "plays").rows[0].value == 1
