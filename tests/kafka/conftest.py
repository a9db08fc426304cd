import uuid

import pytest

from tests.support.kafka import Operator


@pytest.fixture
def operator(kafka):
    return Operator(kafka)


@pytest.fixture
def prefix():
    return f"t{uuid.uuid4().hex[:8]}"


@pytest.fixture
def url(kafka, prefix):
    """The shared broker, with a prefix by which a test can find its own topics and group."""
    return f"{kafka.url()}?prefix={prefix}&timeout=20"
