"""The probes, run as scripts beside small packages that play vLLM, LMCache and torch."""

import json
import os
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest

from knowngood.inputs import shipped

sys.path.append(str(shipped.PROBES))


@pytest.fixture
def run(tmp_path, own_bytecode):
    """`run(probe, files, **env)`. `probe` is a built-in one's name, or the body of its `main`."""

    def run(probe, files=None, **env):
        site, report = tmp_path / "site-packages", tmp_path / "report.json"
        for name, text in (files or {}).items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_text(textwrap.dedent(text))
        script = shipped.PROBES / f"{probe}.py"
        if not probe.isidentifier():
            script = tmp_path / "probe.py"
            body = textwrap.indent(textwrap.dedent(probe), "    ")
            start = "import os\nfrom _rig import children, report, verdict\n"
            script.write_text(f"{start}def main():\n{body}\nreport.run(main)\n")
        report.unlink(missing_ok=True)
        ours = {
            "PYTHONPATH": os.pathsep.join([str(site), str(shipped.PROBES)]),
            "PYTHONPYCACHEPREFIX": str(own_bytecode),
            "KNOWNGOOD_REPORT": str(report),
            "CUDA_VISIBLE_DEVICES": "",
            "TMPDIR": str(tmp_path),
        }
        ended = subprocess.run(
            [sys.executable, "-S", script], env=ours | env, capture_output=True, timeout=120
        )
        written = json.loads(report.read_text()) if report.exists() else {}
        return SimpleNamespace(status=ended.returncode, **{"error": "", "owner": None, **written})

    return run
