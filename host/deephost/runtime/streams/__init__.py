"""The ways to follow a turn as it runs."""
