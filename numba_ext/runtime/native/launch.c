/* Handing a packed launch to the driver. The stream rules are those of streams.py. */
#include "packer.h"

/* Addresses come from cuda.bindings, so building needs no CUDA headers. */
static struct {
    int (*context_id)(void *context, unsigned long long *id);
    int (*launch)(void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  unsigned shared, uintptr_t stream, void **parameters, void **extra);
    int (*stream_flags)(uintptr_t stream, unsigned *flags);
    int (*is_capturing)(uintptr_t stream, int *status);
    int (*record)(void *event, uintptr_t stream);
    int (*wait)(uintptr_t stream, void *event, unsigned flags);
    int (*stream_context)(uintptr_t stream, void **context);
    uintptr_t default_stream;
} driver;

enum { NON_BLOCKING = 1 };

/* The GIL guards this. A second thread takes the Python path rather than share the event. */
static bool event_in_use;

PyObject *set_driver(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned long long at[8];
    if (!PyArg_ParseTuple(args, "KKKKKKKK", at, at + 1, at + 2, at + 3, at + 4, at + 5, at + 6,
                          at + 7))
        return NULL;
    driver.context_id = (void *)(uintptr_t)at[0];
    driver.launch = (void *)(uintptr_t)at[1];
    driver.stream_flags = (void *)(uintptr_t)at[2];
    driver.is_capturing = (void *)(uintptr_t)at[3];
    driver.record = (void *)(uintptr_t)at[4];
    driver.wait = (void *)(uintptr_t)at[5];
    driver.stream_context = (void *)(uintptr_t)at[6];
    driver.default_stream = (uintptr_t)at[7];
    Py_RETURN_NONE;
}

static bool may_be_capturing(uintptr_t stream)
{
    int status;
    return stream != LEGACY_STREAM && (driver.is_capturing(stream, &status) || status);
}

static bool is_of_context(uintptr_t stream, uint64_t wanted)
{
    void *context;
    unsigned long long id;
    return stream == LEGACY_STREAM || (!driver.stream_context(stream, &context) &&
                                       !driver.context_id(context, &id) && id == wanted);
}

/* The legacy stream and every blocking stream of its context wait for each other already. */
static bool are_ordered(uintptr_t one, uintptr_t other)
{
    unsigned flags;
    return (one == LEGACY_STREAM || other == LEGACY_STREAM) &&
           !driver.stream_flags(one == LEGACY_STREAM ? other : one, &flags) &&
           !(flags & NON_BLOCKING);
}

/* Picks the launch's stream, and the one other stream, if any, that it must be ordered with. */
static bool choose_streams(const Request *request, const Reading *reading, const LaunchFacts *facts,
                           uintptr_t *stream, uintptr_t *foreign)
{
    uintptr_t library;
    if (!read_library_stream(reading, facts->device, &library))
        return false;
    if (!request->stream)
        *stream = library ? library : driver.default_stream;
    else if (!read_stream(request->stream, stream))
        return false;
    if (!facts->may_be_captured && may_be_capturing(*stream))
        return false;

    bool uses_default = reading->has_unbound && !request->stream;
    uintptr_t others[] = {library, reading->bound_stream, uses_default ? driver.default_stream : 0};
    *foreign = 0;
    for (int i = 0; i < 3; i++) {
        if (!others[i] || others[i] == *stream || others[i] == *foreign)
            continue;
        /* Even asking for its flags would spoil a stream's capture. */
        if (may_be_capturing(*stream) || may_be_capturing(others[i]))
            return false;
        if (!is_of_context(*stream, facts->context) || !is_of_context(others[i], facts->context))
            return false;
        if (are_ordered(*stream, others[i]))
            continue;
        if (*foreign)
            return false;
        *foreign = others[i];
    }
    return true;
}

static int make_wait(uintptr_t waiter, uintptr_t producer, void *event)
{
    int error = driver.record(event, producer);
    return error ? error : driver.wait(waiter, event, 0);
}

/* A launch that the driver refuses would spoil a graph capture, so limits are checked first. */
static bool fit_to_kernel(Request *shape, const LaunchFacts *facts)
{
    if (shape->tasks) {
        if (!shape->block[0] && shape->shared == facts->forall_shared)
            shape->block[0] = facts->forall_block;
        if (!shape->block[0] || (shape->tasks - 1) / shape->block[0] >= INT32_MAX)
            return false;
        shape->grid[0] = (unsigned)((shape->tasks - 1) / shape->block[0] + 1);
    }
    if (facts->required_threads && (shape->block[0] != facts->required_threads ||
                                    shape->block[1] != 1 || shape->block[2] != 1))
        return false;
    unsigned threads = shape->block[0] * shape->block[1] * shape->block[2];
    return shape->grid[1] <= 65535 && shape->grid[2] <= 65535 && shape->block[0] <= 1024 &&
           shape->block[1] <= 1024 && shape->block[2] <= 64 && threads >= facts->min_threads &&
           threads <= facts->max_threads && shape->shared <= facts->max_shared;
}

/* Finds the plan for the variant that the arguments allow, and fills `shape` and `buffer`. */
static const Plan *choose_plan(const Table *table, const Reading *reading, uint64_t context,
                               const Request *request, Request *shape, unsigned char *buffer)
{
    const Plan *plan = NULL;
    while ((plan = find_plan(table, reading, context, plan))) {
        *shape = *request;
        if (fit_to_kernel(shape, &plan->facts) && fill_buffer(plan, reading, buffer) &&
            plan->checks &&
            variant_for(plan->checks, buffer, shape->grid[0], shape->block) == plan->facts.variant)
            break;
    }
    return plan;
}

static Outcome enqueue(LaunchFacts facts, const Request *shape, const Reading *reading,
                       unsigned char *buffer)
{
    uintptr_t stream, foreign;
    if (!choose_streams(shape, reading, &facts, &stream, &foreign) || (foreign && event_in_use))
        return DECLINED;

    /* CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE, CU_LAUNCH_PARAM_END */
    void *extra[] = {(void *)1, buffer, (void *)2, &facts.size, NULL};
    int refusal, ordering_error = 0;
    if (foreign)
        event_in_use = true;
    Py_BEGIN_ALLOW_THREADS
    refusal = foreign ? make_wait(stream, foreign, facts.event) : 0;
    if (!refusal)
        refusal = driver.launch(facts.function, shape->grid[0], shape->grid[1], shape->grid[2],
                                shape->block[0], shape->block[1], shape->block[2],
                                shape->shared + facts.reserved_shared, stream, NULL,
                                facts.size ? extra : NULL);
    if (!refusal && foreign)
        ordering_error = make_wait(foreign, stream, facts.event);
    Py_END_ALLOW_THREADS
    if (foreign)
        event_in_use = false;

    /* Nothing ran, so the Python path can try, and explain. */
    if (refusal)
        return DECLINED;
    return ordering_error ? UNORDERED : LAUNCHED;
}

Outcome launch(Table *table, const Request *request, PyObject *const *args, Py_ssize_t count,
               PyObject *keywords)
{
    Reading reading;
    unsigned long long context;
    if (!(table->count || table->inner) || !driver.launch || driver.context_id(NULL, &context))
        return DECLINED;
    const Table *plans = read_call(table, &reading, args, count, keywords);
    if (!plans)
        return DECLINED;

    _Alignas(16) unsigned char buffer[MAX_BUFFER_BYTES];
    Request shape;
    const Plan *plan = choose_plan(plans, &reading, context, request, &shape, buffer);
    if (!plan)
        return DECLINED;
    /* Another thread may drop the plan, and the kernel with it, before the driver has the launch. */
    PyObject *owner = Py_XNewRef(plan->owner);
    Outcome outcome = enqueue(plan->facts, &shape, &reading, buffer);
    Py_XDECREF(owner);
    table->launches += outcome != DECLINED;
    return outcome;
}
