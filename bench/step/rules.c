#include "step/rules.h"

#include <math.h>

static double blend(double *average, double sample, double beta)
{
    return *average = beta * *average + (1 - beta) * sample;
}

static double corrected_mean(element *e)
{
    return blend(&e->m, e->g, 0.9) / (1 - pow(0.9, e->t));
}

static double corrected_root(element *e)
{
    return sqrt(blend(&e->v, e->g * e->g, 0.999) / (1 - pow(0.999, e->t))) + 1e-8;
}

static void sgd(element *e)
{
    e->w -= 1e-3 * e->g;
}

static void sgdm(element *e)
{
    e->w -= 0.01 * blend(&e->m, e->g, 0.9);
}

/* Looking ahead by the momentum is the same as Sutskever's form. */
static void nag(element *e)
{
    e->m = 0.9 * e->m + e->g;
    e->w -= 1e-3 * (e->g + 0.9 * e->m);
}

static void adagrad(element *e)
{
    e->v += e->g * e->g;
    e->w -= 0.01 * e->g / (sqrt(e->v) + 1e-10);
}

static void adadelta(element *e)
{
    const double delta = e->g * sqrt(e->u + 1e-6) / sqrt(blend(&e->v, e->g * e->g, 0.9) + 1e-6);
    blend(&e->u, delta * delta, 0.9);
    e->w -= delta;
}

static void rmsprop(element *e)
{
    e->w -= 0.01 * e->g / (sqrt(blend(&e->v, e->g * e->g, 0.99)) + 1e-8);
}

static void adam(element *e)
{
    e->w -= 1e-3 * corrected_mean(e) / corrected_root(e);
}

static void adamw(element *e)
{
    e->w *= 1 - 1e-3 * 0.01;
    adam(e);
}

static void amsgrad(element *e)
{
    e->u = fmax(e->u, blend(&e->v, e->g * e->g, 0.999));
    e->w -= 1e-3 * corrected_mean(e) / (sqrt(e->u / (1 - pow(0.999, e->t))) + 1e-8);
}

static double nadam_momentum(double t)
{
    return 0.9 * (1 - 0.5 * pow(0.96, 4e-3 * t));
}

static void nadam(element *e)
{
    const double mu = nadam_momentum(e->t), next = nadam_momentum(e->t + 1);
    const double product = e->u = e->t == 1 ? mu : e->u * mu;
    const double mean = blend(&e->m, e->g, 0.9);
    e->w -= 2e-3 * ((1 - mu) * e->g / (1 - product) + next * mean / (1 - product * next)) /
            corrected_root(e);
}

static void adamax(element *e)
{
    e->v = fmax(0.999 * e->v, fabs(e->g) + 1e-8);
    e->w -= 2e-3 * corrected_mean(e) / e->v;
}

/* Its first five steps. */
static void radam(element *e)
{
    e->w -= 1e-3 * corrected_mean(e);
}

static void asgd(element *e)
{
    e->w -= 0.01 * pow(1 + 1e-6 * (e->t - 1), -0.75) * (e->g + 1e-4 * e->w);
}

/* This and Lion, for a gradient that keeps its sign. */
static void rprop(element *e)
{
    e->w -= copysign(0.01 * pow(1.2, e->t - 1), e->g);
}

static void lion(element *e)
{
    e->w -= copysign(1e-4, e->g);
}

static void adabelief(element *e)
{
    const double mean = corrected_mean(e);
    e->w -= 1e-3 * mean / sqrt(blend(&e->v, pow(e->g - e->m, 2), 0.999) / (1 - pow(0.999, e->t)));
}

static void ademamix(element *e)
{
    e->w -= 1e-3 * (corrected_mean(e) + 5 * blend(&e->u, e->g, 0.9999)) / corrected_root(e);
}

/* z is in `u` and its mean in `m`; the parameters lie between them. */
static void follow_schedule_free(element *e, double move)
{
    e->u = (e->t == 1 ? e->w : e->u) - move;
    e->m += (e->u - e->m) / e->t;
    e->w = 0.9 * e->m + 0.1 * e->u;
}

static void schedule_free_sgd(element *e)
{
    follow_schedule_free(e, e->g);
}

static void schedule_free_adamw(element *e)
{
    follow_schedule_free(e, 2.5e-3 * e->g / corrected_root(e));
}

static const known_rule known_rules[] = {
    {"sgd", sgd, "SGD"},
    {"sgdm", sgdm},
    {"nag", nag, "SGD", "{\"momentum\": 0.9, \"nesterov\": true}"},
    {"adagrad", adagrad, "Adagrad"},
    {"adadelta", adadelta, "Adadelta"},
    {"rmsprop", rmsprop, "RMSprop"},
    {"adam", adam, "Adam"},
    {"adamw", adamw, "AdamW"},
    {"amsgrad", amsgrad, "Adam", "{\"amsgrad\": true}"},
    {"nadam", nadam, "NAdam"},
    {"adamax", adamax, "Adamax"},
    {"radam", radam, "RAdam"},
    {"asgd", asgd, "ASGD"},
    {"rprop", rprop, "Rprop"},
    {"lion", lion},
    {"adabelief", adabelief},
    {"ademamix", ademamix},
    {"schedule_free_sgd", schedule_free_sgd},
    {"schedule_free_adamw", schedule_free_adamw},
    {"lamb", .whole = &whole_lamb},
    {"lars", .whole = &whole_lars},
    {"adafactor", NULL, "Adafactor", .whole = &whole_adafactor},
    {"muon", NULL, "Muon", .whole = &whole_muon},
};

const known_rule *find_known_rule(const char *name)
{
    for (size_t i = 0; i < COUNT(known_rules); i++)
        if (is_named(known_rules[i].name, name))
            return &known_rules[i];
    return NULL;
}
