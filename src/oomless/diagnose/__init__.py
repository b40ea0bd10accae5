"""Pure functions from what was recorded to a report. No torch, no I/O."""
