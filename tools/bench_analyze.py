"""Times `decode-prof analyze` beside its peers, as whole processes, with peak memory.

    python tools/bench_analyze.py TRACE [TRACE ...] [--repeats 3] [--skip XProf]

An xplane is also given to XProf's hlo_stats, a bare ProfileData loop and, if it is on the PATH, xprof-rs.
A JSON trace is also given to json.load. The contenders take turns, so that a noisy machine treats them alike.
"""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import decode_prof

XPROF = """
import sys
from xprof.convert.raw_to_tool_data import xspace_to_tool_data
assert xspace_to_tool_data([sys.argv[1]], "hlo_stats", {"use_saved_result": False})[0]
"""
PROFILE_DATA = """
import sys
from jaxlib._profile_data import ProfileData
planes = ProfileData.from_file(sys.argv[1]).planes
print(sum(event.duration_ns for plane in planes for line in plane.lines for event in line.events))
"""
JSON_LOAD = "import json, sys; json.load(open(sys.argv[1], 'rb'))"


def contenders(trace, out):
    ours = [sys.executable, "-m", "decode_prof", "analyze", trace, "--out", out]
    commands = {"decode_prof --only ops": [*ours, "--only", "ops"], "decode_prof": ours}
    if trace.suffix == ".json":
        return commands | {"json.load": [sys.executable, "-c", JSON_LOAD, trace]}
    commands["XProf"] = [sys.executable, "-c", XPROF, trace]
    commands["ProfileData"] = [sys.executable, "-c", PROFILE_DATA, trace]
    if shutil.which("xprof-rs"):
        commands["xprof-rs"] = ["xprof-rs", "get_hlo_stats", trace]
    return commands


def measure(command):
    """Seconds and peak MB, or None if the command failed."""
    compileall.compile_dir(
        Path(decode_prof.__file__).parent, quiet=1
    )  # as pip does on installing, and did for the peers
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    return None if status else (time.perf_counter() - start, usage.ru_maxrss / 1024)


def compare(source, repeats, skip):
    with tempfile.TemporaryDirectory() as scratch:
        trace = Path(scratch, source.name)  # the peers write caches beside the trace
        trace.symlink_to(source.resolve())
        commands = {name: run for name, run in contenders(trace, Path(scratch, "out")).items() if name not in skip}
        turns = [{name: measure(command) for name, command in commands.items()} for _ in range(repeats)]
    print(f"\n{source.name}, {source.stat().st_size / 1e6:.1f} MB")
    base = None
    for name in commands:
        results = [turn[name] for turn in turns]
        if None in results:
            print(f"  {name:24} failed")
            continue
        seconds, megabytes = map(statistics.median, zip(*results, strict=True))
        base = base or seconds
        print(f"  {name:24}{seconds:7.2f} s {megabytes:7.0f} MB   {seconds / base:5.1f} x the first")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--skip", action="append", default=[], help="a contender to leave out")
    arguments = parser.parse_args()
    for path in arguments.traces:
        compare(path, arguments.repeats, arguments.skip)
