#include "drivers/matrix.h"

#include "base/ratio.h"

static double option(const tw_spec *spec, const char *name)
{
    return spec->values[tw_spec_index(spec, name)];
}

tw_layout tw_divide_into_matrices(tw_layout layout, const tw_spec *spec, size_t rank)
{
    const double rows = option(spec, "split"), columns = option(spec, "split_columns");
    layout.division = (tw_division){
        .flattens = rank > 2 && option(spec, "matrices") != MATRICES_STACK,
        .row_parts = (uint32_t)fmax(rows, 1),
        .column_parts = (uint32_t)fmax(columns, 1),
        .row_ratio = fmin(rows, 0),
        .column_ratio = fmin(columns, 0),
    };
    if (tw_spec_index(spec, "row_eps") < 0)
        layout.roles &= ~ROLE_BIT(ROLE_ROW_VAR);
    return layout;
}

static talweg_status check_parts(const talweg_tensor *tensor, size_t size, const tw_spec *spec,
                                 const char *name, const char *what)
{
    const double split = option(spec, name);
    if (size % (split < 0 ? tw_ratio_of(split).total : (size_t)split) == 0)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_INVALID,
                   "tensor \"%s\": %s=%s does not divide its %zu %s; it must for every tensor "
                   "of the group, so give fused projections their own",
                   tensor->name, name, tw_format_ratio(split).text, size, what);
}

talweg_status tw_check_matrices(const talweg_tensor *tensor, const tw_spec *spec)
{
    if (tensor->rank < 2 && option(spec, "matrices") != MATRICES_ANY)
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\" has rank %zu, and %s is for matrices; put it in a group "
                       "with another rule, such as adamw",
                       tensor->name, tensor->rank, spec->owner);
    if (tensor->rank == 3 && option(spec, "matrices") == MATRICES_AUTO)
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\" has rank 3; give %s matrices=stack if it is several "
                       "matrices, as experts are, or matrices=flatten if it is a convolution",
                       tensor->name, spec->owner);
    TW_TRY(check_parts(tensor, tw_sheet_rows(tensor), spec, "split", "rows"));
    return check_parts(tensor, tw_sheet_columns(tensor), spec, "split_columns", "columns");
}

/* From here on, each of the equal parts that `split` makes counts as a sheet. */
static size_t sheet_size(const talweg_tensor *tensor)
{
    return tw_matrix_rows(tensor) * tw_sheet_columns(tensor);
}

static tw_window_size size_of(const talweg_tensor *tensor, size_t elements)
{
    const size_t rows = tw_matrix_rows(tensor), columns = tw_matrix_columns(tensor);
    const size_t longer = tw_max(tw_max(rows, columns), 1);
    return (tw_window_size){tw_round_up(elements, TW_ALIGNMENT),
                            elements / longer * tw_min(rows, columns),
                            elements / tw_max(columns, 1)};
}

/* A CPU wants the matrices to stay in its cache. A GPU needs several to fill it, but fewer if it is
 * small. */
static tw_window_size limits_of(const tw_bank *bank)
{
    const uint64_t squares = tw_min(1 << 22, bank->device->info.max_allocation / 128);
    return bank->profile.gpu ? (tw_window_size){3 * squares, squares, 1 << 16}
                             : (tw_window_size){1 << 20, 1 << 18, 1 << 14};
}

/* At least 1. */
static size_t times_fitting(tw_window_size size, const tw_bank *bank)
{
    const tw_window_size limits = limits_of(bank);
    const size_t times = tw_min(limits.elements / tw_max(size.elements, 1),
                                limits.squares / tw_max(size.squares, 1));
    return tw_max(tw_min(times, limits.rows / tw_max(size.rows, 1)), 1);
}

/* The most elements of one tensor in a window. It ends where a sheet and a block both do. */
static size_t window_share_of(const talweg_tensor *tensor, const tw_bank *bank)
{
    size_t unit = sheet_size(tensor);
    while (unit % TW_ALIGNMENT)
        unit *= 2;
    return tw_min(unit * times_fitting(size_of(tensor, unit), bank), tensor->count);
}

static int compare_shapes(const talweg_tensor *x, const talweg_tensor *y)
{
    const size_t keys[][2] = {{tw_matrix_rows(x), tw_matrix_rows(y)},
                              {tw_matrix_columns(x), tw_matrix_columns(y)},
                              {x->layout.span.count, y->layout.span.count},
                              {x->group, y->group}};
    for (size_t i = 0; i < TW_COUNT(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

int tw_compare_matrices(const void *a, const void *b)
{
    const talweg_tensor *x = *(talweg_tensor *const *)a, *y = *(talweg_tensor *const *)b;
    const int order = compare_shapes(x, y);
    return order ? order : (x->id > y->id) - (x->id < y->id);
}

static bool is_idle(const tw_tensor_row *row)
{
    return row->count == 0 || row->rests;
}

/* A bank that has inherited its buffers may have gaps, and any order. */
static bool follows(const talweg_tensor *first, const talweg_tensor *other, unsigned space)
{
    const size_t distance = (other->index - first->index) * tw_padded_size(first, space);
    return other->offsets[space] == first->offsets[space] + distance;
}

static bool can_join(const tw_bank *bank, size_t first, size_t other)
{
    if (is_idle(&bank->rows[first]) || is_idle(&bank->rows[other]))
        return is_idle(&bank->rows[first]) && is_idle(&bank->rows[other]);
    const talweg_tensor *a = bank->tensors[first], *b = bank->tensors[other];
    return compare_shapes(a, b) == 0 && follows(a, b, SPACE_STATE) &&
           follows(a, b, SPACE_ROW_VAR) &&
           other - first < times_fitting(size_of(a, a->count), bank);
}

static tw_window whole_tensors(const tw_bank *bank, size_t first, size_t end_tile)
{
    const tw_tensor_row *rows = bank->rows;
    size_t last = first;
    while (last + 1 < bank->tensor_count && rows[last + 1].first_tile < end_tile &&
           can_join(bank, first, last + 1))
        last++;
    tw_window window =
        tw_window_between(bank, (tw_position){first, 0}, (tw_position){last, rows[last].count});
    if (is_idle(&rows[first]))
        window.elements.count = 0;
    return window;
}

tw_window tw_next_matrices(const tw_bank *bank, tw_span tiles, tw_window last)
{
    tw_position at;
    if (!tw_find_window(&at, bank, tiles, last))
        return (tw_window){0};
    const tw_tensor_row *row = &bank->rows[at.index];
    const size_t share = is_idle(row) ? row->count : window_share_of(bank->tensors[at.index], bank);
    if (share == row->count)
        return whole_tensors(bank, at.index, tiles.begin + tiles.count);
    return tw_window_between(bank, at,
                             (tw_position){at.index, tw_min(at.done + share, row->count)});
}

static void make_room(uint64_t *most, uint64_t *total, uint64_t needed)
{
    *most = tw_max(*most, needed);
    *total += needed;
}

tw_window_size tw_largest_window(const tw_bank *bank)
{
    tw_window_size most = limits_of(bank), total = {0};
    for (size_t i = 0; i < bank->tensor_count; i++) {
        const talweg_tensor *tensor = bank->tensors[i];
        if (tensor->layout.span.count == 0)
            continue;
        const tw_window_size size = size_of(tensor, window_share_of(tensor, bank));
        make_room(&most.elements, &total.elements, size.elements);
        make_room(&most.squares, &total.squares, size.squares);
        make_room(&most.rows, &total.rows, size.rows);
    }
    return (tw_window_size){tw_min(most.elements, total.elements),
                            tw_min(most.squares, total.squares), tw_min(most.rows, total.rows)};
}

size_t tw_rows_of_parts(const talweg_tensor *tensor)
{
    return tw_all_matrix_rows(tensor) * tw_ratio_of(tensor->layout.division.column_ratio).count;
}

unsigned tw_part_count(const tw_bank *bank, tw_window window)
{
    const tw_division *division = &bank->tensors[window.tensors.begin]->layout.division;
    return tw_ratio_of(division->row_ratio).count * tw_ratio_of(division->column_ratio).count;
}

/* The rows or columns, of `size` in all, that one part of a ratio has. */
static tw_span share_of(size_t size, tw_ratio ratio, unsigned part)
{
    tw_span share = {0, size / ratio.total * ratio.shares[part]};
    for (unsigned before = 0; before < part; before++)
        share.begin += size / ratio.total * ratio.shares[before];
    return share;
}

tw_part tw_part_of(cl_mem scratch, const tw_bank *bank, tw_window window, unsigned index)
{
    const talweg_tensor *tensor = bank->tensors[window.tensors.begin];
    const tw_division *division = &tensor->layout.division;
    const tw_ratio across = tw_ratio_of(division->column_ratio);
    const tw_span rows =
        share_of(tw_matrix_rows(tensor), tw_ratio_of(division->row_ratio), index / across.count);
    const tw_span columns = share_of(tw_matrix_columns(tensor), across, index % across.count);
    const uint32_t sheets = tw_min(window.elements.count, tensor->count) / sheet_size(tensor);
    const uint32_t width = tw_sheet_columns(tensor),
                   side_by_side = division->column_parts * across.count;
    const size_t first_row =
        (window.elements.begin - tensor->offsets[SPACE_STATE]) / width + rows.begin;
    return (tw_part){
        .x = {scratch,
              window.tensors.count,
              {sheets, division->column_parts, rows.count, columns.count},
              {rows.begin * width + columns.begin, tw_padded_size(tensor, SPACE_STATE),
               sheet_size(tensor), tw_matrix_columns(tensor), width, 1}},
        .row_var = {tensor->offsets[SPACE_ROW_VAR] + first_row * side_by_side +
                        index % across.count,
                    tw_padded_size(tensor, SPACE_ROW_VAR), tw_matrix_rows(tensor) * side_by_side, 1,
                    side_by_side, 1},
    };
}
