/* A bank packs tensors into one buffer for each role, so that one launch can walk them all. */
#ifndef TW_STORE_BANK_H
#define TW_STORE_BANK_H

#include "store/tensor.h"

/* The tensors of one launch, which lie in at most BINDINGS_PER_LAUNCH sets of the caller's buffers.
 */
typedef struct {
    tw_span tensors;
    size_t binding_count;
    uint32_t holders[BINDINGS_PER_LAUNCH]; /* a tensor that lies in each set */
} tw_batch;

/* State in the caller's memory: a slab for each bank and role. See step/slabs.h. */
typedef struct {
    talweg_allocator allocator;
    unsigned takers; /* the last of them brings the values back to the host's memory */
    bool arrived;    /* the device has the true values, as it still does if that fails */
} tw_slabs;

typedef struct tw_bank {
    talweg_device *device;
    const tw_slabs *slabs; /* NULL unless its state lies in the caller's memory */
    tw_profile profile;
    tw_layout layout; /* as its kernels see it. Its tensors may differ in their other roles */

    talweg_tensor **tensors;
    size_t tensor_count;
    size_t capacity[SPACE_COUNT]; /* elements, with padding */
    size_t tile_count;
    /* Room that no tensor has ever lain in, at the end of each space and table. */
    size_t spare[SPACE_COUNT], spare_rows, spare_tiles;
    /* Banks that come of one bank may go on sharing the buffers of a space, and then its id. */
    uint64_t space_ids[SPACE_COUNT];
    uint32_t inherited; /* a bit for each space in which its tensors have kept their places */

    tw_buffer roles[ROLE_COUNT];
    /* The kernels of a partitioned bank see a gradient and a mask that were combined over all
     * processes, the gradient in fp32 and for their spans alone. This process's own are here. */
    tw_buffer own[BINDABLE_ROLES];
    tw_buffer tiles;  /* each tile's row */
    tw_buffer table;  /* each tensor's row */
    tw_buffer sorted; /* a sparse bank's scratch, which lasts from the start of a step to its end */
    tw_buffer progress[2];
    unsigned current; /* the progress that the next step reads */

    tw_tensor_row *rows; /* the host's copy of the table */
    tw_span stale;
    tw_batch *batches;
    size_t batch_count;
    bool unarranged; /* the batches, and a sparse bank's tiles, are out of date */
} tw_bank;

static inline bool tw_host_has_slabs(const tw_bank *bank)
{
    return bank->slabs && !bank->slabs->arrived;
}

/* Planning touches no device memory. */

/* An empty bank for tensors with this layout. */
void tw_bank_init(tw_bank *bank, talweg_device *device, tw_profile profile, tw_layout layout);
bool tw_bank_accepts(const tw_bank *bank, const talweg_tensor *tensor);
/* Both refuse, by name, a tensor that no allocation can hold. */
talweg_status tw_check_buffer_size(const tw_device_info *device, const talweg_tensor *tensor,
                                   uint64_t bytes);
talweg_status tw_bank_add(tw_bank *bank, talweg_tensor *tensor);
/* Undoes the last tw_bank_add to spare room. */
void tw_bank_withdraw(tw_bank *bank);
/* Once all its tensors are added: room for `rows` more, with these `elements` in all. */
void tw_bank_reserve(tw_bank *bank, size_t rows, const size_t elements[SPACE_COUNT]);
/* Whether a tensor that it accepts fits the room, and needs no other buffers or kernels. */
bool tw_bank_has_room(const tw_bank *bank, const talweg_tensor *tensor);

/* Once all its tensors are added: they keep the places that they have in this space of `from`. */
void tw_bank_inherit(tw_bank *bank, const tw_bank *from, unsigned space);
bool tw_bank_has_gaps(const tw_bank *bank, unsigned space);

/* The roles that some tensor has, and those that all have. */
uint32_t tw_bank_roles(const tw_bank *bank);
uint32_t tw_bank_shared_roles(const tw_bank *bank);
/* The FEATURE_ bits that some tensor has. */
uint8_t tw_bank_features(const tw_bank *bank);
/* With this process's own, in a partitioned bank. */
uint64_t tw_bank_role_bytes(const tw_bank *bank, unsigned role);
uint64_t tw_bank_table_bytes(const tw_bank *bank);

static inline size_t tw_most_rows(const tw_bank *bank)
{
    return bank->tensor_count + bank->spare_rows;
}

/* For this many tensors, however they are bound. */
static inline size_t tw_most_batches(const tw_bank *bank, size_t rows)
{
    return bank->layout.bound ? tw_divide_up(rows, BINDINGS_PER_LAUNCH) : 1;
}

/* The index of the first tensor that has not been told where it lives. */
size_t tw_first_newcomer(const tw_bank *bank);
/* Creates the tables unless it has them, and tells the newcomers where they live. */
talweg_status tw_bank_allocate(tw_bank *bank);
/* Creates the buffers that `roles` still lack. Those that exist stay where they are. */
talweg_status tw_bank_provide(tw_bank *bank, uint32_t roles);
/* Gives each tensor its scratch_size units of the scratch, and returns their sum. */
size_t tw_bank_share_scratch(tw_bank *bank);
/* Releases the state that no tensor has any more, and that none has given a view of. */
void tw_bank_trim(tw_bank *bank);
/* Takes a bank in any state. Its tensors are left unallocated. */
void tw_bank_release(tw_bank *bank);

/* Call after changing anything that an allocated tensor's row shows. */
void tw_bank_refresh(talweg_tensor *tensor);
/* Arranges the tensors for their launches, and enqueues the rows that changed. */
talweg_status tw_bank_sync(tw_bank *bank);
/* Enough for a launch over one dense tensor, at a cost that does not grow with the bank. */
talweg_status tw_bank_send_rows(tw_bank *bank);
/* Whether the two are neighbours that such a launch can cover together. */
bool tw_bank_follows(const talweg_tensor *tensor, const talweg_tensor *before);
/* Lets a step leave out tensors, which then keep their progress. */
talweg_status tw_bank_pass_progress_on(const tw_bank *bank);

/* The buffer that views of a role show, unless the role is bound. */
tw_buffer *tw_bank_buffer(tw_bank *bank, unsigned role);
talweg_view tw_view(const talweg_tensor *tensor, unsigned role);

/* Both wait. They cover `count` tensors of the bank from `first`. */
talweg_status tw_read_progress(const tw_bank *bank, size_t first, size_t count, tw_progress *out);
talweg_status tw_write_progress(const tw_bank *bank, size_t first, size_t count,
                                const tw_progress *progress);

/* At the end of a swap: sets findings[id] to the FOUND_ bits of each of its tensors. */
talweg_status tw_bank_list_findings(const tw_bank *bank, uint8_t *findings);

#endif
