/* An optimizer that has joined other ranks: what it keeps, and the hooks that it gets. */
#ifndef TW_SHARD_SHARD_H
#define TW_SHARD_SHARD_H

#include "optimizer/optimizer.h"
#include "shard/pipeline.h"

typedef struct {
    tw_hooks hooks; /* first, so that the optimizer's pointer leads back here */
    tw_communicator comm;
    tw_pipeline pipeline;
    tw_bucket_plan even, whole;
    tw_share *shares; /* by the tensor's serial */
    bool called_in;   /* the ranks have overruled who sits out */
    bool committed;   /* the call under way has begun to change the tensors */
    bool torn;        /* a call failed after that */
} tw_shard;

static inline tw_shard *tw_shard_of(const talweg_optimizer *opt)
{
    return (tw_shard *)opt->hooks;
}

static inline tw_communicator *tw_comm_of(const talweg_optimizer *opt)
{
    return &tw_shard_of(opt)->comm;
}

static inline talweg_optimizer *tw_owner_of(tw_step *step)
{
    return (talweg_optimizer *)((char *)step - offsetof(talweg_optimizer, step));
}

/* A vote before the first change of a call, after which a failure leaves the ranks out of step. */
static inline talweg_status tw_commit(talweg_optimizer *opt)
{
    tw_shard *shard = tw_shard_of(opt);
    if (!shard->committed)
        TW_TRY(tw_agree(&shard->comm, TALWEG_OK));
    shard->committed = true;
    return TALWEG_OK;
}

/* partition.c. Gives their spans to the tensors from `first` to `end`. */
talweg_status tw_partition(talweg_optimizer *opt, size_t first, size_t end);

/* All the rest are collective. */

/* check.c. Refuses ranks whose groups or tensors differ, naming the first difference. */
talweg_status tw_check_ranks(const talweg_optimizer *opt);

/* collective.c: the hooks around a call. */

talweg_status tw_begin_collective(talweg_optimizer *opt, tw_call call, uint64_t subject,
                                  talweg_status checked);
talweg_status tw_commit_collective(talweg_optimizer *opt);
talweg_status tw_end_collective(talweg_optimizer *opt, talweg_status status);
/* Rank 0's parameters, for the tensors that have any. A NULL `travels` is all of them. */
talweg_status tw_broadcast_params(talweg_optimizer *opt, tw_travels *travels);

/* exchange.c: the hooks of a step. */

talweg_status tw_combine_gradients(talweg_optimizer *opt);
talweg_status tw_exchange_and_update(talweg_optimizer *opt);
/* Brings the other ranks up to date, once the spans have been swapped or put back. */
talweg_status tw_gather_swapped(talweg_optimizer *opt);
/* This rank's own gradients, which no kernel sees: all, or those with zero_grad=true. */
talweg_status tw_clear_own_gradients(talweg_optimizer *opt, bool all);

/* values.c: the hooks that move a whole role. */

talweg_status tw_assemble_role(const talweg_tensor *tensor, unsigned role, tw_span chunk,
                               unsigned format, void *codes, void *side);
talweg_status tw_scatter_values(const talweg_tensor *tensor, unsigned role, const float *values);
/* From rank 0's `unshared`, bit for bit. */
talweg_status tw_scatter_codes(const talweg_tensor *tensor, unsigned role,
                               const talweg_tensor *unshared);

/* reshard.c. Moves the state of the allocated tensors into spans of rank 0's. */
talweg_status tw_reshard(talweg_optimizer *opt);

/* norms.c. The step's join_norms, for an optimizer that has joined or that has a tensor joiner. */
talweg_status tw_join_norms(tw_step *step, unsigned feature);

/* ledger.c */

talweg_status tw_all_reduce_partials(tw_step *step);
/* Rank 0's ledger, up to the byte `end`. */
talweg_status tw_adopt_ledger(talweg_optimizer *opt, size_t end);
talweg_status tw_adopt_verdict(tw_step *step);
/* Makes the ledger count what any rank has held back since `before`. */
talweg_status tw_all_reduce_held(talweg_optimizer *opt, const tw_ledger *before);

#endif
