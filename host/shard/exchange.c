/* The order in which a sharded optimizer sends its buckets and updates its shares. */
#include "shard/shard.h"
#include "store/format.h"

static bool steps(const talweg_tensor *tensor)
{
    return !tensor->rests;
}

static bool has_average(const talweg_tensor *tensor)
{
    return tensor->layout.roles & (ROLE_BIT(ROLE_AVERAGE) | ROLE_BIT(ROLE_ITERATE)) &&
           tw_has_params(tensor);
}

static bool is_swapped(const talweg_tensor *tensor)
{
    return tw_share_of(tensor)->swapped && tw_has_params(tensor);
}

static bool is_swapped_and_rests(const talweg_tensor *tensor)
{
    return is_swapped(tensor) && tensor->rests;
}

static talweg_status plan(talweg_optimizer *opt, tw_travels *travels)
{
    tw_shard *shard = tw_shard_of(opt);
    TW_TRY(tw_plan_buckets(&shard->whole, opt->tensors, opt->tensor_count, SHARED_WHOLE, travels));
    return tw_plan_buckets(&shard->even, opt->tensors, opt->tensor_count, SHARED_EVENLY, travels);
}

static talweg_status send_all(tw_shard *shard, const tw_bucket_plan *buckets, tw_payload payload)
{
    for (tw_bucket at = tw_first_bucket(buckets); at.count; at = tw_next_bucket(buckets, at))
        TW_TRY(tw_pipeline_send(&shard->pipeline, at, payload));
    return TALWEG_OK;
}

static talweg_status exchange(talweg_optimizer *opt, tw_travels *travels, tw_payload payload)
{
    TW_TRY(plan(opt, travels));
    TW_TRY(send_all(tw_shard_of(opt), &tw_shard_of(opt)->whole, payload));
    TW_TRY(send_all(tw_shard_of(opt), &tw_shard_of(opt)->even, payload));
    return tw_pipeline_flush(&tw_shard_of(opt)->pipeline);
}

static talweg_status unite_masks(talweg_optimizer *opt)
{
    for (size_t i = 0; i < opt->tensor_count; i++)
        if (tw_has_role(opt->tensors[i], ROLE_ROWS) && steps(opt->tensors[i]))
            TW_TRY(tw_pipeline_unite_masks(&tw_shard_of(opt)->pipeline, opt->tensors[i]));
    return TALWEG_OK;
}

/* Whether the step measures norms, for which all gradients are averaged before the first update. */
static bool averages_first(const talweg_optimizer *opt)
{
    return opt->step.measures || tw_step_has(&opt->step, FEATURE_ADAPTIVE_CLIP);
}

/* A GPU updates one bucket while others travel. On CPUs that would only add waits. */
static bool updates_in_buckets(const talweg_optimizer *opt)
{
    return tw_shard_of(opt)->pipeline.overlaps;
}

talweg_status tw_combine_gradients(talweg_optimizer *opt)
{
    tw_shard *shard = tw_shard_of(opt);
    const bool is_step = shard->comm.call == CALL_STEP;
    /* Undoing an ascent restored only this rank's shares. Those of resting tensors are sent now,
     * since the update skips them. */
    if (shard->committed)
        TW_TRY(exchange(opt, is_swapped_and_rests, PARAMS));
    TW_TRY(unite_masks(opt));
    TW_TRY(plan(opt, steps));
    TW_TRY(send_all(shard, &shard->whole, GRADIENTS));
    if (is_step && !averages_first(opt) && updates_in_buckets(opt))
        return TALWEG_OK;
    TW_TRY(send_all(shard, &shard->even, GRADIENTS));
    TW_TRY(tw_pipeline_flush(&shard->pipeline));
    return is_step ? tw_commit(opt) : TALWEG_OK;
}

talweg_status tw_gather_swapped(talweg_optimizer *opt)
{
    for (size_t i = 0; i < opt->tensor_count && opt->swap != IN_PLACE; i++)
        tw_share_of(opt->tensors[i])->swapped =
            (opt->swap == SWAPPED ? has_average : steps)(opt->tensors[i]);
    return exchange(opt, is_swapped, PARAMS);
}

talweg_status tw_clear_own_gradients(talweg_optimizer *opt, bool all)
{
    for (size_t i = 0; i < opt->tensor_count; i++) {
        const talweg_tensor *tensor = opt->tensors[i];
        const talweg_view view = tw_view(tensor, ROLE_GRAD);
        const size_t size = tw_element_size(tensor->layout.formats[ROLE_GRAD]);
        if (view.buffer && (all || tw_is_on(&tw_group_of(tensor)->spec, OPTION_ZERO_GRAD)))
            TW_TRY(tw_clear_bytes(opt->device, view.buffer, view.offset * size,
                                  tw_space_size(tensor, ROLE_GRAD) * size));
    }
    return TALWEG_OK;
}

/* The tile of its bank that an element of a share begins, or the one after the tensor's last. */
static size_t tile_at(const talweg_tensor *tensor, size_t element)
{
    const tw_tensor_row *row = &tensor->bank->rows[tensor->index];
    return row->first_tile + tw_min(element / tw_tile_size(tensor->bank->profile), row->tile_count);
}

/* A bucket's pieces are in the order of the tensors, and so are a bank's tiles. */
static talweg_status update_bucket(talweg_optimizer *opt, tw_bucket bucket)
{
    TW_TRY(tw_commit(opt));
    for (tw_updater *updater = opt->step.updaters; updater; updater = updater->next) {
        const tw_piece *first = NULL, *last = NULL;
        for (const tw_piece *piece = bucket.pieces; piece < bucket.pieces + bucket.count; piece++)
            if (piece->tensor->bank == &updater->bank) {
                first = first ? first : piece;
                last = piece;
            }
        if (!first)
            continue;
        const size_t end = last->first + last->length;
        const bool ends_tensor = last->length == 0 || end == tw_share_of(last->tensor)->stride;
        tw_span tiles = {tile_at(first->tensor, first->first)};
        tiles.count = tile_at(last->tensor, ends_tensor ? SIZE_MAX : end) - tiles.begin;
        TW_TRY(tw_step_update(&opt->step, updater, tiles));
    }
    return TALWEG_OK;
}

static talweg_status update_banks(talweg_optimizer *opt, bool only_whole_tensors)
{
    for (tw_updater *updater = opt->step.updaters; updater; updater = updater->next)
        if (updater->driver->whole_tensors || !only_whole_tensors) {
            TW_TRY(tw_commit(opt));
            TW_TRY(tw_step_update(&opt->step, updater, tw_all_tiles(updater)));
        }
    return TALWEG_OK;
}

/* Gradients go one bucket ahead, so that sending them delivers those that the update needs. */
static talweg_status update_in_buckets(talweg_optimizer *opt, bool averaged)
{
    tw_pipeline *pipeline = &tw_shard_of(opt)->pipeline;
    const tw_bucket_plan *buckets = &tw_shard_of(opt)->even;
    tw_bucket bucket = tw_first_bucket(buckets);
    if (!averaged && bucket.count)
        TW_TRY(tw_pipeline_send(pipeline, bucket, GRADIENTS));
    while (bucket.count) {
        const tw_bucket next = tw_next_bucket(buckets, bucket);
        if (!averaged)
            TW_TRY(next.count ? tw_pipeline_send(pipeline, next, GRADIENTS)
                              : tw_pipeline_flush(pipeline));
        TW_TRY(update_bucket(opt, bucket));
        TW_TRY(tw_pipeline_send(pipeline, bucket, PARAMS));
        bucket = next;
    }
    return tw_pipeline_flush(pipeline);
}

talweg_status tw_exchange_and_update(talweg_optimizer *opt)
{
    tw_shard *shard = tw_shard_of(opt);
    tw_ledger before;
    TW_TRY(tw_read_bytes(opt->device, opt->step.ledger.handle, 0, &before, sizeof before));
    if (updates_in_buckets(opt)) {
        TW_TRY(update_in_buckets(opt, averages_first(opt)));
        TW_TRY(update_banks(opt, true));
    } else {
        TW_TRY(update_banks(opt, false));
        TW_TRY(send_all(shard, &shard->even, PARAMS));
    }
    TW_TRY(send_all(shard, &shard->whole, PARAMS));
    TW_TRY(tw_pipeline_flush(&shard->pipeline));

    TW_TRY(tw_clear_own_gradients(opt, false));
    return tw_all_reduce_held(opt, &before);
}
