"""Reads an MCP request's id, which is needed to cancel or fail the request. The client does not expose it."""

from mcp import ClientSession


def next_request_id(client: ClientSession) -> int:
    """Return the id of the client's next request. Valid only if nothing else is awaited before that request."""
    return client._request_id
