#include "step/step.h"

#include <stdlib.h>

static talweg_status run_in_window(tw_step *step, tw_pass pass, tw_updater *updater,
                                   tw_window window)
{
    const tw_span elements = window.elements;
    const tw_shared_arguments shared = {
        .launch.attempts = step->attempts,
        .launch.stamp = tw_stamp_of(step->ended + 1),
        .launch.measured = step->measures,
        .launch.window_begin = elements.count ? elements.begin : 0,
        .launch.window_end = elements.count ? elements.begin + elements.count : UINT32_MAX,
        .groups = &step->settings_table,
        .ledger = &step->ledger,
        .partials = &step->partials,
        .alone = window.alone,
    };
    return tw_updater_launch(updater, pass, &shared, window.tiles);
}

talweg_status tw_step_run_on(tw_step *step, tw_pass pass, tw_updater *updater, tw_span tiles)
{
    return run_in_window(step, pass, updater, (tw_window){tiles});
}

talweg_status tw_step_run(tw_step *step, tw_pass pass)
{
    /* Compiling first means that a failure leaves no bank ahead of another. */
    for (tw_updater *updater = step->updaters; updater; updater = updater->next)
        TW_TRY(tw_updater_compile(updater, pass));
    for (tw_updater *updater = step->updaters; updater; updater = updater->next)
        TW_TRY(tw_step_run_on(step, pass, updater, tw_all_tiles(updater)));
    return TALWEG_OK;
}

static talweg_status compile_summing(tw_step *step, tw_kernel *kernel, const char *file,
                                     const char *name)
{
    if (kernel->handle)
        return TALWEG_OK;
    const tw_profile_macros config =
        tw_macros_of((tw_profile){.gpu = step->profile.gpu,
                                  .width = 4,
                                  .group_size = step->profile.group_size,
                                  .vectors = 1});
    return tw_kernel_create(kernel, step->device, (tw_source){file, config.text}, name,
                            step->profile.group_size);
}

static talweg_status compile_verdict(tw_step *step, tw_kernel *verdict, const char *name)
{
    const char *file = "step/decide.cl";
    TW_TRY(compile_summing(step, &step->find_largest, file, "tw_find_largest"));
    TW_TRY(compile_summing(step, &step->add_terms, file, "tw_add_terms"));
    return compile_summing(step, verdict, file, name);
}

/* The kernel `verdict` acts on the sum of the tiles' sums. It may take a `last` argument. */
static talweg_status add_up(tw_step *step, const tw_kernel *verdict, tw_argument last)
{
    if (step->join_sums)
        TW_TRY(step->join_sums(step));
    cl_uint count = step->join_sums ? tw_min(step->partial_count, 1) : step->partial_count;
    const tw_argument arguments[] = {tw_argument_for(&step->partials), TW_ARGUMENT(count),
                                     tw_argument_for(&step->ledger), last};
    if (count > GROUP_FAN_IN && step->profile.group_size > 1) {
        const size_t groups = tw_divide_up(count, GROUP_FAN_IN), shared = TW_COUNT(arguments) - 1;
        TW_TRY(tw_kernel_launch(step->device, &step->find_largest, groups, arguments, shared));
        TW_TRY(tw_kernel_launch(step->device, &step->add_terms, groups, arguments, shared));
        count = 0;
    }
    TW_TRY(
        tw_kernel_launch(step->device, verdict, 1, arguments, TW_COUNT(arguments) - !last.value));
    return step->join_ledgers ? step->join_ledgers(step) : TALWEG_OK;
}

static talweg_status measure(tw_step *step, const tw_kernel *verdict, tw_argument last)
{
    TW_TRY(tw_step_run(step, PASS_MEASURE));
    return add_up(step, verdict, last);
}

bool tw_step_has(const tw_step *step, unsigned feature)
{
    const tw_updater *updater = step->updaters;
    while (updater && !(updater->features & feature))
        updater = updater->next;
    return updater != NULL;
}

/* Totals a FEATURE_'s norms in one copy of the progress: of the tensors `alone`, or of all. */
static talweg_status total_norms(const tw_step *step, const tw_bank *bank, tw_span alone,
                                 unsigned copy, unsigned feature)
{
    const cl_uint first = alone.begin, monitors = feature == FEATURE_MONITOR;
    const tw_argument arguments[] = {tw_argument_for(&bank->table), TW_ARGUMENT(first),
                                     tw_argument_for(&bank->tiles),
                                     tw_argument_for(&bank->progress[copy]), TW_ARGUMENT(monitors)};
    return tw_kernel_launch(step->device, &step->total_norms,
                            alone.count ? alone.count : bank->tensor_count, arguments,
                            TW_COUNT(arguments));
}

/* For adaptive_clip. The pass for the global norm has left the tiles' norms too, if it has run. */
static talweg_status measure_tensors(tw_step *step, tw_updater *updater, tw_window part)
{
    static const tw_buffer none;
    const tw_shared_arguments shared = {.groups = &step->settings_table,
                                        .ledger = &step->ledger,
                                        .partials = &none,
                                        .alone = part.alone};
    if (!step->measures)
        TW_TRY(tw_updater_launch(updater, PASS_MEASURE, &shared, part.tiles));
    return total_norms(step, &updater->bank, part.alone, updater->bank.current,
                       FEATURE_ADAPTIVE_CLIP);
}

static talweg_status total_monitored_norms(const tw_step *step, bool has_ended)
{
    for (const tw_updater *updater = step->updaters; updater; updater = updater->next)
        if (!updater->bank.layout.sparse && !updater->bank.layout.stateless)
            TW_TRY(total_norms(step, &updater->bank, (tw_span){0},
                               updater->bank.current == has_ended, FEATURE_MONITOR));
    return TALWEG_OK;
}

talweg_status tw_step_total_norms(tw_step *step)
{
    if (step->norms_in_tiles)
        TW_TRY(total_monitored_norms(step, true));
    step->norms_in_tiles = false;
    return TALWEG_OK;
}

static bool pools(const tw_step *step)
{
    const tw_updater *updater = step->updaters;
    while (updater && !updater->driver->conclusion)
        updater = updater->next;
    return updater != NULL;
}

talweg_status tw_step_clear_scalars(tw_step *step)
{
    return tw_clear_bytes(step->device, step->ledger.handle, offsetof(tw_ledger, scalars),
                          SLOT_COUNT * sizeof(float));
}

talweg_status tw_step_forget_empty_pool(tw_step *step)
{
    return pools(step) ? TALWEG_OK : tw_step_clear_scalars(step);
}

/* Only the tiles of pooled rules write theirs. */
static talweg_status clear_sums(tw_step *step)
{
    TW_TRY(tw_clear_bytes(step->device, step->ledger.handle, offsetof(tw_ledger, total),
                          sizeof(tw_total)));
    return tw_clear_bytes(step->device, step->partials.handle, 0,
                          step->partial_count * sizeof(cl_float4));
}

talweg_status tw_step_begin(tw_step *step)
{
    TW_TRY(tw_step_run(step, PASS_SORT));
    TW_TRY(tw_step_run(step, PASS_SUM_RUNS));
    if (step->measures) {
        TW_TRY(compile_verdict(step, &step->decide, "tw_decide"));
        TW_TRY(measure(step, &step->decide, TW_ARGUMENT(step->policy)));
    }
    for (tw_updater *updater = step->updaters; updater; updater = updater->next)
        if (updater->features & FEATURE_ADAPTIVE_CLIP)
            TW_TRY(measure_tensors(step, updater, (tw_window){tw_all_tiles(updater)}));
    if (step->join_norms && tw_step_has(step, FEATURE_ADAPTIVE_CLIP))
        TW_TRY(step->join_norms(step, FEATURE_ADAPTIVE_CLIP));
    return pools(step) ? clear_sums(step) : TALWEG_OK;
}

static talweg_status run_stages(tw_step *step, tw_updater *updater, tw_window window)
{
    const tw_step_context context = {
        .work = &updater->work,
        .bank = &updater->bank,
        .window = window,
        .rule = updater->rule,
        .groups = step->settings,
        .group_table = step->settings_table.handle,
        .ledger = step->ledger.handle,
        .measured = step->measures,
    };
    for (unsigned i = 0; i < TW_MAX_STAGES; i++) {
        const tw_stage *stage = &updater->driver->stages[i];
        if (tw_runs_stage(updater, stage))
            TW_TRY(stage->enqueue ? stage->enqueue(&context)
                                  : run_in_window(step, PASS_DRIVER + i, updater, window));
    }
    return TALWEG_OK;
}

static talweg_status update_part(tw_step *step, tw_updater *updater, tw_window part)
{
    const tw_driver *driver = updater->driver;
    if (!driver->next_window) {
        TW_TRY(run_stages(step, updater, part));
        TW_TRY(run_in_window(step, PASS_UPDATE, updater, part));
        /* The next sparse gradient may give a tensor's tiles to another. */
        if (!updater->bank.layout.sparse || !(updater->features & FEATURE_MONITOR))
            return TALWEG_OK;
        return total_norms(step, &updater->bank, part.alone, !updater->bank.current,
                           FEATURE_MONITOR);
    }
    tw_window window = {0};
    while ((window = driver->next_window(&updater->bank, part.tiles, window)).tiles.count > 0) {
        window.alone = part.alone;
        if (window.elements.count > 0)
            TW_TRY(run_stages(step, updater, window));
        TW_TRY(run_in_window(step, PASS_UPDATE, updater, window));
    }
    return TALWEG_OK;
}

talweg_status tw_step_update(tw_step *step, tw_updater *updater, tw_span tiles)
{
    return update_part(step, updater, (tw_window){tiles});
}

talweg_status tw_step_begin_by_tensor(tw_step *step)
{
    for (const tw_updater *updater = step->updaters; updater; updater = updater->next)
        TW_TRY(tw_bank_pass_progress_on(&updater->bank));
    return pools(step) ? clear_sums(step) : TALWEG_OK;
}

talweg_status tw_step_update_tensors(tw_step *step, const talweg_tensor *tensor, size_t count)
{
    tw_updater *updater = step->updaters;
    while (&updater->bank != tensor->bank)
        updater = updater->next;
    TW_TRY(tensor->layout.sparse ? tw_updater_sync(updater) : tw_bank_send_rows(tensor->bank));
    const tw_tensor_row *first = &tensor->bank->rows[tensor->index], *last = first + count - 1;
    const tw_window part = {
        {first->first_tile, last->first_tile + last->tile_count - first->first_tile},
        .alone = {tensor->index, count}};
    TW_TRY(run_in_window(step, PASS_SORT, updater, part));
    TW_TRY(run_in_window(step, PASS_SUM_RUNS, updater, part));
    if (tensor->layout.features & FEATURE_ADAPTIVE_CLIP && !tensor->rests) {
        TW_TRY(measure_tensors(step, updater, part));
        TW_TRY(step->join_norms ? step->join_norms(step, FEATURE_ADAPTIVE_CLIP) : TALWEG_OK);
    }
    return update_part(step, updater, part);
}

/* The first group that has a pooled rule gives the options, whatever the order of the tensors. */
static talweg_status conclude(tw_step *step)
{
    tw_updater *leader = NULL;
    const tw_tensor_row *first = NULL;
    for (tw_updater *updater = step->updaters; updater; updater = updater->next)
        for (size_t i = 0; updater->driver->conclusion && i < updater->bank.tensor_count; i++)
            if (!first || updater->bank.rows[i].group < first->group) {
                leader = updater;
                first = &updater->bank.rows[i];
            }
    if (!first)
        return TALWEG_OK;
    TW_TRY(add_up(step, &step->pool, (tw_argument){0}));
    const tw_span tensor = {first - leader->bank.rows, 1};
    return run_in_window(step, PASS_CONCLUDE, leader,
                         (tw_window){{first->first_tile, 1}, .alone = tensor});
}

talweg_status tw_step_end(tw_step *step, bool concludes)
{
    if (concludes)
        TW_TRY(conclude(step));
    const bool monitors = tw_step_has(step, FEATURE_MONITOR);
    if (monitors && step->join_norms) {
        TW_TRY(total_monitored_norms(step, false));
        TW_TRY(step->join_norms(step, FEATURE_MONITOR));
    }
    step->norms_in_tiles = monitors && !step->join_norms;
    for (tw_updater *updater = step->updaters; updater; updater = updater->next)
        updater->bank.current = !updater->bank.current;
    step->attempts++;
    step->ended++;
    step->measured = step->measures;
    return TALWEG_OK;
}

talweg_status tw_step_aim(tw_step *step, float radius)
{
    TW_TRY(tw_step_total_norms(step)); /* since measuring writes the tiles' norms */
    TW_TRY(compile_verdict(step, &step->aim, "tw_aim"));
    return measure(step, &step->aim, TW_ARGUMENT(radius));
}

talweg_status tw_step_compile(tw_step *step, tw_updater *updater)
{
    TW_TRY(tw_updater_compile_step(updater));
    if (updater->driver->conclusion)
        TW_TRY(compile_verdict(step, &step->pool, "tw_pool"));
    if (updater->features & NORM_FEATURES)
        TW_TRY(compile_summing(step, &step->total_norms, "norms/totals.cl", "tw_total_norms"));
    if (step->measures || updater->features & FEATURE_ADAPTIVE_CLIP)
        TW_TRY(tw_updater_compile(updater, PASS_MEASURE));
    return step->measures ? compile_verdict(step, &step->decide, "tw_decide") : TALWEG_OK;
}

talweg_status tw_step_sync(tw_step *step)
{
    /* Groups that came after the last allocation have no tensor on the device yet. */
    const size_t size = sizeof *step->settings;
    const tw_span sent = tw_overlap(step->stale, (tw_span){0, step->settings_table.bytes / size});
    TW_TRY(tw_upload_table(step->device, step->settings_table.handle, sent.begin * size,
                           step->settings + sent.begin, sent.count * size));
    step->stale = (tw_span){0};
    step->partial_count = 0;
    for (tw_updater *updater = step->updaters; updater; updater = updater->next) {
        TW_TRY(tw_updater_sync(updater));
        updater->first_partial = step->partial_count;
        step->partial_count += updater->bank.tile_count;
    }
    /* Only a sparse gradient adds tiles after an allocation, and it may well grow again. */
    const size_t bytes = step->partial_count * sizeof(cl_float4);
    return bytes > step->partials.bytes
               ? tw_buffer_enlarge(&step->partials, step->device, 2 * bytes)
               : TALWEG_OK;
}

void tw_scratch_release(talweg_device *device, tw_scratch *scratch)
{
    for (size_t i = 0; i < TW_WORK_BUFFERS; i++)
        tw_buffer_release(device, &scratch->buffers[i]);
}

void tw_step_release(tw_step *step)
{
    tw_kernel_release(&step->decide);
    tw_kernel_release(&step->aim);
    tw_kernel_release(&step->pool);
    tw_kernel_release(&step->find_largest);
    tw_kernel_release(&step->add_terms);
    tw_kernel_release(&step->total_norms);
    tw_updater_destroy(step->updaters);
    tw_scratch_release(step->device, &step->scratch);
    tw_buffer_release(step->device, &step->settings_table);
    tw_buffer_release(step->device, &step->ledger);
    tw_buffer_release(step->device, &step->partials);
    tw_release_regions(&step->regions);
    free(step->settings);
}
