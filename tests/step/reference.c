#include "step/reference.h"

#include <math.h>

/* It has a slot of each sort that the driver treats differently. */
const talweg_rule tether_rule = {
    .name = "tether",
    .source = "typedef struct { float pull; } Step;\n"
              "Step rule_prepare(Options o, Scalars *k)\n"
              "{\n"
              "    k->product *= o.beta;\n"
              "    return (Step){k->product / o.t};\n"
              "}\n"
              "vec rule_update(vec w, vec g, State *s, Options o, Step step)\n"
              "{\n"
              "    s->drift = blend(s->drift, g, o.one_minus_beta);\n"
              "    s->anchor = blend(s->anchor, w, 0.25F);\n"
              "    return w - o.lr * s->drift + step.pull * (s->anchor - w);\n"
              "}\n",
    .options = (const talweg_option[]){{"beta", TALWEG_DECAY, 0.9, "[0, 1)"}, {0}},
    .slots = (const talweg_slot[]){{"drift", TALWEG_SIGNED},
                                   {"anchor", TALWEG_WEIGHTS},
                                   {"product", TALWEG_SCALAR, NULL, "1"},
                                   {0}},
};

static double apply_rule(const reference_tensor *tensor, reference_element *e, double w, double g,
                         double lr)
{
    const reference_group *o = tensor->group;
    if (o->has.rule == SGD)
        return w - lr * g;
    e->first = o->beta * e->first + (1 - o->beta) * g;
    if (o->has.rule == TETHER) {
        e->second = 0.75 * e->second + 0.25 * w;
        return w - lr * e->first + tensor->product / tensor->steps * (e->second - w);
    }
    e->second = 0.999 * e->second + 0.001 * g * g;
    e->largest = fmax(e->largest, e->second);
    const double v = (o->has.amsgrad ? e->largest : e->second) / (1 - pow(0.999, tensor->steps));
    return w - lr * e->first / (1 - pow(o->beta, tensor->steps)) / (sqrt(v) + o->eps);
}

static double anneal(double from, double to, double share)
{
    return to + (from - to) * (1 + cos(M_PI * fmin(share, 1))) / 2;
}

static double one_cycle(const reference_group *o, double s, double span)
{
    const double peak = o->pct_start * span - 1, start = 1.0 / 25;
    if (s < peak)
        return anneal(start, 1, s / peak);
    return anneal(1, start / 1e4, (s - peak) / (span - 1 - peak));
}

static double restarts(const reference_group *o, int s)
{
    int period = o->period;
    for (; s >= period; period *= o->growth)
        s -= period;
    return anneal(1, o->end_factor, (double)s / period);
}

static double rate_after_warm_up(const reference_group *o, double s)
{
    const double span = o->total - o->warmup, held = fmin(s, span - 1);
    switch (o->schedule) {
    case STAIRS:
        return pow(o->gamma, floor(held / o->period));
    case EXPONENTIAL:
        return pow(o->gamma, held);
    case LINEAR:
        return 1 - (1 - o->end_factor) * fmin(s / span, 1);
    case COSINE:
        return anneal(1, o->end_factor, s / span);
    case RESTARTS:
        return restarts(o, (int)held);
    case INVERSE_SQRT:
        return sqrt(fmax(o->warmup, 1) / (o->warmup + held + 1));
    case WSD:
        return 1 - (1 - o->end_factor) * fmin(fmax(s - (span - o->period), 0) / o->period, 1);
    case ONE_CYCLE:
        return one_cycle(o, s, span);
    default:
        return 1;
    }
}

double reference_rate(const reference_group *group, int step)
{
    if (step <= group->warmup)
        return group->lr * step / group->warmup;
    return group->lr * rate_after_warm_up(group, step - 1 - group->warmup);
}

static double clamp(double x, double low, double high)
{
    return fmin(fmax(x, low), high);
}

static double average_share(const reference_tensor *tensor)
{
    const reference_group *o = tensor->group;
    if (o->mean)
        return 1.0 / tensor->averaged;
    return (1 - o->ema) / (o->ema_correction ? 1 - pow(o->ema, tensor->averaged) : 1);
}

static void update_element(const reference_tensor *tensor, reference_element *e, double factor,
                           double lr)
{
    const reference_group *o = tensor->group;
    double g = clamp(e->grad * factor, -o->clip_value, o->clip_value), w = e->iterate;
    if (o->maximize)
        g = -g;
    if (o->decoupled)
        w *= 1 - lr * o->weight_decay;
    else
        g += o->weight_decay * w;
    w = apply_rule(tensor, e, w, g, lr);
    w = clamp(copysign(fmax(fabs(w) - lr * o->l1, 0), w), o->lower_bound, o->upper_bound);
    e->param = clamp(w + o->lookahead * (w - e->iterate), o->lower_bound, o->upper_bound);
    e->iterate = w;
}

static bool takes_part(const reference_tensor *tensor, size_t element)
{
    return !tensor->rests && !tensor->masked[element / tensor->row_length];
}

static void update_tensor(reference *model, reference_tensor *tensor, double factor)
{
    if (tensor->rests && tensor->steps == 0)
        return;
    const reference_group *o = tensor->group;
    tensor->averaged = o->mean && tensor->steps < o->mean_start ? 1 : tensor->averaged + 1;
    tensor->steps += !tensor->rests;
    tensor->product *= tensor->rests ? 1 : o->beta;
    const double lr = reference_rate(o, (int)model->stats.step);
    for (size_t i = 0; i < tensor->rows * tensor->row_length; i++) {
        reference_element *e = &tensor->elements[i];
        if (takes_part(tensor, i) && isnan(e->grad)) {
            model->stats.held_back++;
            continue;
        }
        if (takes_part(tensor, i))
            update_element(tensor, e, factor, lr);
        e->average += (e->iterate - e->average) * average_share(tensor);
    }
}

static double gradient_norm(const reference *model)
{
    double squares = 0;
    for (const reference_tensor *t = model->tensors; t < model->tensors + TENSORS; t++)
        for (size_t i = 0; i < t->rows * t->row_length; i++)
            if (takes_part(t, i))
                squares += t->elements[i].grad * t->elements[i].grad;
    return sqrt(squares);
}

static void adapt_loss_scale(reference *model, bool finite)
{
    model->finite_streak = finite ? model->finite_streak + 1 : 0;
    if (!finite)
        model->stats.loss_scale /= 2;
    else if (model->finite_streak % model->growth_interval == 0)
        model->stats.loss_scale *= 2;
}

void reference_step(reference *model)
{
    const bool measures = isfinite(model->clip_norm) || isfinite(model->skip_norm) ||
                          model->skip_nonfinite || model->scales_loss;
    const double divisor = model->stats.loss_scale * model->micro_batches;
    const double norm = model->stats.grad_norm = measures ? gradient_norm(model) / divisor : NAN;
    const bool skips = measures && (!isfinite(norm) || norm > model->skip_norm);
    const double factor = (norm > model->clip_norm ? model->clip_norm / norm : 1) / divisor;
    model->stats.skipped += skips;
    model->stats.step += !skips;
    for (reference_tensor *t = model->tensors; t < model->tensors + TENSORS; t++) {
        if (!skips)
            update_tensor(model, t, factor);
        for (size_t i = 0; t->group->zero_grad && i < MAX_ELEMENTS; i++)
            t->elements[i].grad = 0;
    }
    if (model->growth_interval)
        adapt_loss_scale(model, isfinite(norm));
}
