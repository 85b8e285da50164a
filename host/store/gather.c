#include "store/gather.h"

#include "base/number.h"
#include "device/kernel.h"
#include "store/format.h"

enum {
    GROUP_SIZE = 64
};

typedef struct {
    cl_mem buffer;
    cl_ulong first, capacity;
} role_place;

#define ROLE_ARGUMENTS(place)                                                                      \
    TW_ARGUMENT((place).buffer), TW_ARGUMENT((place).first), TW_ARGUMENT((place).capacity)

static role_place place_of(const talweg_tensor *tensor, unsigned role)
{
    const talweg_view view = tw_view(tensor, role);
    return (role_place){view.buffer, view.offset, tensor->bank->capacity[SPACE_STATE]};
}

static talweg_status gather_role(const tw_kernel *kernel, const talweg_tensor *const tensors[3],
                                 unsigned role, cl_mem rows)
{
    const role_place to = place_of(tensors[0], role), old = place_of(tensors[1], role),
                     fresh = place_of(tensors[2], role);
    const cl_uint count = tw_space_size(tensors[0], SPACE_OF(role));
    const cl_uint row_length = count / tw_max(tw_row_count(tensors[0]), 1);
    const cl_uint format = tensors[0]->layout.formats[role], size = tw_element_size(format);
    const tw_argument arguments[] = {
        ROLE_ARGUMENTS(to),      ROLE_ARGUMENTS(old), ROLE_ARGUMENTS(fresh), TW_ARGUMENT(rows),
        TW_ARGUMENT(row_length), TW_ARGUMENT(count),  TW_ARGUMENT(size),     TW_ARGUMENT(format),
    };
    return tw_kernel_launch(tensors[0]->bank->device, kernel,
                            tw_divide_up(count, TW_MAX_BLOCK * kernel->group_size), arguments,
                            TW_COUNT(arguments));
}

/* A matrix's columns are the same whatever its rows. */
static talweg_status keep_columns(const talweg_tensor *to, const talweg_tensor *old)
{
    const talweg_view source = tw_view(old, ROLE_COL_VAR), target = tw_view(to, ROLE_COL_VAR);
    if (to->count == 0 || old->count == 0)
        return TALWEG_OK;
    return tw_copy_bytes(to->bank->device, target.buffer, target.offset * sizeof(float),
                         source.buffer, source.offset * sizeof(float),
                         tw_row_length(to) * sizeof(float));
}

talweg_status tw_gather_rows(const talweg_tensor *to, const talweg_tensor *old,
                             const talweg_tensor *fresh, cl_mem rows)
{
    const tw_source source = {"formats/gather.cl", "#define GPU 1\n#define WIDTH 16"};
    tw_kernel kernel;
    TW_TRY(tw_kernel_create(&kernel, to->bank->device, source, "tw_gather", GROUP_SIZE));
    const talweg_tensor *const tensors[] = {to, old, fresh};
    talweg_status status = TALWEG_OK;
    for (unsigned role = 0; role < ROLE_COUNT && status == TALWEG_OK; role++)
        if (to->layout.roles & ~to->layout.bound & ROLE_BIT(role))
            status = role == ROLE_COL_VAR && to->rank == 2
                         ? keep_columns(to, old)
                         : gather_role(&kernel, tensors, role, rows);
    tw_kernel_release(&kernel);
    return status;
}
