"""`roshi-server`, `roshi-walker` and `serve --roshi-listen`, as processes."""

import subprocess

import pytest
from click.testing import CliRunner

from rillfold.cli import main
from rillfold.cli.go_flags import duration
from rillfold.cli.roshi import SERVER_FLAGS, WALKER_FLAGS
from rillfold.drill.processes import Process, free_port, listening
from tests.support.farm import contents, eventually, identical, write_to
from tests.support.roshi import RILLFOLD, Client, entries, start_server


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("50ms", 0.05), ("1m30s", 90), ("1.5h", 5400), ("250µs", 25e-5)]
)
def test_durations_are_gos(text, seconds):
    assert duration(text) == pytest.approx(seconds)


def test_both_programs_listen_on_loopback_unless_told_otherwise():
    defaults = [f.default for f in (*SERVER_FLAGS, *WALKER_FLAGS) if f.name == "http.address"]
    assert defaults == ["127.0.0.1:6302", "127.0.0.1:6060"]


@pytest.mark.parametrize(
    ("words", "status", "says"),
    [
        ("roshi-server -h", 0, "-farm.read.strategy"),
        ("roshi-walker --help", 0, "-once"),
        ("roshi-server -max.sise 3", 2, "Did you mean 'max.size'"),
        ("roshi-server -once", 2, "not defined"),
        ("roshi-server -max.size", 2, "needs an argument"),
        ("roshi-server -redis.read.timeout 3", 2, "invalid value '3'"),
        ("roshi-walker -once false", 2, "takes an ="),
        ("roshi-server", 1, "-redis.instances"),
        ("roshi-server -redis.instances 127.0.0.1:1;", 1, "has no instances"),
        ("roshi-server --redis.instances=127.0.0.1:1 -farm.write.quorum 2", 1, "write quorum"),
        ("roshi-server -redis.instances 127.0.0.1:1 -redis.hash=md5", 1, "no hash 'md5'"),
        ("roshi-walker -max.keys.per.second 10", 1, "at least -batch.size"),
    ],
)
def test_flags_are_explained_and_exit_as_roshis_do(words, status, says, monkeypatch):
    monkeypatch.delenv("RILLFOLD_STORE", raising=False)
    monkeypatch.setattr("logging.basicConfig", lambda **options: None)
    result = CliRunner().invoke(main, words.split())
    assert (result.exit_code, says in result.output) == (status, True), result.output


@pytest.mark.slow
async def test_the_server_takes_every_flag_and_stops_gracefully(start_farm, session, tmp_path):
    farm = start_farm((2, 2))
    flags = f"""
        -redis.instances {farm.instances()} --redis.hash=FNVa -max.size 2 -redis.mcpi 1
        -redis.connect.timeout 0 -redis.read.timeout=1m -redis.write.timeout 30s -select.gap 1ms
        -farm.write.quorum 100% -farm.read.strategy sendvarreadfirstlinger
        -farm.read.threshold.rate -1 -farm.read.threshold.latency 10ms
        -farm.repair.strategy allrepairs -farm.repair.max.keys.per.second -1
        -statsd.address 127.0.0.1:{free_port()} -statsd.sample.rate 1 -statsd.bucket.prefix app.
        -prometheus.namespace app -prometheus.max.summary.age 1m
    """
    server, url = start_server([*RILLFOLD, "roshi-server"], tmp_path, *flags.split())
    with server:
        roshi = Client(session, url)
        await roshi.insert("a@1 b@2 c@3", "ab")
        assert await roshi.select("", "ab") == "c@3 b@2"
        assert len(await roshi.records("", ["ab", "foo"])) == 2
        assert list(contents(farm.replicas[1][:1])) == [b"ab+"]  # murmur3 would take the other
        assert (await roshi.metrics())["app_select_send_all_permit_granted_count"] == 2
        assert server.stop() == 0
    assert "Traceback" not in server.log.read_text()


@pytest.mark.slow
async def test_the_walker_walks_once_or_for_ever(start_farm, session, tmp_path, monkeypatch):
    farm = start_farm()
    await write_to(farm, [0, 1, 2], sets=entries("a@1"))
    await write_to(farm, [0], sets=entries("a@5", deleted=True))
    monkeypatch.setenv("RILLFOLD_STORE", farm.url())
    once = [*RILLFOLD, "roshi-walker", "-once", "-http.address=127.0.0.1:0"]
    done = subprocess.run(once, capture_output=True, text=True)
    assert done.returncode == 0 and "1 keys, 1 differed, 2 entries repaired" in done.stdout
    assert identical(farm)

    walker, url = start_server([*RILLFOLD, "roshi-walker"], tmp_path)
    with walker:
        await write_to(farm, [1], sets=entries("b@1"))
        await eventually(lambda: identical(farm))
        assert (await Client(session, url).metrics())["roshiwalker_repair_write_success_count"]
        assert (await Client(session, url).send("POST", "/", "[]"))[0] == 404
        assert walker.stop() == 0

    farm.replicas[2][0].kill()
    done = subprocess.run(once, capture_output=True, text=True)
    assert done.returncode == 1 and farm.replicas[2][0].address in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["1", "2"])
async def test_serve_speaks_the_protocol_on_sqlite_behind_its_key(session, tmp_path, workers):
    port = free_port()
    command = [*RILLFOLD, "serve", "--store", tmp_path / "data", "--listen", "127.0.0.1:0"]
    command += ["--roshi-listen", f"127.0.0.1:{port}", "--api-key", "key", "--workers", workers]
    with Process(command, tmp_path / "log") as server:
        server.wait_until(lambda: listening(port))
        roshi = Client(session, f"http://127.0.0.1:{port}")
        assert (await roshi.send("GET", "/", "[]"))[0] == 401
        session.headers["Authorization"] = "Bearer key"
        await roshi.insert("a@1 b@2")
        assert await roshi.select() == "b@2 a@1"
        assert server.stop() == 0


def test_serve_will_not_open_the_protocol_to_other_machines_without_a_key(monkeypatch):
    monkeypatch.setattr("rillfold.server.running.listen", lambda address: pytest.fail(address))
    result = CliRunner().invoke(main, ["serve", "--store", ":memory:", "--roshi-listen", ":0"])
    assert result.exit_code == 1 and "needs a key" in result.output
