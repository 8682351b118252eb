/* The extension module, and its handling of buffers. */
#include "module.h"

#include "gather.h"
#include "pixels.h"

struct Loan {
    Loan *previous;
    Py_buffer buffer;
    void *memory;
};

void *refuse(const char *why) {
    PyErr_SetString(PyExc_ValueError, why);
    return NULL;
}

static Loan *new_loan(Loans *loans) {
    Loan *loan = PyMem_Calloc(1, sizeof *loan);
    if (!loan)
        return (Loan *)PyErr_NoMemory();
    loan->previous = loans->last;
    return loans->last = loan;
}

void *borrow(Loans *loans, PyObject *owner, bool writable, size_t item_bytes, size_t *count) {
    static int64_t nothing;
    Loan *loan = owner ? new_loan(loans) : NULL;
    if (!loan || PyObject_GetBuffer(owner, &loan->buffer, writable ? PyBUF_WRITABLE : PyBUF_SIMPLE) < 0)
        return NULL;
    size_t size = (size_t)loan->buffer.len, alignment = item_bytes % 8 ? item_bytes : 8;
    *count = size / item_bytes;
    if (!size)
        return &nothing;
    if (size % item_bytes || (uintptr_t)loan->buffer.buf % alignment)
        return refuse("a buffer does not hold whole, aligned items");
    return loan->buffer.buf;
}

void *borrow_exactly(Loans *loans, PyObject *owner, bool writable, size_t item_bytes, size_t count) {
    size_t found;
    void *items = borrow(loans, owner, writable, item_bytes, &found);
    return items && found != count ? refuse("a buffer has the wrong size") : items;
}

Bytes *borrow_each(Loans *loans, PyObject *values, size_t count) {
    Bytes *each = allocate(loans, sizeof *each, count), all = {0};
    bool is_list = PyList_Check(values);
    if (!each || (!is_list && !(all.data = borrow(loans, values, false, 1, &all.size))))
        return NULL;
    if (is_list ? (size_t)PyList_Size(values) != count : count && all.size % count)
        return refuse("the number of values is wrong");
    for (size_t row = 0; row < count; row++) {
        if (!is_list) {
            each[row] = (Bytes){all.data + row * (all.size / count), all.size / count, false};
            continue;
        }
        PyObject *value = PyList_GetItem(values, (Py_ssize_t)row);
        if (!(each[row].data = borrow(loans, value, false, 1, &each[row].size)))
            return NULL;
        each[row].is_bytes_object = PyBytes_Check(value);
    }
    return each;
}

void *allocate(Loans *loans, size_t item_bytes, size_t count) {
    Loan *loan = new_loan(loans);
    if (loan && !(loan->memory = PyMem_Calloc(count, item_bytes)))
        PyErr_NoMemory();
    return loan ? loan->memory : NULL;
}

PyObject *give_back(Loans *loans, PyObject *result) {
    for (Loan *loan; (loan = loans->last);) {
        loans->last = loan->previous;
        PyBuffer_Release(&loan->buffer);
        PyMem_Free(loan->memory);
        PyMem_Free(loan);
    }
    return result;
}

static PyObject *py_vectors(PyObject *module, PyObject *arguments) {
    (void)module;
    int best = -1;
    if (!PyArg_ParseTuple(arguments, "|p", &best))
        return NULL;
    if (best >= 0)
        choose_vectors(best);
    return PyUnicode_FromString(vectors->name);
}

static PyMethodDef functions[] = {
    {"copy_patch", py_copy_patch, METH_VARARGS, NULL},
    {"locate", py_locate, METH_VARARGS, NULL},
    {"copy", py_copy, METH_VARARGS, NULL},
    {"copy_ranges", py_copy_ranges, METH_VARARGS, NULL},
    {"digests", py_digests, METH_VARARGS, NULL},
    {"jpeg_sizes", py_jpeg_sizes, METH_VARARGS, NULL},
    {"render", py_render, METH_VARARGS, NULL},
    {"vectors", py_vectors, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "native", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit_native(void) {
    choose_vectors(true);
    /* xxHash picks its instructions on its first long input. That must not happen in two threads at once. */
    static const uint8_t zeros[1024];
    volatile uint64_t ignored = hash_bytes(zeros, sizeof zeros);
    (void)ignored;
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "STAMP", SOURCE_STAMP) < 0)
        Py_CLEAR(module);
    return module;
}
