import pytest

from tests.support.cassandra import fresh_name, opened


@pytest.fixture
async def engine(cassandra):
    async with opened(cassandra.url()) as engine:
        yield engine


@pytest.fixture
def space():
    return fresh_name()
