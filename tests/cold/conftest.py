import pytest

import rillfold
from tests.support.sites import Disks


@pytest.fixture
def disks(tmp_path):
    return Disks(tmp_path)


@pytest.fixture
async def adb(disks):
    options = {"sites": disks.sites, "background": False, "retry_s": 0}
    async with rillfold.open_async(":memory:", **options) as opened:
        yield opened


@pytest.fixture
def cold(adb):
    return adb.cold


@pytest.fixture
async def service(adb):
    return adb.backend.store.cold
