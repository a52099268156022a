"""LangChain's own suite for sandbox backends."""

import asyncio

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from deephost_adapter import B3OSSandbox
from deephost_adapter.environments import open_environment
from tests.environments.support import spec_for, using_provider

RELATIVE = "expects relative paths, but Deep Agents' BaseSandbox.glob returns absolute ones"
EXPECTED_FAILURES = {
    "test_glob": RELATIVE,
    "test_glob_basic_pattern": RELATIVE,
    "test_glob_hidden_files_explicitly": RELATIVE,
    "test_glob_with_character_class": RELATIVE,
    "test_glob_with_question_mark": RELATIVE,
    "test_glob_with_directories": "expects folders too, but BaseSandbox.glob returns only files",
    "test_write_existing_file_fails": "expects a refusal, but BaseSandbox.write overwrites",
}


class _Suite(SandboxIntegrationTests):
    @pytest.fixture(autouse=True)
    def _expect_failures(self, request):
        if reason := EXPECTED_FAILURES.get(request.node.name):
            request.applymarker(pytest.mark.xfail(reason=reason, strict=True))


class TestBubblewrap(_Suite):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("suite")
        with using_provider("bubblewrap", folder), asyncio.Runner() as runner:
            opening = open_environment(spec_for(folder, "bubblewrap"))
            yield runner.run(opening.__aenter__()).backend
            runner.run(opening.__aexit__(None, None, None))


class TestB3OS(_Suite):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, tmp_path_factory):
        with using_provider("b3os", tmp_path_factory.mktemp("suite")):
            from b3os import B3OS

            sandbox = B3OS().sandboxes.create({"template": "base", "timeout_s": 600})
            yield B3OSSandbox(sandbox)
            sandbox.kill()
