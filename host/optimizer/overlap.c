/* Roles that lie on the same bytes. */
#include <stdlib.h>

#include "optimizer/optimizer.h"

static int compare_claims(const void *left, const void *right)
{
    const tw_extent *a = &((const tw_claim *)left)->extent, *b = &((const tw_claim *)right)->extent;
    if (a->root != b->root)
        return (uintptr_t)a->root < (uintptr_t)b->root ? -1 : 1;
    return (a->begin > b->begin) - (a->begin < b->begin);
}

talweg_status tw_check_claims(tw_claim *claims, size_t count)
{
    qsort(claims, count, sizeof *claims, compare_claims);
    for (size_t i = 1, last = 0; i < count; i++) {
        const tw_claim *a = &claims[last], *b = &claims[i];
        const bool overlap = a->extent.root == b->extent.root && a->extent.end > b->extent.begin;
        if (overlap && b->needs_copy) {
            *b->needs_copy = true;
            continue;
        }
        if (overlap && !a->needs_copy)
            return TW_FAIL(TALWEG_INVALID,
                           "\"%s\" of tensor \"%s\" overlaps \"%s\" of tensor \"%s\"; give each "
                           "memory of its own, and add tied weights once",
                           tw_name_of_role(a->tensor, a->role), a->tensor->name,
                           tw_name_of_role(b->tensor, b->role), b->tensor->name);
        if (overlap)
            *a->needs_copy = true;
        last = i;
    }
    return TALWEG_OK;
}

/* Our own buffers count too, since a caller can bind one tensor to a view of another. */
static tw_extent extent_of(const talweg_tensor *tensor, unsigned role)
{
    if (tensor->layout.bound & ROLE_BIT(role))
        return tensor->bindings[role].extent;
    const talweg_view view = tw_view(tensor, role);
    const size_t size = tw_element_size(tensor->layout.formats[role]);
    return (tw_extent){view.buffer, view.offset * size, (view.offset + tensor->count) * size};
}

talweg_status tw_check_disjoint(talweg_optimizer *opt)
{
    if (!opt->overlap_unchecked)
        return TALWEG_OK;
    tw_claim *claims = malloc(2 * opt->tensor_count * sizeof *claims);
    if (!claims)
        return TW_OUT_OF_MEMORY();
    size_t count = 0;
    for (size_t i = 0; i < opt->tensor_count; i++)
        for (unsigned role = ROLE_PARAM; role <= ROLE_GRAD; role++) {
            const tw_extent extent = extent_of(opt->tensors[i], role);
            if (extent.begin < extent.end)
                claims[count++] = (tw_claim){extent, opt->tensors[i], role};
        }
    const talweg_status status = tw_check_claims(claims, count);
    free(claims);
    opt->overlap_unchecked = status != TALWEG_OK;
    return status;
}
