// What the dense methods need beside CLBlast, which has no Cholesky factorisation. Matrices are
// n by n and row-major. The block at `corner` is BLOCK wide, or `width` at the matrix's edge.

// out = weight (A + A') / 2 + shift I. A weight of 0 leaves A unread.
kernel void shift_diagonal(global real *out, global const real *a, uint n, real weight, real shift)
{
    const uint at = get_global_id(0), row = at / n, column = at % n;
    if (row < n)
        out[at] = (weight != 0 ? weight / 2 * a[at] + weight / 2 * a[column * n + row] : 0) +
                  (row == column ? shift : 0);
}

// The largest of these sums bounds the size of every eigenvalue.
kernel void sum_columns(global real *out, global const real *a, uint n)
{
    const uint column = get_global_id(0);
    if (column >= n)
        return;
    real sum = 0;
    for (uint row = 0; row < n; row++)
        sum += fabs(a[row * n + column]);
    out[column] = sum;
}

// Factors a diagonal block in place. A pivot that is not positive turns into NaN, which reaches
// the solution: so the host learns of it without a wait of its own.
kernel void factor_block(global real *matrix, uint n, uint corner, uint width)
{
    local real block[BLOCK][BLOCK + 1];
    global real *l = matrix + corner * n + corner;
    const uint item = get_local_id(0), items = get_local_size(0);
    for (uint row = 0; row < width; row++)
        for (uint column = item; column <= row; column += items)
            block[row][column] = l[row * n + column];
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

// Solves L v = b in place for the factored block `l`, or L' v = b.
void substitute(global real *b, global const real *l, uint n, uint width, bool transposed)
{
    for (uint done = 0; done < width; done++) {
        const uint i = transposed ? width - 1 - done : done;
        real rest = b[i];
        for (uint k = 0; k < done; k++) {
            const uint j = transposed ? width - 1 - k : k;
            rest -= b[j] * l[transposed ? j * n + i : i * n + j];
        }
        b[i] = rest / l[i * n + i];
    }
}

// Finishes the factor's rows below a factored block.
kernel void solve_panel(global real *matrix, uint n, uint corner, uint width)
{
    const uint row = corner + width + get_global_id(0);
    if (row < n)
        substitute(matrix + row * n + corner, matrix + corner * n + corner, n, width, false);
}

kernel void solve_block(global const real *matrix, uint n, uint corner, uint width, global real *b,
                        int transposed)
{
    if (get_global_id(0) == 0)
        substitute(b + corner, matrix + corner * n + corner, n, width, transposed);
}
