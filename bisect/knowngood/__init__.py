"""Resolve Python packages by evidence.

Every module in this package is private. The stable surface is the `knowngood` command, the nox
sessions, the stack file, the probe protocol and the files that a run writes.
"""

__all__: list[str] = []
