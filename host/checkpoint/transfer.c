#include "checkpoint/transfer.h"

#include "optim/optimizer.h"
#include "store/values.h"

/* Finding this out halfway through a load would be too late. */
static talweg_status check_host_access(const talweg_tensor *tensor, unsigned role)
{
    cl_mem buffer = tensor->bindings[role].view.buffer;
    cl_mem_flags flags = 0;
    if (buffer && tw_has_role(tensor, role))
        TW_TRY(TW_CL(clGetMemObjectInfo, buffer, CL_MEM_FLAGS, sizeof flags, &flags, NULL));
    if (!(flags & (CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_WRITE_ONLY)))
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID,
                   "tensor \"%s\": checkpoints need the host to read and write \"%s\"; create its "
                   "buffer with no CL_MEM_HOST_ flag",
                   tensor->name, tw_role_name(tw_group_of(tensor)->rule, role));
}

talweg_status tw_check_reachable(const talweg_optimizer *opt, const char *action)
{
    TW_TRY(tw_check_in_place(opt, action));
    for (size_t i = 0; i < opt->tensor_count; i++) {
        const talweg_tensor *tensor = opt->tensors[i];
        TW_TRY(tw_check_allocated(tensor));
        if (tw_missing_roles(tensor) & ROLE_BIT(ROLE_PARAM))
            return TW_FAIL(TALWEG_INVALID,
                           "cannot %s while tensor \"%s\" has no buffer for \"param\"; bind one",
                           action, tensor->name);
        TW_TRY(check_host_access(tensor, ROLE_PARAM));
        TW_TRY(check_host_access(tensor, ROLE_ROWS));
    }
    return TALWEG_OK;
}

size_t tw_whole_size(const talweg_tensor *tensor, unsigned role)
{
    return SPACE_OF(role) == SPACE_STATE ? tensor->count : tw_space_size(tensor, SPACE_OF(role));
}

talweg_status tw_gather_codes(const talweg_tensor *tensor, unsigned role, size_t first,
                              size_t count, void *codes, uint16_t *bases)
{
    return tw_read_codes(tensor, role, first, count, codes, bases);
}

talweg_status tw_scatter_codes(const talweg_tensor *tensor, unsigned role, size_t first,
                               size_t count, const void *codes, const uint16_t *bases)
{
    return tw_write_codes(tensor, role, first, count, codes, bases);
}

talweg_status tw_scatter_values(const talweg_tensor *tensor, unsigned role, size_t first,
                                size_t count, const float *values)
{
    return tw_write_values(tensor, role, first, count, values);
}
