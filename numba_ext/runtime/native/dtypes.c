/* What a dtype's items are. Python says so once for each dtype object. */
#include "packer.h"

/* A program can make a new dtype for every launch. */
enum { MAX_KNOWN = 1024 };

RecentDtype recent_dtypes[RECENT_DTYPES];
static PyObject *known;    /* id(dtype) -> what `describe` gave, which keeps that address taken */
static PyObject *describe; /* dtype -> (code, itemsize, alignment, dtype, field names), or None */

/* A record's fields can be renamed in place. */
static bool has_field_names(PyObject *dtype, PyObject *field_names)
{
    PyObject *present = PyObject_GetAttr(dtype, names.field_names);
    Py_XDECREF(present);
    return present == field_names;
}

/* Returns a new reference, or NULL to decline. */
static PyObject *entry_for(PyObject *dtype, PyObject *identity)
{
    PyObject *entry = PyDict_GetItemWithError(known, identity);
    PyObject *field_names = entry ? PyTuple_GET_ITEM(entry, 4) : NULL;
    if (entry && (field_names == Py_None || has_field_names(dtype, field_names)))
        return Py_NewRef(entry);
    if (!describe || PyErr_Occurred())
        return NULL;
    if (PyDict_GET_SIZE(known) >= MAX_KNOWN)
        PyDict_Clear(known);
    entry = PyObject_CallOneArg(describe, dtype);
    if (entry && (entry == Py_None || PyDict_SetItem(known, identity, entry)))
        Py_CLEAR(entry);
    return entry;
}

/* The rest of look_up_dtype: for a record, or a dtype that `memo` lacks. */
bool find_dtype(PyObject *dtype, RecentDtype *memo, Element *element)
{
    if (memo->dtype == dtype && has_field_names(dtype, memo->field_names)) {
        *element = memo->element;
        return true;
    }
    Py_INCREF(dtype);
    PyObject *identity = PyErr_Occurred() ? NULL : PyLong_FromVoidPtr(dtype);
    PyObject *entry = identity ? entry_for(dtype, identity) : NULL;
    Py_XDECREF(identity);
    if (!entry) {
        Py_DECREF(dtype);
        return false;
    }
    element->code = (uint32_t)PyLong_AsSsize_t(PyTuple_GET_ITEM(entry, 0));
    element->itemsize = PyLong_AsSsize_t(PyTuple_GET_ITEM(entry, 1));
    element->alignment = PyLong_AsSsize_t(PyTuple_GET_ITEM(entry, 2));
    PyObject *field_names = PyTuple_GET_ITEM(entry, 4);
    RecentDtype replaced = *memo;
    *memo = (RecentDtype){dtype, field_names == Py_None ? NULL : Py_NewRef(field_names), *element};
    Py_XDECREF(replaced.dtype);
    Py_XDECREF(replaced.field_names);
    Py_DECREF(entry);
    return true;
}

static PyObject *set_dtype_describer(PyObject *Py_UNUSED(module), PyObject *function)
{
    Py_XSETREF(describe, Py_NewRef(function));
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"set_dtype_describer", set_dtype_describer, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

int init_dtypes(PyObject *module)
{
    return (known = PyDict_New()) ? PyModule_AddFunctions(module, functions) : -1;
}
