"""Finds, loads and checks the config that a command works on."""
