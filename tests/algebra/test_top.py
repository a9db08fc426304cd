"""Heavy hitters, once there are more values than a summary can track."""

import gzip
from collections import Counter
from random import Random

import msgspec
import numpy as np
import pytest

from rillfold.algebra.aggregates import Top
from rillfold.algebra.laws import check_aggregate
from tests.support.aggregates import answer, fold
from tests.support.shared import shared


def test_laws_hold_within_bounds_when_values_do_not_fit():
    check_aggregate(Top(3, capacity=5))


@pytest.mark.parametrize("seed", range(30))
def test_bounds_hold_through_any_tree_of_folds_and_merges(seed):
    random = Random(seed)
    capacity = random.randint(1, 12)
    top = Top(100, capacity=capacity)
    truth, stored = Counter(), []
    for _ in range(random.randint(1, 10)):
        values = [str(int(random.paretovariate(0.4))) for _ in range(random.randint(1, 60))]
        weights = random.choices([0, 1, 3, 0.5, 2**20] if seed % 2 else [1], k=len(values))
        for value, weight in zip(values, weights, strict=True):
            truth[value] += weight
        column = np.array(weights) if seed % 2 else None
        stored.append(fold(top, values, batch=random.randint(1, 30), weights=column))

    states = [top.decode(data) for data in stored]
    while len(states) > 1:
        states.insert(random.randrange(len(states)), top.merge(states.pop(), states.pop()))
    [state] = states
    assert len(state.seen) <= capacity
    assert state.floor <= truth.total() / capacity
    assert all(truth[value] <= state.floor for value in truth.keys() - state.seen.keys())
    for ranking in (top.result(state).value, top.total(stored).value):
        assert ranking
        for item in ranking:
            assert item["low"] <= truth[item["value"]] <= item["high"] <= item["low"] + state.floor


def test_a_value_that_leads_only_overall_survives_merging():
    """As reported in github.com/twitter/algebird/issues/353."""
    top = Top(1, capacity=8)
    stored = [
        fold(top, [f"local{part}"] * 30 + ["steady"] * 20 + [f"{part}:{n}" for n in range(40)])
        for part in range(20)
    ]
    expected = [{"value": "steady", "low": 400, "high": 400}]
    assert top.total(stored).value == expected
    assert top.result(top.merge_all([top.decode(data) for data in stored])).value == expected


def test_flat_data_still_has_an_answer():
    ranking = answer(Top(3, capacity=10), [str(n) for n in range(500)], batch=50).value
    assert len(ranking) == 3
    assert all(item["low"] == 1 <= item["high"] for item in ranking)


def test_integer_weights_stay_exact():
    weights = np.array([2**70, 1, 2.0], dtype=object)
    assert answer(Top(), ["a", "a", "b"], weights=weights).value == [
        {"value": "a", "low": 2**70 + 1, "high": 2**70 + 1},
        {"value": "b", "low": 2, "high": 2},
    ]


def test_the_stored_form_of_a_trimmed_summary_does_not_change():
    assert fold(Top(capacity=2), [*"aaabbc", *"dddd"], batch=6) == b'[2,["a","d"],[3,4],[0,1]]'


@pytest.fixture(scope="module")
def edits():
    row = msgspec.defstruct("Edit", [("page", str), ("user", str)])
    data = gzip.decompress(shared("data/wikipedia-edits.jsonl.gz").read_bytes())
    return msgspec.json.Decoder(row).decode_lines(data)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("field", ["page", "user"])
def test_the_top_ten_of_real_edits_are_the_true_ones(edits, field, shuffled):
    values = [getattr(edit, field) for edit in edits]
    if shuffled:
        Random(1).shuffle(values)
    truth = Counter(values)
    ranking = answer(Top(), values, batch=2000).value
    assert [truth[item["value"]] for item in ranking] == [n for _, n in truth.most_common(10)]
    assert all(item["low"] <= truth[item["value"]] <= item["high"] for item in ranking)
