"""Reports on the logs and snapshots of jobs that oomless did not watch."""
