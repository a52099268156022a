"""Makes git work in a sandbox whose workspace is a linked work tree, a submodule or a repository's subfolder."""

import os
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from deephost.resolve.checks.bubblewrap import RESERVED
from deephost.workspace.git import Checkout, GitError, read_text
from deephost.workspace.protection.git_commands import read_config


def outer_checkout(workspace: Path) -> Checkout | None:
    """Return the workspace's checkout, if its git folder is outside the workspace and the agent may use it."""
    checkout = Checkout.around(workspace)
    if checkout is None or checkout.common_dir.is_relative_to(workspace) or not checkout.common_dir.is_dir():
        return None
    if checkout.top == workspace:
        return checkout if _points_back(checkout) else None
    if str(checkout.top) in ("/", *RESERVED):
        return None
    # A folder of which git tracks nothing merely lies in the repository, as in a home folder that is one.
    with suppress(GitError):
        if checkout.run("ls-files", "--", f":(literal){workspace.relative_to(checkout.top)}"):
            return checkout
    return None


def outer_copy_command(checkout: Checkout, mounted: Iterable[Path]) -> str:
    """A command that writes the index's files around the workspace, so that git does not see them as deleted.

    The sandbox gets these copies in place of the user's files, which may be private, and may not be changed.
    """
    others = [
        f":(exclude,literal){path.relative_to(checkout.top)}"
        for path in mounted
        if checkout.top in path.parents
    ]
    around = f"-- . {shlex.join(others)}"
    # A submodule is listed too, and gets an empty folder. Without one, `git commit -a` would remove it.
    outdated = f"git --no-optional-locks diff --name-only --no-renames --ignore-submodules=dirty -z {around}"
    left_over = f"git ls-files --others --exclude-standard -z {around}"
    return (
        f"cd {shlex.quote(str(checkout.top))} || exit; {left_over} | xargs -0 rm -f --;"
        f" {outdated} | git checkout-index --force -z --stdin"
    )


def _points_back(checkout: Checkout) -> bool:
    """Whether the git folder names this work tree. A `.git` file alone could name any repository."""
    linked = read_text(checkout.git_dir, "gitdir")
    if linked:
        named = os.path.dirname(linked)
    else:
        named = dict(read_config(checkout.git_dir / "config") or ()).get("core.worktree", "")
    return bool(named) and Path(os.path.realpath(checkout.git_dir / named)) == checkout.top
