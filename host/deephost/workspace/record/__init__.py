"""Record what each turn changes in a workspace."""
