// NVML: what monitors see. It lists every card, whatever CUDA_VISIBLE_DEVICES says, and works in a forked child.
// A device's handle is its Card in the ledger.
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

static int index_of(const Card *card) { return card - ledger->cards; }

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
    return open_ledger() ? give(count, ledger->card_count) : NVML_DRIVER_NOT_LOADED;
}

EXPORT Result nvmlDeviceGetHandleByIndex(unsigned index, Card **card) {
    if (!open_ledger()) return NVML_DRIVER_NOT_LOADED;
    if (index >= ledger->card_count) return NVML_INVALID_ARGUMENT;
    *card = &ledger->cards[index];
    return NVML_SUCCESS;
}

EXPORT Result nvmlDeviceGetHandleByUUID(const char *uuid, Card **card) {
    if (!open_ledger()) return NVML_DRIVER_NOT_LOADED;
    return nvmlDeviceGetHandleByIndex(card_with_uuid(uuid), card) ? NVML_NOT_FOUND : NVML_SUCCESS;
}

EXPORT Result nvmlDeviceGetHandleByPciBusId(const char *address, Card **card) {
    if (!open_ledger()) return NVML_DRIVER_NOT_LOADED;
    return nvmlDeviceGetHandleByIndex(card_at_pci_address(address), card) ? NVML_NOT_FOUND : NVML_SUCCESS;
}

ALIAS(nvmlDeviceGetCount_v2, nvmlDeviceGetCount)
ALIAS(nvmlDeviceGetHandleByIndex_v2, nvmlDeviceGetHandleByIndex)
ALIAS(nvmlDeviceGetHandleByPciBusId_v2, nvmlDeviceGetHandleByPciBusId)

EXPORT Result nvmlDeviceGetIndex(Card *card, unsigned *index) { return give(index, index_of(card)); }
ALIAS(nvmlDeviceGetMinorNumber, nvmlDeviceGetIndex)
EXPORT Result nvmlDeviceGetName(Card *card, char *text, unsigned size) { return give_text(text, size, card->name); }

EXPORT Result nvmlDeviceGetUUID(Card *card, char *text, unsigned size) {
    char uuid[41];
    card_uuid_text(index_of(card), uuid);
    return give_text(text, size, uuid);
}

EXPORT Result nvmlDeviceGetCudaComputeCapability(Card *card, unsigned *major, unsigned *minor) {
    *major = card->capability / 10;
    return give(minor, card->capability % 10);
}

typedef struct {
    char legacy_address[16];
    unsigned domain, bus, device, product, subsystem;
    char address[32];
} PciInfo;

EXPORT Result nvmlDeviceGetPciInfo_v3(Card *card, PciInfo *pci) {
    *pci = (PciInfo){.domain = pci_domain(index_of(card)), .bus = pci_bus(index_of(card)), .product = 0x10de};
    card_pci_address(index_of(card), pci->address);
    return give_text(pci->legacy_address, sizeof pci->legacy_address, pci->address + 4);
}

typedef struct {
    uint64_t total, available, used;
} Memory;

typedef struct {
    unsigned version;
    uint64_t total, reserved, available, used;
} MemoryV2;

EXPORT Result nvmlDeviceGetMemoryInfo(Card *card, Memory *memory) {
    uint64_t available = free_bytes(index_of(card));
    *memory = (Memory){card->capacity, available, card->capacity - available};
    return NVML_SUCCESS;
}

EXPORT Result nvmlDeviceGetMemoryInfo_v2(Card *card, MemoryV2 *memory) {
    uint64_t available = free_bytes(index_of(card));
    *memory = (MemoryV2){memory->version, card->capacity, 0, available, card->capacity - available};
    return NVML_SUCCESS;
}

// The first version of nvmlProcessInfo_t ends before `instances`.
typedef struct {
    unsigned pid;
    uint64_t bytes;
    unsigned instances[2];
} Process;

static Result list_processes(const Card *card, unsigned *count, char *processes, size_t stride) {
    unsigned room = processes ? *count : 0;
    *count = 0;
    for (uint32_t i = 0; i < ledger->holding_count; i++) {
        const Holding *holding = &ledger->holdings[i];
        if (holding->card != index_of(card) || !is_live(holding)) continue;
        Process process = {holding->pid, held_bytes(holding), {UINT_MAX, UINT_MAX}};
        if (*count < room) memcpy(processes + *count * stride, &process, stride);
        ++*count;
    }
    return *count > room ? NVML_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

EXPORT Result nvmlDeviceGetComputeRunningProcesses(Card *card, unsigned *count, void *processes) {
    return list_processes(card, count, processes, offsetof(Process, instances));
}

EXPORT Result nvmlDeviceGetComputeRunningProcesses_v2(Card *card, unsigned *count, void *processes) {
    return list_processes(card, count, processes, sizeof(Process));
}

ALIAS(nvmlDeviceGetComputeRunningProcesses_v3, nvmlDeviceGetComputeRunningProcesses_v2)

// The card is idle and has no sensors. Scripts log these figures without expecting an error, so they read zero.
EXPORT Result nvmlDeviceGetUtilizationRates(Card *card, unsigned rates[2]) {
    rates[0] = rates[1] = 0;
    return NVML_SUCCESS;
}

EXPORT Result nvmlDeviceGetPowerUsage(Card *card, unsigned *value) { return give(value, 0); }
EXPORT Result nvmlDeviceGetTemperature(Card *card, int sensor, unsigned *value) { return give(value, 0); }
ALIAS(nvmlDeviceGetClockInfo, nvmlDeviceGetTemperature)
ALIAS(nvmlDeviceGetComputeMode, nvmlDeviceGetPowerUsage)
ALIAS(nvmlDeviceGetFanSpeed, nvmlDeviceGetPowerUsage)
ALIAS(nvmlDeviceGetGraphicsRunningProcesses, nvmlDeviceGetPowerUsage)
ALIAS(nvmlDeviceGetGraphicsRunningProcesses_v2, nvmlDeviceGetPowerUsage)
ALIAS(nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlDeviceGetPowerUsage)
ALIAS(nvmlDeviceGetPerformanceState, nvmlDeviceGetPowerUsage)

// Triton divides by this.
EXPORT Result nvmlDeviceGetMaxClockInfo(Card *card, int clock, unsigned *megahertz) { return give(megahertz, 1500); }

EXPORT Result nvmlDeviceGetP2PStatus(Card *card, Card *peer, int capability, unsigned *status) {
    enum { P2P_OK = 0, P2P_NOT_SUPPORTED = 5 };
    return give(status, has_nvlink(card) && card->capability == peer->capability ? P2P_OK : P2P_NOT_SUPPORTED);
}

SUCCEED(nvmlDeviceGetGpuFabricInfoV)  // the caller's zeroed state means that there is no fabric
SUCCEED(nvmlDeviceSetCpuAffinity)

// Real cards give this answer for what they lack, so callers expect it, and it is no refusal.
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
