"""The host's RAM, /dev/shm and descriptors: what was measured, what that projects to, and what ran out."""
