"""How `langgraph.json` and `file.py:name` become a config."""

import json

import pytest

from deephost import Fabric, FabricConfig, FabricConfigError
from deephost.resolve.plan import make_plan


@pytest.fixture
def project(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "graph.py").write_text("")

    def write(**keys):
        file = tmp_path / "langgraph.json"
        file.write_text(json.dumps({"dependencies": ["."], "graphs": {"one": "./src/graph.py:a"}, **keys}))
        return file

    return write


def checks_of(file, name):
    return [check for check in Fabric().preflight(file).checks if check.name == name]


def test_graphs_and_local_dependencies(project, tmp_path):
    (tmp_path / "shared").mkdir()
    graphs = {"one": "./src/graph.py:a", "two": {"path": "graph:b", "description": "The second."}}
    file = project(graphs=graphs, dependencies=["shared", "pydantic"])
    config = FabricConfig.from_file(f"{file}:two")
    assert (config.metadata.name, config.metadata.description) == ("two", "The second.")
    assert (config.extensions.graph, config.extensions.path) == ("graph:b", [".", "src", "shared"])
    with pytest.raises(FabricConfigError, match="has the graphs one, two; choose one with --graph"):
        FabricConfig.from_file(file)
    with pytest.raises(FabricConfigError, match="no graph 'three', only one, two"):
        FabricConfig.from_file(f"{file}:three")


def test_code_starts_at_the_root_of_its_project(project, tmp_path):
    code = f"{tmp_path}/src/graph.py:a"
    assert Fabric().plan(code).base_dir == tmp_path / "src"
    project()
    plan = Fabric().plan(code)
    assert (plan.base_dir, plan.config.extensions.graph) == (tmp_path, "src/graph.py:a")
    with pytest.raises(FabricConfigError, match=r"as in graph\.py:agent"):
        Fabric().plan(tmp_path / "src" / "graph.py")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_env_file_replaces_the_callers_variables(project, tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("SHOP", "outer")
    (tmp_path / ".env").write_text("# Keys\r\nexport SHOP=café\r\nTILL='1'\r\n", encoding)
    file = project(env=".env")
    plan = make_plan(file, env={"TILL": "2"})
    assert (plan.environ["SHOP"], plan.environ["TILL"]) == ("café", "2")
    assert plan.sources == [file, tmp_path / ".env"]
    assert "café" not in plan.model_dump_json()
    assert Fabric().plan(project(env={"TILL": 3})).environ["TILL"] == "3"


def test_a_missing_env_file_is_a_warning_and_a_bad_one_an_error(project, tmp_path):
    file = project(env=".env")
    assert [check.status for check in checks_of(file, "environment.env_file")] == ["warn"]
    (tmp_path / ".env").write_text("A=1\nB='hunter2\n")
    with pytest.raises(FabricConfigError, match="line 2") as raised:
        Fabric().plan(file)
    assert "hunter2" not in str(raised.value)


def test_other_keys_and_missing_packages_are_named(project):
    dependencies = [".", "Langchain_Core>=1", "not-installed-here[extra]>=2"]
    file = project(dependencies=dependencies, store={"ttl": {}}, python_version="3.12", ui=None)
    unused, missing = checks_of(file, "langgraph.json")
    assert (unused.status, unused.message) == ("warn", "These keys are not applied: store, python_version.")
    assert missing.metadata["code"] == "dependency_missing"
    assert missing.fix.endswith("pip install 'not-installed-here[extra]>=2'")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"graphs": {}}, "graphs"),
        ({"graphs": {"one": 1}}, r"graphs\.one"),
        ({"dependencies": "."}, "dependencies"),
        ({"graphs": {"one": "./agent.ts:graph"}}, "JavaScript"),
    ],
)
def test_a_bad_project_file(project, keys, message):
    with pytest.raises(FabricConfigError, match=message):
        FabricConfig.from_file(project(**keys))
