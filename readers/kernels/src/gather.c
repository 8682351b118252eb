#include "gather.h"

#include <string.h>
#include <xxhash.h>

enum { LABEL_DIGITS = 20, CACHE_LINE = 64, LOCATE_TOGETHER = 64 };
/* Values up to SHORT_VALUE are over before the processor would prefetch them by itself. Distances are in values. */
enum { SHORT_VALUE = 16384, NEAR = 2, FAR = 8 };

#if defined(__x86_64__) && defined(__ELF__)
/* Builds of xxHash that choose their vector instructions at run time do so under this name. */
extern XXH64_hash_t XXH3_64bits_dispatch(const void *bytes, size_t size) __attribute__((weak));
#else
static XXH64_hash_t (*const XXH3_64bits_dispatch)(const void *, size_t) = NULL;
#endif

uint64_t hash_bytes(const void *bytes, size_t size) {
    return XXH3_64bits_dispatch ? XXH3_64bits_dispatch(bytes, size) : XXH3_64bits(bytes, size);
}

static const uint8_t *at(int64_t address) { return (const uint8_t *)(intptr_t)address; }

static bool holds(Region file, int64_t offset, int64_t size) {
    return offset >= 0 && size >= 0 && offset <= file.size && size <= file.size - offset;
}

/* `count` numbers from the table's column on, or NULL if the file does not have them. */
static const uint8_t *cells(const Table *table, int64_t row, int64_t count) {
    int64_t offset;
    if (__builtin_mul_overflow(row, table->width, &offset) || __builtin_add_overflow(offset, table->column, &offset) ||
        __builtin_mul_overflow(offset, 8, &offset) || !holds(table->file, offset, 8 * count))
        return NULL;
    return at(table->file.address + offset);
}

static int64_t number(const uint8_t *row, size_t column) {
    int64_t value;
    memcpy(&value, row + 8 * column, 8);
    return value;
}

/* The part of a range that lies in one piece: all of it, or as much as its first chunk holds. */
static bool first_piece(const Place *place, int64_t offset, int64_t size, Region *piece) {
    if (place->chunk_bytes > 0) {
        Table chunks = {place->chunks, 2, 0};
        int64_t row, within = offset % place->chunk_bytes;
        if (offset < 0 || __builtin_add_overflow(offset / place->chunk_bytes, place->first_chunk, &row))
            return false;
        const uint8_t *chunk = cells(&chunks, row, 1);
        if (!chunk || __builtin_add_overflow(number(chunk, 0), within, &offset))
            return false;
        if (size > place->chunk_bytes - within)
            size = place->chunk_bytes - within;
    }
    if (!holds(place->data, offset, size))
        return false;
    *piece = (Region){place->data.address + offset, size};
    return true;
}

static size_t shard_of(const Batch *batch, int64_t index) {
    size_t first = 0;
    for (size_t left = batch->shards; left > 1; left -= left / 2)
        first += batch->starts[first + left / 2] <= index ? left / 2 : 0;
    return first;
}

size_t varying_dimensions(const Form *form) {
    size_t count = 0;
    for (int64_t axis = 0; axis < form->rank; axis++)
        count += form->shape[axis] < 0;
    return count;
}

/* A value's size in bytes, and its shape's share of its digest. */
static bool measure(const Form *form, const int64_t *varying, Span *span) {
    int64_t shape[MOST_DIMENSIONS], size = form->item_bytes;
    for (int64_t axis = 0; axis < form->rank; axis++) {
        shape[axis] = form->shape[axis] < 0 ? *varying++ : form->shape[axis];
        if (shape[axis] < 0 || __builtin_mul_overflow(size, shape[axis], &size))
            return false;
    }
    *span = (Span){.size = size, .residue = form->rank > 1 ? hash_bytes(shape, 8 * (size_t)form->rank) : 0};
    return true;
}

/* `span` comes measured if the field has no varying dimension. */
static bool locate(const Form *form, const Place *place, int64_t index, int64_t *shape, size_t varying, Span *span) {
    int64_t offset;
    if (place->data.size < 0) /* the shard is not open */
        return false;
    if (place->offsets.width) {
        const uint8_t *row = cells(&place->offsets, index, 1 + (int64_t)varying);
        if (!row)
            return false;
        offset = number(row, 0);
        for (size_t axis = 0; axis < varying; axis++)
            shape[axis] = number(row, 1 + axis);
        if (varying && !measure(form, shape, span))
            return false;
    } else if (varying || __builtin_mul_overflow(index, place->stride, &offset)) {
        return false;
    }
    if (place->digests.width) {
        const uint8_t *digest = cells(&place->digests, index, 1);
        if (!digest)
            return false;
        span->residue ^= (uint64_t)number(digest, 0);
    }
    if (!span->size)
        return true;
    Region piece;
    int64_t stored = form->is_decimal ? LABEL_DIGITS : span->size;
    if (stored > place->data.size || !first_piece(place, offset, stored, &piece))
        return false;
    span->address = piece.address;
    span->offset = offset;
    span->scattered = piece.size < stored ? place : NULL;
    return true;
}

static bool locate_some(Batch *batch, const Column *column, size_t first, size_t count, const size_t *shards) {
    size_t varying = varying_dimensions(column->form);
    Span blank = {0};
    if (!varying && !measure(column->form, NULL, &blank))
        return false;
    /* Each sample's rows are on pages of their own, so asking for all of them first overlaps the waits. */
    for (size_t n = 0; n < count; n++) {
        const Place *place = &column->places[shards[n]];
        int64_t index = batch->indices[first + n] - batch->starts[shards[n]];
        __builtin_prefetch(cells(&place->offsets, index, 1));
        __builtin_prefetch(cells(&place->digests, index, 1));
    }
    for (size_t n = 0; n < count; n++) {
        size_t row = batch->row = first + n;
        int64_t index = batch->indices[row] - batch->starts[shards[n]];
        Span *span = &column->spans[row];
        *span = blank;
        if (!locate(column->form, &column->places[shards[n]], index, column->shapes + row * varying, varying, span))
            return false;
    }
    return true;
}

Outcome locate_values(void *argument) {
    Batch *batch = argument;
    for (size_t first = 0; first < batch->count; first += LOCATE_TOGETHER) {
        size_t shards[LOCATE_TOGETHER], count = batch->count - first;
        count = count < LOCATE_TOGETHER ? count : LOCATE_TOGETHER;
        for (size_t n = 0; n < count; n++)
            shards[n] = shard_of(batch, batch->indices[first + n]);
        for (size_t field = 0; field < batch->fields; field++)
            if (!locate_some(batch, &batch->columns[field], first, count, shards))
                return OUTSIDE;
    }
    return DONE;
}

/* A label in a tar: decimal digits, padded with NULs. */
static bool parse_decimal(const uint8_t *text, int64_t *value) {
    bool is_negative = text[0] == '-';
    size_t first = is_negative, end = first;
    for (*value = 0; end < LABEL_DIGITS && text[end]; end++) {
        int digit = text[end] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, is_negative ? -digit : digit, value))
            return false;
    }
    for (size_t rest = end; rest < LABEL_DIGITS; rest++)
        if (text[rest])
            return false;
    return end > first;
}

static bool join_pieces(const Span *span, uint8_t *target) {
    Region piece;
    for (int64_t done = 0, offset; done < span->size; done += piece.size) {
        if (__builtin_add_overflow(span->offset, done, &offset) ||
            !first_piece(span->scattered, offset, span->size - done, &piece))
            return false;
        memcpy(target + done, at(piece.address), (size_t)piece.size);
    }
    return true;
}

/* Copy a value, and meanwhile fetch one that is soon to follow, and the memory that the next will go to. */
static void copy_ahead(uint8_t *target, const Span *span, const Span *later) {
    int64_t done = 0, size = span->size;
    const uint8_t *source = at(span->address);
    for (int64_t both = size < later->size ? size : later->size; size <= SHORT_VALUE && done + CACHE_LINE <= both;
         done += CACHE_LINE) {
        __builtin_prefetch(at(later->address + done), 0, 2);
        __builtin_prefetch(at((intptr_t)target + size + done), 1);
        memcpy(target + done, source + done, CACHE_LINE);
    }
    if (done < size)
        memcpy(target + done, source + done, (size_t)(size - done));
}

/* Without a target, the value is hashed where it lies. With one, the copy is hashed: that is what the caller gets. */
static Outcome copy_value(const Form *form, Span *span, const Span *later, uint8_t *target, bool check) {
    const void *value = target ? target : at(span->address);
    int64_t label;
    if (form->is_decimal) {
        if (span->scattered || span->size != sizeof label || !parse_decimal(at(span->address), &label))
            return NOT_A_NUMBER;
        value = target ? memcpy(target, &label, sizeof label) : &label;
    } else if (span->scattered) {
        if (!target || !join_pieces(span, target))
            return OUTSIDE;
    } else if (target) {
        copy_ahead(target, span, later);
    }
    span->residue = check ? span->residue ^ hash_bytes(value, (size_t)span->size) : 0;
    return DONE;
}

Outcome copy_values(void *argument) {
    Batch *batch = argument;
    for (const Column *column = batch->columns; column < batch->columns + batch->fields; column++) {
        uint8_t *next = column->packed;
        for (size_t row = 0; row < batch->count; row++) {
            Span *span = &column->spans[row];
            batch->row = row;
            if (row + FAR < batch->count) { /* finding a page takes longer than reading from it */
                __builtin_prefetch(at(span[FAR].address), 0, 2);
                __builtin_prefetch(at(span[FAR].address + span[FAR].size - 1), 0, 2);
            }
            uint8_t *target = column->separate ? column->separate[row] : next;
            Outcome outcome =
                copy_value(column->form, span, row + NEAR < batch->count ? span + NEAR : span, target, batch->check);
            if (outcome != DONE)
                return outcome;
            batch->mismatches += span->residue != 0;
            if (next)
                next += span->size;
        }
    }
    return DONE;
}

Outcome copy_ranges(void *argument) {
    const Ranges *job = argument;
    uint8_t *next = job->packed;
    for (size_t row = 0; row < job->count; row++) {
        int64_t offset = job->ranges[2 * row], size = job->ranges[2 * row + 1];
        if (!size)
            continue;
        if (!holds(job->file, offset, size))
            return OUTSIDE;
        Span span = {.address = job->file.address + offset, .size = size}, later = {0};
        if (row + NEAR < job->count) {
            const int64_t *range = job->ranges + 2 * (row + NEAR);
            if (holds(job->file, range[0], range[1]))
                later = (Span){.address = job->file.address + range[0], .size = range[1]};
        }
        copy_ahead(next, &span, &later);
        next += size;
    }
    return DONE;
}

/* Copy a block, padded with zeros, and hold the copy against its digest. The next block is fetched meanwhile. */
static bool load_block(Patch *job, int64_t index, uint8_t *block) {
    const uint8_t *digest = cells(&(Table){job->digests, 1, 0}, index, 1);
    if (!digest)
        return false;
    int64_t left = job->value.size - index * BLOCK;
    Span span = {.address = job->value.address + index * BLOCK, .size = left < BLOCK ? left : BLOCK};
    copy_ahead(block, &span, &(Span){.address = span.address + BLOCK, .size = BLOCK});
    memset(block + span.size, 0, (size_t)(BLOCK - span.size));
    job->mismatches += (hash_bytes(block, BLOCK) ^ job->salt) != (uint64_t)number(digest, 0);
    return true;
}

Outcome copy_patch(void *argument) {
    Patch *job = argument;
    _Alignas(CACHE_LINE) uint8_t block[BLOCK];
    uint8_t *next = job->packed;
    int64_t loaded = -1;
    for (size_t row = 0; row < job->count; row++) {
        int64_t offset = job->starts[row];
        if (!holds(job->value, offset, job->row_bytes))
            return OUTSIDE;
        for (int64_t end = offset + job->row_bytes, size; offset < end; offset += size, next += size) {
            int64_t index = offset / BLOCK, within = offset % BLOCK;
            size = end - offset < BLOCK - within ? end - offset : BLOCK - within;
            if (job->digests.size && index != loaded && !load_block(job, loaded = index, block))
                return OUTSIDE;
            memcpy(next, job->digests.size ? block + within : at(job->value.address + offset), (size_t)size);
        }
    }
    return DONE;
}
