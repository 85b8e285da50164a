/* SOAP on one block of a matrix, from products and elementwise work alone. docs/rules.md has the
 * formulas.
 *
 * Each side of the block has an orthogonal basis Q, and the gradient's covariance A in that basis.
 * Adam's moments are in both bases. Now and then Q turns so that A becomes more nearly diagonal.
 *
 * A work-group takes a block through a list of stages, each of which is some elementwise work and
 * then at most one product. The product's code and its barriers thus stand in one place, and the
 * tensor's own count, which only the device knows, decides how far down the list a step goes. */
#pragma once

#include "drivers/blocks.h"
#include "product/in_group.cl"
#include "step/settings.h"

#define TINY 1e-36F
#define LARGEST_MEAN_SQUARE 0x1p120F

/* Shares of a sum or a mean, below which a value is taken for rounding. */
#define LEAST_VARIANCE 1e-12F
#define LEAST_WHITENED_VARIANCE 1e-6F
#define LEAST_MEAN_SQUARE 1e-10F

/* Keeps a rotation small where two variances nearly tie, and any angle would do. */
#define DAMPING 1e-2F

#define FIRST_TURNS 20U /* the steps at the start, each of which turns the bases */
#define TURNS_BETWEEN_REPAIRS 10U

typedef struct {
    Matrix gradient, mean, mean_square;
    global float *basis, *covariance;
    uint left_size, right_size; /* of the bases; 0 for a side without one */
    global const float *options;
    ulong step;
    global float *spare;
    uint matrix_size, vector_size;
} Rotated;

/* One side of a block. The left one belongs to its rows. */
typedef struct {
    bool is_left;
    uint size;
    Matrix basis, covariance;
    Matrix factors, other_factors, variances; /* a row each, in the spare vectors */
} Side;

INLINE Matrix spare_matrix(const Rotated *block, uint index, Matrix like)
{
    return dense(block->spare + index * block->matrix_size, like.rows, like.columns);
}

INLINE Matrix spare_vector(const Rotated *block, uint index, uint size)
{
    return dense(block->spare + SPARE_MATRICES * block->matrix_size + index * block->vector_size, 1,
                 size);
}

INLINE Side side_of(const Rotated *block, bool is_left)
{
    const uint size = is_left ? block->left_size : block->right_size;
    const uint before = is_left ? 0 : block->left_size * block->left_size;
    return (Side){is_left,
                  size,
                  dense(block->basis + before, size, size),
                  dense(block->covariance + before, size, size),
                  spare_vector(block, is_left, size),
                  spare_vector(block, !is_left, is_left ? block->right_size : block->left_size),
                  spare_vector(block, 2, size)};
}

/* The matrix with this side's index first. */
INLINE Matrix along(Side side, Matrix m)
{
    return side.is_left ? m : transposed(m);
}

/* A decay is followed by its complement and its logarithm. */
INLINE float option(const Rotated *block, uint index)
{
    return block->options[3 * index];
}

INLINE float intake(const Rotated *block, uint decay)
{
    return block->options[3 * decay + 1];
}

INLINE float bias_correction(const Rotated *block, uint decay)
{
    return -expm1((float)block->step * block->options[3 * decay + 2]);
}

static void copy(Matrix to, Matrix from)
{
    FOR_EACH_PLACE (i, j, to)
        store(to, i, j, load(from, i, j));
}

/* Multiplies each row, or else each column, by its factor. No factors are all 1. */
static void scale(Matrix to, Matrix from, Matrix factors, bool by_row)
{
    FOR_EACH_PLACE (i, j, to) {
        const vec factor = factors.columns == 0 ? (vec)1
                           : by_row             ? (vec)factors.first[i]
                                                : load(factors, 0, j);
        store(to, i, j, min(load(from, i, j) * factor, LARGEST_MEAN_SQUARE));
    }
}

/* out = m in, or in m^T on the right. A side without a basis has the identity for m. */
INLINE Multiplication apply(Side side, Matrix out, Matrix m, Matrix in)
{
    if (side.size > 0)
        return product(along(side, out), m, along(side, in));
    copy(out, in);
    return NO_PRODUCT;
}

INLINE float diagonal(Side side, uint i)
{
    return fabs(side.covariance.first[i * (side.size + 1)]);
}

/* Only the work-items that have an index of this side work it out. */
INLINE float trace(Side side)
{
    float sum = 0;
    for (uint i = 0; i < side.size && ITEM < side.size; i++)
        sum += diagonal(side, i);
    return sum;
}

INLINE float variance(Side side, uint i, float trace)
{
    return diagonal(side, i) + (LEAST_VARIANCE * trace + TINY);
}

/* State starts as 0, which no column of a basis can be. Such a column becomes the identity's. */
INLINE void start_basis(Side side)
{
    FOR_EACH_INDEX (j, side.size) {
        global float *column = side.basis.first + j;
        bool is_zero = column[j * side.size] == 0;
        for (uint i = 0; i < side.size && is_zero; i++)
            is_zero = column[i * side.size] == 0;
        if (is_zero)
            column[j * side.size] = 1;
    }
}

/* KL-Shampoo (Lin et al., 2025, arXiv 2509.03378) measures each side with the other whitened. */
INLINE void find_whitening(Side side)
{
    const float sum = trace(side), mean = sum / side.size + (LEAST_VARIANCE * sum + TINY);
    FOR_EACH_INDEX (i, side.size)
        side.factors.first[i] = 1 / sqrt(variance(side, i, sum) / mean + LEAST_WHITENED_VARIANCE);
}

/* Each work-item leaves its share of the mean of the mean squares in `shares`. */
INLINE void update_moments(const Rotated *block, Matrix rotated, Matrix shares)
{
    const float first = intake(block, SOAP_BETA1), second = intake(block, SOAP_BETA2);
    const float weight = 1.0F / (rotated.rows * rotated.columns);
    vec share = 0;
    FOR_EACH_PLACE (i, j, rotated) {
        const vec g = load(rotated, i, j), m = load(block->mean, i, j);
        vec v = load(block->mean_square, i, j);
        v += second * (g * g - v);
        store(block->mean, i, j, m + first * (g - m));
        store(block->mean_square, i, j, v);
        share += weight * v;
    }
    shares.first[ITEM] = tw_sum_lanes(share);
}

/* A turn can leave a mean square too small for its mean, so the quotient is clipped. */
INLINE void divide_moments(const Rotated *block, Matrix out, Matrix shares)
{
    float mean = 0;
    for (uint item = 0; item < GROUP_ITEMS; item++)
        mean += shares.first[item];
    const float least = LEAST_MEAN_SQUARE * mean + TINY;
    const float second = sqrt(bias_correction(block, SOAP_BETA2));
    const float size = second / bias_correction(block, SOAP_BETA1);
    const float eps = option(block, SOAP_EPS) * second;
    FOR_EACH_PLACE (i, j, out) {
        const vec root = sqrt(load(block->mean_square, i, j) + least) + eps;
        store(out, i, j, tw_confine(size * load(block->mean, i, j) / root, -1, 1));
    }
}

INLINE void find_variances(Side side)
{
    const float sum = trace(side);
    FOR_EACH_INDEX (i, side.size)
        side.variances.first[i] = variance(side, i, sum);
}

/* The angles of all Jacobi rotations at once, each about a_ij / (d_j - d_i). They are skew. */
INLINE void find_angles(Side side, Matrix angles)
{
    FOR_EACH_PLACE (i, j, angles) {
        const vec row = side.variances.first[i], column = load(side.variances, 0, j);
        const vec unit = 1 / (row + column);
        const vec gap = (column - row) * unit, off = load(side.covariance, i, j) * unit;
        store(angles, i, j, off * gap / (gap * gap + off * off + DAMPING));
    }
}

/* From the angles' square: factors for their rows and columns that leave them a norm of at most 1.
 */
INLINE void find_bounds(Side side, Matrix square)
{
    FOR_EACH_PLACE (row, j, side.factors) {
        vec sum = 0;
        for (uint i = 0; i < side.size; i++)
            sum += fabs(load(square, i, j));
        store(side.factors, row, j, 1 / sqrt(sqrt(max(sum, 1.0F))));
    }
}

INLINE void bound_angles(Side side, Matrix angles)
{
    FOR_EACH_PLACE (i, j, angles)
        store(angles, i, j,
              load(angles, i, j) * (side.factors.first[i] * load(side.factors, 0, j)));
}

/* Replaces the angles K with I + K + K^2 / 2 + K^2 (a K + b K^2). That is near exp(K), and within
 * 2.3e-4 of orthogonal for a norm of up to 1. */
INLINE Multiplication exponentiate(Matrix angles, Matrix square, Matrix spare)
{
    FOR_EACH_PLACE (i, j, angles) {
        const vec k = load(angles, i, j), k2 = load(square, i, j);
        store(spare, i, j, 0.14644661F * k + 0.02144661F * k2);
        store(angles, i, j, k + 0.5F * k2);
    }
    return (Multiplication){angles, square, spare, .alpha = 1, .beta = 1, .gamma = 1};
}

/* The mean squares cannot be turned. They follow the variance that the turn has moved. */
INLINE void find_growth(Side side)
{
    const float sum = trace(side);
    FOR_EACH_INDEX (i, side.size)
        side.factors.first[i] = variance(side, i, sum) / side.variances.first[i];
}

/* The stages of every step. Each comes twice in a row: for the left side, then for the right. */
enum {
    PREPARE,
    ROTATE_GRADIENT,
    RUN_ADAM,
    UPDATE_COVARIANCE,
    ROTATE_DIRECTION_BACK,
    STEP_STAGES
};

INLINE Multiplication run_step_stage(const Rotated *block, Side side, uint stage)
{
    const Matrix between = spare_matrix(block, 0, block->gradient);
    const Matrix rotated = spare_matrix(block, 1, block->gradient);
    const Matrix direction = spare_matrix(block, 2, block->gradient);
    const Matrix shares = spare_vector(block, 2, GROUP_ITEMS);
    switch (stage) {
    case PREPARE:
        start_basis(side);
        find_whitening(side);
        break;
    case ROTATE_GRADIENT:
        return apply(side, side.is_left ? between : rotated, transposed(side.basis),
                     side.is_left ? block->gradient : between);
    case RUN_ADAM:
        if (side.is_left)
            update_moments(block, rotated, shares);
        else
            divide_moments(block, direction, shares);
        break;
    case UPDATE_COVARIANCE:
        if (side.size > 0)
            scale(between, rotated, side.other_factors, !side.is_left);
        return (Multiplication){side.covariance,
                                along(side, between),
                                transposed(along(side, between)),
                                .alpha = intake(block, SOAP_BETA2),
                                .beta = option(block, SOAP_BETA2),
                                .symmetric = true};
    case ROTATE_DIRECTION_BACK:
        return apply(side, side.is_left ? between : block->gradient, side.basis,
                     side.is_left ? direction : between);
    }
    return NO_PRODUCT;
}

/* The stages that turn a basis, and those that then repair its drift from being orthogonal with one
 * Newton-Schulz iteration. The left side goes through them first, and then the right. */
enum {
    FIND_VARIANCES,
    FIND_ANGLES,
    FIND_BOUNDS,
    BOUND_ANGLES,
    FIND_TURN,
    TURN_BASIS,
    TURN_COVARIANCE_COLUMNS,
    TURN_COVARIANCE_ROWS,
    TURN_MEAN,
    RESCALE_MEAN_SQUARE,
    TURN_STAGES,
    FIND_DRIFT = TURN_STAGES,
    UNDO_DRIFT,
    KEEP_BASIS,
    REPAIR_STAGES
};

INLINE Multiplication run_turn_stage(const Rotated *block, Side side, uint stage)
{
    const Matrix turn = spare_matrix(block, 0, side.basis), angles = turn;
    const Matrix first = spare_matrix(block, 1, side.basis);
    const Matrix second = spare_matrix(block, 2, side.basis);
    const Matrix turned_mean = spare_matrix(block, 1, block->mean);
    if (side.size == 0)
        return NO_PRODUCT;
    switch (stage) {
    case FIND_VARIANCES:
        find_variances(side);
        break;
    case FIND_ANGLES:
        find_angles(side, angles);
        return symmetric_product(first, angles, angles);
    case FIND_BOUNDS:
        find_bounds(side, first);
        break;
    case BOUND_ANGLES:
        bound_angles(side, angles);
        return symmetric_product(first, angles, angles);
    case FIND_TURN:
        return exponentiate(angles, first, second);
    case TURN_BASIS:
        return product(first, side.basis, turn);
    case TURN_COVARIANCE_COLUMNS:
        copy(side.basis, first);
        return product(second, side.covariance, turn);
    case TURN_COVARIANCE_ROWS:
        return symmetric_product(side.covariance, transposed(turn), second);
    case TURN_MEAN:
        find_growth(side);
        return apply(side, turned_mean, transposed(turn), block->mean);
    case RESCALE_MEAN_SQUARE:
        copy(block->mean, turned_mean);
        scale(block->mean_square, block->mean_square, side.factors, side.is_left);
        break;
    case FIND_DRIFT:
        return (Multiplication){first,          transposed(side.basis), side.basis,
                                .alpha = -0.5F, .gamma = 1.5F,          .symmetric = true};
    case UNDO_DRIFT:
        return product(second, side.basis, first);
    case KEEP_BASIS:
        copy(side.basis, second);
        break;
    }
    return NO_PRODUCT;
}

/* For each side. */
INLINE uint count_turn_stages(const Rotated *block)
{
    const uint period = option(block, SOAP_FREQUENCY);
    if (block->step == FIRST_TURNS || block->step % (TURNS_BETWEEN_REPAIRS * period) == 0)
        return REPAIR_STAGES;
    return block->step < FIRST_TURNS || block->step % period == 0 ? TURN_STAGES : 0;
}

INLINE Multiplication run_stage(const Rotated *block, uint stage, uint turn_stages)
{
    if (stage < 2 * STEP_STAGES)
        return run_step_stage(block, side_of(block, stage % 2 == 0), stage / 2);
    stage -= 2 * STEP_STAGES;
    const bool is_left = stage < turn_stages;
    return run_turn_stage(block, side_of(block, is_left), is_left ? stage : stage - turn_stages);
}

INLINE tw_blocks blocks_of(global const tw_tensor_row *tensor, global const tw_settings *groups)
{
    if (tensor->count == 0)
        return (tw_blocks){{0}};
    return tw_blocks_of(tensor->matrix_rows, tensor->matrix_columns,
                        groups[tensor->group].rule_values[3 * SOAP_BLOCK_SIZE]);
}

/* Sets the block's matrices. `number` counts along the bands of the tensor's blocks. */
INLINE void locate(Rotated *block, global const tw_tensor_row *tensor, tw_blocks blocks,
                   uint number, tw_block_launch launch, global float *planes, global float *bases,
                   global float *covariances)
{
    const uint band = number / blocks.columns.count, piece = number % blocks.columns.count;
    const uint first = (uint)tensor->offsets[SPACE_STATE] - launch.first_element +
                       band * blocks.rows.size * blocks.columns.length +
                       piece * blocks.columns.size;
    block->gradient = block->mean = block->mean_square =
        (Matrix){planes + first, tw_piece_size(blocks.rows, band),
                 tw_piece_size(blocks.columns, piece), blocks.columns.length, 1};
    block->mean.first += (size_t)PLANE_MEAN * launch.plane_size;
    block->mean_square.first += (size_t)PLANE_MEAN_SQUARE * launch.plane_size;

    block->left_size = tw_basis_size(blocks.rows, band);
    block->right_size = tw_basis_size(blocks.columns, piece);
    const ulong before = tw_floats_before_band(blocks, band) +
                         (ulong)piece * block->left_size * block->left_size +
                         tw_squares_before(blocks.columns, piece);
    block->basis = bases + tensor->offsets[SPACE_OF(ROLE_BASIS)] + before;
    block->covariance = covariances + tensor->offsets[SPACE_OF(ROLE_COVARIANCE)] + before;
}

/* The work-groups take turns at the launch's blocks, and each has a part of `spares` to itself. */
kernel void tw_step_blocks(tw_block_launch launch, global const tw_tensor_row *tensors,
                           global const tw_settings *groups, global const tw_progress *progress,
                           global const tw_ledger *ledger, global float *planes,
                           global float *spares, global float *bases, global float *covariances)
{
    local TileMemory memory;
    Rotated block = {.matrix_size = launch.matrix_size, .vector_size = launch.vector_size};
    block.spare = spares + get_group_id(0) * (SPARE_MATRICES * launch.matrix_size +
                                              SPARE_VECTORS * launch.vector_size);
    const uint count = launch.measured && ledger->skip ? 0 : launch.count;
    uint index = launch.first_tensor, number = launch.first_block + get_group_id(0);
    for (uint job = get_group_id(0); job < count; job += get_num_groups(0)) {
        tw_blocks blocks = blocks_of(&tensors[index], groups);
        while (number >= blocks.rows.count * blocks.columns.count) {
            number -= blocks.rows.count * blocks.columns.count;
            blocks = blocks_of(&tensors[++index], groups);
        }
        locate(&block, &tensors[index], blocks, number, launch, planes, bases, covariances);
        block.options = groups[tensors[index].group].rule_values;
        block.step = progress[index].steps + 1;

        const uint turn_stages = count_turn_stages(&block);
        const uint stages = tensors[index].rests ? 0 : 2 * (STEP_STAGES + turn_stages);
        for (uint stage = 0; stage < stages; stage++)
            multiply_in_group(run_stage(&block, stage, turn_stages), &memory);
        number += get_num_groups(0);
    }
}
