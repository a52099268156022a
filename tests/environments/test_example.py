"""examples/sandbox_coder, through a real host."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.configs import tool_results

EXAMPLE = Path(__file__).parents[2] / "examples/sandbox_coder"


@pytest.mark.parametrize("provider", ["bubblewrap", "b3os"], indirect=True)
async def test_the_agent_writes_tests_fixes_and_tests_again(fabric, provider, tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns(".deephost"))
    result = await fabric.run(folder / f"{provider}.json", input="Write a stats package.")
    assert result.status == "succeeded", result.error
    *_, first_run, _, second_run = tool_results(result)
    assert "FAILED (failures=1)" in first_run
    assert "Ran 2 tests" in second_run and "exit code 0" in second_run
    assert "/ 2" in (folder / ".deephost" / result.runtime_id / "workspace/stats/__init__.py").read_text()


def test_the_configs_differ_only_in_the_provider():
    local, remote = (json.loads((EXAMPLE / f"{name}.json").read_text()) for name in ("bubblewrap", "b3os"))
    local["environment"]["provider"] = "b3os"
    assert local == remote
