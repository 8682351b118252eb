/* Finding stored values in mapped files, copying them out and holding them against their digests. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MOST_DIMENSIONS = 16, BLOCK = 4096 };

/* readers/atlas.py fills these structures as rows of int64. A Region is trusted; the numbers inside one are not. */
typedef struct {
    int64_t address, size;
} Region;

/* One column of a file that holds rows of `width` 64-bit integers. */
typedef struct {
    Region file;
    int64_t width, column;
} Table;

/* Where one field lies in one shard. docs/format-spec.md gives the rules. */
typedef struct {
    Region data;
    int64_t stride;      /* between values, where there are no offsets */
    Table offsets;       /* absent if its width is 0 */
    Region chunks;       /* rows of an offset and a size */
    int64_t chunk_bytes; /* 0 where offsets count from the start of the file */
    int64_t first_chunk;
    Table digests; /* absent if its width is 0 */
} Place;

/* What a field's stored values look like. A dimension that varies is -1. */
typedef struct {
    int64_t item_bytes, is_decimal, rank, shape[MOST_DIMENSIONS];
} Form;

/* One value, once it is found. `residue` is what its bytes must hash to, and 0 after they have. */
typedef struct {
    int64_t address, size;
    uint64_t residue;
    const Place *scattered; /* set if the value spans chunks; then `address` is that of its first piece */
    int64_t offset;
} Span;

/* One field of a batch. */
typedef struct {
    const Form *form;
    const Place *places; /* one for each shard */
    Span *spans;         /* one for each sample */
    int64_t *shapes;     /* a row of the varying dimensions for each sample */
    uint8_t *packed;     /* where the values go, end to end; or else */
    uint8_t **separate;  /* where each goes; or else they are only hashed */
} Column;

typedef struct {
    const int64_t *starts; /* the first index of each shard, and then the split's length */
    size_t shards;
    const int64_t *indices;
    size_t count;
    Column *columns;
    size_t fields;
    bool check;
    size_t mismatches;
    volatile size_t row; /* the sample being worked on, which is the one at fault after a failure */
} Batch;

typedef struct {
    Region file;
    const int64_t *ranges; /* pairs of an offset and a size */
    size_t count;
    uint8_t *packed;
} Ranges;

/* Rows of equal size out of one large value. docs/format-spec.md defines the digests of its blocks. */
typedef struct {
    Region value, digests; /* nothing is checked if there are no digests */
    uint64_t salt;
    const int64_t *starts;
    size_t count;
    int64_t row_bytes;
    uint8_t *packed;
    size_t mismatches;
} Patch;

typedef enum { DONE, OUTSIDE, NOT_A_NUMBER, UNREADABLE } Outcome;

uint64_t hash_bytes(const void *bytes, size_t size);
size_t varying_dimensions(const Form *form);

/* These touch mapped files, so they are run through `guarded`. Each takes the structure that it names. */
Outcome locate_values(void *batch);
Outcome copy_values(void *batch);
Outcome copy_ranges(void *ranges);
Outcome copy_patch(void *patch);

/* Run `work`, and return UNREADABLE if it touches a page that its file no longer has. It must hold no resource. */
Outcome guarded(Outcome (*work)(void *), void *argument);
/* Call this with the GIL held, before `guarded`. */
void arm_guard(void);
