import json
from itertools import groupby

import pytest

from tests.cli.support import ASK_FIRST, HOSTILE, SHOWN
from tests.support.configs import KEY, deepagents
from tests.support.model_server import Reply, call


def test_piped_it_prints_only_the_answer_and_does_not_stream(cli, agent, model):
    model.will(call("ls", path="/"), f"**Done** {HOSTILE} 👩‍💻")
    ran = cli("run", agent(), stdin="grüß".encode("utf-8-sig"))
    assert (ran.code, ran.out, ran.err) == (0, f"**Done** {SHOWN} 👩‍💻\n", "")
    assert model.requests[0].inputs == ["grüß"]
    assert not any(request.body.get("stream") for request in model.requests)


def test_json_keeps_the_exact_text_and_a_prefix_resumes(cli, agent, model):
    first = cli("run", agent(), "--input", HOSTILE, "--json")
    assert first.json["output"]["response"] == f"echo: {HOSTILE}"
    assert "\u202e" not in first.out
    runtime_id = first.json["runtime_id"]
    for flags in (["--resume", runtime_id[8:12]], ["--continue"]):
        assert cli("run", ".", "-i", "more", "--json", *flags).json["runtime_id"] == runtime_id
    assert model.requests[-1].inputs == [HOSTILE, "more", "more"]


def test_events_are_json_lines_that_end_with_the_result(cli, agent, model):
    model.will(call("ls", path="/"), "two words")
    lines = list(map(json.loads, cli("run", agent(), "-i", "go", "--events").out.splitlines()))
    types = [type for type, _ in groupby(line["type"] for line in lines)]
    assert types == ["usage", "tool_start", "tool_end", "text", "usage", "result"]
    pieces = [line["text"] for line in lines if line["type"] == "text"]
    assert len(pieces) > 1 and "".join(pieces) == "two words"
    assert lines[-1]["result"]["output"]["response"] == "two words"


def test_typed_output_is_printed_as_json(cli, agent, model):
    schema = {"title": "Verdict", "type": "object", "properties": {"ok": {"type": "boolean"}}}
    model.will(call("Verdict", ok=True))
    assert cli("run", agent(harness=deepagents(response_format=schema)), "-i", "go").json == {"ok": True}


def test_a_failed_turn_exits_1_with_its_cause_and_no_key(cli, agent, model):
    model.will(Reply(f"bad key {KEY}", status=401))
    ran = cli("run", agent(), "-i", "go")
    assert (ran.code, ran.out) == (1, "")
    assert "model_auth" in ran.err and "--resume" in ran.err and KEY not in ran.err


def test_a_waiting_approval_exits_3_and_flags_decide_it(cli, agent, model, tmp_path):
    other = tmp_path / "other place"
    other.mkdir()
    model.will(*(call("write_file", file_path=name, content="x") for name in ("/a", "/b")), "Finished.")
    ran = cli("run", agent(harness=ASK_FIRST), "-i", "go", "--workspace", "other place")
    assert (ran.code, ran.out) == (3, "")
    assert "write_file /a" in ran.err
    short = cli("list", ".", "--json").json[0]["runtime_id"][8:16]
    assert f"deephost run agent.json --workspace 'other place' --resume {short} --approve" in ran.err

    again = ("run", "agent.json", "--workspace", "other place", "--resume", short)
    early = cli(*again, "-i", "never mind")
    assert early.code == 3 and "was not sent" in early.err and "write_file /a" in early.err
    assert cli(*again, "--approve").code == 3
    ran = cli(*again, "--reject", "--reason", "one is enough")
    assert (ran.code, ran.out) == (0, "Finished.\n")
    assert [path.name for path in other.iterdir()] == ["a"]
    assert "one is enough" in model.requests[-1].last

    late = cli(*again, "--approve")
    assert late.code == 2 and "No tool call is waiting" in late.err


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        ([], b" \n", "There is no input"),
        ([], b"ok\n\xe9", "line 2: not UTF-8"),
        (["--json", "--events"], b"go", "not both"),
        (["--approve"], b"", "--approve goes with --resume"),
        (["--continue", "--reject", "-i", "go"], b"", "without --input"),
        (["--continue", "--approve", "--reject"], b"", "not both"),
        (["--reason", "why"], b"go", "--reason goes with --reject"),
        (["--continue"], b"go", "no conversation yet"),
        (["--continue", "--resume", "1"], b"go", "not both"),
        (["--resume", "../x"], b"go", "No stored runtime"),
        (["--workspace", "absent"], b"go", "absent"),
        (["--model", "gpt-5"], b"go", "provider:name"),
        (["--model", "opnai:gpt-5"], b"go", "did you mean 'openai'"),
        (["--env-file", "absent"], b"go", "absent cannot be read"),
        (["--no-such-flag"], b"go", "No such option"),
    ],
)
def test_a_mistake_exits_2_and_names_its_cause(cli, agent, model, tmp_path, arguments, stdin, cause):
    ran = cli("run", agent(), *arguments, stdin=stdin)
    assert (ran.code, ran.out) == (2, "")
    assert cause in ran.err
    assert not model.requests and not list(tmp_path.glob("artifacts/runtime-*"))


def test_a_missing_or_broken_config_exits_2(cli, tmp_path):
    ran = cli("run", "agent.json", "-i", "go")
    assert ran.code == 2 and "deephost init" in ran.err
    (tmp_path / "agent.json").write_text('{"models": {}\n"tools": {}}')
    ran = cli("run", "agent.json", "-i", "go")
    assert ran.code == 2 and "line 2" in ran.err


def test_chat_without_a_terminal_points_to_run(cli, agent):
    ran = cli("chat", agent())
    assert ran.code == 2 and "deephost run" in ran.err


def test_attached_files_reach_the_model(cli, agent, model, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(f"The text of {name}")
    missing = cli("run", agent(), "-i", "Read.", "--attach", "absent")
    assert missing.code == 2 and "absent" in missing.err
    assert cli("run", "-i", "Read.", "--attach", "a", "--attach", "b").code == 0
    [request] = model.requests
    assert "The text of a" in request.last and "The text of b" in request.last
