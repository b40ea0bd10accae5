// The runtime's calls about devices, versions and errors.
#include "core/device.h"

#include <stdio.h>

static PER_THREAD Status last_error;

Status noted(Status status) {
    if (status) last_error = status;
    return status;
}

EXPORT Status cudaGetLastError(void) {
    Status status = last_error;
    last_error = SUCCESS;
    return status;
}

EXPORT Status cudaPeekAtLastError(void) { return last_error; }
EXPORT const char *cudaGetErrorName(Status status) { return status_name(status); }
EXPORT const char *cudaGetErrorString(Status status) { return status_text(status); }

EXPORT Status cudaRuntimeGetVersion(int *version) {
    *version = runtime_version();
    return SUCCESS;
}

EXPORT Status cudaDriverGetVersion(int *version) {
    *version = runtime_version() > DRIVER_VERSION ? runtime_version() : DRIVER_VERSION;
    return SUCCESS;
}

EXPORT Status cudaGetDeviceCount(int *count) {
    Status status = initialise();
    *count = status ? 0 : device_count;
    return noted(status);
}

EXPORT Status cudaGetDevice(int *device) {
    *device = current_device;
    return noted(initialise());
}

// Since CUDA 12, selecting a device opens its context.
EXPORT Status cudaSetDevice(int device) {
    TRY(noted(open_context(device)));
    current_device = device;
    context_is_bound = true;
    return SUCCESS;
}

EXPORT Status cudaInitDevice(int device) { return noted(open_context(device)); }

EXPORT Status cudaDeviceSynchronize(void) {
    TRY(noted(enter()));
    wait_for_device(current_device);
    return SUCCESS;
}

EXPORT Status cudaDeviceGetAttribute(int *value, int attribute, int device) {
    TRY(noted(check_device(device)));
    *value = device_attribute(attribute, device);
    return SUCCESS;
}

EXPORT Status cudaDeviceGetPCIBusId(char *text, int size, int device) {
    TRY(noted(check_device(device)));
    snprintf(text, size, "%04X:%02X:00.0", pci_domain(devices[device].gpu), pci_bus(devices[device].gpu));
    return SUCCESS;
}

EXPORT Status cudaDeviceCanAccessPeer(int *can, int device, int peer) {
    TRY(noted(check_device(device)));
    TRY(noted(check_device(peer)));
    *can = device != peer && gpu_of(device)->has_nvlink && gpu_of(device)->capability == gpu_of(peer)->capability;
    return SUCCESS;
}

EXPORT Status cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
    TRY(noted(enter()));
    return noted(open_context(peer));
}

EXPORT Status cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    if (least) *least = 0;
    if (greatest) *greatest = -5;
    return noted(enter());
}

SUCCEED(cudaDeviceDisablePeerAccess)
SUCCEED(cudaDeviceSetCacheConfig)
SUCCEED(cudaDeviceSetLimit)
SUCCEED(cudaDeviceSetSharedMemConfig)
SUCCEED(cudaProfilerStart)
SUCCEED(cudaProfilerStop)
SUCCEED(cudaSetDeviceFlags)
REFUSE(cudaDeviceReset, noted(NOT_SUPPORTED), "a virtual context lasts as long as its process")
