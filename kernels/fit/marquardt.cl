/* Levenberg-Marquardt in each lane, with no branch on a lane's data. A lane that has ended keeps
 * its values while the others go on.
 *
 * Residuals count in points->unit, and unknown k in units[k], which is that times scales[k]. The
 * steps depend on neither. They only keep the sums within the range of fp32. */
#pragma once

#include "fit/points.cl"

#define FIT_FIRST_DAMPING 1e-3F

typedef struct {
    tw_vec p[FIT_PARAMETERS];
    tw_vec lower[FIT_UNKNOWNS], upper[FIT_UNKNOWNS];
    tw_vec sizes[FIT_UNKNOWNS];  /* of the start, or 1 */
    tw_vec metric[FIT_UNKNOWNS]; /* the largest diagonal of the curvature so far, as in MINPACK */
    tw_vec latest[FIT_UNKNOWNS]; /* its latest diagonal, which limits the span of a difference */
    tw_vec damping;
    tw_vec growth; /* of the damping at the next rejection; 2 after a step was taken */
    tw_vec iterations, outcome;

    /* These follow from the values above. */
    tw_vec scales[FIT_UNKNOWNS], units[FIT_UNKNOWNS];
    tw_sums sums;
    tw_mask held[FIT_UNKNOWNS]; /* by a bound */
    tw_vec decrement;           /* what an undamped step is predicted to gain */
    tw_vec noise;               /* the rounding error of the cost */
    tw_mask is_singular;
    tw_mask has_vanished; /* the effect of some unknown has sunk into rounding */
} tw_fit;

INLINE tw_mask tw_is_running(const tw_fit *fit)
{
    return fit->outcome == (real)FIT_RUNNING;
}

INLINE void tw_end(tw_fit *fit, tw_mask condition, int outcome)
{
    fit->outcome = condition && tw_is_running(fit) ? (tw_vec)outcome : fit->outcome;
}

INLINE tw_vec tw_clip(const tw_fit *fit, int k, tw_vec value)
{
    return FIT_BOUNDED ? tw_min(tw_max(value, fit->lower[k]), fit->upper[k]) : value;
}

/* The relative rounding error of the curvature and its factors. */
INLINE tw_vec tw_tolerance(const tw_points *points)
{
    return FIT_EPSILON * (FIT_UNKNOWNS + sqrt(points->present));
}

#define FIT_SPAN (FIT_FP64 ? 6e-6F : 5e-3F) /* the cube root of epsilon */

/* A difference spans a small share of the parameter's size, or less if that would change the model
 * by much more than the same share of the data. */
INLINE void tw_prepare_differences(tw_vec *terms, const tw_fit *fit, const tw_points *points)
{
#if FIT_SOURCE && !FIT_GRADIENT
    FOR_INDICES (k, FIT_UNKNOWNS) {
        const tw_vec p = terms[k];
        const tw_vec size = fmax(fabs(p), fit->sizes[k]);
        const tw_vec reach = fit->units[k] * sqrt(points->magnitude / fit->latest[k]);
        const tw_vec span = fmax(FIT_SPAN * fmin(size, reach), 4 * FIT_EPSILON * fabs(p));
        terms[FIT_BELOW + k] = tw_clip(fit, k, p - span);
        terms[FIT_ABOVE + k] = tw_clip(fit, k, p + span);
    }
#endif
}

/* Returns the lanes in which the sums are finite. */
INLINE tw_mask tw_sum_at(tw_sums *out, const tw_vec *p, const tw_fit *fit, const tw_points *points)
{
    tw_vec terms[FIT_TERMS];
    tw_prepare(terms, p);
    tw_prepare_differences(terms, fit, points);
    tw_sum_points(out, points, terms, fit->scales);
    tw_vec total = out->cost;
    FOR_INDICES (k, FIT_UNKNOWNS)
        total += out->curvature[FIT_AT(k, k)] + 0 * p[k];
    return tw_is_finite(total);
}

/* A start may or may not be of its parameter's size. The root is halfway to either. */
INLINE void tw_choose_units(tw_fit *fit, const tw_points *points)
{
    FOR_INDICES (k, FIT_UNKNOWNS) {
        fit->scales[k] = FIT_FP64 ? 1 : sqrt(fit->sizes[k]) / sqrt(points->unit);
        fit->units[k] = fit->scales[k] * points->unit;
    }
}

/* The change of the model, as a share of the data, if unknown k moved by its size. */
INLINE tw_vec tw_effect(const tw_fit *fit, const tw_sums *sums, const tw_points *points, int k)
{
    const tw_vec size = fmax(fabs(fit->p[k]), fit->sizes[k]);
    return sqrt(sums->curvature[FIT_AT(k, k)] / points->magnitude) * (size / fit->units[k]);
}

/* Rounding hides the difference of an unknown that starts far below its size, such as an offset of
 * 0 under large data. It takes the size of the data instead, if that shows an effect to match. */
INLINE void tw_find_hidden_sizes(tw_fit *fit, const tw_points *points)
{
#if FIT_SOURCE && !FIT_GRADIENT
    const real least_effect = 64 * FIT_EPSILON / FIT_SPAN;
    tw_vec given[FIT_UNKNOWNS];
    tw_mask is_hidden[FIT_UNKNOWNS], has_any = 0;
    FOR_INDICES (k, FIT_UNKNOWNS) {
        given[k] = fit->sizes[k];
        is_hidden[k] = given[k] < least_effect * points->unit;
        has_any |= is_hidden[k];
    }
#pragma unroll 1
    for (int pass = 0; pass < 2 && tw_any(has_any); pass++) {
        tw_sums sums;
        tw_choose_units(fit, points);
        tw_sum_at(&sums, fit->p, fit, points);
        has_any = 0;
        FOR_INDICES (k, FIT_UNKNOWNS) {
            const tw_vec effect = tw_effect(fit, &sums, points, k);
            is_hidden[k] &=
                pass == 0 ? effect < least_effect : effect > 0.25F && tw_is_finite(effect);
            fit->sizes[k] = is_hidden[k] ? points->unit : given[k];
            has_any |= is_hidden[k];
        }
    }
#endif
}

INLINE void tw_move(tw_fit *fit, tw_mask moves, const tw_vec *p, const tw_sums *sums)
{
    fit->sums.cost = moves ? sums->cost : fit->sums.cost;
    FOR_INDICES (j, FIT_UNKNOWNS) {
        fit->p[j] = moves ? p[j] : fit->p[j];
        fit->sums.gradient[j] = moves ? sums->gradient[j] : fit->sums.gradient[j];
        FOR_UNKNOWNS (k, 0, j + 1) {
            const int at = FIT_AT(j, k);
            fit->sums.curvature[at] = moves ? sums->curvature[at] : fit->sums.curvature[at];
        }
        const tw_vec diagonal = fit->sums.curvature[FIT_AT(j, j)];
        fit->metric[j] = diagonal > fit->metric[j] ? diagonal : fit->metric[j];
        fit->latest[j] = diagonal;
    }
}

/* Ends the fits that have nothing more to gain, by the undamped step. A step that is small only for
 * its damping never counts as convergence. */
INLINE void tw_review(tw_fit *fit, const tw_points *points, const tw_fit_job *job)
{
    const tw_sums *sums = &fit->sums;
    tw_vec no_shift[FIT_UNKNOWNS], magnitude = points->magnitude;
    FOR_INDICES (k, FIT_UNKNOWNS) {
        const tw_vec p = fit->p[k], slope = sums->gradient[k];
        fit->held[k] =
            FIT_BOUNDED ? (p <= fit->lower[k] && slope >= 0) || (p >= fit->upper[k] && slope <= 0)
                        : (tw_mask)0;
        no_shift[k] = 0;
        /* Rounding a parameter moves the model too. */
        const tw_vec size = p / fit->units[k];
        magnitude += fit->held[k] ? 0 : sums->curvature[FIT_AT(k, k)] * size * size;
    }
    tw_factors factors;
    tw_factor(&factors, sums->curvature, no_shift, fit->held, tw_tolerance(points));
    tw_vec unused[FIT_UNKNOWNS];
    fit->decrement = tw_solve_forward(unused, &factors, sums->gradient) / 2;
    fit->is_singular = factors.is_singular;

    const tw_vec blur = FIT_EPSILON * sqrt(magnitude); /* the rounding error of the residuals */
    fit->noise = blur * (blur + sqrt(2 * sums->cost)) + tw_tolerance(points) * sums->cost;
    tw_end(fit, !tw_is_finite(fit->noise), FIT_STALLED);
    tw_end(fit, fit->decrement <= job->ftol * sums->cost + blur * blur / 4, FIT_CONVERGED);
    tw_end(fit, fit->iterations >= (real)job->max_iterations, FIT_ITERATION_LIMIT);
}

/* The step from `trial` to fit->p, and the gradient that the sums predict at `trial`. */
INLINE void tw_predict(tw_vec *step, tw_vec *gradient, const tw_vec *trial, const tw_fit *fit)
{
    FOR_INDICES (j, FIT_UNKNOWNS)
        step[j] = (fit->p[j] - trial[j]) / fit->units[j];
    FOR_INDICES (j, FIT_UNKNOWNS) {
        gradient[j] = fit->sums.gradient[j];
        FOR_INDICES (k, FIT_UNKNOWNS)
            gradient[j] -= fit->sums.curvature[k < j ? FIT_AT(j, k) : FIT_AT(k, j)] * step[k];
    }
}

/* Sets the unknowns of `trial`, and returns the gain that the sums predict for it. An unknown that
 * would cross its bound stops there, and the others' step is solved for again. */
INLINE tw_vec tw_propose(tw_vec *trial, const tw_fit *fit, const tw_points *points)
{
    tw_vec shift[FIT_UNKNOWNS], step[FIT_UNKNOWNS], gradient[FIT_UNKNOWNS];
    tw_mask held[FIT_UNKNOWNS];
    FOR_INDICES (k, FIT_UNKNOWNS) {
        shift[k] = fit->damping * fit->metric[k];
        gradient[k] = fit->sums.gradient[k];
        held[k] = fit->held[k];
        trial[k] = fit->p[k];
    }
    for (;;) {
        tw_factors factors;
        tw_factor(&factors, fit->sums.curvature, shift, held, tw_tolerance(points));
        tw_solve(step, &factors, gradient);
        tw_mask has_crossed = 0;
        FOR_INDICES (k, FIT_UNKNOWNS) {
            const tw_vec wanted = fit->p[k] - step[k] * fit->units[k];
            trial[k] = held[k] ? trial[k] : tw_clip(fit, k, wanted);
            if (FIT_BOUNDED) {
                const tw_mask crosses = wanted < fit->lower[k] || wanted > fit->upper[k];
                has_crossed |= crosses && !held[k];
                held[k] |= crosses;
            }
        }
        if (!tw_any(has_crossed))
            break;
        FOR_INDICES (k, FIT_UNKNOWNS)
            trial[k] = held[k] ? trial[k] : fit->p[k];
        tw_predict(step, gradient, trial, fit);
    }
    tw_predict(step, gradient, trial, fit);
    tw_vec predicted = 0;
    FOR_INDICES (k, FIT_UNKNOWNS)
        predicted += (fit->sums.gradient[k] + gradient[k]) * step[k];
    return predicted / 2;
}

/* Compares a trial's gain with the prediction, adapts the damping by Nielsen's rule, and returns
 * the lanes that take the step. */
INLINE tw_mask tw_judge(tw_fit *fit, tw_vec gain, tw_vec predicted)
{
    const tw_mask is_running = tw_is_running(fit), follows_rejection = fit->growth > 2;
    const tw_mask is_better = predicted > 0 && gain > 1e-4F * predicted;
    /* The cost cannot tell whether so small a step is good. The gradient is the better guide. */
    const tw_mask is_tiny = fabs(predicted) <= fit->noise;
    const tw_mask is_taken = is_better || (is_tiny && gain >= -fit->noise && !follows_rejection);

    const tw_vec excess = is_tiny ? 1 : 2 * gain / predicted - 1;
    const tw_vec factor = is_taken ? tw_max(1 - excess * excess * excess, 0.1F) : fit->growth;
    fit->damping = tw_min(tw_max(fit->damping * factor, 1e-30F), 1e30F);
    fit->growth = is_taken ? 2 : 2 * fit->growth;
    fit->iterations += is_running ? (tw_vec)1 : 0;

    const tw_mask is_stuck = !is_taken && is_tiny && follows_rejection;
    tw_end(fit, !is_better && fit->decrement <= (is_stuck ? 16 * fit->noise : fit->noise),
           FIT_CONVERGED);
    tw_end(fit, is_stuck, FIT_STALLED);
    return is_running && is_taken;
}

/* Iterates until every lane has ended, or for job->turns. The first pass only sums at fit->p. */
INLINE void tw_iterate(tw_fit *fit, const tw_points *points, const tw_fit_job *job)
{
    tw_choose_units(fit, points);
    tw_vec trial[FIT_PARAMETERS], predicted = 0;
    FOR_INDICES (k, FIT_PARAMETERS)
        trial[k] = fit->p[k];
    for (uint turn = 0;; turn++) {
        tw_sums sums;
        const tw_mask is_finite = tw_sum_at(&sums, trial, fit, points);
        if (turn == 0) {
            fit->sums = sums;
            tw_end(fit, !is_finite, FIT_BAD_START);
        }
        const tw_vec gain = is_finite ? fit->sums.cost - sums.cost : -INFINITY;
        tw_move(fit, turn == 0 ? is_finite : tw_judge(fit, gain, predicted), trial, &sums);
        tw_review(fit, points, job);
        if (turn == job->turns || !tw_any(tw_is_running(fit)))
            break;
        predicted = tw_propose(trial, fit, points);
    }
    tw_mask has_faded = 0; /* some unknown has all but lost its effect on the model */
    fit->has_vanished = 0;
    FOR_INDICES (k, FIT_UNKNOWNS) {
        const tw_mask is_faint = fit->sums.curvature[FIT_AT(k, k)] < FIT_EPSILON * fit->metric[k];
        has_faded |= is_faint;
        fit->has_vanished |=
            is_faint && !fit->held[k] && tw_effect(fit, &fit->sums, points, k) < 4 * FIT_EPSILON;
    }
    fit->is_singular |= fit->has_vanished;
    const tw_mask is_undetermined = fit->outcome == (real)FIT_STALLED
                                        ? fit->is_singular || has_faded
                                        : fit->is_singular && fit->outcome == (real)FIT_CONVERGED;
    fit->outcome = is_undetermined ? (tw_vec)FIT_SINGULAR : fit->outcome;
}
