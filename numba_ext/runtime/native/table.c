/* A dispatcher's plans: learning them, finding one, and filling a buffer from it. */
#include "packer.h"

#include <math.h>
#include <string.h>
#include <structmember.h>

static inline const Table *read_bound(const Table *table, Reading *reading, PyObject *const *values)
{
    if (table->are_constant)
        return read_with_constants(table, reading, values);
    return read_arguments(reading, values, PyTuple_GET_SIZE(table->names)) ? table : NULL;
}

/* Binds keyword and default arguments, then reads them all. Returns the table that has their plans,
 * or NULL to decline. */
const Table *read_call(const Table *table, Reading *reading, PyObject *const *args,
                       Py_ssize_t count, PyObject *keywords)
{
    Py_ssize_t wanted = PyTuple_GET_SIZE(table->names);
    if (count > table->positional_count)
        return NULL;
    if (count == wanted && !keywords)
        return read_bound(table, reading, args);
    if (wanted > MAX_VALUES)
        return NULL;
    PyObject *bound[MAX_VALUES];
    Py_ssize_t keyword_count = keywords ? PyTuple_GET_SIZE(keywords) : 0, used = 0;
    Py_ssize_t first_default = wanted - PyTuple_GET_SIZE(table->defaults);
    for (Py_ssize_t i = 0; i < wanted; i++) {
        bound[i] = i < count ? args[i] : NULL;
        /* Names written in source are interned. */
        for (Py_ssize_t k = 0; !bound[i] && k < keyword_count; k++)
            if (PyTuple_GET_ITEM(keywords, k) == PyTuple_GET_ITEM(table->names, i)) {
                bound[i] = args[count + k];
                used++;
            }
        if (!bound[i] && i < first_default)
            return NULL;
        if (!bound[i])
            bound[i] = PyTuple_GET_ITEM(table->defaults, i - first_default);
    }
    return used == keyword_count ? read_bound(table, reading, bound) : NULL;
}

/* Each variant has a plan, so `after` goes on to the next. A plan lasts until Python code runs. */
const Plan *find_plan(const Table *table, const Reading *reading, uint64_t context,
                      const Plan *after)
{
    const Plan *end = table->plans + table->count;
    for (const Plan *plan = after ? after + 1 : table->plans; plan < end; plan++)
        if (plan->facts.context == context && plan->kind_count == reading->kind_count &&
            !memcmp(plan->kinds, reading->kinds, sizeof(uint64_t) * (size_t)plan->kind_count))
            return plan;
    return NULL;
}

bool fill_buffer(const Plan *plan, const Reading *reading, unsigned char *buffer)
{
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const int64_t *word = reading->words + step->word;
        const void *source = word;
        double wide;
        float narrow;
        switch (step->conversion) {
        case COPY:
            break;
        case CHECKED_INT:
            if (*word < step->lowest || *word > step->highest)
                return false;
            break;
        case INT_TO_FLOAT64:
            wide = (double)*word;
            source = &wide;
            break;
        case INT_TO_FLOAT32:
            narrow = (float)(double)*word;
            source = &narrow;
            break;
        case FLOAT64_TO_FLOAT32:
            memcpy(&wide, word, sizeof wide);
            narrow = (float)wide;
            if (isinf(narrow) && !isinf(wide))
                return false;
            source = &narrow;
            break;
        }
        memcpy(buffer + step->offset, source, (size_t)step->size);
    }
    return true;
}

static void free_plan(Plan *plan)
{
    PyMem_Free(plan->kinds);
    PyMem_Free(plan->steps);
    Py_XDECREF(plan->checks);
    Py_XDECREF(plan->owner);
}

static bool parse_steps(Plan *plan, PyObject *steps, int word_count)
{
    for (int i = 0; i < plan->step_count; i++) {
        Step *step = &plan->steps[i];
        long long lowest, highest;
        int conversion;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(steps, i), "iiiiLL", &conversion, &step->word,
                              &step->offset, &step->size, &lowest, &highest))
            return false;
        step->conversion = conversion;
        step->lowest = lowest;
        step->highest = highest;
        /* Another thread can reshape a tensor between the Python path's look and ours. */
        if (8 * step->word + step->size > 8 * word_count ||
            (size_t)(step->offset + step->size) > plan->facts.size)
            return false;
    }
    return true;
}

/* Takes over the plan, in place of any for the same launches. */
static void add_plan(Table *table, const Reading *reading, Plan plan)
{
    Plan *slot = NULL;
    do
        slot = (Plan *)find_plan(table, reading, plan.facts.context, slot);
    while (slot && (slot->facts.variant != plan.facts.variant ||
                    slot->facts.min_threads != plan.facts.min_threads));
    if (!slot && table->count == MAX_PLANS) {
        slot = &table->plans[table->next_to_replace];
        table->next_to_replace = (table->next_to_replace + 1) % MAX_PLANS;
    }
    /* Freeing an owner can run Python code, so the table must be whole by then. */
    Plan replaced = slot ? *slot : (Plan){0};
    if (!slot)
        slot = &table->plans[table->count++];
    *slot = plan;
    free_plan(&replaced);
}

static PyObject *table_learn(Table *self, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"values", "steps", "size", "context", "device", "function", "event",
                               "max_threads", "max_shared", "forall_block", "forall_shared",
                               "required_threads", "reserved_shared", "variant", "min_threads",
                               "may_be_captured", "checks", "owner", NULL};
    PyObject *values, *steps;
    Py_ssize_t size;
    unsigned long long context = 0, function = 0, event = 0;
    Plan plan = {0};
    LaunchFacts *facts = &plan.facts;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O!O!n|$KiKKIIIIIIIIpSO", keywords,
                                     &PyTuple_Type, &values, &PyTuple_Type, &steps, &size, &context,
                                     &facts->device, &function, &event,
                                     &facts->max_threads, &facts->max_shared,
                                     &facts->forall_block, &facts->forall_shared,
                                     &facts->required_threads, &facts->reserved_shared,
                                     &facts->variant, &facts->min_threads,
                                     &facts->may_be_captured, &plan.checks, &plan.owner))
        return NULL;
    facts->size = (size_t)size;
    facts->context = context;
    facts->function = (void *)(uintptr_t)function;
    facts->event = (void *)(uintptr_t)event;

    Reading reading;
    if (facts->size > MAX_BUFFER_BYTES || PyTuple_GET_SIZE(values) != PyTuple_GET_SIZE(self->names))
        Py_RETURN_FALSE;
    Table *table = table_to_teach(self, &reading, &PyTuple_GET_ITEM(values, 0));
    if (!table)
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_False);
    Py_XINCREF(plan.checks);
    Py_XINCREF(plan.owner);
    plan.kind_count = reading.kind_count;
    plan.step_count = (int)PyTuple_GET_SIZE(steps);
    plan.kinds = PyMem_New(uint64_t, plan.kind_count);
    plan.steps = PyMem_New(Step, plan.step_count);
    bool is_whole = plan.kinds && plan.steps && parse_steps(&plan, steps, reading.word_count);
    if (is_whole) {
        memcpy(plan.kinds, reading.kinds, sizeof(uint64_t) * (size_t)plan.kind_count);
        add_plan(table, &reading, plan);
    } else {
        free_plan(&plan);
    }
    Py_DECREF(table);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(is_whole);
}

/* The buffer that a launch would send, from the plans learned without a context. */
static PyObject *table_pack(Table *self, PyObject *const *args, Py_ssize_t count,
                            PyObject *keywords)
{
    Reading reading;
    unsigned char buffer[MAX_BUFFER_BYTES] = {0};
    const Table *table = read_call(self, &reading, args, count, keywords);
    const Plan *plan = table ? find_plan(table, &reading, 0, NULL) : NULL;
    if (!plan || !fill_buffer(plan, &reading, buffer))
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    return PyBytes_FromStringAndSize((char *)buffer, (Py_ssize_t)plan->facts.size);
}

static PyObject *table_clear(Table *self, PyObject *Py_UNUSED(ignored))
{
    while (self->count) {
        Plan last = self->plans[--self->count];
        free_plan(&last);
    }
    if (self->inner)
        PyDict_Clear(self->inner);
    Py_RETURN_NONE;
}

static PyObject *table_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyObject *parameters, *defaults, *are_constant = NULL;
    Py_ssize_t positional_count = PY_SSIZE_T_MAX;
    if (!PyArg_ParseTuple(args, "O!O!|Sn", &PyTuple_Type, &parameters, &PyTuple_Type, &defaults,
                          &are_constant, &positional_count))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(parameters);
    if (are_constant && PyBytes_GET_SIZE(are_constant) != count)
        return PyErr_Format(PyExc_ValueError, "are_constant needs a byte for each name");
    Table *self = (Table *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->names = Py_NewRef(parameters);
    self->defaults = Py_NewRef(defaults);
    self->positional_count = Py_MIN(positional_count, count);
    if (are_constant && memchr(PyBytes_AS_STRING(are_constant), 1, (size_t)count)) {
        self->are_constant = Py_NewRef(are_constant);
        if (!(self->inner = PyDict_New()))
            Py_CLEAR(self);
    }
    return (PyObject *)self;
}

/* Each cycle through a table also passes through a Python object that the collector can clear. */
static int table_traverse(Table *self, visitproc visit, void *arg)
{
    Py_VISIT(self->defaults);
    Py_VISIT(self->inner);
    Py_VISIT(self->constants);
    for (int i = 0; i < self->count; i++)
        Py_VISIT(self->plans[i].owner);
    return 0;
}

static void table_dealloc(Table *self)
{
    PyObject_GC_UnTrack(self);
    Py_DECREF(table_clear(self, NULL));
    Py_DECREF(self->names);
    Py_DECREF(self->defaults);
    Py_XDECREF(self->are_constant);
    Py_XDECREF(self->inner);
    Py_XDECREF(self->constants);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef table_methods[] = {
    {"learn", (PyCFunction)(void (*)(void))table_learn, METH_VARARGS | METH_KEYWORDS, NULL},
    {"pack", (PyCFunction)(void (*)(void))table_pack, METH_FASTCALL | METH_KEYWORDS, NULL},
    {"clear", (PyCFunction)table_clear, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyMemberDef table_members[] = {
    {"launches", T_ULONGLONG, offsetof(Table, launches), READONLY, NULL},
    {NULL, 0, 0, 0, NULL},
};

PyTypeObject TableType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "numba_ext.runtime.native._packer.Table",
    .tp_basicsize = sizeof(Table),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = table_new,
    .tp_traverse = (traverseproc)table_traverse,
    .tp_dealloc = (destructor)table_dealloc,
    .tp_methods = table_methods,
    .tp_members = table_members,
};
