"""Frozen values that every other folder shares. No I/O."""
