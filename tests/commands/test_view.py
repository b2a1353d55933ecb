import shutil
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

import decode_prof
from decode_prof import cli
from tests.support import table

MARKERS = """() => {
    const model = document.querySelector('tr-ui-timeline-view')?.model;
    const titles = model ? [...model.getDescendantEvents()].map(event => event.title) : [];
    return titles.filter(title => /^(prefill|generate|layer_)/.test(title)).sort();
}"""


@pytest.fixture(scope="module")
def served(default_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    shutil.copytree(default_run[0], folder / "my runs/a&b")  # the viewer leaves caches beside the trace
    command = [sys.executable, "-m", "decode_prof", "view", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def test_the_link_opens_the_timeline_with_the_markers_and_layers(served, page):
    page.goto(served[1])
    for _ in range(120):
        page.wait_for_timeout(500)
        timelines = [frame for frame in page.frames if "trace_viewer_index" in frame.url]
        if titles := [title for frame in timelines for title in frame.evaluate(MARKERS)]:
            break
    assert [title for title in titles if "_" not in title] == [*(f"generate {step}" for step in range(5)), "prefill 0"]
    assert titles.count("layer_3") >= 6


def test_the_layer_track_follows_the_ops_and_changes_no_total(default_run, tmp_path):
    from jax.profiler import ProfileData

    (trace,) = default_run[0].glob("plugins/profile/*/*.xplane.pb")
    planes = {plane.name: plane for plane in ProfileData.from_file(str(trace)).planes}
    drawn = [event for line in planes["/device:CUSTOM:layers"].lines for event in line.events]
    ops = [event for line in planes["/host:CPU"].lines for event in line.events if "hlo_op" in dict(event.stats)]
    assert min(event.start_ns for event in drawn) == min(event.start_ns for event in ops)
    head = next(
        row for row in table(default_run[0] / "ops.csv") if (row["phase"], row["scope"]) == ("generate", "lm_head")
    )
    products = [
        event for event in ops if (event.name, dict(event.stats)["hlo_module"]) == (head["op"], head["program"])
    ]
    spans = [event for event in drawn if event.name == "lm_head"]
    assert [any(span.start_ns <= op.start_ns < span.end_ns for span in spans) for op in products] == [True] * 5
    before = trace.read_bytes()
    decode_prof.analyze(default_run[0], tmp_path)  # ops.csv was written before the track was
    assert (tmp_path / "ops.csv").read_bytes() == (default_run[0] / "ops.csv").read_bytes()
    assert trace.read_bytes() == before


def test_it_listens_on_the_loopback_address_only(served):
    server, link = served
    listening = [each.laddr for each in psutil.Process(server.pid).net_connections() if each.status == "LISTEN"]
    assert listening == [("127.0.0.1", urlsplit(link).port)]


def test_a_folder_with_no_trace(tmp_path, capsys):
    assert cli.main(["view", str(tmp_path)]) == 2
    assert "no trace" in capsys.readouterr().err


def test_a_port_that_is_taken(default_run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [sys.executable, "-m", "decode_prof", "view", default_run[0], "--port", str(taken.getsockname()[1])]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "--port" in done.stderr) == (2, True)
