"""Remedies in the terms of each kind of job, for records, logs and snapshots alike."""
