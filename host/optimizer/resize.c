/* Pruning, cloning and appending rows. The tensors move to a new bank, so that the views of all
 * the others stay valid. */
#include <stdlib.h>

#include "optimizer/optimizer.h"
#include "store/gather.h"
#include "store/values.h"

/* Everything that has to go when the call ends, whether it worked or not. */
typedef struct {
    talweg_tensor *const *tensors;
    size_t count;
    talweg_tensor *old;   /* the tensors as they were */
    talweg_tensor *fresh; /* their new rows, as tensors of their own */
    talweg_tensor **fresh_list;
    tw_updater *fresh_updaters;
    tw_buffer rows;
} move;

static talweg_status check_tensor(talweg_tensor *const *tensors, size_t index, size_t row_count)
{
    const talweg_tensor *tensor = tensors[index], *first = tensors[0];
    TW_REQUIRE(tensor);
    TW_TRY(tw_check_allocated(tensor));
    if (tensor->layout.partitioned)
        return TW_FAIL(TALWEG_INVALID,
                       "tensor \"%s\" is sharded, so talweg_select_rows cannot resize it; give it "
                       "spare rows and row_mask=true",
                       tensor->name);
    if (tensor->rank == 0)
        return TW_FAIL(TALWEG_INVALID, "tensor \"%s\" is a scalar and has no rows", tensor->name);
    if (tensor->owner != first->owner || tw_row_count(tensor) != tw_row_count(first))
        return TW_FAIL(TALWEG_INVALID,
                       "tensors \"%s\" and \"%s\" must be in one optimizer and have equally many "
                       "rows",
                       first->name, tensor->name);
    for (size_t i = 0; i < index; i++)
        if (tensors[i] == tensor)
            return TW_FAIL(TALWEG_INVALID, "tensor \"%s\" is listed twice", tensor->name);
    if (row_count > TW_MAX_BANK_ELEMENTS / tw_max(tw_row_length(tensor), 1))
        return TW_FAIL(TALWEG_NO_MEMORY,
                       "tensor \"%s\" would be past the limit of 2^31 elements with %zu rows",
                       tensor->name, row_count);
    return TALWEG_OK;
}

/* Numbers the new rows as tw_gather_rows wants them, and counts them. */
static talweg_status number_rows(cl_int *numbered, size_t *fresh_count, const talweg_tensor *tensor,
                                 const int32_t *rows, size_t row_count)
{
    *fresh_count = 0;
    for (size_t i = 0; i < row_count; i++) {
        if (rows[i] != TALWEG_NEW_ROW && (rows[i] < 0 || (size_t)rows[i] >= tw_row_count(tensor)))
            return TW_FAIL(TALWEG_INVALID, "rows[%zu] is %d, but tensor \"%s\" has %zu rows", i,
                           rows[i], tensor->name, tw_row_count(tensor));
        numbered[i] = rows[i] == TALWEG_NEW_ROW ? ~(cl_int)(*fresh_count)++ : rows[i];
    }
    return TALWEG_OK;
}

static talweg_status upload_rows(move *job, size_t *fresh_count, const int32_t *rows,
                                 size_t row_count)
{
    talweg_device *device = job->tensors[0]->owner->device;
    const size_t bytes = row_count * sizeof(cl_int);
    cl_int *numbered = malloc(bytes + 1);
    talweg_status status =
        numbered ? number_rows(numbered, fresh_count, job->tensors[0], rows, row_count)
                 : TW_OUT_OF_MEMORY();
    if (status == TALWEG_OK)
        status = tw_buffer_create(&job->rows, device, bytes);
    if (status == TALWEG_OK)
        status = tw_write_bytes(device, job->rows.handle, 0, numbered, bytes);
    free(numbered);
    return status;
}

/* The caller's buffers have the old size, so the tensor waits for new ones. */
static void give_rows(talweg_tensor *tensor, size_t row_count)
{
    tensor->count = tensor->layout.span.count = row_count * tw_row_length(tensor);
    tensor->shape[0] = row_count;
    tensor->entries = tensor->scratch_size = 0;
    tensor->bank = NULL;
    for (unsigned role = 0; role < BINDABLE_ROLES; role++)
        tensor->bindings[role] = (tw_binding){0};
}

/* The caller may yet set the new rows in place, so their averages start as NaN, which stands for
 * whatever the weights are at the next step. */
static talweg_status start_rows(const talweg_tensor *fresh, const float *values)
{
    TW_TRY(tw_initialise_roles(fresh, fresh->layout.roles));
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (fresh->layout.roles & fresh->layout.copies & ROLE_BIT(role))
            TW_TRY(tw_fill_values(fresh, role, fresh->layout.relative & ROLE_BIT(role) ? 0 : NAN));
    if (!values)
        return TALWEG_OK;
    TW_TRY(tw_check_storable(fresh, ROLE_PARAM, values, fresh->count));
    return tw_write_values(fresh, tw_precise_param(fresh), 0, fresh->count, values);
}

static talweg_status make_fresh_rows(move *job, size_t fresh_count, const float *const *values)
{
    talweg_optimizer *opt = job->tensors[0]->owner;
    for (size_t i = 0; i < job->count; i++) {
        job->fresh[i] = *job->tensors[i];
        give_rows(&job->fresh[i], fresh_count);
        job->fresh[i].layout.bound &= ~ROLE_BIT(ROLE_PARAM);
        job->fresh_list[i] = &job->fresh[i];
    }
    TW_TRY(tw_plan_updaters(&job->fresh_updaters, opt, job->fresh_list, job->count));
    for (tw_updater *updater = job->fresh_updaters; updater; updater = updater->next) {
        TW_TRY(tw_bank_allocate(&updater->bank));
        TW_TRY(tw_bank_provide(&updater->bank, tw_bank_roles(&updater->bank)));
    }
    for (size_t i = 0; i < job->count; i++)
        TW_TRY(start_rows(&job->fresh[i], values ? values[i] : NULL));
    return TALWEG_OK;
}

static talweg_status fill_new_updaters(const move *job, tw_updater **updaters)
{
    talweg_optimizer *opt = job->tensors[0]->owner;
    TW_TRY(tw_plan_updaters(updaters, opt, job->tensors, job->count));
    TW_TRY(tw_build_updaters(opt, *updaters));
    for (size_t i = 0; i < job->count; i++) {
        const talweg_tensor *tensor = job->tensors[i], *old = &job->old[i];
        tw_progress progress;
        TW_TRY(tw_gather_rows(tensor, old, &job->fresh[i], job->rows.handle));
        TW_TRY(tw_read_progress(old->bank, old->index, 1, &progress));
        TW_TRY(tw_write_progress(tensor->bank, tensor->index, 1, &progress));
    }
    return tw_attach_updaters(opt, *updaters);
}

static talweg_status move_tensors(const move *job, size_t row_count)
{
    for (size_t i = 0; i < job->count; i++) {
        job->old[i] = *job->tensors[i];
        give_rows(job->tensors[i], row_count);
    }
    tw_updater *updaters;
    const talweg_status status = fill_new_updaters(job, &updaters);
    if (status != TALWEG_OK) {
        tw_updater_destroy(updaters);
        for (size_t i = 0; i < job->count; i++)
            *job->tensors[i] = job->old[i];
        return status;
    }
    for (size_t i = 0; i < job->count; i++) {
        tw_bank_vacate(job->old[i].bank, job->old[i].index);
        for (unsigned role = 0; role < BINDABLE_ROLES; role++)
            tw_binding_release(&job->old[i].bindings[role]);
    }
    tw_drop_vacant_updaters(job->tensors[0]->owner);
    return TALWEG_OK;
}

talweg_status talweg_select_rows(talweg_tensor *const *tensors, size_t tensor_count,
                                 const int32_t *rows, size_t row_count,
                                 const float *const *new_values)
{
    if (tensor_count == 0)
        return TALWEG_OK;
    TW_REQUIRE(tensors);
    if (row_count > 0)
        TW_REQUIRE(rows);
    for (size_t i = 0; i < tensor_count; i++)
        TW_TRY(check_tensor(tensors, i, row_count));
    TW_TRY(tw_check_in_place(tensors[0]->owner, "select rows"));

    move job = {
        .tensors = tensors,
        .count = tensor_count,
        .old = calloc(tensor_count, sizeof *job.old),
        .fresh = calloc(tensor_count, sizeof *job.fresh),
        .fresh_list = calloc(tensor_count, sizeof(talweg_tensor *)),
    };
    size_t fresh_count = 0;
    talweg_status status = job.old && job.fresh && job.fresh_list
                               ? upload_rows(&job, &fresh_count, rows, row_count)
                               : TW_OUT_OF_MEMORY();
    if (status == TALWEG_OK)
        status = make_fresh_rows(&job, fresh_count, new_values);
    if (status == TALWEG_OK)
        status = move_tensors(&job, row_count);
    tw_updater_destroy(job.fresh_updaters);
    tw_buffer_release(tensors[0]->owner->device, &job.rows);
    free(job.old);
    free(job.fresh);
    free(job.fresh_list);
    return status;
}
