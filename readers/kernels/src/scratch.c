#include <stdlib.h>

#include "pixels.h"

/* At least `size` bytes, with SLACK on both sides. What it held before may be lost. NULL if memory ran out. */
uint8_t *reserve(Scratch *scratch, size_t size) {
    if (!scratch->memory || size > scratch->size) {
        free(scratch->memory);
        scratch->memory = malloc(size + 2 * SLACK);
        scratch->size = size;
    }
    return scratch->memory ? scratch->memory + SLACK : NULL;
}

void release(Workspace workspace) {
    for (int n = 0; n < SCRATCHES; n++) {
        free(workspace[n].memory);
        workspace[n] = (Scratch){0};
    }
}
