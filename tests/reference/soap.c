/* SOAP's step for a matrix. Its bases and covariances lie as they do in the library. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "reference/reference.h"

#define BETA 0.95

enum {
    BLOCK_SIZE = 256,
    UNIT = 32,
    FREQUENCY = 5,
    FIRST_TURNS = 20
};

typedef struct {
    double *at;
    size_t rows, columns;
} matrix;

#define FOR_EACH(i, m) for (size_t i = 0; (i) < (m).rows * (m).columns; (i)++)

static matrix zeros(size_t rows, size_t columns)
{
    const matrix m = {calloc(rows * columns, sizeof(double)), rows, columns};
    if (!m.at)
        abort();
    return m;
}

static matrix transpose(matrix m)
{
    const matrix out = zeros(m.columns, m.rows);
    FOR_EACH (i, m)
        out.at[i % m.columns * m.rows + i / m.columns] = m.at[i];
    return out;
}

static matrix times(matrix a, matrix b)
{
    const matrix out = zeros(a.rows, b.columns);
    for (size_t i = 0; i < a.rows; i++)
        for (size_t k = 0; k < a.columns; k++)
            for (size_t j = 0; j < b.columns; j++)
                out.at[i * b.columns + j] += a.at[i * a.columns + k] * b.at[k * b.columns + j];
    return out;
}

/* Frees `values`, which may have the shape of the transpose. */
static void assign(matrix *to, matrix values)
{
    memcpy(to->at, values.at, values.rows * values.columns * sizeof(double));
    *to = (matrix){to->at, values.rows, values.columns};
    free(values.at);
}

/* m = q^T m */
static void rotate(matrix *m, matrix q)
{
    const matrix inverse = transpose(q);
    assign(m, times(inverse, *m));
    free(inverse.at);
}

/* Both are 0 by 0 on a side without a basis. */
typedef struct {
    matrix basis, covariance;
} side;

static void find_variances(double *out, side of)
{
    const size_t n = of.basis.rows;
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += out[i] = fabs(of.covariance.at[i * n + i]);
    for (size_t i = 0; i < n; i++)
        out[i] += 1e-12 * sum + 1e-36;
}

static void find_whitening(double *out, side of)
{
    find_variances(out, of);
    double mean = 0;
    for (size_t i = 0; i < of.basis.rows; i++)
        mean += out[i] / (double)of.basis.rows;
    for (size_t i = 0; i < of.basis.rows; i++)
        out[i] = 1 / sqrt(out[i] / mean + 1e-6);
}

/* `whitening` is for the columns of the rotated gradient, or NULL. */
static void measure(side of, matrix rotated, const double *whitening)
{
    const matrix x = zeros(rotated.rows, rotated.columns);
    FOR_EACH (i, x)
        x.at[i] = rotated.at[i] * (whitening ? whitening[i % x.columns] : 1);
    const matrix y = transpose(x), square = times(x, y);
    FOR_EACH (i, square)
        of.covariance.at[i] = BETA * of.covariance.at[i] + (1 - BETA) * square.at[i];
    free(x.at), free(y.at), free(square.at);
}

static matrix find_turn(side of, const double *d)
{
    const size_t n = of.basis.rows;
    const matrix k = zeros(n, n);
    FOR_EACH (i, k) {
        const double a = of.covariance.at[i], gap = d[i % n] - d[i / n], sum = d[i % n] + d[i / n];
        k.at[i] = a * gap / (gap * gap + a * a + 0.01 * sum * sum);
    }
    matrix turn = times(k, k);
    double sums[BLOCK_SIZE] = {0};
    FOR_EACH (i, k)
        sums[i / n] += fabs(turn.at[i]);
    FOR_EACH (i, k)
        k.at[i] *= pow(fmax(sums[i / n], 1) * fmax(sums[i % n], 1), -0.25);
    FOR_EACH (i, k)
        turn.at[i] = 0.02144661 * k.at[i];
    const double weights[] = {0.14644661, 0.5, 1, 1}; /* for Horner's rule */
    for (size_t term = 0; term < 4; term++) {
        if (term > 0)
            assign(&turn, times(turn, k));
        for (size_t i = 0; i < n; i++)
            turn.at[i * n + i] += weights[term];
    }
    free(k.at);
    return turn;
}

/* The rows of the moments belong to this side. */
static void turn_basis(side of, matrix *mean, matrix mean_square)
{
    double before[BLOCK_SIZE], after[BLOCK_SIZE];
    find_variances(before, of);
    const matrix turn = find_turn(of, before);
    assign(&of.basis, times(of.basis, turn));
    assign(&of.covariance, times(of.covariance, turn));
    rotate(&of.covariance, turn);
    rotate(mean, turn);
    find_variances(after, of);
    FOR_EACH (i, mean_square)
        mean_square.at[i] *= after[i / mean_square.columns] / before[i / mean_square.columns];
    free(turn.at);
}

static void repair(matrix basis)
{
    const matrix inverse = transpose(basis), gram = times(inverse, basis);
    const matrix cube = times(basis, gram);
    FOR_EACH (i, basis)
        basis.at[i] = 1.5 * basis.at[i] - 0.5 * cube.at[i];
    free(inverse.at), free(gram.at), free(cube.at);
}

static void run_adam(matrix direction, matrix g, matrix m, matrix v, double t)
{
    double mean = 0;
    FOR_EACH (i, g) {
        m.at[i] = BETA * m.at[i] + (1 - BETA) * g.at[i];
        v.at[i] = BETA * v.at[i] + (1 - BETA) * g.at[i] * g.at[i];
        mean += v.at[i] / (double)(g.rows * g.columns);
    }
    const double correction = 1 - pow(BETA, t);
    FOR_EACH (i, g) {
        const double root = sqrt((v.at[i] + 1e-10 * mean + 1e-36) / correction) + 1e-8;
        direction.at[i] = fmin(fmax(m.at[i] / correction / root, -1), 1);
    }
}

/* The matrices are transposed after each side, so that the rows always belong to the current one.
 */
static void step_block(matrix direction, matrix g, matrix m, matrix v, const side sides[2],
                       double t)
{
    double whitening[2][BLOCK_SIZE];
    for (size_t s = 0; s < 2; s++) {
        const size_t n = sides[s].basis.rows;
        for (size_t i = 0; t == 1 && i < n; i++)
            sides[s].basis.at[i * n + i] = 1;
        find_whitening(whitening[s], sides[s]);
        if (n > 0)
            rotate(&g, sides[s].basis);
        assign(&g, transpose(g));
    }
    run_adam(direction, g, m, v, t);
    for (size_t s = 0; s < 2; s++) {
        if (sides[s].basis.rows > 0) {
            assign(&direction, times(sides[s].basis, direction));
            measure(sides[s], g, sides[!s].basis.rows > 0 ? whitening[!s] : NULL);
            if (t <= FIRST_TURNS || fmod(t, FREQUENCY) == 0)
                turn_basis(sides[s], &m, v);
            if (t == FIRST_TURNS || fmod(t, 10 * FREQUENCY) == 0)
                repair(sides[s].basis);
        }
        matrix *const all[] = {&direction, &g, &m, &v};
        for (size_t i = 0; i < 4; i++)
            assign(all[i], transpose(*all[i]));
    }
}

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* The size of all pieces but the last, for the fewest that are at most `most` long. */
static size_t piece_size(size_t length, size_t most)
{
    const size_t longest = most - most % UNIT, count = (length + longest - 1) / longest;
    size_t size = UNIT;
    while (size * count < length)
        size += UNIT;
    return smaller(size, length);
}

/* By rows and by columns. */
typedef struct {
    size_t sizes[2];
    bool has_basis[2];
} blocks;

static blocks blocks_of(const plain_tensor *p)
{
    const size_t lengths[] = {p->rows, p->columns}, thin = p->columns < p->rows;
    blocks out = {.has_basis = {p->rows > 1, p->columns > 1}};
    out.sizes[thin] = piece_size(lengths[thin], BLOCK_SIZE);
    const size_t most =
        lengths[!thin] <= UNIT ? UNIT : smaller(out.sizes[thin] * 5 / 2, BLOCK_SIZE);
    out.has_basis[!thin] &= most >= UNIT;
    out.sizes[!thin] =
        piece_size(lengths[!thin], most >= UNIT ? most : BLOCK_SIZE * BLOCK_SIZE / 16);
    return out;
}

static void step_block_at(plain_tensor *p, size_t first, matrix shape, const side sides[2])
{
    double *const arrays[] = {p->grad, p->slots[0], p->slots[1]};
    const matrix direction = zeros(shape.rows, shape.columns);
    matrix parts[3];
    for (size_t k = 0; k < 3; k++) {
        parts[k] = zeros(shape.rows, shape.columns);
        FOR_EACH (i, shape)
            parts[k].at[i] = arrays[k][first + i / shape.columns * p->columns + i % shape.columns];
    }
    step_block(direction, parts[0], parts[1], parts[2], sides, p->steps);
    assign(&parts[0], direction);
    for (size_t k = 0; k < 3; k++) {
        FOR_EACH (i, shape)
            arrays[k][first + i / shape.columns * p->columns + i % shape.columns] = parts[k].at[i];
        free(parts[k].at);
    }
}

void plain_soap_direction(plain_tensor *p)
{
    const blocks cut = blocks_of(p);
    size_t used = 0;
    for (size_t row = 0; row < p->rows; row += cut.sizes[0])
        for (size_t column = 0; column < p->columns; column += cut.sizes[1]) {
            const matrix shape = {NULL, smaller(cut.sizes[0], p->rows - row),
                                  smaller(cut.sizes[1], p->columns - column)};
            side sides[2];
            for (size_t s = 0; s < 2; s++) {
                const size_t n = !cut.has_basis[s] ? 0 : s ? shape.columns : shape.rows;
                sides[s] = (side){{p->basis + used, n, n}, {p->covariance + used, n, n}};
                used += n * n;
            }
            step_block_at(p, row * p->columns + column, shape, sides);
        }
}
