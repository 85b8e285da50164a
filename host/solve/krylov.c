#include "solve/krylov.h"

static talweg_status head(tw_krylov *cg, const tw_space *space, double carry)
{
    return tw_combine_scaled(&cg->of_heading, space, cg->heading, -1,
                             TW_SCALED_TERM(-1 / cg->unit, cg->residual, 2),
                             TW_TERM(carry, cg->heading), TW_SCALED_TERM(1, cg->solution, -1));
}

talweg_status tw_krylov_begin(tw_krylov *cg, const tw_space *space, double peak)
{
    cg->unit = tw_unit_of(peak);
    cg->residual_peak = peak;
    cg->change = 0;
    TW_TRY(head(cg, space, 0));
    cg->residual_square = cg->of_heading.square;
    return TALWEG_OK;
}

talweg_status tw_krylov_multiply(tw_krylov *cg, talweg_solver *solver)
{
    tw_sums image;
    TW_TRY(tw_multiply(&image, solver, cg->image, cg->heading,
                       tw_scaled_reach(solver) / cg->of_heading.peak));
    cg->curvature = image.product;
    return TALWEG_OK;
}

double tw_krylov_best_step(const tw_krylov *cg)
{
    return cg->unit * cg->residual_square / cg->curvature;
}

talweg_status tw_krylov_advance(tw_krylov *cg, const tw_space *space, double step, bool turn)
{
    double row[4];
    TW_TRY(TW_LAUNCH(space, TW_ADVANCE, space->tiles, TW_TILES(space), TW_BUFFER(cg->solution),
                     TW_BUFFER(cg->residual), TW_BUFFER(cg->heading), TW_BUFFER(cg->image),
                     TW_REAL(space, step), TW_REAL(space, 1 / cg->unit), TW_TRAITS(space)));
    TW_TRY(tw_space_collect(row, space, 2));
    const double old_square = cg->residual_square;
    cg->change += step * (step * cg->curvature / 2 - cg->unit * old_square);
    cg->residual_square = row[0];
    cg->residual_peak = row[2];
    cg->solution_peak = row[3];
    return turn ? head(cg, space, cg->residual_square / old_square) : TALWEG_OK;
}

talweg_status tw_krylov_begin_step(tw_krylov *cg, talweg_solver *solver, double peak)
{
    *cg = (tw_krylov){solver->direction, solver->work[0], solver->work[1], solver->work[2]};
    TW_TRY(tw_assign(&solver->space, cg->solution, TW_NO_TERM));
    return tw_krylov_begin(cg, &solver->space, peak);
}

/* The step along the heading from a solution of the given length to the region's edge. */
static double step_to_edge(const tw_krylov *cg, double length, double radius)
{
    const double pp = cg->of_heading.square, pz = cg->of_heading.product;
    const double room = fmax((radius - length) * (radius + length), 0);
    return room / (pz + sqrt(pz * pz + pp * room));
}

double tw_forcing(const talweg_solver *solver)
{
    const double fallen = solver->current.scaled_norm / solver->start.scaled_norm;
    return fmax(fmin(0.1, sqrt(fallen)), solver->space.epsilon);
}

talweg_status tw_propose(tw_proposal *out, talweg_solver *solver, double radius, double forcing)
{
    const tw_space *space = &solver->space;
    const tw_point *current = &solver->current;
    tw_krylov cg;
    TW_TRY(tw_krylov_begin_step(&cg, solver, current->scaled_norm));
    const double goal = forcing * forcing * cg.residual_square;
    const size_t steps = tw_min((size_t)tw_solver_option(solver, "cg_steps"), 10 * space->size);

    *out = (tw_proposal){0};
    for (size_t i = 0; i < steps && !out->on_edge && cg.residual_square > goal; i++) {
        TW_TRY(tw_krylov_multiply(&cg, solver));
        const double to_edge = step_to_edge(&cg, out->length, radius);
        out->on_edge = cg.curvature <= 0 || tw_krylov_best_step(&cg) >= to_edge;
        const double step = out->on_edge ? to_edge : tw_krylov_best_step(&cg);
        const tw_sums p = cg.of_heading;
        out->length = sqrt(out->length * out->length + step * (2 * p.product + step * p.square));
        TW_TRY(tw_krylov_advance(&cg, space, step, !out->on_edge));
    }
    out->change = cg.change;
    return TALWEG_OK;
}
