"""Stdin and env files are UTF-8. Other bytes are refused with their cause, and never guessed at."""

import pytest

from deephost.frontends.cli.output.patches import parse_patch


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        ("hello\ngrüß".encode("cp1252"), "line 2: not UTF-8"),
        ("hello".encode("utf-16"), "line 1: not UTF-8"),
        ("hello".encode("utf-16-le"), "NUL bytes"),
    ],
)
def test_stdin_in_another_encoding_is_refused(cli, agent, model, raw, cause):
    ran = cli("run", agent(), stdin=raw)
    assert ran.code == 2 and cause in ran.err
    assert not model.requests


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_env_file_in_another_encoding_is_refused(cli, agent, tmp_path, encoding):
    (tmp_path / "keys").write_text("FIRST=é\n", encoding)
    ran = cli("run", agent(), "--env-file", tmp_path / "keys", "-i", "go")
    assert ran.code == 2 and "keys, line 1: not UTF-8" in ran.err


def test_a_patch_line_is_read_as_utf8_whatever_it_starts_with():
    lines = list(parse_patch(b"@@ -0,0 +1,2 @@\n+\0ab\n+caf\xe9\n"))
    assert lines[1:] == [("added", "+\0ab"), ("added", "+caf\\xe9")]
