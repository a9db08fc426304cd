"""Requests made up from the OpenAPI document. No reply may be a 5xx, or other than documented."""

import os
import subprocess
import sys

import pytest

from tests.hardness import examples
from tests.support.server import Server

EXAMPLES = os.environ.get("RILLFOLD_TEST_SCHEMATHESIS", "1")
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"
CHECKS += ",response_schema_conformance"
# Made-up names would find nothing, and every request would end at a 404.
NAMES = """
[parameters]
"path.stream" = "s"
"path.metric" = "m"
"path.name" = "c"
"""
# These never end, or would stop the others from running.
LEFT_OUT = ["watch_feed", "switch_feature", "drop_stream", "leave_cluster", "down_member"]


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_made_up_requests_get_documented_replies(tmp_path):
    (tmp_path / "schemathesis.toml").write_text(NAMES)
    with Server(tmp_path, "--sites", examples.sites(tmp_path)) as server:
        examples.fill(server)
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += ["--checks", CHECKS, "--phases", "fuzzing", "--max-examples", EXAMPLES]
        command += ["--seed", "1", "--no-shrink", "--generation-database", "none"]
        command += ["--request-timeout", "60", "--suppress-health-check", "all"]
        command += [f"--exclude-operation-id={name}" for name in LEFT_OUT]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(done.stdout, done.stderr, server.log.read_text())
    assert done.returncode == 0
    assert "Traceback" not in server.log.read_text()
