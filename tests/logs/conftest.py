import pytest

from rillfold.logs.kafka import open_kafka_log
from rillfold.logs.sqlite import open_sqlite_log


@pytest.fixture(params=["sqlite", pytest.param("kafka", marks=pytest.mark.slow)])
async def log(request, tmp_path):
    """Each log in turn. Tests keep to their own topics, so a server can be shared."""
    if request.param == "kafka":
        opened = open_kafka_log(request.getfixturevalue("kafka").url(), "conformance")
    else:
        opened = await open_sqlite_log(tmp_path)
    yield opened
    await opened.close()
