/* An optimizer that has joined other ranks: what it keeps, and where its calls differ. */
#ifndef TW_OPTIM_SHARDED_H
#define TW_OPTIM_SHARDED_H

#include "optim/optimizer.h"
#include "shard/relay.h"

typedef struct tw_shard {
    tw_team team;
    tw_relay relay;
    tw_plan even, whole;
    bool committed; /* the round under way has begun to change the tensors */
    bool torn;      /* a round failed after that */
} tw_shard;

static inline tw_team *tw_team_of(const talweg_optimizer *opt)
{
    return opt->shard ? &opt->shard->team : NULL;
}

static inline bool tw_has_params(const talweg_tensor *tensor)
{
    return tensor->bank && !(tw_missing_roles(tensor) & ROLE_BIT(ROLE_PARAM));
}

/* These do nothing for an optimizer that is not sharded. */

/* join.c */

void tw_leave(talweg_optimizer *opt);

/* divide.c. Gives their shares to the tensors from `first` to `end`. */
talweg_status tw_divide(talweg_optimizer *opt, size_t first, size_t end);

/* alike.c. Collective: refuses ranks whose groups or tensors differ, naming the first difference.
 */
talweg_status tw_check_alike(const talweg_optimizer *opt);

/* round.c. A round is a collective call that moves the parameters. */

/* `checked` is what this rank's own checks came to. End the round even if this fails. */
talweg_status tw_begin_round(talweg_optimizer *opt, tw_call call, talweg_status checked);
talweg_status tw_end_round(talweg_optimizer *opt, talweg_status status);
/* Before the round's first change. */
talweg_status tw_commit_round(talweg_optimizer *opt);
talweg_status tw_check_untorn(const talweg_optimizer *opt);
/* Collective: rank 0's parameters, for the tensors that have any. A NULL `travels` is all of them.
 */
talweg_status tw_broadcast_params(talweg_optimizer *opt, tw_travels *travels);

/* exchange.c */

/* Leaves in the banks the mean gradient of this rank's shares. */
talweg_status tw_average_gradients(talweg_optimizer *opt);
/* Brings the other ranks up to date, once the shares have been displaced or put back. */
talweg_status tw_gather_displaced(talweg_optimizer *opt);
/* The ranks' own gradients, which no kernel sees: all, or those with zero_grad=true. */
talweg_status tw_clear_own_gradients(talweg_optimizer *opt, bool all);

/* The rest is for a sharded optimizer alone. */

/* Averages, updates and gathers, and so takes the place of a step's passes. */
talweg_status tw_exchange_and_update(talweg_optimizer *opt);

/* reshard.c. Collective: moves the state of the allocated tensors into shares of rank 0's. */
talweg_status tw_reshard(talweg_optimizer *opt);

/* pool.c. All are collective. */

/* Leaves the sum of all ranks' partial sums in the first. */
talweg_status tw_pool_partials(talweg_optimizer *opt);
/* Rank 0's ledger, up to the byte `end`. */
talweg_status tw_adopt_ledger(talweg_optimizer *opt, size_t end);
/* Makes the ledger count what any rank has held back since `before`. */
talweg_status tw_pool_held(talweg_optimizer *opt, const tw_ledger *before);

#endif
