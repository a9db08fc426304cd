import random
import string

import pytest

from rillfold.engines.sqlite import open_sqlite


@pytest.fixture(params=["sqlite"])
async def engine(request, tmp_path):
    """Each engine in turn. Tests keep to their own `space`, so a server can be shared."""
    opened = await open_sqlite(tmp_path)
    yield opened
    await opened.close()


@pytest.fixture
def space():
    return "".join(random.SystemRandom().choices(string.ascii_lowercase, k=12))
