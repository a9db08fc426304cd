"""A disk that fills up under a server, and a store's files with damage in them."""

import resource
import shutil
import sys
from itertools import count

import pytest

import rillfold
from tests.hardness.conftest import SCALE
from tests.support.server import Server, run

pytestmark = pytest.mark.slow

COUNTED = {"metrics": {"n": {"aggregate": "sum", "field": "n"}}}


def fill(db, numbers, padding=""):
    """Yields each kind of write once it is acknowledged. Repeating one changes nothing."""
    for n in numbers:
        db.feeds.add("feed", f"{n}", {"text": padding}, time=n + 1)
        yield "item", n
        db.streams.send("s", [{"n": 1, "text": padding}], idempotency_key=f"{n}")
        yield "event", n
        db.records.patch("c", "r", {f"{n}": n})
        yield "field", n


def answers(db):
    return (
        [(item.id, item.data) for item in db.feeds.read("feed", 1000).items],
        [row.value for row in db.stats.query("s", "n").rows],
        db.records.get("c", "r").fields,
    )


def define(db):
    db.streams.define("s", COUNTED)
    db.records.define("c")
    db.records.create("c", {}, id="r")


@pytest.mark.skipif(sys.platform != "linux", reason="uses prlimit")
@pytest.mark.parametrize("killed", [False, True])
def test_a_full_disk_loses_nothing_acknowledged(tmp_path, fuzz, killed):
    padding, acknowledged = fuzz.random.randbytes(20_000).hex(), []
    with Server(tmp_path) as server, rillfold.open(server.url, retry_s=0) as db:
        define(db)
        unlimited = resource.RLIM_INFINITY
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (2**21, unlimited))
        with pytest.raises(rillfold.Unavailable, match="disk"):
            acknowledged.extend(fill(db, count(), padding))
        last = acknowledged[-1][1]
        assert last > 5 and db.feeds.get("feed", f"{last}").data == {"text": padding}
        if killed:
            server.kill()
            server.start()
        else:
            resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        with rillfold.open(server.url) as patient:
            list(fill(patient, [last, last + 1], padding))
            items, [events], fields = answers(patient)
    assert len(items) == events == len(fields) == last + 2
    assert "Traceback" not in server.log.read_text()


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    with rillfold.open(folder := tmp_path_factory.mktemp("sound"), background=False) as db:
        define(db)
        list(fill(db, range(40), "text " * 100))
        return folder, answers(db)


def test_a_damaged_store_gives_its_answers_or_says_that_it_is_damaged(tmp_path, fuzz, sound):
    """Pages are zeroed, overwritten or cut off, as failing disks and broken copies leave them."""
    folder, expected = sound
    for number in range(30 * SCALE):
        copy = shutil.copytree(folder, tmp_path / f"{number}")
        path = fuzz.random.choice(sorted(copy.glob("*.db")))
        content = path.read_bytes()
        page = int.from_bytes(content[16:18])
        at = fuzz.random.randrange(1, len(content) // page) * page
        rest = content[at + page :]
        harm = fuzz.random.choice([bytes(page) + rest, fuzz.random.randbytes(page) + rest, b""])
        path.write_bytes(content[:at] + harm)
        with (
            fuzz.trying((path.name, at, harm[:8]), rillfold.Unreadable),
            rillfold.open(copy, background=False, retry_s=0) as db,
        ):
            assert answers(db) == expected
    fuzz.check()


def test_a_command_names_the_damaged_file_and_leaves_it_alone(tmp_path, sound):
    path = shutil.copytree(sound[0], tmp_path / "copy") / "store.db"
    path.write_bytes(damaged := path.read_bytes()[:10_000])
    done = run("feed", "feed", "--store", path.parent, check=False)
    assert done.returncode and "store.db" in done.stderr and "damaged" in done.stderr
    assert path.read_bytes() == damaged
