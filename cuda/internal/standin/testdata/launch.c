// Modules and launches. A kernel does not execute: when its turn comes, its launch is traced.
#include "standin.h"

#include <elf.h>
#include <stdio.h>

enum { SHARED_WITHOUT_OPT_IN = 48 << 10, MAX_THREADS = 1024, MAX_GRID_YZ = 65535, MAX_PORTABLE_CLUSTER = 8 };

// A module has one kernel, so it serves as that function's handle too.
typedef struct {
    Object object;
    char kernel[128];
    int max_shared;
} Module;

typedef struct {
    Module *module;
    CUlaunchConfig config;
    unsigned cluster[3];
    bool overlaps;
    uint64_t parameter; // its first word
} Launch;

static bool find_in_cubin(const char *image, char *kernel) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
    if (header->e_machine != EM_CUDA) return false;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(image + header->e_shoff);
    const char *names = image + sections[header->e_shstrndx].sh_offset;
    for (int i = 0; i < header->e_shnum; i++)
        if (sscanf(names + sections[i].sh_name, ".nv.constant0.%127s", kernel) == 1) return true; // its parameters
    return false;
}

static bool find_kernel(const char *image, char *kernel) {
    if (!strncmp(image, ELFMAG, SELFMAG)) return find_in_cubin(image, kernel);
    const char *entry = strstr(image, ".entry");
    return entry && sscanf(entry, ".entry %127[^(]", kernel) == 1;
}

CUresult cuModuleLoadData(CUmodule *handle, const void *image) {
    CALL_IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    Module *module;
    char kernel[sizeof module->kernel];
    REQUIRE(find_kernel(image, kernel), CUDA_ERROR_INVALID_IMAGE, "neither a cubin nor PTX with a kernel");
    module = create("module", current(), sizeof *module);
    strcpy(module->kernel, kernel);
    module->max_shared = SHARED_WITHOUT_OPT_IN;
    *handle = (CUmodule)module;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    CALL_IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    REQUIRE_HANDLE(module, "module");
    destroy(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    CALL_IN_CONTEXT;
    REQUIRE_HANDLE(module, "module");
    REQUIRE(!strcmp(name, ((Module *)module)->kernel), CUDA_ERROR_NOT_FOUND, "the module has no such kernel");
    *function = (CUfunction)module;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    CALL_IN_CONTEXT;
    REQUIRE_HANDLE(function, "module");
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_INVALID_VALUE,
            "the stand-in does not know the attribute");
    REQUIRE(value >= 0 && value <= current_card()->shared_opt_in, CUDA_ERROR_INVALID_VALUE, "more shared memory than the card has");
    ((Module *)function)->max_shared = value;
    return CUDA_SUCCESS;
}

static CUresult run_launch(const void *arguments) {
    const Launch *l = arguments;
    const CUlaunchConfig *c = &l->config;
    REQUIRE(is_live(l->module, "module"), CUDA_ERROR_INVALID_HANDLE, "a queued kernel was unloaded");
    trace("launch %s(%#lx) grid %ux%ux%u block %ux%ux%u shared %u cluster %ux%ux%u%s", l->module->kernel, l->parameter,
          c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ, c->sharedMemBytes,
          l->cluster[0], l->cluster[1], l->cluster[2], l->overlaps ? " overlapping" : "");
    return CUDA_SUCCESS;
}

static CUresult read_attribute(Launch *launch, const CUlaunchAttribute *attribute) {
    const CUlaunchConfig *config = &launch->config;
    switch (attribute->id) {
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: {
        unsigned x = attribute->value.clusterDim.x, y = attribute->value.clusterDim.y, z = attribute->value.clusterDim.z;
        REQUIRE(current_card()->major >= 9, CUDA_ERROR_NOT_SUPPORTED, "clusters need compute capability 9.0");
        REQUIRE(x && y && z && x * y * z <= MAX_PORTABLE_CLUSTER, CUDA_ERROR_INVALID_CLUSTER_SIZE, "a cluster has 1 to 8 blocks");
        REQUIRE(config->gridDimX % x == 0 && config->gridDimY % y == 0 && config->gridDimZ % z == 0,
                CUDA_ERROR_INVALID_CLUSTER_SIZE, "the cluster does not divide the grid");
        memcpy(launch->cluster, (unsigned[]){x, y, z}, sizeof launch->cluster);
        return CUDA_SUCCESS;
    }
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
        REQUIRE(current_card()->major >= 9, CUDA_ERROR_NOT_SUPPORTED, "overlapping needs compute capability 9.0");
        REQUIRE(driver_version >= 12030 || !is_capturing(config->hStream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                "overlapping in a graph needs CUDA 12.3");
        launch->overlaps = attribute->value.programmaticStreamSerializationAllowed;
        return CUDA_SUCCESS;
    default:
        return broke(CUDA_ERROR_INVALID_VALUE, "the stand-in does not know the attribute");
    }
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
    CALL_IN_CONTEXT;
    REQUIRE_HANDLE(function, "module");
    Launch launch = {(Module *)function, *config};
    uint64_t threads = (uint64_t)config->blockDimX * config->blockDimY * config->blockDimZ;
    REQUIRE(threads && threads <= MAX_THREADS, CUDA_ERROR_INVALID_VALUE, "a block has 1 to 1024 threads");
    REQUIRE(config->gridDimX && config->gridDimY && config->gridDimZ, CUDA_ERROR_INVALID_VALUE, "the grid is empty");
    REQUIRE(config->gridDimX <= INT32_MAX && config->gridDimY <= MAX_GRID_YZ && config->gridDimZ <= MAX_GRID_YZ,
            CUDA_ERROR_INVALID_VALUE, "the grid is too large");
    REQUIRE(config->sharedMemBytes <= (unsigned)launch.module->max_shared, CUDA_ERROR_INVALID_VALUE,
            "more shared memory than the kernel was allowed");
    REQUIRE(parameters && parameters[0] && !extra, CUDA_ERROR_INVALID_VALUE, "the parameter must come in kernelParams alone");
    memcpy(&launch.parameter, parameters[0], sizeof launch.parameter);
    for (unsigned i = 0; i < config->numAttrs; i++) {
        CUresult status = read_attribute(&launch, &config->attrs[i]);
        if (status) return status;
    }
    return enqueue(config->hStream, run_launch, &launch, sizeof launch);
}
