"""From a history to its figures, its words and its page."""

import re
from collections import Counter
from xml.etree import ElementTree

from rillfold.drill import page
from rillfold.drill.history import Call
from rillfold.drill.report import Fault, conclusion, gather, judge, row

FAULTS = [Fault("Zone a is lost", 2, 5, 1.5)]


def history(kept=range(200)):
    """200 adds over 10 s, which take 1 to 200 ms."""
    adds = [
        Call(n / 20, n / 20 + (n + 1) / 1000, "acknowledged", n % 2, added=[("key", str(n))])
        for n in range(200)
    ]
    return [*adds, Call(20, 29, "acknowledged", saw={"key": Counter(map(str, kept))}, final=True)]


def test_the_figures_are_those_of_the_load():
    result = judge("lose-zone", history(), FAULTS)
    assert row(result) == ["lose-zone", 200, 0, 0, 0, 0, 100, 101, 199, 200, 1.5]
    assert conclusion(gather("farm", 0, None, [result])).startswith("Passed. Of 200 ")


def test_each_kind_of_finding_fails_the_drill_by_itself():
    failed = Call(3, 4, error="No answer.", added=[("key", "unknown")])
    results = {
        "Failed: 1 lost.": judge("a", history(range(199)), FAULTS),
        "Failed: 1 counted twice.": judge("a", history([*range(200), 7]), FAULTS),
        "Failed: 1 wrong read.": judge("a", history(range(201)), FAULTS),
        "Failed: 1 failed call.": judge("a", [*history(), failed], FAULTS),
        "Failed: the deployment did not heal.": judge("a", history(), FAULTS, "Redis ended."),
    }
    for words, result in results.items():
        report = gather("farm", 0, None, [judge("b", history(), FAULTS), result])
        assert (report.passed, conclusion(report), len(result.findings)) == (False, words, 1)


def test_the_page_plots_every_scenario_and_keeps_text_as_text():
    unhealed = judge("freeze-zone", [], [Fault("Zone b is frozen", 1)], "<script>alert(1)</script>")
    sound = judge("lose-zone", history(), FAULTS)
    html = page.render(gather("farm", 0, None, [sound, unhealed]))
    assert "<script" not in html and "&lt;script&gt;alert(1)" in html
    plot, _ = map(ElementTree.fromstring, re.findall("<svg.*?</svg>", html))
    points = [len(line.get("points").split()) for line in plot.iter("polyline")]
    assert points == [len(sound.timeline)] * 2 and len(sound.timeline) > 1
