"""Find the files that a command runs, by reading it and the scripts that it names. Nothing is run."""

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

BYTECODE = "__pycache__"
_MAX_SCRIPT_BYTES = 256 << 10
_MAX_SCRIPTS = 200
_JAVASCRIPT = (".js", ".mjs", ".cjs", ".ts", ".mts")
_SCRIPTS = (".sh", ".bash", ".zsh", ".py", ".rb", ".pl", ".php", ".lua", ".jar", *_JAVASCRIPT)
_COMMENT = re.compile(r"^\s*(#(?!!)|//).*", re.MULTILINE)
_VARIABLE = re.compile(r"\$\w+")
_WORD = re.compile(r"[\w.@+~/-]+")
_QUOTED = re.compile(r"""["']([\w.@+~/ -]+)["']""")
_MODULE_OPTION = re.compile(r"""python\S*(?: +-[A-Za-z])*? +-m *(\w+)""", re.IGNORECASE)
_RELATIVE_IMPORT = re.compile(r"""(?:from|import|require)\W{1,3}(\.\.?/[\w./-]+)""")


def files_run_by(command: str, folder: Path, scripts: Iterable[Path] = ()) -> set[Path]:
    """Return the files that `command` and `scripts` run when started in `folder`. Some may not exist yet."""
    found: set[Path] = set()
    waiting = [*scripts, *_named_in(command, folder, folder)]
    read = 0
    while waiting:
        path = waiting.pop()
        if path in found:
            continue
        found.add(path)
        found.update(_packages_of(path))
        text = _read_script(path) if read < _MAX_SCRIPTS else ""
        if text:
            read += 1
            waiting += _used_by(path, text, folder)
    return found


def _used_by(script: Path, text: str, folder: Path) -> Iterator[Path]:
    """Yield the files that a script imports or runs."""
    beside = Path(os.path.realpath(script)).parent
    if script.suffix == ".py" or re.match(r"#!.*python", text):
        yield from modules_in(beside, _imports(text))
        return
    yield from _named_in(text, folder, beside)
    if script.suffix in _JAVASCRIPT:
        for name in _RELATIVE_IMPORT.findall(text):
            for ending in ("", *_JAVASCRIPT, "/index.js"):
                if os.path.isfile(beside / f"{name}{ending}"):
                    yield Path(os.path.normpath(beside / f"{name}{ending}"))


def _named_in(text: str, folder: Path, beside: Path) -> Iterator[Path]:
    """Yield the programs and scripts among a shell script's words."""
    text = _VARIABLE.sub(" ", _COMMENT.sub("", text))
    for module in _MODULE_OPTION.findall(text):
        yield from modules_in(folder, {module})
    for word in {*_WORD.findall(text), *_QUOTED.findall(text)}:
        # A word that starts with a slash may follow a variable, as in "$root/lint.sh".
        tail = word.lstrip("/")
        for candidate in (folder / os.path.expanduser(word), folder / tail, beside / tail):
            path = Path(os.path.normpath(candidate))
            if os.path.isfile(path) and (path.suffix in _SCRIPTS or os.access(path, os.X_OK)):
                yield path
        if word.startswith("./") and word.endswith(_SCRIPTS):
            yield folder / word


def modules_in(folder: Path, names: set[str]) -> Iterator[Path]:
    """Yield what Python, with `folder` first on its path, would load from there for these top-level names.

    That includes a file which shadows a standard or installed module.
    """
    for name in names:
        yield from (folder / f"{name}.py", folder / name / "__init__.py")
    loaded = names | sys.stdlib_module_names | _installed_modules()
    for entry in _names_in(folder):
        name, _, suffix = entry.partition(".")
        if name not in loaded:
            continue
        if suffix.endswith(("py", "pyc", "so")):
            yield from (folder / entry, folder / BYTECODE)
        elif not suffix and (name in names or os.path.exists(folder / entry / "__init__.py")):
            code = sorted((folder / entry).rglob("*.py"))
            yield from [folder / entry, *code] if code else []


def _imports(source: str) -> set[str]:
    names = set()
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names}


def _installed_modules() -> set[str]:
    folders = [Path(folder) for folder in sys.path if folder.endswith("-packages")]
    return {entry.partition(".")[0] for folder in folders for entry in _names_in(folder)} - {BYTECODE}


def _packages_of(program: Path) -> Iterator[Path]:
    """Yield the virtual environment or the `node_modules` from which a program loads its libraries."""
    if os.path.isfile(program.parent.parent / "pyvenv.cfg"):
        yield program.parent.parent
    for parent in program.parents:
        if parent.name == "node_modules":
            yield parent
        elif program.suffix in _JAVASCRIPT and os.path.isdir(parent / "node_modules"):
            yield parent / "node_modules"


def _read_script(path: Path) -> str:
    """Read a script. A folder, a binary or a very large file counts as empty."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= _MAX_SCRIPT_BYTES:
            data = path.read_bytes()
            return "" if b"\0" in data else data.decode(errors="replace")
    return ""


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
