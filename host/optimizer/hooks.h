/* Where an optimizer on its own and one that shares its state with other processes differ. On its
 * own it has no hooks, and each of these does nothing. host/shard has the other kind. */
#ifndef TW_OPTIMIZER_HOOKS_H
#define TW_OPTIMIZER_HOOKS_H

#include <talweg/shard.h>

#include "store/tensor.h"

/* The public calls that all processes make together. */
typedef enum {
    CALL_OPEN,
    CALL_JOIN,
    CALL_ALLOCATE,
    CALL_BROADCAST,
    CALL_READ,
    CALL_WRITE,
    CALL_SET_STEPS,
    CALL_WRITE_STATS,
    CALL_STEP,
    CALL_ASCEND,
    CALL_SWAP_IN,
    CALL_SWAP_OUT,
    CALL_SAVE,
    CALL_EXPORT,
    CALL_LOAD,
    CALL_LOAD_WEIGHTS,
    CALL_DESTROY /* the last, so that no vote overlooks it */
} tw_call;

typedef struct {
    /* These bracket such a call, so that all fail if one does. `subject` must be the same in all,
     * and `checked` is what this process's own checks came to. `commit` precedes the first change.
     */
    talweg_status (*begin)(talweg_optimizer *opt, tw_call call, uint64_t subject,
                           talweg_status checked);
    /* A vote, before the first change that cannot be undone. */
    talweg_status (*commit)(talweg_optimizer *opt);
    talweg_status (*end)(talweg_optimizer *opt, talweg_status status);
    /* Whether the last failure is one that all have heard of. */
    bool (*all_failed)(const talweg_optimizer *opt);

    /* Gives everyone the leader's bytes, or the bitwise or of everyone's. */
    talweg_status (*broadcast)(talweg_optimizer *opt, void *data, size_t bytes);
    talweg_status (*unite)(talweg_optimizer *opt, uint8_t *flags, size_t count);

    /* Gives the tensors that are not allocated yet their spans. */
    talweg_status (*partition)(talweg_optimizer *opt);
    /* Fills in the others' spans of a chunk of a role, which is in `format`. */
    talweg_status (*assemble)(const talweg_tensor *tensor, unsigned role, tw_span chunk,
                              unsigned format, void *codes, void *side);
    /* Writes the leader's values, in place of tw_write_values. */
    talweg_status (*scatter)(const talweg_tensor *tensor, unsigned role, const float *values);

    /* Combines as much of the gradient as the beginning of a step or an ascent needs. */
    talweg_status (*combine_gradients)(talweg_optimizer *opt);
    /* In place of updating every bank in turn, and of the pass that zeroes gradients. */
    talweg_status (*update)(talweg_optimizer *opt);
    talweg_status (*zero_grad)(talweg_optimizer *opt);

    void (*leave)(talweg_optimizer *opt);
} tw_hooks;

#define TW_HOOK(opt, name, ...) ((opt)->hooks ? (opt)->hooks->name(__VA_ARGS__) : TALWEG_OK)

#endif
