/* A role's values on their way between the host and the device. All of these wait. `first` counts
 * from the start of what the role holds, and is a multiple of TW_MAX_BLOCK. */
#ifndef TW_STORE_VALUES_H
#define TW_STORE_VALUES_H

#include "store/bank.h"

/* As they lie on the device. Only a format with blocks uses `side`. */
talweg_status tw_read_stored(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                             void *codes, void *side);
talweg_status tw_write_stored(const talweg_tensor *tensor, unsigned role, size_t first,
                              size_t count, const void *codes, const void *side);

/* Fills in the two pointers, for a role that lies in a slab. */
void tw_locate_in_slab(talweg_stored *out, const talweg_tensor *tensor, unsigned role);

/* As tw_read_stored and tw_write_stored, but a copy of the weights has its true values and not its
 * offsets, so the parameters must be in place first. A round trip leaves the next step's bits as
 * they were. */
talweg_status tw_read_codes(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                            void *codes, void *side);
talweg_status tw_write_codes(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                             const void *codes, const void *side);

/* Turns what tw_read_codes gave for a copy of the weights into what it stands for. A new row's
 * elements are NaN until a step, and the average of a tensor that rests may lag. */
talweg_status tw_resolve_values(const talweg_tensor *tensor, unsigned role, size_t first,
                                size_t count, float *values);
/* Stores a lagging average as it reads. That must come before a change to the weights. */
talweg_status tw_catch_up_average(const talweg_tensor *tensor);

/* As floats, resolved. The master stands for the parameter at full precision, and writing it writes
 * both. */
talweg_status tw_read_values(const talweg_tensor *tensor, unsigned role, size_t first, size_t count,
                             float *values);
talweg_status tw_write_values(const talweg_tensor *tensor, unsigned role, size_t first,
                              size_t count, const float *values);
/* A copy of the weights stores `value` itself, even as an offset. */
talweg_status tw_fill_values(const talweg_tensor *tensor, unsigned role, float value);
/* Zeroes a role in the bank's own buffers, which reads as 0 in every format. It only enqueues. */
talweg_status tw_clear_role(const talweg_tensor *tensor, unsigned role);

typedef struct {
    void *codes, *side;
} tw_reached;

/* Where the codes from element `first` lie, for the host to write them as tw_write_codes would. The
 * addresses are NULL where only that function can. They last until the bank changes. */
talweg_status tw_reach_codes(tw_reached *out, const talweg_tensor *tensor, unsigned role,
                             size_t first);

#endif
