"""One config over many tasks, each in a runtime and a workspace of its own. See docs/evaluation.md."""
