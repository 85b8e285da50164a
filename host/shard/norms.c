/* The norms of whole tensors, for adaptive_clip and monitor, where each process has only parts. */
#include <stdlib.h>

#include "shard/shard.h"

typedef struct {
    tw_step *step;
    bool monitors; /* the norms are those of the updates, and not those of the gradients alone */
    tw_progress *progress;              /* of all banks, one after another */
    double (*sums)[TALWEG_TENSOR_SUMS]; /* of squares, by the tensor's id */
} joining;

static cl_mem progress_of(const joining *job, const tw_bank *bank)
{
    return bank->progress[job->monitors ? !bank->current : bank->current].handle;
}

static double square(double x)
{
    return x * x;
}

static talweg_status read_squares(const joining *job, const tw_bank *bank, tw_progress *progress)
{
    TW_TRY(tw_read_bytes(bank->device, progress_of(job, bank), 0, progress,
                         bank->tensor_count * sizeof *progress));
    for (size_t i = 0; i < bank->tensor_count; i++) {
        double *sums = job->sums[bank->tensors[i]->id];
        if (!job->monitors) {
            sums[0] = square(progress[i].norm_to_clip);
        } else if (progress[i].norms_state == NORMS_TOTALLED) {
            sums[0] = square(progress[i].norms.gradient);
            sums[1] = square(progress[i].norms.weights);
            sums[2] = square(progress[i].norms.update);
        }
    }
    return TALWEG_OK;
}

static talweg_status write_norms(const joining *job, const tw_bank *bank, tw_progress *progress)
{
    for (size_t i = 0; i < bank->tensor_count; i++) {
        const double *sums = job->sums[bank->tensors[i]->id];
        const tw_norms norms = {(float)sqrt(sums[0]), (float)sqrt(sums[1]), (float)sqrt(sums[2])};
        if (!job->monitors) {
            progress[i].norm_to_clip = norms.gradient;
        } else if (progress[i].norms_state == NORMS_TOTALLED) {
            progress[i].norms = norms;
            progress[i].norms_state = NORMS_JOINED;
        }
    }
    return tw_write_bytes(bank->device, progress_of(job, bank), 0, progress,
                          bank->tensor_count * sizeof *progress);
}

static talweg_status for_each_bank(const joining *job,
                                   talweg_status (*visit)(const joining *, const tw_bank *,
                                                          tw_progress *))
{
    tw_progress *progress = job->progress;
    for (const tw_updater *updater = job->step->updaters; updater; updater = updater->next) {
        TW_TRY(visit(job, &updater->bank, progress));
        progress += updater->bank.tensor_count;
    }
    return TALWEG_OK;
}

static talweg_status join(const joining *job, talweg_optimizer *opt)
{
    TW_TRY(for_each_bank(job, read_squares));
    if (opt->hooks)
        TW_TRY(tw_all_reduce(tw_comm_of(opt), job->sums, opt->tensor_count * TALWEG_TENSOR_SUMS,
                             TALWEG_SUM_OF_DOUBLES));
    else if (!opt->tensor_joiner.call(*job->sums, opt->tensor_count, opt->tensor_joiner.user))
        return TW_FAIL(TALWEG_CALLBACK_ERROR, "the joiner of the tensors' sums has failed");
    return for_each_bank(job, write_norms);
}

talweg_status tw_join_norms(tw_step *step, unsigned feature)
{
    talweg_optimizer *opt = tw_owner_of(step);
    const joining job = {step, feature == FEATURE_MONITOR,
                         malloc(opt->tensor_count * sizeof *job.progress),
                         calloc(opt->tensor_count, sizeof *job.sums)};
    const talweg_status status = job.progress && job.sums ? join(&job, opt) : TW_OUT_OF_MEMORY();
    free(job.progress);
    free(job.sums);
    return status;
}

talweg_status talweg_join_tensor_sums(talweg_optimizer *opt, talweg_tensor_joiner *joiner,
                                      void *user)
{
    TW_REQUIRE(opt);
    if (opt->hooks)
        return TW_FAIL(TALWEG_INVALID, "this optimizer has joined others, so its norms are already "
                                       "those of whole tensors; give it no joiner");
    opt->tensor_joiner.call = joiner;
    opt->tensor_joiner.user = user;
    opt->step.join_norms = joiner ? tw_join_norms : NULL;
    return TALWEG_OK;
}
