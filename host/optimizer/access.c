/* A tensor's roles by name: listing, reading, writing and viewing them. */
#include <string.h>

#include "optimizer/optimizer.h"
#include "store/span.h"
#include "store/values.h"

static const talweg_rule *rule_of(const talweg_tensor *tensor)
{
    return tw_group_of(tensor)->rule;
}

/* The tensor as it is with its state. One that has none yet answers for those roles too: they read
 * as their initial values, and it gets them when one is written or viewed. */
static talweg_tensor with_state(const talweg_tensor *tensor)
{
    talweg_tensor whole = *tensor;
    if (tensor->layout.stateless && !tensor->is_buffer) {
        whole.layout.stateless = false;
        whole.layout = tw_layout_in(tw_group_of(tensor), &whole);
    }
    return whole;
}

static bool offers(const talweg_tensor *tensor, unsigned role)
{
    return tw_has_role(tensor, role) ||
           (tw_is_scalar(rule_of(tensor), role) && !tensor->layout.stateless);
}

const char *talweg_role_at(const talweg_tensor *tensor, size_t index)
{
    if (!tensor)
        return NULL;
    const talweg_tensor shown = talweg_is_frozen(tensor) ? *tensor : with_state(tensor);
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (offers(&shown, role) && index-- == 0)
            return tw_name_of_role(tensor, role);
    return NULL;
}

talweg_status tw_find_role(unsigned *out, const talweg_tensor *tensor, const char *name)
{
    const talweg_tensor whole = with_state(tensor);
    for (*out = 0; *out < ROLE_COUNT; ++*out)
        if (offers(&whole, *out) && strcmp(name, tw_role_name(rule_of(tensor), *out)) == 0)
            return TALWEG_OK;
    *out = ROLE_PARAM;
    if (strcmp(name, "iterate") == 0)
        return TALWEG_OK;
    tw_set_error("tensor \"%s\" has no role \"%s\" (roles:", tensor->name, name);
    for (size_t i = 0; talweg_role_at(tensor, i); i++)
        tw_append_error("%s %s", i ? "," : "", talweg_role_at(tensor, i));
    tw_append_error(")");
    return TALWEG_INVALID;
}

static talweg_status find_readable_role(unsigned *out, const talweg_tensor *tensor,
                                        const char *name)
{
    *out = ROLE_STASH;
    const bool is_stash = tensor->stashed && strcmp(name, tw_name_of_role(tensor, *out)) == 0;
    return is_stash ? TALWEG_OK : tw_find_role(out, tensor, name);
}

static size_t role_size(const talweg_tensor *tensor, unsigned role)
{
    const talweg_tensor whole = with_state(tensor);
    return tw_is_scalar(rule_of(tensor), role) ? 1 : tw_whole_size(&whole, role);
}

talweg_status talweg_role_size(size_t *out, const talweg_tensor *tensor, const char *role)
{
    TW_REQUIRE(out);
    TW_REQUIRE(tensor);
    TW_REQUIRE(role);
    unsigned index;
    TW_TRY(find_readable_role(&index, tensor, role));
    *out = role_size(tensor, index);
    return TALWEG_OK;
}

static talweg_status check_reachable(const talweg_tensor *tensor, unsigned role)
{
    TW_TRY(tw_check_allocated(tensor));
    return tw_check_present(tensor, ROLE_BIT(role));
}

static bool is_same(const talweg_tensor *tensor, const void *other)
{
    return tensor == other;
}

static bool lacks(const talweg_tensor *tensor, unsigned role)
{
    return tensor->layout.stateless && role >= BINDABLE_ROLES;
}

talweg_status tw_provide_role(const talweg_tensor *tensor, unsigned role)
{
    return lacks(tensor, role) ? tw_give_state(tensor->owner, is_same, tensor) : TALWEG_OK;
}

talweg_status tw_check_count(const talweg_tensor *tensor, unsigned role, size_t count)
{
    if (count == role_size(tensor, role))
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID,
                   "tensor \"%s\": \"%s\" has %zu values, but the count is %zu; pass all of them",
                   tensor->name, tw_name_of_role(tensor, role), role_size(tensor, role), count);
}

static uint64_t subject_of(const talweg_tensor *tensor, unsigned role)
{
    return (uint64_t)tensor->id * ROLE_COUNT + role;
}

static talweg_status read_whole(const talweg_tensor *tensor, unsigned role, float *values)
{
    const tw_span own = tw_own_span(tensor, role), all = {0, tw_whole_size(tensor, role)};
    if (own.count > 0)
        TW_TRY(tw_read_values(tensor, role, 0, own.count, values + own.begin));
    return TW_HOOK(tensor->owner, assemble, tensor, role, all, FORMAT_F32, values, NULL);
}

static talweg_status write_whole(const talweg_tensor *tensor, unsigned role, const float *values)
{
    const tw_hooks *hooks = tensor->owner->hooks;
    return hooks ? hooks->scatter(tensor, role, values)
                 : tw_write_values(tensor, role, 0, tw_whole_size(tensor, role), values);
}

static talweg_status read_initial(const talweg_tensor *tensor, unsigned role, float *values,
                                  size_t count)
{
    if (role == ROLE_MASTER || tw_starts_as_weights(rule_of(tensor), role)) {
        TW_TRY(tw_check_present(tensor, ROLE_BIT(ROLE_PARAM)));
        return tw_read_values(tensor, ROLE_PARAM, 0, count, values);
    }
    const float initial = tw_initial_value(tw_group_of(tensor), role);
    for (size_t i = 0; i < count; i++)
        values[i] = initial;
    return TALWEG_OK;
}

static talweg_status read_role(const talweg_tensor *tensor, unsigned index, float *values,
                               size_t count)
{
    if (count > 0 && !values)
        return TW_FAIL(TALWEG_INVALID, "talweg_read: values is NULL");
    TW_TRY(check_reachable(tensor, index));
    TW_TRY(tw_check_count(tensor, index, count));
    if (lacks(tensor, index))
        return read_initial(tensor, index, values, count);
    tw_progress progress = {0};
    if (tw_is_scalar(rule_of(tensor), index) || tensor->layout.copies & ROLE_BIT(index))
        TW_TRY(tw_get_progress(&progress, tensor));
    if (tw_is_scalar(rule_of(tensor), index)) {
        *values = progress.scalars[index - ROLE_SLOT];
        return TALWEG_OK;
    }
    if (tensor->layout.derived & ROLE_BIT(index))
        TW_TRY(tw_refresh_copies(tensor->owner, tensor));
    index = tw_source_role(tensor, index, &progress);
    if (index == ROLE_MASTER || index == ROLE_PARAM)
        TW_TRY(tw_check_present(tensor, ROLE_BIT(ROLE_PARAM)));
    return read_whole(tensor, index, values);
}

static bool is_partitioned(const talweg_tensor *tensor, unsigned role)
{
    return role >= BINDABLE_ROLES && !tw_is_scalar(rule_of(tensor), role);
}

talweg_status talweg_read(talweg_tensor *tensor, const char *role, float *values, size_t count)
{
    TW_REQUIRE(tensor);
    TW_REQUIRE(role);
    unsigned index;
    TW_TRY(find_readable_role(&index, tensor, role));
    if (!is_partitioned(tensor, index))
        return read_role(tensor, index, values, count);
    TW_TRY(tw_begin(tensor->owner, CALL_READ, subject_of(tensor, index), TALWEG_OK));
    return tw_end(tensor->owner, read_role(tensor, index, values, count));
}

/* An average goes on, since the caller may well write at every step, as for a projection. */
static talweg_status write_param(talweg_tensor *tensor, const float *values)
{
    TW_TRY(tw_check_in_place(tensor->owner, "write parameters"));
    TW_TRY(tw_check_present(tensor, ROLE_BIT(ROLE_PARAM)));
    TW_TRY(tw_catch_up_average(tensor));
    TW_TRY(write_whole(tensor, tw_precise_param(tensor), values));
    tensor->weights_source = WEIGHTS_GIVEN;
    return tw_restart_copies(tensor, tensor->layout.relative | tensor->layout.derived);
}

static talweg_status write_state(const talweg_tensor *tensor, unsigned role, const float *values)
{
    if (tw_is_scalar(rule_of(tensor), role))
        return tw_write_scalar(tensor, role, values && !tensor->owner->follows ? *values : 0);
    if (role == ROLE_ITERATE)
        TW_TRY(tw_catch_up_average(tensor));
    tw_progress progress;
    TW_TRY(tw_get_progress(&progress, tensor));
    TW_TRY(write_whole(tensor, role, values));
    if (role == ROLE_AVERAGE)
        progress.average_lag = 0;
    progress.initialised |= ROLE_BIT(role) | tensor->layout.derived;
    progress.lead_rate = 0;
    return tw_write_progress(tensor->bank, tensor->index, 1, &progress);
}

/* Without an early exit, so that the compiler can use vectors. */
static bool any_negative(const float *values, size_t count)
{
    int found = 0;
    for (size_t i = 0; i < count; i++)
        found |= values[i] < 0;
    return found;
}

/* Narrowing must not turn a finite value into an infinite one, nor quantising the reverse. */
talweg_status tw_check_storable(const talweg_tensor *tensor, unsigned role, const float *values,
                                size_t count)
{
    const unsigned format = tensor->layout.formats[role == ROLE_MASTER ? ROLE_PARAM : role];
    const bool is_nonnegative = tw_is_nonnegative(rule_of(tensor), role);
    const bool has_negative = is_nonnegative && any_negative(values, count);
    for (size_t i = 0; has_negative && i < count; i++)
        if (values[i] < 0)
            return TW_FAIL(
                TALWEG_INVALID, "tensor \"%s\": element %zu is %s, but \"%s\" cannot be negative",
                tensor->name, i, tw_format_number(values[i]).text, tw_name_of_role(tensor, role));
    const size_t first = tw_find_unstorable(format, values, count);
    if (first == count || role == ROLE_GRAD) /* an overflowing gradient is for the step to judge */
        return TALWEG_OK;
    return TW_FAIL(
        TALWEG_INVALID, "tensor \"%s\": element %zu is %s, which the format of \"%s\" cannot hold",
        tensor->name, first, tw_format_number(values[first]).text, tw_name_of_role(tensor, role));
}

static talweg_status write_role(talweg_tensor *tensor, unsigned role, const float *values,
                                size_t count)
{
    const bool counts = !tensor->owner->follows || role == ROLE_GRAD || role == ROLE_ROWS;
    if (count > 0 && !values && counts)
        return TW_FAIL(TALWEG_INVALID, "talweg_write: values is NULL");
    TW_TRY(check_reachable(tensor, role));
    TW_TRY(tw_check_count(tensor, role, count));
    const talweg_tensor whole = with_state(tensor);
    if (counts)
        TW_TRY(tw_check_storable(&whole, role, values, count));
    TW_TRY(tw_provide_role(tensor, role));
    if (role == ROLE_PARAM || role == ROLE_MASTER)
        return write_param(tensor, values);
    if (role < BINDABLE_ROLES)
        return tw_write_values(tensor, role, 0, count, values);
    return write_state(tensor, role, values);
}

talweg_status talweg_write(talweg_tensor *tensor, const char *role, const float *values,
                           size_t count)
{
    TW_REQUIRE(tensor);
    TW_REQUIRE(role);
    unsigned index;
    TW_TRY(tw_find_role(&index, tensor, role));
    if (index == ROLE_GRAD || index == ROLE_ROWS)
        return write_role(tensor, index, values, count);
    TW_TRY(tw_begin(tensor->owner, CALL_WRITE, subject_of(tensor, index), TALWEG_OK));
    return tw_end(tensor->owner, write_role(tensor, index, values, count));
}

static bool is_worked_out(const talweg_tensor *tensor, unsigned role)
{
    const tw_layout layout = with_state(tensor).layout;
    return (layout.relative | layout.derived) & ROLE_BIT(role);
}

talweg_status talweg_get_view(talweg_view *out, talweg_tensor *tensor, const char *role)
{
    TW_REQUIRE(out);
    TW_REQUIRE(tensor);
    TW_REQUIRE(role);
    unsigned index;
    TW_TRY(tw_find_role(&index, tensor, role));
    TW_TRY(check_reachable(tensor, index));
    if (tensor->layout.partitioned && is_partitioned(tensor, index))
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\": \"%s\" is sharded, so no rank has a view of it; use "
                       "talweg_read",
                       tensor->name, role);
    if (tw_is_scalar(rule_of(tensor), index))
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\": the scalar \"%s\" moves with every step and has no view; "
                       "use talweg_read",
                       tensor->name, role);
    if (is_worked_out(tensor, index))
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\": \"%s\" is worked out from \"param\" and has no view; use "
                       "talweg_read, or talweg_swap_in_average and the view of \"param\"",
                       tensor->name, role);
    TW_TRY(tw_provide_role(tensor, index));
    if (index == ROLE_AVERAGE && tw_has_params(tensor))
        TW_TRY(tw_catch_up_average(tensor));
    tensor->viewed |= ROLE_BIT(index);
    tw_bank_refresh(tensor);
    if (index == ROLE_PARAM && tensor->weights_source == WEIGHTS_UNSET)
        tensor->weights_source = WEIGHTS_GIVEN;
    *out = tw_view(tensor, index);
    return TALWEG_OK;
}

talweg_status talweg_locate(talweg_stored *out, void **slab, talweg_tensor *tensor,
                            const char *role)
{
    TW_REQUIRE(out);
    TW_REQUIRE(slab);
    TW_REQUIRE(tensor);
    TW_REQUIRE(role);
    unsigned index;
    TW_TRY(tw_find_role(&index, tensor, role));
    TW_TRY(tw_check_allocated(tensor));
    TW_TRY(tw_provide_role(tensor, index));
    tw_progress progress = {0};
    if (tensor->layout.copies & ROLE_BIT(index))
        TW_TRY(tw_get_progress(&progress, tensor));
    const bool lags = index == ROLE_AVERAGE && progress.average_lag && !tw_has_params(tensor);
    const bool is_stored = tw_has_role(tensor, index) && index != ROLE_MASTER && !lags &&
                           !is_worked_out(tensor, index) &&
                           tw_source_role(tensor, index, &progress) == index;
    *out = tw_describe(is_stored ? tensor->layout.formats[index] : FORMAT_F32,
                       role_size(tensor, index));
    *slab = is_stored ? tensor->bank->roles[index].slab : NULL;
    if (!*slab)
        return TALWEG_OK;
    talweg_view view;
    tw_locate_in_slab(out, tensor, index);
    return talweg_get_view(&view, tensor, role);
}
