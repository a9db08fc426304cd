"""The checker finds each kind of fault that is planted in a history, and nothing else."""

import random
from collections import Counter
from itertools import count

import pytest

from rillfold.drill.history import DIGITS, Call, Verdict, amount, check, increments_in

A = ("key", "a")


def add(outcome="acknowledged"):
    return Call(1, 2, outcome, added=[A])


def remove(outcome="acknowledged"):
    return Call(4, 5, outcome, removed=[A])


def read(at, names="", **facts):
    return Call(at, at + 0.5, "acknowledged", saw={"key": Counter(names)}, **facts)


def last(names=""):
    return read(9, names, final=True)


@pytest.mark.parametrize(
    ("history", "lost", "twice", "wrong"),
    [
        pytest.param([add(), read(3, "a"), last("a")], 0, 0, 0, id="kept"),
        pytest.param([add(), last()], 1, 0, 0, id="lost"),
        pytest.param([add(), last("a"), last()], 1, 0, 0, id="lost in one zone"),
        pytest.param([add(), read(3, "a")], 1, 0, 0, id="never read back"),
        pytest.param([add(), remove(), last()], 0, 0, 0, id="removed"),
        pytest.param([add(), remove(), last("a")], 1, 0, 0, id="removal lost"),
        pytest.param([add(), last("aa"), last("aa")], 0, 1, 0, id="twice"),
        pytest.param([add(), read(3, "aa", lagging=True), last("a")], 0, 1, 0, id="briefly twice"),
        pytest.param([add(), read(3), last("a")], 0, 0, 1, id="stale"),
        pytest.param([add(), read(3, lagging=True), last("a")], 0, 0, 0, id="may lag"),
        pytest.param([add(), read(1.2), read(1.2, "a"), last("a")], 0, 0, 0, id="concurrent"),
        pytest.param([add(), read(0, "a"), last("a")], 0, 0, 1, id="seen before it began"),
        pytest.param([add("unknown"), last(), last("a")], 0, 0, 0, id="unknown"),
        pytest.param([add(), remove("unknown"), last(), last("a")], 0, 0, 0, id="maybe removed"),
        pytest.param([add("refused"), last("a")], 0, 0, 1, id="refused and there"),
        pytest.param([add(), remove("refused"), last()], 1, 0, 0, id="removal refused"),
        pytest.param([read(3, "z", lagging=True)], 0, 0, 1, id="never written"),
        pytest.param([read(3, flaw="out of order")], 0, 0, 1, id="flawed"),
    ],
)
def test_each_history_gets_its_verdict(history, lost, twice, wrong):
    verdict = check(history)
    assert (len(verdict.lost), len(verdict.duplicated), len(verdict.wrong)) == (lost, twice, wrong)


def sound_history(rng):
    """Overlapping calls on one set, each taking effect at an instant within it."""
    history, live, names = [], [], count()
    for instant in range(60):
        call = Call(instant - 3 * rng.random(), instant + 3 * rng.random(), "acknowledged")
        dice = rng.random()
        if dice < 0.3:
            call.saw = {"key": Counter(live)}
        elif dice < 0.5 and live:
            call.removed = [("key", live.pop(rng.randrange(len(live))))]
        else:
            live.append(str(next(names)))
            call.added = [("key", live[-1])]
        history.append(call)
    return history, live


def test_sound_histories_pass_and_any_one_change_to_their_end_is_found():
    for seed in range(50):
        history, live = sound_history(rng := random.Random(seed))
        assert check([*history, read(99, live, final=True)]) == Verdict()
        name = rng.choice(live)
        doubled = check([*history, read(99, [*live, name], final=True)])
        assert (list(doubled.duplicated), doubled.lost) == ([("key", name)], {})
        lacking = check([*history, read(99, set(live) - {name}, final=True)])
        assert (list(lacking.lost), lacking.duplicated) == ([("key", name)], {})


def test_a_total_tells_how_often_each_increment_was_applied():
    rng = random.Random(0)
    for _ in range(200):
        times = Counter({str(digit): rng.randrange(8) for digit in range(DIGITS)})
        total = sum(float(amount(int(digit))) * n for digit, n in times.items())
        assert increments_in(total) == +times


@pytest.mark.parametrize("total", [-1, 0.5, amount(DIGITS)])
def test_a_total_that_no_increments_make_is_a_wrong_read(total):
    assert check([Call(0, 1, "acknowledged", saw={"key": increments_in(total)})]).wrong
