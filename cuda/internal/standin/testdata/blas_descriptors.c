// cuBLASLt's handle and descriptors.
#include "blas.h"

size_t cublasLtGetVersion(void) { return CUBLAS_VER_MAJOR * 10000 + CUBLAS_VER_MINOR * 100 + CUBLAS_VER_PATCH; }

const char *cublasLtGetStatusString(cublasStatus_t status) { return status_name("CUBLAS_", status); }

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    CALL;
    REQUIRE(current(), CUBLAS_STATUS_NOT_INITIALIZED, "the thread has no current context");
    *handle = create("cuBLASLt handle", current(), sizeof(Object));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
    CALL;
    REQUIRE_BLAS(handle);
    destroy(handle);
    return finish_all_streams() ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS; // it synchronises the device
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *handle, cublasComputeType_t compute, cudaDataType_t scale) {
    CALL;
    Operation *operation = create("operation", NULL, sizeof *operation);
    *operation = (Operation){operation->object, compute, scale, {CUBLAS_OP_N, CUBLAS_OP_N}, CUBLASLT_EPILOGUE_DEFAULT};
    *handle = (cublasLtMatmulDesc_t)operation;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *handle, cudaDataType type, uint64_t rows, uint64_t columns,
                                          int64_t leading) {
    CALL;
    Layout *layout = create("layout", NULL, sizeof *layout);
    *layout = (Layout){layout->object, type, rows, columns, leading, .batch = 1};
    *handle = (cublasLtMatrixLayout_t)layout;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *handle) {
    CALL;
    Preference *preference = create("preference", NULL, sizeof *preference);
    *preference = (Preference){preference->object, 0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}};
    *handle = (cublasLtMatmulPreference_t)preference;
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t assign(void *field, size_t field_size, const void *value, size_t size) {
    REQUIRE(size == field_size, CUBLAS_STATUS_INVALID_VALUE, "the attribute has another size");
    memcpy(field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

// Each field has the type that the header's comment gives its attribute.
#define ATTRIBUTE(name, field) \
    case name: return assign(&(field), sizeof(field), value, size)
#define NO_OTHER_ATTRIBUTE \
    default: return broke(CUBLAS_STATUS_INVALID_VALUE, "the stand-in does not know the attribute")

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t size) {
    CALL;
    REQUIRE_DESCRIPTOR(handle, "operation");
    Operation *operation = (Operation *)handle;
    switch (attribute) {
        ATTRIBUTE(CUBLASLT_MATMUL_DESC_TRANSA, operation->transpose[A]);
        ATTRIBUTE(CUBLASLT_MATMUL_DESC_TRANSB, operation->transpose[B]);
        ATTRIBUTE(CUBLASLT_MATMUL_DESC_EPILOGUE, operation->epilogue);
        ATTRIBUTE(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operation->bias);
        NO_OTHER_ATTRIBUTE;
    }
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle, cublasLtMatrixLayoutAttribute_t attribute,
                                                const void *value, size_t size) {
    CALL;
    REQUIRE_DESCRIPTOR(handle, "layout");
    Layout *layout = (Layout *)handle;
    switch (attribute) {
        ATTRIBUTE(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, layout->batch);
        ATTRIBUTE(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, layout->stride);
        NO_OTHER_ATTRIBUTE;
    }
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle, cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t size) {
    CALL;
    REQUIRE_DESCRIPTOR(handle, "preference");
    Preference *preference = (Preference *)handle;
    switch (attribute) {
        ATTRIBUTE(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, preference->workspace);
        ATTRIBUTE(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, preference->reductions);
        ATTRIBUTE(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, preference->alignment[A]);
        ATTRIBUTE(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, preference->alignment[B]);
        ATTRIBUTE(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, preference->alignment[C]);
        ATTRIBUTE(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, preference->alignment[D]);
        NO_OTHER_ATTRIBUTE;
    }
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
    CALL;
    REQUIRE_DESCRIPTOR(handle, "operation");
    destroy(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
    CALL;
    REQUIRE_DESCRIPTOR(handle, "layout");
    destroy(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
    CALL;
    REQUIRE_DESCRIPTOR(handle, "preference");
    destroy(handle);
    return CUBLAS_STATUS_SUCCESS;
}
