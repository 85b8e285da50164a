/* What the host and the kernels both read. This file is C and OpenCL C at once. */
#ifndef TW_TABLES_H
#define TW_TABLES_H

#ifdef __OPENCL_VERSION__
typedef uchar uint8_t;
typedef ushort uint16_t;
typedef uint uint32_t;
typedef ulong uint64_t;
#else
#include <stdint.h>
#endif

enum {
    TW_ALIGNMENT = 32 /* elements: a whole number of vectors, blocks and GPU cache lines */
};

/* A bank has one buffer for each role. The first three may be the caller's instead. */
enum {
    ROLE_PARAM,
    ROLE_GRAD,
    ROLE_ROWS, /* a row mask, or the indices of a sparse gradient */
    ROLE_MASTER,
    ROLE_ITERATE,
    ROLE_AVERAGE,
    ROLE_STASH,  /* the parameters, while something else stands in their place */
    ROLE_SHAPED, /* the first of the driver's own, whose names and sizes it chooses */
    SHAPED_COUNT = 2,
    ROLE_SLOT = ROLE_SHAPED + SHAPED_COUNT, /* the first of the rule's own */
    SLOT_COUNT = 8,
    ROLE_COUNT = ROLE_SLOT + SLOT_COUNT
};

#define ROLE_BIT(role) (1U << (role))
#define SHAPED_ROLES (ROLE_BIT(ROLE_SLOT) - ROLE_BIT(ROLE_SHAPED))

/* Roles in one space share their offsets. Each role that can be bound has a space to itself, and so
 * has each shaped role. */
enum {
    SPACE_STATE = ROLE_ROWS + 1,
    SPACE_SHAPED,
    SPACE_COUNT = SPACE_SHAPED + SHAPED_COUNT,
    BINDABLE_ROLES = SPACE_STATE,
    BINDINGS_PER_LAUNCH = 32 /* sets of those three that fit in 1,024 bytes of arguments */
};

#define SPACE_OF(role)                                                                             \
    ((role) < SPACE_STATE            ? (role)                                                      \
     : SHAPED_ROLES & ROLE_BIT(role) ? (role) + SPACE_SHAPED - ROLE_SHAPED                         \
                                     : SPACE_STATE)

enum {
    VIEWED_FIRST_SLOT = 1, /* so the caller may have changed it since the last step */
    VIEWED_AVERAGE = 2     /* so its memory must be up to date after every step */
};

typedef struct {
    uint64_t offsets[SPACE_COUNT]; /* in elements */
    uint64_t scratch;              /* where its part of the scratch begins */
    uint32_t first, count;         /* the tensor's elements that this process updates */
    uint32_t row_count, row_length;
    uint32_t matrix_rows, matrix_columns; /* of each matrix in it */
    uint32_t entries;                     /* in a sparse gradient */
    uint32_t first_tile, tile_count;
    uint32_t group;
    uint32_t id;       /* the tensor's serial */
    uint32_t name_key; /* for random bits */
    uint32_t roles;
    uint8_t rests;    /* frozen, or sitting out */
    uint8_t viewed;   /* VIEWED_ bits */
    uint16_t binding; /* which of its launch's sets of buffers is its own */
} tw_tensor_row;

/* What the end of a swap found in a tensor's parameters. */
enum {
    FOUND_CHANGED = 1,
    FOUND_UNCHANGED = 2
};

/* Of a tile or a tensor, in one step. */
typedef struct {
    float gradient, weights, update;
} tw_norms;

typedef struct {
    uint32_t tensor; /* its place in the bank. A sparse bank's kernels search for it instead */
    tw_norms norms;  /* for adaptive_clip and monitor */
} tw_tile_row;

/* What adaptive_clip knows of a tensor's past. */
typedef struct {
    float average;  /* of its clipped gradient norms */
    uint32_t count; /* of the norms in that, up to MOST_CLIP_STEPS */
} tw_clip_history;

enum {
    MOST_CLIP_STEPS = 297 /* from here on, a new norm has a share of 3 / 300 */
};

/* Where monitor's norms of a tensor are. */
enum {
    NORMS_IN_TILES = 1,
    NORMS_TOTALLED,
    NORMS_JOINED /* with those of the other processes' shards */
};

/* A tensor has two of these: a step reads one and writes the other. */
typedef struct {
    uint64_t steps;
    /* The roles that hold values of their own. The rest still read as the weights. */
    uint64_t initialised;
    uint64_t average_start; /* the steps taken before the weights were last replaced */
    uint64_t idle_steps;    /* the steps since then in which it rested, and its average went on */
    /* The share of the way to the weights that the stored average has yet to go for those steps,
     * in units of 2^-64, which add up with no drift over a long rest. */
    uint64_t average_lag;
    float scalars[SLOT_COUNT];
    float lead_rate; /* if not 0, the iterate is the parameter plus this times the velocity */
    uint32_t found;  /* FOUND_ bits */
    tw_clip_history clip;
    float norm_to_clip; /* of the gradient that the next update will take, as it lies in memory */
    /* For monitor: the norms, the stamp of the step that they are of, and a NORMS_ value. */
    tw_norms norms;
    uint32_t stamp, norms_state;
} tw_progress;

#define LAG_SHARE(lag) ((float)(lag)*0x1p-64F)

/* A run that has gone this many steps without learning is reported. */
enum {
    STALL_STEPS = 100
};

/* A sum of squares at each of its scales, in fixed point below its largest term. */
typedef struct {
    uint32_t largest[4], low[4], high[4];
} tw_total;

/* One for the optimizer. */
typedef struct {
    float loss_scale;
    uint32_t finite_streak;
    uint64_t skipped;
    float norm; /* times 2^norm_exponent */
    int norm_exponent;
    float factors[2]; /* for the gradient; their product can be outside fp32's range */
    float unscale;    /* their product before clipping */
    uint32_t skip;
    uint32_t skip_streak;
    uint32_t stalls; /* the times that the streak has grown by STALL_STEPS */
    uint32_t
        unexpected_skips; /* for a non-finite gradient, with no option that asks for skipping */
    float pooled[2];      /* a pooled rule's two sums over all its tensors */
    float scalars[SLOT_COUNT]; /* and its scalars, which those tensors share */
    /* These four are 1 + a tensor's id, or 0. */
    uint32_t skip_tensor;    /* its gradient was not finite at the last such skip */
    uint32_t suspect_tensor; /* the same, while a norm is being summed */
    uint32_t held_tensor;    /* it had elements held back since the last report */
    uint32_t stray_tensor;   /* it had a sparse index out of range since then */
    uint32_t held_low, held_high;
    uint32_t padding;
    tw_total total; /* while several work-groups sum the norm */
} tw_ledger;

/* Passed by value to every kernel that walks a bank. Some runtimes refuse tail padding. */
typedef struct {
    uint64_t attempts; /* steps enqueued before this one, skipped or not */
    uint32_t first_tile, first_tensor, tensor_count;
    uint32_t stamp;           /* tells this step from the others, and is never 0 */
    uint32_t tiles_per_group; /* of a pass in rounds */
    uint32_t first_partial;
    uint32_t state_capacity;
    uint32_t window_begin, window_end; /* the state's elements that are in a driver's scratch */
    uint16_t round;
    uint16_t measured; /* whether the ledger's factors and skip are this step's */
} tw_launch;

#endif
