"""Looks at the probe from inside a rehearsed job, and prints what it finds as JSON."""

import gc
import json
import sys

import torch

first = torch.nn.Linear(1024, 1024).cuda()(torch.rand(1024, 1024, device="cuda")).detach().flatten()  # synthetic
patch, values = sys.modules["_oomless_probe.hooks.patch"], sys.modules["_oomless_probe.rehearse.values"]
targets = [each for each in gc.get_objects() if type(each) is patch.Target]


def layers(target):
    """Count the probe's wrappers around a target."""
    module, _, attribute = target.path.partition(":")
    function = sys.modules.get(module)
    for name in attribute.split("."):
        function = getattr(function, name, None)
    count = 0
    while function is not None:
        count += "hooks/wrappers.py" in getattr(getattr(function, "__code__", None), "co_filename", "")
        function = getattr(function, "__wrapped__", None)
    return count


typical = len((first > 0.5).nonzero())
values.policy.choose("largest")
largest = len((first > 0.5).nonzero())
print(json.dumps({"layers": [[each.path, layers(each)] for each in targets], "typical": typical, "largest": largest}))
