// GPUDirect Storage, which is refused.
#include "stub.h"

#define REASON "the virtual GPU has no GPUDirect Storage"

enum { PLATFORM_NOT_SUPPORTED = 5007 };

REFUSE(cuFileBufDeregister, PLATFORM_NOT_SUPPORTED, REASON)
REFUSE(cuFileBufRegister, PLATFORM_NOT_SUPPORTED, REASON)
REFUSE(cuFileHandleDeregister, PLATFORM_NOT_SUPPORTED, REASON)
REFUSE(cuFileHandleRegister, PLATFORM_NOT_SUPPORTED, REASON)

EXPORT long cuFileRead(void) {
    refuse(__func__, REASON);
    return -PLATFORM_NOT_SUPPORTED;
}

EXPORT long cuFileWrite(void) {
    refuse(__func__, REASON);
    return -PLATFORM_NOT_SUPPORTED;
}
