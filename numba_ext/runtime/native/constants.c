/* Finding the plans for a launch's constants, in the same time however many values there are. */
#include "packer.h"

/* A program can make a new object for the same dtype at every launch. */
enum { MAX_INNER_TABLES = 4096 };

/* Reads the other arguments, and returns the constants' key, or NULL to decline. */
static PyObject *read_key(const Table *table, Reading *reading, PyObject *const *values,
                          PyObject **constants, Py_ssize_t *constant_count)
{
    const char *are_constant = PyBytes_AS_STRING(table->are_constant);
    Py_ssize_t count = PyBytes_GET_SIZE(table->are_constant), other_count = 0;
    PyObject *others[MAX_VALUES];
    if (count > MAX_VALUES)
        return NULL;
    *constant_count = 0;
    for (Py_ssize_t i = 0; i < count; i++)
        *(are_constant[i] ? &constants[(*constant_count)++] : &others[other_count++]) = values[i];
    Reading key;
    if (!read_constants(&key, constants, *constant_count) ||
        !read_arguments(reading, others, other_count))
        return NULL;
    return PyBytes_FromStringAndSize((char *)key.kinds, sizeof *key.kinds * key.kind_count);
}

/* Returns the inner table, which lasts until Python code runs, or NULL to decline. */
const Table *read_with_constants(const Table *table, Reading *reading, PyObject *const *values)
{
    PyObject *constants[MAX_VALUES];
    Py_ssize_t count;
    PyObject *key = read_key(table, reading, values, constants, &count);
    PyObject *inner = key ? PyDict_GetItemWithError(table->inner, key) : NULL;
    Py_XDECREF(key);
    return (const Table *)inner;
}

static PyObject *add_inner_table(Table *table, PyObject *key, PyObject *const *constants,
                                 Py_ssize_t count)
{
    if (PyDict_GET_SIZE(table->inner) >= MAX_INNER_TABLES)
        PyDict_Clear(table->inner);
    PyObject *held = PyTuple_New(count);
    if (!held)
        return NULL;
    for (Py_ssize_t i = 0; i < count; i++)
        PyTuple_SET_ITEM(held, i, Py_NewRef(constants[i]));
    PyObject *inner = PyObject_CallFunction((PyObject *)&TableType, "()()");
    if (!inner) {
        Py_DECREF(held);
        return NULL;
    }
    ((Table *)inner)->constants = held;
    if (PyDict_SetItem(table->inner, key, inner))
        Py_CLEAR(inner);
    return inner;
}

/* Reads the values, and returns a new reference to the table for their plan, or NULL to decline. */
Table *table_to_teach(Table *table, Reading *reading, PyObject *const *values)
{
    if (!table->are_constant)
        return read_arguments(reading, values, PyTuple_GET_SIZE(table->names))
                   ? (Table *)Py_NewRef(table)
                   : NULL;
    PyObject *constants[MAX_VALUES];
    Py_ssize_t count;
    PyObject *key = read_key(table, reading, values, constants, &count);
    if (!key)
        return NULL;
    PyObject *inner = Py_XNewRef(PyDict_GetItemWithError(table->inner, key));
    if (!inner && !PyErr_Occurred())
        inner = add_inner_table(table, key, constants, count);
    Py_DECREF(key);
    return (Table *)inner;
}
