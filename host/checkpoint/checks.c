#include "checkpoint/checks.h"

#include <xxhash.h>

/* Finding this out halfway through a load would be too late. */
static talweg_status check_host_access(const talweg_tensor *tensor, unsigned role)
{
    if (!tensor->bindings[role].extent.hidden_from_host || !tw_has_role(tensor, role))
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID,
                   "tensor \"%s\": checkpoints need the host to read and write \"%s\"; create its "
                   "buffer with no CL_MEM_HOST_ flag",
                   tensor->name, tw_role_name(tw_group_of(tensor)->rule, role));
}

talweg_status tw_check_reachable(const talweg_optimizer *opt, const char *action)
{
    for (size_t i = 0; i < opt->tensor_count; i++) {
        const talweg_tensor *tensor = opt->tensors[i];
        TW_TRY(tw_check_allocated(tensor));
        if (tw_missing_roles(tensor) & ROLE_BIT(ROLE_PARAM))
            return TW_FAIL(TALWEG_INVALID,
                           "cannot %s while tensor \"%s\" has no buffer for \"param\"; bind one, "
                           "or lend its memory",
                           action, tensor->name);
        TW_TRY(check_host_access(tensor, ROLE_PARAM));
        TW_TRY(check_host_access(tensor, ROLE_ROWS));
    }
    return TALWEG_OK;
}

talweg_status tw_check_has_weights(const talweg_optimizer *opt, const char *action)
{
    bool has_elements = false;
    for (size_t i = 0; i < opt->tensor_count; i++) {
        if (opt->step.attempts > 0 || opt->tensors[i]->weights_source != WEIGHTS_UNSET)
            return TALWEG_OK;
        has_elements |= opt->tensors[i]->count > 0;
    }
    if (!has_elements)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID,
                   "cannot %s before any tensor has weights; write, load or lend them first",
                   action);
}

talweg_status tw_check_same_file(talweg_optimizer *opt, const talweg_checkpoint *file)
{
    if (!opt->hooks)
        return TALWEG_OK;
    uint64_t checksum = 0;
    for (size_t i = 0; i < (file->parts ? file->part_count : 1); i++) {
        const tw_safetensors *contents = file->parts ? &file->parts[i]->contents : &file->contents;
        /* A checkpoint's header holds the checksum of its data. */
        const uint64_t end = contents->header_size + (file->format ? 0 : contents->data_size);
        uint64_t own;
        TW_TRY(tw_checksum_of(&own, contents, 0, end));
        checksum = XXH3_64bits_withSeed(&own, sizeof own, checksum);
    }
    uint64_t leaders = checksum;
    TW_TRY(opt->hooks->broadcast(opt, &leaders, sizeof leaders));
    return checksum == leaders
               ? TALWEG_OK
               : TW_FAIL(TALWEG_BAD_FILE, "the ranks have opened different files; keep it where "
                                          "all of them see the same one");
}

talweg_status tw_about_shared_file(const talweg_optimizer *opt, const char *path,
                                   talweg_status status)
{
    return opt->hooks && opt->hooks->all_failed(opt) ? status : tw_about_file(path, status);
}
