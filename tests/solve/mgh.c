#include "solve/mgh.h"

#include <math.h>

typedef double complex number;

static number rosenbrock(const number *x, int i, int n)
{
    return i % 2 ? 10 * (x[i] - x[i - 1] * x[i - 1]) : 1 - x[i - 2];
}

static number freudenstein_roth(const number *x, int i, int n)
{
    return i == 1 ? -13 + x[0] + ((5 - x[1]) * x[1] - 2) * x[1]
                  : -29 + x[0] + ((x[1] + 1) * x[1] - 14) * x[1];
}

static number powell_scaled(const number *x, int i, int n)
{
    return i == 1 ? 1e4 * x[0] * x[1] - 1 : cexp(-x[0]) + cexp(-x[1]) - 1.0001;
}

static number brown_scaled(const number *x, int i, int n)
{
    return i == 1 ? x[0] - 1e6 : i == 2 ? x[1] - 2e-6 : x[0] * x[1] - 2;
}

static number power(number base, int exponent)
{
    return exponent ? base * power(base, exponent - 1) : 1;
}

static number beale(const number *x, int i, int n)
{
    static const double y[] = {1.5, 2.25, 2.625};
    return y[i - 1] - x[0] * (1 - power(x[1], i));
}

static number jennrich_sampson(const number *x, int i, int n)
{
    return 2 + 2 * i - cexp(i * x[0]) - cexp(i * x[1]);
}

static number helical_valley(const number *x, int i, int n)
{
    const number turn = catan(x[1] / x[0]) / (2 * M_PI) + (creal(x[0]) < 0 ? 0.5 : 0);
    return i == 1   ? 10 * (x[2] - 10 * turn)
           : i == 2 ? 10 * (csqrt(x[0] * x[0] + x[1] * x[1]) - 1)
                    : x[2];
}

static number bard(const number *x, int i, int n)
{
    static const double y[] = {0.14, 0.18, 0.22, 0.25, 0.29, 0.32, 0.35, 0.39,
                               0.37, 0.58, 0.73, 0.96, 1.34, 2.10, 4.39};
    return y[i - 1] - x[0] - i / ((16 - i) * x[1] + fmin(i, 16 - i) * x[2]);
}

static number gaussian(const number *x, int i, int n)
{
    static const double y[] = {0.0009, 0.0044, 0.0175, 0.0540, 0.1295, 0.2420, 0.3521, 0.3989};
    return x[0] * cexp(-x[1] * power((8 - i) / 2.0 - x[2], 2) / 2) - y[i <= 8 ? i - 1 : 15 - i];
}

static number meyer(const number *x, int i, int n)
{
    static const double y[] = {34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744,
                               8261,  7030,  6005,  5147,  4427,  3820,  3307,  2872};
    return x[0] * cexp(x[1] / (45 + 5 * i + x[2])) - y[i - 1];
}

static number gulf(const number *x, int i, int n)
{
    const double t = i / 100.0;
    const number gap = 25 + pow(-50 * log(t), 2.0 / 3) - x[1];
    return cexp(-cpow(creal(gap) < 0 ? -gap : gap, x[2]) / x[0]) - t;
}

static number box(const number *x, int i, int n)
{
    const double t = i / 10.0;
    return cexp(-t * x[0]) - cexp(-t * x[1]) - x[2] * (exp(-t) - exp(-10 * t));
}

static number powell_singular(const number *x, int i, int n)
{
    x += (i - 1) / 4 * 4;
    const number four[] = {x[0] + 10 * x[1], sqrt(5) * (x[2] - x[3]), power(x[1] - 2 * x[2], 2),
                           sqrt(10) * power(x[0] - x[3], 2)};
    return four[(i - 1) % 4];
}

static number wood(const number *x, int i, int n)
{
    const number six[] = {10 * (x[1] - x[0] * x[0]),       1 - x[0],
                          sqrt(90) * (x[3] - x[2] * x[2]), 1 - x[2],
                          sqrt(10) * (x[1] + x[3] - 2),    (x[1] - x[3]) / sqrt(10)};
    return six[i - 1];
}

static number kowalik_osborne(const number *x, int i, int n)
{
    static const double y[] = {0.1957, 0.1947, 0.1735, 0.1600, 0.0844, 0.0627,
                               0.0456, 0.0342, 0.0323, 0.0235, 0.0246};
    static const double at[] = {4, 2, 1, 0.5, 0.25, 0.167, 0.125, 0.1, 0.0833, 0.0714, 0.0625};
    const double u = at[i - 1];
    return y[i - 1] - x[0] * (u * u + u * x[1]) / (u * u + u * x[2] + x[3]);
}

static number brown_dennis(const number *x, int i, int n)
{
    const double t = i / 5.0;
    return power(x[0] + t * x[1] - exp(t), 2) + power(x[2] + x[3] * sin(t) - cos(t), 2);
}

static number osborne1(const number *x, int i, int n)
{
    static const double y[] = {0.844, 0.908, 0.932, 0.936, 0.925, 0.908, 0.881, 0.850, 0.818,
                               0.784, 0.751, 0.718, 0.685, 0.658, 0.628, 0.603, 0.580, 0.558,
                               0.538, 0.522, 0.506, 0.490, 0.478, 0.467, 0.457, 0.448, 0.438,
                               0.431, 0.424, 0.420, 0.414, 0.411, 0.406};
    const double t = 10 * (i - 1);
    return y[i - 1] - x[0] - x[1] * cexp(-t * x[3]) - x[2] * cexp(-t * x[4]);
}

static number biggs(const number *x, int i, int n)
{
    const double t = i / 10.0, y = exp(-t) - 5 * exp(-10 * t) + 3 * exp(-4 * t);
    return x[2] * cexp(-t * x[0]) - x[3] * cexp(-t * x[1]) + x[5] * cexp(-t * x[4]) - y;
}

static number watson(const number *x, int i, int n)
{
    if (i >= 30)
        return i == 30 ? x[0] : x[1] - x[0] * x[0] - 1;
    number value = 0, slope = 0;
    for (int j = n - 1; j >= 0; j--) {
        slope = slope * (i / 29.0) + value;
        value = value * (i / 29.0) + x[j];
    }
    return slope - value * value - 1;
}

static number penalty1(const number *x, int i, int n)
{
    number sum = -0.25;
    for (int j = 0; j < n; j++)
        sum += x[j] * x[j];
    return i <= n ? sqrt(1e-5) * (x[i - 1] - 1) : sum;
}

static number penalty2(const number *x, int i, int n)
{
    if (i == 1)
        return x[0] - 0.2;
    if (i <= n)
        return sqrt(1e-5) *
               (cexp(x[i - 1] / 10) + cexp(x[i - 2] / 10) - exp(i / 10.0) - exp((i - 1) / 10.0));
    if (i < 2 * n)
        return sqrt(1e-5) * (cexp(x[i - n] / 10) - exp(-0.1));
    number sum = -1;
    for (int j = 0; j < n; j++)
        sum += (n - j) * x[j] * x[j];
    return sum;
}

static number variably_sized(const number *x, int i, int n)
{
    number sum = 0;
    for (int j = 0; j < n; j++)
        sum += (j + 1) * (x[j] - 1);
    return i <= n ? x[i - 1] - 1 : power(sum, i - n);
}

static number trigonometric(const number *x, int i, int n)
{
    number sum = n + i * (1 - ccos(x[i - 1])) - csin(x[i - 1]);
    for (int j = 0; j < n; j++)
        sum -= ccos(x[j]);
    return sum;
}

static number brown_linear(const number *x, int i, int n)
{
    number sum = 0, product = 1;
    for (int j = 0; j < n; j++) {
        sum += x[j];
        product *= x[j];
    }
    return i < n ? x[i - 1] + sum - (n + 1) : product - 1;
}

/* x_i, with 0 past either end. */
static number padded(const number *x, int i, int n)
{
    return i >= 1 && i <= n ? x[i - 1] : 0;
}

static number boundary_value(const number *x, int i, int n)
{
    const double h = 1.0 / (n + 1);
    return 2 * x[i - 1] - padded(x, i - 1, n) - padded(x, i + 1, n) +
           h * h * power(x[i - 1] + i * h + 1, 3) / 2;
}

static number integral_equation(const number *x, int i, int n)
{
    const double h = 1.0 / (n + 1);
    number sum = 0;
    for (int j = 1; j <= n; j++)
        sum += fmin(i, j) * h * (1 - fmax(i, j) * h) * power(x[j - 1] + j * h + 1, 3);
    return x[i - 1] + h * sum / 2;
}

static number broyden_tridiagonal(const number *x, int i, int n)
{
    return (3 - 2 * x[i - 1]) * x[i - 1] - padded(x, i - 1, n) - 2 * padded(x, i + 1, n) + 1;
}

static number broyden_banded(const number *x, int i, int n)
{
    number sum = x[i - 1] * (2 + 5 * x[i - 1] * x[i - 1]) + 1;
    for (int j = i - 5; j <= i + 1; j++)
        sum -= j == i ? 0 : padded(x, j, n) * (1 + padded(x, j, n));
    return sum;
}

/* The three linear problems have m = 2 n. */
static number linear_full_rank(const number *x, int i, int n)
{
    number sum = padded(x, i, n) - 1;
    for (int j = 0; j < n; j++)
        sum -= x[j] / n;
    return sum;
}

static number linear_rank1(const number *x, int i, int n)
{
    number sum = -1;
    for (int j = 1; j <= n; j++)
        sum += i * j * x[j - 1];
    return sum;
}

static number linear_rank1_zeros(const number *x, int i, int n)
{
    number sum = -1;
    for (int j = 2; j < n && i < 2 * n; j++)
        sum += (i - 1) * j * x[j - 1];
    return sum;
}

static number chebyquad(const number *x, int i, int n)
{
    number mean = 0;
    for (int j = 0; j < n; j++) {
        number before = 1, value = 2 * x[j] - 1;
        for (int degree = 1; degree < i; degree++) {
            const number next = 2 * (2 * x[j] - 1) * value - before;
            before = value;
            value = next;
        }
        mean += value / n;
    }
    return mean + (i % 2 ? 0 : 1.0 / (i * i - 1));
}

static double grid(int j, int n)
{
    return (double)j / (n + 1);
}

static double arch(int j, int n)
{
    return grid(j, n) * (grid(j, n) - 1);
}

#define TEN(value)                                                                                 \
    {                                                                                              \
        value, value, value, value, value, value, value, value, value, value                       \
    }

static const mgh_problem problems[] = {
    {"rosenbrock", 2, 2, rosenbrock, {-1.2, 1}},
    {"freudenstein-roth", 2, 2, freudenstein_roth, {0.5, -2}, {0, 48.9842}},
    {"powell-badly-scaled", 2, 2, powell_scaled, {0, 1}},
    {"brown-badly-scaled", 2, 3, brown_scaled, {1, 1}},
    {"beale", 2, 3, beale, {1, 1}},
    {"jennrich-sampson", 2, 10, jennrich_sampson, {0.3, 0.4}, {124.362}},
    {"helical-valley", 3, 3, helical_valley, {-1, 0, 0}},
    {"bard", 3, 15, bard, {1, 1, 1}, {8.21487e-3}},
    {"gaussian", 3, 15, gaussian, {0.4, 1, 0}, {1.12793e-8}},
    {"meyer", 3, 16, meyer, {0.02, 4000, 250}, {87.9458}},
    {"gulf", 3, 99, gulf, {5, 2.5, 0.15}},
    {"box-3d", 3, 10, box, {0, 10, 20}},
    {"powell-singular", 4, 4, powell_singular, {3, -1, 0, 1}},
    {"wood", 4, 6, wood, {-3, -1, -3, -1}},
    {"kowalik-osborne", 4, 11, kowalik_osborne, {0.25, 0.39, 0.415, 0.39}, {3.07505e-4}},
    {"brown-dennis", 4, 20, brown_dennis, {25, 5, -5, -1}, {85822.2}},
    {"osborne-1", 5, 33, osborne1, {0.5, 1.5, -1, 0.01, 0.02}, {5.46489e-5}},
    {"biggs-exp6", 6, 13, biggs, {1, 2, 1, 1, 1, 1}, {0, 5.65565e-3}},
    {"watson", 6, 31, watson, {0}, {2.28767e-3}},
    {"extended-rosenbrock", 10, 10, rosenbrock, {-1.2, 1, -1.2, 1, -1.2, 1, -1.2, 1, -1.2, 1}},
    {"extended-powell", 12, 12, powell_singular, {3, -1, 0, 1, 3, -1, 0, 1, 3, -1, 0, 1}},
    {"penalty-1", 10, 11, penalty1, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, {7.08765e-5}},
    {"penalty-2", 10, 20, penalty2, TEN(0.5), {2.93660e-4}},
    {"variably-dimensioned", 10, 12, variably_sized, {0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1}},
    {"trigonometric", 10, 10, trigonometric, TEN(0.1), {0, 2.79506e-5}},
    {"brown-almost-linear", 10, 10, brown_linear, TEN(0.5), {0, 1}},
    {"discrete-boundary", 10, 10, boundary_value, .start_at = arch},
    {"discrete-integral", 10, 10, integral_equation, .start_at = arch},
    {"broyden-tridiagonal", 10, 10, broyden_tridiagonal, TEN(-1)},
    {"broyden-banded", 10, 10, broyden_banded, TEN(-1)},
    {"linear-full-rank", 10, 20, linear_full_rank, TEN(1), {10}},
    {"linear-rank-1", 10, 20, linear_rank1, TEN(1), {380.0 / 82}},
    {"linear-rank-1-zeros", 10, 20, linear_rank1_zeros, TEN(1), {454.0 / 74}},
    {"chebyquad", 8, 8, chebyquad, .minima = {3.51687e-3}, .start_at = grid},
};

const mgh_problem *mgh_at(size_t index)
{
    return index < sizeof problems / sizeof problems[0] ? &problems[index] : NULL;
}
