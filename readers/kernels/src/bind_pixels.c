/* Python's way into jpeg.c and render.c. */
#include "module.h"

#include "pixels.h"

enum { PREFETCH_BYTES = 4096, CACHE_LINE = 64 };

PyObject *py_jpeg_sizes(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *files, *sizes;
    int channels, exif;
    Loans loans = {0};
    int64_t *rows;
    const Bytes *each;
    size_t count;
    if (!PyArg_ParseTuple(arguments, "OipO", &files, &channels, &exif, &sizes) ||
        !(rows = borrow(&loans, sizes, true, 2 * sizeof(int64_t), &count)) ||
        !(each = borrow_each(&loans, files, count)))
        return give_back(&loans, NULL);
    /* This takes less time than getting the GIL back would. */
    for (size_t row = 0; row < count; row++) {
        Frame frame;
        bool is_plain = plain_jpeg(each[row].data, each[row].size, exif, &frame) &&
                        (frame.channels == 1 || frame.channels == channels);
        rows[2 * row] = is_plain ? frame.height : 0;
        rows[2 * row + 1] = is_plain ? frame.width : 0;
    }
    return give_back(&loans, Py_NewRef(Py_None));
}

typedef struct {
    const Bytes *pictures;
    const Job *jobs;
    size_t count;
    Style style;
    uint8_t *out;
    bool *refused;
} Rendering;

/* The part of its box that a picture has. False for a JPEG that Pillow must judge. */
static bool open_view(Bytes picture, const Job *job, int channels, Workspace workspace, View *view) {
    Box box = inside_picture(job);
    if (picture.is_bytes_object) {
        /* Even where the box misses the picture, the file has to show that it is one. */
        if (!decode_jpeg(picture.data, picture.size, job, box.height ? box : (Box){0, 0, 1, 1}, channels,
                         &workspace[DECODED], view))
            return false;
    } else {
        ptrdiff_t stride = job->width * channels;
        *view = (View){picture.data + box.top * stride + box.left * channels, .stride = stride, .step = channels};
    }
    view->height = box.height;
    view->width = box.width;
    return true;
}

static bool render_all(const Rendering *batch) {
    Workspace workspace = {0};
    uint8_t *out = batch->out;
    bool has_memory = true;
    for (size_t row = 0; has_memory && row < batch->count; row++) {
        const Job *job = &batch->jobs[row];
        Bytes picture = batch->pictures[row], next = batch->pictures[row + 1 < batch->count ? row + 1 : row];
        for (size_t at = 0; at < next.size && at < PREFETCH_BYTES; at += CACHE_LINE)
            __builtin_prefetch(next.data + at);
        View view;
        if (open_view(picture, job, batch->style.channels, workspace, &view))
            has_memory = render(view, picture.is_bytes_object, job, &batch->style, workspace, out);
        else
            batch->refused[row] = true;
        out += rendered_bytes(job, &batch->style);
    }
    __atomic_thread_fence(__ATOMIC_SEQ_CST); /* stores that bypass the cache are not ordered by themselves */
    release(workspace);
    return has_memory;
}

static bool take_factors(Loans *loans, PyObject *factors, Style *style) {
    if (!(style->is_float = factors != Py_None))
        return true;
    const float *numbers = borrow_exactly(loans, factors, false, sizeof(float), 2 * (size_t)style->channels);
    for (int channel = 0; numbers && channel < style->channels; channel++) {
        style->scale[channel] = numbers[channel];
        style->shift[channel] = numbers[style->channels + channel];
    }
    return numbers;
}

static bool take_output(Loans *loans, PyObject *out, Rendering *batch) {
    size_t total = 0, item_bytes = batch->style.is_float ? sizeof(float) : 1;
    for (size_t row = 0; row < batch->count; row++) {
        const Job *job = &batch->jobs[row];
        Bytes picture = batch->pictures[row];
        if (!is_valid(job))
            return refuse("a picture, its box or its new size is empty or too large");
        if (!picture.is_bytes_object && picture.size != (size_t)(job->height * job->width * batch->style.channels))
            return refuse("a picture is not of its stated size");
        if (__builtin_add_overflow(total, rendered_bytes(job, &batch->style), &total))
            return refuse("the batch is too large");
    }
    return (batch->out = borrow_exactly(loans, out, true, item_bytes, total / item_bytes));
}

static PyObject *refused_rows(const Rendering *batch) {
    PyObject *rows = PyList_New(0);
    for (size_t row = 0; rows && row < batch->count; row++) {
        if (!batch->refused[row])
            continue;
        PyObject *number = PyLong_FromSize_t(row);
        if (!number || PyList_Append(rows, number) < 0)
            Py_CLEAR(rows);
        Py_XDECREF(number);
    }
    return rows;
}

PyObject *py_render(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *pictures, *jobs, *factors, *out;
    int channels, filter, is_planar;
    if (!PyArg_ParseTuple(arguments, "OOiipOO", &pictures, &jobs, &channels, &filter, &is_planar, &factors, &out))
        return NULL;
    if (channels < 1 || channels > WIDE_PIXEL || (filter != BILINEAR && filter != BICUBIC))
        return refuse("there is no such filter or number of channels");
    Loans loans = {0};
    Rendering batch = {.style = {.channels = channels, .filter = (Filter)filter, .is_planar = is_planar}};
    if (!(batch.jobs = borrow(&loans, jobs, false, sizeof(Job), &batch.count)) ||
        !(batch.pictures = borrow_each(&loans, pictures, batch.count)) ||
        !(batch.refused = allocate(&loans, sizeof(bool), batch.count)) ||
        !take_factors(&loans, factors, &batch.style) || !take_output(&loans, out, &batch))
        return give_back(&loans, NULL);
    bool has_memory;
    Py_BEGIN_ALLOW_THREADS
    has_memory = render_all(&batch);
    Py_END_ALLOW_THREADS
    return give_back(&loans, has_memory ? refused_rows(&batch) : PyErr_NoMemory());
}
