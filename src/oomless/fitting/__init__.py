"""Searches for a plan by rehearsing. Only `stage` launches anything: the rest decides from records."""
