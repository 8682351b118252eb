/* One picture's way into the batch. Each stage works in scratch memory that stays in the processor's cache. */
#include <string.h>

#include "pixels.h"

static const int64_t LONGEST = 1 << 30, LARGEST = (int64_t)1 << 36;

static bool is_size(int64_t height, int64_t width) {
    return height > 0 && width > 0 && height <= LONGEST && width <= LONGEST && height * width <= LARGEST;
}

static bool is_position(int64_t value) { return -LONGEST <= value && value <= LONGEST; }

/* Within these bounds, no arithmetic on a job overflows. */
bool is_valid(const Job *job) {
    return is_size(job->height, job->width) && is_size(job->box.height, job->box.width) &&
           is_size(job->new_height, job->new_width) && is_position(job->box.top) && is_position(job->box.left);
}

size_t rendered_bytes(const Job *job, const Style *style) {
    return (size_t)(job->new_height * job->new_width * style->channels) * (style->is_float ? sizeof(float) : 1);
}

static int64_t clamp(int64_t value, int64_t end) { return value < 0 ? 0 : value > end ? end : value; }

Box inside_picture(const Job *job) {
    Box box = job->box;
    int64_t top = clamp(box.top, job->height), height = clamp(box.top + box.height, job->height) - top;
    int64_t left = clamp(box.left, job->width), width = clamp(box.left + box.width, job->width) - left;
    return height && width ? (Box){top, left, height, width} : (Box){0};
}

/* Copy the box into scratch memory, with zeros wherever it lies outside the picture. */
static bool cut(View *view, Box box, Scratch *scratch) {
    ptrdiff_t stride = box.width * view->step, row_bytes = view->width * view->step;
    uint8_t *pixels = reserve(scratch, (size_t)(box.height * stride));
    if (!pixels)
        return false;
    if (view->height != box.height || view->width != box.width)
        memset(pixels, 0, (size_t)(box.height * stride));
    ptrdiff_t corner = (box.top < 0 ? -box.top : 0) * stride + (box.left < 0 ? -box.left : 0) * view->step;
    if (view->height && row_bytes == stride && view->stride == stride)
        memcpy(pixels + corner, view->pixels, (size_t)(view->height * stride));
    else
        for (ptrdiff_t row = 0; row < view->height; row++)
            memcpy(pixels + corner + row * stride, view->pixels + row * view->stride, (size_t)row_bytes);
    *view = (View){pixels, box.height, box.width, stride, view->step};
    return true;
}

/* Write pixels of `step` bytes, end to end, that start at `channel` of the view's. Both sides need slack. */
static void repack(uint8_t *out, View view, ptrdiff_t step, ptrdiff_t channel, bool mirror) {
    ptrdiff_t together = 16 / (step > view.step ? step : view.step);
    Shuffle how = {
        .rows = view.height,
        .in_stride = view.stride,
        .out_stride = view.width * step,
        .steps = (view.width + together - 1) / together,
        .in_advance = (mirror ? -together : together) * view.step,
        .out_advance = together * step,
    };
    for (ptrdiff_t pixel = 0; pixel < together; pixel++)
        for (ptrdiff_t byte = 0; byte < step && channel + byte < view.step; byte++)
            how.picks[pixel * step + byte] =
                (uint8_t)((mirror ? together - 1 - pixel : pixel) * view.step + channel + byte);
    vectors->shuffle(out, view.pixels + (mirror ? (view.width - together) * view.step : 0), &how);
}

static bool widen(View *view, Scratch *scratch) {
    uint8_t *pixels = reserve(scratch, (size_t)(view->height * view->width * WIDE_PIXEL));
    if (!pixels)
        return false;
    repack(pixels, *view, WIDE_PIXEL, 0, false);
    *view = (View){pixels, view->height, view->width, view->width * WIDE_PIXEL, WIDE_PIXEL};
    return true;
}

/* The bytes in the order in which the batch has them, or NULL if memory ran out. */
static const uint8_t *arrange(View view, const Job *job, const Style *style, Scratch *scratch) {
    ptrdiff_t planes = style->is_planar ? style->channels : 1, step = style->channels / planes;
    if (job->flip_rows) {
        view.pixels += (view.height - 1) * view.stride;
        view.stride = -view.stride;
    }
    if (!job->flip_columns && view.step == step && planes == 1 && view.stride == view.width * step)
        return view.pixels;
    uint8_t *bytes = reserve(scratch, (size_t)(view.height * view.width * style->channels));
    for (ptrdiff_t plane = 0; bytes && plane < planes; plane++)
        repack(bytes + plane * view.height * view.width, view, step, plane, job->flip_columns);
    return bytes;
}

static void normalise(float *out, const uint8_t *bytes, size_t pixels, const Style *style) {
    int planes = style->is_planar ? style->channels : 1, step = style->channels / planes;
    size_t count = pixels * (size_t)step;
    for (int plane = 0; plane < planes; plane++, out += count, bytes += count) {
        float scale[PATTERN], shift[PATTERN];
        for (int channel = 0; channel < step; channel++) {
            for (int n = channel; n < PATTERN; n += step) {
                scale[n] = style->scale[plane + channel];
                shift[n] = style->shift[plane + channel];
            }
        }
        vectors->to_floats(out, bytes, count, scale, shift);
    }
}

bool render(View view, bool has_slack, const Job *job, const Style *style, Workspace workspace, uint8_t *out) {
    bool is_padded = view.height != job->box.height || view.width != job->box.width;
    if ((is_padded || !has_slack) && !cut(&view, job->box, &workspace[CUT]))
        return false;
    if (view.height != job->new_height || view.width != job->new_width) {
        if (view.step != WIDE_PIXEL && !widen(&view, &workspace[WIDENED]))
            return false;
        if (!resize(&view, job->new_height, job->new_width, style->filter, workspace))
            return false;
    }
    const uint8_t *bytes = arrange(view, job, style, &workspace[ARRANGED]);
    if (!bytes)
        return false;
    if (style->is_float)
        normalise((float *)out, bytes, (size_t)(view.height * view.width), style);
    else
        memcpy(out, bytes, rendered_bytes(job, style));
    return true;
}
