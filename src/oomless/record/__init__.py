"""Reads what happened: the records that oomless writes, and the logs and snapshots of others."""
