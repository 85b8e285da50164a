#include "optim/stage.h"

#include <stdlib.h>

#include "optim/orthogonal.h"
#include "optim/rule_source.h"

enum {
    /* A pass that sees few roles is one program for many rules. */
    GRADIENT_ROLES = ROLE_BIT(ROLE_GRAD) | ROLE_BIT(ROLE_ROWS),
    COMMON_ROLES = (ROLE_BIT(ROLE_SLOT) - 1) & ~FACTOR_ROLES,
    ALL_ROLES = ROLE_BIT(ROLE_COUNT) - 1,
    TABLE_ARGUMENTS = 9,
    MAX_ARGUMENTS = TABLE_ARGUMENTS + ROLE_COUNT + BINDINGS_PER_LAUNCH * BINDABLE_ROLES
};

static const struct {
    const char *kernel;
    const char *dense_source, *sparse_source; /* NULL where the pass has no work */
    uint32_t roles;                           /* those that see all of them run the rule */
} passes[PASS_COUNT] = {
    [PASS_SORT] = {"tw_sort_entries", NULL, "step/sparse_gradient.cl", GRADIENT_ROLES},
    /* A rule's passes are one program. */
    [PASS_SUM_FACTORS] = {"tw_sum_factors", "step/update.cl", NULL, ALL_ROLES},
    [PASS_FINISH_FACTORS] = {"tw_finish_factors", "step/update.cl", NULL, ALL_ROLES},
    [PASS_SURVEY] = {"tw_sum_tensor_squares", "step/update.cl", NULL, ALL_ROLES},
    [PASS_TALLY] = {"tw_reduce_tensor_norms", "step/update.cl", NULL, ALL_ROLES},
    [PASS_NORMALISE] = {"tw_normalise", "step/update.cl", NULL, ALL_ROLES},
    [PASS_UPDATE] = {"tw_update_bank", "step/update.cl", "step/sparse_update.cl", ALL_ROLES},
    [PASS_MEASURE] = {"tw_measure", "step/gradient.cl", "step/sparse_gradient.cl", GRADIENT_ROLES},
    [PASS_ZERO_GRAD] = {"tw_zero_grad", "step/gradient.cl", "step/sparse_gradient.cl",
                        GRADIENT_ROLES},
    [PASS_SWAP_IN] = {"tw_swap_in", "step/swap.cl", NULL, COMMON_ROLES},
    [PASS_FIND_REWRITTEN] = {"tw_find_rewritten", "step/swap.cl", NULL, COMMON_ROLES},
    [PASS_ASCEND] = {"tw_ascend", "step/swap.cl", NULL, COMMON_ROLES},
    [PASS_RESTORE] = {"tw_restore", "step/swap.cl", NULL, COMMON_ROLES},
};

static const char *const driver_sources[] = {
    [TALWEG_ELEMENTWISE] = "step/update.cl",    [TALWEG_SCHEDULE_FREE] = "drivers/schedule_free.cl",
    [TALWEG_TENSOR_NORMS] = "drivers/norms.cl", [TALWEG_FACTORED] = "drivers/factored.cl",
    [TALWEG_ORTHOGONAL] = "drivers/matrix.cl",
};

static bool runs_rule(tw_pass pass)
{
    return passes[pass].roles == ALL_ROLES;
}

static bool is_for_rule(const tw_stage *stage, tw_pass pass)
{
    switch (pass) {
    case PASS_SUM_FACTORS:
    case PASS_FINISH_FACTORS:
        return stage->bank.factored;
    case PASS_SURVEY:
    case PASS_TALLY:
        return tw_needs_whole_tensors(stage->rule);
    case PASS_NORMALISE:
        return stage->rule->driver == TALWEG_ORTHOGONAL;
    default:
        return true;
    }
}

static const char *source_of(const tw_stage *stage, tw_pass pass)
{
    if (!is_for_rule(stage, pass))
        return NULL;
    return tw_is_sparse(stage->bank.formats) ? passes[pass].sparse_source
                                             : passes[pass].dense_source;
}

talweg_status tw_stage_create(tw_stage **out, talweg_device *device, tw_profile profile,
                              const talweg_rule *rule, const talweg_tensor *model)
{
    tw_stage *stage = calloc(1, sizeof *stage);
    if (!stage)
        return TW_OUT_OF_MEMORY();
    tw_bank_init(&stage->bank, device, profile, model);
    stage->rule = rule;
    *out = stage;
    return TALWEG_OK;
}

void tw_stage_forget_kernels(tw_stage *stage)
{
    for (size_t pass = 0; pass < PASS_COUNT; pass++)
        tw_kernel_release(&stage->kernels[pass]);
}

void tw_stage_destroy(tw_stage *stage)
{
    while (stage) {
        tw_stage *next = stage->next;
        tw_stage_forget_kernels(stage);
        tw_multiplier_release(&stage->multiplier);
        for (size_t i = 0; i < WORK_COUNT; i++)
            tw_buffer_release(stage->bank.device, &stage->work[i]);
        tw_bank_release(&stage->bank);
        free(stage);
        stage = next;
    }
}

talweg_status tw_stage_compile(tw_stage *stage, tw_pass pass)
{
    if (stage->kernels[pass].handle || !source_of(stage, pass))
        return TALWEG_OK;
    const bool with_rule = runs_rule(pass);
    char *definitions;
    TW_TRY(tw_stage_definitions(&definitions, stage, passes[pass].roles, with_rule));
    tw_text rule = {0};
    tw_print_rule(&rule, stage->rule->source);
    talweg_status status = tw_text_finish(&rule);
    const char *file = source_of(stage, pass);
    const tw_source source = {strcmp(file, "step/update.cl") ? file
                                                             : driver_sources[stage->rule->driver],
                              definitions, with_rule ? rule.data : NULL};
    if (status == TALWEG_OK) {
        status = tw_kernel_create(&stage->kernels[pass], stage->bank.device, source,
                                  passes[pass].kernel, stage->bank.profile.group_size);
        free(rule.data);
    }
    free(definitions);
    if (status == TALWEG_COMPILE_ERROR)
        tw_set_error("%s: %s", stage->rule->name, talweg_last_error());
    return status;
}

talweg_status tw_stage_compile_step(tw_stage *stage)
{
    for (tw_pass pass = 0; pass <= PASS_UPDATE; pass++)
        TW_TRY(tw_stage_compile(stage, pass));
    if (stage->rule->driver == TALWEG_ORTHOGONAL && !stage->multiplier.kernel.handle)
        return tw_multiplier_create(&stage->multiplier, stage->bank.device, stage->bank.profile);
    return TALWEG_OK;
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

static talweg_status launch_tensors(const tw_stage *stage, tw_pass pass,
                                    const tw_shared_arguments *shared, tw_span tiles, size_t first,
                                    size_t count)
{
    const tw_bank *bank = &stage->bank;
    const tw_tensor_row *last = &bank->rows[first + count - 1];
    const size_t first_tile = bank->rows[first].first_tile;
    tiles =
        tw_overlap(tiles, (tw_span){first_tile, last->first_tile + last->tile_count - first_tile});
    tw_launch launch = shared->launch;
    launch.first_tensor = first;
    launch.first_tile = tiles.begin;
    launch.first_partial = stage->first_partial;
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
        runs_rule(pass) ? TW_ARGUMENT(stage->work[WORK_SUMS].handle)
                        : TW_ARGUMENT(shared->partials),
        TW_ARGUMENT(bank->scratch.handle),
    };
    tw_argument *next = arguments + TABLE_ARGUMENTS;
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        *next++ = TW_ARGUMENT(bank->roles[role].handle);
    if (bank->bound)
        next = add_bindings(next, bank, first, count);
    return tw_kernel_launch(bank->device, &stage->kernels[pass], tiles.count, arguments,
                            (size_t)(next - arguments));
}

static talweg_status launch_tally(const tw_stage *stage)
{
    const tw_argument arguments[] = {TW_ARGUMENT(stage->bank.table.handle),
                                     TW_ARGUMENT(stage->work[WORK_SUMS].handle)};
    return tw_kernel_launch(stage->bank.device, &stage->kernels[PASS_TALLY],
                            stage->bank.tensor_count, arguments, TW_COUNT(arguments));
}

talweg_status tw_stage_launch_tiles(tw_stage *stage, tw_pass pass,
                                    const tw_shared_arguments *shared, tw_span tiles)
{
    if (!source_of(stage, pass))
        return TALWEG_OK;
    TW_TRY(tw_stage_compile(stage, pass));
    if (pass == PASS_TALLY)
        return launch_tally(stage);
    const size_t count = stage->bank.tensor_count;
    const size_t per_launch = stage->bank.bound ? BINDINGS_PER_LAUNCH : count;
    for (size_t first = 0; first < count; first += per_launch)
        TW_TRY(
            launch_tensors(stage, pass, shared, tiles, first, tw_min(per_launch, count - first)));
    return TALWEG_OK;
}

talweg_status tw_stage_launch(tw_stage *stage, tw_pass pass, const tw_shared_arguments *shared)
{
    TW_TRY(tw_stage_launch_tiles(stage, pass, shared, (tw_span){0, stage->bank.tile_count}));
    if (pass == PASS_UPDATE)
        stage->bank.current = !stage->bank.current;
    return TALWEG_OK;
}

talweg_status tw_stage_update(tw_stage *stage, const tw_shared_arguments *shared)
{
    for (tw_pass pass = PASS_SUM_FACTORS; pass < PASS_UPDATE; pass++)
        TW_TRY(tw_stage_launch(stage, pass, shared));
    if (stage->rule->driver == TALWEG_ORTHOGONAL)
        TW_TRY(tw_orthogonalise(stage, shared->host_groups));
    return tw_stage_launch(stage, PASS_UPDATE, shared);
}
