// The passes that move or measure a point, and so must know its bounds.
#pragma once

#include "solve/traits.cl"

// Counts what is wrong with the traits or the start. With `commit`, it moves the start into the
// box.
PASS void confine(global real4 *partials, ulong count, global vec *point, int commit, TRAITS)
{
    local real4 shared[GROUP_SIZE];
    vec crossed = 0, bad_scales = 0, bad_weights = 0, largest = 0;
    FOR_EACH_VECTOR (i, count) {
        const vec low = LOWER_AT(i), high = UPPER_AT(i), scale = SCALE_AT(i), l1 = L1_AT(i);
        const vec x = project(point[i], bounds_of(low, high));
        if (commit)
            point[i] = x;
        crossed += low <= high + EPSILON * fabs(high) ? (vec)0 : (vec)1;
        bad_scales += ((scale > 0) & (scale < INFINITY)) ? (vec)0 : (vec)1;
        bad_weights += ((l1 >= 0) & (l1 < INFINITY)) ? (vec)0 : (vec)1;
        largest = peak(largest, x);
    }
    const real4 row = {sum_of(crossed), sum_of(bad_scales), sum_of(bad_weights), max_of(largest)};
    report(partials + get_group_id(0), row, 3, shared, GROUP_SIZE);
}

// What a move from x to a trial point amounts to.
typedef struct {
    vec forecast, slope, distance, size;
} move;

vec take_step(move *total, site from, vec direction, real step)
{
    const vec trial = project(from.x + step * direction, from.in);
    total->forecast += from.g * (trial - from.x);
    total->slope += from.g * unblocked(direction, direction, from.x, from.in);
    total->distance = peak(total->distance, trial - from.x);
    total->size = peak(total->size, trial);
    return trial;
}

real4 row_of(move total)
{
    return (real4)(sum_of(total.forecast), sum_of(total.slope), max_of(total.distance),
                   max_of(total.size));
}

PASS void place(global real4 *partials, ulong count, global vec *trial, global const vec *point,
                global const vec *gradient, global const vec *direction, real step, TRAITS)
{
    local real4 shared[GROUP_SIZE];
    move total = {0, 0, 0, 0};
    FOR_EACH_VECTOR (i, count)
        trial[i] = take_step(&total, SITE_AT(i, point, gradient), direction[i], step);
    report(partials + get_group_id(0), row_of(total), 2, shared, GROUP_SIZE);
}

// The steepest descent of the scaled unknowns, times `weight`. It reports nothing.
PASS void point_downhill(global real4 *partials, ulong count, global vec *direction,
                         global const vec *point, global const vec *gradient, real weight, TRAITS)
{
    FOR_EACH_VECTOR (i, count) {
        const vec scale = SCALE_AT(i);
        direction[i] = free_gradient(SITE_AT(i, point, gradient)) * scale * -weight * scale;
    }
}

// Reports two rows about a point, which tw_take_measure names. The slope is that of the projected
// path along `direction`, if `weight` is 1, and is NaN if the gradient is not finite. An unknown
// that is only near a bound counts in full, or any point of a narrow box would pass for a minimum.
INLINE void measure_tile(global real4 *partials, ulong count, ulong tile, global const vec *point,
                         global const vec *gradient, global const vec *direction, real weight,
                         TRAITS, local real4 *shared)
{
    vec slope = 0, sensitivity = 0, norm = 0, scaled_norm = 0, penalty = 0, pace = 0, size = 0;
    FOR_VECTORS_OF_TILE (i, tile, count) {
        const site at = SITE_AT(i, point, gradient);
        const vec g = free_gradient(at), scale = SCALE_AT(i), l1 = L1_AT(i);
        const vec d = weight != 0 ? direction[i] : (vec)0;
        const vec moving = ((at.x == 0) & (l1 > 0)) ? 0 : unblocked(d, d, at.x, at.in);
        slope += at.g * moving + (gradient[i] - gradient[i]);
        sensitivity += fabs(g * at.x);
        norm = peak(norm, g);
        scaled_norm = peak(scaled_norm, g * scale);
        penalty += l1 * fabs(at.x);
        const vec per_scale = 1 / scale;
        pace = peak(pace, d * per_scale);
        size = peak(size, at.x * per_scale);
    }
    const real4 first = {sum_of(slope), sum_of(sensitivity), max_of(norm), max_of(scaled_norm)};
    const real4 second = {sum_of(penalty), 0, max_of(pace), max_of(size)};
    global real4 *rows = partials + TW_MEASURE_ROW * tiles_of(count) + tile;
    report(rows, first, 2, shared, GROUP_SIZE);
    report(rows + tiles_of(count), second, 2, shared, GROUP_SIZE);
}

PASS void measure(global real4 *partials, ulong count, global const vec *point,
                  global const vec *gradient, global const vec *direction, real weight, TRAITS)
{
    local real4 shared[GROUP_SIZE];
    measure_tile(partials, count, get_group_id(0), point, gradient, direction, weight, THE_TRAITS,
                 shared);
}

// Zeroes the elements of `v` whose unknowns are within `margin` of a bound.
PASS void keep_inside(global real4 *partials, ulong count, global vec *v, global const vec *point,
                      real margin, TRAITS)
{
    FOR_EACH_VECTOR (i, count) {
        const bounds in = BOUNDS_AT(i);
        v[i] = ((point[i] - margin > in.low) & (point[i] + margin < in.high)) ? v[i] : 0;
    }
}

// Multiplies each element of the direction by the size of its unknown, and gives it the sign that
// leads down, where the gradient tells one.
PASS void turn_downhill(global real4 *partials, ulong count, global vec *direction,
                        global const vec *point, global const vec *gradient, real least_size,
                        TRAITS)
{
    FOR_EACH_VECTOR (i, count) {
        const site at = SITE_AT(i, point, gradient);
        const vec scale = SCALE_AT(i);
        const vec d = direction[i] * (at.x != 0 ? fabs(at.x) + least_size * scale : scale);
        direction[i] = at.g != 0 ? copysign(d, -at.g) : d;
    }
}

// Measures the trial, and then zeroes the direction of the unknowns that have met a bound or lost
// half their slope. Row 0 says whether any is left.
PASS void keep_falling(global real4 *partials, ulong count, global vec *direction,
                       global const vec *point, global const vec *gradient, global const vec *trial,
                       global const vec *trial_gradient, TRAITS)
{
    local real4 shared[GROUP_SIZE];
    measure_tile(partials, count, get_group_id(0), trial, trial_gradient, direction, 1, THE_TRAITS,
                 shared);
    vec largest = 0;
    FOR_EACH_VECTOR (i, count) {
        const site from = SITE_AT(i, point, gradient);
        const vec d = unblocked(direction[i], direction[i], trial[i], from.in);
        const vec g = trial_gradient[i] + (from.g - gradient[i]);
        direction[i] = g * sign(d) < from.g * sign(d) / 2 ? d : 0;
        largest = peak(largest, direction[i]);
    }
    report(partials + get_group_id(0), (real4)(0, 0, 0, max_of(largest)), 2, shared, GROUP_SIZE);
}

// Compares two scales by how even they make the gradient: the present one, and the sizes of the
// unknowns. With a and b for the logarithms of the gradient in these, it reports the count of the
// unknowns that have both, and the sums of a, of b, and of a^2 - b^2.
PASS void compare_scales(global real4 *partials, ulong count, global const vec *point,
                         global const vec *gradient, real per_a, real per_b, TRAITS)
{
    local real4 shared[GROUP_SIZE];
    vec counted = 0, of_a = 0, of_b = 0, squares = 0;
    FOR_EACH_VECTOR (i, count) {
        const site at = SITE_AT(i, point, gradient);
        const vec g = fabs(free_gradient(at));
        const vec by_scale = g * SCALE_AT(i) * per_a, by_size = g * fabs(at.x) * per_b;
        const vec counts = ((by_scale > 0) & (by_size > 0)) ? (vec)1 : (vec)0;
        const vec a = exponent_of(by_scale) * counts, b = exponent_of(by_size) * counts;
        counted += counts;
        of_a += a;
        of_b += b;
        squares += a * a - b * b;
    }
    const real4 row = {sum_of(counted), sum_of(of_a), sum_of(of_b), sum_of(squares)};
    report(partials + get_group_id(0), row, 4, shared, GROUP_SIZE);
}

// Sets `out` to the sizes of the unknowns. One that is 0 keeps its scale. It reports nothing.
PASS void take_sizes(global real4 *partials, ulong count, global vec *out, global const vec *point,
                     TRAITS)
{
    FOR_EACH_VECTOR (i, count)
        out[i] = fabs(point[i]) >= SMALLEST ? fabs(point[i]) : SCALE_AT(i);
}
