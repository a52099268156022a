"""Tells which files Deep Agents shows to a model as media."""

from deepagents.backends.utils import _get_backend_read_file_type


def is_media(path: str) -> bool:
    """Whether `read_file` treats the file's content as base64, whatever encoding the backend reports."""
    return _get_backend_read_file_type(path) != "text"
