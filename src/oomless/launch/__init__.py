"""Starts and supervises the process tree of a job."""
