/* talweg-logistic: regularised multinomial logistic regression on Fashion-MNIST, with any solver.
 */
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum {
    EXIT_USAGE = 2
};

typedef struct {
    const char *solver, *data, *device;
    double l2, images;
    bool check, help;
} settings;

static void print_help(void)
{
    puts("usage: talweg-logistic [OPTION]...\n"
         "Fits a linear classifier to Fashion-MNIST with a full-batch solver.\n"
         "\n"
         "  --solver SPEC  a method and its options (\"lbfgs gtol=1e-5\")\n"
         "  --l2 WEIGHT    of the penalty on the squared weights (0.001)\n"
         "  --images N     fit only the first N training images\n"
         "  --check        check the gradient before the fit\n"
         "  --data FOLDER  MNIST-format files, gzipped or not\n"
         "  --device D     gpu, cpu, an index or part of a name\n"
         "  --help         show this text\n"
         "\n"
         "Methods:");
    const talweg_method *method;
    for (size_t i = 0; (method = talweg_method_at(i)); i++)
        printf("  %-14s %s\n", method->name, method->help);
}

static double number_in(const char *text)
{
    char *end;
    const double number = strtod(text, &end);
    return end != text && !*end && isfinite(number) ? number : NAN;
}

static bool apply(settings *out, int flag, const char *value)
{
    switch (flag) {
    case 's':
        out->solver = value;
        return true;
    case 'l':
        out->l2 = number_in(value);
        return out->l2 >= 0 || FAIL("--l2 takes a number of 0 or more, not \"%s\"", value);
    case 'n':
        out->images = number_in(value);
        return (out->images >= 1 && out->images == floor(out->images)) ||
               FAIL("--images takes a whole number of 1 or more, not \"%s\"", value);
    case 'f':
        out->data = value;
        return true;
    case 'd':
        out->device = value;
        return true;
    case 'c':
        return out->check = true;
    case 'h':
        return out->help = true;
    default: /* getopt has named the cause */
        return FAIL("--help lists the options");
    }
}

static bool parse(settings *out, int argc, char **argv)
{
    static const struct option flags[] = {
        {"solver", required_argument, NULL, 's'}, {"l2", required_argument, NULL, 'l'},
        {"images", required_argument, NULL, 'n'}, {"data", required_argument, NULL, 'f'},
        {"device", required_argument, NULL, 'd'}, {"check", no_argument, NULL, 'c'},
        {"help", no_argument, NULL, 'h'},         {0},
    };
    *out = (settings){.solver = "lbfgs gtol=1e-5", .l2 = 1e-3, .images = INFINITY};
    for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;)
        TRY(apply(out, flag, optarg));
    return optind == argc ||
           FAIL("unexpected \"%s\"; a spec goes in quotes, as in --solver \"cg gtol=1e-4\"",
                argv[optind]);
}

typedef struct {
    mnist data;
    regression model;
    talweg_solver *solver;
    double *x;
} workspace;

static bool open_fit(workspace *out, const settings *given)
{
    TRY(mnist_load(&out->data, given->data));
    out->data.train.count = (size_t)fmin(given->images, (double)out->data.train.count);
    const size_t size = model_size(&out->data);
    TRY_TALWEG(talweg_device_open(&out->model.device, given->device));
    TRY(advise_on_cards(stderr));
    TRY_TALWEG(talweg_solver_create(&out->solver, out->model.device, given->solver, size));

    double dtype;
    TRY_TALWEG(talweg_solver_get(&dtype, out->solver, "dtype"));
    out->model.fp64 = dtype != 0;
    out->model.l2 = given->l2;
    TRY(model_open(&out->model, &out->data));
    TRY_TALWEG(
        talweg_solver_set_callback(out->solver, TALWEG_OBJECTIVE, model_objective, &out->model));
    TRY_TALWEG(talweg_solver_set_callback(out->solver, TALWEG_PRODUCT, model_product, &out->model));
    printf("%s: %zu unknowns, %zu images, on %s\n", given->solver, size, out->data.train.count,
           talweg_device_name(out->model.device));
    out->x = calloc(size, sizeof *out->x);
    return out->x || FAIL("the host is out of memory");
}

static bool check_gradient(talweg_solver *solver)
{
    talweg_gradient_check check;
    TRY_TALWEG(talweg_solver_check_gradient(&check, solver));
    if (check.verdict == TALWEG_GRADIENT_WRONG)
        return FAIL("element %zu of the gradient is %g, but differences give %g", check.index,
                    check.given, check.expected);
    printf("the gradient is %s (relative error %.1e)\n",
           check.verdict == TALWEG_GRADIENT_RIGHT ? "right" : "unclear", check.error);
    return true;
}

static bool solve(const workspace *fit)
{
    const double start = now();
    talweg_report report = {0};
    puts("iteration  evaluations  products    objective  gradient  seconds");
    for (double next_line = start; report.outcome == TALWEG_RUNNING;) {
        TRY_TALWEG(talweg_solver_iterate(&report, fit->solver));
        if (report.outcome == TALWEG_RUNNING && now() < next_line)
            continue;
        next_line = now() + 2;
        printf("%9" PRIu64 "  %11" PRIu64 "  %8" PRIu64 "  %11.8f  %8.1e  %7.1f\n",
               report.iterations, report.evaluations, report.products, report.value,
               report.gradient_norm, now() - start);
        fflush(stdout);
    }
    TRY_TALWEG(talweg_solver_read(fit->solver, "x", fit->x, model_size(&fit->data)));
    printf("%s\nobjective %.9f, test accuracy %.2f%%\n", talweg_outcome_text(report.outcome),
           report.value, 100 * model_accuracy(&fit->data, fit->x));
    return true;
}

int main(int argc, char **argv)
{
    settings given;
    if (!parse(&given, argc, argv))
        return EXIT_USAGE;
    if (given.help) {
        print_help();
        return EXIT_SUCCESS;
    }
    workspace fit = {0};
    const bool ok =
        open_fit(&fit, &given) && (!given.check || check_gradient(fit.solver)) && solve(&fit);
    free(fit.x);
    talweg_solver_destroy(fit.solver);
    model_close(&fit.model);
    talweg_device_close(fit.model.device);
    mnist_free(&fit.data);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
