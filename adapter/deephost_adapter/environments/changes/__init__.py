"""What a turn changed in a git workspace, as a patch."""
