"""Shortens the job's loops. docs/internals/loops.md says how, and what that can miss."""
