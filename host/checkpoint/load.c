/* Resuming a run: everything is checked and rehearsed, and only then changed. */
#include <stdlib.h>

#include "checkpoint/changes.h"
#include "checkpoint/checks.h"
#include "checkpoint/copy.h"
#include "checkpoint/merge.h"
#include "checkpoint/weights.h"
#include "store/values.h"

typedef struct {
    talweg_optimizer *opt;
    tw_run run;
    uint64_t pooled_steps; /* the count of the tensor that the run's pooled scalars came from */
    tw_merger *mergers;    /* for each group here */
    tw_group *drafts;      /* the groups to come, and once adopted the ones that went */
    tw_names *changes;
    tw_copier copier;
} loader;

static talweg_status draft_group(loader *job, size_t index)
{
    tw_group *draft = &job->drafts[index];
    tw_merger *merger = &job->mergers[index];
    merger->live = &job->opt->groups[index];
    *draft = *merger->live;
    const json_t *record = tw_find_record(job->copier.file, "group", draft->name);
    if (!record && index == 0)
        return TW_DAMAGED("there is no record of this group");
    if (record)
        TW_TRY(tw_read_group_record(&merger->saved, record, draft->rule));
    return tw_merge_group(draft, merger, job->mergers);
}

static talweg_status read_saved_tensor(tw_saved_tensor *out, const talweg_checkpoint *file,
                                       const talweg_tensor *tensor)
{
    const talweg_rule *rule = tw_group_of(tensor)->rule;
    const json_t *record = tw_find_record(file, "tensor", tensor->name);
    TW_TRY(tw_read_tensor_group(&out->group, record));
    if (!tensor->is_buffer)
        TW_TRY(tw_check_rule(tw_find_record(file, "group", out->group), rule));
    return tw_read_tensor_record(out, record, rule);
}

/* The roles that the saved run had switched on, although its options no longer needed them. */
static uint32_t leftover_roles(const tw_group *before, const tw_saved_tensor *saved)
{
    uint32_t roles = saved->roles & ~before->roles & LASTING_ROLES;
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (tw_is_scalar(before->rule, role))
            roles &= ~ROLE_BIT(role);
    return roles;
}

/* The mean in the file is of the iterates from the file's start on, so a start that has passed
 * cannot move. */
static talweg_status keep_mean_start(tw_spec *spec, const tw_spec *saved, uint64_t steps)
{
    const double wanted = tw_option(spec, OPTION_MEAN_START);
    const double start = fmin(tw_option(saved, OPTION_MEAN_START), (double)steps + 1);
    return tw_is_on(spec, OPTION_MEAN) && wanted <= (double)steps && wanted != start
               ? tw_spec_set(spec, "mean_start", start)
               : TALWEG_OK;
}

/* Adds what a tensor's history asks of its group. */
static talweg_status amend_draft(loader *job, const talweg_tensor *tensor)
{
    tw_saved_tensor saved;
    TW_TRY(read_saved_tensor(&saved, job->copier.file, tensor));
    tw_group *draft = &job->drafts[tensor->group];
    const tw_group *before = &job->mergers[tensor->group].saved;
    const bool same_group = strcmp(saved.group, draft->name) == 0;
    if (same_group && before->rule && tw_check_matrices_kept(tensor, before) != TALWEG_OK)
        return TALWEG_BAD_FILE;
    if (same_group)
        draft->roles |= leftover_roles(before, &saved);
    const bool had_mean = same_group ? tw_is_on(&before->spec, OPTION_MEAN)
                                     : (saved.roles & ROLE_BIT(ROLE_AVERAGE)) != 0;
    talweg_status status = TALWEG_OK;
    if (!had_mean)
        status = tw_postpone_mean(&draft->spec, saved.steps);
    else if (same_group)
        status = keep_mean_start(&draft->spec, &before->spec, saved.steps);
    return status == TALWEG_OK ? TALWEG_OK : TALWEG_BAD_FILE;
}

static talweg_status draft_groups(loader *job)
{
    const talweg_optimizer *opt = job->opt;
    for (size_t i = 0; i < opt->group_count; i++)
        TW_TRY(tw_about(draft_group(job, i), "group \"%s\"", opt->groups[i].name));
    for (size_t i = 0; i < opt->tensor_count; i++)
        TW_TRY(tw_about_tensor(opt->tensors[i], amend_draft(job, opt->tensors[i])));
    return TALWEG_OK;
}

/* The parameters come first, since the device may hold other roles as offsets from them. */
static talweg_status restore_weights(tw_copier *copier, const talweg_tensor *tensor,
                                     tw_progress *progress)
{
    tw_saved_role weights, param;
    TW_TRY(tw_find_saved_weights(&weights, copier->file, tensor));
    progress->initialised &= ~(uint64_t)ROLE_BIT(ROLE_ITERATE);
    if (!tw_has_role(tensor, ROLE_ITERATE) || !tw_saved_looking_ahead(copier->file, tensor))
        return tw_copy_role(copier, tensor, ROLE_PARAM, &weights);
    TW_TRY(tw_find_saved_param(&param, copier->file, tensor));
    TW_TRY(tw_copy_role(copier, tensor, ROLE_PARAM, &param));
    progress->initialised |= ROLE_BIT(ROLE_ITERATE);
    return tw_copy_role(copier, tensor, ROLE_ITERATE, &weights);
}

/* A role that the saved run never had starts as it would if its option were switched on now. */
static talweg_status start_afresh(const tw_copier *copier, const talweg_tensor *tensor,
                                  unsigned role, tw_progress *progress)
{
    const tw_group *group = tw_group_of(tensor);
    const float value = copier->rehearsal ? 0 : tw_initial_value(group, role);
    progress->initialised &= ~(uint64_t)ROLE_BIT(role);
    if (tw_is_scalar(group->rule, role))
        progress->scalars[role - ROLE_SLOT] = value;
    else if (!copier->rehearsal && !(tensor->layout.bound & ROLE_BIT(role)))
        return tw_fill_values(tensor, role, value);
    return TALWEG_OK;
}

static talweg_status restore_role(tw_copier *copier, const talweg_tensor *tensor, unsigned role,
                                  const tw_saved_tensor *saved, tw_progress *progress)
{
    const talweg_rule *rule = tw_group_of(tensor)->rule;
    tw_saved_role source;
    TW_TRY(tw_find_saved_state(&source, copier->file, tensor, role));
    const uint32_t promised = tw_starts_as_weights(rule, role) ? saved->initialised : saved->roles;
    if (!source.codes && promised & saved->roles & ROLE_BIT(role) && role != ROLE_ROWS)
        return TW_DAMAGED("it lacks \"%s\"", tw_role_name(rule, role));
    if (!source.codes)
        return start_afresh(copier, tensor, role, progress);
    if (tw_is_scalar(rule, role))
        return tw_read_array(source.codes, 0, &progress->scalars[role - ROLE_SLOT], sizeof(float));
    return tw_copy_role(copier, tensor, role, &source);
}

/* A file has them with each tensor. Where those disagree, the oldest tensor has the run's. */
static void take_pooled_scalars(loader *job, const talweg_tensor *tensor,
                                const tw_progress *progress)
{
    if (!tw_pools_scalars(tensor) || progress->steps < job->pooled_steps)
        return;
    job->pooled_steps = progress->steps;
    memcpy(job->run.ledger.scalars, progress->scalars, sizeof progress->scalars);
}

static talweg_status restore_tensor(loader *job, talweg_tensor *tensor)
{
    tw_copier *copier = &job->copier;
    tw_saved_tensor saved;
    TW_TRY(read_saved_tensor(&saved, copier->file, tensor));
    const uint32_t roles = tw_listed_roles(tensor);
    const bool has_average = roles & ROLE_BIT(ROLE_AVERAGE);
    tw_progress progress = {.steps = saved.steps,
                            .average_start = saved.average_start,
                            .idle_steps = has_average ? saved.idle_steps : 0,
                            .average_lag = has_average ? saved.average_lag : 0,
                            .clip = saved.clip,
                            .initialised = saved.initialised & (roles | tensor->layout.roles)};
    TW_TRY(restore_weights(copier, tensor, &progress));
    const uint32_t weights = ROLE_BIT(ROLE_PARAM) | ROLE_BIT(ROLE_MASTER) | ROLE_BIT(ROLE_ITERATE);
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (roles & ~weights & ~tw_missing_roles(tensor) & ROLE_BIT(role))
            TW_TRY(restore_role(copier, tensor, role, &saved, &progress));
    take_pooled_scalars(job, tensor, &progress);
    const bool takes_frozen = tw_takes_frozen(tensor, &saved, &job->mergers[tensor->group]);
    if (copier->rehearsal)
        return takes_frozen ? tw_list_freezing(job->changes, tensor, saved.frozen) : TALWEG_OK;
    tensor->weights_source = WEIGHTS_LOADED;
    TW_TRY(tw_write_progress(tensor->bank, tensor->index, 1, &progress));
    return takes_frozen ? tw_take_frozen(tensor, &saved) : TALWEG_OK;
}

/* Whether the file has state for a tensor, or thaws it. Its record has been read once already. */
static bool needs_state(const talweg_tensor *tensor, const void *context)
{
    const loader *job = context;
    tw_saved_tensor saved;
    if (tensor->is_buffer || read_saved_tensor(&saved, job->copier.file, tensor) != TALWEG_OK)
        return false;
    return saved.roles >> BINDABLE_ROLES ||
           (!saved.frozen && tw_takes_frozen(tensor, &saved, &job->mergers[tensor->group]));
}

/* On copies of the tensors that have the roles to come. */
static talweg_status rehearse(loader *job)
{
    job->copier.rehearsal = true;
    for (size_t i = 0; i < job->opt->tensor_count; i++) {
        talweg_tensor stand_in = *job->opt->tensors[i];
        stand_in.layout.stateless = stand_in.layout.stateless && !needs_state(&stand_in, job);
        stand_in.layout = tw_layout_in(&job->drafts[stand_in.group], &stand_in);
        TW_TRY(tw_about_tensor(&stand_in, restore_tensor(job, &stand_in)));
    }
    return TALWEG_OK;
}

/* A role that the load takes away may keep its buffer, and must be found zeroed if it returns. */
static talweg_status clear_dropped_roles(const talweg_tensor *tensor, const tw_group *before)
{
    const tw_layout old = tw_layout_in(before, tensor);
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (old.roles & ~tensor->layout.roles & ROLE_BIT(role))
            TW_TRY(tw_clear_role(tensor, role));
    return TALWEG_OK;
}

static talweg_status restore_run(const loader *job)
{
    talweg_optimizer *opt = job->opt;
    TW_TRY(tw_resume_run(opt, &job->run.ledger, job->run.attempts));
    opt->step.measured = job->run.measured;
    return tw_continues_loss_scale(tw_globals(opt), &job->mergers[0].saved.spec)
               ? TALWEG_OK
               : tw_reset_loss_scale(opt);
}

static talweg_status restore(loader *job)
{
    job->copier.rehearsal = false;
    for (size_t i = 0; i < job->opt->tensor_count; i++) {
        talweg_tensor *tensor = job->opt->tensors[i];
        TW_TRY(clear_dropped_roles(tensor, &job->drafts[tensor->group]));
        TW_TRY(tw_about_tensor(tensor, restore_tensor(job, tensor)));
    }
    TW_TRY(tw_finish_copies(&job->copier));
    for (tw_updater *updater = job->opt->step.updaters; updater; updater = updater->next)
        tw_bank_trim(&updater->bank);
    return restore_run(job);
}

static talweg_status load(loader *job, talweg_checkpoint *file)
{
    if (!file->format)
        return TW_FAIL(TALWEG_BAD_FILE, "the file holds weights but no optimizer's state; load it "
                                        "with talweg_load_weights");
    TW_TRY(tw_compare_names(file, job->opt));
    if (file->missing.count > 0 || file->unused.count > 0)
        return tw_refuse_names(file, "add the same tensors, or use talweg_load_weights");
    TW_TRY(tw_check_shapes(file, job->opt));
    TW_TRY(tw_read_run_record(&job->run, json_object_get(file->contents.metadata, TW_RUN_KEY)));
    TW_TRY(draft_groups(job));
    TW_TRY(tw_list_option_changes(job->changes, job->opt, job->drafts));
    TW_TRY(tw_verify_data(file));
    TW_TRY(rehearse(job));
    TW_TRY(tw_check_same_file(job->opt, file));
    TW_TRY(tw_give_state(job->opt, needs_state, job));
    TW_TRY(TW_HOOK(job->opt, commit, job->opt));
    TW_TRY(tw_adopt_groups(job->opt, job->drafts));
    return tw_partly_loaded(restore(job));
}

static talweg_status load_from(talweg_optimizer *opt, talweg_checkpoint *file)
{
    if (!file)
        return TW_FAIL(TALWEG_INVALID, "talweg_load_from: file is NULL");
    TW_TRY(tw_check_in_place(opt, "load"));
    TW_TRY(tw_check_reachable(opt, "load"));
    loader *job = malloc(sizeof *job);
    tw_merger *mergers = calloc(opt->group_count, sizeof *mergers);
    tw_group *drafts = calloc(opt->group_count, sizeof *drafts);
    talweg_status status = job && mergers && drafts ? TALWEG_OK : TW_OUT_OF_MEMORY();
    if (status == TALWEG_OK) {
        job->opt = opt;
        job->pooled_steps = 0;
        job->mergers = mergers;
        job->drafts = drafts;
        job->changes = &file->changes;
        job->copier.file = file;
        job->copier.finite_only = false;
        job->copier.pending_count = 0;
        status = load(job, file);
    }
    free(drafts);
    free(mergers);
    free(job);
    return tw_about_shared_file(opt, file->path, status);
}

/* A failure to open the file is this call's too, which the other processes must hear of. */
static talweg_status load_together(talweg_optimizer *opt, talweg_checkpoint *file,
                                   talweg_status opened)
{
    opened = tw_begin(opt, CALL_LOAD, 0, opened);
    const talweg_status status = tw_end(opt, opened == TALWEG_OK ? load_from(opt, file) : opened);
    if (status != TALWEG_OK && file)
        tw_free_copies(&file->changes);
    return status;
}

talweg_status talweg_load_from(talweg_optimizer *opt, talweg_checkpoint *file)
{
    TW_REQUIRE(opt);
    return load_together(opt, file, TALWEG_OK);
}

talweg_status talweg_load(talweg_optimizer *opt, const char *path)
{
    TW_REQUIRE(opt);
    talweg_checkpoint *file;
    const talweg_status opened = talweg_checkpoint_open(&file, path);
    const talweg_status status = load_together(opt, file, opened);
    talweg_checkpoint_close(file);
    return status;
}
