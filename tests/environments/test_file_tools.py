"""What the file tools do. They are one implementation, which `test_provider_parity` runs in the sandboxes."""

import base64
import fcntl
import os
import random
import shutil
import subprocess
import tracemalloc

import pytest

from deephost_adapter.environments.files.backend import FolderBackend
from deephost_adapter.environments.guest.files import atomic, edit, search
from deephost_adapter.environments.guest.files.mounts import Mount, Mounts
from deephost_adapter.environments.guest.files.text import MAX_LINE
from tests.environments.support import write
from tests.support.programs import skip_except_in_ci


@pytest.fixture
def files(tmp_path):
    return FolderBackend([Mount("/", str(tmp_path.resolve()))])


def text_of(result):
    assert result.error is None
    return result.file_data["content"]


def paths(result):
    assert result.error is None
    return sorted(match["path"] for match in result.matches)


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"10%\r90%\nwin\r\nstate=old\n", "old", "new", b"10%\r90%\nwin\r\nstate=new\n"),
        (b"a\r\nb\r\nc", "a\nb", "a\nx\ny\nb", b"a\r\nx\r\ny\r\nb\r\nc"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "A\nb\nc\nD", b"A\r\nb\nc\r\nD\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb\r\n", "a\r\nb\r\n", "a\nb\n", b"a\nb\n"),
        (b"a\r\nb\r\n", "a", "x\r\ny", b"x\r\ny\r\nb\r\n"),
        (b"10%\r90%\n", "10%\r90%", "done", b"done\n"),
        (b"\xef\xbb\xbfa\n", "a", "é", b"\xef\xbb\xbf\xc3\xa9\n"),
        (b"caf\xe9 \x81 5\x80\n", "5", "or 6", b"caf\xe9 \x81 or 6\x80\n"),
        (b"\xef\xbb\xbf\xff x\n", "x", "ü", b"\xef\xbb\xbf\xff \xc3\xbc\n"),
        (b"a caf\xe9 b\n", "a caf", "the caf", b"the caf\xe9 b\n"),
        ("x = 1 # 表示\n".encode("shift_jis"), "1", "2", "x = 2 # 表示\n".encode("shift_jis")),
        ("a\r\nb\r\n".encode("utf-16"), "b", "я\n😀", "a\r\nя\r\n😀\r\n".encode("utf-16")),
        ("\ufeffone\n".encode("utf-16-be"), "one", "two", "\ufefftwo\n".encode("utf-16-be")),
        ("one\n".encode("utf-32"), "one", "two", "two\n".encode("utf-32")),
        (b"\xff\xfea\0\0\xd8b\0c", "a", "z", b"\xff\xfez\0\0\xd8b\0c"),
    ],
)
def test_an_edit_leaves_every_other_byte(files, tmp_path, before, old, new, after):
    write(tmp_path, {"f": before})
    assert files.edit("/f", old, new).error is None
    assert (tmp_path / "f").read_bytes() == after


def test_edits_agree_with_str_replace_wherever_the_chunks_end(files, tmp_path, monkeypatch):
    monkeypatch.setattr(edit, "CHUNK_BYTES", 1)
    chance = random.Random(1)
    for _ in range(300):
        text = "ab\n" + "".join(chance.choices("ab\né", k=60))
        start = chance.randrange(len(text))
        old, new = text[start : start + chance.randint(1, 4)], "".join(chance.choices("ab\né", k=3))
        encoding, end = chance.choice(["utf-8", "utf-16", "cp1252"]), chance.choice(["\n", "\r\n"])
        write(tmp_path, {"f": text.replace("\n", end).encode(encoding)})
        edited = files.edit("/f", old, new, replace_all=True)
        if encoding == "cp1252" and edited.error:
            assert ("not found" if "é" in old else "could damage") in edited.error
            assert (tmp_path / "f").read_bytes() == text.replace("\n", end).encode(encoding)
            continue
        assert edited.occurrences == text.count(old)
        assert (tmp_path / "f").read_bytes() == text.replace(old, new).replace("\n", end).encode(encoding)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("", "x", "cannot be empty"),
        ("a", "x", "multiple times (2)"),
        ("z", "x", "not found"),
        ("end\n", "x", "without the white space"),
        ("end", "конец", "could damage"),
        ("end", "é", "could damage"),
        ("end", "\ufffd", "could damage"),
        ("caf\ufffd", "tea", "stands for a byte that is not UTF-8"),
    ],
)
def test_a_refused_edit_says_why_and_changes_nothing(files, tmp_path, old, new, cause):
    write(tmp_path, {"f": b"a caf\xe9 end"})
    assert cause in files.edit("/f", old, new).error
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"a caf\xe9 end"]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("shift_jis", "ソ表ダ能ァ"),
        ("big5", "許功蓋中"),
        ("gb18030", "乗俓中😀"),
        ("iso2022_jp", "ソ表ダぼ"),
        ("cp1251", "мир"),
    ],
)
def test_a_change_to_text_in_another_encoding_is_right_or_refused(files, tmp_path, encoding, words):
    chance = random.Random(1)
    ascii_text = "\\_@09a \n"
    made = 0
    for _ in range(300):
        text = "".join(chance.choices(words + 2 * ascii_text, k=12)) + f"\n{words}\n"
        old, new = (
            chance.choice(ascii_text),
            "".join(chance.choices(ascii_text + "é", k=chance.randint(0, 2))),
        )
        write(tmp_path, {"f": text.encode(encoding)})
        if chance.random() < 0.3 and files.write("/f", text_of(files.read("/f")) + "\nend").error is None:
            text += "end"
        if files.edit("/f", old, new, replace_all=True).error is None:
            text = text.replace(old, new)
            made += 1
        assert (tmp_path / "f").read_bytes().decode(encoding) == text
    assert made > 30


@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\né\n", b"\xef\xbb\xbfa\r\n\xc3\xa9\r\n"),
        (b"\xef\xbb\xbfa", "\ufeffb\n", b"\xef\xbb\xbfb\n"),
        (b"a\r\nb\nc\r\n", "new\na\nb\nc", b"new\r\na\r\nb\nc"),
        (b"a\r\nb\n\n", "a\nnew\n", b"a\r\nnew\n"),
        (b"a\r\n", "a\r\nb\n", b"a\r\nb\n"),
        ("a\r\n".encode("utf-16"), "я\n", "я\r\n".encode("utf-16")),
        (b"caf\xe9\r\n", "tea\n", b"tea\r\n"),
        (b"\1\0\2\0\xff\r\n", "é\n", "é\n".encode()),
    ],
)
def test_a_rewrite_keeps_line_endings_and_encoding(files, tmp_path, before, content, after):
    write(tmp_path, {"f": before})
    assert files.write("/f", content).error is None
    assert (tmp_path / "f").read_bytes() == after


def test_a_rewrite_does_not_mix_encodings(files, tmp_path):
    write(tmp_path, {"f": b"caf\xe9\n"})
    assert "could damage" in files.write("/f", "café\nмир\n").error
    assert (tmp_path / "f").read_bytes() == b"caf\xe9\n"


@pytest.mark.parametrize("before", [b"caf\xe9\n", b"\xef\xbb\xbfcaf\xe9\n", b"\xef\xbf\xbd caf\xe9\n"])
def test_writing_back_what_was_read_does_not_lose_undecodable_bytes(files, tmp_path, before):
    write(tmp_path, {"f": before})
    assert "could damage" in files.write("/f", text_of(files.read("/f"))).error
    assert (tmp_path / "f").read_bytes() == before


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_text_without_a_byte_order_mark_is_not_edited(files, tmp_path, encoding):
    write(tmp_path, {"f": "one\n".encode(encoding)})
    assert "not UTF-8" in files.edit("/f", "o", "xy").error
    assert (tmp_path / "f").read_bytes() == "one\n".encode(encoding)


@pytest.mark.parametrize("hard_link", [False, True])
def test_mode_owner_and_symlinks_are_kept(files, tmp_path, hard_link):
    file = tmp_path / "run.sh"
    file.write_text("one")
    if os.getuid() == 0:
        os.chown(file, 12, 34)
    file.chmod(0o2751)
    (tmp_path / "soft").symlink_to("run.sh")
    if hard_link:
        os.link(file, tmp_path / "hard")
    before = file.stat()
    assert files.edit("/soft", "one", "a longer one").error is files.write("/soft", "two").error is None
    after = file.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert (tmp_path / "soft").is_symlink()
    assert file.read_text() == "two"
    assert not hard_link or (tmp_path / "hard").read_text() == "one"


def test_a_change_by_another_program_is_not_overwritten(files, tmp_path, monkeypatch):
    write(tmp_path, {"f": "one\n"})
    monkeypatch.setattr(os, "fsync", lambda _: write(tmp_path, {"f": "one\nthe user's line\n"}))
    assert "changed it meanwhile" in files.edit("/f", "one", "two").error
    assert [file.read_text() for file in tmp_path.iterdir()] == ["one\nthe user's line\n"]


def test_a_lock_that_is_never_released_is_an_error(files, tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "LOCK_SECONDS", 0.05)
    with open(tmp_path / "f", "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "locked" in files.write("/f", "x").error


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_is_read_and_found_in_the_encoding_that_it_declares(files, tmp_path, encoding):
    write(tmp_path, {"f": "one\r\n“café” 5€\r\n".encode(encoding)})
    assert text_of(files.read("/f")) == "one\n“café” 5€"
    assert (
        files.grep("café").matches
        == files.grep("caf").matches
        == [{"path": "/f", "line": 2, "text": "“café” 5€"}]
    )


def test_binary_files_and_media_are_not_taken_for_text(files, tmp_path):
    write(tmp_path, {"a.bin": b"\1\0\2\0word\nword", "a.pdf": "%PDF"})
    assert base64.b64decode(text_of(files.read("/a.bin"))) == b"\1\0\2\0word\nword"
    assert base64.b64decode(text_of(files.read("/a.pdf"))) == b"%PDF"
    assert [match["text"] for match in files.grep("word").matches] == [search.BINARY_MATCH]


def test_a_stray_nul_does_not_make_text_binary(files, tmp_path):
    write(tmp_path, {"export.csv": "name,city\0\nAda,London\n"})
    assert text_of(files.read("/export.csv")) == "name,city\0\nAda,London"


def test_a_name_that_is_not_utf8_can_be_used_as_it_is_shown(files, tmp_path):
    write(tmp_path, {os.fsdecode(b"d\xe9/caf\xe9.txt"): "one", os.fsdecode(b"d\xe8/caf\xe9.md"): "other"})
    assert paths(files.glob("*.txt")) == paths(files.grep("one")) == ["/d%E9/caf%E9.txt"]
    assert files.ls("/d%E9").entries == [{"path": "/d%E9/caf%E9.txt", "is_dir": False}]
    assert text_of(files.read("/d%E8/caf%E9.md")) == "other"
    assert files.edit("/d%E9/caf%E9.txt", "one", "two").error is None
    assert (tmp_path / os.fsdecode(b"d\xe9/caf\xe9.txt")).read_text() == "two"


def test_read_and_grep_count_lines_like_the_shell(files, tmp_path):
    write(tmp_path, {"f": "a\rb\x0cc\u2028d\x85e\r\n\nfound\n"})
    assert files.grep("found").matches[0]["line"] == 3
    window = files.read("/f", offset=2, limit=1)
    assert (text_of(window), window.total_lines, window.next_offset) == ("found", 3, None)
    assert "3 lines" in files.read("/f", offset=3).error


def test_all_of_a_very_long_line_can_be_read_and_found(files, tmp_path):
    line = "x" * (MAX_LINE - 3) + "ACROSS" + "".join(f"word{number} " for number in range(25_000))
    write(tmp_path, {"f": f"first\n{line}\nlast\n"})
    pages, offset = [], 0
    while offset is not None:
        page = files.read("/f", offset)
        pages, offset = [*pages, text_of(page)], page.next_offset
    assert max(map(len, pages)) < 80_000
    assert "".join(pages).replace("\n", "") == f"first{line}last"
    for text in ("word12345 ", "word24999", "last"):
        [match] = files.grep(text).matches
        assert text in match["text"] and len(match["text"]) < 2100
        assert text in text_of(files.read("/f", match["line"] - 1, 1))
    assert ["ACROSS" in match["text"] for match in files.grep("ACROSS").matches] == [True]


@pytest.mark.parametrize("end", ["\n", " "])
def test_memory_use_does_not_grow_with_file_size(files, tmp_path, end):
    write(tmp_path, {"log": f"{'x' * 99}{end}" * 240_000 + "needle"})
    tracemalloc.start()
    try:
        assert files.read("/log", limit=5).next_offset
        assert len(files.grep("needle").matches) == 1
        reading = tracemalloc.get_traced_memory()[1]
        assert files.edit("/log", "needle", "thread").occurrences == 1
        assert (reading < 1 << 20, tracemalloc.get_traced_memory()[1] < 10 << 20) == (True, True)
    finally:
        tracemalloc.stop()


TREE = [
    *(
        "a.py",
        "b.ts",
        "c.tsx",
        "f1.txt",
        "f2.txt",
        "fx.txt",
        ".env",
        ".github/ci.yml",
        ".git/x.yml",
        "my notes/n.md",
    ),
    *("src/m.py", "src/m_test.py", "src/deep/d.py", "app/[id]/page.tsx", "node_modules/p/i.ts"),
]


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("*.py", "/", "a.py src/deep/d.py src/m.py src/m_test.py"),
        ("./*.py", "/", "a.py"),
        ("/*.py", "/src", "src/m.py src/m_test.py"),
        ("/src/deep/*.py", "/src", "src/deep/d.py"),
        ("/src/deep/*.py", "/app", "src/deep/d.py"),
        ("../*.py", "/src", "a.py"),
        ("./src/**/d.py", "/", "src/deep/d.py"),
        ("src/**.py", "/", "src/deep/d.py src/m.py src/m_test.py"),
        ("src/deep/", "/", "src/deep/d.py"),
        ("**/deep/**", "/", "src/deep/d.py"),
        ("*.{ts,tsx}", "/", "app/[id]/page.tsx b.ts c.tsx node_modules/p/i.ts"),
        ("{a.{py},src/{m,deep/d}.py}", "/", "a.py src/deep/d.py src/m.py"),
        ("/?.@(py|ts)", "/", "a.py b.ts"),
        ("*.md, *.yml", "/", ".github/ci.yml my notes/n.md"),
        ("my notes/*.md", "/", "my notes/n.md"),
        ("!*_test.py", "/src", "src/deep/d.py src/m.py"),
        ("*.ts !node_modules", "/", "b.ts"),
        ("*.py !**/src/**", "/", "a.py"),
        ("f[^x].txt", "/", "f1.txt f2.txt"),
        ("f[[:alpha:]].txt", "/", "fx.txt"),
        ("f{2..9}.txt", "/", "f2.txt"),
        ("app/[id]/*.tsx", "/", "app/[id]/page.tsx"),
        (r"app/\[id\]/*.tsx", "/", "app/[id]/page.tsx"),
        (".env", "/", ".env"),
        ("**/*.yml", "/", ""),
        (".git/*.yml", "/", ".git/x.yml"),
    ],
)
def test_patterns_mean_the_same_to_glob_and_grep(files, tmp_path, pattern, path, expected):
    write(tmp_path, dict.fromkeys(TREE, "word"))
    found = paths(files.glob(pattern, path))
    assert " ".join(name[1:] for name in found) == expected
    assert paths(files.grep("word", path, pattern)) == found


@pytest.mark.parametrize(
    "pattern", ["*.py", "src/**", "**/deep/*", "*.{ts,tsx}", "!*.py", "!src", "src/*.py", "f[!x]*"]
)
def test_patterns_agree_with_ripgrep(files, tmp_path, pattern):
    if not shutil.which("rg"):
        skip_except_in_ci("ripgrep is not installed.")
    write(tmp_path, dict.fromkeys((name for name in TREE if name[0] != "."), "word"))
    command = ["rg", "--no-config", "--no-ignore", "--files", "--glob", pattern]
    listed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert paths(files.glob(pattern)) == sorted(f"/{name}" for name in listed.splitlines())


@pytest.mark.parametrize("pattern", ["{a,b}" * 40, "{1..999999999999}", "!(a|b).py", "*/../x", "x" * 5000])
def test_a_pattern_that_cannot_be_followed_is_an_error(files, pattern):
    assert "Cannot search" in files.glob(pattern).error


def test_a_pattern_may_be_a_regular_expression(files, tmp_path):
    write(tmp_path, {"f": "def one():\nclass Two:\na.*b\naxb\n"})
    for pattern, lines in {
        r"^(def|class) \w+": [1, 2],
        "(?i)TWO": [2],
        "a.*b": [3, 4],
        "a.b": [],
        "[Tt]wo": [2],
        "clas+ Twoo?": [2],
        "def | Two": [1, 2],
        "one(.*": [],
    }.items():
        assert [match["line"] for match in files.grep(pattern).matches] == lines, pattern


@pytest.mark.parametrize(
    ("pattern", "other", "lines", "note"),
    [
        *[
            (pattern, "x 12.", [1, 2], search.AS_BOTH)
            for pattern in (r"\d+", "y|12", "^x", r"2\.", "x.+2", "[0-9]{2}", "[[:digit:]]", "(?:1[2])")
        ],
        ("a[0]", "a0", [1], search.AS_TEXT),
        ("i++", "if", [1], search.AS_TEXT),
        ("[tool.ruff]", "other", [1], search.AS_TEXT),
        ("int | None", "int x", [1], search.AS_TEXT),
        ("colou?r", "color", [1], search.AS_TEXT),
        (r"\tx", "\tx", [1], search.AS_TEXT),
        ("foo(bar)", "foobar", [1], None),
    ],
)
def test_a_literal_match_does_not_silently_hide_regex_matches(tmp_path, pattern, other, lines, note):
    write(tmp_path, {"f": f"# {pattern}\n{other}\n"})
    answer = search.grep(Mounts([Mount("/", str(tmp_path.resolve()))]), pattern, "/", None, None)
    assert [match["line"] for match in answer["matches"]] == lines
    assert answer["notes"] == ([note] if note else [])


def test_a_search_of_a_bad_path_is_an_error(files, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "'/missing' not found" in files.grep("x", "/missing").error
    assert "'/missing' not found" in files.glob("*", "/missing").error
    assert "not a regular file" in files.grep("x", "/pipe").error
    assert "one line at a time" in files.grep("a\nb").error


def test_a_search_that_left_something_out_does_not_say_that_nothing_matches(files, tmp_path, monkeypatch):
    write(tmp_path, {"lib/a.py": "word", "src/b.txt": ""})
    (tmp_path / "src/lib").symlink_to("../lib")
    assert "/src/lib (a link" in files.grep("word", "/src").error
    assert "/src/lib (a link" in files.glob("*.py", "/src").error
    assert paths(files.glob("lib/*.py", "/src")) == paths(files.grep("word", "/src/lib")) == ["/src/lib/a.py"]
    assert paths(files.grep("absent")) == []
    monkeypatch.setattr(search, "GREP_SECONDS", -1)
    assert "the search stopped" in files.grep("word").error


def test_a_search_that_is_cut_short_has_the_projects_own_files(files, tmp_path):
    write(tmp_path, {".venv/a": "word", "node_modules/a": "word", "src/a": "word"})
    found = files.grep("word", max_count=1)
    assert (paths(found), found.truncated) == (["/src/a"], True)


@pytest.mark.slow
def test_an_expression_that_backtracks_without_end_is_stopped(files, tmp_path):
    write(tmp_path, {"f": "a" * 60 + "b"})
    assert "the search stopped" in files.grep("(a+)+$").error
