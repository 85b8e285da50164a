/* Mean squares by row and by column, as Adafactor keeps them. */
#include "drivers/driver.h"

/* A matrix has the factors in place of the rule's slots. */
static uint32_t choose_roles(uint32_t roles, size_t rank)
{
    return roles & (rank > 1 ? ROLE_BIT(ROLE_SLOT) - 1 : ~FACTOR_ROLES);
}

/* As kernels/drivers/factored.cl lays them out. */
static size_t scratch_floats(const talweg_tensor *tensor)
{
    if (!tw_has_role(tensor, ROLE_ROW_VAR) || tensor->layout.span.count == 0)
        return 0;
    const size_t rows = tw_matrix_rows(tensor), columns = tw_matrix_columns(tensor);
    const size_t matrices = tensor->count / (rows * columns);
    return tw_round_up(matrices * (tw_divide_up(rows, BAND_ROWS) * (columns + 1) + rows),
                       TW_ALIGNMENT);
}

const tw_driver tw_factored_driver = {
    .source = "drivers/factored.cl",
    .passes = {{"tw_sum_factors", FACTOR_ROLES},
               {"tw_finish_factors", FACTOR_ROLES},
               TW_NORM_PASSES},
    .refuses = {"row_mask"},
    .reason = "it needs whole tensors",
    .whole_tensors = true,
    .preconditions = true,
    .roles = FACTOR_ROLES,
    .choose_roles = choose_roles,
    .scratch_floats = scratch_floats,
};
