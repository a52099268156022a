"""The one implementation of commands, for every provider that has a shell."""
