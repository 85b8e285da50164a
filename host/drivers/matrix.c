/* The matrix driver, for Muon and NorMuon. A window's matrices are scaled to a norm of 1, made
 * orthogonal, and for NorMuon scaled row by row. */
#include "drivers/matrix.h"

#include <stdio.h>
#include <string.h>

#include "drivers/newton_schulz.h"

enum {
    WORK_COPY = WORK_OWN,
    WORK_ROWS,
    WORK_SQUARES
};

_Static_assert(WORK_SQUARES + TW_SQUARE_BUFFERS <= TW_WORK_BUFFERS, "the workspace holds them");

enum {
    KERNEL_SUM_ROWS,
    KERNEL_NORMALISE,
    KERNEL_SCALE_ROWS,
    KERNEL_BALANCE,
    KERNEL_ADJUST_PART
};

/* The value, then for a decay its complement. */
static const float *option(const tw_step_context *job, const char *name)
{
    size_t index = 0;
    while (strcmp(job->rule->options[index].name, name) != 0)
        index++;
    const uint32_t group = job->bank->rows[job->window.tensors.begin].group;
    return &job->groups[group].rule_values[3 * index];
}

/* `factors` is the kernel that turns the sums of a matrix's rows into their factors. */
static talweg_status scale_rows(const tw_step_context *job, tw_matrices x, cl_mem out,
                                unsigned factors, const tw_argument *own, size_t own_count)
{
    talweg_device *device = job->bank->device;
    const tw_kernel *kernels = job->work->kernels;
    const size_t matrices = tw_matrix_count(x), rows = matrices * x.batch.rows;
    const tw_argument shared[] = {TW_ARGUMENT(x.batch), TW_ARGUMENT(x.layout),
                                  TW_ARGUMENT(job->work->buffers[WORK_ROWS].handle),
                                  TW_ARGUMENT(x.buffer), TW_ARGUMENT(out)};
    TW_TRY(tw_kernel_launch(device, &kernels[KERNEL_SUM_ROWS], rows, shared, TW_COUNT(shared) - 1));
    TW_TRY(tw_kernel_launch(device, &kernels[factors], matrices, own, own_count));
    return tw_kernel_launch(device, &kernels[KERNEL_SCALE_ROWS], rows, shared, TW_COUNT(shared));
}

static talweg_status normalise(const tw_step_context *job, tw_matrices x, cl_mem out)
{
    const float eps = *option(job, "eps");
    const tw_argument arguments[] = {
        TW_ARGUMENT(x.batch), TW_ARGUMENT(job->work->buffers[WORK_ROWS].handle), TW_ARGUMENT(eps)};
    return scale_rows(job, x, out, KERNEL_NORMALISE, arguments, TW_COUNT(arguments));
}

static talweg_status balance(const tw_step_context *job, tw_matrices x, MatrixLayout row_var)
{
    const float intake = option(job, "beta2")[1], least = *option(job, "row_eps");
    const tw_argument arguments[] = {
        TW_ARGUMENT(x.batch),
        TW_ARGUMENT(row_var),
        TW_ARGUMENT(job->work->buffers[WORK_ROWS].handle),
        TW_ARGUMENT(job->bank->roles[ROLE_ROW_VAR].handle),
        TW_ARGUMENT(intake),
        TW_ARGUMENT(least),
        TW_ARGUMENT(job->ledger),
        TW_ARGUMENT(job->measured),
    };
    return scale_rows(job, x, x.buffer, KERNEL_BALANCE, arguments, TW_COUNT(arguments));
}

static talweg_status orthogonalise(const tw_step_context *job, tw_matrices x)
{
    const tw_workspace *work = job->work;
    const tw_newton_schulz method = {
        &work->multiplier,
        &work->buffers[WORK_SQUARES],
        (size_t)*option(job, "ns_steps"),
        *option(job, "coefficients") != 0,
        {*option(job, "ns_a"), *option(job, "ns_b"), *option(job, "ns_c")},
    };
    tw_matrices places[] = {x, x};
    places[1].buffer = work->buffers[WORK_COPY].handle;
    TW_TRY(normalise(job, x, places[tw_starting_place(&method, x.batch)].buffer));
    return tw_orthogonalise(&method, places);
}

static talweg_status adjust_part(const tw_step_context *job, tw_matrices x)
{
    const tw_tensor_row *whole = &job->bank->rows[job->window.tensors.begin];
    const cl_uint adjustment = (cl_uint)*option(job, "adjust_lr_fn");
    const tw_argument arguments[] = {
        TW_ARGUMENT(x.batch),
        TW_ARGUMENT(x.layout),
        TW_ARGUMENT(x.buffer),
        TW_ARGUMENT(adjustment),
        TW_ARGUMENT(whole->matrix_rows),
        TW_ARGUMENT(whole->matrix_columns),
    };
    return tw_kernel_launch(job->bank->device, &job->work->kernels[KERNEL_ADJUST_PART],
                            tw_matrix_count(x) * x.batch.rows, arguments, TW_COUNT(arguments));
}

static talweg_status transform(const tw_step_context *job)
{
    const unsigned count = tw_part_count(job->bank, job->window);
    for (unsigned index = 0; index < count; index++) {
        const tw_part part =
            tw_part_of(job->work->buffers[WORK_SCRATCH].handle, job->bank, job->window, index);
        TW_TRY(orthogonalise(job, part.x));
        if (job->bank->layout.roles & ROLE_BIT(ROLE_ROW_VAR))
            TW_TRY(balance(job, part.x, part.row_var));
        if (count > 1)
            TW_TRY(adjust_part(job, part.x));
    }
    return TALWEG_OK;
}

static talweg_status compile(tw_workspace *work, const tw_bank *bank)
{
    static const char *const names[] = {"tw_sum_rows", "tw_normalise", "tw_scale_rows",
                                        "tw_balance", "tw_adjust_part"};
    const tw_profile profile = bank->profile;
    const tw_profile_macros config = tw_macros_of(profile);
    for (size_t i = 0; i < TW_COUNT(names); i++)
        if (!work->kernels[i].handle)
            TW_TRY(tw_kernel_create(&work->kernels[i], bank->device,
                                    (tw_source){"drivers/matrix_rows.cl", config.text}, names[i],
                                    profile.group_size));
    return tw_multiplier_create(&work->multiplier, bank->device, profile);
}

static void size_buffers(uint64_t bytes[TW_WORK_BUFFERS], const tw_bank *bank)
{
    const tw_window_size size = tw_largest_window(bank);
    bytes[WORK_ROWS] = size.rows * sizeof(cl_float4);
    for (size_t i = 0; i < TW_SQUARE_BUFFERS; i++)
        bytes[WORK_SQUARES + i] = size.squares * sizeof(float);
    bytes[WORK_SCRATCH] = bytes[WORK_COPY] = size.elements * sizeof(float);
}

const tw_driver tw_matrix_driver = {
    .source = "drivers/matrix.cl",
    .stages = {{"tw_gather_matrices"}, {.enqueue = transform}},
    .refuses = {"row_mask"},
    .reason = "it needs whole tensors",
    .whole_tensors = true,
    .preconditions = true,
    .roles = ROLE_BIT(ROLE_ROW_VAR),
    .shaped = {{{"row_var", tw_rows_of_parts}}},
    .adapt_layout = tw_divide_into_matrices,
    .check_shape = tw_check_matrices,
    .compare = tw_compare_matrices,
    .size_buffers = size_buffers,
    .next_window = tw_next_matrices,
    .compile = compile,
};
