/* A plan costs as much as several elements, so the first work-item of a group works it out, and the
 * others take it from local memory. */
#pragma once

#include "step/plan.cl"

typedef struct tw_shared_plan {
    uvec multipliers[MULTIPLIER_VECTORS];
    tw_plan plan;
} tw_shared_plan;

/* A field that few steps need. It is read where it is used, so that it holds no register. */
#define RARE_FIELD(of, field)                                                                      \
    (GROUP_SIZE > 1 ? ((volatile local const tw_plan *)&(of)->shared->plan)->field : (of)->field)

/* A plan moves word by word, for the reason given at tw_copy_progress. */
typedef uint __attribute__((may_alias)) tw_word;

#define PLAN_WORDS (sizeof(tw_plan) / sizeof(tw_word))

INLINE bool tw_plans_for_group(void)
{
    return GROUP_SIZE == 1 || get_local_id(0) == 0;
}

INLINE void tw_publish_plan(local tw_shared_plan *shared, const tw_plan *plan)
{
#if GROUP_SIZE > 1
#pragma unroll
    for (uint i = 0; i < PLAN_WORDS; i++)
        ((local tw_word *)&shared->plan)[i] = ((const tw_word *)plan)[i];
#endif
}

/* Lets AMD's compiler keep the word in a register that the whole wavefront shares. */
INLINE uint tw_same_in_group(uint word)
{
#ifdef __AMDGCN__
    return __builtin_amdgcn_readfirstlane(word);
#else
    return word;
#endif
}

/* Every work-item of the group must call this, since it has a barrier. */
INLINE void tw_receive_plan(tw_plan *plan, local tw_shared_plan *shared)
{
#if GROUP_SIZE > 1
    FOR_EACH_OF (k, 0, MULTIPLIER_VECTORS)
        shared->multipliers[k] = tw_multipliers_from(k * WIDTH);
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
    for (uint i = 0; i < PLAN_WORDS; i++)
        ((tw_word *)plan)[i] = tw_same_in_group(((local tw_word *)&shared->plan)[i]);
        /* The compiler must see that these are 0, to drop the code that they would turn on. */
#define CLEAR_OPTION(name) plan->options.name = 0;
    EACH_UNUSED_OPTION(CLEAR_OPTION)
#endif
    plan->shared = shared;
}

INLINE tw_noise tw_noise_of(const tw_tile *tile, const tw_plan *plan, uint i)
{
    tw_noise noise =
        tw_noise_at(plan->random_key, tile->tensor.first + i, plan->shared->multipliers);
    if (tile->is_staged)
        noise.hash = tile->hashes[((size_t)i - tile->first_pending) / WIDTH];
    return noise;
}

/* Passes the tensor's progress on, and plans its step if it takes one or idles. */
INLINE bool tw_begin_step(tw_plan *plan, local tw_shared_plan *shared, const tw_tile *tile,
                          global const tw_settings *settings, global const tw_progress *before,
                          global tw_progress *after, global const tw_ledger *ledger,
                          tw_launch launch)
{
    if (tw_leads_tensor(tile))
        tw_copy_progress(&after[tile->index], &before[tile->index]);
    if (MONITORED && tw_leads_tensor(tile) && !tile->tensor.rests) {
        after[tile->index].stamp = launch.stamp;
        after[tile->index].norms_state = NORMS_IN_TILES;
    }
    const bool steps = tw_takes_step(tile, ledger, launch);
    if ((steps || tw_idles(tile, &before[tile->index], ledger, launch)) && tw_plans_for_group()) {
        *plan = tw_make_plan(tile, settings, &before[tile->index], ledger, launch);
        tw_adapt_rate(plan, tile, settings);
        tw_publish_plan(shared, plan);
        if (tw_leads_tensor(tile) && steps)
            tw_record_step(&after[tile->index], tile, plan);
        else if (tw_leads_tensor(tile))
            tw_record_idle_step(&after[tile->index], tile, plan);
    }
    tw_receive_plan(plan, shared);
    return steps;
}

/* Declares `plan` in a pass other than the update, which leaves the progress alone. The plan means
 * nothing unless it `is_needed`. This has a barrier, before which PoCL miscompiles a return. */
#define OPEN_PLAN(is_needed)                                                                       \
    local tw_shared_plan shared_plan;                                                              \
    tw_plan plan;                                                                                  \
    if ((is_needed) && tw_plans_for_group()) {                                                     \
        plan =                                                                                     \
            tw_make_plan(&tile, &groups[tile.tensor.group], &before[tile.index], ledger, launch);  \
        tw_publish_plan(&shared_plan, &plan);                                                      \
    }                                                                                              \
    tw_receive_plan(&plan, &shared_plan);

/* Declares `tile` and `plan` in a pass ahead of the update. A tensor that takes no step has an
 * empty tile, so that the pass need not return before a barrier of its own. */
#define OPEN_PLANNED_TILE()                                                                        \
    OPEN_TILE()                                                                                    \
    OPEN_PLAN(true)                                                                                \
    if (!tw_takes_step(&tile, ledger, launch))                                                     \
        tile.end = tile.begin;
