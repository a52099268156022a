"""Building chat models and calling them."""
