"""Files of version 5 open whole."""

from pathlib import Path

from formats.computations import keeps_every_figure


def test_a_report_keeps_the_bandwidth_of_each_cache():
    text = (Path(__file__).parent / "v5" / "caches-report.json").read_text()
    assert '"shared_cache_bandwidth": ' in text and keeps_every_figure(text)
