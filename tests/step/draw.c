/* Random options. Each is drawn once, into both the reference and the spec. */
#include <math.h>
#include <stdio.h>

#include "step/reference.h"
#include "support/fixture.h"

typedef struct {
    FILE *spec;
    uint64_t *seed;
} drawing;

static double uniform(uint64_t *seed, double low, double high)
{
    return low + (high - low) * (random_float(seed) + 1.0) / 2;
}

bool draw_chance(uint64_t *seed, double chance)
{
    return uniform(seed, 0, 1) < chance;
}

int draw_integer(uint64_t *seed, int low, int high)
{
    return (int)floor(uniform(seed, low, high + 1));
}

static double given(drawing d, const char *name, double value)
{
    fprintf(d.spec, " %s=%.17g", name, value);
    return value;
}

static double number(drawing d, const char *name, double low, double high)
{
    return given(d, name, uniform(d.seed, low, high));
}

static int integer(drawing d, const char *name, int low, int high)
{
    return (int)given(d, name, draw_integer(d.seed, low, high));
}

static double sometimes(drawing d, const char *name, double low, double high, double otherwise)
{
    return draw_chance(d.seed, 0.35) ? number(d, name, low, high) : otherwise;
}

static bool flag(drawing d, const char *name, double chance)
{
    const bool on = draw_chance(d.seed, chance);
    fprintf(d.spec, " %s=%s", name, on ? "true" : "false");
    return on;
}

char *draw_globals(reference *model, uint64_t *seed)
{
    char *text;
    size_t size;
    drawing d = {open_memstream(&text, &size)};
    d.seed = seed;
    fputs("sgd", d.spec);
    model->clip_norm = sometimes(d, "clip_norm", 1, 20, INFINITY);
    model->skip_norm = sometimes(d, "skip_norm", 10, 30, INFINITY);
    model->skip_nonfinite = flag(d, "skip_nonfinite", 0.2);
    model->micro_batches = integer(d, "micro_batches", 1, 3);
    model->stats.loss_scale = sometimes(d, "loss_scale", 0.1, 5000, 1);
    if (model->stats.loss_scale == 1 && draw_chance(seed, 0.3)) {
        fputs(" loss_scale=dynamic", d.spec);
        model->stats.loss_scale = number(d, "initial_scale", 10, 1e6);
        model->growth_interval = integer(d, "growth_interval", 1, 4);
    }
    model->scales_loss = model->stats.loss_scale != 1;
    fclose(d.spec);
    return text;
}

static void draw_schedule(reference_group *o, drawing d)
{
    const char *const names[SCHEDULE_KINDS] = {"constant",     "step",   "exponential",
                                               "linear",       "cosine", "cosine",
                                               "inverse_sqrt", "wsd",    "one_cycle"};
    const schedule_kind kind = o->schedule = draw_integer(d.seed, 0, SCHEDULE_KINDS - 1);
    fprintf(d.spec, " schedule=%s", names[kind]);
    o->warmup = integer(d, "warmup_steps", 0, 3);
    o->total = integer(d, "total_steps", o->warmup + 3, 14);
    if (kind == STAIRS || kind == EXPONENTIAL)
        o->gamma = number(d, "gamma", 0.3, 1);
    if (kind == LINEAR || kind == COSINE || kind == RESTARTS || kind == WSD)
        o->end_factor = sometimes(d, "end_factor", 0, 1, 0);
    if (kind == STAIRS || kind == WSD)
        o->period = integer(d, kind == WSD ? "decay_steps" : "step_size", 1, 3);
    if (kind == RESTARTS) {
        o->period = integer(d, "restart_steps", 1, 4);
        o->growth = integer(d, "restart_growth", 1, 3);
    }
    if (kind == ONE_CYCLE)
        o->pct_start = number(d, "pct_start", 0, 0.9);
}

static void draw_rule(reference_group *o, drawing d)
{
    fputs((const char *[]){"sgd", "adam", "tether"}[o->has.rule], d.spec);
    o->lr = number(d, "lr", 0.01, 0.3);
    if (o->has.rule != SGD)
        o->beta = number(d, o->has.rule == ADAM ? "beta1" : "beta", 0, 0.95);
    /* A smaller eps would make the sign of a gradient near 0, and so rounding, decide a step. */
    if (o->has.rule == ADAM)
        o->eps = number(d, "eps", 0.01, 0.1);
    if (o->has.amsgrad)
        fputs(" amsgrad=true", d.spec);
}

static void draw_average(reference_group *o, drawing d)
{
    o->mean = flag(d, "mean", 0.4);
    o->mean_start = integer(d, "mean_start", 1, 5);
    o->ema = o->mean ? 0 : number(d, "ema", 0, 0.999);
    o->ema_correction = flag(d, "ema_correction", 0.5);
}

char *draw_group(reference_group *group, structure has, uint64_t *seed)
{
    char *text;
    size_t size;
    drawing d = {open_memstream(&text, &size)};
    d.seed = seed;
    *group = (reference_group){has};
    draw_rule(group, d);
    draw_schedule(group, d);
    group->weight_decay = sometimes(d, "weight_decay", 0, 0.5, 0);
    group->decoupled = flag(d, "decoupled_weight_decay", 0.5);
    group->maximize = flag(d, "maximize", 0.2);
    group->zero_grad = flag(d, "zero_grad", 0.5);
    group->l1 = sometimes(d, "l1", 0, 0.5, 0);
    group->clip_value = sometimes(d, "clip_value", 0.05, 1, INFINITY);
    group->lower_bound = sometimes(d, "lower_bound", -1, 0, -INFINITY);
    group->upper_bound = sometimes(d, "upper_bound", 0, 1, INFINITY);
    if (has.looks_ahead)
        group->lookahead = number(d, "lookahead", 0.1, 1);
    if (has.averages)
        draw_average(group, d);
    if (has.masks)
        fputs(" row_mask=true", d.spec);
    fclose(d.spec);
    return text;
}
