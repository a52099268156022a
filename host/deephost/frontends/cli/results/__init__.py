"""Reads, summarizes and prints a batch's results."""
