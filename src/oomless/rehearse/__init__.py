"""Rehearses a command: runs it on virtual GPUs, in a sandbox, in as many attempts as it needs."""
