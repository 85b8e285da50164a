// The passes that move or measure a point, and so must know its bounds. A bound is a vector with
// stride 1, or one repeated value with stride 0. Without bounds, the values are infinite.
#pragma once

#include "solve/algebra.cl"

#define BOX global const vec *lower, uint lower_stride, global const vec *upper, uint upper_stride
#define BOUNDS_AT(i) bounds_of(lower[(i)*lower_stride], upper[(i)*upper_stride])

typedef struct {
    vec low, high;
} bounds;

// Equal bounds cross by one ulp when both are rounded inwards to fp32.
bounds bounds_of(vec low, vec high)
{
    return (bounds){low > high ? high : low, high};
}

vec project(vec x, bounds in)
{
    return x < in.low ? in.low : x > in.high ? in.high : x;
}

// `v`, without the elements for which a move along `heading` would leave the box.
vec unblocked(vec v, vec heading, vec x, bounds in)
{
    return ((x <= in.low) & (heading < 0)) | ((x >= in.high) & (heading > 0)) ? 0 : v;
}

// Counts what is wrong with the box or the start. With `commit`, it moves the start into the box.
PASS void confine(global real4 *partials, ulong count, global vec *point, int commit, BOX)
{
    local real4 shared[GROUP_SIZE];
    vec crossed = 0, largest = 0;
    FOR_EACH_VECTOR (i, count) {
        const vec low = lower[i * lower_stride], high = upper[i * upper_stride];
        const vec given = point[i], x = project(given, bounds_of(low, high));
        if (commit)
            point[i] = x;
        crossed += low <= high + EPSILON * fabs(high) ? (vec)0 : (vec)1;
        largest = peak(largest, x);
    }
    const real4 row = {sum_of(crossed), 0, 0, max_of(largest)};
    report(partials + get_group_id(0), row, 3, shared, GROUP_SIZE);
}

// What a move from x to a trial point amounts to.
typedef struct {
    vec forecast, slope, distance, size;
} move;

vec take_step(move *total, vec x, vec g, vec direction, real step, bounds in)
{
    const vec trial = project(x + step * direction, in);
    total->forecast += g * (trial - x);
    total->slope += g * unblocked(direction, direction, x, in);
    total->distance = peak(total->distance, trial - x);
    total->size = peak(total->size, trial);
    return trial;
}

real4 row_of(move total)
{
    return (real4)(sum_of(total.forecast), sum_of(total.slope), max_of(total.distance),
                   max_of(total.size));
}

PASS void place(global real4 *partials, ulong count, global vec *trial, global const vec *point,
                global const vec *gradient, global const vec *direction, real step, BOX)
{
    local real4 shared[GROUP_SIZE];
    move total = {0, 0, 0, 0};
    FOR_EACH_VECTOR (i, count)
        trial[i] = take_step(&total, point[i], gradient[i], direction[i], step, BOUNDS_AT(i));
    report(partials + get_group_id(0), row_of(total), 2, shared, GROUP_SIZE);
}

// The slope along the projected path, and the gradient's largest element that no bound holds. An
// unknown that is only near a bound counts in full, or any point of a narrow box would pass.
PASS void measure(global real4 *partials, ulong count, global const vec *point, int bounded,
                  global const vec *gradient, global const vec *direction, real weight, BOX)
{
    local real4 shared[GROUP_SIZE];
    vec slope = 0, poison = 0, largest = 0;
    FOR_EACH_VECTOR (i, count) {
        const vec x = bounded ? point[i] : (vec)0, g = gradient[i], d = term(weight, direction, i);
        const bounds in = BOUNDS_AT(i);
        slope += g * unblocked(d, d, x, in);
        poison += g - g;
        largest = peak(largest, unblocked(g, -g, x, in));
    }
    const real4 row = {sum_of(slope), sum_of(poison), 0, max_of(largest)};
    report(partials + get_group_id(0), row, 2, shared, GROUP_SIZE);
}

// Zeroes the elements of `v` whose unknowns are within `margin` of a bound.
PASS void keep_inside(global real4 *partials, ulong count, global vec *v, global const vec *point,
                      real margin, BOX)
{
    FOR_EACH_VECTOR (i, count) {
        const bounds in = BOUNDS_AT(i);
        v[i] = ((point[i] - margin > in.low) & (point[i] + margin < in.high)) ? v[i] : 0;
    }
}

// Gives each element of the direction the sign that leads down, where the gradient tells one.
PASS void turn_downhill(global real4 *partials, ulong count, global vec *direction,
                        global const vec *gradient)
{
    FOR_EACH_VECTOR (i, count)
        direction[i] = gradient[i] != 0 ? copysign(direction[i], -gradient[i]) : direction[i];
}

// Zeroes the direction of the unknowns that have met a bound, or lost half their slope, by the
// trial. Reports whether any is left.
PASS void keep_falling(global real4 *partials, ulong count, global vec *direction,
                       global const vec *gradient, global const vec *trial,
                       global const vec *trial_gradient, BOX)
{
    local real4 shared[GROUP_SIZE];
    vec largest = 0;
    FOR_EACH_VECTOR (i, count) {
        const vec d = unblocked(direction[i], direction[i], trial[i], BOUNDS_AT(i));
        direction[i] = trial_gradient[i] * d < gradient[i] * d / 2 ? d : 0;
        largest = peak(largest, direction[i]);
    }
    report(partials + get_group_id(0), (real4)(0, 0, 0, max_of(largest)), 3, shared, GROUP_SIZE);
}
