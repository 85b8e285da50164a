#include "buffers.h"

#include <stdint.h>
#include <stdlib.h>

typedef struct held_buffer {
    struct held_buffer *next;
    cl_mem handle;
    size_t bytes;
    int references;
} held_buffer;

static held_buffer *held;
static size_t live_bytes, peak_bytes, most_bytes = SIZE_MAX;
static size_t released_bytes; /* of those, the ones that wait for the queue */
static bool is_busy;

size_t layer_live_bytes(void)
{
    return live_bytes;
}

size_t layer_take_peak_bytes(void)
{
    const size_t taken = peak_bytes;
    peak_bytes = live_bytes;
    return taken;
}

void layer_limit_bytes(size_t bytes)
{
    most_bytes = bytes;
}

bool buffers_has_room(size_t bytes)
{
    return live_bytes + bytes <= most_bytes;
}

void buffers_created(cl_mem buffer, size_t bytes)
{
    held_buffer *entry = malloc(sizeof *entry);
    if (!entry)
        return;
    *entry = (held_buffer){held, buffer, bytes, 1};
    held = entry;
    live_bytes += bytes;
    peak_bytes = live_bytes > peak_bytes ? live_bytes : peak_bytes;
}

void buffers_referenced(cl_mem buffer, int change)
{
    held_buffer **link = &held;
    while (*link && (*link)->handle != buffer)
        link = &(*link)->next;
    held_buffer *entry = *link;
    if (!entry || (entry->references += change) > 0)
        return;
    released_bytes += entry->bytes;
    *link = entry->next;
    free(entry);
    buffers_queue_is(is_busy);
}

void buffers_queue_is(bool busy)
{
    is_busy = busy;
    if (busy)
        return;
    live_bytes -= released_bytes;
    released_bytes = 0;
}
