"""The processes behind a runtime: the template, the keeper and the host."""
