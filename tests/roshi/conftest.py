import socket
from contextlib import AsyncExitStack

import aiohttp
import pytest

from rillfold.engines.sqlite import open_sqlite
from rillfold.server.roshi import serving_roshi
from tests.support.roshi import Client


@pytest.fixture
async def session():
    async with aiohttp.ClientSession() as opened:
        yield opened


@pytest.fixture
async def serve(connect, session, tmp_path):
    """Serves the protocol in this process, on a farm with these options, or else on SQLite."""
    async with AsyncExitStack() as stack:

        async def serve(farm=None, serving=None, **options):
            if farm:
                engine = await connect(farm.url(), **options)
            else:
                engine = await open_sqlite(tmp_path)
                stack.push_async_callback(engine.close)
            listening = socket.create_server(("127.0.0.1", 0))
            url = f"http://127.0.0.1:{listening.getsockname()[1]}"
            await stack.enter_async_context(serving_roshi(engine, listening, **serving or {}))
            return Client(session, url, engine)

        yield serve
