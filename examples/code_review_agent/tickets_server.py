"""An MCP server that stands for the shop's ticket tracker."""

from mcp.server.fastmcp import FastMCP

TICKETS = {
    "SHOP-12": "Bulk discount: take 15% off a line of 10 or more of one item.",
    "SHOP-15": "Shipping: free for orders of 50.00 or more.",
}

server = FastMCP("tickets", log_level="WARNING")


@server.tool()
def find_ticket(query: str) -> str:
    """Find the tickets that mention any word of the query."""
    words = query.lower().split()
    found = [f"{key}: {text}" for key, text in TICKETS.items() if any(word in text.lower() for word in words)]
    return "\n".join(found) or "No ticket matches."


if __name__ == "__main__":
    server.run()
