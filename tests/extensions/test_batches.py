"""A batch's runtimes get the config's extensions."""

import pytest

from deephost.batch.worker.code import Code
from tests.batch.support import by_id, numbered
from tests.support.model_server import call

FILES = {
    "shop/__init__.py": "",
    "shop/tools.py": "from . import prices\ndef price():\n    import rates\n    return prices.BASE * rates.VAT",
    "shop/prices.py": "import json\nBASE = 10",
    "rates.py": "VAT = 2",
    "answers.py": "",
}


@pytest.fixture
def project(config, model, tmp_path):
    for path, text in FILES.items():
        (file := tmp_path / "project" / path).parent.mkdir(exist_ok=True, parents=True)
        file.write_text(text)
    config["extensions"] = {"tools": ["shop.tools:price"]}
    model.otherwise = lambda request: (
        request.last if request.messages[-1]["role"] == "tool" else call("price")
    )
    return tmp_path / "project"


async def test_tasks_use_the_code_and_the_fingerprint_follows_it(fabric, config, project):
    async def run():
        return (await by_id(fabric.batch(config, numbered(1), base_dir=project)))[0]

    first = await run()
    (project / "rates.py").write_text("VAT = 30")
    second = await run()
    assert (first.output.response, second.output.response) == ("20", "300")
    assert first.fingerprint != second.fingerprint
    (project / "shop/prices.py").write_text("BASE = = 3")
    broken = await run()
    assert (broken.error.code, broken.reward) == ("extension_failed", None)


def test_a_machine_without_the_modules_gets_just_those_in_use(fabric, config, project, tmp_path):
    code, copy = Code(fabric.plan(config, base_dir=project)), tmp_path / "copy"
    assert not code.install(copy)
    project.rename(tmp_path / "elsewhere")
    assert code.install(copy)
    assert {str(file.relative_to(copy)) for file in copy.rglob("*.py")} == FILES.keys() - {"answers.py"}
