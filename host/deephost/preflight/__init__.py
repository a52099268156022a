"""The checks that `doctor` reports and that a start must pass. They contact nothing."""
