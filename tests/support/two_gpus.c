/* A stand-in for the CUDA driver, with two GPUs. It runs no kernel.
 *
 * Each launch and wait is printed with the names of its streams. What the driver refuses across
 * contexts is refused here too. Built as libcuda.so.1.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_SUPPORTED = 801 };
enum { GPUS = 2, MOST = 256 };

/* The GPU's address for write-combined memory is this far from the host's. */
#define WRITE_COMBINED_SHIFT ((uintptr_t)1 << 40)

typedef struct Object {
    struct Object *context, *recorded;
    int gpu;
    unsigned flags;
    char name[16];
} Object;

typedef struct {
    uintptr_t start, size, shift;
    int gpu, is_host;
} Allocation;

static Object contexts[GPUS] = {{&contexts[0], NULL, 0, 0, "default0"},
                                {&contexts[1], NULL, 1, 0, "default1"}};
static Allocation allocations[MOST];
static int allocation_count;
static __thread Object *stack[MOST];
static __thread int top;

#define CURRENT stack[top]
#define ANSWER(out, value) return *(out) = (value), 0
#define IGNORED(name) int name(void) { return 0; }

static Object *new_object(void)
{
    Object *object = calloc(1, sizeof *object);
    object->context = CURRENT;
    return object;
}

/* A context stands for its own default streams. */
static Object *resolved(Object *stream) { return (uintptr_t)stream <= 2 ? CURRENT : stream; }

IGNORED(cuInit) IGNORED(cuDevicePrimaryCtxRelease) IGNORED(cuCtxSynchronize) IGNORED(cuMemFree)
IGNORED(cuMemFreeHost) IGNORED(cuStreamDestroy) IGNORED(cuStreamSynchronize) IGNORED(cuEventDestroy)
IGNORED(cuEventQuery) IGNORED(cuLibraryUnload) IGNORED(cuThreadExchangeStreamCaptureMode)
IGNORED(cuMemcpyHtoD) IGNORED(cuMemcpyHtoDAsync) IGNORED(cuMemcpyDtoH) IGNORED(cuMemcpyDtoHAsync)

int cuDriverGetVersion(int *version) { ANSWER(version, DRIVER_VERSION); }
int cuGetErrorName(int error, const char **text) { ANSWER(text, "refused by the stand-in"); }
int cuGetErrorString(int error, const char **text) { return cuGetErrorName(error, text); }
int cuDeviceGetCount(int *count) { ANSWER(count, GPUS); }
int cuDeviceGet(int *device, int gpu) { ANSWER(device, gpu); }
int cuDeviceGetName(char *name, int size, int gpu) { return snprintf(name, size, "GPU %d", gpu), 0; }
int cuDeviceGetUuid(char *uuid, int gpu) { return memset(uuid, gpu, 16), 0; }
int cuMemGetInfo(size_t *unused, size_t *total) { ANSWER(unused, *total = 1 << 30); }

int cuDeviceGetAttribute(int *value, int attribute, int gpu)
{
    enum { MAJOR = 75, SHARED_OPT_IN = 97 };
    ANSWER(value, attribute == MAJOR ? 9 : attribute == SHARED_OPT_IN ? 1 << 16 : 0);
}

int cuDevicePrimaryCtxRetain(Object **context, int gpu) { ANSWER(context, &contexts[gpu]); }
int cuCtxGetCurrent(Object **context) { ANSWER(context, CURRENT); }
int cuCtxPushCurrent(Object *context) { ANSWER(&stack[++top], context); }
int cuCtxPopCurrent(Object **context)
{
    if (context)
        *context = CURRENT;
    return top ? (top--, 0) : INVALID_CONTEXT;
}

int cuCtxSetCurrent(Object *context)
{
    top = context ? top + !top : top - !!top;
    return context && (CURRENT = context), 0;
}

int cuCtxGetDevice_v2(int *gpu, Object *context)
{
    return (context = resolved(context)) ? (*gpu = context->gpu, 0) : INVALID_CONTEXT;
}

int cuCtxGetDevice(int *gpu) { return cuCtxGetDevice_v2(gpu, NULL); }

int cuCtxGetId(Object *context, uint64_t *id)
{
    return (context = resolved(context)) ? (*id = 100 + context->gpu, 0) : INVALID_CONTEXT;
}

static int allocate(uintptr_t *address, size_t size, int is_host, uintptr_t shift)
{
    *address = (uintptr_t)aligned_alloc(256, (size + 256) / 256 * 256);
    allocations[allocation_count++ % MOST] =
        (Allocation){*address, size, shift, CURRENT->gpu, is_host};
    return 0;
}

int cuMemAlloc(uintptr_t *address, size_t size) { return allocate(address, size, 0, 0); }

int cuMemHostAlloc(uintptr_t *address, size_t size, unsigned flags)
{
    return allocate(address, size, 1, flags & 4 ? WRITE_COMBINED_SHIFT : 0);
}

int cuPointerGetAttribute(void *out, int attribute, uintptr_t address)
{
    enum { MEMORY_TYPE = 2, DEVICE_POINTER = 3, IS_MANAGED = 8, DEVICE_ORDINAL = 9 };
    for (const Allocation *each = allocations; each < allocations + MOST; each++) {
        if (address - each->start >= each->size)
            continue;
        switch (attribute) {
        case MEMORY_TYPE: ANSWER((int *)out, each->is_host ? 1 : 2);
        case DEVICE_POINTER: ANSWER((uintptr_t *)out, address + each->shift);
        case IS_MANAGED: ANSWER((char *)out, 0);
        case DEVICE_ORDINAL: ANSWER((int *)out, each->gpu);
        }
    }
    return INVALID_VALUE;
}

int cuMemHostGetDevicePointer(uintptr_t *out, uintptr_t address)
{
    return cuPointerGetAttribute(out, 3, address);
}

int cuStreamCreate(Object **stream, unsigned flags)
{
    *stream = new_object();
    (*stream)->flags = flags;
    return sprintf((*stream)->name, "side%d", CURRENT->gpu), 0;
}

int cuStreamGetFlags(Object *stream, unsigned *flags) { ANSWER(flags, resolved(stream)->flags); }
int cuStreamGetCtx(Object *stream, Object **context) { ANSWER(context, resolved(stream)->context); }
int cuStreamGetDevice(Object *stream, int *gpu) { ANSWER(gpu, resolved(stream)->context->gpu); }
int cuStreamIsCapturing(Object *stream, int *status) { ANSWER(status, 0); }
int cuStreamGetCaptureInfo(Object *stream, int *status) { ANSWER(status, 0); }
int cuEventCreate(Object **event) { ANSWER(event, new_object()); }

int cuEventRecord(Object *event, Object *stream)
{
    event->recorded = resolved(stream);
    return event->context == event->recorded->context ? 0 : INVALID_HANDLE;
}

int cuStreamWaitEvent(Object *stream, Object *event)
{
    return dprintf(1, "%s waits for %s\n", resolved(stream)->name, event->recorded->name), 0;
}

int cuLibraryLoadData(Object **library) { ANSWER(library, new_object()); }
int cuKernelGetFunction(Object **function) { ANSWER(function, new_object()); }

/* Unlike a function, a kernel is of no context, and runs in its stream's. */
int cuLibraryGetKernel(Object **kernel) { ANSWER(kernel, calloc(1, sizeof **kernel)); }
int cuKernelGetAttribute(int *value, int attribute) { ANSWER(value, attribute ? 0 : 1024); }

int cuLaunchKernel(Object *function, int grid_x, int grid_y, int grid_z, int block_x, int block_y,
                   int block_z, int shared, Object *stream)
{
    if (function->context && function->context != resolved(stream)->context)
        return INVALID_HANDLE;
    return dprintf(1, "launch on %s\n", resolved(stream)->name), 0;
}

typedef struct {
    unsigned sizes[7];
    Object *stream;
} Config;

int cuLaunchKernelEx(const Config *config, Object *function)
{
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, config->stream);
}

static int not_supported(void) { return NOT_SUPPORTED; }

int cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *status)
{
    int is_second = !strcmp(name, "cuGetProcAddress") ||
                    (!strcmp(name, "cuCtxGetDevice") && version >= 13000);
    char symbol[MOST];
    snprintf(symbol, sizeof symbol, "%s%s", name, is_second ? "_v2" : "");
    void *found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol);
    if (status)
        *status = 0;
    ANSWER(out, found ? found : (void *)not_supported);
}
