import gzip
import json
import sys

import pytest

import rillfold
from rillfold import Conflict, Invalid
from rillfold.streams import intake, runs
from rillfold.streams.service import Streams
from tests.support.stores import Crash

DEFINITION = {"metrics": {"m": {"aggregate": "sum", "field": "n", "by": ["shop"]}}}


@pytest.fixture(autouse=True)
def small_chunks(db, monkeypatch):
    monkeypatch.setattr(intake, "BATCH_ROWS", 7)
    monkeypatch.setattr(runs, "CACHED_FROM_EVENTS", 5)
    db.streams.define("s", DEFINITION)


def write(path, count, start=1):
    rows = [{"shop": "a", "n": n} for n in range(start, start + count)]
    text = {
        ".csv": "\r\n".join(["shop,n", *(f"a,{row['n']}" for row in rows)]),
        ".jsonl": "\n".join(map(json.dumps, rows)),
        ".json": json.dumps(rows),
    }[path.suffixes[0]].encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def total(db, stream="s"):
    return sum(row.value for row in db.stats.query(stream, "m").rows)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "a.jsonl.gz"])
def test_a_repeated_or_grown_file_counts_each_row_once(db, tmp_path, name):
    before = 0
    for count in (3, 3, 7, 8, 30, 30, 31):
        loaded = db.streams.load("s", write(tmp_path / name, count))
        assert (loaded.rows, loaded.accepted, loaded.repeated) == (count, count - before, before)
        assert total(db) == sum(range(count + 1))
        before = count


def test_other_files_do_not_move_a_files_cuts(db, tmp_path, monkeypatch):
    first, other = write(tmp_path / "a.jsonl", 20), tmp_path / "b.jsonl"
    other.write_text('{"shop": "a", "n": 1}\n' + '{"n": 1000}\n' * 9)
    interrupt(db, monkeypatch, first)
    db.streams.load("s", other)
    db.streams.load("s", first)
    assert total(db) == 210 + 9001


def interrupt(db, monkeypatch, path, appends=2):
    real, calls = Streams.append, iter(range(appends))

    async def append(self, stream, parcels):
        for parcel in parcels:
            if next(calls, None) is None:
                raise Crash
            await real(self, stream, [parcel])
        return 0

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Streams, "append", append)
        db.streams.load("s", path)


def test_a_load_that_was_cut_short_and_then_grew(db, tmp_path, monkeypatch):
    interrupt(db, monkeypatch, write(tmp_path / "a.csv", 17))
    assert total(db) == sum(range(15))
    interrupt(db, monkeypatch, write(tmp_path / "a.csv", 19), appends=3)
    db.streams.load("s", write(tmp_path / "a.csv", 40))
    assert total(db) == sum(range(41))


def test_a_load_begun_locally_is_finished_through_a_server(server, tmp_path, monkeypatch):
    path = write(tmp_path / "a.csv", 20)
    with rillfold.open(server.store) as local, rillfold.open(server.url) as remote:
        local.streams.define("s", DEFINITION)
        interrupt(local, monkeypatch, path)
        remote.streams.load("s", path)
        assert total(remote) == 210
        remote.streams.drop("s")


def test_identical_rows_are_separate_events(db, tmp_path):
    (path := tmp_path / "a.csv").write_text("shop,n\n" + "a,1\n" * 21)
    db.streams.load("s", path)
    assert total(db) == 21


def test_an_edited_file_is_refused_unless_it_is_to_count_again(db, tmp_path):
    db.streams.load("s", path := write(tmp_path / "a.csv", 10))
    path.write_text(path.read_text().replace("a,9", "a,0"))
    with pytest.raises(Conflict, match="would count twice"):
        db.streams.load("s", path)
    for again in (True, False):
        db.streams.load("s", path, again=again)
    assert total(db) == 55 + 46
    db.streams.load("s", write(path, 1, start=1000))
    assert total(db) == 1101


def test_a_bad_row_refuses_the_whole_file_or_is_listed(db, tmp_path):
    path = write(tmp_path / "a.jsonl", 20)
    path.write_text(path.read_text() + '\n\n{"n": NaN}\n{"n": "x"}\n{"n": 1\n{"n": 790}\n')
    with pytest.raises(Invalid, match=r"a.jsonl was not loaded, because line 22, field 'n'"):
        db.streams.load("s", path)
    assert total(db) == 0
    loaded = db.streams.load("s", path, skip_bad=True)
    assert (loaded.accepted, loaded.skipped, total(db)) == (21, 3, 1000)
    assert [problem[:7] for problem in loaded.problems] == ["line 22", "line 23", "line 24"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"shop": 1, "N": 1}, "has the field 'n'. Did you mean 'N'"),
        ({"shop": 1}, "has the field 'n'. If that"),
        ({"shops": 1, "n": 1}, "has the field 'shop'. Did you mean 'shops'"),
    ],
)
def test_a_field_that_no_row_has_is_an_error(db, tmp_path, row, message):
    (path := tmp_path / "a.jsonl").write_text(json.dumps(row))
    with pytest.raises(Invalid, match=message):
        db.streams.load("s", path)
    assert db.streams.load("s", path, allow_missing=True).accepted == 1


@pytest.mark.parametrize("text", ["", '{"n": null}', "{}\n" * 20 + '{"n": 0}'])
def test_a_field_that_is_merely_rare_or_empty_is_not(db, tmp_path, text):
    (path := tmp_path / "a.jsonl").write_text(text)
    assert db.streams.load("s", path).accepted == text.count("{")


def test_a_file_larger_than_a_run_is_folded_as_it_goes(db, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "RUN_BYTES", 1000)
    monkeypatch.setattr("rillfold.api.loading.APPEND_BYTES", 500)
    steps = []
    db.streams.load("s", write(tmp_path / "a.csv", 200), progress=steps.append)
    assert total(db) == sum(range(201))
    assert steps == sorted(steps) and steps[-1] == 1


def test_a_file_whose_rows_were_all_skipped_loads_once_the_definition_is_mended(db, tmp_path):
    db.streams.define("s", {**DEFINITION, "time": "t"})
    (path := tmp_path / "a.jsonl").write_text('{"t": "1/2/2010", "n": 5}\n' * 9)
    assert db.streams.load("s", path, skip_bad=True).skipped == 9
    db.streams.define("s", {**DEFINITION, "time": "t", "time_format": "%d/%m/%Y"})
    assert (db.streams.load("s", path).accepted, total(db)) == (9, 45)


def test_skipped_rows_that_can_now_be_read_do_not_pass_for_loaded(db, tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"n": "x"}\n{"n": 1}\n' * 5)
    for _ in range(2):
        assert db.streams.load("s", path, skip_bad=True).skipped == 5
    db.streams.define("s", {"metrics": {"m": {"aggregate": "count"}}})
    for count in (6, 7):
        path.write_text(path.read_text() + "{}\n")
        with pytest.raises(Conflict, match="skipped 5 of its rows"):
            db.streams.load("s", path)
        assert (db.streams.load("s", path, skip_bad=True).skipped, total(db)) == (5, count)


def test_a_stream_defined_anew_during_a_load_does_not_record_it(db, tmp_path, monkeypatch):
    real, path = Streams.append, write(tmp_path / "a.csv", 3)

    async def append(self, stream, parcels):
        await self.drop("s")
        await self.define("s", stream.definition)
        return await real(self, stream, parcels)

    with monkeypatch.context() as patch, pytest.raises(Conflict, match="Load it again"):
        patch.setattr(Streams, "append", append)
        db.streams.load("s", path)
    assert (db.streams.load("s", path).accepted, total(db)) == (3, 6)


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no such names")
def test_a_files_name_need_not_be_utf8(db, tmp_path):
    assert db.streams.load("s", write(tmp_path / "caf\udce9.csv", 3)).path.endswith(r"caf\xe9.csv")


def test_half_of_a_character_is_named_with_its_field(db, tmp_path):
    (path := tmp_path / "a.jsonl").write_text(json.dumps({"n": 1, "note": "cut \ud83d"}))
    with pytest.raises(Invalid, match=r"line 1, field 'note': .* half of a character"):
        db.streams.load("s", path)
