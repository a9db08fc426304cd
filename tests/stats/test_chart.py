from datetime import UTC, datetime

from rillfold.stats.types import Answer, Row


def test_a_series_is_charted_with_a_bar_for_each_bucket():
    rows = [Row(datetime(2026, 1, day, tzinfo=UTC), {}, day) for day in (1, 2)]
    assert Answer(rows).chart().splitlines() == [
        "time                  value",
        "2026-01-01T00:00:00Z      1  " + "█" * 20,
        "2026-01-02T00:00:00Z      2  " + "█" * 40,
    ]


def test_a_chart_keeps_tags_as_text_and_says_what_it_lacks():
    assert Answer([]).chart() == "No events in that range."
    _, row, caveat = Answer([Row(None, {"track": "\x1b[2J"}, 3)], lag=None).chart().splitlines()
    assert row.split() == [r"\x1b[2J", "3"]
    assert caveat.startswith("The log cannot be reached")
