#include "rules/options.h"

#include "formats/table.h"

_Static_assert(OPTION_COUNT + TALWEG_MAX_RULE_OPTIONS <= TW_MAX_OPTIONS, "a spec must hold them");

#define WORD(word, any_sign, nonnegative) " " #word

/* Doubles count exactly up to 2^53. */
#define STEPS "[0, 9e15]"

/* clang-format off */
#define SCHEDULE_DETAILS(prefix) \
    [OPTION_END_FACTOR] = {prefix "end_factor", TALWEG_NUMBER, 0, "[0, 1]", \
        "The share of the rate that linear, cosine and wsd end at"}, \
    [OPTION_GAMMA] = {prefix "gamma", TALWEG_NUMBER, 0.1, "(0, 1]", \
        "What step and exponential multiply the rate by"}, \
    [OPTION_STEP_SIZE] = {prefix "step_size", TALWEG_INTEGER, 0, STEPS, \
        "The steps between two drops of the step schedule"}, \
    [OPTION_RESTART_STEPS] = {prefix "restart_steps", TALWEG_INTEGER, 0, STEPS, \
        "The cosine starts again after these steps"}, \
    [OPTION_RESTART_GROWTH] = {prefix "restart_growth", TALWEG_INTEGER, 1, "[1, 1000]", \
        "Each cosine is this many times as long as the last"}, \
    [OPTION_DECAY_STEPS] = {prefix "decay_steps", TALWEG_INTEGER, 0, STEPS, \
        "The length of the final decay of wsd; 0 is a tenth of the steps after warm-up"}, \
    [OPTION_PCT_START] = {prefix "pct_start", TALWEG_NUMBER, 0.3, "[0, 1]", \
        "The share of one_cycle in which the rate rises"}, \
    [OPTION_DIV_FACTOR] = {prefix "div_factor", TALWEG_NUMBER, 25, "[1, inf)", \
        "one_cycle starts at lr over this"}, \
    [OPTION_FINAL_DIV_FACTOR] = {prefix "final_div_factor", TALWEG_NUMBER, 1e4, "[1, inf)", \
        "one_cycle ends at its first rate over this"}

const talweg_option tw_common_options[OPTION_COUNT + 1] = {
    [OPTION_LR] = {"lr", TALWEG_NUMBER, 1e-3, "[0, inf)", "The learning rate"},
    [OPTION_WEIGHT_DECAY] = {"weight_decay", TALWEG_NUMBER, 0, "[0, inf)",
        "Adds this multiple of the weights to the gradient", .flags = TALWEG_NEEDS_ALL_ROWS},
    [OPTION_DECOUPLED_WEIGHT_DECAY] = {"decoupled_weight_decay", TALWEG_BOOLEAN, false, NULL,
        "Shrinks the weights by lr * weight_decay before the update instead"},
    [OPTION_CAUTIOUS_DECAY] = {"cautious_decay", TALWEG_BOOLEAN, false, NULL,
        "Leaves out that shrinking where the update moves a weight away from 0"},
    [OPTION_MAXIMIZE] = {"maximize", TALWEG_BOOLEAN, false, NULL, "Goes uphill"},
    [OPTION_L1] = {"l1", TALWEG_NUMBER, 0, "[0, inf)",
        "A soft threshold of lr * l1 after the update", .flags = TALWEG_NEEDS_ALL_ROWS},
    [OPTION_LOOKAHEAD] = {"lookahead", TALWEG_NUMBER, 0, "[0, inf)",
        "Keeps the parameters this many updates ahead of the iterate", "momentum",
        .flags = TALWEG_NEEDS_ALL_ROWS},
    [OPTION_ADAPTIVE_CLIP] = {"adaptive_clip", TALWEG_NUMBER, INFINITY, "(1, inf]",
        "Limits each tensor's gradient norm to this many times its own running average", "off"},
    [OPTION_CLIP_VALUE] = {"clip_value", TALWEG_NUMBER, INFINITY, "(0, inf]",
        "Limits the size of each element of the gradient", "off"},
    [OPTION_LOWER_BOUND] = {"lower_bound", TALWEG_NUMBER, -INFINITY, "[-inf, inf)",
        "The least that a parameter can be"},
    [OPTION_UPPER_BOUND] = {"upper_bound", TALWEG_NUMBER, INFINITY, "(-inf, inf]",
        "The most that a parameter can be"},
    [OPTION_ZERO_GRAD] = {"zero_grad", TALWEG_BOOLEAN, false, NULL,
        "Clears the gradient in the step, even a skipped one"},
    [OPTION_EMA] = {"ema", TALWEG_DECAY, EMA_OFF, "[0, 1)",
        "Keeps a moving average of the iterates with this decay", "off",
        .flags = TALWEG_NEEDS_ALL_ROWS},
    [OPTION_EMA_CORRECTION] = {"ema_correction", TALWEG_BOOLEAN, true, NULL,
        "Keeps the starting weights out of that average"},
    [OPTION_MEAN] = {"mean", TALWEG_BOOLEAN, false, NULL, "Keeps the uniform mean of the iterates",
        .flags = TALWEG_NEEDS_ALL_ROWS},
    [OPTION_MEAN_START] = {"mean_start", TALWEG_INTEGER, 1, STEPS, "The first step in that mean"},

    [OPTION_SCHEDULE] = {"schedule", TALWEG_CHOICE, 0, NULL, "How the rate changes after warm-up",
        "constant step exponential linear cosine inverse_sqrt wsd one_cycle"},
    [OPTION_WARMUP_STEPS] = {"warmup_steps", TALWEG_INTEGER, 0, STEPS,
        "The rate rises linearly over these steps"},
    [OPTION_TOTAL_STEPS] = {"total_steps", TALWEG_INTEGER, 0, STEPS,
        "Where the schedule ends, warm-up included"},
    SCHEDULE_DETAILS(""),

    [OPTION_PARAM_DTYPE] = {"param_dtype", TALWEG_CHOICE, 0, NULL, "How parameters are stored",
        "f32 bf16 f16", .flags = TALWEG_STORAGE},
    [OPTION_GRAD_DTYPE] = {"grad_dtype", TALWEG_CHOICE, 0, NULL, "How gradients are stored",
        "f32 bf16 f16", .flags = TALWEG_STORAGE},
    [OPTION_STATE_DTYPE] = {"state_dtype", TALWEG_CHOICE, 0, NULL, "How the rule's state is stored",
        &(TW_EACH_STATE_DTYPE(WORD))[1], .flags = TALWEG_STORAGE},
    [OPTION_MASTER] = {"master", TALWEG_CHOICE, 0, NULL,
        "Whether 16-bit parameters keep full precision beside them, or round at random",
        "split none", .flags = TALWEG_STORAGE},
    [OPTION_ROW_MASK] = {"row_mask", TALWEG_BOOLEAN, false, NULL,
        "Gives each tensor a byte for each row; rows whose byte is 0 stay as they are",
        .flags = TALWEG_STORAGE | TALWEG_NEEDS_ALL_ROWS},
    [OPTION_SPARSE] = {"sparse", TALWEG_BOOLEAN, false, NULL,
        "Gradients come as lists of rows, and only those rows change", .flags = TALWEG_STORAGE},

    [OPTION_CLIP_NORM] = {"clip_norm", TALWEG_NUMBER, INFINITY, "(0, inf]",
        "Scales all gradients so that their norm is at most this", "off",
        .flags = TALWEG_NEEDS_ALL_GRADIENTS},
    [OPTION_SKIP_NONFINITE] = {"skip_nonfinite", TALWEG_BOOLEAN, false, NULL,
        "Skips a step with a NaN or infinite gradient, as every use of the norm does",
        .flags = TALWEG_NEEDS_ALL_GRADIENTS},
    [OPTION_SKIP_NORM] = {"skip_norm", TALWEG_NUMBER, INFINITY, "(0, inf]",
        "Skips a step whose gradient norm is above this", "off",
        .flags = TALWEG_NEEDS_ALL_GRADIENTS},
    [OPTION_LOSS_SCALE] = {"loss_scale", TALWEG_NUMBER, LOSS_SCALE_OFF, "[1e-18, 1e18]",
        "What the caller multiplied the loss by", "off dynamic",
        .flags = TALWEG_NEEDS_ALL_GRADIENTS},
    [OPTION_INITIAL_SCALE] = {"initial_scale", TALWEG_NUMBER, 65536, "[1e-18, 1e18]",
        "Where a dynamic loss scale starts"},
    [OPTION_GROWTH_INTERVAL] = {"growth_interval", TALWEG_INTEGER, 2000, "[1, 4e9]",
        "It grows after this many finite steps in a row"},
    [OPTION_GROWTH_FACTOR] = {"growth_factor", TALWEG_NUMBER, 2, "[1, 1e18]", "What it grows by"},
    [OPTION_BACKOFF_FACTOR] = {"backoff_factor", TALWEG_NUMBER, 0.5, "(0, 1]",
        "What a non-finite gradient shrinks it by"},
    [OPTION_MICRO_BATCHES] = {"micro_batches", TALWEG_INTEGER, 1, "[1, 16777216]",
        "The gradient is a sum over this many micro-batches, and the step takes their mean",
        .flags = TALWEG_NEEDS_ALL_GRADIENTS},
    [OPTION_SEED] = {"seed", TALWEG_INTEGER, 0, "[0, 4294967295]", "For stochastic rounding"},
    [OPTION_MONITOR] = {"monitor", TALWEG_BOOLEAN, false, NULL,
        "Keeps the norms of each tensor's gradient, weights and update in the last step"},
};
/* clang-format on */

void tw_add_common_options(tw_spec *spec, const talweg_option *own)
{
    static const talweg_option renamed[] = {SCHEDULE_DETAILS("schedule_")};
    tw_spec_add(spec, tw_common_options);
    for (; own && own->name; own++)
        for (unsigned option = FIRST_SCHEDULE_DETAIL; option < FIRST_STORAGE_OPTION; option++)
            if (strcmp(own->name, tw_common_options[option].name) == 0)
                spec->options[tw_common_index(spec, option)] = &renamed[option];
}

const char *tw_flagged_in_use(const tw_spec *spec, talweg_option_flag flag)
{
    for (size_t i = 0; i < spec->count; i++)
        if (spec->options[i]->flags & flag && spec->values[i] != spec->options[i]->initial)
            return spec->options[i]->name;
    return NULL;
}

bool talweg_option_is_global(const char *key)
{
    for (unsigned option = FIRST_GLOBAL_OPTION; key && option < OPTION_COUNT; option++)
        if (tw_word_is(tw_word_of(key), tw_common_options[option].name))
            return true;
    return false;
}
