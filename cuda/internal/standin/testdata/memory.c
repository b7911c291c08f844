// Allocations and copies.
#include "standin.h"

typedef struct {
    Object object;
    uintptr_t address;
    size_t size;
    char *bytes;
} Block;

static const char device_memory[] = "device memory", pinned_memory[] = "pinned memory";

// No device address is valid on the host, or comes twice.
static uintptr_t next_address = 1ul << 60;

static Block *block_around(const char *kind, uintptr_t address, size_t size) {
    for (Object *object = live; object; object = object->next) {
        Block *block = (Block *)object;
        if (object->kind == kind && size <= block->size && address - block->address <= block->size - size) return block;
    }
    return NULL;
}

void *device_bytes(CUdeviceptr address, size_t size) {
    Block *block = block_around(device_memory, address, size);
    return block ? block->bytes + (address - block->address) : NULL;
}

static bool is_pinned(const void *start, size_t size) { return block_around(pinned_memory, (uintptr_t)start, size); }

static size_t free_memory(void) {
    size_t left = current_card()->memory;
    Object *context = current();
    for (Object *object = live; object; object = object->next)
        if (object->kind == device_memory && object->context == context) left -= ((Block *)object)->size;
    return left;
}

static Block *allocate(const char *kind, size_t size) {
    char *bytes = malloc(size);
    if (!bytes) return NULL;
    Block *block = create(kind, current(), sizeof *block);
    block->bytes = bytes;
    block->address = (uintptr_t)bytes;
    block->size = size;
    return block;
}

static CUresult release(const char *kind, uintptr_t address) {
    UNSAFE_IN_CAPTURE;
    Block *block = block_around(kind, address, 1);
    REQUIRE(block && block->address == address, CUDA_ERROR_INVALID_VALUE, "not the start of a live allocation");
    destroy(block); // without waiting: the driver only "may", so work that is still queued on it is at fault
    free(block->bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *left, size_t *total) {
    CALL_IN_CONTEXT;
    *left = free_memory();
    *total = current_card()->memory;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    CALL_IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    REQUIRE(size, CUDA_ERROR_INVALID_VALUE, "the size is 0");
    Block *block = size <= free_memory() ? allocate(device_memory, size) : NULL;
    if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = block->address = next_address;
    next_address += (size / 256 + 2) * 256;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    CALL_IN_CONTEXT;
    return release(device_memory, address);
}

CUresult cuMemHostAlloc(void **start, size_t size, unsigned flags) {
    CALL_IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    REQUIRE(size, CUDA_ERROR_INVALID_VALUE, "the size is 0");
    Block *block = allocate(pinned_memory, size);
    if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
    trace("pin %zu%s%s%s", size, flags & CU_MEMHOSTALLOC_PORTABLE ? " portable" : "",
          flags & CU_MEMHOSTALLOC_DEVICEMAP ? " mapped" : "", flags & CU_MEMHOSTALLOC_WRITECOMBINED ? " write-combined" : "");
    *start = block->bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *start) {
    CALL_IN_CONTEXT;
    return release(pinned_memory, (uintptr_t)start);
}

typedef struct {
    uintptr_t to, from;
    size_t size;
    char staged[]; // the source, if from is 0
} Copy;

static void *reach(uintptr_t address, size_t size) {
    return is_pinned((void *)address, size) ? (void *)address : device_bytes(address, size);
}

static CUresult run_copy(const void *arguments) {
    const Copy *copy = arguments;
    void *to = reach(copy->to, copy->size);
    const void *from = copy->from ? reach(copy->from, copy->size) : copy->staged;
    REQUIRE(to && from, CUDA_ERROR_ILLEGAL_ADDRESS, "a queued copy uses freed memory");
    memcpy(to, from, copy->size);
    return CUDA_SUCCESS;
}

static CUresult queue_copy(CUstream stream, uintptr_t to, uintptr_t from, size_t size) {
    return enqueue(stream, run_copy, &(Copy){to, from, size}, sizeof(Copy));
}

#define REQUIRE_RANGE(address, size) \
    if (size == 0) return CUDA_SUCCESS; \
    REQUIRE(device_bytes(address, size), CUDA_ERROR_INVALID_VALUE, "the bytes are not in one device allocation")

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    CALL_IN_CONTEXT;
    REQUIRE_RANGE(to, size);
    if (is_pinned(from, size)) return queue_copy(stream, to, (uintptr_t)from, size);
    // A graph would keep the address, which Go's collector does not know.
    REQUIRE(!is_capturing(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a captured copy reads memory that is not pinned");
    Copy *copy = malloc(sizeof *copy + size);
    *copy = (Copy){to, 0, size};
    memcpy(copy->staged, from, size);
    CUresult status = enqueue(stream, run_copy, copy, sizeof *copy + size);
    free(copy);
    return status;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    CALL_IN_CONTEXT;
    REQUIRE_RANGE(from, size);
    // The driver accepts other memory, but does not promise to be done with it on return.
    REQUIRE(is_pinned(to, size), CUDA_ERROR_INVALID_VALUE, "the destination is not pinned");
    return queue_copy(stream, (uintptr_t)to, from, size);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    CALL_IN_CONTEXT;
    REQUIRE_RANGE(to, size);
    REQUIRE_RANGE(from, size);
    REQUIRE(to + size <= from || from + size <= to, CUDA_ERROR_INVALID_VALUE, "the source and the destination overlap");
    return queue_copy(stream, to, from, size);
}

// Kiln does not call these two; a library that lends it memory does.

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    CALL_IN_CONTEXT;
    REQUIRE_RANGE(to, size);
    memcpy(device_bytes(to, size), from, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    CALL_IN_CONTEXT;
    REQUIRE_RANGE(from, size);
    memcpy(to, device_bytes(from, size), size);
    return CUDA_SUCCESS;
}
