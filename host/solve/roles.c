/* The caller's way to a solver's vectors. */
#include <stdlib.h>

#include "solve/solver.h"

typedef struct {
    const char *name;
    const char *method; /* the only one that has the role; NULL is all */
    size_t offset;      /* of its buffer in the solver */
    double inside;      /* of a bound, the side that it allows */
    bool read_only;
} role_row;

static const role_row roles[] = {
    {"x", NULL, offsetof(talweg_solver, current.x)},
    {"gradient", NULL, offsetof(talweg_solver, current.gradient), .read_only = true},
    {"lower", "lbfgs", offsetof(talweg_solver, space.lower.values), INFINITY},
    {"upper", "lbfgs", offsetof(talweg_solver, space.upper.values), -INFINITY},
    {"rhs", "linear-cg", offsetof(talweg_solver, work[TW_RHS])},
};

static bool has_role(const talweg_solver *solver, const role_row *role)
{
    return !role->method || tw_word_is(tw_word_of(solver->spec.owner), role->method);
}

static talweg_status find_role(const role_row **out, const talweg_solver *solver, const char *name)
{
    for (const role_row *role = roles; role < roles + TW_COUNT(roles); role++) {
        if (!tw_word_is(tw_word_of(name), role->name))
            continue;
        *out = role;
        return has_role(solver, role) ? TALWEG_OK
                                      : TW_FAIL(TALWEG_INVALID, "%s has no \"%s\"; use %s",
                                                solver->spec.owner, role->name, role->method);
    }
    tw_set_error("%s: unknown role \"%s\" (roles:", solver->spec.owner, name);
    for (size_t i = 0; i < TW_COUNT(roles); i++)
        if (has_role(solver, &roles[i]))
            tw_append_error("%s %s", i ? "," : "", roles[i].name);
    tw_append_error(")");
    return TALWEG_INVALID;
}

static talweg_status find_writable_role(const role_row **out, const talweg_solver *solver,
                                        const char *name)
{
    TW_TRY(tw_check_idle(solver));
    TW_TRY(find_role(out, solver, name));
    if ((*out)->read_only)
        return TW_FAIL(TALWEG_INVALID, "%s: \"%s\" comes from the callback, and cannot be written",
                       solver->spec.owner, (*out)->name);
    return TALWEG_OK;
}

static talweg_status check_count(const talweg_solver *solver, const role_row *role, size_t count)
{
    if (count == solver->space.size)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID, "%s: \"%s\" has %zu elements, not %zu", solver->spec.owner,
                   role->name, solver->space.size, count);
}

/* Turns a bound that is one number into a whole vector of it. */
static talweg_status spread(tw_bound *bound, const tw_space *space)
{
    if (bound->stride)
        return TALWEG_OK;
    tw_real element;
    double value;
    TW_TRY(tw_read_bytes(space->device, bound->values.handle, 0, &element, space->element_bytes));
    tw_space_decode(&value, space, &element, 1);

    tw_buffer values;
    TW_TRY(tw_vector_create(&values, space));
    const talweg_status status = tw_fill(space, values, value);
    if (status == TALWEG_OK) {
        const tw_buffer single = bound->values;
        *bound = (tw_bound){values, 1};
        values = single;
    }
    tw_buffer_release(space->device, &values);
    return status;
}

static talweg_status find_buffer(cl_mem *out, talweg_solver *solver, const role_row *role)
{
    tw_space *space = &solver->space;
    if (role->inside != 0)
        TW_TRY(spread(role->inside > 0 ? &space->lower : &space->upper, space));
    *out = ((const tw_buffer *)((const char *)solver + role->offset))->handle;
    return TALWEG_OK;
}

static void note_write(talweg_solver *solver, const role_row *role)
{
    solver->space.bounded |= role->inside != 0;
    tw_solver_restart(solver);
}

static talweg_status encode(char *out, const talweg_solver *solver, const role_row *role,
                            const double *values, size_t count)
{
    const tw_space *space = &solver->space;
    for (size_t i = 0; i < count; i++) {
        const bool is_bound = role->inside != 0;
        const double value =
            is_bound ? tw_round_inwards(space, values[i], role->inside) : values[i];
        if (!isfinite(space->fp64 ? value : (float)value) && !(is_bound && value == -role->inside))
            return TW_FAIL(TALWEG_INVALID, "%s: element %zu of \"%s\" cannot be %s in %s",
                           solver->spec.owner, i, role->name, tw_format_number(values[i]).text,
                           space->fp64 ? "fp64" : "fp32");
        tw_space_encode(out + i * space->element_bytes, space, &value, 1);
    }
    return TALWEG_OK;
}

static talweg_status write_values(const talweg_solver *solver, const role_row *role, cl_mem buffer,
                                  const double *values, size_t count)
{
    const size_t bytes = count * solver->space.element_bytes;
    char *elements = malloc(bytes);
    talweg_status status =
        elements ? encode(elements, solver, role, values, count) : TW_OUT_OF_MEMORY();
    if (status == TALWEG_OK)
        status = tw_write_bytes(solver->space.device, buffer, 0, elements, bytes);
    free(elements);
    return status;
}

talweg_status tw_write_vector(const talweg_solver *solver, const char *name, tw_buffer target,
                              const double *values, size_t count)
{
    return write_values(solver, &(role_row){name}, target.handle, values, count);
}

talweg_status talweg_solver_write(talweg_solver *solver, const char *role, const double *values,
                                  size_t count)
{
    TW_REQUIRE(solver);
    TW_REQUIRE(role);
    TW_REQUIRE(values);
    const role_row *row;
    TW_TRY(find_writable_role(&row, solver, role));
    TW_TRY(check_count(solver, row, count));
    cl_mem buffer;
    TW_TRY(find_buffer(&buffer, solver, row));
    TW_TRY(write_values(solver, row, buffer, values, count));
    note_write(solver, row);
    return TALWEG_OK;
}

talweg_status talweg_solver_copy(talweg_solver *solver, const char *role, talweg_view source)
{
    TW_REQUIRE(solver);
    TW_REQUIRE(role);
    TW_REQUIRE(source.buffer);
    const tw_space *space = &solver->space;
    const role_row *row;
    TW_TRY(find_writable_role(&row, solver, role));
    const talweg_status fit =
        tw_check_foreign(NULL, space->device, source, space->size, space->element_bytes, false);
    TW_TRY(tw_about(fit, "%s: \"%s\"", solver->spec.owner, row->name));
    cl_mem buffer;
    TW_TRY(find_buffer(&buffer, solver, row));
    if (buffer != source.buffer)
        TW_TRY(tw_copy_bytes(space->device, buffer, 0, source.buffer,
                             source.offset * space->element_bytes,
                             space->size * space->element_bytes));
    note_write(solver, row);
    return TALWEG_OK;
}

static talweg_status find_readable(cl_mem *out, talweg_solver *solver, const role_row *role)
{
    if (role->read_only && !solver->started)
        return TW_FAIL(TALWEG_INVALID, "%s: there is no gradient yet; iterate first",
                       solver->spec.owner);
    return find_buffer(out, solver, role);
}

talweg_status talweg_solver_read(talweg_solver *solver, const char *role, double *values,
                                 size_t count)
{
    TW_REQUIRE(solver);
    TW_REQUIRE(role);
    TW_REQUIRE(values);
    const role_row *row;
    TW_TRY(find_role(&row, solver, role));
    TW_TRY(check_count(solver, row, count));
    cl_mem buffer;
    TW_TRY(find_readable(&buffer, solver, row));
    return tw_space_read(&solver->space, buffer, values, count);
}

talweg_status talweg_solver_get_view(talweg_view *out, talweg_solver *solver, const char *role)
{
    TW_REQUIRE(out);
    TW_REQUIRE(solver);
    TW_REQUIRE(role);
    const role_row *row;
    TW_TRY(find_role(&row, solver, role));
    *out = (talweg_view){0};
    return find_readable(&out->buffer, solver, row);
}
