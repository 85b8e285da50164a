/* The caller's way to a solver's vectors. */
#include <stdlib.h>

#include "solve/squares/model.h"

enum {
    NO_TRAIT = -1,
    /* A write of up to this many bytes needs no wait. */
    MAX_UPLOAD = 1 << 16
};

typedef struct {
    const char *name;
    int trait;          /* a method has such a role if it has the option of that name */
    size_t offset;      /* of another role's buffer in the solver */
    const char *method; /* one that has the role, if not all do */
    bool read_only;
    bool in_model; /* the offset is in the model of least squares */
} role_row;

static const role_row roles[] = {
    {"x", NO_TRAIT, offsetof(talweg_solver, current.x)},
    {"gradient", NO_TRAIT, offsetof(talweg_solver, current.gradient), .read_only = true},
    {"lower", TW_LOWER, .method = "lbfgs"},
    {"upper", TW_UPPER, .method = "lbfgs"},
    {"l1", TW_L1, .method = "lbfgs"},
    {"scale", TW_SCALE, .method = "cg"},
    {"rhs", NO_TRAIT, offsetof(talweg_solver, work[TW_RHS]), "linear-cg"},
    {"residuals", NO_TRAIT, offsetof(tw_model, residuals), "lm", true, true},
    {"weights", NO_TRAIT, offsetof(tw_model, weights), "lm", true, true},
    {"jacobian", NO_TRAIT, offsetof(tw_model, jacobian), "lm", true, true},
};

static bool has_role(const talweg_solver *solver, const role_row *role)
{
    if (role->trait != NO_TRAIT)
        return tw_spec_index(&solver->spec, role->name) >= 0;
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
    const tw_model *model = solver->state;
    size_t needed = role->in_model ? model->space.size : solver->space.size;
    if (role->in_model && role->offset == offsetof(tw_model, jacobian))
        needed *= solver->space.size;
    if (count == needed)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID, "%s: \"%s\" has %zu elements, not %zu", solver->spec.owner,
                   role->name, needed, count);
}

static talweg_status find_buffer(cl_mem *out, talweg_solver *solver, const role_row *role)
{
    if (role->trait == NO_TRAIT) {
        const char *owner = role->in_model ? solver->state : (const void *)solver;
        *out = ((const tw_buffer *)(owner + role->offset))->handle;
        return *out ? TALWEG_OK
                    : TW_FAIL(TALWEG_INVALID, "lm keeps no Jacobian with jacobian=products");
    }
    TW_TRY(tw_spread_trait(&solver->space, role->trait));
    *out = solver->space.traits[role->trait].values.handle;
    return TALWEG_OK;
}

static void note_write(talweg_solver *solver, const role_row *role)
{
    if (role->trait != NO_TRAIT)
        solver->space.traits[role->trait].given = true;
    if (role->trait == TW_SCALE)
        tw_forget_scaled_state(solver);
    else
        solver->space.bounded |= role->trait != NO_TRAIT;
    tw_solver_restart(solver);
}

/* The element that stands for a value of the role, or NaN if the role cannot have that value. */
static double element_for(const tw_space *space, const role_row *role, double value)
{
    if (role->trait == TW_LOWER || role->trait == TW_UPPER) {
        const double inside = role->trait == TW_LOWER ? INFINITY : -INFINITY;
        const double bound = tw_round_inwards(space, value, inside);
        return bound == inside ? NAN : bound;
    }
    const double element = space->fp64 ? value : (float)value;
    const bool in_range =
        role->trait == TW_SCALE ? element > 0 : role->trait != TW_L1 || element >= 0;
    return isfinite(element) && in_range ? element : NAN;
}

static talweg_status encode(char *out, const talweg_solver *solver, const role_row *role,
                            const double *values, size_t count)
{
    const tw_space *space = &solver->space;
    for (size_t i = 0; i < count; i++) {
        const double element = element_for(space, role, values[i]);
        if (isnan(element))
            return TW_FAIL(TALWEG_INVALID, "%s: element %zu of \"%s\" cannot be %s in %s",
                           solver->spec.owner, i, role->name, tw_format_number(values[i]).text,
                           space->fp64 ? "fp64" : "fp32");
        tw_space_encode(out + i * space->element_bytes, space, &element, 1);
    }
    return TALWEG_OK;
}

static talweg_status write_values(const talweg_solver *solver, const role_row *role, cl_mem buffer,
                                  const double *values, size_t count)
{
    talweg_device *device = solver->space.device;
    const size_t bytes = count * solver->space.element_bytes;
    char *elements = malloc(bytes);
    talweg_status status =
        elements ? encode(elements, solver, role, values, count) : TW_OUT_OF_MEMORY();
    if (status == TALWEG_OK)
        status = bytes <= MAX_UPLOAD ? tw_upload_table(device, buffer, 0, elements, bytes)
                                     : tw_write_bytes(device, buffer, 0, elements, bytes);
    free(elements);
    return status;
}

talweg_status tw_write_vector(const talweg_solver *solver, const char *name, tw_buffer target,
                              const double *values, size_t count)
{
    return write_values(solver, &(role_row){name, NO_TRAIT}, target.handle, values, count);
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
        return TW_FAIL(TALWEG_INVALID, "%s: there is no \"%s\" yet; iterate first",
                       solver->spec.owner, role->name);
    if (role->in_model) {
        TW_TRY(tw_check_idle(solver));
        TW_TRY(tw_model_refresh(solver));
    }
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
