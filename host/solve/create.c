/* The list of methods, their options, and creating a solver from a spec. */
#include <stdlib.h>
#include <string.h>

#include "solve/call.h"

static const tw_method *const methods[] = {&tw_lbfgs,  &tw_bfgs,      &tw_cg,        &tw_gd,
                                           &tw_newton, &tw_newton_cg, &tw_linear_cg, &tw_lm};

static const talweg_option common_options[] = {
    {"dtype", TALWEG_CHOICE, 0, NULL, "the precision of every vector", "fp32 fp64"},
    {"gtol", TALWEG_NUMBER, TW_AUTO, "[0, inf)",
     "converged once no element of the gradient is larger; auto is a test that no "
     "unit of the function or the unknowns changes",
     "auto"},
    {"rtol", TALWEG_NUMBER, 0, "[0, 1)",
     "converged too once the gradient is this share of the first, or of linear-cg's rhs"},
    {"ftol", TALWEG_NUMBER, 0, "[0, inf)",
     "converged too once an iteration lowers the value by less than this share of it, or of 1"},
    {"xtol", TALWEG_NUMBER, 0, "[0, inf)",
     "converged too once an iteration moves no unknown this far"},
    {"xrtol", TALWEG_NUMBER, 0, "[0, inf)", "the same, as a share of the largest unknown"},
    {"max_iterations", TALWEG_INTEGER, 10000, "[0, 9e15]", "the iteration limit"},
    {"max_evaluations", TALWEG_INTEGER, 9e15, "[1, 9e15]",
     "the most calls of the objective, of lm's residuals at trial points, or of linear-cg's "
     "product"},
    {"lanczos_steps", TALWEG_INTEGER, 200, "[1, 10000]",
     "the most products spent on classing a point, or on seeking a way out of a saddle"},
    {0},
};

/* These define the problem, or shape the solver's buffers. */
static const char *const fixed_options[] = {"dtype", "history",   "lower",     "upper",
                                            "l1",    "scale",     "residuals", "jacobian",
                                            "loss",  "loss_scale"};

static talweg_status list_options(tw_spec *out, const tw_method *method)
{
    *out = (tw_spec){.owner = method->about.name};
    for (size_t i = 0; i < TW_COUNT(method->options); i++)
        tw_spec_add(out, method->options[i]);
    tw_spec_add(out, common_options);
    return tw_spec_parse(out, method->defaults ? method->defaults : "");
}

const talweg_method *talweg_method_at(size_t index)
{
    return index < TW_COUNT(methods) ? &methods[index]->about : NULL;
}

bool talweg_method_option_at(talweg_option *out, const talweg_method *method, size_t index)
{
    tw_spec spec;
    if (!out || !method || list_options(&spec, (const tw_method *)method) != TALWEG_OK ||
        index >= spec.count)
        return false;
    *out = *spec.options[index];
    out->initial = spec.values[index];
    return true;
}

static talweg_status check_options(const tw_spec *spec)
{
    const double c1 = tw_option_or(spec, "c1", 0), c2 = tw_option_or(spec, "c2", 1);
    if (c1 >= c2)
        return TW_FAIL(TALWEG_INVALID, "%s: c1=%s is not below c2=%s; give a smaller c1",
                       spec->owner, tw_format_number(c1).text, tw_format_number(c2).text);
    const double lower = tw_option_or(spec, "lower", 0), upper = tw_option_or(spec, "upper", 0);
    if (lower > upper)
        return TW_FAIL(TALWEG_INVALID, "%s: lower=%s is above upper=%s", spec->owner,
                       tw_format_number(lower).text, tw_format_number(upper).text);
    return TALWEG_OK;
}

/* People also write "L-BFGS" and "newton_cg". */
static bool is_named(const tw_method *method, tw_word typed)
{
    const char *name = method->about.name;
    for (int i = 0; i < typed.length; i++) {
        name += *name == '-';
        if (strchr("-_", typed.start[i]))
            continue;
        if (!*name || !tw_word_is((tw_word){typed.start + i, 1}, (char[]){*name++, 0}))
            return false;
    }
    return !*name;
}

static talweg_status find_method(const tw_method **out, tw_word name)
{
    for (size_t i = 0; i < TW_COUNT(methods); i++)
        if (is_named(methods[i], name)) {
            *out = methods[i];
            return TALWEG_OK;
        }
    if (name.length)
        tw_set_error("unknown method \"%.*s\" (methods:", name.length, name.start);
    else
        tw_set_error("a solver's spec begins with its method (methods:");
    for (size_t i = 0; i < TW_COUNT(methods); i++)
        tw_append_error(" %s%s", methods[i]->about.name, i + 1 < TW_COUNT(methods) ? "," : ")");
    return TALWEG_INVALID;
}

static talweg_status parse_spec(talweg_solver *solver, const char *text)
{
    const char *options;
    TW_TRY(find_method(&solver->method, tw_spec_name(text, &options)));
    TW_TRY(list_options(&solver->spec, solver->method));
    TW_TRY(tw_spec_parse(&solver->spec, options));
    return check_options(&solver->spec);
}

enum {
    SHARED_VECTORS = 7
};

static tw_buffer *vector_at(talweg_solver *solver, size_t index)
{
    tw_buffer *const shared[SHARED_VECTORS] = {
        &solver->current.x, &solver->current.gradient, &solver->trial.x,  &solver->trial.gradient,
        &solver->kept.x,    &solver->kept.gradient,    &solver->direction};
    return index < SHARED_VECTORS ? shared[index] : &solver->work[index - SHARED_VECTORS];
}

static talweg_status set_traits(tw_space *space, const tw_spec *spec)
{
    const double lower = tw_option_or(spec, "lower", -INFINITY);
    const double upper = tw_option_or(spec, "upper", INFINITY);
    const double scale = tw_option_or(spec, "scale", TW_AUTO), l1 = tw_option_or(spec, "l1", 0);
    tw_trait *traits = space->traits;
    traits[TW_LOWER].common = tw_round_inwards(space, lower, INFINITY);
    traits[TW_UPPER].common = tw_round_inwards(space, upper, -INFINITY);
    traits[TW_SCALE].common = scale == TW_AUTO ? 1 : scale;
    traits[TW_L1] = (tw_trait){.common = l1, .given = l1 > 0};
    space->bounded = isfinite(lower) || isfinite(upper) || l1 > 0;
    return l1 > 0 ? tw_spread_trait(space, TW_L1) : TALWEG_OK;
}

static talweg_status allocate(talweg_solver *solver)
{
    const tw_method *method = solver->method;
    tw_space *space = &solver->space;
    const size_t vectors = SHARED_VECTORS + method->work_vectors;
    uint64_t bytes = 0;
    if (method->plan)
        TW_TRY(method->plan(&bytes, solver));
    const talweg_status room =
        tw_check_room(space->device, bytes + vectors * tw_vector_bytes(space), method->about.name);
    if (room != TALWEG_OK)
        return TW_FAIL(room, "%s; cg, and lbfgs with a short history, need the least",
                       talweg_last_error());

    TW_TRY(tw_space_open(space, (size_t)tw_option_or(&solver->spec, "history", 0)));
    TW_TRY(set_traits(space, &solver->spec));
    for (size_t i = 0; i < vectors; i++)
        TW_TRY(tw_vector_create(vector_at(solver, i), space));
    solver->state = calloc(1, tw_max(method->state_size, 1));
    if (!solver->state)
        return TW_OUT_OF_MEMORY();
    return method->create ? method->create(solver) : TALWEG_OK;
}

static talweg_status build(talweg_solver *solver, talweg_device *device, const char *spec,
                           size_t size)
{
    TW_TRY(parse_spec(solver, spec));
    if (size == 0)
        return TW_FAIL(TALWEG_INVALID, "%s: a problem needs at least one unknown",
                       solver->spec.owner);
    TW_TRY(tw_space_plan(&solver->space, device, size, tw_solver_option(solver, "dtype") != 0));
    TW_TRY(allocate(solver));
    tw_solver_restart(solver);
    return TALWEG_OK;
}

talweg_status talweg_solver_create(talweg_solver **out, talweg_device *device, const char *spec,
                                   size_t size)
{
    TW_REQUIRE(out);
    *out = NULL;
    TW_REQUIRE(device);
    TW_REQUIRE(spec);
    talweg_solver *solver = calloc(1, sizeof *solver);
    if (!solver)
        return TW_OUT_OF_MEMORY();
    const talweg_status status = build(solver, device, spec, size);
    if (status == TALWEG_OK)
        *out = solver;
    else
        talweg_solver_destroy(solver);
    return status;
}

void talweg_solver_destroy(talweg_solver *solver)
{
    if (!solver)
        return;
    tw_close_callbacks(solver);
    if (solver->state && solver->method->destroy)
        solver->method->destroy(solver);
    free(solver->state);
    for (size_t i = 0; solver->space.device && i < SHARED_VECTORS + TW_MAX_WORK; i++)
        tw_buffer_release(solver->space.device, vector_at(solver, i));
    tw_space_close(&solver->space);
    free(solver);
}

talweg_status talweg_solver_set(talweg_solver *solver, const char *key, double value)
{
    TW_REQUIRE(solver);
    TW_REQUIRE(key);
    tw_spec spec = solver->spec;
    TW_TRY(tw_spec_set(&spec, key, value));
    for (size_t i = 0; i < TW_COUNT(fixed_options); i++)
        if (tw_word_is(tw_word_of(key), fixed_options[i]))
            return TW_FAIL(TALWEG_INVALID,
                           "%s: %s is fixed once the solver exists; give it in the spec",
                           spec.owner, fixed_options[i]);
    TW_TRY(check_options(&spec));
    solver->spec = spec;
    solver->report.outcome = TALWEG_RUNNING;
    solver->course.idle = 0;
    return TALWEG_OK;
}

talweg_status talweg_solver_get(double *out, const talweg_solver *solver, const char *key)
{
    TW_REQUIRE(out);
    TW_REQUIRE(solver);
    TW_REQUIRE(key);
    size_t index;
    TW_TRY(tw_spec_find(&index, &solver->spec, tw_word_of(key)));
    *out = solver->spec.values[index];
    return TALWEG_OK;
}
