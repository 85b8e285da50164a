/* The global gradient norm: a pass over each bank, then one work-group that decides. */
#include "optim/sharded.h"

bool tw_measures_norm(const talweg_optimizer *opt)
{
    const tw_spec *globals = tw_globals(opt);
    return isfinite(tw_option(globals, OPTION_CLIP_NORM)) || tw_asks_for_skipping(globals);
}

static talweg_status compile_verdict(talweg_optimizer *opt, tw_kernel *kernel, const char *name)
{
    if (kernel->handle)
        return TALWEG_OK;
    char definitions[96];
    snprintf(definitions, sizeof definitions,
             "#define GPU %d\n#define WIDTH 4\n#define GROUP_SIZE %u", opt->profile.gpu,
             opt->profile.group_size);
    return tw_kernel_create(kernel, opt->device, (tw_source){"step/decide.cl", definitions}, name,
                            opt->profile.group_size);
}

talweg_status tw_compile_norm(talweg_optimizer *opt, tw_stage *stage)
{
    TW_TRY(tw_stage_compile(stage, PASS_MEASURE));
    return compile_verdict(opt, &opt->decide, "tw_decide");
}

static talweg_status measure(talweg_optimizer *opt, tw_kernel *verdict, const char *name,
                             tw_argument last)
{
    TW_TRY(compile_verdict(opt, verdict, name));
    TW_TRY(tw_run_pass(opt, PASS_MEASURE));
    if (opt->shard)
        TW_TRY(tw_pool_partials(opt));
    const cl_uint count = opt->shard ? tw_min(opt->partial_count, 1) : opt->partial_count;
    const tw_argument arguments[] = {TW_ARGUMENT(opt->partials.handle), TW_ARGUMENT(count),
                                     TW_ARGUMENT(opt->ledger.handle), last};
    TW_TRY(tw_kernel_launch(opt->device, verdict, 1, arguments, TW_COUNT(arguments)));
    /* Devices of two kinds could round their way to different verdicts. */
    return opt->shard ? tw_adopt_ledger(opt, offsetof(tw_ledger, held_tensor)) : TALWEG_OK;
}

talweg_status tw_decide_step(talweg_optimizer *opt)
{
    const tw_policy policy = tw_policy_of(tw_globals(opt));
    return measure(opt, &opt->decide, "tw_decide", TW_ARGUMENT(policy));
}

talweg_status tw_aim_ascent(talweg_optimizer *opt, float radius)
{
    return measure(opt, &opt->aim, "tw_aim", TW_ARGUMENT(radius));
}
