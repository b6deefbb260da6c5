"""Logs as they really come, read as a stream."""
