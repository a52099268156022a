"""What the caller and the host process agree on: results, events, errors and wire messages."""
