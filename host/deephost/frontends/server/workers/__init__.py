"""Take queued runs and carry them out on runtimes."""
