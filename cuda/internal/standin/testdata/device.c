// The driver's version, and its cards.
#include "standin.h"

#include <stdio.h>

static const Card cards[] = {
    {"Stand-in Hopper", 9, 0, 132, 227 << 10, 80ul << 30},
    {"Stand-in Ampere", 8, 6, 84, 99 << 10, 24ul << 30},
};

bool initialised;
int driver_version = CUDA_VERSION;

void standin_set_version(int version) { driver_version = version; }

const Card *card_of(CUdevice device) { return (size_t)device < COUNT(cards) ? &cards[device] : NULL; }

CUresult cuInit(unsigned flags) {
    CALL;
    REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = driver_version;
    return CUDA_SUCCESS;
}

// NVRTC 12.9 calls this in any libcuda that it finds, without checking that it is there.
CUresult cuGetExportTable(const void **table, const CUuuid *id) { return CUDA_ERROR_NOT_FOUND; }

CUresult cuDeviceGetCount(int *count) {
    CALL;
    REQUIRE_INIT;
    *count = COUNT(cards);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    CALL;
    REQUIRE_DEVICE(ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    CALL;
    REQUIRE_DEVICE(device);
    memset(name, '?', size); // nothing is promised about what follows the name
    snprintf(name, size, "%s", cards[device].name);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    CALL;
    REQUIRE_DEVICE(device);
    *bytes = cards[device].memory;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    CALL;
    REQUIRE_DEVICE(device);
    const Card *card = &cards[device];
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = card->major; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = card->minor; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = card->multiprocessors; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = card->shared_opt_in; break;
    default: return broke(CUDA_ERROR_INVALID_VALUE, "the stand-in does not know the attribute");
    }
    return CUDA_SUCCESS;
}
