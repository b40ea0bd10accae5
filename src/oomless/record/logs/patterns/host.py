"""How Python, the system, schedulers and notebooks say that CPU RAM ran out."""

from .base import ErrorPattern

_SIGKILL = "SIGKILL gives no reason. `dmesg -T | grep -i kill` on that machine says whether it was the OOM killer."

HOST = [
    ErrorPattern(
        "host_allocator",
        "host_oom",
        "proof",
        r"defaultcpuallocator: (cant allocate|not enough) memory|torch: not enough memory"
        r"|unable to allocate [\d.]+ [kmgtpe]ib for an array|std::bad_alloc|caught memoryerror in",
    ),
    ErrorPattern("host_allocator", "host_oom", "proof", r"(^|[\s.])(_?Array)?MemoryError(:|$)", whole_line=True),
    ErrorPattern(
        "mmap",
        "host_oom",
        "likely",
        r"unable to mmap .{0,300}? cannot allocate memory",
        "A mapping failed. That is either RAM or too many mappings: compare with `sysctl vm.max_map_count`.",
    ),
    ErrorPattern("fork", "host_oom", "proof", r"errno 12\]", under=r"popen_fork|os\.fork|dataloader\.py"),
    ErrorPattern("host_allocator", "host_oom", "proof", r"errno 12\]|\(os error 12\)"),
    # Windows translates its messages, so these go by the number: 8 and 14 say that memory is short, 1450 that resources
    # are, and 1455 that the page file is. A process that cannot start ends with 0xC0000017 or 0xC000012D.
    ErrorPattern(
        "commit_limit",
        "host_oom",
        "proof",
        r"winerror (8|14|1455)\]|winerror 1455|error code: <?1455|os error 1455|paging file is too small"
        r"|0xc0000017|0xc000012d|3221225495|3221225773|-1073741801|-1073741523",
    ),
    ErrorPattern(
        "commit_limit",
        "host_oom",
        "likely",
        r"winerror 1450|os error 1450|error code: <1450",
        "Windows lacked a resource. That is usually memory, but can be handles.",
    ),
    ErrorPattern(  # "DLL load failed" gives the message without its number
        "commit_limit",
        "host_oom",
        "proof",
        r"DLL load failed.*(页面文件太小|分頁檔太小|ページング ?ファイル|페이징 파일|подкачки|Auslagerungsdatei"
        r"|fichier de pagination|archivo de paginaci|arquivo de pagina|file di paging)",
        whole_line=True,
    ),
    ErrorPattern(
        "kernel",
        "host_oom",
        "proof",
        r"(memory cgroup)? out of memory: kill(ed)? process|invoked oom-killer|oom-kill:constraint",
        outside=True,
    ),
    ErrorPattern(
        "job_limit",
        "host_oom",
        "proof",
        r"detected \d+ oom.kill event|task(s)? [\d,-]+: out of memory|oomkilled(?!:? false)|exceeded (job|step) memory"
        r"|node was low on resource: memory|state\W? out_of_memory",
        "The limit was that of the job or its container, which may be less than the machine has.",
        outside=True,
    ),
    ErrorPattern(
        "ray",
        "host_oom",
        "proof",
        r"due to the node running low on memory|killed due to memory pressure|more than \d+% of the memory on node",
        "Ray kills the newest task on a full node, which need not be the largest.",
    ),
    ErrorPattern(
        "worker_killed",
        "host_oom",
        "likely",
        r"worker \(pid \d+\) is killed by signal: killed",
        _SIGKILL,
    ),
    ErrorPattern(
        "killed",
        "host_oom",
        "likely",
        r"exitcode\W? -9|signal 9 \(sigkill\) received|terminated with (code -9|signal sigkill)"
        r"|return code = -9|died with <signals.sigkill|exit(ed)? (with)? (code|status)?\W? 137(?!\d)",
        _SIGKILL,
        outside=True,
    ),
    ErrorPattern(
        "killed",
        "host_oom",
        "likely",
        r"^\W*Killed(: 9)?\W*$|line \d+: +\d+ Killed\b|^\[\d+\][\d +-]+[Kk]illed |^zsh: killed|task \d+: Killed"
        r"|(\d|/s|/it)\W?Killed$",
        _SIGKILL,
        outside=True,
        whole_line=True,
    ),
]
