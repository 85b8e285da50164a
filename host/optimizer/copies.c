/* The roles that hold another version of the weights: the iterate, averages, and some slots. */
#include "optimizer/optimizer.h"

unsigned tw_source_role(const talweg_tensor *tensor, unsigned role, const tw_progress *progress)
{
    if (!(tensor->layout.copies & ROLE_BIT(role)) || progress->initialised & ROLE_BIT(role))
        return role;
    return progress->initialised & ROLE_BIT(ROLE_ITERATE) ? ROLE_ITERATE : tw_precise_param(tensor);
}

talweg_status tw_restart_copies(const talweg_tensor *tensor, uint32_t roles)
{
    if (!(roles & tensor->layout.roles))
        return TALWEG_OK;
    tw_progress progress;
    TW_TRY(tw_read_progress(tensor->bank, tensor->index, 1, &progress));
    progress.initialised &= ~(uint64_t)roles;
    progress.lead_rate = 0;
    if (roles & ROLE_BIT(ROLE_AVERAGE))
        progress.average_start = progress.steps;
    return tw_write_progress(tensor->bank, tensor->index, 1, &progress);
}

talweg_status tw_refresh_copies(talweg_optimizer *opt, const talweg_tensor *tensor)
{
    /* While the parameters are stashed, the copies are as they were just before. */
    for (tw_updater *updater = opt->step.updaters; updater && opt->swap == IN_PLACE;
         updater = updater->next) {
        if (!updater->driver->refresh || (tensor && tensor->bank != &updater->bank))
            continue;
        tw_span tiles = tw_all_tiles(updater);
        if (tensor) {
            TW_TRY(tw_check_present(tensor, ROLE_BIT(ROLE_PARAM)));
            tiles = (tw_span){tensor->bank->rows[tensor->index].first_tile,
                              tensor->bank->rows[tensor->index].tile_count};
        }
        TW_TRY(tw_step_sync(&opt->step));
        TW_TRY(tw_step_run_on(&opt->step, PASS_REFRESH, updater, tiles));
    }
    return TALWEG_OK;
}
