"""`serve`'s cluster options, `/v1/cluster` and `rillfold cluster`."""

import json
import socket
from contextlib import ExitStack, suppress

import pytest

import rillfold
from rillfold.drill.processes import free_port
from tests.support.server import Server, run


def statuses(server):
    """None until all agree, since the next request may go to another member."""
    view = server.request("GET", "/v1/cluster").json
    return [member["status"] for member in view["members"]] if view["converged"] else None


def two_ports():
    while True:
        port = free_port()
        with suppress(OSError), socket.create_server(("127.0.0.1", port + 1)):
            return port


def test_a_lone_server_is_a_cluster_of_one(server):
    view = server.request("GET", "/v1/cluster").json
    assert [(m["address"], m["status"], m["reachable"], m["zone"]) for m in view["members"]] == [
        ("local", "up", True, None)
    ]
    assert view["leader"] == view["singletons"]["retention"] == "local"
    assert "retention" in view["running"]
    assert server.request("POST", "/v1/cluster/members/local/leave").status == 400
    assert b'rillfold_cluster_members{reachable="true"} 1' in server.request("GET", "/metrics").body


def test_an_embedded_store_is_a_cluster_of_one(db):
    assert db.cluster.view().members == [db.cluster.route("key")]


@pytest.mark.slow
def test_the_command_shows_members_downs_one_and_makes_one_leave(tmp_path):
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(3)]
    options = ["--join", addresses[0], "--cluster-secret", "hush", "--downing", "manual"]
    with ExitStack() as stack:
        first, second, third = (
            stack.enter_context(Server(tmp_path, "--gossip", address, "--zone", zone, *options))
            for address, zone in zip(addresses, "abc", strict=True)
        )
        first.wait_until(lambda: statuses(first) == ["up"] * 3)
        shown = json.loads(run("cluster", "--store", first.url, "--json").stdout)
        assert {m["address"]: (m["zone"], m["info"]["url"]) for m in shown["members"]} == {
            addresses[0]: ("a", first.url),
            addresses[1]: ("b", second.url),
            addresses[2]: ("c", third.url),
        }

        third.kill()
        with rillfold.open(first.url) as db:
            first.wait_until(lambda: not all(m.reachable for m in db.cluster.view().members))
            with pytest.raises(rillfold.NotFound, match="No member"):
                db.cluster.down("127.0.0.1:1")
        table = run("cluster", "--store", first.url).stdout
        assert "up, unreachable" in table
        assert "leader" in table
        assert "retention" in table

        run("cluster", "down", addresses[2], "--store", first.url)
        run("cluster", "leave", addresses[0], "--store", second.url)
        assert first.wait() == 0
        second.wait_until(lambda: statuses(second) == ["up"])
        assert second.request("GET", "/v1/cluster").json["running"]
        assert "hush" not in first.log.read_text()
        assert "another store" not in first.log.read_text()

        stranger = Server(
            tmp_path,
            "--gossip",
            "127.0.0.1:0",
            *options[2:],
            "--join",
            addresses[1],
            store=":memory:",
        )
        with stranger:
            second.wait_until(lambda: "uses another store" in second.log.read_text())


@pytest.mark.slow
def test_workers_form_a_cluster_of_their_own(tmp_path):
    with Server(tmp_path, "--workers", "2") as server:
        server.wait_until(lambda: statuses(server) == ["up"] * 2)
        assert server.stop() == 0


@pytest.mark.slow
def test_workers_take_consecutive_ports_and_leave_together(tmp_path):
    port = two_ports()
    with Server(tmp_path, "--workers", "2", "--gossip", f"127.0.0.1:{port}") as server:
        server.wait_until(lambda: statuses(server) == ["up"] * 2)
        with rillfold.open(server.url) as db:
            view = db.cluster.leave(f"127.0.0.1:{port + 1}")
        assert {m.address for m in view.members} == {f"127.0.0.1:{port + n}" for n in (0, 1)}
        assert server.wait() == 0


@pytest.mark.slow
def test_a_farms_walker_is_a_singleton(tmp_path, shared_farm):
    with Server(tmp_path, store=shared_farm.url()) as server:
        assert "walker" in server.request("GET", "/v1/cluster").json["running"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["serve", "--join", "127.0.0.1:1"], "--gossip"),
        (["serve", "--gossip", "nonsense"], "HOST:PORT"),
        (["serve", "--gossip", "127.0.0.1:0", "--workers", "2"], "needs a port"),
        (["cluster"], "running server"),
        (["cluster", "leave"], "needs a member's address"),
    ],
)
def test_mistakes_are_explained(tmp_path, arguments, complaint):
    listen = ["--listen", "127.0.0.1:0"] if arguments[0] == "serve" else []
    done = run(*arguments, *listen, "--store", tmp_path, check=False)
    assert done.returncode != 0
    assert complaint in done.stderr
