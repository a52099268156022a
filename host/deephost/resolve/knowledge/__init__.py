"""The files that go into the prompt: the system prompt, memory and skills."""
