// The passes of least squares. The Jacobian J has m rows of n, and is padded by one vector.
#pragma once

#include "solve/dense.cl"

// A loss of z, the square of a residual over the loss's scale: its value, its derivative, and the
// second derivative of half the value by the residual itself.
typedef struct {
    vec value, slope, bend;
} loss_terms;

loss_terms loss_of(int loss, vec z)
{
    if (loss == TW_SOFT_L1) {
        const vec root = sqrt(1 + z);
        return (loss_terms){2 * z / (root + 1), 1 / root, 1 / (root * (1 + z))};
    }
    if (loss == TW_HUBER) {
        const vec root = sqrt(z);
        return (loss_terms){z <= 1 ? z : 2 * root - 1, z <= 1 ? 1 : 1 / root,
                            z <= 1 ? (vec)1 : (vec)0};
    }
    if (loss == TW_CAUCHY)
        return (loss_terms){log1p(z), 1 / (1 + z), (1 - z) / (1 + z) / (1 + z)};
    if (loss == TW_ARCTAN) {
        const vec slope = 1 / (1 + z * z);
        return (loss_terms){atan(z), slope, slope * (4 * slope - 3)};
    }
    return (loss_terms){z, 1, 1};
}

// Reports the sum of the losses, and the largest residual.
PASS void sum_losses(global real4 *partials, ulong count, global const vec *residuals, int loss,
                     real per_scale)
{
    local real4 shared[GROUP_SIZE];
    vec total = 0, largest = 0;
    FOR_EACH_VECTOR (i, count) {
        const vec scaled = residuals[i] * per_scale;
        largest = peak(largest, residuals[i]);
        total += loss_of(loss, scaled * scaled).value;
    }
    report(partials + get_group_id(0), (real4)(sum_of(total), 0, 0, max_of(largest)), 2, shared,
           GROUP_SIZE);
}

// Writes what J' multiplies for the gradient, and the weights W of the Gauss-Newton matrix J'WJ. It
// reports nothing.
PASS void weigh_residuals(global real4 *partials, ulong count, global const vec *residuals,
                          global vec *pulls, global vec *weights, int loss, real per_scale)
{
    FOR_EACH_VECTOR (i, count) {
        const vec r = residuals[i], scaled = r * per_scale;
        const loss_terms terms = loss_of(loss, scaled * scaled);
        pulls[i] = terms.slope * r;
        // An outlier bends the loss down or not at all, but the model needs a minimum.
        weights[i] = fmax(terms.bend, terms.slope / 64);
    }
}

// out = a b, element by element. It reports nothing.
PASS void multiply_elements(global real4 *partials, ulong count, global vec *out,
                            global const vec *a, global const vec *b)
{
    FOR_EACH_VECTOR (i, count)
        out[i] = a[i] * b[i];
}

// J'WJ with the gradient as one more row, over each slab of `slab_rows` rows of J. A work-item has
// PATCH rows of one vector of the lower triangle.
kernel void multiply_slabs(global vec *slabs, global const real *jacobian,
                           global const real *weights, global const real *pulls, ulong m, uint n,
                           uint slab_rows)
{
#pragma OPENCL FP_CONTRACT ON
    const uint across = (n - 1) / WIDTH + 1, down = n / PATCH + 1;
    const ulong item = get_global_id(0), slab = item / (across * down);
    const uint column = item % across, top = item / across % down * PATCH;
    if (slab * slab_rows >= m || column * WIDTH >= top + PATCH)
        return;
    vec sums[PATCH] = {0};
    const ulong end = min(m, (slab + 1) * slab_rows);
    for (ulong r = slab * slab_rows; r < end; r++) {
        global const real *row = jacobian + r * n;
        const vec v = load_vec(row + column * WIDTH);
#pragma unroll
        for (uint k = 0; k < PATCH; k++)
            sums[k] += (top + k < n ? row[top + k] * weights[r] : pulls[r]) * v;
    }
#pragma unroll
    for (uint k = 0; k < PATCH; k++)
        if (top + k <= n)
            slabs[(slab * (n + 1) + top + k) * across + column] = sums[k];
}

// Adds the slabs up, with a work-group for each vector.
PASS void add_slabs(global real *matrix, global real *gradient, global const vec *slabs, uint count,
                    uint n)
{
    local vec shared[GROUP_SIZE];
    const uint across = (n - 1) / WIDTH + 1, row = get_group_id(0) / across;
    const uint left = get_group_id(0) % across * WIDTH, end = min(n, row + 1);
    lanes sum = {0};
    for (uint slab = get_local_id(0); slab < count && left < end; slab += GROUP_SIZE)
        sum.whole += slabs[(ulong)slab * (n + 1) * across + get_group_id(0)];
#if GROUP_SIZE > 1
    REDUCE_GROUP(vec, sum.whole, shared, GROUP_SIZE, a + b);
#endif
#pragma unroll
    for (uint k = 0; k < WIDTH; k++) {
        if (get_local_id(0) > 0 || left + k >= end)
            continue;
        if (row == n)
            gradient[left + k] = sum.at[k];
        else
            matrix[row * n + left + k] = matrix[(left + k) * n + row] = sum.at[k];
    }
}

// Sets `movable` to 1 or 0. It begins without the unknowns that press against a bound. With
// `refine`, it drops those that `direction` would take past theirs, and reports how many.
PASS void mark_movable(global real4 *partials, ulong count, global vec *movable,
                       global const vec *point, global const vec *gradient,
                       global const vec *direction, int refine, TRAITS)
{
    local real4 shared[GROUP_SIZE];
    vec dropped = 0;
    FOR_EACH_VECTOR (i, count) {
        const bounds in = BOUNDS_AT(i);
        const vec before = refine ? movable[i] : in.low < in.high ? (vec)1 : (vec)0;
        const vec after = unblocked(before, refine ? direction[i] : -gradient[i], point[i], in);
        movable[i] = after;
        dropped += before - after;
    }
    report(partials + get_group_id(0), (real4)(sum_of(dropped), 0, 0, 0), 2, shared, GROUP_SIZE);
}

// The damped system for the step of the scaled unknowns, times `weight`. `margin` is a share of the
// diagonal that is added against rounding. An unknown that cannot move or has no effect gets a row
// of the identity.
kernel void damp(global real *out, global real *rhs, global const real *matrix,
                 global const real *gradient, global const real *movable, uint n, real weight,
                 real damping, real margin, TRAITS)
{
    const uint at = get_global_id(0), row = at / n, column = at % n;
    if (row >= n)
        return;
    const real of_row = movable[row] * SCALE_OF_ELEMENT(row);
    const real element =
        matrix[at] * of_row * weight * (movable[column] * SCALE_OF_ELEMENT(column));
    out[at] = row != column ? element : element > 0 ? element + margin * element + damping : 1;
    if (row == column)
        rhs[row] = element > 0 ? -gradient[row] * of_row * weight : 0;
}

// Copies a point, and moves one unknown within its bounds. With `may_turn` it goes the other way
// if that has more room.
kernel void nudge(global real *out, global const real *point, uint n, uint which, real move,
                  int may_turn, TRAITS)
{
    const uint i = get_global_id(0);
    if (i >= n)
        return;
    const real high = VARIES(TW_UPPER) ? ((global const real *)upper)[i] : common.y;
    const real low = fmin(VARIES(TW_LOWER) ? ((global const real *)lower)[i] : common.x, high);
    const real x = point[i], ahead = clamp(x + move, low, high), back = clamp(x - move, low, high);
    const bool turns = may_turn && ahead != x + move && fabs(back - x) > fabs(ahead - x);
    out[i] = i != which ? x : turns ? back : ahead;
}

// Sets a column of J to the difference quotient of the residuals at two points, and reports their
// largest difference.
PASS void set_column(global real4 *partials, ulong count, global real *jacobian, ulong m, uint n,
                     uint which, global const real *to, global const real *from,
                     global const vec *at_to, global const vec *at_from)
{
    local real4 shared[GROUP_SIZE];
    const real move = to[which] - from[which];
    vec largest = 0;
    FOR_EACH_VECTOR (i, count) {
        const vec change = at_to[i] - at_from[i];
        const lanes quotient = {move != 0 ? change / move : (vec)0};
        largest = peak(largest, change);
#pragma unroll
        for (uint k = 0; k < WIDTH; k++)
            if (i * WIDTH + k < m)
                jacobian[(i * WIDTH + k) * n + which] = quotient.at[k];
    }
    report(partials + get_group_id(0), (real4)(0, 0, 0, max_of(largest)), 2, shared, GROUP_SIZE);
}
