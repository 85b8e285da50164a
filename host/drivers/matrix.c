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
    KERNEL_BALANCE
};

typedef struct {
    const tw_workspace *work;
    const tw_bank *bank;
    tw_window window;
    tw_occasion occasion;
    tw_matrices x;
} matrix_job;

/* The value, then for a decay its complement. */
static const float *option(const matrix_job *job, const char *name)
{
    size_t index = 0;
    while (strcmp(job->occasion.rule->options[index].name, name) != 0)
        index++;
    const uint32_t group = job->bank->rows[job->window.tensors.begin].group;
    return &job->occasion.groups[group].rule_values[3 * index];
}

/* `factors` is the kernel that turns the sums of a matrix's rows into their factors. */
static talweg_status scale_rows(const matrix_job *job, cl_mem out, unsigned factors,
                                const tw_argument *own, size_t own_count)
{
    talweg_device *device = job->bank->device;
    const tw_kernel *kernels = job->work->kernels;
    const size_t matrices = tw_matrix_count(job->x), rows = matrices * job->x.batch.rows;
    const tw_argument shared[] = {TW_ARGUMENT(job->x.batch), TW_ARGUMENT(job->x.layout),
                                  TW_ARGUMENT(job->work->buffers[WORK_ROWS].handle),
                                  TW_ARGUMENT(job->x.buffer), TW_ARGUMENT(out)};
    TW_TRY(tw_kernel_launch(device, &kernels[KERNEL_SUM_ROWS], rows, shared, TW_COUNT(shared) - 1));
    TW_TRY(tw_kernel_launch(device, &kernels[factors], matrices, own, own_count));
    return tw_kernel_launch(device, &kernels[KERNEL_SCALE_ROWS], rows, shared, TW_COUNT(shared));
}

static talweg_status normalise(const matrix_job *job, cl_mem out)
{
    const float eps = *option(job, "eps");
    const tw_argument arguments[] = {TW_ARGUMENT(job->x.batch),
                                     TW_ARGUMENT(job->work->buffers[WORK_ROWS].handle),
                                     TW_ARGUMENT(eps)};
    return scale_rows(job, out, KERNEL_NORMALISE, arguments, TW_COUNT(arguments));
}

static talweg_status balance(const matrix_job *job)
{
    const MatrixLayout row_var = tw_row_var_in(job->bank, job->window);
    const float intake = option(job, "beta2")[1], least = *option(job, "row_eps");
    const tw_argument arguments[] = {
        TW_ARGUMENT(job->x.batch),
        TW_ARGUMENT(row_var),
        TW_ARGUMENT(job->work->buffers[WORK_ROWS].handle),
        TW_ARGUMENT(job->bank->roles[ROLE_ROW_VAR].handle),
        TW_ARGUMENT(intake),
        TW_ARGUMENT(least),
        TW_ARGUMENT(job->occasion.ledger),
        TW_ARGUMENT(job->occasion.measured),
    };
    return scale_rows(job, job->x.buffer, KERNEL_BALANCE, arguments, TW_COUNT(arguments));
}

static bool balances(const tw_bank *bank)
{
    return bank->layout.roles & ROLE_BIT(ROLE_ROW_VAR);
}

static talweg_status transform(const tw_workspace *work, const tw_bank *bank, tw_window window,
                               tw_occasion occasion)
{
    const matrix_job job = {work, bank, window, occasion,
                            tw_matrices_in(work->buffers[WORK_SCRATCH].handle, bank, window)};
    const tw_newton_schulz method = {
        &work->multiplier,
        &work->buffers[WORK_SQUARES],
        (size_t)*option(&job, "ns_steps"),
        *option(&job, "coefficients") != 0,
        {*option(&job, "ns_a"), *option(&job, "ns_b"), *option(&job, "ns_c")},
    };
    tw_matrices places[] = {job.x, job.x};
    places[1].buffer = work->buffers[WORK_COPY].handle;
    TW_TRY(normalise(&job, places[tw_starting_place(&method, job.x.batch)].buffer));
    TW_TRY(tw_orthogonalise(&method, places));
    return balances(bank) ? balance(&job) : TALWEG_OK;
}

static talweg_status compile(tw_workspace *work, const tw_bank *bank)
{
    static const char *const names[] = {"tw_sum_rows", "tw_normalise", "tw_scale_rows",
                                        "tw_balance"};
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
    .passes = {{"tw_gather_matrices"}},
    .refuses = {"row_mask"},
    .reason = "it needs whole tensors",
    .whole_tensors = true,
    .preconditions = true,
    .roles = ROLE_BIT(ROLE_ROW_VAR),
    .adapt_layout = tw_divide_into_matrices,
    .check_shape = tw_check_matrices,
    .compare = tw_compare_matrices,
    .size_buffers = size_buffers,
    .next_window = tw_next_matrices,
    .transform = transform,
    .compile = compile,
};
