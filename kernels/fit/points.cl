/* A work-item's data, and the sums over it that an iteration needs.
 *
 * The caller's rows are read once, into a stage in which neighbouring fits lie side by side. Every
 * iteration then reads whole vectors on a CPU, and coalesced words on a GPU. */
#pragma once

#include "fit/algebra.cl"
#include "fit/job.h"
#include "fit/source.cl"

/* What the stage holds for a point: y, the root of its weight, and variables that are not shared.
 * The y of a missing point is NaN. */
#define FIT_STAGED_X (1 + FIT_WEIGHTED)
#define FIT_PLANES (FIT_STAGED_X + (FIT_SHARED_X ? 0 : FIT_VARIABLES))

typedef struct {
    global tw_vec *stage;
    size_t stride; /* between this work-item's vectors in the stage */
    global const real *x;
    uint count;
    tw_vec present;   /* the number that are not missing */
    tw_vec unit;      /* residuals count in this, so that their squares stay in range */
    tw_vec magnitude; /* about the sum of the weighted squares of y, in that unit */
    tw_mask is_bad;
} tw_points;

/* Half the sum of squares of the residuals r, and for their Jacobian J, J^T r and J^T J. */
typedef struct {
    tw_vec cost, gradient[FIT_UNKNOWNS], curvature[FIT_TRIANGLE];
} tw_sums;

INLINE global tw_vec *tw_staged(const tw_points *points, uint point, uint plane)
{
    return points->stage + (point * FIT_PLANES + plane) * points->stride;
}

INLINE void tw_stage_plane(const tw_points *points, uint plane, global const real *rows,
                           const uint *fits, uint stride)
{
    FOR_EACH_LANE (lane) {
        global const real *row = rows + (size_t)fits[lane] * stride;
        for (uint i = 0; i < points->count; i++)
            ((global real *)tw_staged(points, i, plane))[lane] = row[i];
    }
}

INLINE tw_vec tw_variable(const tw_points *points, uint point, uint variable)
{
    return FIT_SHARED_X ? (tw_vec)points->x[variable * points->count + point]
                        : *tw_staged(points, point, FIT_STAGED_X + variable);
}

/* Marks the missing points, and measures the others. */
INLINE void tw_survey(tw_points *points)
{
    tw_vec total = 0;
    points->present = 0;
    points->is_bad = 0;
    for (uint i = 0; i < points->count; i++) {
        const tw_vec y = *tw_staged(points, i, 0);
        const tw_vec weight = FIT_WEIGHTED ? *tw_staged(points, i, 1) : (tw_vec)1;
        tw_mask is_present = y == y;
        if (FIT_WEIGHTED)
            is_present &= fabs(weight) > 0;
        FOR_INDICES (v, FIT_VARIABLES)
            is_present &= tw_variable(points, i, v) == tw_variable(points, i, v);
        const tw_vec root = FIT_WEIGHTED ? sqrt(weight) : weight;
        *tw_staged(points, i, 0) = is_present ? y : NAN;
        if (FIT_WEIGHTED)
            *tw_staged(points, i, 1) = root;
        points->present += is_present ? (tw_vec)1 : 0;
        total += is_present ? FIT_POISSON ? root * root * y : root * fabs(y) : 0;
        if (FIT_POISSON)
            points->is_bad |= is_present && y < 0;
    }
    points->is_bad |= !tw_is_finite(total);
    const tw_vec mean = total / points->present;
    points->unit = !FIT_POISSON ? mean > 0 ? mean : 1 : (tw_vec)1;
    points->magnitude = FIT_POISSON ? total + 1 : points->present;
}

/* Poisson's likelihood is least squares with the variance f, which is Fisher's scoring. Empty bins
 * often pull f down to 0, where the likelihood ends at an edge on which a fit would stall. So their
 * variance is at least this, which continues their deviance as a parabola. */
#define FIT_LEAST_VARIANCE 1e-3F

INLINE tw_vec tw_variance(tw_vec f, tw_vec y)
{
    return y == 0 && f < FIT_LEAST_VARIANCE ? FIT_LEAST_VARIANCE : f;
}

/* It is not finite where a count is above 0 and the model is not. */
INLINE tw_vec tw_deviance(tw_vec f, tw_vec y)
{
    const tw_vec ratio = f / (y == 0 ? FIT_LEAST_VARIANCE : y);
    const tw_vec of_empty_bin = ratio < 1 ? f * ratio + FIT_LEAST_VARIANCE : 2 * f;
    return y == 0 ? of_empty_bin : 2 * y * (ratio - 1 - tw_log(ratio));
}

INLINE tw_vec tw_evaluate_at(tw_vec *d, const tw_points *points, uint point, tw_vec *terms,
                             const tw_vec *calls, int call)
{
    tw_vec x[FIT_VARIABLES];
    FOR_INDICES (v, FIT_VARIABLES)
        x[v] = tw_variable(points, point, v);
    return tw_evaluate(d, terms, x, calls, call);
}

INLINE void tw_add_point(tw_sums *sums, const tw_points *points, uint point, tw_vec *terms,
                         const tw_vec *calls, const tw_vec *scales)
{
    tw_vec row[FIT_UNKNOWNS];
    const tw_vec f = tw_evaluate_at(row, points, point, terms, calls, FIT_CALLS);
    const tw_vec y = *tw_staged(points, point, 0);
    const tw_mask is_present = y == y;
    const tw_vec given = FIT_WEIGHTED ? *tw_staged(points, point, 1) : (tw_vec)1;
    const tw_vec root = FIT_POISSON ? given / sqrt(tw_variance(f, y)) : given;
    const tw_vec r = is_present ? (f - y) * root * (1 / points->unit) : 0;
    if (FIT_POISSON)
        sums->cost += is_present ? given * given * tw_deviance(f, y) : 0;
    else
        sums->cost += r * r;
    FIT_UNROLL_SUMS
    for (int j = 0; j < FIT_UNKNOWNS; j++) {
        row[j] = is_present ? row[j] * root * scales[j] : 0;
        sums->gradient[j] += row[j] * r;
        FOR_UNKNOWNS (k, 0, j + 1)
            sums->curvature[FIT_AT(j, k)] += row[j] * row[k];
    }
}

/* A CPU takes a block of points through each call of a function such as exp, and then through the
 * rest. In one long loop, it would wait for each point's chain of results to end. */
#define FIT_BLOCK (FIT_LANES == 1 ? 1 : 32)

/* `terms` are from tw_prepare. Column k of the Jacobian is multiplied by scales[k]. */
INLINE void tw_sum_points(tw_sums *out, const tw_points *points, tw_vec *terms,
                          const tw_vec *scales)
{
    out->cost = 0;
    FOR_INDICES (j, FIT_UNKNOWNS) {
        out->gradient[j] = 0;
        FOR_UNKNOWNS (k, 0, j + 1)
            out->curvature[FIT_AT(j, k)] = 0;
    }
    for (uint first = 0; first < points->count; first += FIT_BLOCK) {
        const uint count = FIT_BLOCK == 1 ? 1 : min(points->count - first, (uint)FIT_BLOCK);
        tw_vec calls[FIT_BLOCK][FIT_CALLS + 1], unused[FIT_UNKNOWNS];
#pragma unroll
        for (int call = 0; call < FIT_CALLS; call++)
#pragma unroll 1
            for (uint i = 0; i < count; i++)
                calls[i][call] = tw_evaluate_at(unused, points, first + i, terms, calls[i], call);
#pragma unroll 1
        for (uint i = 0; i < count; i++)
            tw_add_point(out, points, first + i, terms, calls[i], scales);
    }
    out->cost /= 2;
}
