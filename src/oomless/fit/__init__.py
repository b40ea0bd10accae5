"""Searches for a plan under which a job fits."""
