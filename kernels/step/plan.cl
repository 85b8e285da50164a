/* Everything about a tensor's step that is the same for all its elements. */
#pragma once

#include "rules/interface.cl"

/* Early, so that few of our macros can meet the names in a user's rule. */
#include "rule.cl"

#include "norms/adaptive_clip.cl"
#include "step/storage.cl"

#if !RULE_PREPARES
typedef int Step;
#define rule_prepare(options, scalars) 0
#define rule_update(w, g, state, options, step) rule_update(w, g, state, options)
#define rule_survey(w, g, state, options, step) rule_survey(w, g, state, options)
#define rule_adapt(options, first, second, step) rule_adapt(options, first, second)
#endif

/* A rule whose update is -lr times its first slot says so, which spares look-ahead a read. */
#ifndef RULE_MOVES_BY_FIRST_SLOT
#define RULE_MOVES_BY_FIRST_SLOT(options) false
#endif

/* A driver defines this before it includes this file, if the ledger holds its rules' scalars. */
#ifndef POOLS_SCALARS
#define POOLS_SCALARS false
#endif

/* A schedule-free step leaves its average to be worked out on request. */
#define STEPS_AVERAGE(tile) (tw_has(tile, ROLE_AVERAGE) && !DERIVES_AVERAGE)

typedef struct {
    Options options;
    Step step;
    Scalars scalars;
    ulong steps; /* with this one */
    uint initialised;
    uint random_key;
    float factors[2], clip_value;
    tw_clip_history clip; /* with this step */
    float coupled_decay, decoupled_decay, cautious_decay;
    float threshold, lower_bound, upper_bound;
    float lookahead, last_lead_rate, lead_rate, average_share, average_lag;
    uint conditions, constrains; /* each spares the usual step several rare options at once */
    local const struct tw_shared_plan *shared;
} tw_plan;

INLINE Options tw_load_options(const tw_tile *tile, global const tw_settings *settings, float lr,
                               float t)
{
    global const float *values = settings->rule_values;
    const float decay = settings->decoupled_weight_decay ? settings->weight_decay : 0;
#define LOAD_OPTION(type, name, value) , (type)(value)
    return (Options)
    {
        lr, t, decay, settings->weight_decay - decay, tile->tensor.row_count,
            tile->tensor.row_length, tile->tensor.matrix_rows,
            tile->tensor.matrix_columns EACH_OPTION(LOAD_OPTION)
    };
}

INLINE void tw_load_scalars(tw_plan *plan, global const float *from)
{
#define LOAD_SCALAR(name, slot) plan->scalars.name = from[slot];
    EACH_SCALAR(LOAD_SCALAR)
}

INLINE void tw_store_scalars(global float *to, const tw_plan *plan)
{
#define STORE_SCALAR(name, slot)                                                                   \
    if (isfinite(plan->scalars.name))                                                              \
        to[slot] = plan->scalars.name;
    EACH_SCALAR(STORE_SCALAR)
}

/* Were a long rule_prepare left as a call, a GPU would keep the whole plan in memory. */
INLINE FLATTENED void tw_prepare_rule(tw_plan *plan, global const float *scalars)
{
    tw_load_scalars(plan, scalars);
    plan->step = rule_prepare(plan->options, &plan->scalars);
}

/* The weight of this step's iterate in the average. */
INLINE float tw_average_share(global const tw_settings *settings,
                              global const tw_progress *progress)
{
    const ulong t = progress->steps + 1, start = progress->average_start;
    const ulong since_start = t - start + progress->idle_steps;
    const ulong mean_start = max(settings->mean_start, start + 1);
    switch (settings->average) {
    case AVERAGE_EMA:
        return settings->one_minus_ema;
    case AVERAGE_CORRECTED_EMA:
        return since_start == 1
                   ? 1
                   : settings->one_minus_ema / bias_correction(settings->log_ema, since_start);
    case AVERAGE_MEAN:
        return t <= mean_start ? 1 : 1 / (float)(t - mean_start + 1 + progress->idle_steps);
    default:
        return 0;
    }
}

/* Whether the stored velocity alone tells how far the update moved every element. */
INLINE bool tw_moves_by_velocity(const tw_tile *tile, const tw_plan *plan)
{
    return RULE_MOVES_BY_FIRST_SLOT(plan->options) && tw_has(tile, ROLE_ITERATE) &&
           tw_has(tile, ROLE_SLOT) && FORMAT_OF(ROLE_SLOT) == FORMAT_F32 && tw_keeps_fp32(tile) &&
           !tw_has(tile, ROLE_ROWS) && !plan->constrains && plan->options.weight_decay == 0;
}

CALLED_ON_CPU float tw_scheduled_rate(global const tw_settings *settings, ulong taken)
{
    return settings->lr * tw_schedule_factor(settings->schedule, taken);
}

INLINE tw_plan tw_make_plan(const tw_tile *tile, global const tw_settings *settings,
                            global const tw_progress *progress, global const tw_ledger *ledger,
                            tw_launch launch)
{
    tw_plan plan = {{0}}; /* all of it may be copied to local memory */
    plan.initialised = progress->initialised;
    const ulong t = plan.steps = progress->steps + 1;
    const ulong idle_steps =
        STEPS_AVERAGE(tile) && tile->tensor.rests ? progress->idle_steps + 1 : 0;
    plan.random_key = tw_random_key(settings->seed, t + idle_steps, tile->tensor.name_key);

    const ulong taken = launch.attempts - ledger->skipped;
    const float lr = tw_scheduled_rate(settings, taken);
    plan.options = tw_load_options(tile, settings, lr, t);
    tw_prepare_rule(&plan, POOLS_SCALARS ? ledger->scalars : progress->scalars);

    const float direction = settings->maximize ? -1 : 1;
    plan.factors[0] = direction * (launch.measured ? ledger->factors[0] : settings->batch_share);
    plan.factors[1] = launch.measured ? ledger->factors[1] : 1;
    if (settings->adaptive_clip < INFINITY) {
        const float norm = progress->norm_to_clip * fabs(plan.factors[0]) * plan.factors[1];
        plan.clip.average = progress->clip.average;
        plan.clip.count = progress->clip.count;
        plan.factors[1] *= tw_clip_adaptively(&plan.clip, norm, settings->adaptive_clip);
    }
    plan.clip_value = settings->clip_value;
    plan.coupled_decay = settings->decoupled_weight_decay ? 0 : settings->weight_decay;
    plan.conditions = plan.factors[0] != 1 || plan.factors[1] != 1 || plan.clip_value < INFINITY ||
                      plan.coupled_decay != 0;

    plan.lower_bound = settings->lower_bounds[FORMAT_OF(ROLE_PARAM)];
    plan.upper_bound = settings->upper_bounds[FORMAT_OF(ROLE_PARAM)];
    plan.constrains =
        settings->l1 != 0 || plan.lower_bound > -INFINITY || plan.upper_bound < INFINITY;
    plan.lookahead = settings->lookahead;
    plan.last_lead_rate = tile->tensor.viewed & VIEWED_FIRST_SLOT ? 0 : progress->lead_rate;
    plan.lead_rate = tw_moves_by_velocity(tile, &plan) ? plan.lookahead * lr : 0;
    plan.average_share = STEPS_AVERAGE(tile) ? tw_average_share(settings, progress) : 0;
    plan.average_lag = STEPS_AVERAGE(tile) ? LAG_SHARE(progress->average_lag) : 0;
    return plan;
}

INLINE bool tw_takes_step(const tw_tile *tile, global const tw_ledger *ledger, tw_launch launch)
{
    return !tile->tensor.rests && !(launch.measured && ledger->skip);
}

/* Whether the tensor rests while its average goes on. That begins with the tensor's first step. */
INLINE bool tw_idles(const tw_tile *tile, global const tw_progress *progress,
                     global const tw_ledger *ledger, tw_launch launch)
{
    return STEPS_AVERAGE(tile) && tile->tensor.rests && !(launch.measured && ledger->skip) &&
           progress->initialised & ROLE_BIT(ROLE_AVERAGE);
}

/* Otherwise an idle step costs no traffic, and only adds to the average's lag. */
INLINE bool tw_keeps_average_current(const tw_tile *tile)
{
    return tile->tensor.viewed & VIEWED_AVERAGE && tw_is_present(tile, ROLE_PARAM);
}

/* Each tile leaves two sums of squares here. The tensor's two norms then replace the first. */
INLINE global float4 *tw_tensor_sums(const tw_tile *tile)
{
    return tile->partials + 2 * tile->tensor.first_tile;
}

/* The rule may change the rate, from its norms or its Step, and decay and L1 follow. */
INLINE void tw_adapt_rate(tw_plan *plan, const tw_tile *tile, global const tw_settings *settings)
{
#if NEEDS_TENSOR_NORMS
    const float4 norms = *tw_tensor_sums(tile);
    rule_adapt(&plan->options, norms.x, norms.y, &plan->step);
#endif
#ifdef RULE_RATE
    plan->options.lr = RULE_RATE(plan->step);
#endif
    const float decay = plan->options.lr * plan->options.weight_decay;
    plan->decoupled_decay = CAUTIOUS && settings->cautious_decay ? 0 : decay;
    plan->cautious_decay = decay - plan->decoupled_decay;
    plan->threshold = plan->options.lr * settings->l1;
}

/* Field by field, since GPUs' compilers take a copy of a whole struct through memory. */
INLINE void tw_copy_progress(global tw_progress *to, global const tw_progress *from)
{
    to->steps = from->steps;
    to->initialised = from->initialised;
    to->average_start = from->average_start;
    to->idle_steps = from->idle_steps;
    to->average_lag = from->average_lag;
    for (uint slot = 0; slot < SLOT_COUNT; slot++)
        to->scalars[slot] = from->scalars[slot];
    to->lead_rate = from->lead_rate;
    to->found = from->found;
    to->clip.average = from->clip.average;
    to->clip.count = from->clip.count;
}

INLINE void tw_record_step(global tw_progress *to, const tw_tile *tile, const tw_plan *plan)
{
    to->steps = plan->steps;
    to->initialised = tile->tensor.roles;
    to->lead_rate = plan->lead_rate;
    to->clip.average = plan->clip.average;
    to->clip.count = plan->clip.count;
    if (!POOLS_SCALARS)
        tw_store_scalars(to->scalars, plan);
    if (STEPS_AVERAGE(tile))
        to->average_lag = 0;
    if (plan->average_share == 1)
        to->idle_steps = 0;
}

INLINE void tw_record_idle_step(global tw_progress *to, const tw_tile *tile, const tw_plan *plan)
{
    const float share = plan->average_share;
    const ulong lag = to->average_lag;
    to->idle_steps = share == 1 ? 0 : to->idle_steps + 1;
    to->average_lag =
        tw_keeps_average_current(tile) ? 0 : lag + mul_hi(~lag, convert_ulong_sat(share * 0x1p64F));
}
