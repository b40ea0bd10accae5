"""The virtual GPU: the card catalogue, and the stand-in for the CUDA libraries."""
