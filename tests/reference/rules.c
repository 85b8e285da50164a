/* The rules themselves. Slots are numbered as in the rule's row. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "reference/reference.h"

#define FOR_EACH(i, p) for (size_t i = 0; (i) < (p)->rows * (p)->columns; (i)++)

static double blend(double *average, double sample, double beta)
{
    return *average = beta * *average + (1 - beta) * sample;
}

static double sign(double x)
{
    return (x > 0) - (x < 0);
}

static double ratio(double a, double b)
{
    return b == 0 ? 0 : a / b;
}

static double norm(const plain_tensor *p, const double *x)
{
    double squares = 0;
    FOR_EACH (i, p)
        squares += x[i] * x[i];
    return sqrt(squares);
}

static double corrected_mean(plain_tensor *p, size_t i)
{
    return blend(&p->slots[0][i], p->grad[i], 0.9) / (1 - pow(0.9, p->steps));
}

static double corrected_root(plain_tensor *p, size_t slot, size_t i)
{
    return sqrt(blend(&p->slots[slot][i], p->grad[i] * p->grad[i], 0.999) /
                (1 - pow(0.999, p->steps)));
}

static void sgd(plain_tensor *p, double *w)
{
    FOR_EACH (i, p)
        w[i] -= p->lr * p->grad[i];
}

static void sgdm(plain_tensor *p, double *w)
{
    FOR_EACH (i, p)
        w[i] -= p->lr * blend(&p->slots[0][i], p->grad[i], 0.9);
}

static void nag(plain_tensor *p, double *w)
{
    FOR_EACH (i, p)
        w[i] -= p->lr * (p->slots[0][i] = 0.9 * p->slots[0][i] + p->grad[i]);
}

static void adagrad(plain_tensor *p, double *w)
{
    FOR_EACH (i, p)
        w[i] -= p->lr * p->grad[i] / (sqrt(p->slots[0][i] += p->grad[i] * p->grad[i]) + 1e-10);
}

static void adadelta(plain_tensor *p, double *w)
{
    FOR_EACH (i, p) {
        const double v = blend(&p->slots[0][i], p->grad[i] * p->grad[i], 0.9);
        const double delta = p->grad[i] * sqrt(p->slots[1][i] + 1e-6) / sqrt(v + 1e-6);
        blend(&p->slots[1][i], delta * delta, 0.9);
        w[i] -= p->lr * delta;
    }
}

static void rmsprop(plain_tensor *p, double *w)
{
    FOR_EACH (i, p)
        w[i] -= p->lr * p->grad[i] /
                (sqrt(blend(&p->slots[0][i], p->grad[i] * p->grad[i], 0.99)) + 1e-8);
}

static void adam(plain_tensor *p, double *w)
{
    FOR_EACH (i, p)
        w[i] -= p->lr * corrected_mean(p, i) / (corrected_root(p, 1, i) + 1e-8);
}

static void amsgrad(plain_tensor *p, double *w)
{
    FOR_EACH (i, p) {
        double *most = &p->slots[2][i];
        *most = fmax(*most, blend(&p->slots[1][i], p->grad[i] * p->grad[i], 0.999));
        w[i] -= p->lr * corrected_mean(p, i) / (sqrt(*most / (1 - pow(0.999, p->steps))) + 1e-8);
    }
}

static double nadam_momentum(double t)
{
    return 0.9 * (1 - 0.5 * pow(0.96, 4e-3 * t));
}

static void nadam(plain_tensor *p, double *w)
{
    const double mu = nadam_momentum(p->steps), next = nadam_momentum(p->steps + 1);
    const double product = *p->slots[2] = p->steps == 1 ? mu : *p->slots[2] * mu;
    FOR_EACH (i, p) {
        const double mean = blend(&p->slots[0][i], p->grad[i], 0.9);
        w[i] -= p->lr *
                ((1 - mu) * p->grad[i] / (1 - product) + next * mean / (1 - product * next)) /
                (corrected_root(p, 1, i) + 1e-8);
    }
}

static void adamax(plain_tensor *p, double *w)
{
    FOR_EACH (i, p) {
        p->slots[1][i] = fmax(0.999 * p->slots[1][i], fabs(p->grad[i]) + 1e-8);
        w[i] -= p->lr * corrected_mean(p, i) / p->slots[1][i];
    }
}

static void radam(plain_tensor *p, double *w)
{
    const double left = pow(0.999, p->steps), most = 2 / (1 - 0.999) - 1;
    const double n = most - 2 * p->steps * left / (1 - left);
    const double r = sqrt(fabs((n - 4) * (n - 2) * most / ((most - 4) * (most - 2) * n)));
    FOR_EACH (i, p) {
        const double root = corrected_root(p, 1, i) + 1e-8 / sqrt(1 - left);
        w[i] -= p->lr * corrected_mean(p, i) * (n > 5 ? r / root : 1);
    }
}

/* Within its first million steps, the mean is the last iterate. */
static void asgd(plain_tensor *p, double *w)
{
    const double eta = p->steps == 1 ? p->lr : *p->slots[1];
    FOR_EACH (i, p)
        p->slots[0][i] = w[i] -= eta * (p->grad[i] + 1e-4 * w[i]);
    *p->slots[1] = p->lr / pow(1 + 1e-4 * p->lr * p->steps, 0.75);
    *p->slots[2] = 1;
}

static void rprop(plain_tensor *p, double *w)
{
    FOR_EACH (i, p) {
        const double agreement = p->grad[i] * p->slots[0][i];
        const double size = p->slots[1][i] == 0 ? p->lr : p->slots[1][i];
        const double change = agreement > 0 ? 1.2 : agreement < 0 ? 0.5 : 1;
        p->slots[1][i] = fmin(fmax(size * change, 1e-6), 50);
        p->slots[0][i] = agreement < 0 ? 0 : p->grad[i];
        w[i] -= p->slots[1][i] * sign(p->slots[0][i]);
    }
}

static void lion(plain_tensor *p, double *w)
{
    FOR_EACH (i, p) {
        w[i] -= p->lr * sign(0.9 * p->slots[0][i] + 0.1 * p->grad[i]);
        blend(&p->slots[0][i], p->grad[i], 0.99);
    }
}

static void adabelief(plain_tensor *p, double *w)
{
    FOR_EACH (i, p) {
        const double mean = corrected_mean(p, i);
        blend(&p->slots[1][i], pow(p->grad[i] - p->slots[0][i], 2), 0.999);
        p->slots[1][i] += 1e-16;
        w[i] -= p->lr * mean / (sqrt(p->slots[1][i] / (1 - pow(0.999, p->steps))) + 1e-16);
    }
}

static void ademamix(plain_tensor *p, double *w)
{
    FOR_EACH (i, p)
        w[i] -= p->lr * (corrected_mean(p, i) + 5 * blend(&p->slots[1][i], p->grad[i], 0.9999)) /
                (corrected_root(p, 2, i) + 1e-8);
}

static void schedule_free_adamw(plain_tensor *p, double *z)
{
    FOR_EACH (i, p)
        z[i] -= p->lr * p->grad[i] / (corrected_root(p, 3, i) + 1e-8);
}

static double trust(double weights, double update)
{
    return weights > 0 && update > 0 ? weights / update : 1;
}

/* The decay is part of the update that is measured, so this starts again from the iterate. */
static void lamb(plain_tensor *p, double *w)
{
    const double decay = p->decoupled ? p->weight_decay : 0;
    FOR_EACH (i, p)
        w[i] = corrected_mean(p, i) / (corrected_root(p, 1, i) + 1e-6) + decay * p->iterate[i];
    const double rate = p->lr * trust(norm(p, p->iterate), norm(p, w));
    FOR_EACH (i, p)
        w[i] = p->iterate[i] - rate * w[i];
}

static void lars(plain_tensor *p, double *w)
{
    const double rate = p->lr * trust(1e-3 * norm(p, w), norm(p, p->grad));
    FOR_EACH (i, p)
        w[i] -= p->slots[0][i] = 0.9 * p->slots[0][i] + rate * p->grad[i];
}

static void update_factors(plain_tensor *p, double beta)
{
    for (size_t row = 0; row < p->rows; row++)
        p->row_var[row] *= beta;
    for (size_t column = 0; column < p->columns; column++)
        p->col_var[column] *= beta;
    FOR_EACH (i, p) {
        const double intake = (1 - beta) * p->grad[i] * p->grad[i];
        p->row_var[i / p->columns] += intake / (double)p->columns;
        p->col_var[i % p->columns] += intake / (double)p->rows;
    }
}

static void adafactor(plain_tensor *p, double *w)
{
    const double beta = 1 - pow(p->steps, -0.8), to_rms = 1 / sqrt((double)(p->rows * p->columns));
    double mean = 0;
    if (!p->is_vector)
        update_factors(p, beta);
    for (size_t row = 0; row < p->rows; row++)
        mean += p->row_var[row] / (double)p->rows;
    FOR_EACH (i, p) {
        const double v = p->is_vector
                             ? blend(&p->slots[0][i], p->grad[i] * p->grad[i], beta)
                             : ratio(p->row_var[i / p->columns] * p->col_var[i % p->columns], mean);
        p->grad[i] = ratio(p->grad[i], sqrt(v));
    }
    const double size = fmin(p->lr, 1 / sqrt(p->steps)) * fmax(norm(p, p->iterate) * to_rms, 1e-3) /
                        fmax(norm(p, p->grad) * to_rms, 1);
    FOR_EACH (i, p)
        w[i] -= size * p->grad[i];
}

/* out = gram y, where y has X's shape. */
static void apply_gram(const plain_tensor *p, double *out, const double *gram, const double *y)
{
    FOR_EACH (i, p)
        out[i] = 0;
    for (size_t row = 0; row < p->rows; row++)
        for (size_t k = 0; k < p->rows; k++)
            for (size_t column = 0; column < p->columns; column++)
                out[row * p->columns + column] +=
                    gram[row * p->rows + k] * y[k * p->columns + column];
}

static void newton_schulz(plain_tensor *p, double *x, double *gram)
{
    double *once = p->slots[1], *twice = p->slots[2];
    for (size_t a = 0; a < p->rows; a++)
        for (size_t b = 0; b <= a; b++) {
            double sum = 0;
            for (size_t k = 0; k < p->columns; k++)
                sum += x[a * p->columns + k] * x[b * p->columns + k];
            gram[a * p->rows + b] = gram[b * p->rows + a] = sum;
        }
    apply_gram(p, once, gram, x);
    apply_gram(p, twice, gram, once);
    FOR_EACH (i, p)
        x[i] = 3.4445 * x[i] - 4.775 * once[i] + 2.0315 * twice[i];
}

/* Leaves the update in `grad`. */
static void orthogonalise_momentum(plain_tensor *p)
{
    double *x = p->grad, *gram = calloc(p->rows * p->rows, sizeof *gram);
    if (!gram)
        abort();
    FOR_EACH (i, p)
        x[i] = 0.95 * blend(&p->slots[0][i], x[i], 0.95) + 0.05 * x[i];
    const double length = norm(p, x);
    FOR_EACH (i, p)
        x[i] = ratio(x[i], length);
    for (int iteration = 0; iteration < 5; iteration++)
        newton_schulz(p, x, gram);
    FOR_EACH (i, p)
        x[i] *= sqrt(fmax((double)p->rows / (double)p->columns, 1));
    free(gram);
}

static void muon(plain_tensor *p, double *w)
{
    orthogonalise_momentum(p);
    sgd(p, w);
}

static void normuon(plain_tensor *p, double *w)
{
    orthogonalise_momentum(p);
    const double length = norm(p, p->grad), aspect = fmax((double)p->rows / (double)p->columns, 1);
    for (size_t row = 0; row < p->rows; row++)
        p->row_var[row] *= 0.95;
    FOR_EACH (i, p)
        p->row_var[i / p->columns] += 0.05 * p->grad[i] * p->grad[i] / aspect / (double)p->columns;
    FOR_EACH (i, p)
        p->grad[i] /= sqrt(fmax(p->row_var[i / p->columns], 1e-8));
    const double scale = ratio(length, norm(p, p->grad));
    FOR_EACH (i, p)
        w[i] -= p->lr * scale * p->grad[i];
}

/* A rule whose rate is not `lr` decays at its own, so these start again from the iterate. */
static void move_at(plain_tensor *p, double *w, size_t i, double rate, double direction)
{
    w[i] =
        p->iterate[i] - rate * (direction + (p->decoupled ? p->weight_decay * p->iterate[i] : 0));
}

static void adopt(plain_tensor *p, double *w)
{
    const double limit = pow(p->steps - 1, 0.25);
    FOR_EACH (i, p) {
        const double g = p->grad[i], normalised = g / fmax(sqrt(p->slots[1][i]), 1e-6);
        blend(&p->slots[0][i], fmin(fmax(normalised, -limit), limit), p->steps == 1 ? 1 : 0.9);
        blend(&p->slots[1][i], g * g, p->steps == 1 ? 0 : 0.9999);
        move_at(p, w, i, p->steps == 1 ? 0 : p->lr, p->slots[0][i]);
    }
}

/* As if the tensor were the optimizer's only one. */
static void prodigy(plain_tensor *p, double *w)
{
    const double d = fmax(*p->slots[4], 1e-6), weight = d / 1e-6 * d * p->lr, beta3 = sqrt(0.999);
    double numerator = beta3 * *p->slots[6], denominator = 0;
    FOR_EACH (i, p) {
        const double g = p->grad[i], m = blend(&p->slots[0][i], d * g, 0.9);
        const double v = blend(&p->slots[1][i], d * d * g * g, 0.999);
        denominator += fabs(p->slots[2][i] = beta3 * p->slots[2][i] + weight * g);
        numerator += weight * g * (p->slots[3][i] - p->iterate[i]);
        move_at(p, w, i, d * p->lr, m / (sqrt(v) + d * 1e-8));
    }
    *p->slots[4] = *p->slots[5] = fmax(d, ratio(numerator, denominator));
    *p->slots[6] = numerator;
}

static void soap(plain_tensor *p, double *w)
{
    const double correction = 1 - pow(0.95, p->steps);
    if (!p->is_vector)
        plain_soap_direction(p);
    else
        FOR_EACH (i, p) {
            const double g = p->grad[i], m = blend(&p->slots[0][i], g, 0.95) / correction;
            p->grad[i] = m / (sqrt(blend(&p->slots[1][i], g * g, 0.95) / correction) + 1e-8);
        }
    sgd(p, w);
}

plain_update *plain_update_of(const char *rule)
{
    static const struct {
        const char *name;
        plain_update *update;
    } rules[] = {
        {"sgd", sgd},
        {"sgdm", sgdm},
        {"nag", nag},
        {"adagrad", adagrad},
        {"adadelta", adadelta},
        {"rmsprop", rmsprop},
        {"adam", adam},
        {"adamw", adam},
        {"amsgrad", amsgrad},
        {"nadam", nadam},
        {"adamax", adamax},
        {"radam", radam},
        {"asgd", asgd},
        {"rprop", rprop},
        {"lion", lion},
        {"adabelief", adabelief},
        {"ademamix", ademamix},
        {"schedule_free_sgd", sgd},
        {"schedule_free_adamw", schedule_free_adamw},
        {"lamb", lamb},
        {"lars", lars},
        {"adafactor", adafactor},
        {"muon", muon},
        {"normuon", normuon},
        {"adopt", adopt},
        {"prodigy", prodigy},
        {"soap", soap},
    };
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
        if (strcmp(rule, rules[i].name) == 0)
            return rules[i].update;
    return NULL;
}
