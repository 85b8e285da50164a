/* The device's part in a bucket's trip: from the tensors into a bay, and back. It only enqueues. */
#ifndef TW_SHARD_CARGO_H
#define TW_SHARD_CARGO_H

#include "shard/relay.h"

talweg_status tw_compile_cargo(tw_relay *relay, tw_profile profile);

/* Places the pieces of the bay's bucket in its lanes, and returns the bytes of all lanes. */
size_t tw_stow(const tw_relay *relay, tw_bay *bay);
talweg_status tw_load(const tw_relay *relay, const tw_bay *bay);
talweg_status tw_unload(const tw_relay *relay, const tw_bay *bay);

/* Whether this rank has a gradient to add. */
static inline bool tw_contributes(const tw_relay *relay, const talweg_tensor *tensor)
{
    return relay->weight != 0 && !tensor->sits_out;
}

#endif
