// NVSHMEM, which is refused. Zero is the null pointer of the calls that return one.
#include "stub.h"

#define REASON "the virtual GPU has no NVSHMEM"

EXPORT int nvshmemid_init_status(void) { return 0; }  // not initialised
SUCCEED(nvshmemid_hostlib_finalize)

REFUSE(nvshmem_free, -1, REASON)
REFUSE(nvshmem_init, -1, REASON)
REFUSE(nvshmem_malloc, 0, REASON)
REFUSE(nvshmem_ptr, 0, REASON)
REFUSE(nvshmem_team_n_pes, -1, REASON)
REFUSE(nvshmem_team_split_strided, -1, REASON)
REFUSE(nvshmemid_hostlib_init_attr, -1, REASON)
REFUSE(nvshmemx_alltoallmem_on_stream, -1, REASON)
REFUSE(nvshmemx_broadcastmem_on_stream, -1, REASON)
REFUSE(nvshmemx_cumodule_init, -1, REASON)
REFUSE(nvshmemx_get_uniqueid, -1, REASON)
REFUSE(nvshmemx_getmem_on_stream, -1, REASON)
REFUSE(nvshmemx_mc_ptr, 0, REASON)
REFUSE(nvshmemx_putmem_on_stream, -1, REASON)
REFUSE(nvshmemx_putmem_signal_on_stream, -1, REASON)
REFUSE(nvshmemx_set_attr_uniqueid_args, -1, REASON)
REFUSE(nvshmemx_signal_wait_until_on_stream, -1, REASON)
