"""What runs one attempt at a task, in this process or on Ray."""
