"""The process around a run: event loops, threads, streams, connections, folders and keys."""
