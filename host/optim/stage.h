/* A stage is a bank, its rule, and the kernels that pass over it. */
#ifndef TW_OPTIM_STAGE_H
#define TW_OPTIM_STAGE_H

#include "device/product.h"
#include "optim/group.h"
#include "store/bank.h"
#include "store/share.h"

typedef enum {
    PASS_SORT,
    PASS_SUM_FACTORS,
    PASS_FINISH_FACTORS,
    PASS_SURVEY,
    PASS_TALLY,
    PASS_NORMALISE,
    PASS_UPDATE, /* the last of those that make a step */
    PASS_MEASURE,
    PASS_ZERO_GRAD,
    PASS_SWAP_IN,
    PASS_FIND_REWRITTEN,
    PASS_ASCEND,
    PASS_RESTORE,
    PASS_COUNT
} tw_pass;

/* What a rule that needs whole tensors works in, beside its bank's scratch. */
enum {
    WORK_SUMS, /* two for each tile */
    WORK_COPY, /* of a batch on its way to orthogonal */
    WORK_GRAM, /* this and the rest hold a square for each matrix of that batch */
    WORK_POLYNOMIAL,
    WORK_PRODUCT,
    WORK_SPARE,
    WORK_COUNT
};

typedef struct tw_stage {
    struct tw_stage *next;
    tw_bank bank;
    const talweg_rule *rule;
    tw_kernel kernels[PASS_COUNT];
    tw_multiplier multiplier;
    tw_buffer work[WORK_COUNT];
    size_t first_partial;
} tw_stage;

/* An empty stage for tensors like `model`. */
talweg_status tw_stage_create(tw_stage **out, talweg_device *device, tw_profile profile,
                              const talweg_rule *rule, const talweg_tensor *model);
/* Destroys the stages that follow it too. Takes NULL. */
void tw_stage_destroy(tw_stage *stage);

/* Does nothing if the kernel is there, or if the pass has no work in this stage. */
talweg_status tw_stage_compile(tw_stage *stage, tw_pass pass);
/* Compiles all that a step runs, but for the global norm. */
talweg_status tw_stage_compile_step(tw_stage *stage);
/* For when the roles that they were compiled for change. */
void tw_stage_forget_kernels(tw_stage *stage);

/* What all the stages of an optimizer share in a launch. */
typedef struct {
    tw_launch launch;
    cl_mem groups, ledger, partials;
    const tw_group *host_groups;
} tw_shared_arguments;

/* One launch, or one for every BINDINGS_PER_LAUNCH tensors that are in the caller's buffers. */
talweg_status tw_stage_launch(tw_stage *stage, tw_pass pass, const tw_shared_arguments *shared);
/* The same for some of the bank's tiles. After updating all of them so, turn the progress over. */
talweg_status tw_stage_launch_tiles(tw_stage *stage, tw_pass pass,
                                    const tw_shared_arguments *shared, tw_span tiles);
/* The update, after whatever its rule needs to know of whole tensors. */
talweg_status tw_stage_update(tw_stage *stage, const tw_shared_arguments *shared);

/* The definitions that compile a stage's structure into its kernels, for the roles that they see.
 * The caller frees the text. */
talweg_status tw_stage_definitions(char **out, const tw_stage *stage, uint32_t roles,
                                   bool with_rule);

#endif
