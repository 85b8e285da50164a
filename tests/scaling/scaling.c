/* No pass leaves its work to one work-group or work-item: under Oclgrind, in the GPU's profile, ten
 * times the input at most doubles the instructions of the busiest work-item of any launch.
 *
 *     CK_RUN_CASE=lamb ctest --test-dir build -R scaling -V */
#include <stdio.h>
#include <stdlib.h>

#include <talweg/solve.h>

#include "scaling/tally.h"
#include "support/fixture.h"

enum {
    GROWTH = 10,
    ALLOWED = 2,
    /* A fixed cost could hide any growth. A work-item's share of Adam's tile is an eighth of this.
     */
    MOST_INSTRUCTIONS = 100000,
    /* Ten times this is so many tiles that a work-group of 256 shows when it sums them alone. */
    LONG = 6400000,
    LIVE = 64, /* the leading elements of a dense gradient that are not 0 */
    ROW_LENGTH = 4
};

/* Oclgrind then runs the first and the last work-group of a launch, and leaves the others' results
 * at 0. That is what they would be, where only the leading elements have a gradient. */
static void skip_inner_groups(bool skip)
{
    ck_assert_int_eq(setenv("OCLGRIND_QUICK", skip ? "1" : "0", 1), 0);
}

static void write_leading(talweg_view view, const float values[LIVE])
{
    CL_OK(clEnqueueWriteBuffer(talweg_device_queue(test_device()), view.buffer, CL_TRUE,
                               view.offset * sizeof *values, LIVE * sizeof *values, values, 0, NULL,
                               NULL));
}

/* Destroys the optimizer. */
static tally count_step(talweg_optimizer *opt)
{
    OK(talweg_wait(opt));
    take_tally();
    OK(talweg_step(opt));
    OK(talweg_wait(opt));
    const tally counted = take_tally();
    OK(talweg_optimizer_destroy(opt));
    return counted;
}

static tally step_dense(const char *spec, size_t tensors, size_t rank, const size_t *shape)
{
    talweg_optimizer *opt = new_optimizer(spec);
    for (size_t i = 0; i < tensors; i++) {
        char name[32];
        snprintf(name, sizeof name, "w%zu", i);
        OK(talweg_add_tensor(NULL, opt, name, rank, shape, NULL));
    }
    OK(talweg_allocate(opt));
    talweg_view grad;
    OK(talweg_get_view(&grad, talweg_tensor_at(opt, 0), "grad"));
    float *values = random_floats(&(uint64_t){1}, LIVE);
    write_leading(grad, values);
    free(values);
    return count_step(opt);
}

static tally one_vector(const char *spec, size_t size)
{
    return step_dense(spec, 1, 1, &size);
}

static tally wide_matrix(const char *spec, size_t columns)
{
    return step_dense(spec, 1, 2, (const size_t[]){64, columns});
}

static tally tall_matrix(const char *spec, size_t rows)
{
    return step_dense(spec, 1, 2, (const size_t[]){rows, 64});
}

static tally stack_of_matrices(const char *spec, size_t matrices)
{
    return step_dense(spec, 1, 3, (const size_t[]){matrices, 3, 3});
}

static tally many_tensors(const char *spec, size_t tensors)
{
    return step_dense(spec, tensors, 2, (const size_t[]){8, 8});
}

/* Entry k names row k * stride % rows. Where an entry goes depends on all the others, so every
 * work-group runs, unless all name row 0: then the zeros that the others leave are right. */
static tally step_sparse(const char *spec, size_t rows, size_t entries, size_t stride)
{
    talweg_optimizer *opt = new_optimizer(spec);
    talweg_tensor *table;
    OK(talweg_add_tensor(&table, opt, "table", 2, (const size_t[]){rows, ROW_LENGTH}, NULL));
    OK(talweg_allocate(opt));
    int32_t *indices = calloc(entries, sizeof *indices);
    ck_assert_ptr_nonnull(indices);
    for (size_t k = 0; k < entries; k++)
        indices[k] = (int32_t)(k * stride % rows);
    float *values = random_floats(&(uint64_t){1}, entries * ROW_LENGTH);
    const talweg_view named = {new_buffer(indices, entries * sizeof *indices)};
    const talweg_view gradients = {new_buffer(values, entries * ROW_LENGTH * sizeof *values)};
    OK(talweg_set_rows(table, named, gradients, entries));
    CL_OK(clReleaseMemObject(named.buffer));
    CL_OK(clReleaseMemObject(gradients.buffer));
    free(indices);
    free(values);
    OK(talweg_wait(opt));
    skip_inner_groups(stride == 0);
    return count_step(opt);
}

static tally one_index(const char *spec, size_t entries)
{
    return step_sparse(spec, 1000, entries, 0);
}

static tally distinct_indices(const char *spec, size_t entries)
{
    return step_sparse(spec, entries, entries, 7919);
}

/* A bowl in the leading unknowns, and flat in the others. */
static talweg_reply bowl(talweg_call *call, void *user)
{
    (void)user;
    float x[LIVE], gradient[LIVE];
    read_buffer(x, call->x.buffer, sizeof x);
    call->value = 0;
    for (int i = 0; i < LIVE; i++) {
        gradient[i] = (float)(1 + i) * (x[i] - 1);
        call->value += gradient[i] * (x[i] - 1) / 2;
    }
    write_leading(call->out, gradient);
    return TALWEG_CONTINUE;
}

static tally solve(const char *spec, size_t size)
{
    talweg_solver *solver;
    OK(talweg_solver_create(&solver, test_device(), spec, size));
    OK(talweg_solver_set_callback(solver, TALWEG_OBJECTIVE, bowl, NULL));
    talweg_report report;
    OK(talweg_solver_run(&report, solver));
    ck_assert_int_eq(report.outcome, TALWEG_ITERATION_LIMIT);
    talweg_solver_destroy(solver);
    return take_tally();
}

static const struct {
    const char *name;
    tally (*run)(const char *spec, size_t size);
    const char *spec;
    size_t size; /* of the smaller input */
} cases[] = {
    {"adamw", one_vector, "adamw", 100000},
    {"clipped", one_vector, "sgd clip_norm=1", LONG},
    {"lamb", one_vector, "lamb state_dtype=bf16", LONG},
    {"adafactor-wide", wide_matrix, "adafactor", 10000},
    {"adafactor-tall", tall_matrix, "adafactor", 10000},
    {"adafactor-stack", stack_of_matrices, "adafactor", 10000},
    {"tensors", many_tensors, "lamb clip_norm=1", 2000},
    {"sparse-repeated", one_index, "sgd sparse=true clip_norm=1", 10000},
    {"sparse-distinct", distinct_indices, "sgd sparse=true clip_norm=1", 400},
    {"lbfgs", solve, "lbfgs max_iterations=3 history=1", LONG / 4},
    {"lbfgs-boxed", solve, "lbfgs max_iterations=3 history=1 lower=-1 upper=0.9", LONG / 4},
    {"cg", solve, "cg max_iterations=2", LONG / 4},
    {"newton-cg", solve, "newton-cg max_iterations=1", LONG / 4},
};

/* A pass that the smaller input does without is held to that input's busiest. */
static size_t baseline_of(const char *name, const tally *smaller)
{
    size_t busiest = 0;
    for (const pass_tally *pass = smaller->passes; pass < smaller->passes + smaller->count;
         pass++) {
        if (strcmp(pass->name, name) == 0)
            return pass->instructions;
        busiest = pass->instructions > busiest ? pass->instructions : busiest;
    }
    return busiest;
}

static tally run_case(int index, size_t growth)
{
    skip_inner_groups(true);
    const tally counted = cases[index].run(cases[index].spec, growth * cases[index].size);
    ck_assert_msg(counted.count > 0, "no launch was counted; run this through ctest");
    ck_assert_uint_eq(counted.errors, 0);
    return counted;
}

START_TEST(ten_times_the_input_at_most_doubles_the_busiest_work_item)
{
    const tally smaller = run_case(_i, 1), larger = run_case(_i, GROWTH);
    size_t serial = 0;
    for (const pass_tally *pass = larger.passes; pass < larger.passes + larger.count; pass++) {
        const size_t before = baseline_of(pass->name, &smaller);
        const bool scales =
            pass->instructions <= ALLOWED * before && pass->instructions <= MOST_INSTRUCTIONS;
        printf("%-16s %-24s %3zu launches %9zu -> %9zu instructions%s\n", cases[_i].name,
               pass->name, pass->launches, before, pass->instructions, scales ? "" : ": SERIAL");
        serial += !scales;
    }
    fflush(stdout);
    ck_assert_msg(serial == 0, "%zu passes do not spread their work", serial);
}

void add_tests(Suite *suite)
{
    for (int i = 0; i < (int)COUNT(cases); i++) {
        TCase *one = add_case(suite, cases[i].name, "");
        tcase_add_loop_test(one, ten_times_the_input_at_most_doubles_the_busiest_work_item, i,
                            i + 1);
    }
}
