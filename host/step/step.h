/* The step on the device: begin, update some tensors, end. Its cost follows the banks, not the
 * tensors, and it only enqueues. */
#ifndef TW_STEP_STEP_H
#define TW_STEP_STEP_H

#include "step/updater.h"
#include "store/region.h"

typedef struct tw_step tw_step;

typedef struct {
    tw_buffer buffers[TW_WORK_BUFFERS];
} tw_scratch;

struct tw_step {
    talweg_device *device;
    tw_profile profile;
    tw_updater *updaters;
    tw_scratch scratch; /* at which the updaters take turns */
    tw_slabs slabs;
    tw_regions regions;

    tw_settings *settings; /* of each group */
    tw_span stale;         /* those that the device lacks */
    tw_buffer settings_table;
    tw_policy policy;
    bool measures; /* the gradient's norm */

    uint64_t attempts; /* steps so far, skipped or not */
    bool measured;     /* the last one */
    tw_buffer ledger;
    tw_buffer partials; /* a float4 for each tile */
    size_t partial_count;
    uint32_t ended;      /* as `attempts`, but never set back, so that it gives each step a stamp */
    bool norms_in_tiles; /* monitor's, which are totalled only when someone needs them */
    tw_kernel decide, aim, pool, find_largest, add_terms, total_norms;

    /* NULL unless other processes hold a part of the gradient. The first leaves the sum of all
     * their partial sums in the first of ours, and the second gives all the same ledger. */
    talweg_status (*join_sums)(tw_step *step);
    talweg_status (*join_ledgers)(tw_step *step);
    /* NULL unless other processes hold parts of the tensors. It makes the norms that one FEATURE_
     * has just totalled those of the whole tensors. */
    talweg_status (*join_norms)(tw_step *step, unsigned feature);
};

/* The stamp of the step that brings `ended` to this value. */
static inline uint32_t tw_stamp_of(uint32_t ended)
{
    return 1 + (ended & INT32_MAX);
}

/* Whether a bank has this FEATURE_. Their updates must be compiled. */
bool tw_step_has(const tw_step *step, unsigned feature);

/* Sorts sparse gradients, and settles clipping, skipping and the loss scale. */
talweg_status tw_step_begin(tw_step *step);
/* Updates some tiles of a bank: all of them, if its driver needs whole tensors. Every tile must
 * have its turn before the end. */
talweg_status tw_step_update(tw_step *step, tw_updater *updater, tw_span tiles);
/* In place of those two, for a step with no global norm. Tensors may be left out. */
talweg_status tw_step_begin_by_tensor(tw_step *step);
/* Covers `count` tensors from this one, of which each tw_bank_follows the one before. */
talweg_status tw_step_update_tensors(tw_step *step, const talweg_tensor *tensor, size_t count);
/* Makes the counts and scalars that the updates wrote the current ones. If it `concludes`, a pooled
 * rule learns their sums. */
talweg_status tw_step_end(tw_step *step, bool concludes);

/* Between steps: totals monitor's norms in the tensors' progress. It comes before that is read, and
 * before the tiles' rows are replaced. */
talweg_status tw_step_total_norms(tw_step *step);

/* Both start a pooled rule's scalars again; the second only if no tensor has state of that rule. It
 * comes before tensors get state. */
talweg_status tw_step_clear_scalars(tw_step *step);
talweg_status tw_step_forget_empty_pool(tw_step *step);

/* Compiles what a step runs on this bank. */
talweg_status tw_step_compile(tw_step *step, tw_updater *updater);
/* Enqueues the tables that have changed. */
talweg_status tw_step_sync(tw_step *step);
/* One pass over every bank, or over some tiles of one. */
talweg_status tw_step_run(tw_step *step, tw_pass pass);
talweg_status tw_step_run_on(tw_step *step, tw_pass pass, tw_updater *updater, tw_span tiles);
/* Leaves factors in the ledger that give the gradient the length `radius`. */
talweg_status tw_step_aim(tw_step *step, float radius);
void tw_scratch_release(talweg_device *device, tw_scratch *scratch);
void tw_step_release(tw_step *step);

#endif
