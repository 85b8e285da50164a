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

static void sort_claims(tw_claim *claims, size_t count)
{
    size_t sorted = 1;
    while (sorted < count && compare_claims(&claims[sorted - 1], &claims[sorted]) <= 0)
        sorted++;
    if (sorted < count)
        qsort(claims, count, sizeof *claims, compare_claims);
}

static bool overlap(const tw_claim *earlier, const tw_claim *later)
{
    return earlier && earlier->extent.root == later->extent.root &&
           earlier->extent.end > later->extent.begin;
}

static talweg_status refuse(const tw_claim *a, const tw_claim *b)
{
    return TW_FAIL(TALWEG_INVALID,
                   "\"%s\" of tensor \"%s\" overlaps \"%s\" of tensor \"%s\"; give each memory of "
                   "its own, and add tied weights once",
                   tw_name_of_role(a->tensor, a->role), a->tensor->name,
                   tw_name_of_role(b->tensor, b->role), b->tensor->name);
}

talweg_status tw_check_claims(tw_claim *claims, size_t count)
{
    sort_claims(claims, count);
    for (size_t i = 1, last = 0; i < count; i++) {
        const tw_claim *a = &claims[last], *b = &claims[i];
        if (overlap(a, b) && b->needs_copy) {
            *b->needs_copy = true;
            continue;
        }
        if (overlap(a, b) && !a->needs_copy)
            return refuse(a, b);
        if (overlap(a, b))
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
    const size_t end = view.offset + tw_space_size(tensor, role);
    return (tw_extent){view.buffer, view.offset * size, end * size};
}

/* A step writes a gradient to clear it, or to combine it with those of other ranks. One that goes
 * by tensor has only one in use at a time. */
static bool is_written(const tw_claim *claim)
{
    const talweg_optimizer *opt = claim->tensor->owner;
    return claim->role == ROLE_PARAM || opt->hooks ||
           (!opt->open_step && tw_is_on(&tw_group_of(claim->tensor)->spec, OPTION_ZERO_GRAD));
}

/* Roles that are only read may lie on the same bytes, which sets `shared`. */
static talweg_status check_writers(bool *shared, tw_claim *claims, size_t count)
{
    sort_claims(claims, count);
    const tw_claim *furthest = NULL; /* of the claims so far, the one that ends last */
    for (const tw_claim *claim = claims; claim < claims + count; claim++) {
        const bool overlaps = overlap(furthest, claim);
        if (overlaps && (is_written(furthest) || is_written(claim)))
            return refuse(furthest, claim);
        *shared |= overlaps;
        if (!overlaps || claim->extent.end > furthest->extent.end)
            furthest = claim;
    }
    return TALWEG_OK;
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
    bool shared = false;
    const talweg_status status = check_writers(&shared, claims, count);
    free(claims);
    /* A change of options can turn a reader into a writer, so sharing is judged at every call. */
    opt->overlap_unchecked = shared || status != TALWEG_OK;
    return status;
}

talweg_status tw_check_lone_gradient(const talweg_tensor *tensor)
{
    const talweg_optimizer *opt = tensor->owner;
    const tw_claim grad = {extent_of(tensor, ROLE_GRAD), tensor, ROLE_GRAD};
    /* Unless it is cleared, only its own parameters are written meanwhile. */
    const bool is_cleared = tw_is_on(&tw_group_of(tensor)->spec, OPTION_ZERO_GRAD);
    const tw_span ids = is_cleared ? (tw_span){0, opt->allocated_count} : (tw_span){tensor->id, 1};
    for (size_t id = ids.begin; opt->overlap_unchecked && id < ids.begin + ids.count; id++) {
        const tw_claim param = {extent_of(opt->tensors[id], ROLE_PARAM), opt->tensors[id],
                                ROLE_PARAM};
        if (overlap(&grad, &param) && overlap(&param, &grad))
            return refuse(&grad, &param);
    }
    return TALWEG_OK;
}
