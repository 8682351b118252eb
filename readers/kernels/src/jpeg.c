/* Decoding just a box of a JPEG. Whatever is unusual or damaged is refused here, and Pillow then judges it. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include "pixels.h"

enum { BASELINE = 0xC0, PROGRESSIVE = 0xC2, START_OF_SCAN = 0xDA, APP1 = 0xE1, ORIENTATION = 0x0112, SHORT = 3 };
/* Chroma is smoothed across columns, so decoding takes in a little more on both sides. */
enum { MARGIN = 4, MOST_SCANS = 100, ROWS_AT_ONCE = 16 };

static uint32_t integer(const uint8_t *bytes, int size, bool is_little) {
    uint32_t value = 0;
    for (int n = 0; n < size; n++)
        value = value << 8 | bytes[is_little ? size - 1 - n : n];
    return value;
}

static bool xmp_may_turn(const uint8_t *segment, size_t size) {
    static const char name[] = "tiff:Orientation";
    const uint8_t *value = memmem(segment, size, name, strlen(name));
    if (!value)
        return false;
    value += strlen(name);
    return segment + size - value < 4 || (memcmp(value, "=\"1\"", 4) && memcmp(value, ">1</", 4));
}

/* False only where an EXIF or XMP segment certainly leaves the picture upright. */
static bool may_be_turned(const uint8_t *segment, size_t size) {
    if (size < 6 || memcmp(segment, "Exif\0\0", 6))
        return xmp_may_turn(segment, size);
    if (size < 14)
        return true;
    bool is_little = !memcmp(segment + 6, "II", 2);
    uint64_t at = 6 + (uint64_t)integer(segment + 10, 4, is_little);
    if (at + 2 > size)
        return true;
    uint32_t entries = integer(segment + at, 2, is_little);
    for (at += 2; entries-- && at + 2 <= size; at += 12) {
        const uint8_t *entry = segment + at;
        if (integer(entry, 2, is_little) == ORIENTATION &&
            (at + 10 > size || integer(entry + 2, 2, is_little) != SHORT || integer(entry + 4, 4, is_little) != 1 ||
             integer(entry + 8, 2, is_little) != 1))
            return true;
    }
    return false;
}

bool plain_jpeg(const uint8_t *data, size_t size, bool exif, Frame *frame) {
    if (size < 4 || memcmp(data, "\xff\xd8\xff", 3) || memcmp(data + size - 2, "\xff\xd9", 2))
        return false;
    *frame = (Frame){0};
    for (size_t at = 2, end; at + 10 <= size && data[at] == 0xFF; at = end) {
        const uint8_t marker = data[at + 1], *body = data + at + 4;
        end = at + 2 + integer(data + at + 2, 2, false);
        if (end + 2 > size)
            return false;
        if (BASELINE <= marker && marker <= PROGRESSIVE) {
            if (frame->height || body[0] != 8)
                return false;
            *frame = (Frame){integer(body + 1, 2, false), integer(body + 3, 2, false), body[5]};
            if (!frame->height || !frame->width)
                return false;
        } else if (marker == APP1) {
            if (exif && end > at + 4 && may_be_turned(body, end - at - 4))
                return false;
        } else if (marker == START_OF_SCAN) {
            return frame->height && frame->height * frame->width <= MOST_PIXELS;
        } else if (marker == 0xFF || !memcmp(body, "MPF", 4)) {
            return false;
        }
    }
    return false;
}

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf way_out;
} Decoder;

static void give_up(j_common_ptr jpeg) { longjmp(((Decoder *)jpeg)->way_out, 1); }

static void on_message(j_common_ptr jpeg, int level) {
    if (level < 0) /* a warning, which means damage */
        give_up(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    if (((j_decompress_ptr)jpeg)->input_scan_number > MOST_SCANS)
        give_up(jpeg);
}

/* Where a progressive file leaves detail out, releases of the library fill it in differently. */
static bool lacks_detail(j_decompress_ptr jpeg) {
    for (int channel = 0; jpeg->coef_bits && channel < jpeg->num_components; channel++)
        for (int n = 0; n < DCTSIZE2; n++)
            if (jpeg->coef_bits[channel][n])
                return true;
    return false;
}

/* Whether the part of the file that was not decoded has a marker that does not belong in a scan. */
static bool hides_damage(j_decompress_ptr jpeg) {
    const uint8_t *at = jpeg->src->next_input_byte, *end = at + jpeg->src->bytes_in_buffer;
    for (int marker = jpeg->unread_marker;; marker = *++at) {
        if (marker == JPEG_EOI)
            return false;
        if (marker && marker != 0xFF && (marker & ~7) != JPEG_RST0)
            return true;
        if (end - at < 2 || !(at = memchr(at, 0xFF, (size_t)(end - at - 1))))
            return true;
    }
}

static bool read_box(j_decompress_ptr jpeg, Box box, Scratch *scratch, View *view) {
    int64_t end =
        box.left + box.width + MARGIN < jpeg->output_width ? box.left + box.width + MARGIN : jpeg->output_width;
    JDIMENSION left = box.left > MARGIN ? (JDIMENSION)box.left - MARGIN : 0, width = (JDIMENSION)end - left;
    jpeg_crop_scanline(jpeg, &left, &width); /* moves `left` back to the edge of a block */
    ptrdiff_t step = jpeg->output_components, stride = width * step;
    uint8_t *pixels = reserve(scratch, (size_t)(box.height * stride));
    if (!pixels || (box.top && jpeg_skip_scanlines(jpeg, (JDIMENSION)box.top) != box.top))
        return false;
    for (ptrdiff_t done = 0, read; done < box.height; done += read) {
        JSAMPROW rows[ROWS_AT_ONCE];
        JDIMENSION count = 0;
        for (; count < ROWS_AT_ONCE && done + count < box.height; count++)
            rows[count] = pixels + (done + count) * stride;
        if (!(read = jpeg_read_scanlines(jpeg, rows, count)))
            return false;
    }
    if (jpeg->output_scanline == jpeg->output_height)
        jpeg_finish_decompress(jpeg); /* complains of what is left over */
    else if (!jpeg_input_complete(jpeg) && hides_damage(jpeg))
        return false;
    *view = (View){pixels + (box.left - left) * step, box.height, box.width, stride, step};
    return true;
}

static bool decode(j_decompress_ptr jpeg, const Job *job, Box box, int channels, Scratch *scratch, View *view) {
    jpeg_read_header(jpeg, TRUE);
    bool fits_mode = jpeg->num_components == 1 || (jpeg->num_components == 3 && channels == 3);
    if (!fits_mode || jpeg->image_height != job->height || jpeg->image_width != job->width)
        return false;
    bool is_resized = job->box.height != job->new_height || job->box.width != job->new_width;
    jpeg->out_color_space = channels == 1 ? JCS_GRAYSCALE : is_resized ? JCS_EXT_RGBX : JCS_EXT_RGB;
    jpeg_start_decompress(jpeg);
    return !lacks_detail(jpeg) && read_box(jpeg, box, scratch, view);
}

bool decode_jpeg(const uint8_t *data, size_t size, const Job *job, Box box, int channels, Scratch *to, View *view) {
    Decoder decoder = {.progress.progress_monitor = on_progress};
    decoder.jpeg.err = jpeg_std_error(&decoder.errors);
    decoder.errors.error_exit = give_up;
    decoder.errors.emit_message = on_message;
    volatile bool is_decoded = false;
    if (!setjmp(decoder.way_out)) {
        jpeg_create_decompress(&decoder.jpeg);
        decoder.jpeg.progress = &decoder.progress;
        jpeg_mem_src(&decoder.jpeg, data, size);
        is_decoded = decode(&decoder.jpeg, job, box, channels, to, view);
    }
    jpeg_destroy_decompress(&decoder.jpeg);
    return is_decoded;
}
