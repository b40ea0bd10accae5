"""All that runs inside the user's processes: the standard library and their torch only, on Python 3.8 and later.

`boot/sitecustomize.py` loads this folder as a package of another name, so every import in it is relative.
"""
