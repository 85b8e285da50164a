#include "step/whole.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool direct_lamb(float *g, const model_tensor *tensor)
{
    for (size_t i = 0; i < tensor->count; i++)
        g[i] /= fabsf(g[i]) + 1e-6F;
    return true;
}

static double move_lamb(whole_step step)
{
    return 1e-3 * step.weight_norm / step.direction_norm;
}

static double move_lars(whole_step step)
{
    return 0.9 * step.last_move + move_lamb(step);
}

/* A vector is a matrix of one row. */
static bool direct_adafactor(float *g, const model_tensor *tensor)
{
    const size_t columns = tensor->shape[tensor->rank - 1], rows = tensor->count / columns;
    double *by_row = calloc(rows + columns, sizeof *by_row), total = 0;
    TRY(by_row || FAIL("out of memory"));
    double *by_column = by_row + rows;
    for (size_t row = 0, i = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++, i++) {
            by_row[row] += g[i] * g[i];
            by_column[column] += g[i] * g[i];
            total += g[i] * g[i];
        }
    for (size_t row = 0, i = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++, i++)
            g[i] /= sqrtf((float)(by_row[row] * by_column[column] / total));
    free(by_row);
    return true;
}

static double move_adafactor(whole_step step)
{
    return 0.01 * step.weight_norm / fmax(step.direction_norm, sqrt(step.count));
}

/* out = keep out + scale a b, for square matrices. */
static void add_product(float *restrict out, float keep, float scale, const float *a,
                        const float *b, size_t n)
{
    for (size_t i = 0; i < n; i++, out += n) {
        for (size_t j = 0; j < n; j++)
            out[j] *= keep;
        for (size_t k = 0; k < n; k++)
            for (size_t j = 0; j < n; j++)
                out[j] += scale * a[i * n + k] * b[k * n + j];
    }
}

/* Five Newton-Schulz iterations, for a square matrix. */
static bool direct_muon(float *x, const model_tensor *tensor)
{
    const size_t n = tensor->shape[0], count = tensor->count;
    TRY(n * n == count || FAIL("Muon's reference takes square matrices"));
    float *copy = calloc(3 * count, sizeof *copy);
    TRY(copy || FAIL("out of memory"));
    float *gram = copy + count, *polynomial = gram + count;
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += x[i] * x[i];
    for (size_t i = 0; i < count; i++)
        x[i] /= (float)sqrt(squares);
    for (int iteration = 0; iteration < 5; iteration++) {
        for (size_t i = 0; i < count; i++)
            copy[i % n * n + i / n] = x[i];
        add_product(gram, 0, 1, x, copy, n);
        memcpy(polynomial, gram, count * sizeof *gram);
        add_product(polynomial, -4.775F, 2.0315F, gram, gram, n);
        memcpy(copy, x, count * sizeof *x);
        add_product(x, 3.4445F, 1, polynomial, copy, n);
    }
    free(copy);
    return true;
}

static double move_muon(whole_step step)
{
    (void)step;
    return 1e-3;
}

const whole_rule whole_lamb = {direct_lamb, move_lamb};
const whole_rule whole_lars = {NULL, move_lars};
const whole_rule whole_adafactor = {direct_adafactor, move_adafactor};
const whole_rule whole_muon = {direct_muon, move_muon, 1e-3 * 0.1, (size_t)768 * 768};

/* The parameters are always kept * (their start) - moved * (the direction). */
static double combine(float *w, const float *d, size_t count, const whole_rule *rule, int steps)
{
    double ww = 0, wd = 0, dd = 0;
    for (size_t i = 0; i < count; i++) {
        ww += (double)w[i] * w[i];
        wd += (double)w[i] * d[i];
        dd += (double)d[i] * d[i];
    }
    whole_step step = {.count = (double)count, .direction_norm = sqrt(dd)};
    double kept = 1, moved = 0;
    for (int t = 0; t < steps; t++) {
        step.weight_norm = sqrt(kept * kept * ww - 2 * kept * moved * wd + moved * moved * dd);
        step.last_move = rule->move(step);
        kept *= 1 - rule->decay;
        moved = moved * (1 - rule->decay) + step.last_move;
    }
    for (size_t i = 0; i < count; i++)
        w[i] = (float)(kept * w[i] - moved * d[i]);
    return moved * sqrt(dd / (double)count);
}

bool follow_whole_rule(float *out, double *distance, const whole_rule *rule,
                       const model_tensor *tensor, int steps)
{
    float *direction = malloc(tensor->count * sizeof *direction);
    TRY(direction || FAIL("out of memory"));
    repeat_numbers(out, random_numbers()->weights, tensor);
    repeat_numbers(direction, random_numbers()->gradients, tensor);
    const bool ok = !rule->direct || rule->direct(direction, tensor);
    if (ok)
        *distance = combine(out, direction, tensor->count, rule, steps);
    free(direction);
    return ok;
}
