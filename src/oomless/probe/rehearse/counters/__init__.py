"""Learns how the job's counters steer it, from the iterations that run. docs/internals/loops.md says how.

Each statement is evaluated beside the real one, on values that remember which counters they came from. That gives
each stretch between two loop heads as a path: the tests that chose it, and what it does to the counters. `forecast`
runs those paths without the job.
"""
