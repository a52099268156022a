"""The protected paths of a workspace.

`finder` works out the whole set, `git_commands` knows how a checkout makes git run a command, `scanner` finds
the repositories, and `sweep` undoes what no read-only mount can prevent.
"""
