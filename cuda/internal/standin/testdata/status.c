// Statuses by name, so that tests need none of their numbers.
#include "standin.h"

#include <cublasLt.h>

#define NAMED(status) {#status, status}

static const struct {
    const char *name;
    int status;
} statuses[] = {
    NAMED(CUDA_ERROR_INVALID_VALUE),
    NAMED(CUDA_ERROR_OUT_OF_MEMORY),
    NAMED(CUDA_ERROR_NOT_INITIALIZED),
    NAMED(CUDA_ERROR_NO_DEVICE),
    NAMED(CUDA_ERROR_INVALID_DEVICE),
    NAMED(CUDA_ERROR_INVALID_IMAGE),
    NAMED(CUDA_ERROR_INVALID_CONTEXT),
    NAMED(CUDA_ERROR_INVALID_HANDLE),
    NAMED(CUDA_ERROR_ILLEGAL_STATE),
    NAMED(CUDA_ERROR_NOT_FOUND),
    NAMED(CUDA_ERROR_ILLEGAL_ADDRESS),
    NAMED(CUDA_ERROR_NOT_SUPPORTED),
    NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
    NAMED(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED),
    NAMED(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD),
    NAMED(CUDA_ERROR_INVALID_CLUSTER_SIZE),
    NAMED(CUBLAS_STATUS_SUCCESS),
    NAMED(CUBLAS_STATUS_NOT_INITIALIZED),
    NAMED(CUBLAS_STATUS_ALLOC_FAILED),
    NAMED(CUBLAS_STATUS_INVALID_VALUE),
    NAMED(CUBLAS_STATUS_EXECUTION_FAILED),
    NAMED(CUBLAS_STATUS_NOT_SUPPORTED),
};

const char *status_name(const char *prefix, int status) {
    for (size_t i = 0; i < COUNT(statuses); i++)
        if (statuses[i].status == status && !strncmp(statuses[i].name, prefix, strlen(prefix))) return statuses[i].name;
    return NULL;
}

int status_named(const char *name) {
    for (size_t i = 0; i < COUNT(statuses); i++)
        if (!strcmp(statuses[i].name, name)) return statuses[i].status;
    return NOT_REFUSED;
}

CUresult cuGetErrorString(CUresult status, const char **text) {
    *text = status_name("CUDA_", status);
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
