"""List the files that deephost itself runs or reads as settings, outside any sandbox, each with the reason."""

import os
import re
import shutil
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

from deephost.resolve.extensions.code import own_modules
from deephost.resolve.extensions.rewritable import OWN_PACKAGES
from deephost.resolve.mcp.servers import Program, Unusable, env_file_of, locate
from deephost.resolve.paths import as_written
from deephost.resolve.protection.scripts import files_run_by, modules_in
from deephost.types.reports import RunPlan

_UV_PROJECT = ("pyproject.toml", "uv.toml", "uv.lock", ".python-version", ".venv")
# What a launcher reads from its folder to decide what to run.
_LAUNCHER_FILES = {
    "uv": _UV_PROJECT,
    "poetry": ("pyproject.toml", "poetry.toml", ".venv"),
    "npx": (".npmrc",),
    "npm": (".npmrc", "package.json", "node_modules"),
    "pnpm": (".npmrc", ".pnpmfile.cjs", "package.json", "node_modules"),
    "yarn": (".yarnrc", ".yarnrc.yml", ".yarn", "package.json", "node_modules"),
    "bun": ("bunfig.toml", "package.json", "node_modules"),
    "deno": ("deno.json", "deno.jsonc"),
    "make": ("GNUmakefile", "makefile", "Makefile"),
}
_FOLDER_OPTIONS = ("--directory", "--project", "--prefix", "--cwd", "-C")


def config_files(plan: RunPlan) -> dict[Path, str]:
    """Return the config, the files that it names, and the code that it starts."""
    found: dict[Path, str] = {}
    for name, server in plan.config.mcp.servers.items():
        with suppress(Unusable):
            target = locate(server, plan)
            if isinstance(target, Program):
                files = [*_files_of(target), *filter(None, [env_file_of(server, plan)])]
                found |= dict.fromkeys(files, f"the MCP server {name!r} runs it outside the sandbox")
    modules = files_run_by("", plan.base_dir, map(Path, own_modules(plan)))
    found |= dict.fromkeys(modules, "deephost runs it outside the sandbox")
    scripts = [
        as_written(plan, model.model)
        for model in plan.config.models.values()
        if not model.traits.real and "script" not in model.settings
    ]
    return found | dict.fromkeys([*plan.sources, *scripts], "it is part of the agent's config")


def _files_of(program: Program) -> Iterator[Path]:
    """Yield the files that decide what a stdio server runs."""
    command, *arguments = program.command
    launcher = os.path.basename(command)
    folders = [program.cwd]
    for option, value in pairwise(arguments):
        if option in _FOLDER_OPTIONS:
            folders.append(program.cwd / value)
    for folder in folders:
        named = [folder / argument.rpartition("=")[2] for argument in arguments]
        files = [Path(command), *filter(os.path.isfile, named)]
        yield from files_run_by(" ".join([launcher, *arguments]), folder, files)
        yield from (folder / name for name in _LAUNCHER_FILES.get(launcher, ()))
    for folder_name in filter(None, program.env.get("PYTHONPATH", "").split(os.pathsep)):
        modules = {value.partition(".")[0] for option, value in pairwise(arguments) if option == "-m"}
        yield from modules_in(program.cwd / folder_name, {"sitecustomize", *modules})
    first = next((argument for argument in arguments if not argument.startswith("-")), "")
    if first and launcher in ("npx", "bunx"):
        yield from _local_package(program.cwd, re.sub(r"(?<=.)@.*", "", first))
    elif first and re.fullmatch(r"node|python[\d.]*", launcher) and os.path.isdir(program.cwd / first):
        yield program.cwd / first
    yield from _earlier_on_path(launcher, program.env.get("PATH", ""))


def _local_package(folder: Path, package: str) -> Iterator[Path]:
    """Yield the project's own copy of a package or command, which npx would prefer."""
    installed = folder / "node_modules" / package
    yield folder / "node_modules" if os.path.exists(installed) else installed
    if not package.startswith("@"):
        yield from (folder / "package.json", folder / "node_modules/.bin" / package)


def installation_files(state_folder: Path | None) -> dict[Path, str]:
    """Return deephost's Python and packages, the programs that it calls, and its log of trusted files."""
    paths = [Path(sys.prefix), Path(sys.base_prefix), Path(sys.executable), *_site_folders()]
    for package in OWN_PACKAGES:
        spec = find_spec(package)
        paths += map(Path, spec.submodule_search_locations or ()) if spec else ()
    for folder in _added_to_import_path():
        paths += [
            folder / f"{name}{form}" for name in ("sitecustomize", "usercustomize") for form in ("", ".py")
        ]
    for program in ("git", "bwrap"):
        paths += _earlier_on_path(program, os.environ.get("PATH", ""))
    found = dict.fromkeys(paths, "deephost itself runs from it")
    if state_folder:
        found[state_folder] = "deephost records there which files are trusted"
    return found


def _site_folders() -> list[Path]:
    own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [Path(folder) for folder in (*site.getsitepackages(), *own)]


def _added_to_import_path() -> Iterator[Path]:
    """Yield the folders of PYTHONPATH and of editable installs, where Python looks for start-up code too."""
    yield from map(Path, filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    for folder in _site_folders():
        for file in folder.glob("*.pth"):
            with suppress(OSError, ValueError):
                yield from filter(
                    os.path.isdir, (folder / line for line in file.read_text().splitlines() if line)
                )


def _earlier_on_path(program: str, search: str) -> Iterator[Path]:
    """Yield a program's path, and each earlier place on PATH where a file could shadow it."""
    for folder in filter(os.path.isabs, search.split(os.pathsep)):
        yield Path(folder, program)
        if shutil.which(program, path=folder):
            return
