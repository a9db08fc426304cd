"""The file: whole or absent, and refused untouched when it is damaged."""

import errno
import json
import os
import random
import stat
import struct

import pytest

import rillfold
from rillfold.backup import file, frames
from tests.support import moving
from tests.support.server import run


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "backup"
    with rillfold.open(":memory:", background=False) as db:
        moving.begin(db)
        db.feeds.add("user:bo", "post:1", data={"title": "Hello"})
        db.streams.send("orders", moving.events(0, 5))
        db.backup(path)
    return path.read_bytes()


def pieces(content):
    """The start of a file, and each of its frames."""
    found, at = [content[: len(file.MAGIC) + 4]], len(file.MAGIC) + 4
    while at < len(content):
        found.append(content[at : at + 12 + struct.unpack_from(">I", content, at)[0]])
        at += len(found[-1])
    return found


async def test_any_damage_is_refused_before_a_write(sound, adb, tmp_path):
    rng, parts = random.Random(1), pieces(sound)
    assert len(parts) > 6
    damaged = [sound + b"\0", sound + sound, b"".join([*parts[:2], parts[3], parts[2], *parts[4:]])]
    damaged += [b"".join(parts[:n]) for n in range(len(parts))]
    damaged += [b"".join(parts[:n] + parts[n + 1 :]) for n in range(len(parts))]
    damaged += [sound[:n] for n in rng.sample(range(len(sound)), 20)]
    for at in [*range(14, 34), *rng.sample(range(len(sound)), 40)]:
        damaged.append(sound[:at] + bytes([sound[at] ^ 1 << rng.randrange(8)]) + sound[at + 1 :])
    for content in damaged:
        (tmp_path / "backup").write_bytes(content)
        with pytest.raises(rillfold.RillfoldError, match=r"damaged|not a Rillfold|format version"):
            await adb.restore(tmp_path / "backup")
    assert not any(await adb.backend.store.engine.spaces())


def test_a_newer_format_is_refused(sound, db, tmp_path):
    (tmp_path / "backup").write_bytes(file.MAGIC + (2).to_bytes(4) + b"whatever it may hold")
    with pytest.raises(rillfold.Unreadable, match=r"format version 2.*Upgrade"):
        db.restore(tmp_path / "backup")


def test_a_failed_backup_leaves_the_last_one_in_place(sound, db, tmp_path, monkeypatch):
    (folder := tmp_path / "backups").mkdir()
    (folder / "backup").write_bytes(sound)
    db.feeds.add("user:bo", "post:1")
    write = file.Writer.write

    def fill_the_disk(self, frame):
        if isinstance(frame, frames.End):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(self, frame)

    with monkeypatch.context() as patch, pytest.raises(rillfold.Unavailable, match="No space"):
        patch.setattr(file.Writer, "write", fill_the_disk)
        db.backup(folder / "backup")
    assert [path.read_bytes() for path in folder.iterdir()] == [sound]

    written = db.backup(folder / "backup")
    assert [path.stat().st_size for path in folder.iterdir()] == [written.size_bytes]
    assert stat.S_IMODE((folder / "backup").stat().st_mode) == 0o600


def test_mistaken_paths_are_refused(db, tmp_path):
    (tmp_path / "notes").write_text("precious")
    for call, path, message in [
        (db.backup, "notes", "is not a backup, so it was left alone"),
        (db.backup, "store/store.db", "is not a backup"),
        (db.backup, "store", "not a regular file"),
        (db.backup, "absent/backup", "cannot be written: No such file"),
        (db.restore, "notes", "is not a Rillfold backup"),
        (db.restore, "store", "not a regular file"),
        (db.restore, "absent", "There is no file"),
    ]:
        with pytest.raises(rillfold.RillfoldError, match=message):
            call(tmp_path / path)
    assert (tmp_path / "notes").read_text() == "precious"


def test_large_frames_are_cut_up(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "FRAME_BYTES", 1000)
    cells = [(b"key", b"%d" % n, n, bytes(size), 0) for n, size in enumerate([300] * 9 + [5000])]
    with file.writing(tmp_path / "backup") as writer:
        writer.write(frames.Head(b"id", 0, ""))
        writer.write(frames.Cells("space", cells))
        writer.write(frames.End({}, []))
    with file.reading(tmp_path / "backup") as reader:
        found = [frame.items for frame in reader.frames() if isinstance(frame, frames.Cells)]
    assert [cell for items in found for cell in items] == cells
    assert max(map(len, found)) <= 3


def test_a_server_is_refused_with_the_reason(tmp_path):
    with rillfold.open("http://127.0.0.1:1") as db:
        for call in (db.backup, db.restore):
            with pytest.raises(rillfold.Unsupported, match="they can keep running"):
                call(tmp_path / "backup")


@pytest.mark.slow
def test_the_commands(db, tmp_path):
    moving.begin(db)
    moving.live_on(db, 0)
    path = tmp_path / "backup"
    written = json.loads(run("backup", path, "--store", tmp_path / "store", "--json").stdout)
    assert written["streams"] == ["orders", "plays", "visits"]
    assert written["size_bytes"] == path.stat().st_size
    restored = run("restore", path, "--store", tmp_path / "new", "--json")
    assert json.loads(restored.stdout) == written
    with rillfold.open(tmp_path / "new") as new:
        assert moving.answers(new) == moving.answers(db)
    assert (
        "Streams: orders, plays, visits."
        in run("restore", path, "--store", tmp_path / "new").stdout
    )
    refused = run("restore", path, "--store", tmp_path / "store", check=False)
    assert refused.returncode == 1 and "has a stream 'orders' of its own" in refused.stderr
