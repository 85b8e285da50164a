/* BFGS on a dense estimate H of the inverse Hessian, kept as a number times a matrix. */
#include "solve/dense.h"
#include "solve/scale.h"
#include "solve/search.h"

typedef struct {
    tw_buffer matrix;
    double scale; /* 0 until there is an estimate */
} bfgs_state;

static talweg_status plan(uint64_t *bytes, const talweg_solver *solver)
{
    return tw_matrices_plan(bytes, solver, 1);
}

static talweg_status create(talweg_solver *solver)
{
    bfgs_state *bfgs = solver->state;
    return tw_matrix_create(&bfgs->matrix, &solver->space);
}

static void destroy(talweg_solver *solver)
{
    bfgs_state *bfgs = solver->state;
    tw_buffer_release(solver->space.device, &bfgs->matrix);
}

static void restart(talweg_solver *solver)
{
    bfgs_state *bfgs = solver->state;
    bfgs->scale = 0;
}

static talweg_status aim(talweg_solver *solver)
{
    const bfgs_state *bfgs = solver->state;
    TW_TRY(tw_matrix_apply(&solver->space, solver->direction, TW_TERM(-bfgs->scale, bfgs->matrix),
                           solver->current.gradient));
    return tw_place(solver, solver->direction, 1);
}

/* H += s u' + u s', with u chosen so that H y = s. Both s and y are in their own units, which
 * differ by `ratio`, and `sy` is their product. */
static talweg_status update(talweg_solver *solver, tw_buffer s, tw_buffer y, double sy,
                            double ratio)
{
    bfgs_state *bfgs = solver->state;
    const tw_space *space = &solver->space;
    const tw_buffer u = solver->direction;
    tw_sums image;
    TW_TRY(tw_matrix_apply(space, u, TW_TERM(1, bfgs->matrix), y));
    TW_TRY(tw_survey(&image, space, u, TW_TERM(1, y)));
    /* BFGS corrects an H that is too large much faster than one that is too small. */
    bfgs->scale = fmax(bfgs->scale, ratio * sy / image.product);
    const double of_s = (image.product / sy + ratio / bfgs->scale) / sy / 2;
    TW_TRY(tw_combine(NULL, space, u, TW_TERM(of_s, s), TW_TERM(-1 / sy, u), TW_NO_TERM));
    return tw_matrix_add_outer(space, bfgs->matrix, s, u);
}

static talweg_status learn(talweg_solver *solver)
{
    bfgs_state *bfgs = solver->state;
    const tw_space *space = &solver->space;
    const tw_point *current = &solver->current, *old = &solver->trial;
    const double s_unit = tw_unit_of(current->distance);
    const double y_unit = tw_unit_of(fmax(current->norm, old->norm));
    const tw_buffer s = old->x, y = old->gradient;
    tw_sums change;
    TW_TRY(tw_combine(NULL, space, s, TW_TERM(1 / s_unit, current->x), TW_TERM(-1 / s_unit, old->x),
                      TW_NO_TERM));
    TW_TRY(tw_combine(&change, space, y, TW_TERM(1 / y_unit, current->gradient),
                      TW_TERM(-1 / y_unit, old->gradient), TW_TERM(1, s)));
    if (!tw_is_curved(solver, change.product * s_unit * y_unit))
        return TALWEG_OK;
    if (!solver->informed) {
        const int power = space->traits[TW_SCALE].varies ? 2 : 0; /* a common factor is learned */
        TW_TRY(tw_matrix_shift(space, bfgs->matrix, TW_TERM(0, bfgs->matrix), 1, power));
        bfgs->scale = 0;
        solver->informed = true;
    }
    return update(solver, s, y, change.product, s_unit / y_unit);
}

static talweg_status iterate(bool *moved, talweg_solver *solver)
{
    return tw_descend(moved, solver, (tw_descent){aim, learn});
}

const tw_method tw_bfgs = {
    .about = {"bfgs", "Dense quasi-Newton"},
    .options = {tw_search_options, tw_scale_options},
    .state_size = sizeof(bfgs_state),
    .iterate = iterate,
    .restart = restart,
    .plan = plan,
    .create = create,
    .destroy = destroy,
};

static talweg_status check_call(const talweg_solver *solver, size_t count)
{
    const size_t size = solver->space.size;
    return tw_check_access(solver, &tw_bfgs, "inverse Hessian", count, size * size);
}

talweg_status talweg_solver_read_inverse(talweg_solver *solver, double *matrix, size_t count)
{
    TW_REQUIRE(solver);
    TW_REQUIRE(matrix);
    TW_TRY(check_call(solver, count));
    const bfgs_state *bfgs = solver->state;
    TW_TRY(tw_space_read(&solver->space, bfgs->matrix.handle, matrix, count));
    for (size_t i = 0; i < count; i++)
        matrix[i] = bfgs->scale > 0 ? bfgs->scale * matrix[i] : i % (solver->space.size + 1) == 0;
    return TALWEG_OK;
}

talweg_status talweg_solver_write_inverse(talweg_solver *solver, const double *matrix, size_t count)
{
    TW_REQUIRE(solver);
    TW_REQUIRE(matrix);
    TW_TRY(check_call(solver, count));
    bfgs_state *bfgs = solver->state;
    TW_TRY(tw_write_vector(solver, "matrix", bfgs->matrix, matrix, count));
    bfgs->scale = 1;
    solver->informed = true;
    return TALWEG_OK;
}
