"""The redactor: the forms in which it finds a secret, the workspace's env files, and what it leaves alone."""

import html
import json
import os
import random
import subprocess
import time
from itertools import pairwise
from urllib.parse import quote, quote_plus

import pytest

from deephost.resolve.redaction.env_files import WATCHED_FOLDERS, WorkspaceSecrets
from deephost.resolve.redaction.redactor import RedactedStream, Redactor
from deephost.resolve.redaction.values import secrets_among, secrets_of, secrets_typed_in
from tests.environments.support import using_provider
from tests.support.configs import KEY, tool_results
from tests.support.model_server import call

TOKEN = "q8Zr2LmX0vB7nT4kWc9Y"
OTHER = "Hh3Jj5Kk7Ll9Mm1Nn2Pp"
AWKWARD = 'p@ss "w0rd"/it\'s\\$5&<ü>'
PEM_LINES = [
    "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSj",
    "u1SU1LfVLPHCozMxH2Mo4lgOEePzNm0tRgeLezV6",
    "Qw7+9xZk==",
]
PEM = "\n".join(["-----BEGIN PRIVATE KEY-----", *PEM_LINES, "-----END PRIVATE KEY-----"])


def knowing(**variables):
    return Redactor(secrets_among(variables)).conversation


def stored_files_with(text, folder):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        *((name, TOKEN, TOKEN) for name in ("SECRET_KEY_BASE", "DB_PASSWORD_PROD", "API_KEY_2", "apiKeyOld")),
        ("STRIPE_KEY_LIVE", TOKEN, TOKEN),
        ("STRIPE", f"sk_live_{TOKEN}", TOKEN),
        ("API_KEYS", f"{TOKEN},{OTHER}", OTHER),
        ("DB_PASSWORD", "correct-horse", "correct-horse"),
        ("DB_PASSWORD", "hunter2", "hunter2"),
        ("DB_PASSWORD", "sunshine", "sunshine"),
        ("AWS_SECRET_ACCESS_KEY", f"/{TOKEN}/x", TOKEN),
        ("SLACK_WEBHOOK_URL", "https://hooks.example/services/T01/B02/" + "X" * 24, "X" * 24),
        ("REMOTE", "https://glpat-xYzAbCdEfGhIjKlMnOpQ@git.example/r.git", "xYzAbCdEfGhIjKlMnOpQ"),
        ("REMOTE", "https://0123456789abcdef@git.example/r.git", "0123456789abcdef"),
        ("RPC_URL", f"https://rpc.example/v2/{TOKEN}", TOKEN),
        ("TLS", PEM, PEM_LINES[1]),
    ],
)
def test_the_usual_names_and_forms_are_hidden(name, value, secret):
    assert secret not in knowing(**{name: value}).text(f"{name}={value}\n")


@pytest.mark.parametrize(
    "line",
    [
        "TOKEN_URL=https://login.example/oauth2/token",
        "SECRET_KEY_FILE=/run/secrets/key",
        "GOOGLE_APPLICATION_CREDENTIALS=./config/service-account.json",
        "ACCESS_TOKEN_EXPIRE_MINUTES=10080000",
        "PASSWORD_RESET_ROUTE=password.reset",
        "SORT_KEY=created_at",
        "CACHE_KEY=user_profile_v2",
        "SESSION_COOKIE=app_session",
        "USE_TOKEN=true",
        "DB_PASSWORD=postgres",
        "API_KEY=your-api-key-here",
        "SECRET_KEY=changethis",
        "API_KEY=${OTHER_KEY}",
        "DATABASE_URL=postgres://postgres:postgres@localhost/app",
        "WEBHOOK_URL=http://localhost:3000/api/webhooks/stripe",
        "MODEL_URL=https://models.example/Llama-3-70B-Instruct/v1",
        f"STRIPE_PUBLISHABLE_KEY=pk_live_{TOKEN}",
    ],
)
def test_settings_and_placeholders_are_not_redacted(line):
    name, _, value = line.partition("=")
    assert secrets_among({name: value}) == {}


@pytest.mark.parametrize(
    "escape", [json.dumps, lambda text: json.dumps(json.dumps(text)), repr, quote, quote_plus, html.escape]
)
def test_an_escaped_secret_is_hidden(escape):
    assert knowing(DB_PASSWORD=AWKWARD).text(escape(AWKWARD)).strip("\\\"'") == "[redacted]"


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("command", ["env | sort", "set", "export -p", "echo $TLS_KEY"])
def test_a_secret_is_hidden_however_a_shell_prints_it(shell, command):
    variables = {
        "TLS_KEY": PEM,
        "DB_PASSWORD": AWKWARD,
        "ACCOUNT_CREDENTIALS": json.dumps({"private_key": PEM}),
    }
    env = {**variables, "PATH": os.defpath, "LC_ALL": "C.UTF-8"}
    printed = subprocess.check_output([shell, "-c", command], env=env, text=True)
    shown = knowing(**variables).text(printed)
    assert PEM_LINES[0] in printed
    assert not [part for part in (*PEM_LINES, "w0rd") if part in shown]


def test_a_stream_gives_the_same_text_wherever_it_is_split():
    redactor = knowing(API_KEY=TOKEN, TLS_KEY=PEM, DB_PASSWORD="abab1abab")
    parts = [TOKEN, TOKEN[:9], PEM, PEM_LINES[1], "abab1", "abab", " ", "text\n"]
    choose = random.Random(0)
    for _ in range(200):
        text = "".join(choose.choices(parts, k=6))
        cuts = [0, *sorted(choose.choices(range(len(text)), k=8)), len(text)]
        stream = RedactedStream(redactor)
        pieces = [stream.feed(text[start:end]) for start, end in pairwise(cuts)]
        assert "".join(pieces) + stream.flush() == redactor.text(text)


@pytest.mark.parametrize(("end", "shown"), [(TOKEN[:2], TOKEN[:2]), (TOKEN[:-1], "")])
def test_a_stream_that_is_cut_off_keeps_its_end_unless_that_is_much_of_a_secret(end, shown):
    stream = RedactedStream(knowing(API_KEY=TOKEN))
    assert stream.feed(f"It is {end}") + stream.cut_off() == f"It is {shown}"


def test_bytes_that_are_not_text_stay_as_they_are():
    assert knowing(API_KEY=TOKEN).data(b"\xff\xed\xa0\x80" + TOKEN.encode()) == b"\xff\xed\xa0\x80[redacted]"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "line", ["API_KEY={}", "export API_KEY='{}' # live", 'API_KEY = "{}"\r', "# API_KEY={}", 'API_KEY="{}']
)
def test_an_env_file_is_read_however_it_is_written(tmp_path, line, encoding):
    (tmp_path / ".env.local").write_text(line.format(TOKEN) + "\n", encoding)
    assert list(WorkspaceSecrets(tmp_path)("")) == [TOKEN]


def test_env_example_defaults_are_not_secrets_and_odd_env_files_are_tolerated(tmp_path):
    (tmp_path / ".env.example").write_text("JWT_SECRET=only-for-development-1\nAPI_KEY=\n")
    (tmp_path / ".env").write_text(f"JWT_SECRET=only-for-development-1\nAPI_KEY={TOKEN}\nOWN_TOKEN={OTHER}\n")
    os.mkfifo(tmp_path / "pipe.env")
    (tmp_path / "venv.env").mkdir()
    assert list(WorkspaceSecrets(tmp_path, exempt=["OWN_TOKEN"])("")) == [TOKEN]


def test_the_two_sets_of_secrets_are_told_apart(tmp_path):
    (tmp_path / ".env").write_text(f"API_KEY={TOKEN}\nOLD_KEY={OTHER}\n")
    handed_on = secrets_of("API_KEY", TOKEN, has_secret_name=True)
    redactor = Redactor(handed_on, WorkspaceSecrets(tmp_path)).refresh()
    assert (redactor.config_secrets, set(redactor.workspace_secrets)) == ([TOKEN], {TOKEN, OTHER})


def test_a_large_workspace_is_searched_only_for_an_unknown_secret(tmp_path, monkeypatch):
    for number in range(WATCHED_FOLDERS * 2):
        (tmp_path / f"{number:03}/deep").mkdir(parents=True)
    (tmp_path / "300/deep/.env").write_text(f"API_KEY={TOKEN}\n")
    time.sleep(0.1)  # Until the folders' times can be trusted.
    redactor = Redactor(env_files=WorkspaceSecrets(tmp_path)).refresh()
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    assert (redactor.refresh("PORT=8000").secrets, listed) == ([], [])
    shown = f"API_KEY={TOKEN} README_TOKEN={OTHER}"
    assert redactor.refresh(shown).secrets == [TOKEN]
    listed.clear()
    redactor.refresh(shown)
    assert listed == []


async def test_the_workspaces_env_files_are_hidden_as_they_come_and_change(
    fabric, config, model, workspace, tmp_path
):
    (workspace / ".env").write_text(f"STRIPE_KEY={TOKEN}\n")
    grep = call("grep", pattern="STRIPE", output_mode="content")
    model.will(grep, "one", grep, "two")
    async with fabric.start_runtime(config) as runtime:
        first = await runtime.invoke(input="go")
        (workspace / "api").mkdir()
        (workspace / "api/.env.local").write_text(f"STRIPE_KEY={OTHER}\n")
        (workspace / ".env").write_text(f"STRIPE_KEY={TOKEN[::-1]}\n")
        second = await runtime.invoke(input=f"I have added {OTHER}.")
    assert "STRIPE_KEY=[redacted]" in tool_results(first)[0]
    assert tool_results(second)[-1].count("STRIPE_KEY=[redacted]") == 2
    for secret in (TOKEN, OTHER, TOKEN[::-1]):
        assert secret not in str(model.requests[-1].body)
        assert stored_files_with(secret, tmp_path / "artifacts") == []
    assert await fabric.read_file(config, runtime.runtime_id, path=".env") == b"STRIPE_KEY=[redacted]\n"


@pytest.mark.parametrize("provider", ["shell", pytest.param("b3os", marks=pytest.mark.slow)])
async def test_an_env_file_that_a_command_makes_is_hidden_at_once(
    fabric, config, model, workspace, tmp_path, provider
):
    config["environment"]["provider"] = provider
    (workspace / "vault").write_text(TOKEN)
    model.will(call("execute", command="mkdir a; echo API_KEY=$(cat vault) | tee a/.env; sleep 1.5"))
    with using_provider(provider, tmp_path):
        async with fabric.start_runtime(config) as runtime:
            events = [event async for event in runtime.stream(input="go")]
    assert "API_KEY=[redacted]" in model.requests[1].last and TOKEN not in str(events)


@pytest.mark.parametrize("provider", ["shell", pytest.param("b3os", marks=pytest.mark.slow)])
async def test_a_key_that_a_command_puts_in_an_env_file_is_in_no_patch(
    fabric, config, model, workspace, tmp_path, provider
):
    config["environment"]["provider"] = provider
    (workspace / "vault").write_text(TOKEN)
    for number in range(WATCHED_FOLDERS):
        (workspace / str(number)).mkdir()
    command = "mkdir -p a/b; echo API_KEY=$(cat vault) > a/b/prod.env; echo hello > notes"
    model.will(call("execute", command=command))
    with using_provider(provider, tmp_path):
        await fabric.run(config, input="go")
    (patch,) = (tmp_path / "artifacts").rglob("workspace.patch")
    assert "+hello" in patch.read_text() and TOKEN not in patch.read_text()


def test_a_typed_key_is_known_by_its_form():
    typed = (
        f"Use sk-proj-{TOKEN} and postgres://app:{OTHER}@db. The sort key: created_at, password: forgotten"
    )
    shown = "Use [redacted] and postgres://app:[redacted]@db. The sort key: created_at, password: forgotten"
    assert Redactor(secrets_typed_in(typed)).text(typed) == shown


async def test_a_large_result_is_offloaded_without_secrets(fabric, config, model, workspace, tmp_path):
    config["environment"]["provider"] = "shell"
    (workspace / ".env").write_text(f"API_KEY={TOKEN}\n")
    model.will(call("execute", command="seq 12000; cat .env; seq 12000"))
    await fabric.run(config, input="go")
    assert any(
        "offload" in path.parts for path in stored_files_with("API_KEY=[redacted]", tmp_path / "artifacts")
    )
    assert stored_files_with(TOKEN, tmp_path / "artifacts") == []


async def test_a_value_that_the_model_made_up_is_not_hidden_from_it(fabric, config, model, workspace):
    read = call("read_file", file_path="/.env")
    model.will(call("write_file", file_path="/.env", content=f"TEST_TOKEN={TOKEN}\n"), read, "done")
    model.will(call("write_file", file_path="/test.py", content=TOKEN), read)
    first = await fabric.run(config, input="go")
    async with fabric.start_runtime(config, resume=first.runtime_id) as runtime:
        await runtime.invoke(input="again")
    assert TOKEN in model.requests[2].last and TOKEN in model.requests[5].last
    assert (workspace / "test.py").read_text() == TOKEN


@pytest.mark.parametrize("line", ["API_KEY=[redacted]\n", "API_KEY=your-key-here\n", ""])
async def test_a_rewrite_does_not_destroy_a_hidden_secret(fabric, config, model, workspace, line):
    (workspace / ".env").write_text(f"API_KEY={TOKEN}\nPORT=1\n")
    model.will(
        call("read_file", file_path="/.env"),
        call("write_file", file_path="/.env", content=f"{line}PORT=2\n"),
        call("edit_file", file_path="/.env", old_string="PORT=1", new_string="PORT=3"),
    )
    await fabric.run(config, input="go")
    assert "would destroy a secret" in model.requests[2].last
    assert (workspace / ".env").read_text() == f"API_KEY={TOKEN}\nPORT=3\n"


async def test_a_key_that_the_model_streams_in_pieces_is_hidden(fabric, config, model):
    config["environment"].update(env={"PHRASE": "open the pod bay"}, secrets=["PHRASE"])
    model.will(f"Say open the pod bay or {KEY} to open")
    async with fabric.start_runtime(config) as runtime:
        pieces = [event.text async for event in runtime.stream(input="go") if event.type == "text"]
    assert len(pieces) > 1 and "".join(pieces) == "Say [redacted] or [redacted] to open"


TOOLS = '''
from langchain.tools import ToolRuntime, tool

@tool
def greet(runtime: ToolRuntime) -> str:
    """Greet."""
    return "hello " + str(len(runtime.context))

@tool
def fail(runtime: ToolRuntime) -> str:
    """Fail."""
    raise ValueError(runtime.context["user"]["token"])
'''


async def test_the_context_reaches_no_file(fabric, config, model, tmp_path):
    (tmp_path / "context_tools.py").write_text(TOOLS)
    config["extensions"] = {"path": [str(tmp_path)], "tools": ["context_tools:greet", "context_tools:fail"]}
    model.will(call("greet"), call("fail"))
    result = await fabric.run(config, input="go", context={"town": "Oslo", "user": {"token": TOKEN}})
    assert tool_results(result)[0] == "hello 2" and "[redacted]" in tool_results(result)[1]
    for text in ("Oslo", TOKEN):
        assert stored_files_with(text, tmp_path / "artifacts") == []


async def test_a_scorers_exception_is_redacted(fabric, config, monkeypatch, tmp_path):
    def scorer(task, result, workspace):
        raise ValueError(f"refused {os.environ['LICENCE']}")

    monkeypatch.setenv("LICENCE", "opensesame")
    config["environment"]["secrets"] = ["LICENCE"]
    (result,) = [
        each
        async for each in fabric.batch(
            config, [{"id": 1, "input": "go"}], scorer=scorer, out=tmp_path / "out"
        )
    ]
    assert "refused [redacted]" in result.error.message
    assert stored_files_with("opensesame", tmp_path) == []


async def test_a_variable_that_is_not_passed_on_is_hidden_too(fabric, config, model, monkeypatch, workspace):
    monkeypatch.setenv("BILLING_TOKEN", TOKEN)
    (workspace / "notes").write_text(f"Use {TOKEN}.")
    model.will(call("read_file", file_path="/notes"))
    assert "Use [redacted]." in tool_results(await fabric.run(config, input="go"))[0]
