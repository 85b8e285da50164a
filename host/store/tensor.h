/* A tensor: its name and shape, and where its roles live. */
#ifndef TW_STORE_TENSOR_H
#define TW_STORE_TENSOR_H

#include "device/buffer.h"
#include "store/layout.h"

/* Kernels count a tensor's elements in 32 bits. */
#define TW_MAX_BANK_ELEMENTS ((uint64_t)1 << 31)

typedef struct {
    talweg_view view; /* a NULL buffer is promised for later */
    tw_extent extent;
    uint64_t serial; /* see tw_next_serial */
    bool is_lent;    /* then it has no reference and no serial, which would cost two locks a step */
} tw_binding;

/* Who last gave a tensor its weights. */
enum {
    WEIGHTS_UNSET,
    WEIGHTS_GIVEN, /* a write, a view, a binding, a loan or a step */
    WEIGHTS_LOADED
};

/* The reasons for which a tensor stays out of a step. */
enum {
    REST_FROZEN = 1,
    REST_SITS_OUT = 2
};

struct talweg_tensor {
    talweg_optimizer *owner;
    const char *name;
    uint32_t id, group; /* places in its optimizer's lists, which change when others are removed */
    uint32_t serial;    /* never changes, and so names it in the ledger */
    size_t rank, shape[TALWEG_MAX_RANK], count;
    tw_layout layout;

    bool is_buffer;      /* it is frozen for good, and has no role but its parameters */
    uint64_t stepped_in; /* the last of its optimizer's open steps that it was given to */
    uint8_t rests;       /* 0 if it takes part */
    struct {
        bool given, frozen_at_first, frozen_at_start;
    } setup; /* what talweg_freeze was told first and last, before the first step */

    tw_binding bindings[BINDABLE_ROLES];
    size_t entries; /* in a sparse gradient */
    uint8_t weights_source;
    bool stashed; /* its parameters wait in the stash, while something else stands in for them */
    struct {
        uint32_t away;   /* roles whose true values are in host memory, and not here now */
        uint32_t copied; /* roles that an open loan has copied into the bank */
        uint64_t number; /* of the last of its optimizer's loans that listed it */
        bool is_open, grad_cleared;
    } loan;

    struct tw_bank *bank; /* NULL until it is allocated */
    uint32_t index;       /* in the bank */
    size_t offsets[SPACE_COUNT];
    uint32_t viewed;     /* the roles that the caller may hold a view of, and that cannot move */
    size_t scratch_size; /* what it needs of the scratch */
    size_t snapshot_row; /* 1 + its place in the last snapshot of the tensors' norms, or 0 */
};

talweg_status tw_check_name(const char *kind, const char *name);

talweg_status tw_tensor_create(talweg_tensor **out, const char *name, size_t rank,
                               const size_t *shape);
void tw_tensor_destroy(talweg_tensor *tensor);

typedef struct {
    char text[TALWEG_MAX_RANK * 21 + 1];
} tw_shape_text;

/* "256x784" */
tw_shape_text tw_format_shape(size_t rank, const size_t *shape);

static inline size_t tw_row_count(const talweg_tensor *tensor)
{
    return tensor->rank ? tensor->shape[0] : 1;
}

size_t tw_row_length(const talweg_tensor *tensor);

/* The sizes of a sheet, and of each matrix in it. See tw_division. */

size_t tw_sheet_rows(const talweg_tensor *tensor);
size_t tw_sheet_columns(const talweg_tensor *tensor);

static inline size_t tw_matrix_rows(const talweg_tensor *tensor)
{
    return tw_sheet_rows(tensor) / tw_max(tensor->layout.division.row_parts, 1);
}

static inline size_t tw_matrix_columns(const talweg_tensor *tensor)
{
    return tw_sheet_columns(tensor) / tw_max(tensor->layout.division.column_parts, 1);
}

/* Both count over all the matrices of a tensor that is not empty. */

static inline size_t tw_all_matrix_rows(const talweg_tensor *tensor)
{
    return tensor->count / tw_matrix_columns(tensor);
}

static inline size_t tw_all_matrix_columns(const talweg_tensor *tensor)
{
    return tensor->count / tw_matrix_rows(tensor);
}

/* The elements that a role in this space holds for the tensor. */
size_t tw_space_size(const talweg_tensor *tensor, unsigned space);
/* The same over all processes. */
size_t tw_whole_size(const talweg_tensor *tensor, unsigned role);

/* What it takes up of its bank's space. */
static inline size_t tw_padded_size(const talweg_tensor *tensor, unsigned space)
{
    return tw_round_up(tw_space_size(tensor, space), TW_ALIGNMENT);
}

static inline bool tw_has_role(const talweg_tensor *tensor, unsigned role)
{
    return tensor->layout.roles & ROLE_BIT(role);
}

/* The role that holds the parameters most precisely. */
static inline unsigned tw_precise_param(const talweg_tensor *tensor)
{
    return tw_has_role(tensor, ROLE_MASTER) ? ROLE_MASTER : ROLE_PARAM;
}

/* The bound roles that are still waiting for a buffer. */
uint32_t tw_missing_roles(const talweg_tensor *tensor);

/* Checks the caller's buffer as tw_check_foreign does, and retains it. It may be NULL. */
talweg_status tw_binding_create(tw_binding *out, const talweg_device *device, talweg_view view,
                                size_t count, size_t element_size, bool written);
void tw_binding_release(tw_binding *binding);
/* The tensor takes the binding over. */
void tw_tensor_rebind(talweg_tensor *tensor, unsigned role, tw_binding binding);

#endif
