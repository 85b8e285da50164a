/* Everything about a tensor's step that is the same for all its elements. */

#if !RULE_PREPARES
typedef char Step;
#define rule_prepare(options, scalars) 0
#define rule_update(w, g, state, options, step) rule_update(w, g, state, options)
#define rule_survey(w, g, state, options, step) rule_survey(w, g, state, options)
#define rule_adapt(options, first, second, step) rule_adapt(options, first, second)
#endif

/* A rule whose update is -lr times its first slot says so, which spares look-ahead a read. */
#ifdef RULE_VELOCITY
#define VELOCITY_OF(state) (state).RULE_VELOCITY
#else
#define VELOCITY_OF(state) (vec)0
#define RULE_FOLLOWS_VELOCITY(options) false
#endif

typedef struct {
    Options options;
    Step step;
    Progress next;
    uint seeded;
    uint random_key;
    float factors[2], clip_value;
    float coupled_decay, decoupled_decay;
    float threshold, lower_bound, upper_bound;
    float lookahead, last_lead_rate, average_share;
    bool conditions, constrains; /* each spares the usual step several rare options at once */
} Plan;

INLINE Options load_options(const Tile *tile, global const Settings *settings, float lr, float t)
{
    global const float *values = settings->rule_values;
    const float decay = settings->decoupled_weight_decay ? settings->weight_decay : 0;
#define LOAD_OPTION(type, name, value) , (type)(value)
    return (Options)
    {
        lr, t, decay, tile->tensor.row_count, tile->tensor.row_length EACH_OPTION(LOAD_OPTION)
    };
}

/* Were a long rule_prepare left as a call, a GPU would keep the whole plan in memory. */
INLINE FLATTENED void prepare_rule(Plan *plan)
{
    Scalars scalars;
#define LOAD_SCALAR(name, slot) scalars.name = plan->next.scalars[slot];
    EACH_SCALAR(LOAD_SCALAR)
    plan->step = rule_prepare(plan->options, &scalars);
#define STORE_SCALAR(name, slot)                                                                   \
    if (isfinite(scalars.name))                                                                    \
        plan->next.scalars[slot] = scalars.name;
    EACH_SCALAR(STORE_SCALAR)
}

/* The weight of the new iterate in the average. */
INLINE float average_share(global const Settings *settings, Progress next)
{
    const ulong t = next.steps, since_start = t - next.average_start;
    const ulong mean_start = max(settings->mean_start, next.average_start + 1);
    switch (settings->average) {
    case AVERAGE_EMA:
        return settings->one_minus_ema;
    case AVERAGE_CORRECTED_EMA:
        return since_start == 1
                   ? 1
                   : settings->one_minus_ema / bias_correction(settings->log_ema, since_start);
    case AVERAGE_MEAN:
        return t <= mean_start ? 1 : 1 / (float)(t - mean_start + 1);
    default:
        return 0;
    }
}

/* Whether the stored velocity alone tells how far the update moved every element. */
INLINE bool moves_by_velocity(const Tile *tile, const Plan *plan)
{
    return RULE_FOLLOWS_VELOCITY(plan->options) && has(tile, ROLE_ITERATE) &&
           has(tile, ROLE_SLOT) && FORMAT_OF(ROLE_SLOT) == FORMAT_F32 && keeps_fp32(tile) &&
           !has(tile, ROLE_ROWS) && !plan->constrains && plan->options.weight_decay == 0;
}

INLINE Plan make_plan(const Tile *tile, global const Settings *settings, Progress progress,
                      global const Ledger *ledger, Launch launch)
{
    Plan plan;
    plan.seeded = progress.seeded;
    plan.next = progress;
    plan.next.seeded = tile->tensor.roles;
    const ulong t = ++plan.next.steps;
    plan.random_key = random_key(launch.seed, t, tile->tensor.name_key);

    const ulong taken = launch.attempts - ledger->skipped;
    const float lr = settings->lr * schedule_factor(settings->schedule, taken);
    plan.options = load_options(tile, settings, lr, t);
    prepare_rule(&plan);

    const float direction = settings->maximize ? -1 : 1;
    plan.factors[0] = direction * (launch.measured ? ledger->factors[0] : launch.factor);
    plan.factors[1] = launch.measured ? ledger->factors[1] : 1;
    plan.clip_value = settings->clip_value;
    plan.coupled_decay = settings->decoupled_weight_decay ? 0 : settings->weight_decay;
    plan.conditions = plan.factors[0] != 1 || plan.factors[1] != 1 || plan.clip_value < INFINITY ||
                      plan.coupled_decay != 0;

    plan.lower_bound = settings->lower_bound;
    plan.upper_bound = settings->upper_bound;
    plan.constrains =
        settings->l1 != 0 || plan.lower_bound > -INFINITY || plan.upper_bound < INFINITY;
    plan.lookahead = settings->lookahead;
    plan.last_lead_rate = progress.lead_rate;
    plan.next.lead_rate = moves_by_velocity(tile, &plan) ? plan.lookahead * lr : 0;
    plan.average_share = has(tile, ROLE_AVERAGE) ? average_share(settings, plan.next) : 0;
    return plan;
}

INLINE bool takes_step(const Tile *tile, global const Ledger *ledger, Launch launch)
{
    return !tile->tensor.rests && !(launch.measured && ledger->skip);
}

/* A survey leaves two sums for each tile. The tally puts the norms in place of the first. */
INLINE global float4 *survey_sums(const Tile *tile)
{
    return tile->partials + 2 * tile->tensor.first_tile;
}

/* The rule may change the rate once it knows its norms, and decay and L1 follow. */
INLINE void settle_rate(Plan *plan, const Tile *tile, global const Settings *settings)
{
#if RULE_SURVEYS
    const float4 norms = *survey_sums(tile);
    rule_adapt(&plan->options, norms.x, norms.y, &plan->step);
#endif
    plan->decoupled_decay = plan->options.lr * plan->options.weight_decay;
    plan->threshold = plan->options.lr * settings->l1;
}

/* Passes the tensor's progress on, and plans its step if it takes one. */
INLINE bool begin_step(Plan *plan, const Tile *tile, global const Settings *settings,
                       global const Progress *before, global Progress *after,
                       global const Ledger *ledger, Launch launch)
{
    if (!takes_step(tile, ledger, launch)) {
        if (leads_tensor(tile))
            after[tile->index] = before[tile->index];
        return false;
    }
    *plan = make_plan(tile, settings, before[tile->index], ledger, launch);
    settle_rate(plan, tile, settings);
    if (leads_tensor(tile))
        after[tile->index] = plan->next;
    return true;
}

/* Declares `tile` and `plan` in a pass ahead of the update, which leaves the progress alone. Such a
 * pass does not return early, which PoCL miscompiles before a barrier; its tile is empty instead.
 */
#define OPEN_PLANNED_TILE()                                                                        \
    OPEN_TILE()                                                                                    \
    Plan plan = make_plan(&tile, &groups[tile.tensor.group], before[tile.index], ledger, launch);  \
    if (!takes_step(&tile, ledger, launch))                                                        \
        tile.end = tile.begin;
