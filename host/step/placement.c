#include "step/placement.h"

#include <stdlib.h>
#include <string.h>

#include "base/ratio.h"
#include "store/values.h"

/* Tensors without state share banks whatever their groups. Their passes only clear gradients and
 * hand the counts on. */
static const talweg_rule no_rule = {
    "frozen",
    .source = "vec rule_update(vec w, vec g, State *s, Options o) { return w; }",
};

enum {
    MOST_SPARE = 1 << 22, /* elements, which take long enough that one more launch does not show */
    SWAP_PASSES = 1 << PASS_SWAP_IN | 1 << PASS_SWAP_OUT | 1 << PASS_ASCEND | 1 << PASS_RESTORE
};

tw_layout tw_layout_in(const tw_group *group, const talweg_tensor *tensor)
{
    tw_layout layout = tw_assign_roles(group, tensor->rank, tensor->layout);
    if (layout.stateless) {
        layout.roles &= ROLE_BIT(BINDABLE_ROLES) - 1;
        layout.copies = layout.relative = layout.derived = layout.features = 0;
        memset(&layout.formats[ROLE_SLOT], FORMAT_F32, SLOT_COUNT);
    }
    if (tensor->is_buffer) {
        layout.roles = ROLE_BIT(ROLE_PARAM);
        layout.bound &= ROLE_BIT(ROLE_PARAM);
        layout.sparse = false;
    }
    return layout;
}

talweg_status tw_check_matrices_kept(const talweg_tensor *tensor, const tw_group *group)
{
    talweg_tensor redrawn = *tensor;
    redrawn.layout = tw_layout_in(group, tensor);
    const tw_division now = tensor->layout.division, next = redrawn.layout.division;
    if (!tensor->is_buffer && now.block_size != next.block_size)
        return TW_FAIL(TALWEG_INVALID,
                       "the blocks of tensor \"%s\" cannot change; give its group block_size=%u "
                       "from the start",
                       tensor->name, next.block_size);
    if (tensor->is_buffer ||
        (now.flattens == next.flattens && now.row_parts == next.row_parts &&
         now.column_parts == next.column_parts && now.row_ratio == next.row_ratio &&
         now.column_ratio == next.column_ratio))
        return tw_check_shape(group, &redrawn);
    return TW_FAIL(TALWEG_INVALID,
                   "the matrices of tensor \"%s\" cannot change; give its group matrices=%s "
                   "split=%s split_columns=%s from the start",
                   tensor->name, next.flattens ? "flatten" : "stack",
                   tw_format_ratio(next.row_ratio ? next.row_ratio : next.row_parts).text,
                   tw_format_ratio(next.column_ratio ? next.column_ratio : next.column_parts).text);
}

unsigned tw_role_named(const talweg_rule *rule, const char *name)
{
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (tw_role_name(rule, role) && strcmp(name, tw_role_name(rule, role)) == 0)
            return role;
    return ROLE_COUNT;
}

tw_updater **tw_end_of(tw_updater **updaters)
{
    while (*updaters)
        updaters = &(*updaters)->next;
    return updaters;
}

size_t tw_count_tiles(const tw_updater *updaters)
{
    size_t count = 0;
    for (; updaters; updaters = updaters->next)
        count += updaters->bank.tile_count + updaters->bank.spare_tiles;
    return count;
}

static bool is_named(const char *wanted, const char *name)
{
    return !wanted || strcmp(wanted, name) == 0;
}

/* A buffer that several banks share counts for the last of them. */
static uint64_t role_bytes(tw_updater *updater, unsigned role)
{
    const tw_buffer *buffer = tw_bank_buffer(&updater->bank, role);
    const uint64_t bytes = tw_bank_role_bytes(&updater->bank, role);
    for (tw_updater *later = updater->next; later && buffer->owners; later = later->next)
        if (tw_bank_buffer(&later->bank, role)->handle == buffer->handle)
            return bytes - buffer->bytes;
    return bytes;
}

static void size_scratch(uint64_t *bytes, const tw_updater *updaters)
{
    for (; updaters; updaters = updaters->next)
        tw_updater_needs(bytes, updaters);
}

uint64_t tw_scratch_bytes(const tw_updater *updaters, const tw_updater *more)
{
    uint64_t bytes[TW_WORK_BUFFERS] = {0}, sum = 0;
    size_scratch(bytes, updaters);
    size_scratch(bytes, more);
    for (size_t i = 0; i < TW_WORK_BUFFERS; i++)
        sum += bytes[i];
    return sum;
}

uint64_t tw_scratch_growth(const tw_step *step, const tw_updater *more)
{
    return tw_scratch_bytes(step->updaters, more) - tw_scratch_bytes(step->updaters, NULL);
}

talweg_status tw_fit_scratch(tw_step *step, const tw_updater *more)
{
    uint64_t bytes[TW_WORK_BUFFERS] = {0};
    size_scratch(bytes, step->updaters);
    size_scratch(bytes, more);
    tw_buffer *buffers = step->scratch.buffers;
    tw_scratch larger = {0};
    talweg_status status = TALWEG_OK;
    for (size_t i = 0; i < TW_WORK_BUFFERS && status == TALWEG_OK; i++) {
        if (buffers[i].bytes > bytes[i])
            tw_buffer_release(step->device, &buffers[i]);
        if (buffers[i].bytes < bytes[i])
            status = tw_buffer_create(&larger.buffers[i], step->device, bytes[i]);
    }
    /* Some drivers allocate at first use, so only now do we know that the memory is there. */
    if (status == TALWEG_OK)
        status = tw_finish(step->device);
    for (size_t i = 0; i < TW_WORK_BUFFERS && status == TALWEG_OK; i++)
        if (larger.buffers[i].handle)
            tw_buffer_swap(&buffers[i], &larger.buffers[i]);
    tw_scratch_release(step->device, &larger);
    return status;
}

uint64_t tw_count_bytes(tw_updater *updaters, const char *name)
{
    uint64_t bytes = 0;
    for (tw_updater *updater = updaters; updater; updater = updater->next) {
        const tw_bank *bank = &updater->bank;
        const uint32_t roles = tw_bank_roles(bank);
        for (unsigned role = 0; role < ROLE_COUNT; role++)
            if ((roles & ROLE_BIT(role) || bank->roles[role].handle) &&
                is_named(name, tw_role_name(updater->rule, role)))
                bytes += role_bytes(updater, role);
        if (is_named(name, "scratch"))
            bytes += bank->sorted.bytes;
        if (is_named(name, "tables"))
            bytes += tw_bank_table_bytes(bank) +
                     (bank->tile_count + bank->spare_tiles) * sizeof(cl_float4);
    }
    return bytes;
}

static const talweg_rule *rule_for(tw_model model, const talweg_tensor *tensor)
{
    return tensor->layout.stateless ? &no_rule : model.groups[tensor->group].rule;
}

/* Rules that differ only in their defaults, such as adam and adamw, are one kernel. */
static bool accepts(const tw_updater *updater, tw_model model, const talweg_tensor *tensor)
{
    const talweg_rule *a = updater->rule, *b = rule_for(model, tensor);
    return a->source == b->source && a->options == b->options && a->slots == b->slots &&
           tw_bank_accepts(&updater->bank, tensor);
}

static talweg_status place(tw_updater **link, tw_model model, talweg_tensor *tensor)
{
    const talweg_rule *rule = rule_for(model, tensor);
    while (*link && !accepts(*link, model, tensor))
        link = &(*link)->next;
    if (!*link)
        TW_TRY(
            tw_updater_create(link, model.step->device, model.step->profile, rule, tensor->layout));
    (*link)->work.buffers = model.step->scratch.buffers;
    (*link)->bank.slabs = model.step->slabs.allocator.allocate ? &model.step->slabs : NULL;
    if (tensor->layout.stateless)
        (*link)->idle_passes |= SWAP_PASSES;
    return tw_bank_add(&(*link)->bank, tensor);
}

talweg_status tw_plan_updaters(tw_updater **out, tw_model model, talweg_tensor *const *tensors,
                               size_t count)
{
    *out = NULL;
    for (size_t i = 0; i < count; i++)
        TW_TRY(place(out, model, tensors[i]));
    return TALWEG_OK;
}

/* From the third bank of a kind on, more tensors are likely to come. It gets room for three times
 * as many as the other banks have, at the size of its own, and more rows in case they are smaller.
 */
static void reserve(tw_bank *bank, tw_model model)
{
    size_t banks = 0, tensors = 0, elements[SPACE_COUNT];
    for (const tw_updater *other = model.step->updaters; other; other = other->next)
        if (accepts(other, model, bank->tensors[0])) {
            banks++;
            tensors += other->bank.tensor_count;
        }
    const size_t most = tw_min(MOST_SPARE, bank->device->info.max_allocation / sizeof(float) / 2);
    size_t times = banks < 2 ? 0 : 3 * tensors / bank->tensor_count;
    for (unsigned space = 0; space < SPACE_COUNT; space++)
        times = tw_min(times, most / tw_max(bank->capacity[space], 1));
    for (unsigned space = 0; space < SPACE_COUNT; space++)
        elements[space] = times * bank->capacity[space];
    tw_bank_reserve(bank, 4 * times * bank->tensor_count, elements);
}

talweg_status tw_plan_newcomers(tw_updater **out, tw_model model, size_t end)
{
    *out = NULL;
    for (size_t id = model.tensor_count; id < end; id++) {
        talweg_tensor *tensor = model.tensors[id];
        tw_updater *host = model.step->updaters;
        while (host && !(tw_bank_has_room(&host->bank, tensor) && accepts(host, model, tensor)))
            host = host->next;
        TW_TRY(host ? tw_bank_add(&host->bank, tensor) : place(out, model, tensor));
    }
    for (tw_updater *updater = *out; updater; updater = updater->next)
        reserve(&updater->bank, model);
    return TALWEG_OK;
}

void tw_drop_newcomers(tw_model model, tw_updater *planned)
{
    for (tw_updater *updater = model.step->updaters; updater; updater = updater->next)
        while (updater->bank.tensors[updater->bank.tensor_count - 1]->id >= model.tensor_count)
            tw_bank_withdraw(&updater->bank);
    tw_updater_destroy(planned);
}

talweg_status tw_prepare_updater(tw_step *step, tw_updater *updater)
{
    TW_TRY(tw_bank_provide(&updater->bank, tw_bank_roles(&updater->bank)));
    return tw_step_compile(step, updater);
}

talweg_status tw_initialise_roles(const talweg_tensor *tensor, const tw_group *group,
                                  uint32_t roles)
{
    for (unsigned role = 0; role < ROLE_COUNT; role++) {
        if (!(roles & ~tensor->layout.bound & ROLE_BIT(role)))
            continue;
        const float value = tw_initial_value(group, role);
        if (value != 0)
            TW_TRY(tw_fill_values(tensor, role, value));
    }
    return TALWEG_OK;
}

void tw_initialise_scalars(tw_progress *progress, const tw_group *group)
{
    for (unsigned slot = 0; slot < SLOT_COUNT; slot++)
        if (tw_is_scalar(group->rule, ROLE_SLOT + slot))
            progress->scalars[slot] = tw_initial_value(group, ROLE_SLOT + slot);
}

static talweg_status initialise(const tw_bank *bank, size_t first, tw_model model)
{
    const size_t count = bank->tensor_count - first;
    tw_progress *progress = calloc(count, sizeof *progress);
    if (!progress)
        return TW_OUT_OF_MEMORY();
    talweg_status status = TALWEG_OK;
    for (size_t i = 0; i < count && status == TALWEG_OK; i++) {
        const talweg_tensor *tensor = bank->tensors[first + i];
        tw_initialise_scalars(&progress[i], &model.groups[tensor->group]);
        status = tw_initialise_roles(tensor, &model.groups[tensor->group], tensor->layout.roles);
    }
    if (status == TALWEG_OK)
        status = tw_write_progress(bank, first, count, progress);
    free(progress);
    return status;
}

static talweg_status admit_newcomers(tw_model model, tw_updater *updaters)
{
    for (tw_updater *updater = updaters; updater; updater = updater->next) {
        const size_t first = tw_first_newcomer(&updater->bank);
        if (first == updater->bank.tensor_count)
            continue;
        TW_TRY(tw_updater_allocate(updater));
        TW_TRY(first ? tw_step_compile(model.step, updater)
                     : tw_prepare_updater(model.step, updater));
        TW_TRY(initialise(&updater->bank, first, model));
    }
    return TALWEG_OK;
}

talweg_status tw_check_model_fits(const talweg_device *device, uint64_t bytes)
{
    if (tw_check_room(device, bytes, "the model") == TALWEG_OK)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_NO_MEMORY,
                   "%s; store less with state_dtype, param_dtype and grad_dtype, or use a larger "
                   "device",
                   talweg_last_error());
}

talweg_status tw_build_updaters(tw_model model, tw_updater *updaters)
{
    TW_TRY(tw_check_model_fits(model.step->device, tw_count_bytes(updaters, NULL) +
                                                       tw_scratch_growth(model.step, updaters)));
    TW_TRY(admit_newcomers(model, model.step->updaters));
    return admit_newcomers(model, updaters);
}
