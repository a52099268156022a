"""One module for each `deephost` command, named after it. `registry.py` lists them."""
