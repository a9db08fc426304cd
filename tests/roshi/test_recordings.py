"""Conversations recorded from Roshi itself."""

import asyncio
import sys

import pytest

from tests.support.shared import shared


@pytest.mark.parametrize(
    ("shards", "max_size", "scenarios"),
    [((1, 1, 1), None, 62), ((2, 3, 4), None, 62), ((1, 1, 1), 3, 5), (None, None, 62)],
    ids=["farm", "sharded farm", "capped farm", "sqlite"],
)
async def test_every_recording_replays_with_no_pause(
    serve, start_farm, shards, max_size, scenarios
):
    replay, recordings = shared("tools/roshi_replay.py"), shared("data/roshi-recordings.jsonl")
    roshi = await (serve(start_farm(shards), max_size=max_size or 10_000) if shards else serve())
    words = [replay, roshi.url, recordings, "--pause", "0"]
    words += ["--max-size", str(max_size)] if max_size else []
    child = await asyncio.create_subprocess_exec(sys.executable, *words, stdout=-1)
    output, _ = await child.communicate()
    assert output.decode().strip() == f"{scenarios} of {scenarios} scenarios match"
