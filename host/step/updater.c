#include "step/updater.h"

#include <stdlib.h>

#include "step/sparse.h"

enum {
    /* A pass that sees few roles is one program for many rules. */
    GRADIENT_ROLES = ROLE_BIT(ROLE_GRAD) | ROLE_BIT(ROLE_ROWS),
    COMMON_ROLES = ROLE_BIT(ROLE_STASH + 1) - 1,
    ALL_ROLES = ROLE_BIT(ROLE_COUNT) - 1,
    TABLE_ARGUMENTS = 9
};

_Static_assert(TABLE_ARGUMENTS + ROLE_COUNT + BINDINGS_PER_LAUNCH * BINDABLE_ROLES <=
                   TW_MAX_ARGUMENTS,
               "a kernel remembers each argument");

typedef struct {
    const char *kernel, *file; /* either is NULL where the pass has no work */
    uint32_t roles;            /* a pass that sees all of them runs the rule */
    tw_round_size *rounds;
} pass_plan;

static pass_plan plan_pass(const tw_updater *updater, tw_pass pass)
{
    const tw_driver *driver = updater->driver;
    const bool sparse = updater->bank.layout.sparse;
    const char *gradient = sparse ? "step/sparse_gradient.cl" : "step/gradient.cl";
    const char *swap = sparse ? NULL : "step/swap.cl";
    switch (pass) {
    case PASS_SORT:
        return (pass_plan){"tw_sort_entries", sparse ? gradient : NULL, GRADIENT_ROLES,
                           tw_sorting_rounds};
    case PASS_SUM_RUNS:
        return (pass_plan){"tw_sum_runs",
                           sparse && updater->bank.profile.group_size > 1 ? gradient : NULL,
                           GRADIENT_ROLES, tw_summing_rounds};
    case PASS_CONCLUDE:
        return (pass_plan){driver->conclusion, driver->source, ALL_ROLES};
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
    case PASS_SWAP_OUT:
        return (pass_plan){"tw_swap_out", swap, COMMON_ROLES | updater->bank.layout.copies};
    case PASS_ASCEND:
        return (pass_plan){"tw_ascend", swap, COMMON_ROLES};
    case PASS_RESTORE:
        return (pass_plan){"tw_restore", swap, COMMON_ROLES};
    default: {
        const tw_stage *stage = &driver->stages[pass - PASS_DRIVER];
        return (pass_plan){stage->kernel, tw_runs_stage(updater, stage) ? driver->source : NULL,
                           ALL_ROLES, stage->rounds};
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
    const size_t batches = tw_most_batches(&updater->bank, tw_most_rows(&updater->bank));
    for (size_t batch = 0; updater->kernels && batch < batches; batch++)
        for (size_t pass = 0; pass < PASS_COUNT; pass++)
            tw_kernel_release(&updater->kernels[batch][pass]);
}

void tw_updater_destroy(tw_updater *updater)
{
    while (updater) {
        tw_updater *next = updater->next;
        tw_updater_forget_kernels(updater);
        tw_multiplier_release(&updater->work.multiplier);
        for (size_t i = 0; i < TW_WORK_KERNELS; i++)
            tw_kernel_release(&updater->work.kernels[i]);
        tw_bank_release(&updater->bank);
        free(updater->kernels);
        free(updater);
        updater = next;
    }
}

void tw_updater_needs(uint64_t most[TW_WORK_BUFFERS], const tw_updater *updater)
{
    const tw_driver *driver = updater->driver;
    const tw_bank *bank = &updater->bank;
    uint64_t bytes[TW_WORK_BUFFERS] = {0};
    if (driver->norms)
        bytes[WORK_TILE_SUMS] = 2 * bank->tile_count * sizeof(cl_float4);
    for (size_t i = 0; driver->scratch_floats && i < bank->tensor_count; i++)
        bytes[WORK_SCRATCH] +=
            driver->scratch_floats(bank->tensors[i], bank->profile) * sizeof(float);
    if (driver->size_buffers)
        driver->size_buffers(bytes, bank);
    for (size_t i = 0; i < TW_WORK_BUFFERS; i++)
        if (bytes[i] > 0)
            most[i] = tw_max(most[i], tw_buffer_size(bytes[i]));
}

/* As many as leave each tensor the work-groups that it needs, or 0 if none needs any. */
static uint32_t tiles_per_group(const tw_bank *bank, tw_round_size *size, unsigned round)
{
    size_t most = 0, tiles = UINT32_MAX;
    for (size_t i = 0; i < bank->tensor_count; i++) {
        const size_t needed = size(bank->tensors[i], bank->profile, round);
        most = tw_max(most, needed);
        if (needed > 1)
            tiles = tw_min(tiles, bank->rows[i].tile_count / (needed - 1));
    }
    return most ? tiles : 0;
}

static void count_rounds(tw_updater *updater)
{
    for (tw_pass pass = 0; pass < PASS_UPDATE; pass++) {
        const pass_plan plan = plan_pass(updater, pass);
        uint32_t *tiles = updater->tiles_per_group[pass];
        for (unsigned round = 0; plan.file && plan.rounds && (round == 0 || tiles[round - 1]);
             round++)
            tiles[round] = tiles_per_group(&updater->bank, plan.rounds, round);
    }
}

talweg_status tw_updater_sync(tw_updater *updater)
{
    const bool has_new_entries = updater->bank.layout.sparse && updater->bank.unarranged;
    const talweg_status status = tw_bank_sync(&updater->bank);
    if (has_new_entries)
        count_rounds(updater);
    return status;
}

talweg_status tw_updater_allocate(tw_updater *updater)
{
    const tw_driver *driver = updater->driver;
    tw_bank *bank = &updater->bank;
    if (driver->compare && !updater->kernels)
        qsort(bank->tensors, bank->tensor_count, sizeof(talweg_tensor *), driver->compare);
    if (!updater->kernels)
        updater->kernels =
            calloc(tw_most_batches(bank, tw_most_rows(bank)), sizeof *updater->kernels);
    if (!updater->kernels)
        return TW_OUT_OF_MEMORY();
    TW_TRY(tw_bank_allocate(bank));
    count_rounds(updater);
    for (size_t i = 0; driver->scratch_floats && i < bank->tensor_count; i++)
        bank->tensors[i]->scratch_size = driver->scratch_floats(bank->tensors[i], bank->profile);
    if (driver->scratch_floats)
        tw_bank_share_scratch(bank);
    return TALWEG_OK;
}

talweg_status tw_updater_compile(tw_updater *updater, tw_pass pass)
{
    const tw_bank *bank = &updater->bank;
    const size_t batches = tw_most_batches(bank, bank->tensor_count);
    if (updater->kernels[batches - 1][pass].handle || updater->idle_passes >> pass & 1)
        return TALWEG_OK;
    const pass_plan plan = plan_pass(updater, pass);
    if (!plan.kernel || !plan.file) {
        updater->idle_passes |= 1U << pass;
        return TALWEG_OK;
    }
    tw_structure structure = {bank->device, bank->profile, bank->layout,
                              tw_bank_shared_roles(bank) & plan.roles,
                              plan.roles == ALL_ROLES ? updater->rule : NULL};
    structure.layout.roles = tw_bank_roles(bank) & plan.roles;
    structure.layout.relative &= plan.roles;
    updater->features = tw_bank_features(bank);
    structure.layout.features = structure.rule ? updater->features : 0;
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (!(plan.roles & ROLE_BIT(role)))
            structure.layout.formats[role] = FORMAT_F32;
    tw_kernel *first = &updater->kernels[0][pass];
    if (!first->handle)
        TW_TRY(tw_compile_pass(first, &structure, plan.file, plan.kernel));
    for (size_t batch = 1; batch < batches; batch++)
        if (!updater->kernels[batch][pass].handle)
            TW_TRY(tw_kernel_create_like(&updater->kernels[batch][pass], bank->device, first,
                                         plan.kernel));
    return TALWEG_OK;
}

talweg_status tw_updater_compile_step(tw_updater *updater)
{
    for (tw_pass pass = 0; pass <= PASS_UPDATE; pass++)
        TW_TRY(tw_updater_compile(updater, pass));
    const tw_driver *driver = updater->driver;
    for (size_t i = 0; i < TW_MAX_STAGES && !updater->work.is_compiled; i++)
        if (driver->stages[i].enqueue && tw_runs_stage(updater, &driver->stages[i])) {
            TW_TRY(driver->compile(&updater->work, &updater->bank));
            updater->work.is_compiled = true;
        }
    return TALWEG_OK;
}

/* Appends the batch's sets of buffers, and NULLs for the rest of the launch. */
static tw_argument *add_bindings(tw_argument *next, const tw_bank *bank, const tw_batch *batch)
{
    for (size_t set = 0; set < BINDINGS_PER_LAUNCH; set++)
        for (unsigned role = 0; role < BINDABLE_ROLES; role++) {
            static const tw_binding none;
            const tw_binding *binding = set < batch->binding_count
                                            ? &bank->tensors[batch->holders[set]]->bindings[role]
                                            : &none;
            *next++ = tw_buffer_argument(&binding->view.buffer, binding->serial);
        }
    return next;
}

static talweg_status launch_batch(const tw_updater *updater, tw_pass pass,
                                  const tw_shared_arguments *shared, tw_span tiles,
                                  const tw_batch *batch, size_t index)
{
    const tw_bank *bank = &updater->bank;
    const tw_tensor_row *first = &bank->rows[batch->tensors.begin],
                        *last = first + batch->tensors.count - 1;
    tiles = tw_overlap(tiles, (tw_span){first->first_tile,
                                        last->first_tile + last->tile_count - first->first_tile});
    tw_launch launch = shared->launch;
    launch.first_tensor = batch->tensors.begin;
    launch.tensor_count = batch->tensors.count;
    launch.first_tile = tiles.begin;
    launch.first_partial = updater->first_partial;
    launch.state_capacity = bank->capacity[SPACE_STATE];

    /* In the order of BANK_ARGUMENTS. */
    tw_argument arguments[TW_MAX_ARGUMENTS] = {
        TW_ARGUMENT(launch),
        tw_argument_for(&bank->tiles),
        tw_argument_for(&bank->table),
        tw_argument_for(shared->groups),
        tw_argument_for(&bank->progress[bank->current]),
        tw_argument_for(&bank->progress[!bank->current]),
        tw_argument_for(shared->ledger),
        tw_argument_for(pass == PASS_MEASURE || updater->driver->conclusion
                            ? shared->partials
                            : &updater->work.buffers[WORK_TILE_SUMS]),
        tw_argument_for(bank->layout.sparse ? &bank->sorted : &updater->work.buffers[WORK_SCRATCH]),
    };
    tw_argument *next = arguments + TABLE_ARGUMENTS;
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        *next++ = tw_argument_for(&bank->roles[role]);
    if (bank->layout.bound)
        next = add_bindings(next, bank, batch);
    const size_t count = (size_t)(next - arguments);

    const tw_kernel *kernel = &updater->kernels[index][pass];
    if (!plan_pass(updater, pass).rounds)
        return tw_kernel_launch(bank->device, kernel, tiles.count, arguments, count);
    for (; (launch.tiles_per_group = updater->tiles_per_group[pass][launch.round]);
         launch.round++) {
        const size_t share = launch.tiles_per_group;
        const size_t groups =
            (tiles.begin + tiles.count) / share - tiles.begin / share + batch->tensors.count;
        TW_TRY(tw_kernel_launch(bank->device, kernel, groups, arguments, count));
    }
    return TALWEG_OK;
}

/* The tensors lie in one set of buffers, which fills every set that their rows name. */
static tw_batch batch_of(const tw_bank *bank, tw_span tensors)
{
    tw_batch batch = {tensors};
    for (size_t i = tensors.begin; i < tensors.begin + tensors.count; i++)
        while (batch.binding_count <= bank->rows[i].binding)
            batch.holders[batch.binding_count++] = tensors.begin;
    return batch;
}

talweg_status tw_updater_launch(tw_updater *updater, tw_pass pass,
                                const tw_shared_arguments *shared, tw_span tiles)
{
    if (tw_host_has_slabs(&updater->bank))
        return TW_FAIL(TALWEG_INVALID, "the state is in the host's memory; call talweg_lend first");
    TW_TRY(tw_updater_compile(updater, pass));
    if (!updater->kernels[0][pass].handle)
        return TALWEG_OK;
    if (shared->alone.count) {
        const tw_batch batch = batch_of(&updater->bank, shared->alone);
        return launch_batch(updater, pass, shared, tiles, &batch, 0);
    }
    for (size_t i = 0; i < updater->bank.batch_count; i++)
        TW_TRY(launch_batch(updater, pass, shared, tiles, &updater->bank.batches[i], i));
    return TALWEG_OK;
}
