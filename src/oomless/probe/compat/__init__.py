"""The private interfaces of CPython and torch that the probe uses.

Each module names them in one place, and has a `Feature` whose self-test tries them on this interpreter and this torch.
Nothing else in the probe touches a private name; `hooks/targets.py` lists those that are patched.
"""
