"""The server's own storage: threads, runs, the queue and events. Conversations are stored runtimes instead."""
