"""Draws a report: for the terminal, as JSON and as HTML."""
