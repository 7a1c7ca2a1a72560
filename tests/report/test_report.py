import base64
import csv
import dataclasses
import io
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from rich.console import Console

from tilewright.errors import CallError, StorageError
from tilewright.measure import Ceilings
from tilewright.records import Timing
from tilewright.report import Report, TaskRow, Times, print_report, write_report

HOSTILE = ['=HYPERLINK("x")', "</pre><script>alert(1)</script>", "[bold]a[/b] $x^{$ \x1b[2J\n'層'", " @sum", "-1+2"]


def times(naive, default, best):
    return Times(*(ms and Timing((0.9e-3 * ms, 1e-3 * ms, 1.1e-3 * ms)) for ms in (naive, default, best)))


def example(names=("conv", "relu"), naive=100):
    rows = [
        TaskRow(
            name, (name, "node"), 1 + n, ("1x8",), ("8",), 10**6 * (n != 1), 4096, 5, times(naive, 4, 2), f"# {name}"
        )
        for n, name in enumerate(names)
    ]
    history, ceilings = ((0.0, 0.012), (2.0, 0.006)), Ceilings(1e11, 1e11, 2e10)
    return Report(names[0], "a CPU", {"LLVM": "22"}, 10, 3.0, times(naive, 13, 7), tuple(rows), history, ceilings)


def written(report, path):
    write_report(report, path)
    return path.read_bytes().decode()


def in_terminal(report):
    console = Console(file=io.StringIO(), width=120)
    print_report(report, console)
    return console.file.getvalue()


def test_json_has_the_whole_beside_the_sum_of_its_parts_and_reads_back(tmp_path):
    text = written(example(), tmp_path / "r.json")
    facts = json.loads(text)
    assert (facts["trials"], facts["naive_s"], facts["best_s"]) == (10, 0.1, 0.007)
    assert (facts["default_sum_s"], facts["best_sum_s"]) == pytest.approx((0.012, 0.006))
    assert [task["share"] for task in facts["tasks"]] == pytest.approx([1 / 3, 2 / 3])
    assert (facts["tasks"][0]["gflops"], facts["tasks"][0]["best_spread"]) == pytest.approx((0.5, 0.1))
    assert Report.from_json(text) == example()


@pytest.mark.parametrize("change", [{"format": 6}, {"tasks": [{}]}, {"best_samples": [0]}, {"history": 3}])
def test_other_json_is_refused(change):
    with pytest.raises(StorageError):
        Report.from_json(json.dumps(example().to_dict() | change))


def test_csv_keeps_names_from_becoming_formulas(tmp_path):
    lines = list(csv.DictReader(io.StringIO(written(example(HOSTILE), tmp_path / "r.csv"), newline="")))
    expected = [f"'{HOSTILE[0]}", *HOSTILE[1:3], "' @sum", "'-1+2", "sum of the tasks", "whole, measured"]
    assert [line["name"] for line in lines] == expected
    assert lines[0]["nodes"].startswith("'=")
    assert [float(line["best_s"]) for line in lines[-2:]] == pytest.approx([0.03, 0.007])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_keeps_names_as_text(tmp_path):
    page = Page(written(example(HOSTILE), tmp_path / "r.html"))
    assert not page.tags & {"script", "link"}
    assert all(f"# {name}" in page.text for name in HOSTILE)
    images = [address for address in page.addresses if not address.startswith("#")]
    assert len(images) == 3
    for image in images:
        svg = base64.b64decode(image.removeprefix("data:image/svg+xml;base64,"), validate=True)
        assert ElementTree.fromstring(svg).tag.endswith("svg")


def test_the_terminal_shows_names_without_obeying_them():
    text = in_terminal(example(HOSTILE))
    assert "[bold]a[/b] $x^{$ \\x1b[2J\\n'層'" in text and "\x1b" not in text
    assert "sum of the tasks" in text and "7.00 ms" in text


def test_skipped_naive_times_and_unknown_ceilings_are_left_out(tmp_path):
    report = dataclasses.replace(example(naive=None), ceilings=None, history=())
    assert "naive" not in in_terminal(report) + Page(written(report, tmp_path / "r.html")).text
    assert report.to_dict()["naive_s"] is None and Report.from_json(report.to_json()) == report


def test_bad_destinations_are_named(tmp_path):
    with pytest.raises(CallError, match="must end in"):
        write_report(example(), tmp_path / "r.pdf")
    with pytest.raises(StorageError, match="absent"):
        write_report(example(), tmp_path / "absent" / "r.csv")


def test_node_names_drop_the_folders_that_they_share_with_the_task():
    nodes = ("/net/block/Conv", "/net/block/act/Relu", "/net/Add", "bias", "a", "b")
    row = dataclasses.replace(example().tasks[0], name=nodes[0], nodes=nodes)
    assert "with …/act/Relu, …/Add, bias and 2 more" in in_terminal(dataclasses.replace(example(), tasks=(row,)))


def test_scattered_timings_come_with_a_warning():
    scattered = Timing((1e-3, 2e-3, 9e-3))
    report = dataclasses.replace(example(), times=Times(None, scattered, scattered), tasks=())
    assert "probably busy" in in_terminal(report) and "busy" not in in_terminal(example())
