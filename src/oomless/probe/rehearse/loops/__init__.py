"""Shortens the job's loops. docs/check.md says how, and what that can miss."""
