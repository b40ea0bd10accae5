"""Notes what the job gives the GPU, the host and its loaders to do. `diagnose/timing` turns that into seconds."""
