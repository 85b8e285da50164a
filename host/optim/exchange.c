/* The order in which a sharded optimizer sends its buckets and updates its shares. */
#include "optim/sharded.h"
#include "store/format.h"

static bool steps(const talweg_tensor *tensor)
{
    return !tw_rests(tensor);
}

static bool has_average(const talweg_tensor *tensor)
{
    return tensor->roles & (ROLE_BIT(ROLE_AVERAGE) | ROLE_BIT(ROLE_ITERATE)) &&
           tw_has_params(tensor);
}

static bool is_displaced(const talweg_tensor *tensor)
{
    return tensor->displaced && tw_has_params(tensor);
}

static bool is_displaced_and_rests(const talweg_tensor *tensor)
{
    return is_displaced(tensor) && tw_rests(tensor);
}

static talweg_status plan(talweg_optimizer *opt, tw_travels *travels)
{
    tw_shard *shard = opt->shard;
    TW_TRY(tw_plan_buckets(&shard->whole, opt->tensors, opt->tensor_count, SHARED_WHOLE, travels));
    return tw_plan_buckets(&shard->even, opt->tensors, opt->tensor_count, SHARED_EVENLY, travels);
}

static talweg_status send_all(tw_shard *shard, const tw_plan *buckets, tw_cargo cargo)
{
    for (tw_bucket at = tw_first_bucket(buckets); at.count; at = tw_next_bucket(buckets, at))
        TW_TRY(tw_relay_send(&shard->relay, at, cargo));
    return TALWEG_OK;
}

static talweg_status exchange(talweg_optimizer *opt, tw_travels *travels, tw_cargo cargo)
{
    TW_TRY(plan(opt, travels));
    TW_TRY(send_all(opt->shard, &opt->shard->whole, cargo));
    TW_TRY(send_all(opt->shard, &opt->shard->even, cargo));
    return tw_relay_flush(&opt->shard->relay);
}

static talweg_status unite_masks(talweg_optimizer *opt)
{
    for (size_t i = 0; i < opt->tensor_count; i++)
        if (tw_has_role(opt->tensors[i], ROLE_ROWS) && steps(opt->tensors[i]))
            TW_TRY(tw_relay_unite_masks(&opt->shard->relay, opt->tensors[i]));
    return TALWEG_OK;
}

talweg_status tw_average_gradients(talweg_optimizer *opt)
{
    if (!opt->shard)
        return TALWEG_OK;
    TW_TRY(unite_masks(opt));
    return exchange(opt, steps, GRADIENTS);
}

talweg_status tw_gather_displaced(talweg_optimizer *opt)
{
    if (!opt->shard)
        return TALWEG_OK;
    for (size_t i = 0; i < opt->tensor_count && opt->displacement != IN_PLACE; i++)
        opt->tensors[i]->displaced =
            (opt->displacement == SWAPPED ? has_average : steps)(opt->tensors[i]);
    return exchange(opt, is_displaced, PARAMS);
}

talweg_status tw_clear_own_gradients(talweg_optimizer *opt, bool all)
{
    for (size_t i = 0; opt->shard && i < opt->tensor_count; i++) {
        const talweg_tensor *tensor = opt->tensors[i];
        const talweg_view view = tw_view(tensor, ROLE_GRAD);
        const size_t size = tw_element_size(tensor->formats[ROLE_GRAD]);
        if (view.buffer && (all || tw_is_on(&tw_group_of(tensor)->spec, OPTION_ZERO_GRAD)))
            TW_TRY(
                tw_clear_bytes(opt->device, view.buffer, view.offset * size, tensor->count * size));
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
    TW_TRY(tw_commit_round(opt));
    const tw_shared_arguments shared = tw_shared_arguments_of(opt);
    for (tw_stage *stage = opt->stages; stage; stage = stage->next) {
        const tw_piece *first = NULL, *last = NULL;
        for (const tw_piece *piece = bucket.pieces; piece < bucket.pieces + bucket.count; piece++)
            if (piece->tensor->bank == &stage->bank) {
                first = first ? first : piece;
                last = piece;
            }
        if (!first)
            continue;
        const size_t end = last->first + last->length;
        const bool ends_tensor = last->length == 0 || end == last->tensor->share_stride;
        tw_span tiles = {tile_at(first->tensor, first->first)};
        tiles.count = tile_at(last->tensor, ends_tensor ? SIZE_MAX : end) - tiles.begin;
        TW_TRY(tw_stage_launch_tiles(stage, PASS_UPDATE, &shared, tiles));
    }
    return TALWEG_OK;
}

static talweg_status update_whole_tensors(talweg_optimizer *opt)
{
    const tw_shared_arguments shared = tw_shared_arguments_of(opt);
    for (tw_stage *stage = opt->stages; stage; stage = stage->next)
        if (tw_needs_whole_tensors(stage->rule)) {
            TW_TRY(tw_commit_round(opt));
            TW_TRY(tw_stage_update(stage, &shared));
        }
    return TALWEG_OK;
}

/* Gradients go one bucket ahead, so that sending them delivers those that the update needs. */
static talweg_status update_in_buckets(talweg_optimizer *opt, bool averaged)
{
    tw_relay *relay = &opt->shard->relay;
    const tw_plan *buckets = &opt->shard->even;
    tw_bucket bucket = tw_first_bucket(buckets);
    if (!averaged && bucket.count)
        TW_TRY(tw_relay_send(relay, bucket, GRADIENTS));
    while (bucket.count) {
        const tw_bucket next = tw_next_bucket(buckets, bucket);
        if (!averaged)
            TW_TRY(next.count ? tw_relay_send(relay, next, GRADIENTS) : tw_relay_flush(relay));
        TW_TRY(update_bucket(opt, bucket));
        TW_TRY(tw_relay_send(relay, bucket, PARAMS));
        bucket = next;
    }
    for (tw_stage *stage = opt->stages; stage; stage = stage->next)
        if (!tw_needs_whole_tensors(stage->rule))
            stage->bank.current = !stage->bank.current;
    return tw_relay_flush(relay);
}

static talweg_status end_ascent(talweg_optimizer *opt)
{
    TW_TRY(tw_commit_round(opt));
    TW_TRY(tw_put_back(opt));
    /* The update sends the others anyway. */
    return exchange(opt, is_displaced_and_rests, PARAMS);
}

talweg_status tw_exchange_and_update(talweg_optimizer *opt)
{
    tw_shard *shard = opt->shard;
    tw_ledger before;
    TW_TRY(tw_read_bytes(opt->device, opt->ledger.handle, 0, &before, sizeof before));
    if (opt->displacement != IN_PLACE)
        TW_TRY(end_ascent(opt));

    const bool measures = tw_measures_norm(opt);
    TW_TRY(unite_masks(opt));
    TW_TRY(plan(opt, steps));
    TW_TRY(send_all(shard, &shard->whole, GRADIENTS));
    if (measures) {
        TW_TRY(send_all(shard, &shard->even, GRADIENTS));
        TW_TRY(tw_relay_flush(&shard->relay));
        TW_TRY(tw_commit_round(opt));
        TW_TRY(tw_decide_step(opt));
    }
    TW_TRY(update_in_buckets(opt, measures));
    TW_TRY(update_whole_tensors(opt));
    TW_TRY(send_all(shard, &shard->whole, PARAMS));
    TW_TRY(tw_relay_flush(&shard->relay));

    TW_TRY(tw_clear_own_gradients(opt, false));
    return tw_pool_held(opt, &before);
}
