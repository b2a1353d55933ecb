"""Uses an installed decode-prof from an empty folder, as someone without the checkout would.

python tools/install_check.py ENVIRONMENT
"""

import gzip
import os
import re
import signal
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path


def check(python, script, folder):
    def run(*words, status=0):
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
        assert done.returncode == status and "Traceback" not in done.stderr, (words, done.stdout, done.stderr)
        return done.stdout + done.stderr

    package = Path(run(python, "-c", "import decode_prof; print(decode_prof.__file__)").strip()).parent
    assert package.parent.name == "site-packages" and (package / "py.typed").is_file(), package
    assert list(package.parent.glob("decode_prof-*.dist-info/licenses/LICENSE"))
    assert re.fullmatch(r"decode-prof \d+\.\d+\S*\n", run(script, "--version"))
    assert "base.yml" in run(python, "-m", "decode_prof.decode", "config.yml", status=2)
    assert "Where a generate step went" in run(python, "-m", "decode_prof.decode", "base.yml", "profiler_steps=5")
    (report,) = folder.glob("profiles/*/llama-tiny/*/report.html")
    assert "function opTable" in report.read_text(encoding="utf-8")
    assert "generate.png" in run(script, "plot", "profiles")
    assert "sweep.csv" in run(script, "sweep", "base", "base_num_decoder_layers=1", "per_device_batch_size=1,2")
    assert "(floor)" in run(script, "predict", "base", "model_name=llama3.1-8b", "device=TPU v5e")
    with subprocess.Popen([script, "view", report.parent, "--port", "0"], stdout=subprocess.PIPE, text=True) as view:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/", view.stdout.readline())[0]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            captures = direct.open(f"{address}data/plugin/profile/runs", timeout=60).read()
            assert b"decode" in gzip.decompress(captures)
        finally:
            view.send_signal(signal.SIGTERM)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    os.environ.pop("PYTHONPATH", None)
    programs = Path(sys.argv[1], "bin").absolute()
    with tempfile.TemporaryDirectory() as empty:
        check(programs / "python", programs / "decode-prof", Path(empty))
    print(f"{sys.argv[1]} works outside the checkout")
