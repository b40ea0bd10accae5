"""`python -m oomless`."""

from .cli import main

main(prog_name="oomless")
