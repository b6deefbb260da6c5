"""Releases, and wheels read at a distance."""
