/* The rotated driver, for SOAP. A window is whole bands of blocks, from matrices of any shapes, and
 * one launch of kernels/drivers/eigenbasis.cl takes them all. */
#include "drivers/blocks.h"
#include "drivers/driver.h"

enum {
    WORK_SPARES = WORK_OWN,
    MOST_WORKERS = 128,
    MOST_TENSORS = 256, /* in a window, since each work-group counts its way through them */
    WORKER_ELEMENTS = 256 * 256,
    LEAST_WINDOW = 1 << 20 /* elements. A CPU wants the planes to stay in its cache */
};

/* Vectors and scalars take Adam's step, and need no state of the driver's. */
static tw_layout divide_into_blocks(tw_layout layout, const tw_spec *spec, size_t rank)
{
    layout.division = (tw_division){true, .block_size = (uint32_t)spec->values[SOAP_BLOCK_SIZE]};
    if (rank < 2)
        layout.roles &= ~SHAPED_ROLES;
    return layout;
}

static tw_blocks blocks_of(const talweg_tensor *tensor)
{
    return tw_blocks_of(tw_matrix_rows(tensor), tw_matrix_columns(tensor),
                        tensor->layout.division.block_size);
}

static size_t floats_in_squares(const talweg_tensor *tensor)
{
    const tw_blocks blocks = blocks_of(tensor);
    return tw_floats_before_band(blocks, blocks.rows.count);
}

/* The moments are in the bases, so no part of the state belongs to one row. */
static tw_resizing start_again(const talweg_tensor *tensor, unsigned role)
{
    (void)tensor, (void)role;
    return RESIZE_CLEARS;
}

/* The work-groups that step blocks. */
static size_t most_workers(const tw_bank *bank)
{
    return tw_min(bank->device->info.compute_units, MOST_WORKERS);
}

/* A window has at most this many elements, or else one band. */
static size_t window_limit(const tw_bank *bank)
{
    return tw_max(most_workers(bank) * WORKER_ELEMENTS, LEAST_WINDOW);
}

static size_t band_size(tw_blocks blocks)
{
    return (size_t)blocks.rows.size * blocks.columns.length;
}

/* How far into its tensor a window reaches that has `room` for more elements at `at`. */
static size_t reach(const tw_bank *bank, tw_position at, size_t room, size_t least_bands)
{
    const size_t count = bank->rows[at.index].count;
    if (count - at.done <= room)
        return count;
    const size_t band = band_size(blocks_of(bank->tensors[at.index]));
    return tw_min(at.done + tw_max(room / band, least_bands) * band, count);
}

/* A bank that has inherited its buffers may have gaps, and any order. */
static bool is_followed(const tw_bank *bank, size_t index, tw_span tiles)
{
    const tw_tensor_row *row = &bank->rows[index], *next = row + 1;
    return index + 1 < bank->tensor_count && next->first_tile < tiles.begin + tiles.count &&
           next->offsets[SPACE_STATE] ==
               row->offsets[SPACE_STATE] + tw_round_up(row->count, TW_ALIGNMENT);
}

static tw_window next_window(const tw_bank *bank, tw_span tiles, tw_window last)
{
    if (!(bank->layout.roles & SHAPED_ROLES))
        return (tw_window){last.tiles.count ? (tw_span){0} : tiles};
    tw_position begin;
    if (!tw_find_window(&begin, bank, tiles, last))
        return (tw_window){0};
    const size_t limit =
        bank->rows[begin.index].offsets[SPACE_STATE] + begin.done + window_limit(bank);
    tw_position end = {begin.index, reach(bank, begin, window_limit(bank), 1)};
    while (end.done == bank->rows[end.index].count && is_followed(bank, end.index, tiles) &&
           end.index + 1 - begin.index < MOST_TENSORS) {
        const tw_position next = {end.index + 1, 0};
        const size_t first = bank->rows[next.index].offsets[SPACE_STATE];
        if (first >= limit)
            break;
        const size_t done = reach(bank, next, limit - first, 0);
        if (done == 0 && bank->rows[next.index].count > 0)
            break;
        end = (tw_position){next.index, done};
    }
    return tw_window_between(bank, begin, end);
}

/* Makes the spare matrices and vectors large enough for these blocks. */
static void fit_spares(tw_block_launch *launch, tw_blocks blocks, const tw_bank *bank)
{
    const size_t side = tw_max(tw_basis_size(blocks.rows, 0), tw_basis_size(blocks.columns, 0));
    const size_t area = tw_max(side * side, (size_t)blocks.rows.size * blocks.columns.size);
    launch->matrix_size = tw_max(launch->matrix_size, tw_round_up(area, TW_ALIGNMENT));
    launch->vector_size = tw_max(launch->vector_size,
                                 tw_round_up(tw_max(side, bank->profile.group_size), TW_ALIGNMENT));
}

static void size_buffers(uint64_t bytes[TW_WORK_BUFFERS], const tw_bank *bank)
{
    tw_block_launch all = {0};
    uint64_t largest = window_limit(bank), elements = 0;
    for (size_t i = 0; i < bank->tensor_count; i++) {
        const talweg_tensor *tensor = bank->tensors[i];
        if (!tw_has_role(tensor, ROLE_BASIS) || tensor->layout.span.count == 0)
            continue;
        const tw_blocks blocks = blocks_of(tensor);
        fit_spares(&all, blocks, bank);
        all.count += blocks.rows.count * blocks.columns.count;
        largest = tw_max(largest, tw_round_up(band_size(blocks), TW_ALIGNMENT));
        elements += tw_padded_size(tensor, SPACE_STATE);
    }
    bytes[WORK_SCRATCH] = PLANE_COUNT * tw_min(largest, elements) * sizeof(float);
    bytes[WORK_SPARES] = tw_min(all.count, most_workers(bank)) * sizeof(float) *
                         (SPARE_MATRICES * all.matrix_size + SPARE_VECTORS * all.vector_size);
}

static tw_block_launch list_blocks(const tw_bank *bank, tw_window window)
{
    tw_block_launch launch = {.first_tensor = window.tensors.begin,
                              .first_element = window.elements.begin,
                              .plane_size = tw_round_up(window.elements.count, TW_ALIGNMENT)};
    for (size_t i = window.tensors.begin; i < window.tensors.begin + window.tensors.count; i++) {
        const tw_span own = {bank->rows[i].offsets[SPACE_STATE], bank->rows[i].count};
        const tw_span part = tw_overlap(own, window.elements);
        if (part.count == 0)
            continue;
        const tw_blocks blocks = blocks_of(bank->tensors[i]);
        launch.first_block += (part.begin - own.begin) / band_size(blocks) * blocks.columns.count;
        launch.count += tw_divide_up(part.count, band_size(blocks)) * blocks.columns.count;
        fit_spares(&launch, blocks, bank);
    }
    return launch;
}

static talweg_status step_blocks(const tw_step_context *context)
{
    const tw_bank *bank = context->bank;
    tw_block_launch launch = list_blocks(bank, context->window);
    launch.measured = context->measured;
    const tw_argument arguments[] = {
        TW_ARGUMENT(launch),
        TW_ARGUMENT(bank->table.handle),
        TW_ARGUMENT(context->group_table),
        TW_ARGUMENT(bank->progress[bank->current].handle),
        TW_ARGUMENT(context->ledger),
        TW_ARGUMENT(context->work->buffers[WORK_SCRATCH].handle),
        TW_ARGUMENT(context->work->buffers[WORK_SPARES].handle),
        TW_ARGUMENT(bank->roles[ROLE_BASIS].handle),
        TW_ARGUMENT(bank->roles[ROLE_COVARIANCE].handle),
    };
    return tw_kernel_launch(bank->device, context->work->kernels,
                            tw_min(launch.count, most_workers(bank)), arguments,
                            TW_COUNT(arguments));
}

static talweg_status compile(tw_workspace *work, const tw_bank *bank)
{
    return tw_compile_with_products(work->kernels, bank->device, bank->profile,
                                    "drivers/eigenbasis.cl", "tw_step_blocks");
}

const tw_driver tw_rotated_driver = {
    .source = "drivers/rotated.cl",
    .stages = {{"tw_gather_moments", SHAPED_ROLES},
               {.enqueue = step_blocks, .needs = SHAPED_ROLES}},
    .refuses = {"row_mask"},
    .reason = "it needs whole tensors",
    .whole_tensors = true,
    .preconditions = true,
    .roles = SHAPED_ROLES,
    .shaped = {{{"basis", floats_in_squares}, {"covariance", floats_in_squares}}, start_again},
    .adapt_layout = divide_into_blocks,
    .size_buffers = size_buffers,
    .next_window = next_window,
    .compile = compile,
};
