/* Roles that live in the caller's buffers: bound ones, and the rows of a sparse gradient. */
#include "optimizer/optimizer.h"
#include "step/sparse.h"
#include "store/format.h"

talweg_status talweg_bind(talweg_tensor *tensor, const char *role, cl_mem buffer, size_t offset)
{
    TW_REQUIRE(tensor);
    TW_REQUIRE(role);
    unsigned index;
    TW_TRY(tw_find_role(&index, tensor, role));
    if (index >= BINDABLE_ROLES)
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\": \"%s\" always lives in Talweg's own buffers; reach it with "
                       "talweg_get_view",
                       tensor->name, role);
    if (index == ROLE_GRAD && tensor->layout.sparse)
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\" is sparse; give its gradient with talweg_set_rows",
                       tensor->name);
    if (tensor->bank && !(tensor->layout.bound & ROLE_BIT(index)))
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\": \"%s\" is allocated already; bind it before "
                       "talweg_allocate, with a NULL buffer if you have none yet",
                       tensor->name, role);
    if (index == ROLE_PARAM)
        TW_TRY(tw_check_in_place(tensor->owner, "bind parameters"));
    tw_binding binding;
    const talweg_status status =
        tw_binding_create(&binding, tensor->owner->device, (talweg_view){buffer, offset},
                          tw_space_size(tensor, index),
                          tw_element_size(tensor->layout.formats[index]), index == ROLE_PARAM);
    if (status != TALWEG_OK)
        return tw_about(status, "tensor \"%s\", role \"%s\"", tensor->name, role);
    tw_tensor_rebind(tensor, index, binding);
    if (index == ROLE_PARAM && buffer)
        tensor->weights_source = WEIGHTS_GIVEN;
    tensor->owner->bindings_unchecked = tensor->owner->overlap_unchecked = true;
    tw_bank_refresh(tensor);
    return TALWEG_OK;
}

talweg_status tw_check_entries(const talweg_tensor *tensor, size_t count)
{
    if (count >= TW_MAX_BANK_ELEMENTS / tw_max(tw_row_length(tensor), 1))
        return TW_FAIL(TALWEG_INVALID, "tensor \"%s\": %zu rows are past the limit of 2^31 values",
                       tensor->name, count);
    return TALWEG_OK;
}

static talweg_status take_rows(talweg_tensor *tensor, talweg_view indices, talweg_view gradients,
                               size_t count)
{
    const talweg_device *device = tensor->owner->device;
    tw_binding rows, grad;
    TW_TRY(tw_about(tw_binding_create(&rows, device, indices, count, sizeof(cl_int), false),
                    "indices"));
    talweg_status status =
        tw_binding_create(&grad, device, gradients, count * tw_row_length(tensor),
                          tw_element_size(tensor->layout.formats[ROLE_GRAD]), false);
    status = tw_about(status, "gradients");
    if (status == TALWEG_OK)
        status = tw_make_room_for_entries(tensor, count);
    if (status != TALWEG_OK) {
        tw_binding_release(&rows);
        tw_binding_release(&grad);
        return status;
    }
    tw_tensor_rebind(tensor, ROLE_ROWS, rows);
    tw_tensor_rebind(tensor, ROLE_GRAD, grad);
    tensor->entries = count;
    return TALWEG_OK;
}

talweg_status talweg_set_rows(talweg_tensor *tensor, talweg_view indices, talweg_view gradients,
                              size_t count)
{
    TW_REQUIRE(tensor);
    if (count > 0) {
        TW_REQUIRE(indices.buffer);
        TW_REQUIRE(gradients.buffer);
    }
    if (!tensor->layout.sparse)
        return TW_FAIL(TALWEG_INVALID, "tensor \"%s\" is dense; put it in a group with sparse=true",
                       tensor->name);
    TW_TRY(tw_check_allocated(tensor));
    TW_TRY(tw_check_entries(tensor, count));
    TW_TRY(tw_about(take_rows(tensor, indices, gradients, count), "tensor \"%s\"", tensor->name));
    tensor->owner->bindings_unchecked = tensor->owner->overlap_unchecked = true;
    tw_bank_refresh(tensor);
    return TALWEG_OK;
}

talweg_status talweg_set_allocator(talweg_optimizer *opt, const talweg_allocator *allocator)
{
    TW_REQUIRE(opt);
    TW_REQUIRE(allocator);
    TW_REQUIRE(allocator->allocate);
    TW_REQUIRE(allocator->release);
    if (opt->step.updaters)
        return TW_FAIL(TALWEG_INVALID, "the state has its memory already; call "
                                       "talweg_set_allocator before talweg_allocate");
    opt->step.slabs.allocator = *allocator;
    return TALWEG_OK;
}
