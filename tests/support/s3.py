"""One S3-compatible server, SeaweedFS, for the whole test run. It starts on first use."""

import json
import os
import shutil
from pathlib import Path

import pytest

from rillfold.drill.processes import LOOPBACK, Process, free_port, listening

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rillfold", "seaweedfs")
KEYS = {"LOOPBACK_ACCESS_KEY_ID": "tester", "LOOPBACK_SECRET_ACCESS_KEY": "not-a-real-secret"}
BUCKET = "rillfold"


def find_weed():
    return shutil.which("weed") or shutil.which("weed", path=CACHE / "bin")


class S3(Process):
    """Its URLs work where the environment has `KEYS`."""

    def __init__(self, folder):
        key, secret = KEYS.values()
        identity = {"name": key, "actions": ["Admin", "Read", "Write", "List"]}
        identity["credentials"] = [{"accessKey": key, "secretKey": secret}]
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = {
            f"{part}.port{kind}": free_port()
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
        self.port = ports["s3.port"]
        self.endpoint = f"http://{LOOPBACK}:{self.port}"
        options = ports | {
            "dir": folder,
            "ip": LOOPBACK,
            "ip.bind": LOOPBACK,
            "s3.ip.bind": LOOPBACK,
            "s3.config": folder / "s3.json",
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            "master.raftHashicorp": "true",
            "master.electionTimeout": "600ms",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 64,
            "volume.minFreeSpace": 0,
        }
        command = [find_weed(), "server", "-s3", *(f"-{k}={v}" for k, v in options.items())]
        super().__init__(command, folder / "weed.log", cwd=folder)

    def start(self):
        super().start()
        return self.wait_until(self._takes_writes)

    def url(self, prefix=None):
        """A place of its own, unless given the prefix of another."""
        prefix = prefix or os.urandom(6).hex()
        return f"s3://{BUCKET}/{prefix}?endpoint={self.endpoint}&credentials=LOOPBACK"

    def _takes_writes(self):
        """SeaweedFS makes a bucket when an administrator first writes to it. Version 4.18 then
        holds up further writes until it has run for 15 s, which a site would take for a hang."""
        from obstore.exceptions import BaseError
        from obstore.store import S3Store

        if not listening(self.port):
            return False
        key, secret = KEYS.values()
        store = S3Store(
            BUCKET,
            endpoint=self.endpoint,
            access_key_id=key,
            secret_access_key=secret,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )
        try:
            return all(store.put("ready", b"ready") for _ in range(2))
        except BaseError, OSError:
            return False


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """Skips where SeaweedFS is missing, except under CI, where that is a failure."""
    if not find_weed():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("not installed: SeaweedFS (weed)")
    with pytest.MonkeyPatch.context() as patch, S3(tmp_path_factory.mktemp("s3")) as server:
        for name, value in KEYS.items():
            patch.setenv(name, value)
        yield server
