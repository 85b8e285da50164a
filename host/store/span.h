/* A role as a whole, and the span of it that this process holds. Here elements count from the start
 * of the whole role, and a chunk begins at a multiple of TW_MAX_BLOCK. */
#ifndef TW_STORE_SPAN_H
#define TW_STORE_SPAN_H

#include "store/values.h"

tw_span tw_own_span(const talweg_tensor *tensor, unsigned role);

/* As tw_read_codes, filling in only what falls in this process's span. */
talweg_status tw_fetch_codes(const talweg_tensor *tensor, unsigned role, tw_span chunk, void *codes,
                             void *side);
/* As tw_write_codes and tw_write_values, keeping what falls in this process's span. The master
 * writes all of its parameters. */
talweg_status tw_keep_codes(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                            const void *codes, const void *side);
talweg_status tw_keep_values(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                             const float *values);

/* As tw_reach_codes. There is no address either unless all of the chunk is in this process's span.
 */
talweg_status tw_reach_chunk(tw_reached *out, const talweg_tensor *tensor, unsigned role,
                             tw_span chunk);

#endif
