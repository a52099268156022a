"""examples/code_review_agent, run as NeMo Fabric's guide runs it."""

import shutil
import subprocess
import sys

import pytest

from examples.code_review_agent import BASE_DIR


@pytest.mark.slow
def test_it_takes_the_guides_variant(tmp_path):
    shutil.copytree(BASE_DIR.parent, tmp_path / "examples", ignore=shutil.ignore_patterns(".deephost"))
    words = [sys.executable, "-m", "examples.code_review_agent", "--variant", "deepagents"]
    ran = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "read_file" in ran.stderr and ran.stdout.strip()
