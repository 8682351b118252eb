/* Decoding, cropping, resizing, flipping and normalising pictures of one to four 8-bit channels. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MOST_PIXELS = 178956970, /* readers.limits.IMAGE_PIXELS */
    WIDE_PIXEL = 4,          /* the bytes of a pixel while it is being resized */
    SLACK = 32,              /* what vector code may touch before and after a Scratch */
    LANE = 32,               /* the bytes that `convolve` works on at once */
    WEIGHT_BITS = 22,        /* Pillow's precision, which gives Pillow's pixels */
    PATTERN = 48,            /* whole vectors and whole pixels, at any number of channels */
};

/* Rows `stride` bytes apart, of pixels `step` bytes apart. */
typedef struct {
    const uint8_t *pixels;
    ptrdiff_t height, width, stride, step;
} View;

typedef struct {
    int64_t top, left, height, width;
} Box;

/* What to do to one picture. readers/rendering.py fills these as rows of int64. */
typedef struct {
    int64_t height, width;
    Box box; /* may reach outside, where there are zeros */
    int64_t new_height, new_width, flip_rows, flip_columns;
} Job;

typedef enum { BILINEAR, BICUBIC } Filter;

/* What is the same for a whole batch. */
typedef struct {
    int channels;
    Filter filter;
    bool is_planar, is_float;
    float scale[4], shift[4];
} Style;

/* Memory that is reused from one picture to the next. */
typedef struct {
    uint8_t *memory;
    size_t size;
} Scratch;

enum { DECODED, CUT, WIDENED, TAPS, BAND, HALFWAY, RESIZED, ARRANGED, SCRATCHES };
typedef Scratch Workspace[SCRATCHES];

/* scratch.c */
uint8_t *reserve(Scratch *scratch, size_t size);
void release(Workspace workspace);

/* jpeg.c */
typedef struct {
    int64_t height, width, channels;
} Frame;
/* False unless it is an ordinary, whole JPEG that, with `exif`, is also certainly upright. */
bool plain_jpeg(const uint8_t *data, size_t size, bool exif, Frame *frame);
/* Decode `box`, which lies inside the picture. False on any complaint from the decoder. */
bool decode_jpeg(const uint8_t *data, size_t size, const Job *job, Box box, int channels, Scratch *to, View *view);

/* resize.c. Both views have wide pixels, and slack. False means that memory ran out. */
bool resize(View *view, ptrdiff_t height, ptrdiff_t width, Filter filter, Workspace workspace);

/* render.c */
bool is_valid(const Job *job);
size_t rendered_bytes(const Job *job, const Style *style);
Box inside_picture(const Job *job);
/* `view` shows the part of the box that is inside the picture. False means that memory ran out. */
bool render(View view, bool has_slack, const Job *job, const Style *style, Workspace workspace, uint8_t *out);

/* vectors.c: the inner loops, once for each instruction set. */

/* Line `n` of the output is the sum of `count` lines of the input from `firsts[n]` on, each times its weight. */
typedef struct {
    ptrdiff_t lines, count;
    int32_t *firsts, *weights;
} Taps;

/* In each of `rows` rows, `steps` times: read 16 bytes, pick from them by `picks`, write 16 bytes, and advance. */
typedef struct {
    ptrdiff_t rows, in_stride, out_stride, steps, in_advance, out_advance;
    uint8_t picks[16];
} Shuffle;

typedef struct {
    const char *name;
    void (*convolve)(uint8_t *out, ptrdiff_t line_bytes, const uint8_t *in, ptrdiff_t stride, const Taps *taps);
    /* Between LANE / WIDE_PIXEL rows of wide pixels, and a band that has one LANE for each column. */
    void (*to_band)(uint8_t *band, const uint8_t *const *rows, ptrdiff_t width);
    void (*from_band)(uint8_t *rows, ptrdiff_t stride, const uint8_t *band, ptrdiff_t width);
    void (*shuffle)(uint8_t *out, const uint8_t *in, const Shuffle *shuffle);
    void (*to_floats)(float *out, const uint8_t *in, size_t count, const float *scale, const float *shift);
} Vectors;

extern const Vectors *vectors;
/* The best that this processor has, or else plain C. */
void choose_vectors(bool best);
