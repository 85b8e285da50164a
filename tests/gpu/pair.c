#include "pair.h"

static const char *open_pair(uintptr_t *channel, talweg_place *place, void *source)
{
    *channel = (uintptr_t)source;
    *place = (talweg_place){.size = 2};
    return NULL;
}

static void close_pair(uintptr_t channel)
{
    (void)channel;
}

static const char *broadcast(uintptr_t channel, void *data, int bytes, int root)
{
    (void)channel, (void)data, (void)bytes, (void)root;
    return NULL;
}

static const char *all_reduce(uintptr_t channel, void *data, int count, talweg_reduction how)
{
    return broadcast(channel, data, count, (int)how);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the transport's signature */
static const char *reduce_scatter(uintptr_t channel, const float *all, float *mine,
                                  const int *counts)
{
    (void)channel, (void)all, (void)mine, (void)counts;
    return NULL;
}

static const char *all_gather(uintptr_t channel, const void *mine, int my_bytes, void *all,
                              const int *bytes, const int *offsets)
{
    (void)channel, (void)mine, (void)my_bytes, (void)all, (void)bytes, (void)offsets;
    return NULL;
}

const talweg_transport silent_pair = {open_pair,  close_pair,     broadcast,
                                      all_reduce, reduce_scatter, all_gather};
