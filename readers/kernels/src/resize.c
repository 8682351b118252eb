/* Antialiased resizing, one axis at a time. It rounds where Pillow does, so the bytes are the same. */
#include <math.h>
#include <string.h>

#include "pixels.h"

enum { BAND_ROWS = LANE / WIDE_PIXEL };

static double response(Filter filter, double distance) {
    double x = fabs(distance);
    if (filter == BILINEAR)
        return x < 1 ? 1 - x : 0;
    /* Keys' cubic, with a = -1/2. */
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/* One axis. When it shrinks, the filter is stretched to cover all that a new pixel replaces. */
typedef struct {
    ptrdiff_t size;
    double scale, stretch, reach;
} Axis;

static void reach_of(const Axis *axis, ptrdiff_t line, ptrdiff_t *first, ptrdiff_t *end) {
    double centre = ((double)line + 0.5) * axis->scale;
    *first = (ptrdiff_t)(centre - axis->reach + 0.5);
    *end = (ptrdiff_t)(centre + axis->reach + 0.5);
    *first = *first < 0 ? 0 : *first;
    *end = *end > axis->size ? axis->size : *end;
}

static void weigh(const Axis *axis, Filter filter, ptrdiff_t line, const Taps *taps, double *shares) {
    ptrdiff_t first, end;
    reach_of(axis, line, &first, &end);
    double centre = ((double)line + 0.5) * axis->scale, narrowing = 1 / axis->stretch, total = 0;
    for (ptrdiff_t at = first; at < end; at++)
        total += shares[at - first] = response(filter, ((double)at - centre + 0.5) * narrowing);
    /* Every line gets the same number of taps, so that the inner loop's length is predictable. */
    ptrdiff_t start = first < axis->size - taps->count ? first : axis->size - taps->count;
    taps->firsts[line] = (int32_t)start;
    for (ptrdiff_t at = first; at < end; at++) {
        double weight = shares[at - first] / total * (1 << WEIGHT_BITS);
        taps->weights[line * taps->count + at - start] = (int32_t)(weight + copysign(0.5, weight));
    }
}

static bool plan_taps(ptrdiff_t size, ptrdiff_t lines, Filter filter, Scratch *scratch, Taps *taps) {
    Axis axis = {.size = size, .scale = (double)size / (double)lines};
    axis.stretch = axis.scale < 1 ? 1 : axis.scale;
    axis.reach = (filter == BILINEAR ? 1 : 2) * axis.stretch;
    *taps = (Taps){.lines = lines};
    for (ptrdiff_t line = 0, first, end; line < lines; line++) {
        reach_of(&axis, line, &first, &end);
        taps->count = end - first > taps->count ? end - first : taps->count;
    }
    size_t weights = (size_t)(lines * taps->count) * sizeof(int32_t);
    double *shares = (double *)reserve(scratch, (size_t)taps->count * sizeof(double) + (size_t)lines * 4 + weights);
    if (!shares)
        return false;
    taps->firsts = (int32_t *)(shares + taps->count);
    taps->weights = memset(taps->firsts + lines, 0, weights);
    for (ptrdiff_t line = 0; line < lines; line++)
        weigh(&axis, filter, line, taps, shares);
    return true;
}

static ptrdiff_t round_up(ptrdiff_t size, ptrdiff_t unit) { return (size + unit - 1) / unit * unit; }

static bool resize_width(View *view, ptrdiff_t width, Filter filter, Workspace workspace, Scratch *to) {
    if (width == view->width)
        return true;
    ptrdiff_t stride = width * WIDE_PIXEL, band_bytes = view->width * LANE;
    uint8_t *band = reserve(&workspace[BAND], (size_t)(band_bytes + width * LANE));
    uint8_t *pixels = reserve(to, (size_t)(round_up(view->height, BAND_ROWS) * stride));
    Taps taps;
    if (!band || !pixels || !plan_taps(view->width, width, filter, &workspace[TAPS], &taps))
        return false;
    /* A few rows at a time are turned on their side, so that one loop serves both directions. */
    for (ptrdiff_t top = 0; top < view->height; top += BAND_ROWS) {
        const uint8_t *rows[BAND_ROWS];
        for (ptrdiff_t n = 0; n < BAND_ROWS; n++)
            rows[n] = view->pixels + (top + n < view->height ? top + n : top) * view->stride;
        vectors->to_band(band, rows, view->width);
        vectors->convolve(band + band_bytes, LANE, band, LANE, &taps);
        vectors->from_band(pixels + top * stride, stride, band + band_bytes, width);
    }
    *view = (View){pixels, view->height, width, stride, WIDE_PIXEL};
    return true;
}

static bool resize_height(View *view, ptrdiff_t height, Filter filter, Workspace workspace, Scratch *to) {
    if (height == view->height)
        return true;
    ptrdiff_t stride = round_up(view->width * WIDE_PIXEL, LANE);
    uint8_t *pixels = reserve(to, (size_t)(height * stride));
    Taps taps;
    if (!pixels || !plan_taps(view->height, height, filter, &workspace[TAPS], &taps))
        return false;
    vectors->convolve(pixels, stride, view->pixels, view->stride, &taps);
    *view = (View){pixels, height, view->width, stride, WIDE_PIXEL};
    return true;
}

bool resize(View *view, ptrdiff_t height, ptrdiff_t width, Filter filter, Workspace workspace) {
    /* The order decides the rounding. This is the one that Pillow 13 takes. */
    ptrdiff_t lost_rows = view->height - height, lost_columns = view->width - width;
    if (lost_rows > 0 && lost_rows > 2 * lost_columns)
        return resize_height(view, height, filter, workspace, &workspace[HALFWAY]) &&
               resize_width(view, width, filter, workspace, &workspace[RESIZED]);
    return resize_width(view, width, filter, workspace, &workspace[HALFWAY]) &&
           resize_height(view, height, filter, workspace, &workspace[RESIZED]);
}
