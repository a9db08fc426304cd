import os
import uuid

import pytest

import rillfold


def opensearch_url():
    if not (url := os.environ.get("RILLFOLD_TEST_OPENSEARCH")):
        pytest.skip("set RILLFOLD_TEST_OPENSEARCH to the URL of an OpenSearch to test on")
    return url


OPENSEARCH = pytest.param("opensearch", marks=pytest.mark.slow)


@pytest.fixture(
    scope="module",
    params=["sqlite", "http", pytest.param("cassandra", marks=pytest.mark.slow), OPENSEARCH],
)
def records(request, tmp_path_factory):
    """`db.records` on each engine and index, and through a server."""
    place, fixture = tmp_path_factory.mktemp("search"), request.getfixturevalue
    options = {"background": False}
    if request.param == "http":
        place = fixture("server").url
    elif request.param == "cassandra":
        options |= {"log": fixture("kafka").url(), "search": place}
        place = fixture("cassandra").url()
    elif request.param == "opensearch":
        options["search"] = opensearch_url()
    with rillfold.open(place, **options) as db:
        yield db.records


@pytest.fixture(params=["sqlite", OPENSEARCH])
def index_place(request, tmp_path):
    return opensearch_url() if request.param == "opensearch" else str(tmp_path / "index")


@pytest.fixture
def name():
    return f"c{uuid.uuid4().hex[:8]}"
