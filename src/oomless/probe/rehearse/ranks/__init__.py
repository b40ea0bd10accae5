"""Rehearses a large job with only its first ranks."""
