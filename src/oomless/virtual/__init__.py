"""The virtual GPU: the GPU catalog, and the CUDA stub for the CUDA libraries."""
