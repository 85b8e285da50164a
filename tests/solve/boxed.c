#include "solve/boxed.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

enum {
    CHAIN = 25,
    PLATE = 32,
    PLATE_SIZE = PLATE * PLATE,
    ROWS = 80,
    COLUMNS = 60,
    SIDE = 64,
    PIXELS = SIDE * SIDE,
    BLUR_RADIUS = 4
};

/* Fixed noise in [-1, 1). */
static double noise(uint32_t index)
{
    index = (index + 1) * 2654435761U;
    index = (index ^ index >> 15) * 2246822519U;
    return (index ^ index >> 13) / 0x1p31 - 1;
}

static double chained_rosenbrock(const double *x, double *gradient)
{
    double value = 0;
    memset(gradient, 0, CHAIN * sizeof *gradient);
    for (int i = 0; i + 1 < CHAIN; i++) {
        const double bend = x[i + 1] - x[i] * x[i];
        value += 100 * bend * bend + (1 - x[i]) * (1 - x[i]);
        gradient[i] -= 400 * bend * x[i] + 2 * (1 - x[i]);
        gradient[i + 1] += 200 * bend;
    }
    return value;
}

static void describe_chain(int i, double *start, double *lower, double *upper)
{
    *start = 3;
    *lower = i % 3 ? -100 : 1.1;
    *upper = 100;
}

/* A twisted bar's stress, which may not exceed the distance to the edge of its cross-section. */
static double torsion(const double *x, double *gradient)
{
    const double load = 5.0 / ((PLATE + 1) * (PLATE + 1));
    double value = 0;
    for (int i = 0; i < PLATE_SIZE; i++) {
        const int row = i / PLATE, column = i % PLATE;
        const double around = (row > 0 ? x[i - PLATE] : 0) + (row + 1 < PLATE ? x[i + PLATE] : 0) +
                              (column > 0 ? x[i - 1] : 0) + (column + 1 < PLATE ? x[i + 1] : 0);
        gradient[i] = 4 * x[i] - around - load;
        value += x[i] * (gradient[i] - load) / 2;
    }
    return value;
}

static void describe_torsion(int i, double *start, double *lower, double *upper)
{
    const int row = i / PLATE, column = i % PLATE;
    *upper = fmin(fmin(row, column) + 1, PLATE - fmax(row, column)) / (PLATE + 1);
    *lower = -*upper;
}

static double least_squares(const double *x, double *gradient)
{
    double value = 0;
    memset(gradient, 0, COLUMNS * sizeof *gradient);
    for (int row = 0; row < ROWS; row++) {
        double residual = -noise(ROWS * COLUMNS + row);
        for (int j = 0; j < COLUMNS; j++)
            residual += noise(row * COLUMNS + j) * x[j];
        value += residual * residual / 2;
        for (int j = 0; j < COLUMNS; j++)
            gradient[j] += residual * noise(row * COLUMNS + j);
    }
    return value;
}

static void describe_non_negative(int i, double *start, double *lower, double *upper)
{
    *lower = 0;
}

/* Has no value below 0, and an infinite slope there. */
static double entropy(const double *x, double *gradient)
{
    double value = least_squares(x, gradient);
    for (int j = 0; j < COLUMNS; j++) {
        value += x[j] * log(x[j]);
        gradient[j] += log(x[j]) + 1;
    }
    return value;
}

/* Every seventh unknown is fixed. */
static void describe_entropy(int i, double *start, double *lower, double *upper)
{
    *start = 1;
    *lower = i % 7 ? 0.001 : 0.2;
    *upper = 0.2;
}

/* A Gaussian blur with zeros outside the image, which is its own transpose. */
static void blur(double *image)
{
    double weights[2 * BLUR_RADIUS + 1], source[PIXELS];
    for (int k = -BLUR_RADIUS; k <= BLUR_RADIUS; k++)
        weights[k + BLUR_RADIUS] = exp(-k * k / 4.5) / 3.75;
    for (int stride = 1; stride <= SIDE; stride *= SIDE) {
        memcpy(source, image, sizeof source);
        for (int i = 0; i < PIXELS; i++) {
            const int at = i / stride % SIDE;
            image[i] = 0;
            for (int k = -BLUR_RADIUS; k <= BLUR_RADIUS; k++)
                if (at + k >= 0 && at + k < SIDE)
                    image[i] += weights[k + BLUR_RADIUS] * source[i + k * stride];
        }
    }
}

/* A disc and some stars on a black sky. */
static double scene(int i)
{
    const int row = i / SIDE, column = i % SIDE;
    return (hypot(row - 24, column - 36) < 11) + (noise(i) > 0.98 ? 4 : 0);
}

static double deblurring(const double *x, double *gradient)
{
    const double damping = 1e-3;
    double value = 0;
    for (int i = 0; i < PIXELS; i++)
        gradient[i] = x[i] - scene(i);
    blur(gradient);
    for (int i = 0; i < PIXELS; i++) {
        gradient[i] -= 0.02 * noise(PIXELS + i);
        value += (gradient[i] * gradient[i] + damping * x[i] * x[i]) / 2;
    }
    blur(gradient);
    for (int i = 0; i < PIXELS; i++)
        gradient[i] += damping * x[i];
    return value;
}

static const boxed_problem problems[] = {
    {"chained-rosenbrock", CHAIN, chained_rosenbrock, describe_chain},
    {"elastic-torsion", PLATE_SIZE, torsion, describe_torsion},
    {"non-negative-least-squares", COLUMNS, least_squares, describe_non_negative},
    {"maximum-entropy", COLUMNS, entropy, describe_entropy},
    {"non-negative-deblurring", PIXELS, deblurring, describe_non_negative},
};

const boxed_problem *boxed_at(size_t index)
{
    return index < sizeof problems / sizeof problems[0] ? &problems[index] : NULL;
}

void boxed_start(const boxed_problem *problem, double *start, double *lower, double *upper)
{
    for (int i = 0; i < problem->n; i++) {
        start[i] = 0;
        lower[i] = -INFINITY;
        upper[i] = INFINITY;
        problem->describe(i, &start[i], &lower[i], &upper[i]);
    }
}
