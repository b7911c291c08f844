// What the files of the stand-in share. Every entry point is declared by NVIDIA's headers, which
// decide its symbol, its layouts and its constants.
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

// ledger.c

enum { NOT_REFUSED = -1 };
int enter_call(const char *name);
void leave_call(int *refusal);
int broke(int status, const char *rule);
void trace(const char *format, ...) __attribute__((format(printf, 1, 2)));

// CALL begins an entry point. It holds the one lock until the function returns.
#define CALL                                                                   \
    __attribute__((cleanup(leave_call))) int refusal = enter_call(__func__);   \
    if (refusal != NOT_REFUSED) return refusal

// REQUIRE records a broken rule, so that a test sees it even if the caller drops the status.
#define REQUIRE(condition, status, rule) \
    if (!(condition)) return broke(status, rule)

// Object begins whatever a handle points to. None is ever freed, so no handle comes twice.
typedef struct Object {
    const char *kind;
    struct Object *context; // null for what belongs to none
    struct Object *next;
} Object;

extern Object *live;
void *create(const char *kind, Object *context, size_t size);
void destroy(void *object);
bool is_live(const void *handle, const char *kind);
bool is_kind(const Object *object, const char *kind);

// status.c

const char *status_name(const char *prefix, int status);
int status_named(const char *name);

// device.c

typedef struct {
    const char *name;
    int major, minor, multiprocessors, shared_opt_in;
    size_t memory;
} Card;

extern bool initialised;
extern int driver_version;
const Card *card_of(CUdevice device); // null if there is none

#define REQUIRE_INIT REQUIRE(initialised, CUDA_ERROR_NOT_INITIALIZED, "cuInit was not called")
#define REQUIRE_DEVICE(device) \
    REQUIRE_INIT;              \
    REQUIRE(card_of(device), CUDA_ERROR_INVALID_DEVICE, "there is no such device")

// context.c

extern int pushed; // on all threads
Object *current(void);
const Card *current_card(void);
bool is_current(const void *handle, const char *kind); // live, and of the current context

#define CALL_IN_CONTEXT \
    CALL;               \
    REQUIRE(current(), CUDA_ERROR_INVALID_CONTEXT, "the thread has no current context")
#define REQUIRE_HANDLE(handle, kind) \
    REQUIRE(is_current(handle, kind), CUDA_ERROR_INVALID_HANDLE, "no such " kind " in the current context")

// memory.c

void *device_bytes(CUdeviceptr address, size_t size); // null unless they lie in one allocation

// stream.c

// Work runs when its stream is waited for, as late as CUDA allows. It gets a copy of its arguments.
typedef CUresult Work(const void *arguments);
CUresult enqueue(CUstream stream, Work *work, const void *arguments, size_t size);
CUresult finish_all_streams(void);
bool is_capturing(CUstream stream);
CUresult check_unsafe_call(void);

// For the calls that a capture forbids unless it is relaxed.
#define UNSAFE_IN_CAPTURE                  \
    CUresult unsafe = check_unsafe_call(); \
    if (unsafe) return unsafe
