import pytest

from rillfold.cluster.phi import SAMPLES, PhiDetector

# History, pause, {elapsed: phi}, and the first elapsed with phi >= 8, all in milliseconds.
VECTORS = [
    (
        [1000] * 10,
        3000,
        {1000: 0.0, 3800: 0.009999, 4000: 0.301030, 4200: 1.642828, 4500: 7.299947}
        | {4522: 7.980831, 4523: 8.012870, 5000: 37.584713, 6200: 341.587362},
        4523,
    ),
    ([750, 1250], 3000, {4500: 1.642828, 5500: 10.782601}, 5307),
    ([500, 1500] * 5, 3000, {5000: 1.642828, 7000: 10.782601}, 6613),
    ([1000] * 9 + [3000], 3000, {6000: 2.909475}, 7336),
    ([250] * 10, 1400, {2000: 3.742445}, 2173),
    ([1000] * 10, 0, {1200: 1.642828, 1600: 10.782601}, 1523),
]


@pytest.mark.parametrize(("history_ms", "pause_ms", "expected", "first_ms"), VECTORS)
def test_phi_matches_akkas_formula(history_ms, pause_ms, expected, first_ms):
    detector = PhiDetector([gap / 1000 for gap in history_ms], pause_ms / 1000)
    for elapsed_ms, phi in expected.items():
        assert detector.phi(elapsed_ms / 1000) == pytest.approx(phi, abs=1e-6)
    assert detector.phi((first_ms - 1) / 1000) < 8 <= detector.phi(first_ms / 1000)


def test_phi_rises_without_overflow_from_no_silence_to_a_year():
    detector = PhiDetector([1.0] * 10, 3.0)
    values = [detector.phi(silence_s) for silence_s in (0, 1.8, 4, 6.2, 3600, 3e7)]
    assert values == sorted(values)
    assert values[0] == 0


def test_old_gaps_are_forgotten():
    detector = PhiDetector([60.0] * 10 + [1.0] * SAMPLES, 3.0)
    assert detector.phi(4.2) == pytest.approx(1.642828, abs=1e-6)
