"""Flags and switches spread between processes, and hold while they cannot."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

import rillfold
from rillfold.drill.proxy import FaultProxy
from rillfold.flags import mirror
from rillfold.flags.mirror import Mirror, Snapshot
from tests.support.farm import eventually
from tests.support.server import Server

FORKING = """
import os, sys, time, rillfold

db = rillfold.open(sys.argv[1], retry_s=0)
print(db.flags.enabled("forked", "ann"), flush=True)
input()
if os.fork() == 0:
    print(db.flags.enabled("forked", "ann"), flush=True)
    while db.flags.enabled("forked", "ann"):
        time.sleep(0.02)
    print("off", flush=True)
    os._exit(0)
os.wait()
"""


def served(server, key):
    return server.request("POST", f"/ofrep/v1/evaluate/flags/{key}", {}).json.get("value")


@pytest.mark.slow
async def test_changes_reach_three_servers_and_hold_while_the_store_is_down(start_farm, tmp_path):
    farm = start_farm(proxied=True)
    with ExitStack() as stack:
        servers = [stack.enter_context(Server(tmp_path, store=farm.url())) for _ in range(3)]
        embedded, client, late = (
            stack.enter_context(rillfold.open(store))
            for store in (farm.url(), servers[2].url, servers[1].url)
        )

        def everywhere():
            local = [db.flags.enabled("f") for db in (embedded, client)]
            return {*local, *(served(server, "f") for server in servers)}

        servers[0].request("PUT", "/v1/flags/f", {"partitions": 256})
        servers[1].request("PUT", "/v1/features/values", {"switch": "off"})
        await eventually(lambda: everywhere() == {True})
        for server in servers:
            await eventually(lambda s=server: s.request("GET", "/v1/values?key=k").status == 503)

        for [proxy] in farm.proxies:
            proxy.refuse()
        await eventually(lambda: servers[1].request("GET", "/v1/flags?version=0-0").status == 503)
        assert everywhere() == {True}
        assert late.flags.enabled("f")
        reply = servers[0].request("GET", "/v1/values?key=k")
        assert reply.json["error"]["code"] == "switched_off"

        for [proxy] in farm.proxies:
            proxy.heal()
        embedded.flags.off("f")
        await eventually(lambda: everywhere() == {False})


@pytest.mark.slow
async def test_an_outage_does_not_pass_for_off_unless_there_is_a_default(server):
    server.request("PUT", "/v1/flags/unreached", {"partitions": 256})
    with FaultProxy(server.port) as proxy:
        proxy.refuse()
        with rillfold.open(f"http://{proxy.address}", retry_s=0) as db:
            assert db.flags.enabled("unreached", default=False) is False
            assert db.flags.enabled("unreached", default=True) is True
            with pytest.raises(rillfold.Unavailable):
                db.flags.enabled("unreached")
            proxy.heal()
            await eventually(lambda: db.flags.enabled("unreached", default=False))
        with pytest.raises(rillfold.Invalid, match="closed"):
            db.flags.enabled("unreached")


@pytest.mark.slow
@pytest.mark.parametrize("through", ["http", "redis"])
def test_a_child_forked_in_an_outage_has_its_parents_flags_and_then_its_own(
    through, server, start_farm
):
    port = server.port if through == "http" else start_farm((1,)).replicas[0][0].port
    with rillfold.open(f"{through}://127.0.0.1:{port}") as db, FaultProxy(port) as proxy:
        db.flags.set("forked", users=["ann"])
        command = [sys.executable, "-c", FORKING, f"{through}://{proxy.address}"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, start_new_session=True, **pipes) as program:
            try:
                assert program.stdout.readline() == "True\n"
                proxy.refuse()
                print(file=program.stdin, flush=True)
                assert program.stdout.readline() == "True\n"
                db.flags.set("forked")
                proxy.heal()
                assert program.stdout.readline() == "off\n"
            finally:
                os.killpg(program.pid, 9)


async def test_a_copy_never_steps_back_unless_the_store_stays_there(monkeypatch):
    newer, older = Snapshot("20-a", {}), Snapshot("1f-b", {})
    replies = [older, older, newer]

    async def fetch(held):
        return replies.pop()

    copy = Mirror(fetch)
    monkeypatch.setattr(mirror, "STALE_S", 3600)
    assert [await copy.refresh(), await copy.refresh()] == [newer, newer]
    monkeypatch.setattr(mirror, "STALE_S", 0)
    assert await copy.refresh() is older
