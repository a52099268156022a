"""The config model behind deephost. Programs import these classes from `deephost`."""
