"""Looks at the job without changing it: its source, its objects and the trends in its figures."""
