import time
from concurrent.futures import ThreadPoolExecutor

from rillfold.algebra.clock import HybridClock


def test_it_follows_the_wall_but_never_repeats_or_steps_back():
    clock = HybridClock(iter([100, 200, 200, 50, 202, 900]).__next__)
    assert [clock.now_us() for _ in range(6)] == [100, 200, 201, 202, 203, 900]


def test_threads_never_share_a_value():
    def stopped_wall():
        time.sleep(0)  # lets another thread in
        return 1000

    clock = HybridClock(stopped_wall)
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda _: clock.now_us(), range(200)))
    assert sorted(values) == list(range(1000, 1200))
