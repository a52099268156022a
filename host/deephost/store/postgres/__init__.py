"""The store that keeps runtimes in Postgres, for any machine to open. See docs/operations.md.

A host works in a folder, as it does with the folder store. Here that folder is only a working copy: the owner
fills it from the database as it opens the runtime, and sends on what is new before anything depends on it.
"""
