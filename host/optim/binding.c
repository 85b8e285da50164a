/* Roles that live in the caller's buffers. */
#include <stdlib.h>

#include "optim/optimizer.h"
#include "store/format.h"

typedef struct {
    tw_extent extent;
    const talweg_tensor *tensor;
    unsigned role;
} claim;

static const char *role_name(const talweg_tensor *tensor, unsigned role)
{
    return tw_role_name(tw_group_of(tensor)->rule, role);
}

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
    if (index == ROLE_GRAD && tw_is_sparse(tensor->formats))
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\" is sparse; give its gradient with talweg_set_rows",
                       tensor->name);
    if (tensor->bank && !(tensor->bound & ROLE_BIT(index)))
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\": \"%s\" is allocated already; bind it before "
                       "talweg_allocate, with a NULL buffer if you have none yet",
                       tensor->name, role);
    if (index == ROLE_PARAM)
        TW_TRY(tw_check_in_place(tensor->owner, "bind parameters"));
    tw_binding binding;
    const talweg_status status = tw_binding_create(
        &binding, tensor->owner->device, (talweg_view){buffer, offset},
        tw_space_size(tensor, index), tw_element_size(tensor->formats[index]), index == ROLE_PARAM);
    if (status != TALWEG_OK)
        return TW_FAIL(status, "tensor \"%s\", role \"%s\": %s", tensor->name, role,
                       talweg_last_error());
    tw_tensor_rebind(tensor, index, binding);
    if (index == ROLE_PARAM && buffer)
        tensor->weights_source = WEIGHTS_GIVEN;
    tensor->owner->bindings_unchecked = tensor->owner->overlap_unchecked = true;
    tw_bank_refresh(tensor);
    return TALWEG_OK;
}

talweg_status tw_check_present(const talweg_tensor *tensor, uint32_t roles)
{
    if (tensor->streamed && roles & tw_missing_roles(tensor) & ROLE_BIT(ROLE_PARAM))
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\" has its parameters in host memory; lend them first",
                       tensor->name);
    for (unsigned role = 0; role < BINDABLE_ROLES; role++)
        if (roles & tw_missing_roles(tensor) & ROLE_BIT(role))
            return TW_FAIL(TALWEG_INVALID,
                           "tensor \"%s\" has no buffer for \"%s\"; bind one, or call "
                           "talweg_sit_out",
                           tensor->name, role_name(tensor, role));
    return TALWEG_OK;
}

talweg_status tw_check_grad_writable(const talweg_tensor *tensor)
{
    if (!tensor->bindings[ROLE_GRAD].extent.read_only)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID,
                   "tensor \"%s\": a gradient in a read-only buffer cannot be zeroed; create it "
                   "with CL_MEM_READ_WRITE",
                   tensor->name);
}

static int compare_claims(const void *left, const void *right)
{
    const tw_extent *a = &((const claim *)left)->extent, *b = &((const claim *)right)->extent;
    if (a->root != b->root)
        return (uintptr_t)a->root < (uintptr_t)b->root ? -1 : 1;
    return (a->begin > b->begin) - (a->begin < b->begin);
}

/* Our own buffers count too, since a caller can bind one tensor to a view of another. */
static tw_extent extent_of(const talweg_tensor *tensor, unsigned role)
{
    if (tensor->bound & ROLE_BIT(role))
        return tensor->bindings[role].extent;
    const talweg_view view = tw_view(tensor, role);
    const size_t size = tw_element_size(tensor->formats[role]);
    return (tw_extent){view.buffer, view.offset * size, (view.offset + tensor->count) * size};
}

static talweg_status find_overlap(const talweg_optimizer *opt, claim *claims)
{
    size_t count = 0;
    for (size_t i = 0; i < opt->tensor_count; i++)
        for (unsigned role = ROLE_PARAM; role <= ROLE_GRAD; role++) {
            const tw_extent extent = extent_of(opt->tensors[i], role);
            if (extent.begin < extent.end)
                claims[count++] = (claim){extent, opt->tensors[i], role};
        }
    qsort(claims, count, sizeof *claims, compare_claims);
    for (size_t i = 1; i < count; i++) {
        const claim *a = &claims[i - 1], *b = &claims[i];
        if (a->extent.root == b->extent.root && a->extent.end > b->extent.begin)
            return TW_FAIL(TALWEG_INVALID,
                           "\"%s\" of tensor \"%s\" overlaps \"%s\" of tensor \"%s\"; bind each "
                           "to bytes of its own, and add tied weights once",
                           role_name(a->tensor, a->role), a->tensor->name,
                           role_name(b->tensor, b->role), b->tensor->name);
    }
    return TALWEG_OK;
}

talweg_status tw_check_disjoint(talweg_optimizer *opt)
{
    if (!opt->overlap_unchecked)
        return TALWEG_OK;
    claim *claims = malloc(2 * opt->tensor_count * sizeof *claims);
    const talweg_status status = claims ? find_overlap(opt, claims) : TW_OUT_OF_MEMORY();
    free(claims);
    opt->overlap_unchecked = status != TALWEG_OK;
    return status;
}

talweg_status tw_check_bindings(talweg_optimizer *opt)
{
    if (!opt->bindings_unchecked)
        return TALWEG_OK;
    for (size_t i = 0; i < opt->tensor_count; i++) {
        const talweg_tensor *tensor = opt->tensors[i];
        if (!tw_rests(tensor))
            TW_TRY(tw_check_present(tensor, tw_missing_roles(tensor)));
        if (tw_is_on(&tw_group_of(tensor)->spec, OPTION_ZERO_GRAD))
            TW_TRY(tw_check_grad_writable(tensor));
    }
    opt->bindings_unchecked = false;
    return TALWEG_OK;
}
