import doctest
from itertools import permutations
from random import Random

import pytest

from rillfold.algebra import lww
from rillfold.algebra.laws import check_merge
from rillfold.algebra.lww import LWWSet, cell_rank


def writes(random, count):
    return [
        (random.choice("abcd"), (random.randint(-1, 3), random.random() < 0.4))
        for _ in range(count)
    ]


def test_sets_merge_lawfully():
    check_merge(
        lambda random: LWWSet(writes(random, random.randint(0, 5))), LWWSet.merge, empty=LWWSet()
    )


@pytest.mark.parametrize("seed", range(20))
def test_a_member_is_in_when_an_add_outscores_every_remove(seed):
    random = Random(seed)
    history = writes(random, 10)
    tracks = LWWSet()
    for member, (score, deleted) in random.sample(history * 2, 20):
        tracks = (tracks.remove if deleted else tracks.add)(member, score)

    def best(member, deleted):
        return max((s for m, (s, d) in history if (m, d) == (member, deleted)), default=-9)

    live = {member for member in "abcd" if best(member, False) > best(member, True)}
    assert {member for member in "abcde" if member in tracks} == set(tracks) == live
    assert len(tracks) == len(live)
    assert [best(m, False) for m in tracks] == sorted((best(m, False) for m in live), reverse=True)


def test_a_remove_wins_a_tie_in_either_order():
    assert "a" not in LWWSet().add("a", 1).remove("a", 1)
    assert "a" not in LWWSet().remove("a", 1).add("a", 1)


def test_a_nan_score_is_refused():
    with pytest.raises(ValueError, match="NaN"):
        LWWSet().add("a", float("nan"))


def test_the_example_runs():
    failed, attempted = doctest.testmod(lww)
    assert attempted
    assert not failed


def test_cells_rank_by_stamp_then_expiry_then_delete_then_bytes():
    ascending = [
        (1, b""),
        (1, b"\x7f"),
        (1, b"\x80"),
        (1, None),
        (1, b"", 50),
        (1, b"", 60),
        (2, b""),
    ]
    for writes in permutations(ascending, 2):
        winner = max(writes, key=lambda write: cell_rank(*write))
        assert winner == max(writes, key=ascending.index)
