/* Levenberg-Marquardt, with the damping that keeps the step of the scaled unknowns within a trust
 * region (Moré, 1978). With only products of the Jacobian, conjugate gradients stop at its edge. */
#include "solve/dense.h"
#include "solve/krylov.h"
#include "solve/scale.h"
#include "solve/squares/model.h"

enum {
    MAX_TRIALS = 40,
    MAX_ROUGH_ITERATIONS = 50, /* after these, rough differences may be what holds a fit up */
    MAX_FACTORINGS = 12,       /* for one trial */
    MAX_REFINEMENTS = 4        /* of the unknowns that bounds hold */
};

/* A damped step may miss the region's edge by this factor. */
static const double slack = 1.3;
/* An unknown that has grown to this many times its scale calls for a new one. */
static const double outgrown = 1e3;

static const talweg_option lm_options[] = {
    TW_BOUND_OPTIONS,
    TW_CG_STEPS_OPTION,
    {0},
};

typedef struct {
    tw_model model;
    double radius;
    double damping, length,
        curvature; /* of the last dense step: the last is along it, with damping */
} lm_state;

/* Leaves a length that is NaN if the factorisation fails. */
static talweg_status solve_damped(talweg_solver *solver, double damping, double margin)
{
    lm_state *lm = solver->state;
    const tw_space *space = &solver->space;
    const tw_buffer direction = solver->direction;
    const double unit = tw_unit_of(solver->current.scaled_norm);
    tw_sums sums;
    TW_TRY(tw_model_factor(solver, direction, unit, damping, margin));
    TW_TRY(tw_matrix_substitute(space, lm->model.factor, direction));
    TW_TRY(tw_combine_scaled(&sums, space, direction, -1, TW_SCALED_TERM(1, direction, 1),
                             TW_NO_TERM, TW_SCALED_TERM(1 / unit, solver->current.gradient, 1)));
    lm->damping = damping;
    lm->length = isfinite(sums.square) ? sqrt(sums.square) : NAN;
    lm->curvature = -sums.product * unit / sums.square;
    return TALWEG_OK;
}

/* The damping that would give the last step this length, if all its curvature were alike. */
static double damping_for(const lm_state *lm, double radius)
{
    return fmax(lm->damping + lm->curvature * (lm->length / radius - 1), 0);
}

static talweg_status propose_dense(tw_proposal *out, talweg_solver *solver, double radius)
{
    const lm_state *lm = solver->state;
    double margin = 2 * solver->space.epsilon * sqrt((double)solver->space.size);
    double damping = isfinite(radius) ? damping_for(lm, radius) : 0, low = 0, high = INFINITY;
    for (int i = 0; i < MAX_FACTORINGS; i++) {
        TW_TRY(solve_damped(solver, damping, margin));
        if (isnan(lm->length)) {
            margin *= 16;
            continue;
        }
        if (lm->length <= slack * radius && (damping == 0 || lm->length >= radius / slack))
            break;
        *(lm->length > radius ? &low : &high) = damping;
        const double next = damping_for(lm, radius);
        const bool is_inside = (next > low && next < high) || (next == 0 && i == 0);
        damping = is_inside ? next : fmax(sqrt(low * high), high / 1000);
    }
    if (isnan(lm->length))
        return TW_FAIL(TALWEG_NONFINITE,
                       "lm: the Jacobian is too large to square; rescale the residuals");
    const double square = lm->length * lm->length;
    *out = (tw_proposal){lm->length, square > 0 ? -(lm->curvature + lm->damping) * square / 2 : 0,
                         lm->damping > 0};
    return TALWEG_OK;
}

/* Sets the direction to the model's step over the movable unknowns. Conjugate gradients go on
 * until they have lowered their residual by the factor `forcing`. */
static talweg_status propose(tw_proposal *out, talweg_solver *solver, double radius, double forcing)
{
    const lm_state *lm = solver->state;
    TW_TRY(tw_model_mark_movable(solver));
    bool is_blocked = true;
    for (int i = 0; i < MAX_REFINEMENTS && is_blocked; i++) {
        if (lm->model.is_dense) {
            TW_TRY(propose_dense(out, solver, radius));
        } else {
            TW_TRY(tw_model_keep_movable(solver, solver->work[0], solver->current.gradient));
            TW_TRY(tw_propose(out, solver, radius, forcing));
        }
        TW_TRY(tw_model_hold_blocked(&is_blocked, solver, solver->direction));
    }
    return TALWEG_OK;
}

/* Whether the unknowns seem to go to 0 along with the residuals, which would never end. While the
 * value still plunges, they may instead be on their way to data that are far below the start. */
static bool is_vanishing(const talweg_solver *solver, tw_proposal step)
{
    const double rounding = 64 * solver->space.epsilon, value = solver->current.value;
    const double near_underflow = solver->space.fp64 ? 1e-200 : 1e-30;
    const bool plunges =
        solver->finite_trials == 0 && value < 1e-4 * solver->trial.value && value > near_underflow;
    return step.length <= sqrt(rounding) && value <= rounding * rounding * solver->start.value &&
           !plunges;
}

/* Whether the model's own minimum is too near to be worth a trial. */
static bool is_negligible(const talweg_solver *solver, tw_proposal step)
{
    const tw_point *current = &solver->current;
    const double rounding = 4 * solver->space.epsilon;
    /* A step may be short beside the largest unknown, and still be long for a small one. Then it
     * gains more than rounding each unknown could. */
    const bool is_rounding = step.length <= rounding * current->scaled_size &&
                             -step.change <= rounding * current->sensitivity;
    return !step.on_edge &&
           (-step.change <= fmax(1e-13, tw_model_epsilon(solver)) * current->value || is_rounding ||
            is_vanishing(solver, step));
}

/* Whether rounding in the residuals can explain that a step to the model's minimum fails. */
static bool promises_little(const talweg_solver *solver, tw_proposal step)
{
    return !step.on_edge &&
           -step.change <= fmax(1e-8, 64 * tw_model_epsilon(solver)) * solver->current.value;
}

static talweg_status propose_well(tw_proposal *out, talweg_solver *solver)
{
    const lm_state *lm = solver->state;
    TW_TRY(propose(out, solver, lm->radius, tw_forcing(solver) / 10));
    /* A rough solve may have missed a long, flat valley. */
    if (!lm->model.is_dense && (is_negligible(solver, *out) || promises_little(solver, *out)))
        TW_TRY(propose(out, solver, lm->radius, 64 * solver->space.epsilon));
    return TALWEG_OK;
}

/* Places the trial. Where a bound cuts the step short, the model's change is another. */
static talweg_status place(tw_proposal *step, talweg_solver *solver)
{
    const tw_point *trial = &solver->trial;
    const tw_buffer move = solver->work[0], image = solver->work[1];
    TW_TRY(tw_place(solver, solver->direction, 1));
    if (!solver->space.bounded ||
        fabs(trial->forecast - trial->start_slope) <= 1e-3 * -trial->start_slope)
        return TALWEG_OK;
    tw_sums sums;
    TW_TRY(tw_combine(NULL, &solver->space, move, TW_TERM(1, trial->x),
                      TW_TERM(-1, solver->current.x), TW_NO_TERM));
    TW_TRY(tw_multiply(&sums, solver, image, move, 0));
    step->change = trial->forecast + sums.product / 2;
    return TALWEG_OK;
}

/* `agreement` becomes the fall of the value over the model's. If it is enough, the trial is made
 * ready to be accepted. */
static talweg_status try_step(double *agreement, talweg_solver *solver, tw_proposal step)
{
    tw_point *trial = &solver->trial;
    double value = INFINITY;
    if (step.change < 0 && isfinite(trial->size))
        TW_TRY(tw_model_try(&value, solver, trial->x));
    *agreement = isfinite(value) ? (value - solver->current.value) / step.change : 0;
    if (*agreement <= 1e-4) {
        *agreement = 0;
        return TALWEG_OK;
    }
    TW_TRY(tw_model_linearise(solver, trial));
    TW_TRY(tw_measure(trial, solver, solver->direction));
    trial->value = value;
    if (isfinite(trial->slope))
        return TALWEG_OK;
    *agreement = 0; /* the Jacobian is not finite there */
    TW_TRY(tw_assign(&solver->space, trial->gradient, TW_NO_TERM));
    return tw_model_refresh(solver);
}

/* No step has lowered the value. That is a minimum if the model says so too. */
static talweg_status judge_failure(talweg_solver *solver)
{
    const double epsilon = solver->space.epsilon;
    tw_proposal step;
    TW_TRY(propose(&step, solver, 1 / epsilon, 64 * epsilon));
    solver->proven = promises_little(solver, step) ||
                     step.length <= sqrt(tw_model_epsilon(solver)) * solver->current.scaled_size;
    solver->suspect = !solver->proven;
    solver->informed = false;
    return TALWEG_OK;
}

/* If only unknowns that start at 0 have a slope, the scale says nothing of how far they must go.
 * Creeping up to data that are far larger would lead the other unknowns astray. */
static talweg_status open_region(talweg_solver *solver)
{
    lm_state *lm = solver->state;
    *lm = (lm_state){lm->model, .radius = sqrt((double)solver->space.size)};
    if (solver->current.sensitivity > 0)
        return TALWEG_OK;
    tw_proposal step;
    TW_TRY(propose_well(&step, solver));
    const double shortfall = solver->current.value / -step.change;
    if (step.on_edge && shortfall > 10 && isfinite(shortfall)) {
        TW_TRY(propose(&step, solver, 1000 * step.length * shortfall, tw_forcing(solver)));
        lm->radius = step.length;
    }
    return TALWEG_OK;
}

static talweg_status iterate(bool *moved, talweg_solver *solver)
{
    lm_state *lm = solver->state;
    bool has_changed;
    if (solver->report.iterations == MAX_ROUGH_ITERATIONS)
        TW_TRY(tw_model_sharpen(&has_changed, solver));
    if (solver->current.scaled_size > outgrown)
        TW_TRY(tw_review_scale(solver));
    TW_TRY(tw_model_refresh(solver));
    if (!solver->informed)
        TW_TRY(open_region(solver));
    solver->informed = true;
    for (int trials = 0; trials < MAX_TRIALS; trials++) {
        tw_proposal step;
        TW_TRY(propose_well(&step, solver));
        solver->proven = is_negligible(solver, step);
        if (solver->proven)
            return TALWEG_OK;
        /* A region may be too small for any step in it to show, as after a start near 0. */
        if (-step.change <= tw_noise(solver, solver->current.value) && step.on_edge) {
            if (solver->finite_trials > 0)
                break;
            lm->radius *= 1000;
            continue;
        }
        const bool is_slight = promises_little(solver, step);
        TW_TRY(place(&step, solver));
        if (solver->trial.distance == 0)
            break;
        double agreement;
        TW_TRY(try_step(&agreement, solver, step));
        solver->finite_trials++;
        if (agreement < 0.25)
            lm->radius = step.length / (agreement > 0 ? 2 : 4);
        else if (agreement > 0.75)
            lm->radius = fmax(lm->radius, step.length * (fabs(agreement - 1) < 0.01 ? 8 : 2));
        *moved = agreement > 0;
        solver->proven = !*moved && is_slight;
        if (*moved)
            tw_accept(solver);
        if (*moved || solver->proven)
            return TALWEG_OK;
    }
    return judge_failure(solver);
}

static void restart(talweg_solver *solver)
{
    tw_model *model = solver->state;
    model->fits = 0;
    model->effect = 0;
    model->is_careful = false;
}

const tw_method tw_lm = {
    .about = {"lm",
              "Levenberg-Marquardt for least squares, with optional bounds and robust losses"},
    .options = {tw_model_options, lm_options, tw_scale_options},
    .work_vectors = 3,
    .state_size = sizeof(lm_state),
    .main_callback = TALWEG_RESIDUALS,
    .iterate = iterate,
    .sharpen = tw_model_sharpen,
    .evaluate = tw_model_evaluate,
    .multiply = tw_model_multiply,
    .restart = restart,
    .plan = tw_model_plan,
    .create = tw_model_create,
    .destroy = tw_model_destroy,
};
