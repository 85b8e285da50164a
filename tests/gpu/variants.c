/* gpu-variants brackets on stdout one steady step of each rule and format, for traffic.py. Given a
 * folder, it has the library build every other kind of kernel too, and saves the texts there. */
#define _GNU_SOURCE /* RTLD_NEXT */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <talweg/fit.h>
#include <talweg/solve.h>

#include "common/compute.h"
#include "pair.h"

enum {
    SIDE = 64, /* of a matrix that fills a GPU's tile */
    ELEMENTS = SIDE * SIDE
};

typedef struct {
    const char *name, *spec;
    double least_bytes; /* that a step can move for each element; 0 asks the roles */
    bool bound;
    double excess; /* bytes that it is known to move beyond the least */
} step_variant;

#define BF16 "param_dtype=bf16 grad_dtype=bf16 "

/* A gradient is read, and all else is read and written. A q8 value takes 1.125 bytes, and a
 * q4 one 0.625. */
static const step_variant variants[] = {
    {"momentum", "sgd momentum=0.9 nesterov=true", 4 + 8 + 8},
    {"centered", "rmsprop momentum=0.9 centered=true", 4 + 8 + 3 * 8},
    {"cautious", "adamw cautious_decay=true", 4 + 8 + 2 * 8},
    {"monitor", "adamw monitor=true adaptive_clip=2", 4 + 4 + 8 + 2 * 8},
    {"bf16", "adamw " BF16 "state_dtype=bf16 master=none", 2 + 4 + 2 * 4},
    {"bf16-split", "adamw " BF16, 2 + 4 + 4 + 2 * 8},
    {"f16", "adamw param_dtype=f16 grad_dtype=f16", 2 + 4 + 8 + 2 * 8},
    {"f16-random", "sgd param_dtype=f16 grad_dtype=f16 master=none", 2 + 4},
    {"q8", "adamw state_dtype=q8", 4 + 8 + 2 * 2.25},
    {"bf16-q8", "adamw " BF16 "state_dtype=q8 master=none", 2 + 4 + 2 * 2.25},
    {"q4", "adamw state_dtype=q4", 4 + 8 + 2 * 1.25},
    {"bf16-q4", "adamw " BF16 "state_dtype=q4 master=none", 2 + 4 + 2 * 1.25},
    {"recipe", "adamw loss_scale=dynamic clip_norm=1 ema=0.9 zero_grad=true", 4 + 8 + 8 + 3 * 8},
    {"bound", "adamw", 4 + 8 + 2 * 8, true},
    {"bound-bf16", "adamw " BF16 "state_dtype=bf16 master=none clip_norm=1", 2 + 2 + 4 + 2 * 4,
     true},
};

/* The rules whose least traffic does not follow from their roles. */
static const step_variant special_rules[] = {
    /* These also store their average, so that it can be read and swapped in at any time. */
    {"schedule_free_sgd", "schedule_free_sgd", 4 + 8 + 8},
    {"schedule_free_adamw", "schedule_free_adamw", 4 + 8 + 2 * 8},
    /* The first pass stores nothing, so that the guard can keep an element's state. */
    {"lamb", "lamb", (4 + 4 + 2 * 8) + (8 + 2 * 4), .excess = 4},
    /* The first pass loads the momentum and drops it, which only an optimiser sees. */
    {"lars", "lars", (4 + 4) + (4 + 8 + 8), .excess = 4},
    /* The factors and a second reading of each band, which a cache serves. */
    {"adafactor", "adafactor", 4 + (4 + 4) + (4 + 8), .excess = 15},
    {"muon", "muon ns_steps=0", -1}, /* its products are bound by arithmetic */
    {"normuon", "normuon ns_steps=0", -1},
    {"soap", "soap", -1},
};

static const char *folder, *current;

/* The dynamic linker prefers these definitions to the OpenCL loader's. Saving the texts needs no
 * kernel to be compiled, so an empty one stands in for them all. */
cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings,
                                     const size_t *lengths, cl_int *errcode_ret)
{
    static unsigned programs;
    static const char *empty = "kernel void nothing(void) {}";
    if (folder) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%02u-%s.cl", folder, programs++, current);
        FILE *file = fopen(path, "w");
        if (!file || fputs(strings[count - 1], file) < 0 || fclose(file) != 0) {
            perror(path);
            exit(EXIT_FAILURE);
        }
        strings = &empty;
        count = 1;
    }
    __typeof__(clCreateProgramWithSource) *create;
    *(void **)&create = dlsym(RTLD_NEXT, "clCreateProgramWithSource");
    return create(context, count, strings, lengths, errcode_ret);
}

cl_kernel clCreateKernel(cl_program program, const char *kernel_name, cl_int *errcode_ret)
{
    __typeof__(clCreateKernel) *create;
    *(void **)&create = dlsym(RTLD_NEXT, "clCreateKernel");
    return create(program, folder ? "nothing" : kernel_name, errcode_ret);
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint arg_index, size_t arg_size, const void *arg_value)
{
    __typeof__(clSetKernelArg) *set;
    *(void **)&set = dlsym(RTLD_NEXT, "clSetKernelArg");
    return folder ? CL_SUCCESS : set(kernel, arg_index, arg_size, arg_value);
}

static bool bind_zeros(talweg_device *device, talweg_tensor *tensor, const char *role)
{
    static const float zeros[ELEMENTS];
    cl_mem buffer;
    TRY(create_buffer(&buffer, device, sizeof zeros, zeros));
    const bool ok = talweg_ok(talweg_bind(tensor, role, buffer, 0));
    release_buffer(buffer);
    return ok;
}

static bool set_up(talweg_tensor **out, talweg_optimizer *opt, talweg_device *device, bool bound)
{
    TRY_TALWEG(talweg_add_tensor(out, opt, "w", 2, (const size_t[]){SIDE, SIDE}, NULL));
    TRY(!bound || (bind_zeros(device, *out, "param") && bind_zeros(device, *out, "grad")));
    TRY_TALWEG(talweg_allocate(opt));
    static float values[ELEMENTS];
    for (size_t i = 0; i < ELEMENTS; i++)
        values[i] = (float)(i % 7) - 2.5F;
    TRY_TALWEG(talweg_write(*out, "param", values, ELEMENTS));
    return talweg_ok(talweg_write(*out, "grad", values, ELEMENTS));
}

/* In fp32. Under look-ahead, the parameters are written but not read. */
static double least_bytes_of(const talweg_tensor *tensor)
{
    double bytes = 0;
    const char *role;
    for (size_t i = 0; (role = talweg_role_at(tensor, i)); i++) {
        size_t size = 0;
        talweg_role_size(&size, tensor, role);
        if (size == ELEMENTS)
            bytes += strcmp(role, "grad") == 0 || strcmp(role, "iterate") == 0 ? 4 : 8;
    }
    return bytes;
}

static bool step_twice(talweg_optimizer *opt, talweg_device *device, step_variant variant)
{
    talweg_tensor *tensor;
    TRY(set_up(&tensor, opt, device, variant.bound));
    TRY_TALWEG(talweg_step(opt));
    TRY_TALWEG(talweg_wait(opt));
    printf("begin %s %d %g %g\n", variant.name, ELEMENTS,
           variant.least_bytes != 0 ? variant.least_bytes : least_bytes_of(tensor), variant.excess);
    TRY_TALWEG(talweg_step(opt));
    TRY_TALWEG(talweg_wait(opt));
    puts("end");
    return true;
}

/* The passes that a step does not make. */
static bool displace(talweg_optimizer *opt, talweg_device *device, step_variant variant)
{
    talweg_tensor *tensor;
    TRY(set_up(&tensor, opt, device, variant.bound));
    TRY_TALWEG(talweg_ascend(opt, 0.1));
    return talweg_ok(talweg_step(opt));
}

static bool prune(talweg_optimizer *opt, talweg_device *device, step_variant variant)
{
    talweg_tensor *tensor;
    TRY(set_up(&tensor, opt, device, variant.bound));
    return talweg_ok(talweg_select_rows(&tensor, 1, (const int32_t[]){1, 0}, 2, NULL));
}

static bool step_rows(talweg_optimizer *opt, talweg_device *device, step_variant variant)
{
    (void)device, (void)variant;
    talweg_tensor *tensor;
    TRY_TALWEG(talweg_add_tensor(&tensor, opt, "w", 2, (const size_t[]){SIDE, SIDE}, NULL));
    TRY_TALWEG(talweg_allocate(opt));
    TRY_TALWEG(talweg_set_rows(tensor, (talweg_view){0}, (talweg_view){0}, 0));
    return talweg_ok(talweg_step(opt));
}

static bool join_pair(talweg_optimizer *opt, talweg_device *device, step_variant variant)
{
    (void)device, (void)variant;
    TRY_TALWEG(talweg_join(opt, &silent_pair, NULL, NULL));
    TRY_TALWEG(talweg_add_tensor(NULL, opt, "w", 2, (const size_t[]){SIDE, SIDE}, NULL));
    return talweg_ok(talweg_allocate(opt));
}

static step_variant variant_of(const talweg_rule *rule)
{
    for (size_t i = 0; i < COUNT(special_rules); i++)
        if (strcmp(special_rules[i].name, rule->name) == 0)
            return special_rules[i];
    return (step_variant){rule->name, rule->name};
}

static bool use(talweg_device *device, step_variant variant,
                bool (*work)(talweg_optimizer *, talweg_device *, step_variant))
{
    current = variant.name;
    talweg_optimizer *opt;
    TRY_TALWEG(talweg_optimizer_create(&opt, device, variant.spec));
    const bool ok = work(opt, device, variant);
    talweg_optimizer_destroy(opt);
    return ok;
}

static bool create_solver(talweg_device *device, const char *name, const char *spec)
{
    current = name;
    talweg_solver *solver;
    TRY_TALWEG(talweg_solver_create(&solver, device, spec, SIDE));
    talweg_solver_destroy(solver);
    return true;
}

/* With no fits, this only compiles. A general one has weights, bounds and an x for each fit. */
static bool compile_fit(talweg_device *device, const char *name, talweg_fit_model model,
                        bool is_general, const char *options)
{
    current = name;
    static const double nothing[1];
    const talweg_fit_array given = {is_general ? nothing : NULL};
    const talweg_fit_data data = {
        .points = 1, .x.shared = !is_general, .weights = given, .lower = given};
    return talweg_ok(talweg_fit(&(talweg_fit_results){0}, device, &model, &data, options));
}

static bool compile_fits(talweg_device *device)
{
    const talweg_fit_model
        decay = {"a * exp(-x / tau) + c", "a tau c"},
        spot = {"a * exp(-((x - u)^2 + (y - v)^2) / (2 * s^2)) + c", "a u v s c", "x y"},
        peaks =
            {"a / (1 + ((x - b) / c)^2) + d / (1 + ((x - e) / f)^2) + g / (1 + ((x - h) / i)^2) "
             "+ j / (1 + ((x - k) / l)^2) + m * exp(-(x / n)^o) + p",
             "a b c d e f g h i j k l m n o p"},
        source = {.parameters = "a k c",
                  .fixed = "c",
                  .source = "real model(const real *x, const real *p)\n"
                            "{ return x[0] < p[2] ? 0 : p[0] * exp(p[1] * x[0]); }"};
    return compile_fit(device, "fit-decay-fp64", decay, false, "dtype=fp64") &&
           compile_fit(device, "fit-spot", spot, true, "likelihood=poisson") &&
           compile_fit(device, "fit-source", source, false, NULL) &&
           compile_fit(device, "fit-large", peaks, false, NULL);
}

static bool step_each(talweg_device *device)
{
    const talweg_rule *rule;
    for (size_t i = 0; (rule = talweg_rule_at(NULL, i)); i++)
        TRY(use(device, variant_of(rule), step_twice));
    for (size_t i = 0; i < COUNT(variants); i++)
        TRY(use(device, variants[i], step_twice));
    return true;
}

static bool build_the_rest(talweg_device *device)
{
    TRY(use(device, (step_variant){"displace", "sgd ema=0.9"}, displace));
    TRY(use(device, (step_variant){"masked", "adamw row_mask=true"}, displace));
    TRY(use(device, (step_variant){"sparse", "adam sparse=true clip_norm=1"}, step_rows));
    TRY(use(device, (step_variant){"sparse-q8", "adam sparse=true state_dtype=q8"}, step_rows));
    TRY(use(device, (step_variant){"sparse-q4", "adam sparse=true state_dtype=q4"}, step_rows));
    TRY(use(device, (step_variant){"gather", "adamw"}, prune));
    TRY(use(device, (step_variant){"sharded", "sgd"}, join_pair));

    return compile_fits(device) && create_solver(device, "solve", "lbfgs") &&
           create_solver(device, "solve-fp64", "lbfgs dtype=fp64");
}

int main(int argc, char **argv)
{
    folder = argc > 1 ? argv[1] : NULL;
    talweg_device *device = NULL;
    const bool ok = talweg_ok(talweg_device_open(&device, NULL)) && step_each(device) &&
                    (!folder || build_the_rest(device));
    talweg_device_close(device);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
