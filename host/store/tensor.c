#include "store/tensor.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

talweg_status tw_check_name(const char *kind, const char *name)
{
    const size_t length = strnlen(name, TALWEG_MAX_NAME + 1);
    if (length == 0 || length > TALWEG_MAX_NAME)
        return TW_FAIL(TALWEG_INVALID, "a %s's name must have 1 to %d bytes: \"%.40s\"", kind,
                       TALWEG_MAX_NAME, name);
    /* A name that JSON cannot hold would surface only at the first checkpoint. */
    errno = 0;
    json_t *as_json = json_string(name);
    json_decref(as_json);
    if (!as_json && errno == ENOMEM)
        return TW_OUT_OF_MEMORY();
    if (!as_json)
        return TW_FAIL(TALWEG_INVALID, "a %s's name must be UTF-8: \"%.40s\"", kind, name);
    return TALWEG_OK;
}

static talweg_status count_elements(size_t *out, const char *name, size_t rank, const size_t *shape)
{
    if (rank > TALWEG_MAX_RANK)
        return TW_FAIL(TALWEG_INVALID, "tensor \"%s\" has rank %zu; the limit is %d", name, rank,
                       TALWEG_MAX_RANK);
    double count = 1, largest = 0;
    for (size_t i = 0; i < rank; i++) {
        count *= (double)shape[i];
        largest = (double)shape[i] > largest ? (double)shape[i] : largest;
    }
    if (count > (double)TW_MAX_BANK_ELEMENTS || largest > (double)TW_MAX_BANK_ELEMENTS)
        return TW_FAIL(TALWEG_NO_MEMORY,
                       "tensor \"%s\" is too large: it has %.6g elements, and the limit for one "
                       "tensor is 2^31; split it into several",
                       name, count > largest ? count : largest);
    *out = (size_t)count;
    return TALWEG_OK;
}

talweg_status tw_tensor_create(talweg_tensor **out, const char *name, size_t rank,
                               const size_t *shape)
{
    size_t count;
    TW_TRY(tw_check_name("tensor", name));
    TW_TRY(count_elements(&count, name, rank, shape));
    const size_t name_size = strlen(name) + 1;
    talweg_tensor *tensor = calloc(1, sizeof *tensor + name_size);
    if (!tensor)
        return TW_OUT_OF_MEMORY();
    tensor->name = memcpy(tensor + 1, name, name_size);
    tensor->rank = rank;
    for (size_t i = 0; i < rank; i++)
        tensor->shape[i] = shape[i];
    tensor->count = tensor->layout.span.count = count;
    *out = tensor;
    return TALWEG_OK;
}

void tw_tensor_destroy(talweg_tensor *tensor)
{
    for (unsigned role = 0; role < BINDABLE_ROLES; role++)
        tw_binding_release(&tensor->bindings[role]);
    free(tensor);
}

tw_shape_text tw_format_shape(size_t rank, const size_t *shape)
{
    tw_shape_text out = {"a scalar"};
    for (size_t i = 0, length = 0; i < rank; i++)
        length +=
            snprintf(out.text + length, sizeof out.text - length, "%s%zu", i ? "x" : "", shape[i]);
    return out;
}

static size_t product_of_sizes(const talweg_tensor *tensor, size_t first, size_t end)
{
    size_t product = 1;
    for (size_t i = first; i < end; i++)
        product *= tensor->shape[i];
    return product;
}

size_t tw_row_length(const talweg_tensor *tensor)
{
    return product_of_sizes(tensor, 1, tensor->rank);
}

static size_t shorter_side(const talweg_tensor *tensor, size_t cut)
{
    return tw_min(product_of_sizes(tensor, 0, cut), product_of_sizes(tensor, cut, tensor->rank));
}

/* The index of the first of the sizes that make up a sheet's columns. */
static size_t first_column_size(const talweg_tensor *tensor)
{
    const tw_division *division = &tensor->layout.division;
    if (tensor->rank < 2)
        return 0;
    size_t first = division->flattens ? 1 : tensor->rank - 1;
    for (size_t i = first; division->block_size && i < tensor->rank; i++)
        if (shorter_side(tensor, i) > shorter_side(tensor, first))
            first = i;
    return first;
}

size_t tw_sheet_rows(const talweg_tensor *tensor)
{
    const size_t end = first_column_size(tensor);
    return product_of_sizes(tensor, tensor->layout.division.flattens || end == 0 ? 0 : end - 1,
                            end);
}

size_t tw_sheet_columns(const talweg_tensor *tensor)
{
    return product_of_sizes(tensor, first_column_size(tensor), tensor->rank);
}

static size_t space_size(const talweg_tensor *tensor, unsigned space, size_t span)
{
    if (tensor->is_buffer && space != ROLE_PARAM)
        return 0;
    const size_t rows = tensor->layout.sparse ? tensor->entries : tw_row_count(tensor);
    switch (space) {
    case ROLE_PARAM:
        return tensor->count;
    case ROLE_GRAD:
        return rows * tw_row_length(tensor);
    case ROLE_ROWS:
        return rows;
    case SPACE_STATE:
        return span;
    default:
        return span > 0 && tw_has_role(tensor, ROLE_SHAPED + space - SPACE_SHAPED)
                   ? tensor->layout.shaped->roles[space - SPACE_SHAPED].size(tensor)
                   : 0;
    }
}

size_t tw_space_size(const talweg_tensor *tensor, unsigned space)
{
    return space_size(tensor, space, tensor->layout.span.count);
}

size_t tw_whole_size(const talweg_tensor *tensor, unsigned role)
{
    return space_size(tensor, SPACE_OF(role), tensor->count);
}

uint32_t tw_missing_roles(const talweg_tensor *tensor)
{
    uint32_t missing = 0;
    for (unsigned role = 0; role < BINDABLE_ROLES; role++)
        if (!tensor->bindings[role].view.buffer && tw_space_size(tensor, role) > 0)
            missing |= ROLE_BIT(role);
    return (missing & tensor->layout.bound) | tensor->loan.away;
}

talweg_status tw_binding_create(tw_binding *out, const talweg_device *device, talweg_view view,
                                size_t count, size_t element_size, bool written)
{
    *out = (tw_binding){0};
    if (!view.buffer)
        return TALWEG_OK;
    TW_TRY(tw_check_foreign(&out->extent, device, view, count, element_size, written));
    TW_TRY(tw_retain_memory(view.buffer));
    out->view = view;
    return TALWEG_OK;
}

void tw_binding_release(tw_binding *binding)
{
    if (!binding->is_lent)
        tw_release_memory(binding->view.buffer);
}

void tw_tensor_rebind(talweg_tensor *tensor, unsigned role, tw_binding binding)
{
    const tw_binding *old = &tensor->bindings[role];
    if (binding.view.buffer && !binding.is_lent)
        binding.serial = binding.view.buffer == old->view.buffer ? old->serial : tw_next_serial();
    tw_binding_release(&tensor->bindings[role]);
    tensor->bindings[role] = binding;
    tensor->layout.bound |= ROLE_BIT(role);
}

const char *talweg_tensor_name(const talweg_tensor *tensor)
{
    return tensor ? tensor->name : "";
}

size_t talweg_tensor_rank(const talweg_tensor *tensor)
{
    return tensor ? tensor->rank : 0;
}

const size_t *talweg_tensor_shape(const talweg_tensor *tensor)
{
    return tensor ? tensor->shape : NULL;
}

bool talweg_is_frozen(const talweg_tensor *tensor)
{
    return tensor && tensor->rests & REST_FROZEN;
}
