/* Python's way into gather.c. */
#include "module.h"

#include "gather.h"

/* Run `work` without the GIL. A failure raises IndexError(cause, row). */
static bool run(Outcome (*work)(void *), void *job, const volatile size_t *row) {
    static const char *const causes[] = {
        [OUTSIDE] = "an offset is outside the file",
        [NOT_A_NUMBER] = "a label is not a number",
        [UNREADABLE] = "a file was cut short, or its disk failed, while it was being read",
    };
    Outcome outcome;
    arm_guard();
    Py_BEGIN_ALLOW_THREADS
    outcome = guarded(work, job);
    Py_END_ALLOW_THREADS
    if (outcome == DONE)
        return true;
    PyObject *details =
        row ? Py_BuildValue("sn", causes[outcome], (Py_ssize_t)*row) : Py_BuildValue("(s)", causes[outcome]);
    if (details)
        PyErr_SetObject(PyExc_IndexError, details);
    Py_XDECREF(details);
    return false;
}

static bool take_columns(Loans *loans, PyObject *columns, Batch *batch) {
    batch->fields = (size_t)PyList_Size(columns);
    if (!(batch->columns = allocate(loans, sizeof(Column), batch->fields)))
        return false;
    for (size_t field = 0; field < batch->fields; field++) {
        Column *column = &batch->columns[field];
        PyObject *form, *places, *spans, *shapes;
        if (!PyArg_ParseTuple(PyList_GetItem(columns, (Py_ssize_t)field), "OOOO", &form, &places, &spans, &shapes) ||
            !(column->form = borrow_exactly(loans, form, false, sizeof(Form), 1)))
            return false;
        if (column->form->rank < 0 || column->form->rank > MOST_DIMENSIONS || column->form->item_bytes < 1)
            return refuse("a field has no valid form");
        size_t dimensions = batch->count * varying_dimensions(column->form);
        if (!(column->places = borrow_exactly(loans, places, false, sizeof(Place), batch->shards)) ||
            !(column->spans = borrow_exactly(loans, spans, true, sizeof(Span), batch->count)) ||
            !(column->shapes = borrow_exactly(loans, shapes, true, sizeof(int64_t), dimensions)))
            return false;
    }
    return true;
}

static bool take_batch(Loans *loans, PyObject *starts, PyObject *indices, PyObject *columns, Batch *batch) {
    if (!(batch->starts = borrow(loans, starts, false, sizeof(int64_t), &batch->shards)) ||
        !(batch->indices = borrow(loans, indices, false, sizeof(int64_t), &batch->count)))
        return false;
    if (batch->shards-- < 2)
        return refuse("there are no shards");
    for (size_t row = 0; row < batch->count; row++)
        if (batch->indices[row] < 0 || batch->indices[row] >= batch->starts[batch->shards])
            return refuse("an index is outside the split");
    return take_columns(loans, columns, batch);
}

PyObject *py_locate(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *starts, *indices, *columns;
    Loans loans = {0};
    Batch batch = {0};
    bool is_done = PyArg_ParseTuple(arguments, "OOO!", &starts, &indices, &PyList_Type, &columns) &&
                   take_batch(&loans, starts, indices, columns, &batch) && run(locate_values, &batch, &batch.row);
    return give_back(&loans, is_done ? Py_NewRef(Py_None) : NULL);
}

/* A list is filled with new bytes objects, whose contents follow. */
static bool take_target(Loans *loans, PyObject *target, size_t count, Column *column) {
    size_t total = 0;
    if (target == Py_None)
        return true;
    if (!PyList_Check(target)) {
        for (size_t row = 0; row < count; row++)
            total += (size_t)column->spans[row].size;
        return (column->packed = borrow_exactly(loans, target, true, 1, total));
    }
    if (!(column->separate = allocate(loans, sizeof(uint8_t *), count)))
        return false;
    for (size_t row = 0; row < count; row++) {
        PyObject *value = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)column->spans[row].size);
        bool is_kept = value && PyList_Append(target, value) == 0;
        column->separate[row] = is_kept ? (uint8_t *)PyBytes_AsString(value) : NULL;
        Py_XDECREF(value);
        if (!is_kept)
            return false;
    }
    return true;
}

PyObject *py_copy(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *starts, *indices, *columns, *targets;
    int check;
    if (!PyArg_ParseTuple(arguments, "OOO!O!p", &starts, &indices, &PyList_Type, &columns, &PyList_Type, &targets,
                          &check))
        return NULL;
    Loans loans = {0};
    Batch batch = {.check = check};
    bool is_ready = take_batch(&loans, starts, indices, columns, &batch);
    for (size_t field = 0; is_ready && field < batch.fields; field++) {
        PyObject *target = PyList_GetItem(targets, (Py_ssize_t)field);
        is_ready = target && take_target(&loans, target, batch.count, &batch.columns[field]);
    }
    bool is_done = is_ready && run(copy_values, &batch, &batch.row);
    return give_back(&loans, is_done ? PyLong_FromSize_t(batch.mismatches) : NULL);
}

static bool take_region(Loans *loans, PyObject *owner, Region *region) {
    size_t size = 0;
    const void *bytes = borrow(loans, owner, false, 1, &size);
    *region = (Region){(intptr_t)bytes, (int64_t)size};
    return bytes;
}

PyObject *py_copy_ranges(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *file, *ranges, *target;
    Loans loans = {0};
    Ranges job;
    size_t total = 0;
    if (!PyArg_ParseTuple(arguments, "OOO", &file, &ranges, &target) || !take_region(&loans, file, &job.file) ||
        !(job.ranges = borrow(&loans, ranges, false, 2 * sizeof(int64_t), &job.count)))
        return give_back(&loans, NULL);
    for (size_t row = 0; row < job.count; row++)
        if (job.ranges[2 * row + 1] < 0 || __builtin_add_overflow(total, job.ranges[2 * row + 1], &total))
            return give_back(&loans, refuse("a size is not valid"));
    bool is_done = (job.packed = borrow_exactly(&loans, target, true, 1, total)) && run(copy_ranges, &job, NULL);
    return give_back(&loans, is_done ? Py_NewRef(Py_None) : NULL);
}

PyObject *py_copy_patch(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *value, *digests, *starts, *target;
    unsigned long long salt;
    size_t total;
    Loans loans = {0};
    Patch job = {0};
    if (!PyArg_ParseTuple(arguments, "OOKOO", &value, &digests, &salt, &starts, &target) ||
        !take_region(&loans, value, &job.value) ||
        (digests != Py_None && !take_region(&loans, digests, &job.digests)) ||
        !(job.starts = borrow(&loans, starts, false, sizeof(int64_t), &job.count)) ||
        !(job.packed = borrow(&loans, target, true, 1, &total)))
        return give_back(&loans, NULL);
    if (!job.count || total % job.count)
        return give_back(&loans, refuse("the target does not hold rows of one size"));
    job.salt = salt;
    job.row_bytes = (int64_t)(total / job.count);
    return give_back(&loans, run(copy_patch, &job, NULL) ? PyLong_FromSize_t(job.mismatches) : NULL);
}

typedef struct {
    const Bytes *values;
    uint64_t *digests;
    size_t count;
} Hashing;

static Outcome hash_each(void *argument) {
    const Hashing *job = argument;
    for (size_t row = 0; row < job->count; row++)
        job->digests[row] = hash_bytes(job->values[row].data, job->values[row].size);
    return DONE;
}

PyObject *py_digests(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *values, *digests;
    Loans loans = {0};
    Hashing job;
    bool is_done = PyArg_ParseTuple(arguments, "OO", &values, &digests) &&
                   (job.digests = borrow(&loans, digests, true, sizeof(uint64_t), &job.count)) &&
                   (job.values = borrow_each(&loans, values, job.count)) && run(hash_each, &job, NULL);
    return give_back(&loans, is_done ? Py_NewRef(Py_None) : NULL);
}
