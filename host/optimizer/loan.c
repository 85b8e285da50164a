/* Lending host memory to an optimizer for a while, in place or by copying. */
#include <stdlib.h>
#include <string.h>

#include <talweg/host.h>

#include "optimizer/optimizer.h"
#include "store/format.h"

enum {
    CALL_COST = 32768 /* the bytes that a bus moves in the time that it takes to start a copy */
};

typedef struct {
    talweg_tensor *tensor;
    unsigned role;
    void *data;
    size_t bytes;
    bool overlaps;    /* another array, and is only read */
    bool in_region;   /* so the device works on this very memory */
    talweg_view view; /* once the device has the memory; retained, unless it is a region */

    bool by_rows; /* of copied parameters, only these rows travel */
    const int32_t *rows;
    size_t row_count;
} lent_array;

/* One block, which ends with room for a claim for each array. */
struct talweg_loan {
    talweg_optimizer *opt;
    bool for_one_step;
    size_t count, capacity;
    size_t claim_count; /* left by the last loan in this block, in the order of their addresses */
    lent_array arrays[];
};

bool talweg_device_shares_memory(const talweg_device *device)
{
    return device && device->info.shares_host_memory;
}

bool talweg_arrays_are_at(void *const *addresses, void *const *objects, size_t count,
                          talweg_address_of address_of)
{
    if (!addresses || !objects || !address_of)
        return count == 0;
    for (size_t i = 0; i < count; i++)
        if (address_of(objects[i]) != addresses[i])
            return false;
    return true;
}

static size_t element_size(const lent_array *part)
{
    return tw_element_size(part->tensor->layout.formats[part->role]);
}

static bool is_in_place(const lent_array *part)
{
    return part->tensor->layout.bound & ROLE_BIT(part->role);
}

static bool is_row_list(const lent_array *part)
{
    return part->role != ROLE_PARAM && part->tensor->layout.sparse;
}

/* A gradient that is left out takes an entry with no data, which marks its tensor as sitting out.
 */
static talweg_status list_array(talweg_loan *loan, talweg_tensor *tensor, unsigned role, void *data,
                                size_t count)
{
    lent_array *part = &loan->arrays[loan->count++];
    *part = (lent_array){tensor, role, data};
    part->bytes = data ? count * element_size(part) : 0;
    if (!data && count > 0 && role != ROLE_GRAD)
        return TW_FAIL(TALWEG_INVALID, "tensor \"%s\": its %s is NULL", tensor->name,
                       role == ROLE_PARAM ? "param" : "list of rows");
    if (tensor->loan.is_open || (tensor->bindings[role].view.buffer && !is_row_list(part)))
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\": \"%s\" is lent or bound already; reclaim it, or bind NULL",
                       tensor->name, tw_name_of_role(tensor, role));
    return TALWEG_OK;
}

/* A load before the first loan had nowhere to put its weights but the device. */
static bool holds_loaded_weights(const lent_array *part)
{
    return part->role == ROLE_PARAM && part->tensor->weights_source == WEIGHTS_LOADED;
}

/* A step touches no row of a tensor that rests, but for an average that is viewed, and only the
 * named rows of a sparse one, unless it also ends an ascent or hears from other processes. */
static void narrow_to_step(lent_array *param, const talweg_host_tensor *given)
{
    const talweg_tensor *tensor = param->tensor;
    if (is_in_place(param) || holds_loaded_weights(param) || tensor->layout.partitioned ||
        tensor->owner->swap != IN_PLACE)
        return;
    if (!given->grad || tensor->rests) {
        param->by_rows = !(tensor->viewed & ROLE_BIT(ROLE_AVERAGE));
    } else if (tensor->layout.sparse) {
        const size_t row_cost = CALL_COST + tw_row_length(tensor) * element_size(param);
        param->by_rows = given->row_count < param->bytes / row_cost;
        param->rows = given->rows;
        param->row_count = given->row_count;
    }
}

static talweg_status list_tensor(talweg_loan *loan, const talweg_host_tensor *given)
{
    talweg_tensor *tensor = given->tensor;
    if (!tensor || tensor->owner != loan->opt)
        return TW_FAIL(TALWEG_INVALID, "a lent tensor is NULL, or another optimizer's");
    if (tensor->loan.number == loan->opt->loan_count)
        return TW_FAIL(TALWEG_INVALID, "tensor \"%s\" is lent twice", tensor->name);
    tensor->loan.number = loan->opt->loan_count;
    TW_TRY(tw_check_allocated(tensor));
    TW_TRY(list_array(loan, tensor, ROLE_PARAM, given->param, tensor->count));
    if (loan->for_one_step)
        narrow_to_step(&loan->arrays[loan->count - 1], given);
    if (!tensor->layout.sparse && given->rows)
        return TW_FAIL(TALWEG_INVALID, "tensor \"%s\" is dense; put it in a group with sparse=true",
                       tensor->name);
    if (!tensor->layout.sparse || !given->grad)
        return list_array(loan, tensor, ROLE_GRAD, given->grad, tw_space_size(tensor, ROLE_GRAD));
    TW_TRY(tw_check_entries(tensor, given->row_count));
    TW_TRY(
        list_array(loan, tensor, ROLE_GRAD, given->grad, given->row_count * tw_row_length(tensor)));
    return list_array(loan, tensor, ROLE_ROWS, (void *)given->rows, given->row_count);
}

static bool may_change(const lent_array *part)
{
    return part->role == ROLE_PARAM ||
           (part->role == ROLE_GRAD &&
            tw_is_on(&tw_group_of(part->tensor)->spec, OPTION_ZERO_GRAD));
}

/* Two buffers must not share memory, but autograd can hand two tensors one gradient. */
static tw_claim claim_of(talweg_loan *loan, uint32_t index)
{
    lent_array *part = &loan->arrays[index];
    const uintptr_t begin = part->bytes ? (uintptr_t)part->data : 0;
    return (tw_claim){{NULL, begin, begin + part->bytes},
                      part->tensor,
                      part->role,
                      index,
                      may_change(part) ? NULL : &part->overlaps};
}

/* The arrays tend to lie in the same order as in the last loan, and then need no sorting. */
static talweg_status check_overlaps(talweg_loan *loan)
{
    tw_claim *claims = (tw_claim *)(loan->arrays + loan->capacity);
    for (size_t i = 0; i < loan->count; i++)
        claims[i] = claim_of(loan, loan->claim_count == loan->count ? claims[i].index : i);
    loan->claim_count = loan->count;
    return tw_check_claims(claims, loan->count);
}

/* Weights that are mapped from a file can start at any byte, which only a CPU's kernels take. */
static bool takes_any_address(const talweg_optimizer *opt)
{
    return opt->device->info.type & CL_DEVICE_TYPE_CPU && !opt->step.profile.gpu;
}

static bool needs_copy(const lent_array *part)
{
    return part->overlaps || (!takes_any_address(part->tensor->owner) &&
                              (uintptr_t)part->data % element_size(part) != 0);
}

/* The buffer covers exactly the tensor. Rounded out to pages it would suit more drivers, but one
 * that keeps a copy could then write stale bytes over the tensor's neighbours. */
static talweg_status wrap(lent_array *part)
{
    const talweg_device *device = part->tensor->owner->device;
    TW_TRY(tw_check_buffer_size(&device->info, part->tensor, part->bytes));
    const cl_mem_flags source = needs_copy(part) ? CL_MEM_COPY_HOST_PTR : CL_MEM_USE_HOST_PTR;
    return tw_create_memory(&part->view.buffer, device, source, part->bytes, part->data);
}

static talweg_status use_in_place(lent_array *part)
{
    talweg_optimizer *opt = part->tensor->owner;
    if (!part->overlaps && takes_any_address(opt))
        TW_TRY(tw_find_region(&part->view, &opt->step.regions, opt->device, part->data, part->bytes,
                              element_size(part)));
    part->in_region = part->view.buffer != NULL;
    if (!part->in_region)
        TW_TRY(wrap(part));
    if (is_row_list(part))
        return TALWEG_OK;
    const size_t begin = part->view.offset * element_size(part);
    const tw_extent extent = {part->view.buffer, begin, begin + part->bytes};
    tw_tensor_rebind(part->tensor, part->role, (tw_binding){part->view, extent, .is_lent = true});
    return TALWEG_OK;
}

typedef talweg_status copier(const lent_array *part, size_t first, size_t bytes);

static talweg_status upload(const lent_array *part, size_t first, size_t bytes)
{
    return tw_enqueue_write(part->tensor->owner->device, part->view.buffer,
                            part->view.offset * element_size(part) + first,
                            (char *)part->data + first, bytes, NULL);
}

static talweg_status download(const lent_array *part, size_t first, size_t bytes)
{
    return tw_enqueue_read(part->tensor->owner->device, part->view.buffer,
                           part->view.offset * element_size(part) + first,
                           (char *)part->data + first, bytes, NULL);
}

static talweg_status copy_array(const lent_array *part, copier *copy)
{
    if (!part->by_rows)
        return copy(part, 0, part->bytes);
    const size_t row_bytes = tw_row_length(part->tensor) * element_size(part);
    for (size_t i = 0; i < part->row_count; i++) {
        uint32_t row; /* the list may be at any address, and the step reports a stray index */
        memcpy(&row, (const char *)part->rows + i * sizeof row, sizeof row);
        if (row < tw_row_count(part->tensor))
            TW_TRY(copy(part, row * row_bytes, row_bytes));
    }
    return TALWEG_OK;
}

static void set_away(talweg_tensor *tensor, unsigned role, bool away)
{
    tensor->loan.away = (tensor->loan.away & ~ROLE_BIT(role)) | (uint32_t)away << role;
}

/* From its first loan on, the device's copy of the parameters counts only during one. */
static void set_on_loan(talweg_tensor *tensor, bool on_loan)
{
    set_away(tensor, ROLE_PARAM, !on_loan);
    tensor->loan.is_open = on_loan;
}

static talweg_status copy_in(lent_array *part)
{
    const talweg_view view = tw_view(part->tensor, part->role);
    TW_TRY(tw_retain_memory(view.buffer));
    part->view = view;
    part->tensor->loan.copied |= ROLE_BIT(part->role);
    if (part->role == ROLE_PARAM)
        set_on_loan(part->tensor, true);
    return holds_loaded_weights(part) ? TALWEG_OK : copy_array(part, upload);
}

static talweg_status hand_over(lent_array *part)
{
    if (part->bytes)
        TW_TRY(is_in_place(part) ? use_in_place(part) : copy_in(part));
    if (part->role == ROLE_PARAM && !holds_loaded_weights(part))
        part->tensor->weights_source = WEIGHTS_GIVEN;
    part->tensor->loan.grad_cleared = false;
    if (part->role == ROLE_ROWS)
        return talweg_set_rows(part->tensor, part->view, part[-1].view,
                               part->bytes / sizeof(int32_t));
    return TALWEG_OK;
}

static void refresh_tensors(const talweg_loan *loan)
{
    loan->opt->bindings_unchecked = true;
    for (const lent_array *part = loan->arrays; part < loan->arrays + loan->count; part++)
        if (part->role == ROLE_PARAM)
            tw_bank_refresh(part->tensor);
}

/* Restoring stashed parameters does not upload the tables, so that is done now. */
static talweg_status sync_if_swapped(talweg_optimizer *opt)
{
    return opt->swap == IN_PLACE ? TALWEG_OK : tw_step_sync(&opt->step);
}

static talweg_status open_loan(talweg_loan *loan, const talweg_host_tensor *tensors, size_t count)
{
    TW_TRY(tw_take_slabs(&loan->opt->step));
    for (size_t i = 0; i < count; i++)
        TW_TRY(list_tensor(loan, &tensors[i]));
    TW_TRY(check_overlaps(loan));
    for (size_t i = 0; i < loan->count; i++)
        TW_TRY(hand_over(&loan->arrays[i]));
    refresh_tensors(loan);
    return sync_if_swapped(loan->opt);
}

static void take_back(const lent_array *part)
{
    if (!part->view.buffer)
        return;
    if (is_row_list(part))
        talweg_set_rows(part->tensor, (talweg_view){0}, (talweg_view){0}, 0);
    else if (is_in_place(part))
        tw_tensor_rebind(part->tensor, part->role, (tw_binding){0});
    else if (part->role == ROLE_PARAM)
        set_on_loan(part->tensor, false);
    part->tensor->loan.copied &= ~ROLE_BIT(part->role);
}

/* The device may use the memory until its queue is finished. The host unbinds it meanwhile. */
static talweg_status close_loan(talweg_loan *loan)
{
    for (size_t i = 0; i < loan->count; i++)
        take_back(&loan->arrays[i]);
    refresh_tensors(loan);
    const talweg_status status = tw_return_slabs(&loan->opt->step, tw_finish(loan->opt->device));
    for (const lent_array *part = loan->arrays; part < loan->arrays + loan->count; part++)
        if (!part->in_region)
            tw_release_memory(part->view.buffer);
    loan->opt->open_loans--;
    free(loan->opt->spare_loan);
    loan->opt->spare_loan = loan;
    return status;
}

static void rest_those_without_gradients(const talweg_loan *loan, bool rest)
{
    for (const lent_array *part = loan->arrays; part < loan->arrays + loan->count; part++)
        if (part->role == ROLE_GRAD && !part->data) {
            set_away(part->tensor, ROLE_GRAD, rest && tw_space_size(part->tensor, ROLE_GRAD) > 0);
            tw_set_resting(part->tensor, REST_SITS_OUT, rest);
        }
}

static talweg_status lend(talweg_loan **out, talweg_optimizer *opt,
                          const talweg_host_tensor *tensors, size_t count, bool for_one_step)
{
    if (count > opt->tensor_count)
        return TW_FAIL(TALWEG_INVALID, "%zu lent tensors are more than the optimizer's %zu", count,
                       opt->tensor_count);
    talweg_loan *loan = opt->spare_loan;
    const size_t capacity = tw_max(BINDABLE_ROLES * count, loan ? loan->capacity : 0);
    const bool fits = loan && loan->capacity == capacity;
    if (!fits)
        loan = realloc(loan, sizeof *loan + capacity * (sizeof(lent_array) + sizeof(tw_claim)));
    if (!loan)
        return TW_OUT_OF_MEMORY();
    *loan = (talweg_loan){opt, for_one_step, .capacity = capacity,
                          .claim_count = fits ? loan->claim_count : 0};
    opt->spare_loan = NULL;
    opt->loan_count++;
    opt->open_loans++;
    const talweg_status status = open_loan(loan, tensors, count);
    if (status != TALWEG_OK) {
        close_loan(loan);
        return status;
    }
    rest_those_without_gradients(loan, true);
    *out = loan;
    return TALWEG_OK;
}

talweg_status talweg_lend(talweg_loan **out, talweg_optimizer *opt,
                          const talweg_host_tensor *tensors, size_t count)
{
    TW_REQUIRE(out);
    *out = NULL;
    TW_REQUIRE(opt);
    if (count > 0)
        TW_REQUIRE(tensors);
    return lend(out, opt, tensors, count, false);
}

/* Reading a buffer into the memory behind it copies nothing where the device works in place. */
static talweg_status copy_out(const talweg_loan *loan)
{
    for (const lent_array *part = loan->arrays; part < loan->arrays + loan->count; part++) {
        const bool cleared = part->role == ROLE_GRAD && part->tensor->loan.grad_cleared;
        if (part->bytes && (may_change(part) || cleared) && !part->overlaps && !part->in_region)
            TW_TRY(copy_array(part, download));
        part->tensor->weights_source = WEIGHTS_GIVEN;
    }
    return TALWEG_OK;
}

talweg_status talweg_reclaim(talweg_loan *loan)
{
    if (!loan)
        return TALWEG_OK;
    talweg_optimizer *opt = loan->opt;
    const talweg_status copied = copy_out(loan);
    rest_those_without_gradients(loan, false);
    const talweg_status closed = close_loan(loan);
    TW_TRY(sync_if_swapped(opt));
    return copied != TALWEG_OK ? copied : closed;
}

/* The reads join the step in the queue, so that the host waits once for all of them. */
static talweg_status step_and_read(talweg_optimizer *opt, talweg_progress *progress)
{
    const talweg_status report = talweg_step(opt);
    if (report != TALWEG_OK && report != TALWEG_NONFINITE && report != TALWEG_STALLED)
        return report;
    TW_TRY(opt->device->is_coherent ? TALWEG_OK : tw_request_ledger(opt));
    TW_TRY(progress ? talweg_get_progress(progress, opt, opt->allocated_count) : TALWEG_OK);
    return report;
}

talweg_status talweg_step_host_with_progress(talweg_optimizer *opt,
                                             const talweg_host_tensor *tensors, size_t count,
                                             talweg_progress *progress)
{
    TW_REQUIRE(opt);
    if (count > 0)
        TW_REQUIRE(tensors);
    if (progress)
        TW_TRY(tw_check_between_steps(opt, "report a step's progress"));
    talweg_loan *loan;
    TW_TRY(lend(&loan, opt, tensors, count, true));
    const talweg_status stepped =
        opt->open_step ? tw_step_those_given(tensors, count) : step_and_read(opt, progress);
    TW_TRY(talweg_reclaim(loan));
    return stepped;
}

talweg_status talweg_step_host(talweg_optimizer *opt, const talweg_host_tensor *tensors,
                               size_t count)
{
    TW_REQUIRE(opt);
    if (count > 0)
        TW_REQUIRE(tensors);
    return talweg_step_host_with_progress(opt, tensors, count, NULL);
}
