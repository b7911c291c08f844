// The records that tests read: broken rules, decoded calls and live objects.
#include "standin.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

typedef struct {
    FILE *file;
    char *text, *taken;
    size_t size;
} Log;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *call;
static Log broken, decoded, leaked;
static char refused_call[64];
static int refused_status;

Object *live;

static FILE *writer(Log *log) {
    if (!log->file) log->file = open_memstream(&log->text, &log->size);
    return log->file;
}

// The text is valid until the log is next taken.
static const char *take(Log *log) {
    pthread_mutex_lock(&lock);
    fclose(writer(log));
    free(log->taken);
    *log = (Log){.taken = log->text};
    pthread_mutex_unlock(&lock);
    return log->taken;
}

int enter_call(const char *name) {
    pthread_mutex_lock(&lock);
    call = name;
    return strcmp(name, refused_call) ? NOT_REFUSED : refused_status;
}

void leave_call(int *refusal) { pthread_mutex_unlock(&lock); }

int broke(int status, const char *rule) {
    fprintf(writer(&broken), "%s: %s\n", call, rule);
    return status;
}

void trace(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(writer(&decoded), format, arguments);
    va_end(arguments);
    fputc('\n', writer(&decoded));
}

void *create(const char *kind, Object *context, size_t size) {
    Object *object = calloc(1, size);
    *object = (Object){kind, context, live};
    return live = object;
}

void destroy(void *object) {
    Object **link = &live;
    while (*link != object) link = &(*link)->next;
    *link = (*link)->next;
}

bool is_kind(const Object *object, const char *kind) { return !strcmp(object->kind, kind); }

bool is_live(const void *handle, const char *kind) {
    for (Object *object = live; object; object = object->next)
        if (object == handle) return is_kind(object, kind);
    return false;
}

const char *standin_broken(void) { return take(&broken); }

const char *standin_decoded(void) { return take(&decoded); }

const char *standin_live(void) {
    pthread_mutex_lock(&lock);
    for (Object *object = live; object; object = object->next) fprintf(writer(&leaked), "%s\n", object->kind);
    for (int i = 0; i < pushed; i++) fputs("push of a context\n", writer(&leaked));
    pthread_mutex_unlock(&lock);
    return take(&leaked);
}

// Makes an entry point return a status, and do nothing. An empty name ends that.
bool standin_refuse(const char *name, const char *status) {
    pthread_mutex_lock(&lock);
    snprintf(refused_call, sizeof refused_call, "%s", name);
    int known = refused_status = status_named(status);
    pthread_mutex_unlock(&lock);
    return known != NOT_REFUSED;
}
