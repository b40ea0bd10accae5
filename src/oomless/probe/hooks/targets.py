"""Every function of torch and of the standard library that the probe patches, each listed once.

`hooks` turns calls into signals. A part that must change what a call does intercepts the same target. A target that is
missing is recorded as a fault, and so becomes a gap. An integration lists its own library's.
"""

from __future__ import annotations

from torch.utils.data import DataLoader

from ..compat.dataloader import BaseIterator
from ..heartbeat import COLLECTIVE_NAMES
from .patch import Overrides, Target

_LOADER, _FETCH = "torch.utils.data.dataloader", "torch.utils.data._utils.fetch"
_C10D = "torch.distributed.distributed_c10d"

# Processes and threads
EXCEPTHOOK = Target("sys:excepthook")
THREAD_EXCEPTHOOK = Target("threading:excepthook")
THREAD_START = Target("threading:Thread._bootstrap_inner")
PROCESS_START = Target("multiprocessing.process:BaseProcess._bootstrap")
CHILD_POLLS = (
    Target("subprocess:Popen._handle_exitstatus"),
    Target("multiprocessing.popen_fork:Popen.poll"),
    Target("multiprocessing.popen_forkserver:Popen.poll"),
)
PICKLE_FOR_CHILD = Target("multiprocessing.reduction:dump")
QUEUE_ERROR = Target("multiprocessing.queues:Queue._on_queue_feeder_error")

# Training
BACKWARD = Target("torch.autograd:backward")
GRAD = Target("torch.autograd:grad")
SAVED_TENSORS_HOOKS_ENTER = Target("torch.autograd.graph:saved_tensors_hooks.__enter__")
SAVED_TENSORS_HOOKS_EXIT = Target("torch.autograd.graph:saved_tensors_hooks.__exit__")
INFERENCE_MODE_EXIT = Target("torch:inference_mode.__exit__")
OPTIMIZER_INIT = Target("torch.optim:Optimizer.__init__")
MODULE_CALL = Target("torch.nn:Module.__call__")
MODULE_TRAIN = Target("torch.nn:Module.train")
MODULE_APPLY = Target("torch.nn:Module._apply")
SEQUENTIAL_FORWARD = Target("torch.nn:Sequential.forward")
BATCH_NORM_INIT = Target("torch.nn.modules.batchnorm:_BatchNorm.__init__")
COMPILE = Target("torch:compile", optional=True)
LOAD = Target("torch:load")
SAVE = Target("torch:save")
WRITE_ARCHIVE = Target("torch.serialization:_save")
LOAD_FROM_URL = Target("torch.hub:load_state_dict_from_url")
LOAD_STATE_DICT = Target("torch.nn:Module.load_state_dict")
RANDOM_INITIALISERS = tuple(
    Target(f"torch.nn.init:{name}_")
    for name in (
        "uniform",
        "normal",
        "trunc_normal",
        "kaiming_uniform",
        "kaiming_normal",
        "xavier_uniform",
        "xavier_normal",
    )
)
DISTRIBUTED_SAVE = Target("torch.distributed.checkpoint:save", optional=True)

# Data loading
LOADER_SET = Target(f"{_LOADER}:DataLoader.__setattr__")
LOADER_ITER = Target(f"{_LOADER}:DataLoader.__iter__")
LOADER_NEW_ITERATOR = Target(f"{_LOADER}:DataLoader._get_iterator")
OWN_ITER = Overrides("__iter__", DataLoader)
OWN_NEW_ITERATOR = Overrides("_get_iterator", DataLoader)
ITERATOR_INIT = Target(f"{_LOADER}:_BaseDataLoaderIter.__init__")
NEXT_BATCH = Target(f"{_LOADER}:_BaseDataLoaderIter.__next__")
NEXT_INDICES = Target(f"{_LOADER}:_BaseDataLoaderIter._next_index")
ITERATOR_RESET = Target(f"{_LOADER}:_BaseDataLoaderIter._reset")
START_ALONE = Target(f"{_LOADER}:_SingleProcessDataLoaderIter.__init__")
START_WORKERS = Target(f"{_LOADER}:_MultiProcessingDataLoaderIter.__init__")
ASK_WORKER = Target(f"{_LOADER}:_MultiProcessingDataLoaderIter._try_put_index")
LOAD_BATCH = Overrides("_next_data", BaseIterator)
FETCH_BY_INDEX = Target(f"{_FETCH}:_MapDatasetFetcher.fetch")
FETCH_FROM_STREAM = Target(f"{_FETCH}:_IterableDatasetFetcher.fetch")

# CUDA
CUDA_INIT = Target("torch._C:_cuda_init")
SET_DEVICE = Target("torch.cuda:set_device")
MEMORY_INFO = (Target("torch.cuda:mem_get_info"), Target("torch._C:_accelerator_getMemoryInfo", optional=True))
SET_MEMORY_FRACTION = Target("torch.cuda:set_per_process_memory_fraction")
RECORD_MEMORY_HISTORY = Target("torch.cuda.memory:_record_memory_history")
OUT_OF_MEMORY_INIT = Target("torch.cuda:OutOfMemoryError.__init__")
MEMORY_STATS = (Target("torch._C:_cuda_memoryStats"), Target("torch._C:_accelerator_getDeviceStats", optional=True))
RESET_PEAKS = (
    Target("torch._C:_cuda_resetPeakMemoryStats"),
    Target("torch._C:_accelerator_resetPeakStats", optional=True),
)
SHARE_STORAGE = Target("torch:UntypedStorage._share_cuda_")
OPEN_SHARED_STORAGE = Target("torch:UntypedStorage._new_shared_cuda")
LOAD_LIBRARY = Target("torch:ops.load_library")
LIBRARY_IMPL = Target("torch.library:Library.impl")

# DataParallel
BROADCAST = Target("torch._C:_broadcast")
BROADCAST_COALESCED = Target("torch._C:_broadcast_coalesced")
NCCL_REDUCE = Target("torch._C:_nccl_reduce", optional=True)

# Ranks
INIT_PROCESS_GROUP = Target("torch.distributed:init_process_group")
COLLECTIVES = {name: Target(f"torch.distributed:{name}", optional=True) for name in COLLECTIVE_NAMES}
SPAWN = Target("torch.multiprocessing:start_processes")
POPEN = Target("subprocess:Popen.__init__")
LAUNCH_AGENT = Target("torch.distributed.launcher.api:launch_agent")
START_RANKS = Target("torch.distributed.elastic.agent.server.local_elastic_agent:start_processes")
CREATE_STORE = Target("torch.distributed.rendezvous:_create_c10d_store")
STORE_BARRIER = Target(f"{_C10D}:_store_based_barrier")
NEW_GROUP = Target(f"{_C10D}:_new_process_group_helper")
GLOO_INIT = Target(f"{_C10D}:ProcessGroupGloo.__init__")
GROUP_METHODS = {
    name: Target(f"torch.distributed:ProcessGroup.{name}", optional=True)
    for name in ("size", "split_group", "allgather", "gather", "allreduce", "send", "recv")
}
