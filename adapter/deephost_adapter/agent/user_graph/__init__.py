"""Hosts the graph that `extensions.graph` names."""
