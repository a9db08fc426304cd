import pytest

from rillfold.logs.sqlite import open_sqlite_log


@pytest.fixture(params=["sqlite"])
async def log(request, tmp_path):
    """Each log in turn. Tests keep to their own topics, so a server can be shared."""
    opened = await open_sqlite_log(tmp_path)
    yield opened
    await opened.close()
