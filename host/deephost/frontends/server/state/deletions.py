"""The record of a deleted thread whose runtime may still exist."""

from deephost.frontends.server.state.owned import OwnedRecord


class Deletion(OwnedRecord):
    """Added by the transaction that deletes a thread, and kept until its runtime is gone.

    Its `id` is the runtime's name.
    """

    kind = "deletion"

    thread_id: str
    agent: str
    check_again: bool = False
    """A run or an upload may have been under way, and may yet create the runtime."""
