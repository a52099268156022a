"""Turn a config into a plan that can start: run its checks and find its secrets. Nothing is contacted."""
