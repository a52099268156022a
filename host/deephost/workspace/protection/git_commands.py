"""Every way in which files in a checkout make git run a command.

This follows git(1) "Security", gitrepository-layout(5), githooks(5) and git-config(1). `.gitattributes` and
`.gitmodules` are not among the ways: the first only picks a driver that a config defines, and git ignores a
command in the second.
"""

import os
import re
import stat
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path

from deephost.resolve.paths import is_within
from deephost.resolve.protection.scripts import files_run_by
from deephost.workspace.git import Checkout, GitError, read_text, run_git

Setting = tuple[str, str]

CONFIGS = ("config", "config.worktree")
TODO = "rebase-merge/git-rebase-todo"
STRATEGY_FILES = ("rebase-merge/strategy", "sequencer/opts")
SET_ASIDE = ".untrusted"
"""The marker in the name of a file that was renamed so that git ignores it."""
EXEC_LINE = re.compile(r"^[^\S\n]*(exec|x)\s.*\n?", re.MULTILINE)

# Git gains settings that name a command all the time, so these are the ones that are known to name none.
_HARMLESS = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks"
    r"|autocrlf|safecrlf|eol|quotepath|sparsecheckout|sparsecheckoutcone|longpaths|abbrev|whitespace)"
    r"|extensions\.(objectformat|refstorage|worktreeconfig|partialclone|relativeworktrees)"
    r"|(user|author|committer)\.(name|email)|(color|advice|index)\..*|init\.defaultbranch"
    r"|remote\..*\.(fetch|push|mirror|tagopt|prune|promisor|partialclonefilter)"
    r"|branch\..*\.(merge|rebase|description|vscode-merge-base)|submodule\.(.*\.)?(active|branch)"
    r"|pull\.(rebase|ff)|push\.(default|autosetupremote)|fetch\.prune|merge\.(ff|conflictstyle)"
    r"|(commit|tag)\.gpgsign|gc\.auto|maintenance\.auto|lfs\.repositoryformatversion"
)
_REMOTE_KEY = re.compile(r"(remote|submodule)\..*\.(url|pushurl)|branch\..*\.(remote|pushremote)")
_PLAIN_URL = re.compile(r"(https?|ssh|git|file)://[^-].*|(?!.*(::|://))[^-].*")
_INCLUDE = re.compile(r"include\.path|includeif\..*\.path")
# Hook managers install a stub that takes its commands from these files.
_MANAGER_FILES = {
    "pre-commit-config": (".pre-commit-config.yaml",),
    "prek": (".pre-commit-config.yaml", "prek.toml"),
    "lefthook": (
        *(
            f"{dot}lefthook{local}.{form}"
            for dot in ("", ".", ".config/")
            for local in ("", "-local")
            for form in ("yml", "yaml", "toml", "json")
        ),
        *(".lefthook", ".lefthook-local"),
    ),
    "overcommit": (".overcommit.yml", ".git-hooks"),
    "lint-staged": (
        *(f".lintstagedrc{form}" for form in ("", ".json", ".yaml", ".yml", ".js", ".mjs", ".cjs")),
        *(f"lint-staged.config.{form}" for form in ("js", "mjs", "cjs")),
    ),
}


def is_git_folder(names: Collection[str]) -> bool:
    """Whether git takes a folder with these entries for a repository, whatever the folder is called."""
    return "HEAD" in names and ("commondir" in names or ("objects" in names and "refs" in names))


def read_config(file: Path) -> tuple[Setting, ...] | None:
    """A config's own settings, without those that it includes. None if git cannot read it."""
    try:
        info = os.stat(file)
    except OSError:
        return ()
    return _parse(file, info.st_ino, info.st_size, info.st_ctime_ns) if stat.S_ISREG(info.st_mode) else None


@lru_cache(maxsize=1024)
def _parse(file: Path, *version: int) -> tuple[Setting, ...] | None:
    """Have git parse a config. `version` serves only as a part of the cache's key."""
    try:
        listed = run_git("config", "--file", str(file), "--no-includes", "--list", "-z", cwd=Path("/"))
    except GitError:
        return None
    entries = (entry.partition("\n") for entry in os.fsdecode(listed).split("\0")[:-1])
    return tuple((key, value if has_value else "true") for key, has_value, value in entries)


def is_harmless(setting: Setting, git_dir: Path, places: Collection[str]) -> bool:
    """Whether a setting runs nothing, and makes git write nowhere but in `places`."""
    key, value = setting
    if key == "core.worktree":
        return is_within(os.path.realpath(git_dir / value), places)
    return bool(_HARMLESS.fullmatch(key) or (_REMOTE_KEY.fullmatch(key) and _PLAIN_URL.fullmatch(value)))


def hooks_in(folder: Path) -> list[Path]:
    """Return the active hooks in a folder."""
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    return [folder / name for name in names if not name.endswith(".sample") and SET_ASIDE not in name]


def runs_nothing(git_dir: Path, places: Collection[str]) -> bool:
    """Whether a git folder has neither hooks nor settings that could name a command."""
    for name in CONFIGS:
        settings = read_config(git_dir / name)
        if settings is None or not all(is_harmless(setting, git_dir, places) for setting in settings):
            return False
    return not hooks_in(git_dir / "hooks") and not has_pending_commands(git_dir)


def has_pending_commands(git_dir: Path) -> bool:
    """Whether `git rebase --continue` would run a command."""
    return bool(EXEC_LINE.search(read_text(git_dir, TODO)))


def own_files(git_dir: Path) -> Iterator[Path]:
    """The files of a git folder that hold commands, or that say where git looks for more."""
    names = (*CONFIGS, "hooks", "commondir", "gitdir")
    return filter(os.path.lexists, (git_dir / name for name in names))


def named_paths(checkout: Checkout) -> set[Path]:
    """Return the files that a checkout's configs include, and that they and its hooks run. Some may not exist
    yet.
    """
    top = checkout.top
    configs = [*_users_configs(), checkout.common_dir / "config", checkout.git_dir / "config.worktree"]
    own = set(configs[-2:])
    hook_folders = [checkout.common_dir / "hooks"]
    found = set()
    commands = []
    for config in configs:
        for key, value in read_config(config) or ():
            if _INCLUDE.fullmatch(key):
                included = Path(os.path.normpath(config.parent / os.path.expanduser(value)))
                if included not in configs:
                    configs.append(included)
            elif key == "core.hookspath" and value:
                hook_folders.append(top / os.path.expanduser(value))
            elif key == "init.templatedir" and value:
                found.add(top / os.path.expanduser(value))
            elif not _HARMLESS.fullmatch(key):
                commands.append(value)
    # Husky's hooks, in `.husky/_`, each run the file of the same name one folder up.
    hook_folders += [folder.parent for folder in hook_folders if folder.name == "_"]
    hooks = [hook for folder in hook_folders for hook in hooks_in(folder)]
    text = "\n".join(read_text(hook.parent, hook.name) for hook in map(_real, hooks))
    for manager, names in _MANAGER_FILES.items():
        hooks += [top / name for name in names if manager in text]
    found |= files_run_by("\n".join(commands), top, hooks)
    return found | (set(configs) - own) | set(hook_folders[1:])


def _users_configs() -> list[Path]:
    """Return the system's and the user's git configs, which may lie in a workspace that holds dotfiles."""
    home = Path(os.path.expanduser("~"))
    named = filter(None, map(os.environ.get, ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")))
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    return [Path("/etc/gitconfig"), home / ".gitconfig", settings / "git/config", *map(Path, named)]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
