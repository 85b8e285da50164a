/* Fills a tensor with rows of two others, on the device. */
#ifndef TW_STORE_GATHER_H
#define TW_STORE_GATHER_H

#include "store/bank.h"

/* Row i of `to` becomes row rows[i] of `old`, or row ~rows[i] of `fresh` where that is negative.
 * Covers every role that is not bound. `rows` holds 32-bit integers. */
talweg_status tw_gather_rows(const talweg_tensor *to, const talweg_tensor *old,
                             const talweg_tensor *fresh, cl_mem rows);

#endif
