import os
import time
import traceback
from contextlib import contextmanager
from random import Random

import pytest

from rillfold.errors import RillfoldError

SCALE = int(os.environ.get("RILLFOLD_TEST_FUZZ", "1"))
SLOW_S = 10
"""Of processor time, which a busy machine does not stretch."""


class Fuzz:
    """Counts inputs, and keeps one for each line that failed other than on purpose."""

    def __init__(self, seed):
        self.random, self.tried, self.refused, self.faults = Random(seed), 0, 0, {}

    def draws(self, count, sound):
        for _ in range(count * SCALE):
            yield self.random.choice(sound)

    @contextmanager
    def trying(self, given, refusal=RillfoldError):
        self.tried += 1
        began = time.process_time()
        try:
            yield
        except refusal:
            self.refused += 1
        except (Exception, BaseExceptionGroup) as error:
            frames = traceback.extract_tb(error.__traceback__)
            *_, frame = [frames[-1], *(f for f in frames if "rillfold" in f.filename)]
            place = f"{frame.filename}:{frame.lineno} {type(error).__name__}"
            self.faults.setdefault(place, f"{error!s:.200} for {given!r:.600}")
        if time.process_time() - began > SLOW_S:
            self.faults[f"slow input {self.tried}"] = f"{given!r:.600}"

    def check(self):
        print(f"{self.tried:,} inputs, {self.refused:,} refused, {len(self.faults)} faults")
        if self.faults:
            pytest.fail("\n".join(map(": ".join, self.faults.items())), pytrace=False)
        assert self.refused < self.tried, "Nothing got past the first check."


@pytest.fixture
def fuzz(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Fuzz(f"{request.node.name} {SCALE}")
