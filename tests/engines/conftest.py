import random
import string

import pytest

from rillfold.engines.cassandra import open_cassandra
from rillfold.engines.farm import open_farm
from rillfold.engines.sqlite import open_sqlite


@pytest.fixture(params=["sqlite", "farm", pytest.param("cassandra", marks=pytest.mark.slow)])
async def engine(request, tmp_path):
    """Each engine in turn. Tests keep to their own `space`, so a server can be shared."""
    if request.param == "cassandra":
        opened = await open_cassandra(request.getfixturevalue("cassandra").url())
    elif request.param == "farm":
        opened = await open_farm(request.getfixturevalue("shared_farm").url())
    else:
        opened = await open_sqlite(tmp_path)
    yield opened
    await opened.close()


@pytest.fixture
def space():
    return "".join(random.SystemRandom().choices(string.ascii_lowercase, k=12))
