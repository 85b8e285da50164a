/* The matrix driver's view of a bank: where the matrices are, and which go together. */
#ifndef TW_DRIVERS_MATRIX_H
#define TW_DRIVERS_MATRIX_H

#include "drivers/driver.h"

enum {
    ROLE_ROW_VAR = ROLE_SHAPED,
    SPACE_ROW_VAR = SPACE_SHAPED
};

/* The words of the option `matrices`. */
enum {
    MATRICES_AUTO,
    MATRICES_FLATTEN,
    MATRICES_STACK,
    MATRICES_ANY
};

tw_layout tw_divide_into_matrices(tw_layout layout, const tw_spec *spec, size_t rank);
talweg_status tw_check_matrices(const talweg_tensor *tensor, const tw_spec *spec);

/* Puts tensors that can share a window next to each other. */
int tw_compare_matrices(const void *a, const void *b);
tw_window tw_next_matrices(const tw_bank *bank, tw_span tiles, tw_window last);

/* What the matrices of a window take, in floats. */
typedef struct {
    uint64_t elements, squares, rows;
} tw_window_size;

/* The most of each that any window of the bank can have. */
tw_window_size tw_largest_window(const tw_bank *bank);

/* The entries of a tensor's row_var: one for each row of each part. */
size_t tw_rows_of_parts(const talweg_tensor *tensor);

/* Matrices of one shape, as they lie in the scratch, and their rows' entries in row_var. */
typedef struct {
    tw_matrices x;
    MatrixLayout row_var;
} tw_part;

/* 1, unless a ratio cuts the window's matrices into unequal parts, which go one after another. */
unsigned tw_part_count(const tw_bank *bank, tw_window window);
tw_part tw_part_of(cl_mem scratch, const tw_bank *bank, tw_window window, unsigned index);

#endif
