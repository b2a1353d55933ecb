import shutil
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from decode_prof import cli

MARKERS = """() => {
    const model = document.querySelector('tr-ui-timeline-view')?.model;
    const titles = model ? [...model.getDescendantEvents()].map(event => event.title) : [];
    return titles.filter(title => /^(prefill|generate)/.test(title)).sort();
}"""
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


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


def test_the_link_opens_the_timeline_with_the_markers(served):
    playwright = pytest.importorskip("playwright.sync_api", reason="needs a browser driver: install the `peers` extra")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
        page.goto(served[1])
        for _ in range(120):
            page.wait_for_timeout(500)
            timelines = [frame for frame in page.frames if "trace_viewer_index" in frame.url]
            if markers := [title for frame in timelines for title in frame.evaluate(MARKERS)]:
                break
    assert markers == [*(f"generate {step}" for step in range(5)), "prefill 0"]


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
