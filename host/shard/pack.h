/* A bucket's way from the tensors into a staging buffer, and back. It only
 * enqueues, unless the pipeline is direct. */
#ifndef TW_SHARD_PACK_H
#define TW_SHARD_PACK_H

#include "shard/pipeline.h"

talweg_status tw_compile_packing(tw_pipeline *pipeline, tw_profile profile);

/* Places the pieces of the staged bucket in its lanes, and returns the bytes of all lanes. */
size_t tw_lay_out_lanes(const tw_pipeline *pipeline, tw_staging *staging);
talweg_status tw_pack(const tw_pipeline *pipeline, const tw_staging *staging);
talweg_status tw_unpack(const tw_pipeline *pipeline, const tw_staging *staging);

/* Whether this rank has a gradient to add. */
static inline bool tw_contributes(const tw_pipeline *pipeline, const talweg_tensor *tensor)
{
    return pipeline->weight != 0 && !tw_share_of(tensor)->sat_out;
}

#endif
