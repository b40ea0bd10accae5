"""Predict, explain and fix out-of-memory failures and hangs in PyTorch training."""
