"""A cache of the descriptions of served graphs, as only a host can make one."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable

from deephost import RunRequest
from deephost.frontends.server.agents import Agent
from deephost.frontends.server.state.assistants import Assistant
from deephost.frontends.server.users import User
from deephost.sdk import describe_graph
from deephost.types.graphs import GraphDescription
from deephost.types.served import SERVED_RUN, ServedRun

_CACHE_SECONDS = 2
"""Enough for the requests of one page of a client. Any file can shape a graph, so none is watched."""


class GraphDescriptions:
    """Each agent has at most one host at work on a description."""

    def __init__(self) -> None:
        self._cache: dict[Hashable, GraphDescription] = {}
        self._locks = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def get(self, agent: Agent, assistant: Assistant, user: User, xray: int | bool) -> GraphDescription:
        for_all = (agent.name, str(xray))  # As a key, 1 would equal True.
        for_one = (*for_all, user.id, assistant.id, assistant.updated_at)
        description = self._cache.get(for_all) or self._cache.get(for_one)
        if description:
            return description
        async with self._locks[agent.name]:
            description = self._cache.get(for_all) or self._cache.get(for_one)
            if description is None:
                description = await _describe(agent, assistant, user, xray)
                key = for_one if description.depends_on_run else for_all
                self._cache[key] = description
                asyncio.get_running_loop().call_later(_CACHE_SECONDS, self._cache.pop, key)
        return description


async def _describe(agent: Agent, assistant: Assistant, user: User, xray: int | bool) -> GraphDescription:
    served = ServedRun(
        assistant_id=assistant.id,
        graph_id=agent.name,
        metadata=assistant.metadata,
        tags=assistant.config.get("tags", []),
        user_keys=list(user.context),
    )
    request = RunRequest(
        context={**assistant.whole_context, **user.context}, configurable={SERVED_RUN: served.model_dump()}
    )
    return await describe_graph(agent.plan_for(user), user.id or None, request, xray)
