"""One turn in the caller: its request, the checks on that, and its result."""
