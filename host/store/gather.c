#include "store/gather.h"

#include "base/number.h"
#include "device/kernel.h"
#include "store/format.h"

enum {
    GROUP_SIZE = 64
};

#define PLACE_ARGUMENTS(place)                                                                     \
    TW_ARGUMENT((place).buffer), TW_ARGUMENT((place).first), TW_ARGUMENT((place).capacity)

static tw_place place_of(const talweg_tensor *tensor, unsigned role)
{
    const talweg_view view = tw_view(tensor, role);
    return (tw_place){view.buffer, view.offset, tensor->bank->capacity[SPACE_STATE]};
}

static size_t side_offset(unsigned format, tw_place place)
{
    return tw_code_bytes(format, place.capacity) + tw_side_bytes(format, place.first);
}

talweg_status tw_copy_from(const talweg_tensor *tensor, unsigned role, tw_place old)
{
    talweg_device *device = tensor->bank->device;
    const tw_place to = place_of(tensor, role);
    const unsigned format = tensor->layout.formats[role];
    const size_t count = tw_padded_size(tensor, SPACE_OF(role));
    TW_TRY(tw_copy_bytes(device, to.buffer, tw_code_bytes(format, to.first), old.buffer,
                         tw_code_bytes(format, old.first), tw_code_bytes(format, count)));
    return tw_copy_bytes(device, to.buffer, side_offset(format, to), old.buffer,
                         side_offset(format, old), tw_side_bytes(format, count));
}

static talweg_status create_kernel(tw_kernel *out, talweg_device *device)
{
    const tw_source source = {"store/gather.cl", "#define GPU 1\n#define WIDTH 16"};
    return tw_kernel_create(out, device, source, "tw_gather", GROUP_SIZE);
}

talweg_status tw_compile_gather(talweg_device *device)
{
    tw_kernel kernel;
    TW_TRY(create_kernel(&kernel, device));
    tw_kernel_release(&kernel);
    return TALWEG_OK;
}

/* The value's code, or in a format with blocks the fp32 bits of what that code reads as. */
static cl_uint bits_of(unsigned format, float value)
{
    cl_uint codes[TW_MAX_BLOCK] = {0}, side = 0;
    if (value == 0)
        return 0;
    tw_encode(format, codes, &side, &value, 1);
    if (tw_formats[format].block == 1)
        return codes[0];
    tw_decode(format, &value, codes, &side, 1);
    return tw_bits_of(value);
}

static tw_resizing resizing_of(const talweg_tensor *tensor, unsigned role)
{
    const tw_shaped_state *shaped = tensor->layout.shaped;
    const bool asks = role >= ROLE_SHAPED && tensor->layout.roles & SHAPED_ROLES;
    return asks && shaped->resizing ? shaped->resizing(tensor, role) : RESIZE_BY_ROW;
}

talweg_status tw_gather_rows(const talweg_tensor *tensor, unsigned role, tw_place old,
                             tw_selection selection)
{
    const tw_resizing resizing = resizing_of(tensor, role);
    if (resizing != RESIZE_BY_ROW)
        return resizing == RESIZE_KEEPS && selection.old_rows > 0 ? tw_copy_from(tensor, role, old)
                                                                  : TALWEG_OK;
    const tw_place to = place_of(tensor, role);
    const cl_uint count = tw_space_size(tensor, SPACE_OF(role)), old_rows = selection.old_rows;
    const cl_uint row_length = count / tw_max(tw_row_count(tensor), 1);
    const cl_uint format = tensor->layout.formats[role], size = tw_element_size(format);
    const cl_uint is_weights = role == ROLE_PARAM || role == ROLE_MASTER;
    const cl_uint fresh = bits_of(format, selection.fresh);
    const cl_uint has_values = selection.new_values != NULL;
    const tw_argument arguments[] = {
        PLACE_ARGUMENTS(to),         PLACE_ARGUMENTS(old),  TW_ARGUMENT(selection.new_values),
        TW_ARGUMENT(selection.rows), TW_ARGUMENT(old_rows), TW_ARGUMENT(is_weights),
        TW_ARGUMENT(has_values),     TW_ARGUMENT(fresh),    TW_ARGUMENT(row_length),
        TW_ARGUMENT(count),          TW_ARGUMENT(size),     TW_ARGUMENT(format),
    };
    tw_kernel kernel;
    TW_TRY(create_kernel(&kernel, tensor->bank->device));
    const talweg_status status = tw_kernel_launch(
        tensor->bank->device, &kernel, tw_divide_up(count, TW_MAX_BLOCK * kernel.group_size),
        arguments, TW_COUNT(arguments));
    tw_kernel_release(&kernel);
    return status;
}
