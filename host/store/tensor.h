/* A tensor: its name and shape, and where its roles live. */
#ifndef TW_STORE_TENSOR_H
#define TW_STORE_TENSOR_H

#include "device/buffer.h"
#include "store/format.h"

/* CLBlast's offsets are int. */
#define TW_MAX_BANK_ELEMENTS ((uint64_t)1 << 31)

typedef struct {
    talweg_view view; /* a NULL buffer is promised for later */
    tw_extent extent;
} tw_binding;

enum {
    TW_ALIGNMENT = 32 /* elements: a whole number of vectors, blocks and GPU cache lines */
};

/* How the ranks of a job divide a tensor's state. */
typedef enum {
    UNSHARED,
    SHARED_EVENLY,
    SHARED_WHOLE
} tw_sharing;

/* Whether a tensor takes the step under way, where the ranks have had to settle it. */
typedef enum {
    UNDECIDED,
    CALLED_IN,
    SENT_OUT
} tw_verdict;

/* Who last gave a tensor its weights. */
enum {
    WEIGHTS_UNSET,
    WEIGHTS_GIVEN, /* a write, a view, a binding, a loan or a step */
    WEIGHTS_LOADED
};

struct talweg_tensor {
    talweg_optimizer *owner;
    const char *name;
    uint32_t id, group;
    size_t rank, shape[TALWEG_MAX_RANK];
    size_t count;
    size_t share_begin, share_count; /* the elements that this process updates and has state for */
    tw_sharing sharing;
    size_t share_stride; /* the most that one rank has, with padding */
    int holder;          /* the rank that has the first element */
    tw_verdict verdict;
    bool started;   /* from rank 0's parameters */
    bool displaced; /* the last swap or ascent sent it to the other ranks */
    bool stashed;   /* its parameters wait in the stash, while something else stands in for them */

    uint8_t formats[ROLE_COUNT];
    uint32_t roles;    /* a ROLE_BIT for each that it has */
    uint32_t bound;    /* those in the caller's buffers */
    uint32_t copies;   /* those that hold another version of the weights, such as their average */
    uint32_t relative; /* the copies that are stored as offsets from the parameters */
    tw_binding bindings[BINDABLE_ROLES];
    bool streamed,
        on_loan;        /* its true parameters are in host memory, and here only during a loan */
    bool grad_withheld; /* its loan has no gradient, so the device's copy is an old one */
    bool grad_cleared;  /* by talweg_zero_grad, since its loan began */
    uint8_t weights_source;
    bool frozen, sits_out;
    bool freeze_given, frozen_at_start; /* what talweg_freeze was told before the first step */
    size_t entries;                     /* in a sparse gradient */
    size_t scratch_size;                /* what it needs of its bank's scratch */

    struct tw_bank *bank; /* NULL until it is allocated */
    uint32_t index;       /* in the bank */
    size_t offsets[SPACE_COUNT];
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

/* To a factored rule, a tensor is a stack of matrices in its last two sizes. */
static inline size_t tw_matrix_rows(const talweg_tensor *tensor)
{
    return tensor->rank > 1 ? tensor->shape[tensor->rank - 2] : 1;
}

static inline size_t tw_matrix_columns(const talweg_tensor *tensor)
{
    return tensor->rank > 0 ? tensor->shape[tensor->rank - 1] : 1;
}

static inline bool tw_is_factored(const talweg_tensor *tensor)
{
    return tensor->roles & FACTOR_ROLES;
}

/* Takes the formats of a tensor or a bank. */
static inline bool tw_is_sparse(const uint8_t *formats)
{
    return formats[ROLE_ROWS] == FORMAT_INDEX;
}

/* The elements that a role in this space holds for the tensor. */
size_t tw_space_size(const talweg_tensor *tensor, unsigned space);

static inline bool tw_has_role(const talweg_tensor *tensor, unsigned role)
{
    return tensor->roles & ROLE_BIT(role);
}

static inline bool tw_rests(const talweg_tensor *tensor)
{
    return tensor->frozen ||
           (tensor->verdict == UNDECIDED ? tensor->sits_out : tensor->verdict == SENT_OUT);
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
