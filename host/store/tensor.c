#include "store/tensor.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "store/format.h"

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
    tensor->count = tensor->share_count = count;
    *out = tensor;
    return TALWEG_OK;
}

void tw_tensor_destroy(talweg_tensor *tensor)
{
    for (unsigned role = 0; role < BINDABLE_ROLES; role++)
        if (tensor->bindings[role].view.buffer)
            clReleaseMemObject(tensor->bindings[role].view.buffer);
    free(tensor);
}

size_t tw_space_size(const talweg_tensor *tensor, unsigned space)
{
    if (space == SPACE_STATE)
        return tensor->share_count;
    return space == ROLE_ROWS ? tw_row_count(tensor) : tensor->count;
}

uint32_t tw_missing_roles(const talweg_tensor *tensor)
{
    uint32_t missing = 0;
    for (unsigned role = 0; role < BINDABLE_ROLES; role++)
        if (!tensor->bindings[role].view.buffer && tw_space_size(tensor, role) > 0)
            missing |= ROLE_BIT(role);
    return missing & tensor->bound;
}

talweg_status tw_tensor_bind(talweg_tensor *tensor, const talweg_device *device, unsigned role,
                             talweg_view view)
{
    tw_binding binding = {0};
    if (view.buffer) {
        TW_TRY(tw_check_foreign(&binding.extent, device, view, tw_space_size(tensor, role),
                                tw_element_size(tensor->formats[role]), role == ROLE_PARAM));
        TW_TRY(TW_CL(clRetainMemObject, view.buffer));
        binding.view = view;
    }
    if (tensor->bindings[role].view.buffer)
        clReleaseMemObject(tensor->bindings[role].view.buffer);
    tensor->bindings[role] = binding;
    tensor->bound |= ROLE_BIT(role);
    return TALWEG_OK;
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
    return tensor && tensor->frozen;
}
