/* What the passes of kernels/step/sparse*.cl need of the host. */
#ifndef TW_STEP_SPARSE_H
#define TW_STEP_SPARSE_H

#include "drivers/driver.h"

tw_round_size tw_sorting_rounds, tw_summing_rounds;

/* Grows the bank's scratch for a gradient of `entries` rows. */
talweg_status tw_make_room_for_entries(talweg_tensor *tensor, size_t entries);

#endif
