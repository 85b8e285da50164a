// Linear algebra on whole vectors. Each pass also reports the products that its callers need next.
#pragma once

#include "solve/traits.cl"

// A weight of 0 leaves the vector unread, whatever it holds.
vec term(real weight, global const vec *v, ulong i, vec scale, int power)
{
    return weight != 0 ? SCALED(weight * v[i], scale, power) : (vec)0;
}

// out = a u + b v, which may be in place. The probe is c w. `powers` holds the power of the scale
// that multiplies each of these terms, and last the one that multiplies `out` in the report.
PASS void combine(global real4 *partials, ulong count, global vec *out, real a, global const vec *u,
                  real b, global const vec *v, real c, global const vec *w, int4 powers, TRAITS)
{
    local real4 shared[GROUP_SIZE];
    vec square = 0, product = 0, probe_square = 0, largest = 0;
    FOR_EACH_VECTOR (i, count) {
        const vec scale = SCALE_AT(i), probe = term(c, w, i, scale, powers.z);
        const vec sum = term(a, u, i, scale, powers.x) + term(b, v, i, scale, powers.y);
        const vec seen = SCALED(sum, scale, powers.w);
        out[i] = sum;
        square += seen * seen;
        product += seen * probe;
        probe_square += probe * probe;
        largest = peak(largest, seen);
    }
    const real4 row = {sum_of(square), sum_of(product), sum_of(probe_square), max_of(largest)};
    report(partials + get_group_id(0), row, 3, shared, GROUP_SIZE);
}

// A step of conjugate gradients along p, whose image under the matrix is q.
PASS void advance(global real4 *partials, ulong count, global vec *solution, global vec *residual,
                  global const vec *p, global const vec *q, real step, real per_unit, TRAITS)
{
    local real4 shared[GROUP_SIZE];
    vec square = 0, largest_residual = 0, largest_solution = 0;
    FOR_EACH_VECTOR (i, count) {
        const vec z = solution[i] + step * p[i], r = residual[i] + step * q[i];
        const vec scaled = r * SCALE_AT(i) * per_unit;
        solution[i] = z;
        residual[i] = r;
        square += scaled * scaled;
        largest_residual = peak(largest_residual, r);
        largest_solution = peak(largest_solution, z);
    }
    const real4 row = {sum_of(square), 0, max_of(largest_residual), max_of(largest_solution)};
    report(partials + get_group_id(0), row, 2, shared, GROUP_SIZE);
}

// Between 0.5 and 1 in size, so that every element takes part, and of either sign.
real scattered(ulong index, uint seed)
{
    ulong bits = (index + ((ulong)seed << 48)) * 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    const real size = (real)(uint)(bits >> 41 | 1 << 23) * 0x1p-24f;
    return bits >> 40 & 1 ? size : -size;
}

// Random elements in [begin, end), or `level` for seed 0, and zeros elsewhere.
kernel void scatter(global real *out, ulong size, ulong begin, ulong end, uint seed, real level)
{
    const ulong i = get_global_id(0);
    if (i < size)
        out[i] = i < begin || i >= end ? 0 : seed ? scattered(i, seed) : level;
}
