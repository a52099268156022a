"""Reads every provider's replies into one form."""
