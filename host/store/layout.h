/* How a tensor is stored: which roles it has, in which formats, and where. A plain value. */
#ifndef TW_STORE_LAYOUT_H
#define TW_STORE_LAYOUT_H

#include "base/number.h"
#include "device/profile.h"
#include "store/format.h"

typedef struct {
    size_t begin, count;
} tw_span;

/* An empty overlap begins where `a` does. */
static inline tw_span tw_overlap(tw_span a, tw_span b)
{
    const size_t begin = tw_max(a.begin, b.begin);
    const size_t end = tw_min(a.begin + a.count, b.begin + b.count);
    return begin < end ? (tw_span){begin, end - begin} : (tw_span){a.begin, 0};
}

/* The least span that has both. `a` may be empty. */
static inline tw_span tw_cover(tw_span a, tw_span b)
{
    const size_t begin = tw_min(a.begin, b.begin);
    return a.count ? (tw_span){begin, tw_max(a.begin + a.count, b.begin + b.count) - begin} : b;
}

/* Where a rule over matrices finds them. A tensor is a stack of sheets, each of which is cut into
 * equal parts. All 0 is a stack of whole matrices in the last two sizes. */
typedef struct {
    bool flattens; /* one sheet, whose rows are the tensor's first size */
    uint32_t row_parts, column_parts;
    /* If not 0, the driver cuts each of those parts again, by a ratio. See base/ratio.h. */
    double row_ratio, column_ratio;
    /* If not 0, a flattened sheet takes as many sizes for its rows as bring it nearest to a square,
     * and the driver cuts it into blocks by this limit. See kernels/drivers/blocks.h. */
    uint32_t block_size;
} tw_division;

/* What becomes of a role when talweg_select_rows gives its tensor other rows. */
typedef enum {
    RESIZE_BY_ROW, /* each row takes its share of the role along */
    RESIZE_KEEPS,  /* the role stays as it is */
    RESIZE_CLEARS
} tw_resizing;

/* The state of a driver, in fp32 arrays whose sizes need not be their tensor's. Allocation, access,
 * moves, sharding and checkpoints know it only through this. */
typedef struct {
    struct {
        const char *name;                            /* NULL for a role that is not in use */
        size_t (*size)(const talweg_tensor *tensor); /* of a tensor that is not empty */
    } roles[SHAPED_COUNT];
    /* For these roles and the rule's slots. NULL is RESIZE_BY_ROW for all. */
    tw_resizing (*resizing)(const talweg_tensor *tensor, unsigned role);
} tw_shaped_state;

/* Options that change what a step launches, or what its kernels are compiled for. */
enum {
    FEATURE_CAUTIOUS_DECAY = 1,
    FEATURE_MONITOR = 2,
    FEATURE_ADAPTIVE_CLIP = 4,
    NORM_FEATURES = FEATURE_MONITOR | FEATURE_ADAPTIVE_CLIP /* they need each tensor's own norms */
};

typedef struct {
    uint8_t formats[ROLE_COUNT];
    uint32_t roles;    /* a ROLE_BIT for each that it has */
    uint32_t bound;    /* those in the caller's buffers */
    uint32_t copies;   /* those that hold another version of the weights, such as their average */
    uint32_t relative; /* the copies that are stored as offsets from the parameters */
    uint32_t derived;  /* the average, if it is worked out from such an offset on request */
    uint8_t features;  /* FEATURE_ bits */
    bool sparse;       /* its gradient is a list of rows */
    bool stateless;   /* it has never been free to step, and has only the roles that can be bound */
    bool partitioned; /* other processes update the elements outside `span` */
    tw_span span;     /* the elements that this process updates, and has state for */
    tw_division division;
    const tw_shaped_state *shaped; /* its driver's */
} tw_layout;

/* The roles whose blocks are longer than a vector, and so wait in local memory. */
static inline uint32_t tw_pending_roles(const tw_layout *layout, tw_profile profile)
{
    uint32_t roles = 0;
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (tw_formats[layout->formats[role]].block > profile.width)
            roles |= ROLE_BIT(role);
    return roles;
}

/* How the device's profile walks this layout. */
tw_profile tw_profile_for(const tw_layout *layout, tw_profile profile);

#endif
