"""Searches for a plan by rehearsing. Only `trial_runner` launches anything: the rest decides from records."""
