"""Streams that follow a thread from run to run: the thread protocol, and `threads.join_stream`."""
