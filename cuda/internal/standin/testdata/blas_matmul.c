// cuBLASLt's product, D = alpha·op(A)·op(B) + beta·C + bias, on column-major matrices.
#include "blas.h"

typedef struct {
    Operation operation;
    Layout layout[MATRICES];
    uint64_t m, n, k;
    CUdeviceptr address[MATRICES], workspace;
    size_t workspace_size;
    double alpha, beta;
} Product;

// Algorithm is what the heuristic puts in a cublasLtMatmulAlgo_t. It needs all that it was offered.
typedef struct {
    uint64_t m, n, k, workspace;
    uint32_t alignment[MATRICES], bias_alignment;
} Algorithm;
_Static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t), "an Algorithm must fit");

#define NAME(constant) \
    case constant: return #constant

static const char *type_name(cudaDataType type) {
    switch (type) {
        NAME(CUDA_R_16F);
        NAME(CUDA_R_16BF);
        NAME(CUDA_R_32F);
        NAME(CUDA_R_64F);
    default: return NULL;
    }
}

static const char *compute_name(cublasComputeType_t compute) {
    switch (compute) {
        NAME(CUBLAS_COMPUTE_32F);
        NAME(CUBLAS_COMPUTE_32F_FAST_TF32);
        NAME(CUBLAS_COMPUTE_64F);
    default: return NULL;
    }
}

static size_t size_of(cudaDataType type) { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }

typedef union {
    float value;
    uint32_t bits;
} Float;

static double load(cudaDataType type, const void *array, size_t i) {
    switch (type) {
    case CUDA_R_64F: return ((const double *)array)[i];
    case CUDA_R_32F: return ((const float *)array)[i];
    case CUDA_R_16F: return ((const _Float16 *)array)[i];
    default: return (Float){.bits = (uint32_t)((const uint16_t *)array)[i] << 16}.value;
    }
}

static void store(cudaDataType type, void *array, size_t i, double value) {
    switch (type) {
    case CUDA_R_64F: ((double *)array)[i] = value; break;
    case CUDA_R_32F: ((float *)array)[i] = value; break;
    case CUDA_R_16F: ((_Float16 *)array)[i] = value; break;
    default: ((uint16_t *)array)[i] = (Float){value}.bits >> 16; // truncated: tests use values that fit
    }
}

static bool has_bias(const Product *p) { return p->operation.epilogue == CUBLASLT_EPILOGUE_BIAS; }

static bool is_transposed(const Product *p, int matrix) { return matrix <= B && p->operation.transpose[matrix] == CUBLAS_OP_T; }

static uint64_t rows_of(const Product *p, int matrix) {
    return is_transposed(p, matrix) ? p->layout[matrix].columns : p->layout[matrix].rows;
}

static uint64_t columns_of(const Product *p, int matrix) {
    return is_transposed(p, matrix) ? p->layout[matrix].rows : p->layout[matrix].columns;
}

static size_t index_of(const Product *p, int matrix, size_t set, size_t row, size_t column) {
    const Layout *layout = &p->layout[matrix];
    return set * layout->stride + (is_transposed(p, matrix) ? column + row * layout->leading : row + column * layout->leading);
}

static cublasStatus_t describe(Product *p, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t layouts[MATRICES]) {
    REQUIRE_DESCRIPTOR(operation, "operation");
    p->operation = *(Operation *)operation;
    for (int i = A; i <= D; i++) {
        REQUIRE_DESCRIPTOR(layouts[i], "layout");
        const Layout *layout = memcpy(&p->layout[i], layouts[i], sizeof *layout);
        REQUIRE(layout->rows && layout->columns && layout->batch > 0, CUBLAS_STATUS_INVALID_VALUE, "a matrix is empty");
        REQUIRE(layout->leading >= (int64_t)layout->rows, CUBLAS_STATUS_INVALID_VALUE, "columns overlap");
        REQUIRE(layout->batch == p->layout[A].batch, CUBLAS_STATUS_INVALID_VALUE, "the batch counts differ");
        REQUIRE(type_name(layout->type) && layout->type == p->layout[A].type, CUBLAS_STATUS_NOT_SUPPORTED,
                "the stand-in does not know the types");
    }
    for (int i = A; i <= B; i++)
        REQUIRE(is_transposed(p, i) || p->operation.transpose[i] == CUBLAS_OP_N, CUBLAS_STATUS_INVALID_VALUE, "unknown transpose");
    REQUIRE(has_bias(p) || p->operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT, CUBLAS_STATUS_NOT_SUPPORTED,
            "the stand-in does not know the epilogue");

    cudaDataType type = p->layout[A].type;
    cublasComputeType_t compute = p->operation.compute;
    bool wide = type == CUDA_R_64F, tf32 = type == CUDA_R_32F && compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    REQUIRE(tf32 || compute == (wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F), CUBLAS_STATUS_NOT_SUPPORTED,
            "the compute type does not go with the matrices");
    REQUIRE(p->operation.scale == (wide ? CUDA_R_64F : CUDA_R_32F), CUBLAS_STATUS_NOT_SUPPORTED,
            "the scale type does not go with the compute type");

    p->m = rows_of(p, A), p->k = columns_of(p, A), p->n = columns_of(p, B);
    REQUIRE(rows_of(p, B) == p->k && rows_of(p, C) == p->m && columns_of(p, C) == p->n && rows_of(p, D) == p->m &&
                columns_of(p, D) == p->n,
            CUBLAS_STATUS_INVALID_VALUE, "the shapes do not agree");
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                                              cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int *found) {
    *found = 0; // so a refusal with CUBLAS_STATUS_SUCCESS is a search that finds nothing
    CALL;
    REQUIRE_BLAS(handle);
    REQUIRE_DESCRIPTOR(wishes, "preference");
    REQUIRE(wanted > 0, CUBLAS_STATUS_INVALID_VALUE, "no result is wanted");
    Product p;
    cublasStatus_t status = describe(&p, operation, (cublasLtMatrixLayout_t[]){a, b, c, d});
    if (status) return status;

    const Preference *preference = (Preference *)wishes;
    CUdeviceptr bias = p.operation.bias | 256; // the header: its value here gives the alignment to expect
    Algorithm algorithm = {p.m, p.n, p.k, preference->workspace, .bias_alignment = bias & -bias};
    memcpy(algorithm.alignment, preference->alignment, sizeof algorithm.alignment);
    memset(results, 0, wanted * sizeof *results);
    memcpy(&results[0].algo, &algorithm, sizeof algorithm);
    results[0].workspaceSize = algorithm.workspace;
    *found = 1;
    trace("heuristic %s %s workspace %lu%s", type_name(p.layout[A].type), compute_name(p.operation.compute), algorithm.workspace,
          preference->reductions == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE ? "" : " with rounded partial sums");
    return CUBLAS_STATUS_SUCCESS;
}

static CUresult run_product(const void *arguments) {
    const Product *p = arguments;
    cudaDataType type = p->layout[A].type;
    size_t sets = p->layout[A].batch;
    void *data[MATRICES], *bias = has_bias(p) ? device_bytes(p->operation.bias, p->m * size_of(type)) : NULL;
    for (int i = A; i <= D; i++) {
        size_t last = index_of(p, i, sets - 1, rows_of(p, i) - 1, columns_of(p, i) - 1);
        data[i] = device_bytes(p->address[i], (last + 1) * size_of(type));
        REQUIRE(data[i], CUDA_ERROR_ILLEGAL_ADDRESS, "a queued product's matrix is not in one device allocation");
    }
    REQUIRE(bias || !has_bias(p), CUDA_ERROR_ILLEGAL_ADDRESS, "a queued product's bias is not in one device allocation");
    REQUIRE(!p->workspace_size || device_bytes(p->workspace, p->workspace_size), CUDA_ERROR_ILLEGAL_ADDRESS,
            "a queued product's workspace is not in one device allocation");
    for (size_t set = 0; set < sets; set++)
        for (size_t column = 0; column < p->n; column++)
            for (size_t row = 0; row < p->m; row++) {
                double sum = 0;
                for (size_t i = 0; i < p->k; i++)
                    sum += load(type, data[A], index_of(p, A, set, row, i)) * load(type, data[B], index_of(p, B, set, i, column));
                sum *= p->alpha;
                if (p->beta != 0) sum += p->beta * load(type, data[C], index_of(p, C, set, row, column));
                if (bias) sum += load(type, bias, row);
                store(type, data[D], index_of(p, D, set, row, column), sum);
            }
    trace("product");
    return CUDA_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha, const void *a,
                              cublasLtMatrixLayout_t a_layout, const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *chosen, void *workspace, size_t workspace_size, cudaStream_t stream) {
    CALL;
    REQUIRE_BLAS(handle);
    Product p = {
        .address = {(CUdeviceptr)a, (CUdeviceptr)b, (CUdeviceptr)c, (CUdeviceptr)d},
        .workspace = (CUdeviceptr)workspace,
        .workspace_size = workspace_size,
    };
    cublasStatus_t status = describe(&p, operation, (cublasLtMatrixLayout_t[]){a_layout, b_layout, c_layout, d_layout});
    if (status) return status;
    p.alpha = load(p.operation.scale, alpha, 0);
    p.beta = load(p.operation.scale, beta, 0);

    Algorithm algorithm;
    memcpy(&algorithm, chosen, sizeof algorithm);
    REQUIRE(algorithm.m == p.m && algorithm.n == p.n && algorithm.k == p.k, CUBLAS_STATUS_NOT_SUPPORTED,
            "the algorithm was chosen for another product");
    for (int i = A; i <= D; i++)
        REQUIRE(algorithm.alignment[i] && p.address[i] % algorithm.alignment[i] == 0, CUBLAS_STATUS_NOT_SUPPORTED,
                "a matrix is less aligned than the heuristic was told");
    REQUIRE(!has_bias(&p) || p.operation.bias % algorithm.bias_alignment == 0, CUBLAS_STATUS_NOT_SUPPORTED,
            "the bias is less aligned than the heuristic was told");
    REQUIRE(workspace_size >= algorithm.workspace, CUBLAS_STATUS_INVALID_VALUE, "the workspace is too small");
    REQUIRE(p.workspace % 256 == 0, CUBLAS_STATUS_INVALID_VALUE, "the workspace is not aligned to 256 bytes");
    return enqueue(stream, run_product, &p, sizeof p) ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}
