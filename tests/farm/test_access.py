"""Passwords and TLS, against real servers."""

import subprocess

import pytest

from rillfold.drill.redis import RedisServer
from rillfold.engines.contract import Window
from rillfold.engines.farm import open_farm
from rillfold.errors import Invalid, Unavailable
from tests.support.farm import client


async def round_trip(engine):
    await engine.sets.write("s", [(b"k", b"m", 1.0, False)])
    assert (await engine.sets.merge("s", [b"k"], Window(1))).found == [(1.0, b"m", b"k")]
    assert not (await engine.walk()).skipped


async def test_passwords_users_and_databases(start_farm, connect, caplog):
    user = ["--user", "ann", "on", ">other", "~*", "+@all", "-@dangerous", "+info"]
    farm = start_farm((1, 1), "--requirepass", "s3cr@t;", *user)
    await round_trip(await connect(f"redis://:s3cr%40t;@{farm.instances()}"))
    await round_trip(await connect(f"redis://ann:other@{farm.instances()}/3"))
    with client(farm.replicas[0][0], password="s3cr@t;", db=3) as redis:
        assert redis.exists("rillfold:s:kL")

    with pytest.raises(Invalid, match="needs a password"):
        await open_farm(farm.url())
    with pytest.raises(Invalid, match="refused the user name or password") as caught:
        await open_farm(f"redis://:hunter2@{farm.instances()}")
    assert "hunter2" not in str(caught.value) + caplog.text


async def test_a_server_with_no_room_is_not_blamed_on_the_password(start_farm):
    farm = start_farm([1], "--requirepass", "pw", "--maxclients", "1", proxied=True)
    farm.proxies[0][0].delay(0.05)  # Its complaint then arrives as the answer to AUTH.
    with client(farm.replicas[0][0], password="pw") as redis:
        redis.ping()
        with pytest.raises(Unavailable):
            await open_farm(f"redis://:pw@{farm.instances()}")


async def test_tls_checks_the_server_and_can_identify_the_client(start_farm, connect, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -nodes -days 2 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    subprocess.run([*request.split(), *curve, "-out", cert, "-keyout", key], check=True)
    files = ["--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert]
    with RedisServer(tmp_path / "tls", *files, "--requirepass", "pw", tls=True) as server:
        url, mutual = f"rediss://:pw@{server.address}", f"ca={cert}&cert={cert}&key={key}"
        engine = await open_farm(f"{url}?{mutual}")
        await round_trip(engine)
        await engine.close()

        with pytest.raises(Invalid, match="certificate is not trusted"):
            await open_farm(url)
        with pytest.raises(Invalid, match="mismatch"):
            await open_farm(f"rediss://:pw@localhost:{server.port}?{mutual}")
        for refused in (f"{url}?ca={cert}", f"redis://{server.address}"):
            with pytest.raises(Unavailable, match=server.address):
                await open_farm(refused)
