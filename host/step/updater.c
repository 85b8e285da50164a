#include "step/updater.h"

#include <stdlib.h>

enum {
    /* A pass that sees few roles is one program for many rules. */
    GRADIENT_ROLES = ROLE_BIT(ROLE_GRAD) | ROLE_BIT(ROLE_ROWS),
    COMMON_ROLES = ROLE_BIT(ROLE_STASH + 1) - 1,
    ALL_ROLES = ROLE_BIT(ROLE_COUNT) - 1,
    TABLE_ARGUMENTS = 9,
    MAX_ARGUMENTS = TABLE_ARGUMENTS + ROLE_COUNT + BINDINGS_PER_LAUNCH * BINDABLE_ROLES
};

typedef struct {
    const char *kernel, *file; /* either is NULL where the pass has no work */
    uint32_t roles;            /* a pass that sees all of them runs the rule */
    bool per_tensor;
} pass_plan;

static pass_plan plan_pass(const tw_updater *updater, tw_pass pass)
{
    const tw_driver *driver = updater->driver;
    const bool sparse = updater->bank.layout.sparse;
    const char *gradient = sparse ? "step/sparse_gradient.cl" : "step/gradient.cl";
    const char *swap = sparse ? NULL : "step/swap.cl";
    switch (pass) {
    case PASS_SORT:
        return (pass_plan){"tw_sort_entries", sparse ? gradient : NULL, GRADIENT_ROLES};
    case PASS_UPDATE:
        return (pass_plan){"tw_update_bank", sparse ? "step/sparse_update.cl" : driver->source,
                           ALL_ROLES};
    case PASS_MEASURE:
        return (pass_plan){"tw_measure", gradient, GRADIENT_ROLES};
    case PASS_ZERO_GRAD:
        return (pass_plan){"tw_zero_grad", gradient, GRADIENT_ROLES};
    case PASS_REFRESH:
        return (pass_plan){driver->refresh, driver->source, ALL_ROLES};
    case PASS_SWAP_IN:
        return (pass_plan){"tw_swap_in", swap, COMMON_ROLES};
    case PASS_FIND_REWRITTEN:
        return (pass_plan){"tw_find_rewritten", swap, COMMON_ROLES};
    case PASS_ASCEND:
        return (pass_plan){"tw_ascend", swap, COMMON_ROLES};
    case PASS_RESTORE:
        return (pass_plan){"tw_restore", swap, COMMON_ROLES};
    default: {
        const tw_driver_pass *own = &driver->passes[pass - PASS_DRIVER];
        const bool applies = !(own->needs & ~updater->bank.layout.roles);
        return (pass_plan){own->kernel, applies ? driver->source : NULL, ALL_ROLES,
                           own->per_tensor};
    }
    }
}

talweg_status tw_updater_create(tw_updater **out, talweg_device *device, tw_profile profile,
                                const talweg_rule *rule, tw_layout layout)
{
    tw_updater *updater = calloc(1, sizeof *updater);
    if (!updater)
        return TW_OUT_OF_MEMORY();
    tw_bank_init(&updater->bank, device, profile, layout);
    updater->rule = rule;
    updater->driver = tw_driver_of(rule);
    *out = updater;
    return TALWEG_OK;
}

void tw_updater_forget_kernels(tw_updater *updater)
{
    for (size_t pass = 0; pass < PASS_COUNT; pass++)
        tw_kernel_release(&updater->kernels[pass]);
}

void tw_updater_destroy(tw_updater *updater)
{
    while (updater) {
        tw_updater *next = updater->next;
        tw_updater_forget_kernels(updater);
        tw_multiplier_release(&updater->work.multiplier);
        tw_buffer_release(updater->bank.device, &updater->work.tile_sums);
        for (size_t i = 0; i < TW_WORK_BUFFERS; i++)
            tw_buffer_release(updater->bank.device, &updater->work.buffers[i]);
        tw_bank_release(&updater->bank);
        free(updater);
        updater = next;
    }
}

typedef struct {
    uint64_t scratch, tile_sums, buffers[TW_WORK_BUFFERS];
} workspace_sizes;

static workspace_sizes size_workspace(const tw_updater *updater)
{
    const tw_driver *driver = updater->driver;
    const tw_bank *bank = &updater->bank;
    workspace_sizes bytes = {0};
    if (driver->whole_tensors)
        bytes.tile_sums = 2 * bank->tile_count * sizeof(cl_float4);
    for (size_t i = 0; driver->scratch_floats && i < bank->tensor_count; i++)
        bytes.scratch += driver->scratch_floats(bank->tensors[i]) * sizeof(float);
    if (driver->size_buffers)
        driver->size_buffers(bytes.buffers, bank);
    return bytes;
}

static uint64_t taken_by(const tw_buffer *buffer, uint64_t planned)
{
    return buffer->handle || planned == 0 ? buffer->bytes : tw_buffer_size(planned);
}

uint64_t tw_workspace_bytes(const tw_updater *updater)
{
    const workspace_sizes planned = size_workspace(updater);
    uint64_t bytes = taken_by(&updater->bank.scratch, planned.scratch) +
                     taken_by(&updater->work.tile_sums, planned.tile_sums);
    for (size_t i = 0; i < TW_WORK_BUFFERS; i++)
        bytes += taken_by(&updater->work.buffers[i], planned.buffers[i]);
    return bytes;
}

talweg_status tw_updater_allocate(tw_updater *updater)
{
    const tw_driver *driver = updater->driver;
    tw_bank *bank = &updater->bank;
    if (driver->compare)
        qsort(bank->tensors, bank->tensor_count, sizeof(talweg_tensor *), driver->compare);
    TW_TRY(tw_bank_allocate(bank));
    const workspace_sizes bytes = size_workspace(updater);
    TW_TRY(tw_buffer_enlarge(&updater->work.tile_sums, bank->device, bytes.tile_sums));
    for (size_t i = 0; i < TW_WORK_BUFFERS; i++)
        TW_TRY(tw_buffer_enlarge(&updater->work.buffers[i], bank->device, bytes.buffers[i]));
    if (bytes.scratch == 0)
        return TALWEG_OK;
    for (size_t i = 0; i < bank->tensor_count; i++)
        bank->tensors[i]->scratch_size = driver->scratch_floats(bank->tensors[i]);
    return tw_bank_share_scratch(bank, sizeof(float));
}

talweg_status tw_updater_compile(tw_updater *updater, tw_pass pass)
{
    if (updater->kernels[pass].handle || updater->idle_passes >> pass & 1)
        return TALWEG_OK;
    const pass_plan plan = plan_pass(updater, pass);
    if (!plan.kernel || !plan.file) {
        updater->idle_passes |= 1U << pass;
        return TALWEG_OK;
    }
    const tw_bank *bank = &updater->bank;
    tw_structure structure = {bank->device, bank->profile, bank->layout,
                              tw_bank_shared_roles(bank) & plan.roles,
                              plan.roles == ALL_ROLES ? updater->rule : NULL};
    structure.layout.roles = tw_bank_roles(bank) & plan.roles;
    structure.layout.relative &= plan.roles;
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (!(plan.roles & ROLE_BIT(role)))
            structure.layout.formats[role] = FORMAT_F32;
    return tw_compile_pass(&updater->kernels[pass], &structure, plan.file, plan.kernel);
}

talweg_status tw_updater_compile_step(tw_updater *updater)
{
    for (tw_pass pass = 0; pass <= PASS_UPDATE; pass++)
        TW_TRY(tw_updater_compile(updater, pass));
    if (!updater->driver->multiply || updater->work.multiplier.kernel.handle)
        return TALWEG_OK;
    return tw_multiplier_create(&updater->work.multiplier, updater->bank.device,
                                updater->bank.profile);
}

/* Appends the pointers of `count` tensors from `first`, and NULLs for the rest of the launch. */
static tw_argument *add_bindings(tw_argument *next, const tw_bank *bank, size_t first, size_t count)
{
    for (size_t i = 0; i < BINDINGS_PER_LAUNCH; i++)
        for (unsigned role = 0; role < BINDABLE_ROLES; role++) {
            static const tw_binding none;
            const tw_binding *binding =
                i < count ? &bank->tensors[first + i]->bindings[role] : &none;
            *next++ = TW_ARGUMENT(binding->view.buffer);
        }
    return next;
}

static talweg_status launch_tensors(const tw_updater *updater, tw_pass pass,
                                    const tw_shared_arguments *shared, tw_span tiles, size_t first,
                                    size_t count)
{
    const tw_bank *bank = &updater->bank;
    const tw_tensor_row *last = &bank->rows[first + count - 1];
    const size_t first_tile = bank->rows[first].first_tile;
    tiles =
        tw_overlap(tiles, (tw_span){first_tile, last->first_tile + last->tile_count - first_tile});
    tw_launch launch = shared->launch;
    launch.first_tensor = first;
    launch.first_tile = tiles.begin;
    launch.first_partial = updater->first_partial;
    launch.state_capacity = bank->capacity[SPACE_STATE];

    /* In the order of BANK_ARGUMENTS. */
    tw_argument arguments[MAX_ARGUMENTS] = {
        TW_ARGUMENT(launch),
        TW_ARGUMENT(bank->tiles.handle),
        TW_ARGUMENT(bank->table.handle),
        TW_ARGUMENT(shared->groups),
        TW_ARGUMENT(bank->progress[bank->current].handle),
        TW_ARGUMENT(bank->progress[!bank->current].handle),
        TW_ARGUMENT(shared->ledger),
        pass == PASS_MEASURE ? TW_ARGUMENT(shared->partials)
                             : TW_ARGUMENT(updater->work.tile_sums.handle),
        TW_ARGUMENT(bank->scratch.handle),
    };
    tw_argument *next = arguments + TABLE_ARGUMENTS;
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        *next++ = TW_ARGUMENT(bank->roles[role].handle);
    if (bank->layout.bound)
        next = add_bindings(next, bank, first, count);
    return tw_kernel_launch(bank->device, &updater->kernels[pass], tiles.count, arguments,
                            (size_t)(next - arguments));
}

talweg_status tw_updater_launch(tw_updater *updater, tw_pass pass,
                                const tw_shared_arguments *shared, tw_span tiles)
{
    TW_TRY(tw_updater_compile(updater, pass));
    const tw_bank *bank = &updater->bank;
    const tw_kernel *kernel = &updater->kernels[pass];
    if (!kernel->handle)
        return TALWEG_OK;
    if (plan_pass(updater, pass).per_tensor) {
        const tw_argument arguments[] = {TW_ARGUMENT(bank->table.handle),
                                         TW_ARGUMENT(updater->work.tile_sums.handle)};
        return tw_kernel_launch(bank->device, kernel, bank->tensor_count, arguments,
                                TW_COUNT(arguments));
    }
    const size_t count = bank->tensor_count;
    const size_t per_launch = bank->layout.bound ? BINDINGS_PER_LAUNCH : count;
    for (size_t first = 0; first < count; first += per_launch)
        TW_TRY(
            launch_tensors(updater, pass, shared, tiles, first, tw_min(per_launch, count - first)));
    return TALWEG_OK;
}
