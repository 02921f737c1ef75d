/* The handler that XLA calls for every kernel. It runs on XLA's threads, with no Python.
 *
 * It decides nothing: _plans.py has loaded the kernel, checked the launch, and written the plan.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "xla_ffi.h"

enum { MAX_PARAMETER_BYTES = 32768, BUCKETS = 1024, COOPERATIVE_ATTRIBUTE = 2 };

/* The start of a plan. After it come the size of each axis of vmap; a Slot for each input and then
 * each output; and the parameter buffer. */
typedef struct {
    int64_t key, grid[3], block[3], shared, is_cooperative, parameter_bytes, axis_count;
} Plan;

typedef struct {
    int64_t offset;    /* of the address among the parameters; negative if an output gives it */
    int64_t strides[]; /* in bytes, along each axis of vmap */
} Slot;

/* CUlaunchAttribute and CUlaunchConfig */
typedef struct {
    int id;
    _Alignas(8) int value[16];
} LaunchAttribute;

typedef struct {
    unsigned grid[3], block[3], shared;
    void *stream;
    LaunchAttribute *attributes;
    unsigned attribute_count;
} LaunchConfig;

static struct {
    int (*context_id)(void *context, unsigned long long *id);
    int (*launch)(const LaunchConfig *config, void *function, void **parameters, void **extra);
    int (*error_name)(int status, const char **name);
} driver;

/* Entries are only ever added, under the GIL, so readers need no lock. */
typedef struct Entry {
    unsigned long long key, context;
    void *function;
    const struct Entry *next;
} Entry;

static const Entry *_Atomic buckets[BUCKETS];

static void *current_function(unsigned long long key)
{
    unsigned long long context;
    const Entry *entry = buckets[key % BUCKETS];
    if (!entry || driver.context_id(NULL, &context))
        return NULL;
    while (entry && (entry->key != key || entry->context != context))
        entry = entry->next;
    return entry ? entry->function : NULL;
}

static XlaError *fail(const Frame *frame, const char *what, const char *detail)
{
    const Attributes *attributes = &frame->attributes;
    const Text unnamed = {"a kernel", 8};
    const Text *name = attributes->count && attributes->types[0] == STRING_ATTRIBUTE
        ? attributes->values[0]
        : &unnamed;
    char message[512];
    snprintf(message, sizeof message, "%.*s %s%s", (int)Py_MIN(name->length, 200), name->start,
             what, detail);
    ErrorRequest request = {{sizeof request, NULL}, message, FAILED_PRECONDITION};
    return frame->api->make_error(&request);
}

/* Returns NULL unless the attributes are a name, and a plan for this many buffers. */
static const Plan *plan_of(const Frame *frame)
{
    const Attributes *attributes = &frame->attributes;
    if (attributes->count != 2 || attributes->types[1] != ARRAY_ATTRIBUTE)
        return NULL;
    const Words *words = attributes->values[1];
    const Plan *plan = (const Plan *)words->items;
    if (8 * words->count < sizeof *plan || plan->parameter_bytes > MAX_PARAMETER_BYTES)
        return NULL;
    int64_t slot_words = (frame->inputs.count + frame->outputs.count) * (1 + plan->axis_count);
    size_t rest = (size_t)(plan->axis_count + slot_words + (plan->parameter_bytes + 7) / 8);
    return words->count == sizeof *plan / 8 + rest ? plan : NULL;
}

static const Slot *slot_of(const Plan *plan, int64_t number)
{
    const int64_t *sizes = (const int64_t *)(plan + 1);
    return (const Slot *)(sizes + plan->axis_count + number * (1 + plan->axis_count));
}

/* Points the parameters at each buffer's part for one item of the batch. */
static void set_addresses(const Frame *frame, const Plan *plan, int64_t item, char *parameters)
{
    const int64_t *sizes = (const int64_t *)(plan + 1), inputs = frame->inputs.count;
    for (int64_t n = 0; n < inputs + frame->outputs.count; n++) {
        const Slot *slot = slot_of(plan, n);
        char *data = (n < inputs ? frame->inputs.items[n] : frame->outputs.items[n - inputs])->data;
        for (int64_t axis = plan->axis_count, rest = item; axis--; rest /= sizes[axis])
            data += rest % sizes[axis] * slot->strides[axis];
        if (slot->offset >= 0)
            memcpy(parameters + slot->offset, &data, sizeof data);
    }
}

static int launch_batch(const Frame *frame, const Plan *plan, void *function, void *stream)
{
    LaunchAttribute cooperative = {COOPERATIVE_ATTRIBUTE, {1}};
    LaunchConfig config = {.shared = (unsigned)plan->shared, .stream = stream};
    for (int axis = 0; axis < 3; axis++) {
        config.grid[axis] = (unsigned)plan->grid[axis];
        config.block[axis] = (unsigned)plan->block[axis];
    }
    config.attributes = &cooperative;
    config.attribute_count = plan->is_cooperative != 0;

    _Alignas(16) char parameters[MAX_PARAMETER_BYTES];
    size_t size = (size_t)plan->parameter_bytes;
    memcpy(parameters, slot_of(plan, frame->inputs.count + frame->outputs.count), size);
    /* CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE, CU_LAUNCH_PARAM_END */
    void *extra[] = {(void *)1, parameters, (void *)2, &size, NULL};

    int64_t count = 1;
    for (int64_t axis = 0; axis < plan->axis_count; axis++)
        count *= ((const int64_t *)(plan + 1))[axis];
    int status = 0;
    for (int64_t item = 0; item < count && !status; item++) {
        set_addresses(frame, plan, item, parameters);
        status = driver.launch(&config, function, NULL, extra);
    }
    return status;
}

static XlaError *handle(Frame *frame)
{
    const Extension *extension = frame->head.extension;
    if (extension && extension->type == METADATA_QUERY) {
        extension->metadata->version = (Version){{sizeof(Version), NULL}, XLA_MAJOR, XLA_MINOR};
        extension->metadata->traits = FIT_FOR_COMMAND_BUFFERS;
        return NULL;
    }
    const Plan *plan = plan_of(frame);
    if (!plan)
        return fail(frame, "was not traced by this version of nx.jax_call", "");
    void *function = current_function((unsigned long long)plan->key);
    if (!function)
        return fail(frame, "is not loaded on this device. ",
                    "nx.jax_call runs only on an NVIDIA GPU, in the process that traced it.");

    StreamRequest request = {{sizeof request, NULL}, frame->call_context, NULL};
    XlaError *error = frame->api->get_stream(&request);
    int status = error ? 0 : launch_batch(frame, plan, function, request.stream);
    if (!status)
        return error;
    const char *name;
    return fail(frame, "was refused by the driver: ",
                driver.error_name(status, &name) ? "an unknown error" : name);
}

static PyObject *set_driver(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned long long at[3];
    if (!PyArg_ParseTuple(args, "KKK", at, at + 1, at + 2))
        return NULL;
    driver.context_id = (void *)(uintptr_t)at[0];
    driver.launch = (void *)(uintptr_t)at[1];
    driver.error_name = (void *)(uintptr_t)at[2];
    Py_RETURN_NONE;
}

static PyObject *add_function(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned long long key, context, function;
    if (!PyArg_ParseTuple(args, "KKK", &key, &context, &function))
        return NULL;
    Entry *entry = PyMem_RawMalloc(sizeof *entry);
    if (!entry)
        return PyErr_NoMemory();
    *entry = (Entry){key, context, (void *)(uintptr_t)function, buckets[key % BUCKETS]};
    buckets[key % BUCKETS] = entry;
    Py_RETURN_NONE;
}

static PyObject *capsule(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    return PyCapsule_New((void *)handle, NULL, NULL);
}

static PyMethodDef functions[] = {
    {"set_driver", set_driver, METH_VARARGS, NULL},
    {"add_function", add_function, METH_VARARGS, NULL},
    {"capsule", capsule, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "numba_ext.interop.xla._handler",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__handler(void)
{
    return PyModule_Create(&definition);
}
