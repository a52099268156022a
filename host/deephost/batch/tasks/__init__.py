"""What a batch is given: read and validate tasks, fingerprint them, and hide their answers."""
