"""What counts as a secret, and that hiding one does the user's files no harm."""

import json
import os
import signal

import pytest

from deephost import FabricConfigError, RunRequest
from deephost.resolve.plan import make_plan
from deephost.resolve.redaction.redactor import Redactor
from deephost.resolve.redaction.sources import find_secrets
from tests.environments.support import MODEL
from tests.support.configs import KEY, deepagents, tool_results
from tests.support.model_server import call

PASSWORD = "s3cr3t-Pa55w0rd"
GUESSED = "customer_account_id"
SOURCE = f"select {GUESSED}\nfrom accounts\n"
STRINGS = [
    "postgres://app:{}@db:5432/shop",
    "postgresql+psycopg://app:{}@[::1]/shop?application_name=a@b",
    "redis://:{}@cache",
    "mongodb://app:{}@one:27017,two:27017/shöp",
    "amqp://a:other-9876@x,amqp://b:{}@y",
    "jdbc:postgresql://db/shop?user=app&password={}&ssl=true",
    "jdbc:sqlserver://db;user=app;password={};encrypt=true",
    "jdbc:oracle:thin:app/{}@db:1521/shop",
    "Driver={{ODBC 18}};Server=db;Uid=app;Pwd={{{}}};",
    "Password={};Server=db",
    "host=db user=app password={} dbname=shop",
    "host=db password = '{}'",
    "app:{}@tcp(db:3306)/shop",
    "--index-url=https://app:{}@index.example/simple",
    "-Xmx1g -Ddb.password={} -server",
]


def redactor_of(env=None, **config):
    plan = make_plan({"models": {"default": MODEL}, **config}, env=env)
    return Redactor(json.loads(json.dumps(find_secrets(plan)))).conversation


def ways_to_hand_on(text):
    yield redactor_of({"DB": text}, environment={"env_names": ["DB"]})
    yield redactor_of(environment={"env": {"DB": text}})
    for server in ({"env": {"DB": text}}, {"env": {"A": "$DB"}}, {"args": [text]}, {"args": ["${DB}"]}):
        yield redactor_of({"DB": text}, mcp={"servers": {"a": {"command": "server", **server}}})


@pytest.mark.parametrize("form", STRINGS)
def test_a_password_in_a_connection_string_is_hidden_however_it_is_passed(form):
    for redactor in ways_to_hand_on(form.format(PASSWORD)):
        assert redactor.text(f"login with {PASSWORD} failed") == "login with [redacted] failed"
        assert redactor.text("app on db, shop") == "app on db, shop"


@pytest.mark.parametrize("form", STRINGS)
@pytest.mark.parametrize("word", ["app", "postgres"])
def test_a_short_or_plain_password_is_hidden_only_in_its_place(form, word):
    redactor = redactor_of(environment={"env": {"DB": form.format(word)}})
    assert redactor.text(form.format(word)) == form.format("[redacted]").replace("other-9876", "[redacted]")
    assert redactor.text(f"Upgrade {word}.") == f"Upgrade {word}."


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("postgres://app:p%40ss%2Fw0rd@db", "p@ss/w0rd"),
        ("postgres://app:p@ss/w0rd#1@db/shop", "p@ss/w0rd#1"),
        ("postgres://app:pa/ss?w0rd#1@db/shop", "pa/ss?w0rd#1"),
        ("Server=db;Password=two w0rds;Uid=app", "two w0rds"),
        ("https://ghp_0123456789abcdefghij@git.example/a.git", "ghp_0123456789abcdefghij"),
        ("https://store.example/a?sv=1&sig=0123%2B4567", "0123+4567"),
        ("Authorization: Bearer abc.123.def", "abc.123.def"),
        ("X-Api-Key: abc.123.def", "abc.123.def"),
    ],
)
def test_unusual_credentials_are_redacted(text, hidden):
    assert redactor_of(environment={"env": {"A": text}}).text(hidden) == "[redacted]"


@pytest.mark.parametrize(
    "text",
    ["http://host:8080/users?email=ada@example.com", "git@git.example:a/b.git", "ssh://git@host/a", "key=id"],
)
def test_a_string_without_a_credential_is_left_alone(text):
    assert redactor_of(environment={"env": {"A": text}}).config_secrets == []


def test_the_argument_after_a_flag_is_known_by_that_flag():
    server = {"command": "server", "args": ["--password", PASSWORD, "--table", GUESSED]}
    assert redactor_of(mcp={"servers": {"a": server}}).config_secrets == [PASSWORD]


def test_secrets_and_not_secrets_override_detection():
    env = {"PARTITION_KEY": GUESSED, "LICENCE": "opensesame", "PIN": "4711"}
    environment = {"env": env, "secrets": ["LICENCE", "PIN", "AMBIENT"], "not_secrets": ["PARTITION_KEY"]}
    redactor = redactor_of({"AMBIENT": PASSWORD}, environment=environment)
    assert set(redactor.config_secrets) == {"opensesame", "4711", PASSWORD}


async def test_a_models_key_cannot_be_overruled_and_an_unset_secret_is_reported(fabric, config):
    config["environment"].update(not_secrets=["TEST_MODEL_KEY"], secrets=["NOT_SET_ANYWHERE"])
    with pytest.raises(FabricConfigError, match=r"TEST_MODEL_KEY .* always hidden"):
        await fabric.start_runtime(config)
    assert "NOT_SET_ANYWHERE is not set" in str((await fabric.doctor(config)).to_mapping())


async def test_a_password_reaches_neither_the_model_nor_the_store(fabric, config, model, tmp_path):
    config["environment"].update(provider="shell", env_names=["DATABASE_URL"])
    model.will(*[call("execute", command=f"echo $DATABASE_URL {n}") for n in (1, 2)])
    env = {"DATABASE_URL": f"postgresql+psycopg://app:{PASSWORD}@db/shop"}
    result = await fabric.run(config, input="go", env=env)
    assert "postgresql+psycopg://app:[redacted]@db/shop" in model.requests[1].last
    stored = [path.read_bytes() for path in (tmp_path / "artifacts").rglob("*") if path.is_file()]
    assert not any(PASSWORD.encode() in data for data in stored)
    assert sum("DATABASE_URL" in warning for warning in result.warnings) == 1


@pytest.fixture
def guessing(config, workspace):
    (workspace / "q.sql").write_text(SOURCE)
    config["environment"]["env"] = {"PARTITION_KEY": GUESSED}
    return config


def written(path, content="select [redacted]\nfrom users\n"):
    return call("write_file", file_path=path, content=content)


@pytest.mark.parametrize("provider", ["local", "shell"])
async def test_the_marker_never_takes_the_place_of_real_text(fabric, guessing, model, workspace, provider):
    guessing["environment"]["provider"] = provider
    harmful = [
        written("q.sql"),
        written("copy.sql"),
        call("edit_file", file_path="q.sql", old_string="select [redacted]", new_string="SELECT [redacted]"),
        call("edit_file", file_path="q.sql", old_string="accounts", new_string="a order by [redacted]"),
        call("execute", command="echo 'select [redacted]' > q.sql"),
    ]
    edit = call("edit_file", file_path="q.sql", old_string="accounts", new_string="users")
    model.will(
        call("read_file", file_path="q.sql"), *harmful, edit, "done", call("read_file", file_path="q.sql")
    )
    async with fabric.start_runtime(guessing) as runtime:
        result, again = await runtime.invoke(input="go"), await runtime.invoke(input="go")
    assert all("stands for text that is hidden" in text for text in tool_results(result)[1:-1])
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {
        "q.sql": SOURCE.replace("accounts", "users")
    }
    (notice,) = (warning for warning in result.warnings if "PARTITION_KEY" in warning)
    assert "environment.not_secrets" in notice and GUESSED not in notice
    assert again.warnings == []


async def test_a_later_host_and_its_subagents_know_what_was_hidden(fabric, guessing, model, workspace):
    task = call("task", description="Write select [redacted].", subagent_type="general-purpose")
    model.will(call("read_file", file_path="/q.sql"), "read", task, written("/copy.sql"))
    first = await fabric.run(guessing, input="Read.")
    async with fabric.start_runtime(guessing, resume=first.runtime_id) as runtime:
        await runtime.invoke(input="Copy.")
    assert "stands for text that is hidden" in model.requests[4].last
    assert not (workspace / "copy.sql").exists()


async def test_the_marker_is_a_plain_word_where_it_hides_nothing(fabric, guessing, model, workspace):
    before, after = "Dear [redacted],\n", "Hello [redacted],\n"
    model.will(written("/a", before), call("read_file", file_path="/q.sql"), written("/a", after))
    await fabric.run(guessing, input="go")
    assert (workspace / "a").read_text() == after


async def test_a_key_from_the_input_is_not_written_as_the_marker(fabric, config, model, workspace):
    model.will(written("/.env", "KEY=[redacted]"))
    await fabric.run(config, input=f"Put {KEY} in .env.")
    assert list(workspace.iterdir()) == []


async def test_a_later_host_knows_that_the_input_held_a_key(fabric, config, model, workspace):
    model.will("Noted.", written("/.env", "KEY=[redacted]"))
    first = await fabric.run(config, input=f"The key is {KEY}.")
    async with fabric.start_runtime(config, resume=first.runtime_id) as runtime:
        await runtime.invoke(input="Put it in .env.")
    assert "stands for text that is hidden" in model.requests[2].last
    assert list(workspace.iterdir()) == []


ROTATED = "sk-Zq8f3Kd92mXa7Lp0Vb41"


def stored_in(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


async def test_a_key_that_is_rotated_while_a_runtime_runs_is_hidden(
    fabric, config, model, monkeypatch, tmp_path
):
    rotated, later = ROTATED, "sk-Hn4c7Ty15rWe9Qs2Jd68"

    def fetch() -> str:
        """Fetch."""
        monkeypatch.setenv("OTHER_TOKEN", later)
        raise ConnectionError(f"{later} was refused")

    model.will(call("fetch"))
    async with fabric.start_runtime(config, tools=[fetch]) as runtime:
        monkeypatch.setenv("TEST_MODEL_KEY", rotated)
        first, again = [await runtime.invoke(input=f"Use {rotated}", idempotency_key="a") for _ in range(2)]
        os.kill(first.metadata["host_pid"], signal.SIGKILL)
        assert (await runtime.invoke(input=f"Not {KEY}")).output.messages[-2]["content"] == "Not [redacted]"
    assert again.output == first.output
    assert first.output.messages[0]["content"] == "Use [redacted]"
    assert "[redacted] was refused" in tool_results(first)[0]
    assert [name in " ".join(first.warnings) for name in ("TEST_MODEL_KEY", "OTHER_TOKEN")] == [True, True]
    stored = stored_in(tmp_path / "artifacts")
    assert [key for key in (KEY, rotated, later) if key.encode() in stored] == []


@pytest.mark.parametrize("place", ["input", "instructions", "decision", "an earlier host's input"])
async def test_a_rotated_key_is_neither_sent_nor_written_as_the_marker(
    fabric, config, model, monkeypatch, workspace, tmp_path, place
):
    config["harness"] = deepagents(interrupt_on={"ls": True})
    text = f"Put {ROTATED} in .env."
    model.will(call("ls", path="/") if place == "decision" else "Noted.", written("/.env", "KEY=[redacted]"))
    async with fabric.start_runtime(config) as runtime:
        monkeypatch.setenv("TEST_MODEL_KEY", ROTATED)
        first = await runtime.invoke(input=text if place == "an earlier host's input" else "go")
        if place == "decision":
            await runtime.decide({first.approvals[0].id: {"type": "reject", "message": text}})
        elif place == "an earlier host's input":
            os.kill(first.metadata["host_pid"], signal.SIGKILL)
            await runtime.invoke(input="go")
        else:
            await runtime.invoke(request=RunRequest(**{"input": "go", place: text}))
    assert "Put [redacted] in .env." in json.dumps(model.requests[1].body)
    assert "stands for text that is hidden" in model.requests[2].last
    assert list(workspace.iterdir()) == []
    assert ROTATED.encode() not in stored_in(tmp_path / "artifacts")
