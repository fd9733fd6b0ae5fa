"""Installing graphfeed must not slow other projects' tests down, and most of `graphfeed.testing` needs no extra."""

import subprocess
import sys

UNRELATED_TEST = """
import sys

def test_unrelated(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("graphfeed")
    assert not {"confluent_kafka", "httpx", "neo4j", "numpy", "pydantic", "testcontainers"} & set(sys.modules)
"""

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["docker", "google", "pytest", "testcontainers"]))  # Importing these now fails.

import graphfeed.testing.servers
from graphfeed.testing import Mapped, Sandbox, check_connector, map_record
"""


def test_the_pytest_plugin_imports_no_slow_library(tmp_path):
    (tmp_path / "test_unrelated.py").write_text(UNRELATED_TEST)
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "graphfeed"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_helpers_import_without_the_optional_packages():
    done = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
