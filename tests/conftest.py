import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import command

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.setdefault("JAX_PLATFORMS", "cpu")  # the tests expect a CPU's traces; tools/ has the accelerator check
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "6")  # a run uses one unless its mesh asks for more
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 86400:  # httpcore2 overflows epoll's timeout beyond 24 days
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs everything, so a skip there hides a test."""
    report = yield
    if report.skipped and os.environ.get("DECODE_PROF_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped under DECODE_PROF_NO_SKIPS: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def real_traces():
    folder = Path(os.environ.get("DECODE_PROF_TRACES", "missing"))
    if not folder.is_dir():
        pytest.skip("DECODE_PROF_TRACES does not name the folder of real traces")
    return folder


@pytest.fixture
def page():
    """A page in headless Chromium, which can reach only 127.0.0.1."""
    playwright = pytest.importorskip("playwright.sync_api", reason="needs a browser driver: install the `peers` extra")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    offline += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=offline).new_page()


@pytest.fixture(scope="session")
def default_run(tmp_path_factory):
    """The README's main job: its folder and what it printed."""
    home = tmp_path_factory.mktemp("newcomer")
    done = command("decode_prof.decode", "configs/base.yml", "profiler_steps=5", cwd=home)
    assert done.returncode == 0, done.stderr
    (folder,) = home.glob("profiles/cpu/llama-tiny/*")
    return folder, done.stdout
