"""The preflight: one module for each part of the config. `preflight` runs them all."""
