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
