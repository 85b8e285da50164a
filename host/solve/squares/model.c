#include "solve/squares/model.h"

#include <float.h>

#include "solve/dense.h"
#include "solve/squares/differences.h"

enum {
    MIN_SLAB_ROWS = 128,
    RESIDUAL_VECTORS = 5
};

const talweg_option tw_model_options[] = {
    {"residuals", TALWEG_INTEGER, 1, "[1, 9e15]", "the number of residuals"},
    {"jacobian", TALWEG_CHOICE, 0, NULL,
     "whether the solver keeps the Jacobian, or gets its products", "dense products"},
    {"loss", TALWEG_CHOICE, TW_LINEAR, NULL, "the function of each squared residual that is summed",
     "linear soft_l1 huber cauchy arctan"},
    {"loss_scale", TALWEG_NUMBER, 1, "(0, inf)", "the size from which a residual is an outlier"},
    {"differences", TALWEG_CHOICE, 0, NULL, "how a missing Jacobian is estimated",
     "forward central"},
    {"difference_step", TALWEG_NUMBER, TW_AUTO, "(0, 1)",
     "the step of those differences, as a share of each unknown", "auto"},
    {"residual_epsilon", TALWEG_NUMBER, 0, "[0, 1)",
     "the relative rounding of the residuals, if it is coarser than that of dtype"},
    {0},
};

static size_t residual_count(const talweg_solver *solver)
{
    return (size_t)tw_solver_option(solver, "residuals");
}

/* With at least as many rows as J has columns, the slabs' products take about as much room as J. */
static size_t slab_rows(const talweg_solver *solver)
{
    return tw_max(MIN_SLAB_ROWS, solver->space.size);
}

static size_t slab_count(const talweg_solver *solver)
{
    return tw_divide_up(residual_count(solver), slab_rows(solver));
}

static size_t slab_bytes(const talweg_solver *solver)
{
    return slab_count(solver) * (solver->space.size + 1) * tw_vector_bytes(&solver->space);
}

static size_t jacobian_bytes(const talweg_solver *solver)
{
    const tw_space *space = &solver->space;
    return (residual_count(solver) * space->size + space->width) * space->element_bytes;
}

talweg_status tw_model_plan(uint64_t *bytes, const talweg_solver *solver)
{
    const tw_space *space = &solver->space;
    const size_t m = residual_count(solver),
                 most = space->device->info.max_allocation / space->element_bytes;
    if (!tw_is_given(solver, "residuals"))
        return TW_FAIL(TALWEG_INVALID,
                       "lm needs the number of residuals, as in \"lm residuals=100\"");
    if (m > most - space->width)
        return TW_FAIL(TALWEG_NO_MEMORY, "%zu residuals are more than one buffer holds on %s", m,
                       space->device->info.name);
    *bytes = RESIDUAL_VECTORS * m * space->element_bytes + tw_vector_bytes(space);
    if (tw_solver_option(solver, "jacobian") != 0)
        return TALWEG_OK;
    uint64_t matrices;
    if (m > (most - space->width) / space->size ||
        tw_matrices_plan(&matrices, solver, 2) != TALWEG_OK)
        return TW_FAIL(TALWEG_NO_MEMORY,
                       "lm: a dense Jacobian of %zu by %zu is too large for %s; give its products",
                       m, space->size, space->device->info.name);
    *bytes += matrices + jacobian_bytes(solver) + slab_bytes(solver);
    return TALWEG_OK;
}

static tw_buffer *residual_vector(tw_model *model, size_t index)
{
    tw_buffer *const vectors[RESIDUAL_VECTORS] = {&model->residuals, &model->pulls, &model->weights,
                                                  &model->others[0], &model->others[1]};
    return vectors[index];
}

talweg_status tw_model_create(talweg_solver *solver)
{
    tw_model *model = solver->state;
    const tw_space *space = &solver->space;
    TW_TRY(tw_space_plan(&model->space, space->device, residual_count(solver), space->fp64));
    TW_TRY(tw_space_open(&model->space, 0));
    for (size_t i = 0; i < RESIDUAL_VECTORS; i++)
        TW_TRY(tw_vector_create(residual_vector(model, i), &model->space));
    TW_TRY(tw_vector_create(&model->movable, space));
    TW_TRY(tw_scatter(space, model->movable, 0, space->size, 0));
    model->is_dense = tw_solver_option(solver, "jacobian") == 0;
    if (!model->is_dense)
        return TALWEG_OK;
    TW_TRY(tw_buffer_create(&model->jacobian, space->device, jacobian_bytes(solver)));
    TW_TRY(tw_buffer_create(&model->slabs, space->device, slab_bytes(solver)));
    TW_TRY(tw_matrix_create(&model->matrix, space));
    return tw_matrix_create(&model->factor, space);
}

void tw_model_destroy(talweg_solver *solver)
{
    tw_model *model = solver->state;
    tw_buffer *const buffers[] = {&model->movable, &model->jacobian, &model->slabs, &model->matrix,
                                  &model->factor};
    for (size_t i = 0; i < TW_COUNT(buffers); i++)
        tw_buffer_release(solver->space.device, buffers[i]);
    for (size_t i = 0; i < RESIDUAL_VECTORS; i++)
        tw_buffer_release(solver->space.device, residual_vector(model, i));
    tw_space_close(&model->space);
}

static double loss_scale(const talweg_solver *solver)
{
    return tw_solver_option(solver, "loss") == TW_LINEAR ? 1
                                                         : tw_solver_option(solver, "loss_scale");
}

/* The last arguments of a pass that knows the loss. */
#define LOSS(solver)                                                                               \
    TW_INT((int)tw_solver_option(solver, "loss")), TW_REAL(&(solver)->space, 1 / loss_scale(solver))

talweg_status tw_model_try(double *value, talweg_solver *solver, tw_buffer x)
{
    tw_model *model = solver->state;
    double row[4];
    TW_TRY(tw_call(NULL, solver, TALWEG_RESIDUALS, x, (tw_buffer){0}, model->others[0]));
    TW_TRY(TW_LAUNCH(&model->space, TW_SUM_LOSSES, model->space.tiles, TW_TILES(&model->space),
                     TW_BUFFER(model->others[0]), LOSS(solver)));
    TW_TRY(tw_space_collect(row, &model->space, 2));
    *value = row[0] * loss_scale(solver) * loss_scale(solver) / 2;
    model->largest = row[3];
    if (isfinite(*value) && isfinite(model->largest))
        return TALWEG_OK;
    *value = INFINITY;
    return tw_assign(&model->space, model->others[0], TW_NO_TERM); /* as for a gradient */
}

static talweg_status multiply_jacobian_by_itself(const talweg_solver *solver, tw_buffer gradient)
{
    const tw_model *model = solver->state;
    const tw_space *space = &solver->space;
    const size_t n = space->size, slabs = slab_count(solver);
    TW_TRY(TW_LAUNCH(space, TW_MULTIPLY_SLABS, slabs * (n / TW_DENSE_PATCH + 1) * space->vectors,
                     TW_BUFFER(model->slabs), TW_BUFFER(model->jacobian), TW_BUFFER(model->weights),
                     TW_BUFFER(model->pulls), TW_ULONG(model->space.size), TW_UINT(n),
                     TW_UINT(slab_rows(solver))));
    return TW_LAUNCH(space, TW_ADD_SLABS, (n + 1) * space->vectors, TW_BUFFER(model->matrix),
                     TW_BUFFER(gradient), TW_BUFFER(model->slabs), TW_UINT(slabs), TW_UINT(n));
}

talweg_status tw_model_linearise(talweg_solver *solver, const tw_point *point)
{
    tw_model *model = solver->state;
    model->fits = 0;
    tw_buffer_swap(&model->residuals, &model->others[0]);
    TW_TRY(TW_LAUNCH(&model->space, TW_WEIGH_RESIDUALS, model->space.tiles, TW_TILES(&model->space),
                     TW_BUFFER(model->residuals), TW_BUFFER(model->pulls),
                     TW_BUFFER(model->weights), LOSS(solver)));
    if (!model->is_dense) {
        TW_TRY(tw_call(NULL, solver, TALWEG_TRANSPOSED_PRODUCT, point->x, model->pulls,
                       point->gradient));
    } else {
        TW_TRY(
            solver->callbacks[TALWEG_JACOBIAN].function
                ? tw_call(NULL, solver, TALWEG_JACOBIAN, point->x, (tw_buffer){0}, model->jacobian)
                : tw_estimate_jacobian(solver, point->x));
        TW_TRY(multiply_jacobian_by_itself(solver, point->gradient));
    }
    model->fits = point->x.serial;
    return TALWEG_OK;
}

/* Squares that underflow or overflow would make any start look like a minimum. */
static talweg_status check_range(const talweg_solver *solver)
{
    const double largest = ((const tw_model *)solver->state)->largest;
    const double least = 256 * sqrt(solver->space.fp64 ? DBL_MIN : FLT_MIN);
    if (largest == 0 || (largest >= least && largest <= 1 / least))
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID,
                   "lm: the largest residual at the start, %g, is too %s to square; rescale the "
                   "residuals%s",
                   largest, largest < least ? "small" : "large",
                   solver->space.fp64 ? "" : ", or use fp64");
}

talweg_status tw_model_evaluate(double *value, talweg_solver *solver, const tw_point *point)
{
    TW_TRY(tw_model_try(value, solver, point->x));
    if (!isfinite(*value))
        return TALWEG_OK;
    if (!solver->started)
        TW_TRY(check_range(solver));
    return tw_model_linearise(solver, point);
}

talweg_status tw_model_refresh(talweg_solver *solver)
{
    const tw_model *model = solver->state;
    if (model->fits == solver->current.x.serial)
        return TALWEG_OK;
    double value;
    TW_TRY(tw_model_evaluate(&value, solver, &solver->current));
    return isfinite(value)
               ? TALWEG_OK
               : TW_FAIL(TALWEG_NONFINITE, "lm: the residuals at x are no longer finite");
}

talweg_status tw_model_sharpen(bool *has_changed, talweg_solver *solver)
{
    tw_model *model = solver->state;
    *has_changed = model->is_dense && !solver->callbacks[TALWEG_JACOBIAN].function &&
                   !model->is_careful && tw_solver_option(solver, "difference_step") == TW_AUTO &&
                   solver->current.value > 0;
    if (!*has_changed)
        return TALWEG_OK;
    model->is_careful = true;
    model->fits = 0;
    solver->informed = false;
    TW_TRY(tw_model_refresh(solver));
    return tw_measure(&solver->current, solver, (tw_buffer){0});
}

static talweg_status multiply_elements(const tw_space *space, tw_buffer out, tw_buffer a,
                                       tw_buffer b)
{
    return TW_LAUNCH(space, TW_MULTIPLY_ELEMENTS, space->tiles, TW_TILES(space), TW_BUFFER(out),
                     TW_BUFFER(a), TW_BUFFER(b));
}

talweg_status tw_model_keep_movable(const talweg_solver *solver, tw_buffer out, tw_buffer vector)
{
    const tw_model *model = solver->state;
    return multiply_elements(&solver->space, out, vector, model->movable);
}

talweg_status tw_model_multiply(talweg_solver *solver, tw_buffer out, tw_buffer vector)
{
    const tw_model *model = solver->state;
    const tw_buffer x = solver->current.x, image = model->others[1];
    if (model->is_dense) {
        TW_TRY(tw_matrix_apply(&solver->space, out, TW_TERM(1, model->matrix), vector));
    } else {
        TW_TRY(tw_call(NULL, solver, TALWEG_JACOBIAN_PRODUCT, x, vector, image));
        if (tw_solver_option(solver, "loss") != TW_LINEAR)
            TW_TRY(multiply_elements(&model->space, image, image, model->weights));
        TW_TRY(tw_call(NULL, solver, TALWEG_TRANSPOSED_PRODUCT, x, image, out));
    }
    return solver->space.bounded ? tw_model_keep_movable(solver, out, out) : TALWEG_OK;
}

static talweg_status mark(const talweg_solver *solver, tw_buffer direction, bool refine)
{
    const tw_model *model = solver->state;
    const tw_space *space = &solver->space;
    return TW_LAUNCH(space, TW_MARK_MOVABLE, space->tiles, TW_TILES(space),
                     TW_BUFFER(model->movable), TW_BUFFER(solver->current.x),
                     TW_BUFFER(solver->current.gradient), TW_BUFFER(direction), TW_INT(refine),
                     TW_TRAITS(space));
}

talweg_status tw_model_mark_movable(talweg_solver *solver)
{
    return solver->space.bounded ? mark(solver, solver->direction, false) : TALWEG_OK;
}

talweg_status tw_model_hold_blocked(bool *any, talweg_solver *solver, tw_buffer direction)
{
    double row[4] = {0};
    if (solver->space.bounded) {
        TW_TRY(mark(solver, direction, true));
        TW_TRY(tw_space_collect(row, &solver->space, 2));
    }
    *any = row[0] > 0;
    return TALWEG_OK;
}

talweg_status tw_model_factor(const talweg_solver *solver, tw_buffer rhs, double unit,
                              double damping, double margin)
{
    const tw_model *model = solver->state;
    const tw_space *space = &solver->space;
    TW_TRY(TW_LAUNCH(space, TW_DAMP, space->size * space->size, TW_BUFFER(model->factor),
                     TW_BUFFER(rhs), TW_BUFFER(model->matrix), TW_BUFFER(solver->current.gradient),
                     TW_BUFFER(model->movable), TW_UINT(space->size), TW_REAL(space, 1 / unit),
                     TW_REAL(space, damping / unit), TW_REAL(space, margin), TW_TRAITS(space)));
    return tw_matrix_factor(space, model->factor);
}
