// NVML: what monitors see. It lists every gpu, whatever CUDA_VISIBLE_DEVICES says, and works in a forked child.
// A device's handle is its Gpu in the ledger.
#include <stdio.h>
#include <string.h>

#include "nvml/nvml.h"

typedef enum {
    NVML_SUCCESS = 0,
    NVML_INVALID_ARGUMENT = 2,
    NVML_NOT_SUPPORTED = 3,
    NVML_NOT_FOUND = 6,
    NVML_INSUFFICIENT_SIZE = 7,
    NVML_DRIVER_NOT_LOADED = 9,
} Result;

static int index_of(const Gpu *gpu) { return gpu - ledger->gpus; }

static Result give(unsigned *target, unsigned value) {
    *target = value;
    return NVML_SUCCESS;
}

static Result give_text(char *target, unsigned size, const char *text) {
    return (unsigned)snprintf(target, size, "%s", text) < size ? NVML_SUCCESS : NVML_INSUFFICIENT_SIZE;
}

EXPORT Result nvmlInit(void) { return open_ledger() ? NVML_SUCCESS : NVML_DRIVER_NOT_LOADED; }
ALIAS(nvmlInit_v2, nvmlInit)
ALIAS(nvmlInitWithFlags, nvmlInit)
SUCCEED(nvmlShutdown)

EXPORT const char *nvmlErrorString(Result result) {
    switch (result) {
        case NVML_SUCCESS: return "Success";
        case NVML_INVALID_ARGUMENT: return "Invalid Argument";
        case NVML_NOT_SUPPORTED: return "Not Supported";
        case NVML_NOT_FOUND: return "Not Found";
        case NVML_INSUFFICIENT_SIZE: return "Insufficient Size";
        case NVML_DRIVER_NOT_LOADED: return "Driver Not Loaded";
    }
    return "Unknown Error";
}

EXPORT Result nvmlSystemGetDriverVersion(char *text, unsigned size) { return give_text(text, size, DRIVER_RELEASE); }
EXPORT Result nvmlSystemGetNVMLVersion(char *text, unsigned size) {
    return give_text(text, size, "13." DRIVER_RELEASE);
}
EXPORT Result nvmlSystemGetCudaDriverVersion(unsigned *version) { return give(version, DRIVER_VERSION); }
ALIAS(nvmlSystemGetCudaDriverVersion_v2, nvmlSystemGetCudaDriverVersion)

EXPORT Result nvmlSystemGetProcessName(unsigned pid, char *text, unsigned size) {
    return process_name(pid, text, size) ? NVML_SUCCESS : NVML_NOT_FOUND;
}

EXPORT Result nvmlDeviceGetCount(unsigned *count) {
    return open_ledger() ? give(count, ledger->gpu_count) : NVML_DRIVER_NOT_LOADED;
}

EXPORT Result nvmlDeviceGetHandleByIndex(unsigned index, Gpu **gpu) {
    if (!open_ledger()) return NVML_DRIVER_NOT_LOADED;
    if (index >= ledger->gpu_count) return NVML_INVALID_ARGUMENT;
    *gpu = &ledger->gpus[index];
    return NVML_SUCCESS;
}

EXPORT Result nvmlDeviceGetHandleByUUID(const char *uuid, Gpu **gpu) {
    if (!open_ledger()) return NVML_DRIVER_NOT_LOADED;
    return nvmlDeviceGetHandleByIndex(gpu_with_uuid(uuid), gpu) ? NVML_NOT_FOUND : NVML_SUCCESS;
}

EXPORT Result nvmlDeviceGetHandleByPciBusId(const char *address, Gpu **gpu) {
    if (!open_ledger()) return NVML_DRIVER_NOT_LOADED;
    return nvmlDeviceGetHandleByIndex(gpu_at_pci_address(address), gpu) ? NVML_NOT_FOUND : NVML_SUCCESS;
}

ALIAS(nvmlDeviceGetCount_v2, nvmlDeviceGetCount)
ALIAS(nvmlDeviceGetHandleByIndex_v2, nvmlDeviceGetHandleByIndex)
ALIAS(nvmlDeviceGetHandleByPciBusId_v2, nvmlDeviceGetHandleByPciBusId)

EXPORT Result nvmlDeviceGetIndex(Gpu *gpu, unsigned *index) { return give(index, index_of(gpu)); }
ALIAS(nvmlDeviceGetMinorNumber, nvmlDeviceGetIndex)
EXPORT Result nvmlDeviceGetName(Gpu *gpu, char *text, unsigned size) { return give_text(text, size, gpu->name); }

EXPORT Result nvmlDeviceGetUUID(Gpu *gpu, char *text, unsigned size) {
    char uuid[41];
    gpu_uuid_text(index_of(gpu), uuid);
    return give_text(text, size, uuid);
}

EXPORT Result nvmlDeviceGetCudaComputeCapability(Gpu *gpu, unsigned *major, unsigned *minor) {
    *major = gpu->capability / 10;
    return give(minor, gpu->capability % 10);
}

typedef struct {
    char legacy_address[16];
    unsigned domain, bus, device, product, subsystem;
    char address[32];
} PciInfo;

EXPORT Result nvmlDeviceGetPciInfo_v3(Gpu *gpu, PciInfo *pci) {
    *pci = (PciInfo){.domain = pci_domain(index_of(gpu)), .bus = pci_bus(index_of(gpu)), .product = 0x10de};
    gpu_pci_address(index_of(gpu), pci->address);
    return give_text(pci->legacy_address, sizeof pci->legacy_address, pci->address + 4);
}

typedef struct {
    uint64_t total, available, used;
} Memory;

typedef struct {
    unsigned version;
    uint64_t total, reserved, available, used;
} MemoryV2;

EXPORT Result nvmlDeviceGetMemoryInfo(Gpu *gpu, Memory *memory) {
    ledger->was_measured = true;
    uint64_t available = free_bytes(index_of(gpu));
    *memory = (Memory){gpu->capacity, available, gpu->capacity - available};
    return NVML_SUCCESS;
}

EXPORT Result nvmlDeviceGetMemoryInfo_v2(Gpu *gpu, MemoryV2 *memory) {
    ledger->was_measured = true;
    uint64_t available = free_bytes(index_of(gpu));
    *memory = (MemoryV2){memory->version, gpu->capacity, 0, available, gpu->capacity - available};
    return NVML_SUCCESS;
}

// The first version of nvmlProcessInfo_t ends before `instances`.
typedef struct {
    unsigned pid;
    uint64_t bytes;
    unsigned instances[2];
} Process;

static Result list_processes(const Gpu *gpu, unsigned *count, char *processes, size_t stride) {
    unsigned room = processes ? *count : 0;
    *count = 0;
    for (uint32_t i = 0; i < ledger->holding_count; i++) {
        const Holding *holding = &ledger->holdings[i];
        if (holding->gpu != index_of(gpu) || !is_live(holding)) continue;
        Process process = {holding->pid, held_bytes(holding), {UINT_MAX, UINT_MAX}};
        if (*count < room) memcpy(processes + *count * stride, &process, stride);
        ++*count;
    }
    return *count > room ? NVML_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

EXPORT Result nvmlDeviceGetComputeRunningProcesses(Gpu *gpu, unsigned *count, void *processes) {
    return list_processes(gpu, count, processes, offsetof(Process, instances));
}

EXPORT Result nvmlDeviceGetComputeRunningProcesses_v2(Gpu *gpu, unsigned *count, void *processes) {
    return list_processes(gpu, count, processes, sizeof(Process));
}

ALIAS(nvmlDeviceGetComputeRunningProcesses_v3, nvmlDeviceGetComputeRunningProcesses_v2)

// The gpu is idle and has no sensors. Scripts log these figures without expecting an error, so they read zero.
EXPORT Result nvmlDeviceGetUtilizationRates(Gpu *gpu, unsigned rates[2]) {
    rates[0] = rates[1] = 0;
    return NVML_SUCCESS;
}

EXPORT Result nvmlDeviceGetPowerUsage(Gpu *gpu, unsigned *value) { return give(value, 0); }
EXPORT Result nvmlDeviceGetTemperature(Gpu *gpu, int sensor, unsigned *value) { return give(value, 0); }
ALIAS(nvmlDeviceGetClockInfo, nvmlDeviceGetTemperature)
ALIAS(nvmlDeviceGetComputeMode, nvmlDeviceGetPowerUsage)
ALIAS(nvmlDeviceGetFanSpeed, nvmlDeviceGetPowerUsage)
ALIAS(nvmlDeviceGetGraphicsRunningProcesses, nvmlDeviceGetPowerUsage)
ALIAS(nvmlDeviceGetGraphicsRunningProcesses_v2, nvmlDeviceGetPowerUsage)
ALIAS(nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlDeviceGetPowerUsage)
ALIAS(nvmlDeviceGetPerformanceState, nvmlDeviceGetPowerUsage)

// Triton divides by this.
EXPORT Result nvmlDeviceGetMaxClockInfo(Gpu *gpu, int clock, unsigned *megahertz) { return give(megahertz, 1500); }

EXPORT Result nvmlDeviceGetP2PStatus(Gpu *gpu, Gpu *peer, int capability, unsigned *status) {
    enum { P2P_OK = 0, P2P_NOT_SUPPORTED = 5 };
    return give(status, gpu->has_nvlink && gpu->capability == peer->capability ? P2P_OK : P2P_NOT_SUPPORTED);
}

SUCCEED(nvmlDeviceGetGpuFabricInfoV)  // the caller's zeroed state means that there is no fabric
SUCCEED(nvmlDeviceSetCpuAffinity)

// Real gpus give this answer for what they lack, so callers expect it, and it is no refusal.
#define LACKING(name) \
    EXPORT Result name(void) { return NVML_NOT_SUPPORTED; }

LACKING(nvmlDeviceGetCpuAffinity)
LACKING(nvmlDeviceGetCurrPcieLinkGeneration)
LACKING(nvmlDeviceGetCurrPcieLinkWidth)
LACKING(nvmlDeviceGetDecoderUtilization)
LACKING(nvmlDeviceGetDisplayActive)
LACKING(nvmlDeviceGetDisplayMode)
LACKING(nvmlDeviceGetEccMode)
LACKING(nvmlDeviceGetEncoderUtilization)
LACKING(nvmlDeviceGetEnforcedPowerLimit)
LACKING(nvmlDeviceGetFieldValues)
LACKING(nvmlDeviceGetMaxPcieLinkGeneration)
LACKING(nvmlDeviceGetMaxPcieLinkWidth)
LACKING(nvmlDeviceGetMigMode)
LACKING(nvmlDeviceGetNvLinkRemoteDeviceType)
LACKING(nvmlDeviceGetNvLinkRemotePciInfo_v2)
LACKING(nvmlDeviceGetNvLinkState)
LACKING(nvmlDeviceGetPcieThroughput)
LACKING(nvmlDeviceGetPersistenceMode)
LACKING(nvmlDeviceGetPowerManagementLimit)
LACKING(nvmlDeviceGetProcessUtilization)
LACKING(nvmlDeviceGetSerial)
LACKING(nvmlDeviceGetTotalEccErrors)
LACKING(nvmlDeviceGetTotalEnergyConsumption)
