/* An optimizer's life. */
#include "optimizer/optimizer.h"

#include <jansson.h>
#include <stdlib.h>

static talweg_status set_up(talweg_optimizer *opt, const char *spec)
{
    if (!opt->group_ids || !opt->tensor_ids)
        return TW_OUT_OF_MEMORY();
    const talweg_rule *rule;
    const char *options;
    TW_TRY(tw_rule_find(&rule, opt->device, tw_spec_name(spec, &options)));
    tw_group group;
    TW_TRY(tw_group_init(&group, rule, NULL, options));
    TW_TRY(tw_append_group(opt, group, "default"));
    TW_TRY(tw_buffer_create(&opt->step.ledger, opt->device, sizeof(tw_ledger)));
    TW_TRY(tw_pinned_create(&opt->ledgers, opt->device, 2 * sizeof(tw_ledger)));
    opt->snapshot.ledger = opt->ledgers.data;
    opt->watch.ledger = opt->snapshot.ledger + 1;
    return tw_reset_loss_scale(opt);
}

talweg_status talweg_optimizer_create(talweg_optimizer **out, talweg_device *device,
                                      const char *spec)
{
    TW_REQUIRE(out);
    *out = NULL;
    TW_REQUIRE(device);
    TW_REQUIRE(spec);
    talweg_optimizer *opt = calloc(1, sizeof *opt);
    if (!opt)
        return TW_OUT_OF_MEMORY();
    opt->device = opt->step.device = tw_device_retain(device);
    opt->step.profile = device->profile;
    opt->samples = 1;
    opt->grad_scale = 1;
    opt->group_ids = json_object();
    opt->tensor_ids = json_object();
    const talweg_status status = set_up(opt, spec);
    if (status == TALWEG_OK)
        *out = opt;
    else
        talweg_optimizer_destroy(opt);
    return status;
}

talweg_status talweg_optimizer_destroy(talweg_optimizer *opt)
{
    if (!opt)
        return TALWEG_OK;
    /* The caller's buffers outlive us, and should hold the real parameters. */
    if (opt->swap != IN_PLACE)
        tw_return_slabs(&opt->step, tw_swap_out(opt, tw_take_slabs(&opt->step)));
    if (opt->hooks)
        opt->hooks->leave(opt);
    const talweg_status report = opt->step.attempts > 0 ? talweg_wait(opt) : TALWEG_OK;
    /* Queued work may still write the snapshot, or memory that the caller is about to free. */
    tw_finish(opt->device);
    tw_drop_event(&opt->snapshot.arrival);
    tw_pinned_release(opt->device, &opt->ledgers);
    tw_drop_event(&opt->tensor_snapshot.arrival);
    tw_pinned_release(opt->device, &opt->tensor_snapshot.rows);
    tw_move_destroy(opt->move);
    tw_step_release(&opt->step);
    for (size_t i = 0; i < opt->tensor_count; i++)
        tw_tensor_destroy(opt->tensors[i]);
    json_decref(opt->tensor_ids);
    json_decref(opt->group_ids);
    for (size_t i = 0; i < opt->group_count; i++)
        free(opt->groups[i].name);
    free(opt->tensors);
    free(opt->groups);
    free(opt->spec_text);
    free(opt->spare_loan);
    free(opt->snapshot.rates);
    talweg_device_close(opt->device);
    free(opt);
    return report;
}
