/* An updater is a bank, its rule, and the kernels that pass over it. */
#ifndef TW_STEP_UPDATER_H
#define TW_STEP_UPDATER_H

#include "step/program.h"

typedef enum {
    PASS_SORT,
    PASS_SUM_RUNS,
    PASS_CONCLUDE,
    PASS_DRIVER, /* the first of the driver's stages */
    PASS_UPDATE = PASS_DRIVER + TW_MAX_STAGES,
    PASS_MEASURE,
    PASS_ZERO_GRAD,
    PASS_REFRESH,
    PASS_SWAP_IN,
    PASS_SWAP_OUT,
    PASS_ASCEND,
    PASS_RESTORE,
    PASS_COUNT
} tw_pass;

enum {
    TW_MAX_ROUNDS = 16 /* enough to sort 2^31 entries */
};

typedef struct tw_updater {
    struct tw_updater *next;
    tw_bank bank;
    const talweg_rule *rule;
    const tw_driver *driver;
    tw_kernel (*kernels)[PASS_COUNT]; /* for each batch, so that their arguments stay set */
    /* In a round a tensor gets a work-group for this many of its tiles, and one more. They end at
     * 0. */
    uint32_t tiles_per_group[PASS_UPDATE][TW_MAX_ROUNDS];
    uint32_t idle_passes; /* a bit for each that is known to have no work here */
    uint8_t features;     /* of its bank, as its update was compiled */
    tw_workspace work;
    size_t first_partial;
} tw_updater;

/* With an empty bank. */
talweg_status tw_updater_create(tw_updater **out, talweg_device *device, tw_profile profile,
                                const talweg_rule *rule, tw_layout layout);
/* Destroys the updaters that follow it too. Takes NULL. */
void tw_updater_destroy(tw_updater *updater);

/* Raises `most` to the bytes that it needs of each work buffer. It need only be planned. */
void tw_updater_needs(uint64_t most[TW_WORK_BUFFERS], const tw_updater *updater);
/* As tw_bank_allocate. */
talweg_status tw_updater_allocate(tw_updater *updater);

/* Enqueues the tables that have changed. */
talweg_status tw_updater_sync(tw_updater *updater);

/* Does nothing if the kernel is there, or if the pass has no work in this bank. */
talweg_status tw_updater_compile(tw_updater *updater, tw_pass pass);
/* Compiles all that a step runs, but for the global norm. */
talweg_status tw_updater_compile_step(tw_updater *updater);
/* For when the roles that they were compiled for change. */
void tw_updater_forget_kernels(tw_updater *updater);

/* What all the updaters of an optimizer share in a launch. */
typedef struct {
    tw_launch launch;
    const tw_buffer *groups, *ledger, *partials;
    /* If not empty, the tiles are those of these tensors, and batches may be stale. */
    tw_span alone;
} tw_shared_arguments;

static inline tw_argument tw_argument_for(const tw_buffer *buffer)
{
    return tw_buffer_argument(&buffer->handle, buffer->serial);
}

static inline bool tw_runs_stage(const tw_updater *updater, const tw_stage *stage)
{
    return !(stage->needs & ~updater->bank.layout.roles);
}

static inline tw_span tw_all_tiles(const tw_updater *updater)
{
    return (tw_span){0, updater->bank.tile_count};
}

/* One launch for each batch and round. */
talweg_status tw_updater_launch(tw_updater *updater, tw_pass pass,
                                const tw_shared_arguments *shared, tw_span tiles);

#endif
