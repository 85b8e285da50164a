/* Every rule with narrow state ends a long, noisy run near where it ends in fp32.
 *
 * The loss is the mean of (w - best)^2, and the gradient is w - best plus noise of deviation 3. The
 * rounding of a slow average adds up over thousands of steps, so a short run would not show it. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/fixture.h"

enum {
    SIDE = 32,
    ELEMENTS = SIDE * SIDE,
    STEPS = 20000,
    NOISES = 1 << 20 /* each step takes a stretch of these, from a random place */
};

static const char gradient_source[] =
    "kernel void gradient(global float *g, uint g_at, global const float *w, uint w_at,\n"
    "                     global const float *best, global const float *noise, uint noise_at)\n"
    "{\n"
    "    const uint i = get_global_id(0);\n"
    "    g[g_at + i] = w[w_at + i] - best[i] + noise[noise_at + i];\n"
    "}\n";

typedef struct {
    float start[ELEMENTS], best[ELEMENTS];
    cl_mem best_buffer, noise;
    cl_kernel gradient;
} problem;

static problem new_problem(void)
{
    problem p;
    uint64_t seed = 11;
    for (size_t i = 0; i < ELEMENTS; i++) {
        p.start[i] = random_float(&seed);
        p.best[i] = random_float(&seed);
    }
    p.best_buffer = new_buffer(p.best, sizeof p.best);
    float *noise = malloc(sizeof(float) * NOISES);
    for (size_t i = 0; i < NOISES; i++) /* each term has the variance 1/3 */
        noise[i] = 3 * (random_float(&seed) + random_float(&seed) + random_float(&seed));
    p.noise = new_buffer(noise, sizeof(float) * NOISES);
    free(noise);

    cl_program program = clCreateProgramWithSource(talweg_device_context(test_device()), 1,
                                                   (const char *[]){gradient_source}, NULL, NULL);
    CL_OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    p.gradient = clCreateKernel(program, "gradient", NULL);
    CL_OK(clReleaseProgram(program));
    CL_OK(clSetKernelArg(p.gradient, 4, sizeof(cl_mem), &p.best_buffer));
    CL_OK(clSetKernelArg(p.gradient, 5, sizeof(cl_mem), &p.noise));
    return p;
}

static void free_problem(const problem *p)
{
    CL_OK(clReleaseKernel(p->gradient));
    CL_OK(clReleaseMemObject(p->best_buffer));
    CL_OK(clReleaseMemObject(p->noise));
}

static void set_view(cl_kernel kernel, cl_uint argument, talweg_tensor *w, const char *role)
{
    talweg_view view;
    OK(talweg_get_view(&view, w, role));
    CL_OK(clSetKernelArg(kernel, argument, sizeof(cl_mem), &view.buffer));
    CL_OK(clSetKernelArg(kernel, argument + 1, sizeof(cl_uint), &(cl_uint){(cl_uint)view.offset}));
}

static single new_model(const char *spec, const char *state, size_t rank)
{
    single model = {new_optimizer(spec)};
    OK(talweg_configure(model.opt, NULL, state));
    const size_t shape[] = {rank == 1 ? ELEMENTS : SIDE, SIDE};
    OK(talweg_add_tensor(&model.w, model.opt, "w", rank, shape, NULL));
    return model;
}

static double final_loss(const problem *p, single model)
{
    OK(talweg_allocate(model.opt));
    write_role(model.w, "param", p->start);
    set_view(p->gradient, 0, model.w, "grad");
    set_view(p->gradient, 2, model.w, "param");
    uint64_t seed = 13;
    bool failed = false; /* an assertion at each step would cost more than the step */
    for (int step = 0; step < STEPS && !failed; step++) {
        const cl_uint at = (cl_uint)(fabsf(random_float(&seed)) * (NOISES - ELEMENTS));
        failed = clSetKernelArg(p->gradient, 6, sizeof at, &at) ||
                 clEnqueueNDRangeKernel(talweg_device_queue(test_device()), p->gradient, 1, NULL,
                                        (size_t[]){ELEMENTS}, NULL, 0, NULL, NULL) ||
                 talweg_step(model.opt);
    }
    ck_assert_msg(!failed, "%s", talweg_last_error());
    OK(talweg_wait(model.opt));
    float end[ELEMENTS];
    OK(talweg_read(model.w, "param", end, ELEMENTS));
    double loss = 0;
    for (size_t i = 0; i < ELEMENTS; i++)
        loss += pow(end[i] - p->best[i], 2) / ELEMENTS;
    return loss;
}

/* The loss starts near 0.67. A run in fp32 that ended above `most` would show nothing. */
static void compare(const char *spec, size_t rank, double most)
{
    const char *const states[] = {"state_dtype=f32", "state_dtype=bf16", "state_dtype=q8",
                                  "state_dtype=q4"};
    const problem p = new_problem();
    uint64_t wider_bytes = 0;
    double wide = 0, loss = 0;
    for (size_t i = 0; i < COUNT(states); i++) {
        const single model = new_model(spec, states[i], rank);
        const uint64_t bytes = memory_of(model.opt, NULL);
        if (bytes != wider_bytes) /* or it is the last run again */
            loss = final_loss(&p, model);
        talweg_optimizer_destroy(model.opt);
        wider_bytes = bytes;
        wide = i == 0 ? loss : wide;
        printf("%.5f, %.2f times fp32's: %s %s\n", loss, loss / wide, states[i], spec);
        ck_assert_msg(wide < most && loss <= 2 * wide, "%s %s ends at %g, and in fp32 at %g", spec,
                      states[i], loss, wide);
    }
    free_problem(&p);
}

#define COSINE "schedule=cosine total_steps=20000 "

/* For the rules that COSINE "lr=0.003" does not suit, or leaves without state. */
static const struct {
    const char *rule, *options;
} recipes[] = {
    {"sgd", COSINE "lr=0.0003 momentum=0.9"},
    {"nag", COSINE "lr=0.0003"},
    {"adagrad", COSINE "lr=0.2"},
    {"adadelta", COSINE},
    {"adamax", COSINE "lr=0.01"},
    {"lion", COSINE "lr=0.001"},
    {"lars", COSINE},
    {"adafactor", COSINE},
    {"muon", COSINE "lr=0.01"},
    {"normuon", COSINE "lr=0.01"},
    {"prodigy", COSINE},
    {"schedule_free_sgd", "lr=0.003"},
    {"schedule_free_adamw", "lr=0.01"},
    {"rprop", ""},
};

START_TEST(narrow_state_at_most_doubles_the_loss)
{
    const talweg_rule *rule = talweg_rule_at(NULL, _i);
    const char *options = COSINE "lr=0.003";
    for (size_t i = 0; i < COUNT(recipes); i++)
        if (strcmp(recipes[i].rule, rule->name) == 0)
            options = recipes[i].options;
    char spec[256];
    snprintf(spec, sizeof spec, "%s weight_decay=0 %s", rule->name, options);
    const size_t rank = rule->driver == TALWEG_FACTORED ? 1 : 2; /* factors are always fp32 */
    /* Rprop is for full batches. Noise shrinks its steps before it has come far. */
    compare(spec, rank, rule->flags & TALWEG_SIZES_OWN_STEPS ? 0.6 : 0.01);
}
END_TEST

static const char *const variants[] = {
    "adam " COSINE "lr=0.003 beta2=0.99999",
    "rmsprop " COSINE "lr=0.0003 momentum=0.9 centered=true",
};

START_TEST(so_it_does_with_a_slower_average_or_more_slots)
{
    compare(variants[_i], 2, 0.01);
}
END_TEST

void add_tests(Suite *suite)
{
    for (int i = 0; talweg_rule_at(NULL, i); i++)
        tcase_add_loop_test(add_case(suite, talweg_rule_at(NULL, i)->name, ""),
                            narrow_state_at_most_doubles_the_loss, i, i + 1);
    tcase_add_loop_test(add_case(suite, "variants", ""),
                        so_it_does_with_a_slower_average_or_more_slots, 0, COUNT(variants));
}
