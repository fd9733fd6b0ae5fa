"""The commands of docs/quickstart.md, as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT


def test_the_quickstart(sandbox, tmp_path):
    blocks = re.findall(r"```bash\n(.*?)```\n(?:\n```text\n(.*?)```)?", (ROOT / "docs/quickstart.md").read_text(), re.S)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "".join(commands for commands, _ in blocks)
    variables = os.environ | sandbox.variables | {"PATH": path}
    done = subprocess.run(["bash", "-ec", script], env=variables, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    shown = [output for _, output in blocks if output]
    assert shown
    assert [output for output in shown if output not in done.stdout] == []
    assert '"Article"' in (tmp_path / "graphfeed-demo.html").read_text()
    assert '"Book"' in (tmp_path / "library/preview.html").read_text()
