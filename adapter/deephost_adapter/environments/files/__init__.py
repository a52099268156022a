"""File tools over folders of this machine."""
