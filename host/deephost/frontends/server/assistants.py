"""Finds the assistant that a client names: a served agent's built-in one, or one of the user's own."""

from contextlib import suppress
from uuid import UUID

from deephost.frontends.server.errors import not_found
from deephost.frontends.server.service import Service
from deephost.frontends.server.state.assistants import Assistant
from deephost.frontends.server.state.records import built_in_assistant_id
from deephost.frontends.server.users import User


def built_in_assistants(service: Service) -> list[Assistant]:
    """Return one assistant for each served agent. They are not stored, and all users have them."""
    return [
        Assistant(
            owner="",
            id=built_in_assistant_id(agent.name),
            graph_id=agent.name,
            name=agent.name,
            description=agent.description,
            metadata={"created_by": "system"},
            # The same on every replica and after a restart, so that the pages of a search fit together.
            created_at=0,
            updated_at=0,
        )
        for agent in service.agents.values()
    ]


def find_built_in(service: Service, id_or_name: str) -> Assistant | None:
    wanted = _canonical(id_or_name)
    found = (each for each in built_in_assistants(service) if each.name == id_or_name or each.id == wanted)
    return next(found, None)


async def find_assistant(service: Service, user: User, id_or_name: str) -> Assistant:
    """Return the assistant with this id, or the built-in one of the agent with this name. Raises 404."""
    assistant = find_built_in(service, id_or_name)
    if assistant is None:
        wanted = _canonical(id_or_name)
        assistant = await service.state.read(lambda tables: tables.records(Assistant).get(user.id, wanted))
    if assistant is None:
        api_error = not_found("assistant", id_or_name)
        api_error.detail += f" This server has: {', '.join(service.agents)}."
        raise api_error
    return assistant


def _canonical(assistant_id: str) -> str:
    with suppress(ValueError):
        return str(UUID(assistant_id))
    return assistant_id
