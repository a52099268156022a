"""The folder in which a runtime's host works. Both stores use it, and `types/layout.py` names its parts."""
