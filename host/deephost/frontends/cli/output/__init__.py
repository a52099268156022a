"""Formats text and prints it safely on a terminal."""
