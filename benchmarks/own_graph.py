"""A user's own graph: a deep agent, in a module that also imports heavy libraries which no template has."""

import os

import google.genai  # noqa: F401
import mcp.server.fastmcp  # noqa: F401
import prompt_toolkit  # noqa: F401
from deepagents import create_deep_agent
from langchain_openai import ChatOpenAI

graph = create_deep_agent(ChatOpenAI(model="bench", base_url=os.environ["MODEL_URL"]))
