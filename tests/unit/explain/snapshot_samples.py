"""A small snapshot, shaped as PyTorch writes them."""

from oomless.sizes import MIB


def stack(function, line):
    return [
        {"filename": "??", "line": 0, "name": "torch::unwind::unwind()"},
        {"filename": "C:\\env\\Lib\\site-packages\\torch\\nn\\functional.py", "line": 9, "name": "linear"},
        {"filename": "/src/oomless/probe/watch/hooks.py", "line": 5, "name": "call"},
        {"filename": "model.py", "line": line, "name": function},
        {"filename": "train.py", "line": 50, "name": "<module>"},
    ]


def snapshot(oom=False):
    """The weights are older than the trace. Two activations make the peak, and the larger is freed again."""
    blocks = [(20, "active_allocated", stack("build", 3)), (50, "inactive", []), (30, "active_allocated", [])]
    events = [
        {"action": "segment_alloc", "addr": 1 << 40, "size": 60 * MIB},
        {"action": "segment_free", "addr": 1 << 40, "size": 60 * MIB},
        {"action": "alloc", "addr": 20 * MIB, "size": 50 * MIB, "frames": stack("forward", 7)},
        {"action": "alloc", "addr": 70 * MIB, "size": 30 * MIB - 100, "frames": stack("forward", 8)},
        {"action": "free_requested", "addr": 20 * MIB, "size": 50 * MIB},
        {"action": "free_completed", "addr": 20 * MIB, "size": 50 * MIB},
    ]
    if oom:
        events.append({"action": "oom", "size": 52 * MIB, "device_free": 4 * MIB, "frames": stack("forward", 9)})
    segment = {
        "device": 1,
        "address": 0,
        "total_size": 100 * MIB,
        "segment_pool_id": (0, 0),
        "blocks": [{"size": size * MIB, "state": state, "frames": frames} for size, state, frames in blocks],
    }
    timed = [{**event, "time_us": 1_700_000_000_000_000 + 500_000 * n} for n, event in enumerate(events)]
    return {"segments": [segment], "device_traces": [[], timed]}
