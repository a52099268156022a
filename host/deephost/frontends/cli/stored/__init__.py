"""Finds stored runtimes and prints their transcripts."""
