// The driver's calls about devices, contexts and streams. A context's handle is its Device.
#include <stdio.h>

#include "core/device.h"

EXPORT Status cuInit(unsigned flags) { return initialise(); }

EXPORT Status cuDriverGetVersion(int *version) {
    *version = DRIVER_VERSION;
    return SUCCESS;
}

EXPORT Status cuGetErrorString(Status status, const char **text) {
    *text = status_text(status);
    return SUCCESS;
}

EXPORT Status cuGetErrorName(Status status, const char **name) {
    *name = status_name(status);
    return SUCCESS;
}

EXPORT Status cuDeviceGetCount(int *count) {
    TRY(initialise());
    *count = device_count;
    return SUCCESS;
}

EXPORT Status cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return check_device(ordinal);
}

EXPORT Status cuDeviceGetAttribute(int *value, int attribute, int device) {
    TRY(check_device(device));
    *value = device_attribute(attribute, device);
    return SUCCESS;
}

EXPORT Status cuDeviceGetName(char *name, int size, int device) {
    TRY(check_device(device));
    snprintf(name, size, "%s", gpu_of(device)->name);
    return SUCCESS;
}

EXPORT Status cuDeviceGetUuid(unsigned char uuid[16], int device) {
    TRY(check_device(device));
    gpu_uuid(devices[device].gpu, uuid);
    return SUCCESS;
}

ALIAS(cuDeviceGetUuid_v2, cuDeviceGetUuid)

EXPORT Status cuDeviceTotalMem_v2(size_t *bytes, int device) {
    TRY(check_device(device));
    *bytes = gpu_of(device)->capacity;
    return SUCCESS;
}

EXPORT Status cuDeviceComputeCapability(int *major, int *minor, int device) {
    TRY(check_device(device));
    *major = gpu_of(device)->capability / 10;
    *minor = gpu_of(device)->capability % 10;
    return SUCCESS;
}

EXPORT Status cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    TRY(check_device(device));
    *flags = 0;
    *active = devices[device].has_context;
    return SUCCESS;
}

EXPORT Status cuDevicePrimaryCtxRetain(Device **context, int device) {
    TRY(open_context(device));
    *context = &devices[device];
    return SUCCESS;
}

EXPORT Status cuCtxGetCurrent(Device **context) {
    *context = context_is_bound ? &devices[current_device] : NULL;
    return SUCCESS;
}

EXPORT Status cuCtxSetCurrent(Device *context) {
    context_is_bound = context;
    current_device = context ? context - devices : 0;
    return SUCCESS;
}

static PER_THREAD Device *covered[8];
static PER_THREAD size_t depth;

EXPORT Status cuCtxPushCurrent_v2(Device *context) {
    if (depth == COUNT(covered)) return INVALID_VALUE;
    cuCtxGetCurrent(&covered[depth++]);
    return cuCtxSetCurrent(context);
}

EXPORT Status cuCtxPopCurrent_v2(Device **context) {
    if (context) cuCtxGetCurrent(context);
    return cuCtxSetCurrent(depth ? covered[--depth] : NULL);
}

EXPORT Status cuCtxGetDevice(int *device) {
    *device = current_device;
    return initialise();
}

EXPORT Status cuCtxGetDevice_v2(int *device, Device *context) {
    *device = context ? context - devices : current_device;
    return initialise();
}

EXPORT Status cuCtxGetLimit(size_t *value, int limit) {
    static const size_t DEFAULTS[] = {KIB, MIB, 8 * MIB};  // of the stack, the printf buffer and the heap
    *value = (size_t)limit < COUNT(DEFAULTS) ? DEFAULTS[limit] : 0;
    return SUCCESS;
}

EXPORT Status cuCtxSynchronize(void) {
    TRY(enter());
    wait_for_device(current_device);
    return SUCCESS;
}

EXPORT Status cuStreamCreate(void **stream, unsigned flags) { return create_stream(stream, flags, 0); }
EXPORT Status cuStreamSynchronize(void *stream) { return begin_work(stream); }

EXPORT Status cuStreamDestroy_v2(void *stream) {
    destroy_stream(stream);
    return SUCCESS;
}

EXPORT Status cuStreamGetCtx(void *stream, Device **context) {
    *context = &devices[stream_of(stream)->device];
    return enter();
}

SUCCEED(cuCtxSetLimit)
SUCCEED(cuDevicePrimaryCtxRelease)
SUCCEED(cuDevicePrimaryCtxRelease_v2)
SUCCEED(cuLogsRegisterCallback)
SUCCEED(cuLogsUnregisterCallback)

#define PRIMARY_ONLY "the virtual GPU offers only the primary context"
REFUSE(cuCtxCreate_v2, NOT_SUPPORTED, PRIMARY_ONLY)
REFUSE(cuCtxFromGreenCtx, NOT_SUPPORTED, PRIMARY_ONLY)
REFUSE(cuDevResourceGenerateDesc, NOT_SUPPORTED, PRIMARY_ONLY)
REFUSE(cuDevSmResourceSplitByCount, NOT_SUPPORTED, PRIMARY_ONLY)
REFUSE(cuDeviceGetDevResource, NOT_SUPPORTED, PRIMARY_ONLY)
REFUSE(cuGreenCtxCreate, NOT_SUPPORTED, PRIMARY_ONLY)
REFUSE(cuGreenCtxDestroy, NOT_SUPPORTED, PRIMARY_ONLY)
REFUSE(cuGreenCtxStreamCreate, NOT_SUPPORTED, PRIMARY_ONLY)
