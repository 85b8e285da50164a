/* Mean squares by row and by column, as Adafactor keeps them. */
#include "drivers/driver.h"

enum {
    ROLE_ROW_VAR = ROLE_SHAPED,
    ROLE_COL_VAR
};

/* A matrix's columns are the same whatever its rows. In a stack, a row is one or more matrices. */
static tw_resizing resizing(const talweg_tensor *tensor, unsigned role)
{
    return role == ROLE_COL_VAR && tensor->rank == 2 ? RESIZE_KEEPS : RESIZE_BY_ROW;
}

/* A matrix has the factors in place of the rule's slots. */
static tw_layout choose_roles(tw_layout layout, const tw_spec *spec, size_t rank)
{
    (void)spec;
    layout.roles &= rank > 1 ? ROLE_BIT(ROLE_SLOT) - 1 : ~SHAPED_ROLES;
    return layout;
}

typedef struct {
    size_t matrices, rows, columns; /* no matrices, if it has no factors */
    size_t across, bands, strips;
} factors;

static factors factors_of(const talweg_tensor *tensor, tw_profile profile)
{
    if (!tw_has_role(tensor, ROLE_ROW_VAR) || tensor->layout.span.count == 0)
        return (factors){0};
    factors f = {.rows = tw_matrix_rows(tensor), .columns = tw_matrix_columns(tensor)};
    f.matrices = tensor->count / (f.rows * f.columns);
    f.across = tw_divide_up(f.columns, profile.width);
    f.bands = tw_parts_after(f.rows, 1);
    f.strips = profile.group_size > 1 ? tw_strips(f.across) : 1;
    return f;
}

/* As kernels/drivers/factors.cl lays them out. */
static size_t scratch_floats(const talweg_tensor *tensor, tw_profile profile)
{
    const factors f = factors_of(tensor, profile);
    return tw_round_up(f.matrices * (f.bands * (f.columns + 1) + f.rows * f.strips), TW_ALIGNMENT);
}

/* The jobs in each matrix are the most that any branch of tw_finish_factors has in this round. */
static size_t finishing_rounds(const talweg_tensor *tensor, tw_profile profile, unsigned round)
{
    const factors f = factors_of(tensor, profile);
    if (profile.group_size == 1)
        return round == 0 ? tw_groups_for(f.matrices * f.across, tensor, profile) : 0;
    const unsigned band_folds = tw_folds(f.bands), strip_folds = tw_folds(f.strips);
    const unsigned last = strip_folds + 2 + band_folds;
    const size_t columns = round < band_folds ? f.columns * tw_parts_after(f.bands, round + 1)
                           : round == last    ? f.across
                                              : 0;
    const size_t rows = round <= strip_folds ? f.rows * tw_parts_after(f.strips, round + 1)
                                             : tw_parts_after(f.rows, round - strip_folds);
    return round <= last ? tw_groups_for(f.matrices * tw_max(columns, rows), tensor, profile) : 0;
}

const tw_driver tw_factored_driver = {
    .source = "drivers/factored.cl",
    .stages = {{"tw_sum_factors", SHAPED_ROLES},
               {"tw_finish_factors", SHAPED_ROLES, finishing_rounds},
               TW_NORM_PASSES},
    .refuses = {"row_mask"},
    .reason = "it needs whole tensors",
    .whole_tensors = true,
    .norms = true,
    .preconditions = true,
    .roles = SHAPED_ROLES,
    .shaped = {{{"row_var", tw_all_matrix_rows}, {"col_var", tw_all_matrix_columns}}, resizing},
    .adapt_layout = choose_roles,
    .scratch_floats = scratch_floats,
};
