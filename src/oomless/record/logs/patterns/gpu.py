"""How PyTorch, the driver and the GPU's libraries say that its memory ran out."""

from .base import ErrorPattern

GPU = [
    ErrorPattern(
        "pinned",
        "host_oom",
        "likely",
        r"(cuda|hip) error: out of memory|cuda runtime error \(2\)",
        "CUDA failed while pinning memory, so it was page-locked CPU RAM that ran out. Try pin_memory=False, in the "
        "DataLoader or in DeepSpeed's offload settings.",
        under=r"pin.?memory",
    ),
    ErrorPattern("own_cap", "gpu_oom", "proof", r"(error: cuda out of memory\W)? allocation was preemptively rejected"),
    ErrorPattern("exabyte", "gpu_oom", "proof", r"tried to allocate more than 1 eb"),
    ErrorPattern("block_limit", "gpu_oom", "proof", r"can not allocate memory block with size larger than"),
    ErrorPattern(
        "allocator",
        "gpu_oom",
        "proof",
        r"out of memory\W? tried to allocate|mps backend out of memory|would exceed allowed memory"
        r"|error: (cuda|hip|xpu|npu|musa|mlu|gcu|dpcpp|opencl) out of memory(?!\W? tried)"
        r"|outofmemoryerror: allocation on device(?!\d* would)|(?<!you)tried to allocate [\d.]+ [kmg]ib\W? gpu",
    ),
    ErrorPattern("allocator", "gpu_oom", "proof", r"^(CUDA|HIP|XPU) out of memory\W*$", whole_line=True),
    ErrorPattern("block_limit", "gpu_oom", "proof", r"error: invalid buffer size"),
    ErrorPattern(
        "caught",
        "gpu_oom",
        "proof",
        r"ran out of memory (on gpu|with exception|in validation|\W? (skip|retry))|attempting to recover from oom"
        r"|(out of memory|oom)[a-z,.:;!-]{0,24}? skip(ping|ped)? (the|this|current)? (batch|step|iter|sample)"
        r"|skip(ping|ped) (the|this)? (batch|step|iteration|sample)\d* \W? (due to|because of|after) (an?)? (cuda|gpu)?"
        r" (oom|out of memory)",
    ),
    ErrorPattern(
        "nccl",
        "gpu_oom",
        "proof",
        r"(cuda|hip) failure \d* out of memory|failed to cuda calloc",
        "NCCL allocates outside PyTorch's allocator, and cannot use the memory that PyTorch has cached.",
    ),
    ErrorPattern(
        "driver",
        "gpu_oom",
        "proof",
        r"thcudacheck fail .{0,200}? error=2 : out of memory|runtime error \(2\) : out of memory"
        r"|(cuda|hip|driver) error: out of memory|error \[cuda\]: out of memory|cuda_error_out_of_memory"
        r"|ur_result_error_out_of_(device_memory|resources)|out of memory allocating",
        "This error comes from the driver and gives no figures. If it came at the first use of the GPU, that was "
        "already full.",
    ),
    ErrorPattern(
        "driver",
        "gpu_oom",
        "possible",
        r"handle_0 internal assert failed",
        "PyTorch could not load the driver's library. It often first needs that to report that memory ran out.",
    ),
    ErrorPattern(
        "nvml",
        "gpu_oom",
        "likely",
        r"nvml_success == .{0,120}? internal assert failed at .{0,200}? cudacachingallocator",
        "PyTorch's allocator asks NVML for figures when it has run out, and asserts if NVML refuses, as it does on "
        "MIG slices and Jetson. So this assertion usually stands in for an out-of-memory error.",
    ),
    ErrorPattern(
        "library", "gpu_oom", "proof", r"cudnn_status_alloc_failed|cudnn_status_\w{0,30}device_allocation_failed"
    ),
    ErrorPattern(
        "library",
        "gpu_oom",
        "likely",
        r"cublas_status_alloc_failed",
        "cuBLAS could not allocate. That usually means a full GPU, but it also follows a bad index.",
    ),
    ErrorPattern(
        "library",
        "gpu_oom",
        "likely",
        r"unable to find a valid cudnn algorithm|was unable to find an engine",
        "cuDNN found no algorithm. That usually means no room for a workspace, but can be a mismatched cuDNN.",
    ),
    ErrorPattern(
        "library",
        "gpu_oom",
        "possible",
        r"cublas_status_not_initialized|cudnn_status_(not_initialized|internal_error|execution_failed)",
        "A full GPU can cause this error. So can a bad index, mismatched libraries or a faulty GPU: rerun with "
        "CUDA_LAUNCH_BLOCKING=1 and watch nvidia-smi.",
    ),
]
