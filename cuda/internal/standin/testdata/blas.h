// What cuBLASLt's descriptors hold.
#pragma once

#include "standin.h"

#include <cublasLt.h>

enum { A, B, C, D, MATRICES };

typedef struct {
    Object object;
    cublasComputeType_t compute;
    cudaDataType scale;
    int32_t transpose[2]; // of A and B
    uint32_t epilogue;
    CUdeviceptr bias;
} Operation;

typedef struct {
    Object object;
    cudaDataType type;
    uint64_t rows, columns;
    int64_t leading, stride;
    int32_t batch;
} Layout;

typedef struct {
    Object object;
    uint64_t workspace;
    uint32_t reductions, alignment[MATRICES];
} Preference;

#define REQUIRE_DESCRIPTOR(handle, kind) REQUIRE(is_live(handle, kind), CUBLAS_STATUS_INVALID_VALUE, "no such " kind)
#define REQUIRE_BLAS(handle) \
    REQUIRE(is_current(handle, "cuBLASLt handle"), CUBLAS_STATUS_NOT_INITIALIZED, "no such handle in the current context")
