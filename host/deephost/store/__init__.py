"""A runtime's folder: its record, its lock and its journal of turns."""
