#include "optim/combinations.h"

#include "store/format.h"

/* The name of the first of these options that is in use, or NULL. */
#define FIRST_IN_USE(spec, ...)                                                                    \
    first_in_use(spec, (const tw_common_option[]){__VA_ARGS__, OPTION_COUNT})

static const char *first_in_use(const tw_spec *spec, const tw_common_option *options)
{
    for (; *options != OPTION_COUNT; options++)
        if (tw_option(spec, *options) != (*options == OPTION_EMA ? EMA_OFF : 0))
            return tw_common_options[*options].name;
    return NULL;
}

static talweg_status check_driver(const talweg_rule *rule, const tw_spec *spec)
{
    const char *option = NULL, *reason = "it needs whole tensors";
    if (rule->driver == TALWEG_SCHEDULE_FREE) {
        option = FIRST_IN_USE(spec, OPTION_EMA, OPTION_MEAN, OPTION_LOOKAHEAD);
        reason = "it keeps an average of its own, and takes the gradient ahead of it";
    } else if (rule->driver == TALWEG_TENSOR_NORMS) {
        option = FIRST_IN_USE(spec, OPTION_SPARSE);
    } else if (tw_needs_whole_tensors(rule)) {
        option = FIRST_IN_USE(spec, OPTION_SPARSE, OPTION_ROW_MASK);
    }
    if (!option)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID, "%s cannot go with %s, since %s; turn it off for this group",
                   rule->name, option, reason);
}

static talweg_status check_sparse(const talweg_rule *rule, const tw_spec *spec)
{
    const char *option = FIRST_IN_USE(spec, OPTION_WEIGHT_DECAY, OPTION_L1, OPTION_LOOKAHEAD,
                                      OPTION_MEAN, OPTION_ROW_MASK, OPTION_EMA);
    if (option)
        return TW_FAIL(TALWEG_INVALID,
                       "%s: %s acts on every row, so it cannot go with sparse=true; turn it off "
                       "for this group",
                       rule->name, option);
    for (unsigned role = ROLE_SLOT; role < ROLE_COUNT; role++)
        if (tw_starts_as_weights(rule, role))
            return TW_FAIL(TALWEG_INVALID,
                           "%s: its \"%s\" follows every row, so it cannot go with sparse=true",
                           rule->name, tw_role_name(rule, role));
    return TALWEG_OK;
}

talweg_status tw_check_combinations(const talweg_rule *rule, const tw_spec *spec)
{
    if (tw_option(spec, OPTION_LOWER_BOUND) > tw_option(spec, OPTION_UPPER_BOUND))
        return TW_FAIL(TALWEG_INVALID, "%s: lower_bound is above upper_bound", spec->owner);
    if (tw_option(spec, OPTION_EMA) != EMA_OFF && tw_is_on(spec, OPTION_MEAN))
        return TW_FAIL(TALWEG_INVALID, "%s: ema and mean share the role \"average\"; choose one",
                       spec->owner);
    if (tw_option(spec, OPTION_LOOKAHEAD) == LOOKAHEAD_MOMENTUM &&
        tw_spec_index(spec, "momentum") < 0)
        return TW_FAIL(TALWEG_INVALID, "%s has no momentum for lookahead to follow; give a number",
                       spec->owner);
    TW_TRY(check_driver(rule, spec));
    return tw_is_on(spec, OPTION_SPARSE) ? check_sparse(rule, spec) : TALWEG_OK;
}

talweg_status tw_check_shape_fits(const talweg_rule *rule, const talweg_tensor *tensor)
{
    if (rule->driver == TALWEG_ORTHOGONAL && tensor->rank < 2)
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\" has rank %zu, and %s is for matrices; put it in a group "
                       "with another rule, such as adamw",
                       tensor->name, tensor->rank, rule->name);
    for (unsigned role = ROLE_SLOT; role < ROLE_COUNT && tw_is_sparse(tensor->formats); role++)
        if (tw_row_length(tensor) % tw_formats[tensor->formats[role]].block)
            return TW_FAIL(TALWEG_INVALID,
                           "tensor \"%s\": sparse rows of quantised state must be a multiple of %u "
                           "elements long, not %zu; pad them, or use state_dtype=bf16",
                           tensor->name, tw_formats[tensor->formats[role]].block,
                           tw_row_length(tensor));
    return TALWEG_OK;
}
