"""Apache DataSketches as a judge of exported sketches, through its Java library."""

import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from rillfold.drill.jvm import classpath, java


class Verdict(NamedTuple):
    estimate: float
    """Of the image that the library was given."""
    union: float
    """Of that image and the values together."""
    image: bytes
    """The library's own sketch of the values."""


@pytest.fixture(scope="session")
def datasketches(request):
    """Takes an exported image and some values, and gives a `Verdict`."""
    request.getfixturevalue("java")
    jars = classpath("org.apache.datasketches:datasketches-java:9.1.0")
    command = [*java(jars), "-Dstdin.encoding=UTF-8", Path(__file__).with_name("Sketches.java")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as library:

        def judge(image, values):
            print(image.hex(), *values, file=library.stdin, flush=True)
            estimate, union, theirs = library.stdout.readline().split()
            return Verdict(float(estimate), float(union), bytes.fromhex(theirs))

        yield judge
