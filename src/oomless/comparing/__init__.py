"""Rehearses one job on several GPUs, with as few rehearsals as their verdicts need."""
