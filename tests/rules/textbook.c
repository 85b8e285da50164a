/* The textbooks' own equations, with the gradient taken where they take it. */
#include <math.h>

#include "rules/suites.h"
#include "support/fixture.h"

typedef struct {
    double w, last, m, v;
} point;

/* The rules that do not normalise the gradient need a rate as large as it is small. */
static const double rate = 0.01, large_rate = 100;

static double slope(double x)
{
    return 1e-4 * (x + x * x * x); /* small, so that it matters where eps stands */
}

static double average_gradient(point *p, double at)
{
    return p->m = 0.9 * p->m + 0.1 * slope(at);
}

static double sum_squares(point *p, double at, double keep, double take)
{
    return p->v = keep * p->v + take * pow(slope(at), 2);
}

static double averaged_momentum(point *p)
{
    return large_rate * average_gradient(p, p->w);
}

static double nesterov_an_update_ahead(point *p)
{
    return large_rate * average_gradient(p, p->w + (p->w - p->last));
}

static double nesterov_along_momentum(point *p)
{
    p->m = 0.9 * p->m + slope(p->w - large_rate * 0.9 * p->m);
    return large_rate * p->m;
}

static double adagrad_eps_outside(point *p)
{
    return rate * slope(p->w) / (sqrt(sum_squares(p, p->w, 1, 1)) + 1e-10);
}

static double adagrad_eps_inside(point *p)
{
    return rate * slope(p->w) / sqrt(sum_squares(p, p->w, 1, 1) + 1e-8);
}

static double rmsprop_eps_inside(point *p)
{
    return rate * slope(p->w) / sqrt(sum_squares(p, p->w, 0.99, 0.01) + 1e-8);
}

static double uncorrected_adam(point *p)
{
    return rate * average_gradient(p, p->w) / sqrt(sum_squares(p, p->w, 0.999, 0.001) + 1e-8);
}

static double adam_an_update_ahead(point *p)
{
    const double ahead = p->w + (p->w - p->last);
    return rate * average_gradient(p, ahead) / sqrt(sum_squares(p, ahead, 0.999, 0.001) + 1e-8);
}

static const struct {
    const char *spec;
    double (*update)(point *);
} textbook[] = {
    {"sgdm lr=100", averaged_momentum},
    {"sgdm lr=100 lookahead=1", nesterov_an_update_ahead},
    {"nag lr=100", nesterov_along_momentum},
    {"adagrad", adagrad_eps_outside},
    {"adagrad eps=0 eps_root=1e-8", adagrad_eps_inside},
    {"rmsprop eps=0 eps_root=1e-8", rmsprop_eps_inside},
    {"adam lr=0.01 bias_correction=false eps=0 eps_root=1e-8", uncorrected_adam},
    {"adam lr=0.01 bias_correction=false eps=0 eps_root=1e-8 lookahead=1", adam_an_update_ahead},
};

START_TEST(a_spec_gives_its_textbook_form)
{
    const single model = new_single(textbook[_i].spec, FLOATS(1), 1);
    point p = {.w = 1, .last = 1};
    for (int step = 0; step < 200; step++) {
        step_with(model, FLOATS((float)slope(read_first(model.w, "param"))));
        const double next = p.w - textbook[_i].update(&p);
        p.last = p.w;
        p.w = next;
        ASSERT_ROLE_IS(model.w, "iterate", p.w, 1e-6);
    }
    talweg_optimizer_destroy(model.opt);
}
END_TEST

void add_textbook_tests(Suite *suite)
{
    tcase_add_loop_test(add_case(suite, "textbook", NULL), a_spec_gives_its_textbook_form, 0,
                        COUNT(textbook));
}
