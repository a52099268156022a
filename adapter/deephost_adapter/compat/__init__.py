"""Holds every use of a library's private names or internal order, and nothing else.

Each has a test that fails when the library changes it. Most are in `tests/compat`.
"""
