/* The one kernel: it loads some fits, runs them, and stores their results. */
#include "fit/marquardt.cl"

typedef struct {
    global const real *rows[FIT_INPUTS];
    global real *parameters, *errors, *covariance, *cost, *state;
    global uchar *outcomes;
    global uint *iterations;
} tw_arrays;

INLINE void tw_load_points(tw_points *points, const tw_arrays *arrays, const uint *fits,
                           const tw_fit_job *job)
{
    tw_stage_plane(points, 0, arrays->rows[FIT_Y], fits, job->strides[FIT_Y]);
    if (FIT_WEIGHTED)
        tw_stage_plane(points, 1, arrays->rows[FIT_WEIGHTS], fits, job->strides[FIT_WEIGHTS]);
    for (uint v = 0; v < FIT_PLANES - FIT_STAGED_X; v++)
        tw_stage_plane(points, FIT_STAGED_X + v, arrays->rows[FIT_X] + v * job->points, fits,
                       job->strides[FIT_X]);
    tw_survey(points);
}

INLINE tw_vec tw_load_bound(const tw_arrays *arrays, int input, const uint *fits, int k,
                            const tw_fit_job *job)
{
    if (FIT_BOUNDED && arrays->rows[input])
        return tw_gather(arrays->rows[input], fits, job->strides[input], tw_columns[k]);
    return input == FIT_LOWER ? -INFINITY : INFINITY;
}

INLINE tw_mask tw_is_pinned(const tw_fit *fit, int k)
{
    return fit->lower[k] == fit->upper[k];
}

/* The points that are present, less the unknowns that can move. */
INLINE tw_vec tw_degrees_of_freedom(const tw_fit *fit, const tw_points *points)
{
    tw_vec count = points->present;
    FOR_INDICES (k, FIT_UNKNOWNS)
        count -= tw_is_pinned(fit, k) ? 0 : (tw_vec)1;
    return count;
}

INLINE void tw_begin(tw_fit *fit, const tw_points *points)
{
    fit->damping = FIT_FIRST_DAMPING;
    fit->growth = 2;
    fit->iterations = 0;
    tw_end(fit, points->is_bad, FIT_BAD_DATA);
    tw_end(fit, tw_degrees_of_freedom(fit, points) < 0, FIT_TOO_FEW_POINTS);
    FOR_INDICES (k, FIT_UNKNOWNS) {
        tw_end(fit, !(fit->lower[k] <= fit->upper[k]), FIT_BAD_BOUNDS);
        fit->p[k] = tw_clip(fit, k, fit->p[k]);
        fit->sizes[k] = fit->p[k] == 0 ? 1 : fabs(fit->p[k]);
        fit->metric[k] = fit->latest[k] = 0;
    }
    tw_find_hidden_sizes(fit, points);
}

INLINE void tw_carry(tw_vec *value, global real *state, const uint *fits, int column, bool saves)
{
    if (saves)
        tw_scatter(state, fits, FIT_STATE_SIZE(FIT_UNKNOWNS), column, *value);
    else
        *value = tw_gather(state, fits, FIT_STATE_SIZE(FIT_UNKNOWNS), column);
}

/* Saves or restores what a paused fit needs to go on. */
INLINE void tw_carry_state(tw_fit *fit, global real *state, const uint *fits, bool saves)
{
    tw_carry(&fit->damping, state, fits, 0, saves);
    tw_carry(&fit->growth, state, fits, 1, saves);
    tw_carry(&fit->iterations, state, fits, 2, saves);
    FOR_INDICES (k, FIT_UNKNOWNS) {
        tw_carry(&fit->sizes[k], state, fits, 3 + 3 * k, saves);
        tw_carry(&fit->metric[k], state, fits, 4 + 3 * k, saves);
        tw_carry(&fit->latest[k], state, fits, 5 + 3 * k, saves);
    }
}

INLINE tw_mask tw_has_result(const tw_fit *fit)
{
    return fit->outcome < (real)FIT_BAD_START || tw_is_running(fit);
}

/* The inverse of the curvature, times the variance of the residuals unless the weights give that.
 * It is infinite where the data cannot tell, and 0 for a parameter that cannot move. */
INLINE void tw_store_covariance(const tw_arrays *arrays, const uint *fits, const tw_fit *fit,
                                const tw_points *points, const tw_fit_job *job)
{
    tw_vec zeros[FIT_UNKNOWNS], units[FIT_UNKNOWNS];
    tw_mask is_pinned[FIT_UNKNOWNS];
    const tw_vec freedom = tw_degrees_of_freedom(fit, points);
    const bool is_known = FIT_POISSON || job->absolute_weights;
    const tw_vec spread = is_known ? (tw_vec)1 : sqrt(2 * fit->sums.cost / freedom) * points->unit;
    FOR_INDICES (k, FIT_UNKNOWNS) {
        zeros[k] = 0;
        is_pinned[k] = tw_is_pinned(fit, k);
        units[k] = spread * fit->scales[k];
    }
    tw_factors factors;
    tw_factor(&factors, fit->sums.curvature, zeros, is_pinned, tw_tolerance(points));
    const tw_mask is_told =
        !factors.is_singular && !fit->has_vanished && (is_known ? freedom >= 0 : freedom > 0);
    const tw_vec nothing = tw_has_result(fit) ? (tw_vec)0 : NAN;

    const int size = FIT_PARAMETERS;
    for (int i = 0; arrays->covariance && size > FIT_UNKNOWNS && i < size * size; i++)
        tw_scatter(arrays->covariance, fits, size * size, i, nothing);
    for (int k = FIT_UNKNOWNS; arrays->errors && k < size; k++)
        tw_scatter(arrays->errors, fits, size, tw_columns[k], nothing);
    FOR_INDICES (j, FIT_UNKNOWNS) {
        tw_vec column[FIT_UNKNOWNS];
        zeros[j] = 1;
        tw_solve(column, &factors, zeros);
        zeros[j] = 0;
        const tw_vec error = is_told ? sqrt(column[j]) * units[j] : INFINITY;
        if (arrays->errors)
            tw_scatter(arrays->errors, fits, size, tw_columns[j],
                       nothing + (is_pinned[j] ? 0 : error));
        if (!arrays->covariance)
            continue;
        FOR_UNKNOWNS (k, 0, j + 1) {
            const tw_vec product = is_told ? column[k] * units[j] * units[k] : INFINITY;
            const tw_vec entry = nothing + (is_pinned[j] || is_pinned[k] ? 0 : product);
            tw_scatter(arrays->covariance, fits, size * size, tw_columns[j] * size + tw_columns[k],
                       entry);
            tw_scatter(arrays->covariance, fits, size * size, tw_columns[k] * size + tw_columns[j],
                       entry);
        }
    }
}

INLINE void tw_store(const tw_arrays *arrays, const uint *fits, const tw_fit *fit,
                     const tw_points *points)
{
    const tw_mask has_result = tw_has_result(fit);
    FOR_INDICES (k, FIT_PARAMETERS)
        tw_scatter(arrays->parameters, fits, FIT_PARAMETERS, tw_columns[k],
                   has_result ? fit->p[k] : NAN);
    if (arrays->cost)
        tw_scatter(arrays->cost, fits, 1, 0,
                   has_result ? fit->sums.cost * points->unit * points->unit : NAN);
    const tw_lanes outcomes = {fit->outcome}, iterations = {fit->iterations};
    FOR_EACH_LANE (lane) {
        arrays->outcomes[fits[lane]] = (uchar)outcomes.lane[lane];
        if (arrays->iterations)
            arrays->iterations[fits[lane]] = (uint)iterations.lane[lane];
    }
}

INLINE void tw_run_fits(const tw_arrays *arrays, const uint *fits, bool resumes, tw_points *points,
                        const tw_fit_job *job)
{
    tw_load_points(points, arrays, fits, job);
    tw_fit fit;
    fit.outcome = FIT_RUNNING;
    FOR_INDICES (k, FIT_PARAMETERS)
        fit.p[k] = tw_gather(resumes ? arrays->parameters : arrays->rows[FIT_START], fits,
                             resumes ? FIT_PARAMETERS : job->strides[FIT_START], tw_columns[k]);
    FOR_INDICES (k, FIT_UNKNOWNS) {
        fit.lower[k] = tw_load_bound(arrays, FIT_LOWER, fits, k, job);
        fit.upper[k] = tw_load_bound(arrays, FIT_UPPER, fits, k, job);
    }
    if (resumes)
        tw_carry_state(&fit, arrays->state, fits, false);
    else
        tw_begin(&fit, points);

    tw_iterate(&fit, points, job);

    tw_store(arrays, fits, &fit, points);
    if (tw_any(tw_is_running(&fit)))
        tw_carry_state(&fit, arrays->state, fits, true);
    if (arrays->errors || arrays->covariance)
        tw_store_covariance(arrays, fits, &fit, points, job);
}

INLINE global const real *tw_first_row(global const real *buffer, int input, const tw_fit_job *job)
{
    return buffer ? buffer + job->offsets[input] : buffer;
}

/* `paused` lists the fits that an earlier launch left running, and is NULL in a first launch. */
kernel void tw_fit_rows(global const real *x, global const real *y, global const real *start,
                        global const real *weights, global const real *lower,
                        global const real *upper, global real *parameters, global uchar *outcomes,
                        global real *errors, global real *covariance, global real *cost,
                        global uint *iterations, global real *state, global tw_vec *stage,
                        global const uint *paused, tw_fit_job job)
{
    const uint item = get_global_id(0);
    if (item >= job.items)
        return;
    const tw_arrays arrays = {
        {x + job.offsets[FIT_X], y + job.offsets[FIT_Y], start + job.offsets[FIT_START],
         tw_first_row(weights, FIT_WEIGHTS, &job), tw_first_row(lower, FIT_LOWER, &job),
         tw_first_row(upper, FIT_UPPER, &job)},
        parameters,
        errors,
        covariance,
        cost,
        state,
        outcomes,
        iterations};
    tw_points points;
    points.x = arrays.rows[FIT_X];
    points.count = job.points;
    points.stage = stage + (FIT_LANES == 1 ? item : (size_t)item * job.points * FIT_PLANES);
    points.stride = FIT_LANES == 1 ? job.items : 1;

    /* A GPU has a work-item for each fit. A CPU's takes a run of batches, and the spare lanes of
     * the last batch repeat its last fit. */
    const ulong batches = (job.count + FIT_LANES - 1) / FIT_LANES;
    const uint begin = FIT_LANES == 1 ? item : batches * item / job.items;
    const uint end = FIT_LANES == 1 ? item + 1 : batches * (item + 1) / job.items;
    for (uint batch = begin; batch < end; batch++) {
        uint fits[FIT_LANES];
        FOR_EACH_LANE (lane) {
            const uint place = job.first + min(batch * FIT_LANES + lane, job.count - 1);
            fits[lane] = paused ? paused[place] : place;
        }
        tw_run_fits(&arrays, fits, paused != 0, &points, &job);
    }
}
