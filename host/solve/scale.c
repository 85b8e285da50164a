/* An unknown that is measured in small units is large, and has a small gradient. So where sizes
 * come from units, multiplying the gradient by them makes it more even. Where they come from
 * chance, as in a random start, it does the opposite, and they would make a poor scale. */
#include "solve/scale.h"

const talweg_option tw_scale_options[] = {
    {"scale", TALWEG_NUMBER, TW_AUTO, "(0, inf)",
     "the typical size of every unknown; auto infers one for each", "auto"},
    {0},
};

/* How much the variance of log2 of the gradient must fall. */
static const double least_gain = 4;

bool tw_has_automatic_scale(const talweg_solver *solver)
{
    /* A trust region that the caller gives is in the caller's units. */
    return tw_solver_option(solver, "scale") == TW_AUTO && !solver->space.traits[TW_SCALE].given &&
           !tw_is_given(solver, "radius") && !tw_is_given(solver, "max_radius");
}

void tw_reset_scale(talweg_solver *solver)
{
    tw_trait *scale = &solver->space.traits[TW_SCALE];
    scale->varies = false;
    scale->common = tw_unit_of(solver->current.size);
    tw_forget_scaled_state(solver);
}

talweg_status tw_scale_by_sizes(talweg_solver *solver)
{
    tw_space *space = &solver->space;
    tw_point *current = &solver->current;
    TW_TRY(tw_spread_trait(space, TW_SCALE));
    tw_forget_scaled_state(solver);
    TW_TRY(TW_LAUNCH(space, TW_TAKE_SIZES, space->tiles, TW_TILES(space),
                     TW_BUFFER(space->traits[TW_SCALE].values), TW_BUFFER(current->x),
                     TW_TRAITS(space)));
    const double old_norm = current->scaled_norm;
    TW_TRY(tw_measure(current, solver, (tw_buffer){0}));
    solver->start.scaled_norm *= current->scaled_norm / old_norm;
    return TALWEG_OK;
}

talweg_status tw_review_scale(talweg_solver *solver)
{
    const tw_space *space = &solver->space;
    const tw_point *current = &solver->current;
    if (!tw_has_automatic_scale(solver) || space->size == 1 || current->sensitivity == 0)
        return TALWEG_OK;
    double row[4];
    TW_TRY(TW_LAUNCH(space, TW_COMPARE_SCALES, space->tiles, TW_TILES(space), TW_BUFFER(current->x),
                     TW_BUFFER(current->gradient),
                     TW_REAL(space, 1 / tw_unit_of(current->scaled_norm)),
                     TW_REAL(space, 1 / tw_unit_of(current->sensitivity)), TW_TRAITS(space)));
    TW_TRY(tw_space_collect(row, space, 4));
    const double count = row[0], by_scale = row[1] / count, by_size = row[2] / count;
    const double gain = row[3] / count - (by_scale * by_scale - by_size * by_size);
    return gain > least_gain ? tw_scale_by_sizes(solver) : TALWEG_OK;
}
