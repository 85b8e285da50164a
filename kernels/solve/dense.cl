// The matrices of the dense methods, which are n by n and row-major. Cholesky's factorisation goes
// by blocks: the one at `corner` is BLOCK wide, or `width` at the matrix's edge.
#pragma once

#include "solve/traits.cl"

// A row need not begin at a whole vector.
#define load_vec(at) VECTOR_OF(vload, WIDTH)(0, at)

// out = weight A v, with a work-group for each row.
PASS void multiply_rows(global real *out, global const real *matrix, uint n, real weight,
                        global const real *v)
{
    local real shared[GROUP_SIZE];
    global const real *row = matrix + get_group_id(0) * n;
    const uint me = get_local_id(0), whole = n / WIDTH * WIDTH;
    vec products = 0;
    for (uint i = me * WIDTH; i < whole; i += GROUP_SIZE * WIDTH)
        products += load_vec(row + i) * load_vec(v + i);
    real sum = sum_of(products);
    for (uint i = whole + me; i < n; i += GROUP_SIZE)
        sum += row[i] * v[i];
#if GROUP_SIZE > 1
    REDUCE_GROUP(real, sum, shared, GROUP_SIZE, a + b);
#endif
    if (me == 0)
        out[get_group_id(0)] = weight * sum;
}

// A += u v' + v u', with a work-group for each row. A symmetric A stays so, bit for bit.
PASS void add_outer(global real *restrict a, uint n, global const real *u, global const real *v)
{
    const size_t row = get_group_id(0);
    for (size_t column = get_local_id(0); column < n; column += GROUP_SIZE)
        a[row * n + column] += u[row] * v[column] + v[row] * u[column];
}

// out = weight (A + A') / 2, with `shift` times a power of the scale added to the diagonal. A
// weight of 0 leaves A unread.
kernel void shift_diagonal(global real *out, global const real *a, uint n, real weight, real shift,
                           int power, TRAITS)
{
    const uint at = get_global_id(0), row = at / n, column = at % n;
    if (row < n)
        out[at] = (weight != 0 ? weight / 2 * a[at] + weight / 2 * a[column * n + row] : 0) +
                  (row == column ? SCALED(shift, SCALE_OF_ELEMENT(row), power) : 0);
}

// The largest of these sums bounds the size of every eigenvalue, for the scaled unknowns.
kernel void sum_columns(global real *out, global const real *a, uint n, TRAITS)
{
    const uint column = get_global_id(0);
    if (column >= n)
        return;
    real sum = 0;
    for (uint row = 0; row < n; row++)
        sum += fabs(a[row * n + column]) * SCALE_OF_ELEMENT(row);
    out[column] = sum * SCALE_OF_ELEMENT(column);
}

// Takes the finished columns of the factor out of the block of columns that comes next. A work-item
// has PATCH by PATCH elements, so that it uses each vector that it reads PATCH times.
kernel void update_panel(global real *matrix, uint n, uint corner, uint width)
{
    const uint item = get_global_id(0), across = BLOCK / PATCH;
    const uint top = corner + item / across * PATCH, left = corner + item % across * PATCH;
    if (top >= n)
        return;
    vec products[PATCH * PATCH] = {0};
    for (uint k = 0; k < corner; k += WIDTH) {
#pragma unroll
        for (uint i = 0; i < PATCH * PATCH; i++) {
            const uint row = min(top + i / PATCH, n - 1), column = min(left + i % PATCH, n - 1);
            products[i] += load_vec(matrix + row * n + k) * load_vec(matrix + column * n + k);
        }
    }
#pragma unroll
    for (uint i = 0; i < PATCH * PATCH; i++) {
        const uint row = top + i / PATCH, column = left + i % PATCH;
        if (row < n && column < corner + width)
            matrix[row * n + column] -= sum_of(products[i]);
    }
}

void stage_triangle(local real (*block)[BLOCK + 1], global const real *l, uint n, uint width)
{
    for (uint row = 0; row < width; row++)
        for (uint column = get_local_id(0); column <= row; column += get_local_size(0))
            block[row][column] = l[row * n + column];
}

// Factors a diagonal block in place. A pivot that is not positive turns into NaN, which reaches
// the solution: so the host learns of it without a wait of its own.
kernel void factor_block(global real *matrix, uint n, uint corner, uint width)
{
    local real block[BLOCK][BLOCK + 1];
    global real *l = matrix + corner * n + corner;
    const uint item = get_local_id(0), items = get_local_size(0);
    stage_triangle(block, l, n, width);
    for (uint column = 0; column < width; column++) {
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        const real square = block[column][column], pivot = square > 0 ? sqrt(square) : NAN;
        for (uint row = column + item; row < width; row += items) {
            l[row * n + column] = row == column ? pivot : block[row][column] / pivot;
            for (uint right = column + 1; right <= row; right++)
                block[row][right] -= block[row][column] * (block[right][column] / square);
        }
    }
}

// Finishes the factor's rows below a factored block.
kernel void solve_panel(global real *matrix, uint n, uint corner, uint width)
{
    const uint row = corner + width + get_global_id(0);
    if (row >= n)
        return;
    global const real *l = matrix + corner * n + corner;
    global real *b = matrix + row * n + corner;
    for (uint i = 0; i < width; i++) {
        real rest = b[i];
        for (uint j = 0; j < i; j++)
            rest -= b[j] * l[i * n + j];
        b[i] = rest / l[i * n + i];
    }
}

// Solves L v = b in place for a factored block, or L' v = b. Each unknown, once it is known, is
// taken out of all the others at once.
kernel void solve_block(global const real *matrix, uint n, uint corner, uint width, global real *b,
                        int transposed)
{
    local real block[BLOCK][BLOCK + 1], rest[BLOCK];
    const uint item = get_local_id(0), items = get_local_size(0);
    stage_triangle(block, matrix + corner * n + corner, n, width);
    for (uint i = item; i < width; i += items)
        rest[i] = b[corner + i];
    for (uint done = 0; done < width; done++) {
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        const uint j = transposed ? width - 1 - done : done;
        for (uint k = done + item; k < width; k += items) {
            const uint i = transposed ? width - 1 - k : k;
            const real known = rest[j] / block[j][j];
            if (i == j)
                b[corner + j] = known;
            else
                rest[i] -= known * block[max(i, j)][min(i, j)];
        }
    }
}

// Takes a solved block of b out of the elements after it, or for L' out of those before it.
kernel void eliminate_block(global const real *matrix, uint n, uint corner, uint width,
                            global real *b, int transposed)
{
    const uint i = get_global_id(0) + (transposed ? 0 : corner + width);
    if (i >= (transposed ? corner : n))
        return;
    real sum = 0;
    for (uint j = corner; j < corner + width; j++)
        sum += b[j] * matrix[transposed ? j * n + i : i * n + j];
    b[i] -= sum;
}
