import pytest

import rillfold


@pytest.fixture
async def source():
    async with rillfold.open_async(":memory:", background=False) as db:
        yield db


@pytest.fixture
async def target():
    async with rillfold.open_async(":memory:", background=False, retry_s=0) as db:
        yield db


@pytest.fixture
def path(tmp_path):
    return tmp_path / "backup"
