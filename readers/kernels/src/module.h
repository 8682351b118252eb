/* What the Python bindings share. ../native.pyi describes each function. */
#pragma once

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

/* The buffers and memory that one call has taken, all given back together. */
typedef struct Loan Loan;
typedef struct {
    Loan *last;
} Loans;

typedef struct {
    const uint8_t *data;
    size_t size;
    bool is_bytes_object;
} Bytes;

/* The bytes of a contiguous buffer of whole items, and their number. NULL, with an exception set, otherwise. */
void *borrow(Loans *loans, PyObject *owner, bool writable, size_t item_bytes, size_t *count);
/* The same, for a buffer that must have just `count` items. */
void *borrow_exactly(Loans *loans, PyObject *owner, bool writable, size_t item_bytes, size_t count);
/* `count` values: the items of a list of buffers, or equal parts of one buffer. */
Bytes *borrow_each(Loans *loans, PyObject *values, size_t count);
/* Zeroed memory. */
void *allocate(Loans *loans, size_t item_bytes, size_t count);
/* Returns `result`. */
PyObject *give_back(Loans *loans, PyObject *result);
/* Sets a ValueError, and returns NULL. */
void *refuse(const char *why);

typedef PyObject *Function(PyObject *module, PyObject *arguments);
Function py_locate, py_copy, py_copy_ranges, py_copy_patch, py_digests, py_jpeg_sizes, py_render;
