"""Takes queued runs and executes them on runtimes."""
