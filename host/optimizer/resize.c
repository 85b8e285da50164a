/* Changing what a tensor holds: pruning, cloning and appending rows, and giving it other dtypes. */
#include <stdlib.h>

#include "optimizer/optimizer.h"
#include "store/values.h"

/* The rows and the new values are on the host, or else both on the device. */
typedef struct {
    talweg_tensor *const *tensors;
    size_t tensor_count, row_count;
    const int32_t *rows;
    const float *const *values;
    talweg_view device_rows;
    const talweg_view *device_values;
} request;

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
    if (tensor->loan.copied)
        return TW_FAIL(TALWEG_INVALID, "tensor \"%s\" is on loan; call talweg_reclaim first",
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

/* Numbers the rows as tw_gather_rows wants them, and counts the new ones. */
static talweg_status number_rows(cl_int *numbered, size_t *new_count, const request *job,
                                 const int32_t *rows)
{
    const talweg_tensor *tensor = job->tensors[0];
    const size_t old_count = tw_row_count(tensor);
    for (size_t i = 0; i < job->row_count; i++) {
        const int32_t entry = rows[i], row = entry < 0 ? TALWEG_FRESH_CLONE(entry) : entry;
        if (entry == TALWEG_NEW_ROW && old_count + *new_count > INT32_MAX)
            return TW_FAIL(TALWEG_INVALID, "tensor \"%s\": its old and new rows are past 2^31",
                           tensor->name);
        if (entry != TALWEG_NEW_ROW && (size_t)row >= old_count)
            return TW_FAIL(TALWEG_INVALID, "rows[%zu] is %d, but tensor \"%s\" has %zu rows", i,
                           entry, tensor->name, old_count);
        if (entry == TALWEG_NEW_ROW)
            numbered[i] = ~(cl_int)(old_count + (*new_count)++);
        else
            numbered[i] = entry < 0 ? ~row : row;
    }
    return TALWEG_OK;
}

/* The caller's buffer may be hidden from the host, or change before the move has finished. */
static talweg_status copy_foreign(tw_buffer *out, talweg_device *device, talweg_view view,
                                  size_t count, size_t size)
{
    if (count > 0)
        TW_TRY(tw_check_foreign(NULL, device, view, count, size, false));
    TW_TRY(tw_buffer_create(out, device, count * size));
    return tw_copy_bytes(device, out->handle, 0, view.buffer, view.offset * size, count * size);
}

/* Rows from the device pass through the host too, which must refuse a stray one before any change.
 */
static talweg_status stage_rows(tw_buffer *out, size_t *new_count, const request *job,
                                cl_int *numbered)
{
    talweg_device *device = job->tensors[0]->owner->device;
    const size_t bytes = job->row_count * sizeof *numbered;
    if (job->rows) {
        TW_TRY(tw_buffer_create(out, device, bytes));
    } else {
        const talweg_view rows = job->device_rows;
        TW_TRY(tw_about(copy_foreign(out, device, rows, job->row_count, sizeof *numbered), "rows"));
        TW_TRY(tw_read_bytes(device, out->handle, 0, numbered, bytes));
    }
    TW_TRY(number_rows(numbered, new_count, job, job->rows ? job->rows : numbered));
    return tw_write_bytes(device, out->handle, 0, numbered, bytes);
}

static talweg_status upload_role(tw_buffer *staged, const talweg_tensor *tensor, unsigned role,
                                 const void *codes, size_t count)
{
    if (!(tensor->layout.roles & ~tensor->layout.bound & ROLE_BIT(role)))
        return TALWEG_OK;
    talweg_device *device = tensor->owner->device;
    const unsigned format = tensor->layout.formats[role];
    TW_TRY(tw_buffer_create(&staged[role], device,
                            tw_format_size(format, tw_round_up(count, TW_ALIGNMENT))));
    return tw_write_bytes(device, staged[role].handle, 0, codes, tw_format_size(format, count));
}

/* Stages a gradient, or parameters with their master, in the tensor's formats. */
static talweg_status upload_values(tw_buffer *staged, const talweg_tensor *tensor, unsigned role,
                                   const float *values, size_t count)
{
    TW_TRY(tw_check_storable(tensor, role, values, count));
    uint32_t *codes = malloc(2 * count * sizeof *codes + 1);
    if (!codes)
        return TW_OUT_OF_MEMORY();
    const bool splits = role == ROLE_PARAM && tw_has_role(tensor, ROLE_MASTER);
    if (splits)
        tw_split(tensor->layout.formats[ROLE_MASTER], codes, codes + count, values, count);
    else
        tw_encode(tensor->layout.formats[role], codes, NULL, values, count);
    talweg_status status = upload_role(staged, tensor, role, codes, count);
    if (status == TALWEG_OK && splits)
        status = upload_role(staged, tensor, ROLE_MASTER, codes + count, count);
    free(codes);
    return status;
}

static talweg_status stage_values(tw_moved_tensor *moved, const request *job, size_t index,
                                  size_t new_count)
{
    const talweg_tensor *tensor = &moved->was;
    const size_t count = new_count * tw_row_length(tensor);
    if (job->values && job->values[index])
        return upload_values(moved->staged, tensor, ROLE_PARAM, job->values[index], count);
    if (!job->device_values || !job->device_values[index].buffer)
        return TALWEG_OK;
    const talweg_status status =
        copy_foreign(&moved->staged[ROLE_PARAM], tensor->owner->device, job->device_values[index],
                     count, tw_element_size(tensor->layout.formats[ROLE_PARAM]));
    return tw_about(status, "the new values of tensor \"%s\"", tensor->name);
}

/* The caller's buffers have the old size, so the tensor waits for new ones. */
static void give_rows(talweg_tensor *tensor, size_t row_count)
{
    tensor->count = tensor->layout.span.count = row_count * tw_row_length(tensor);
    tensor->shape[0] = row_count;
    tensor->entries = 0;
    tensor->viewed = 0;
    for (unsigned role = 0; role < BINDABLE_ROLES; role++)
        tensor->bindings[role] = (tw_binding){0};
}

static talweg_status choose_tensors(tw_move *move, const request *job)
{
    size_t new_count = 0;
    cl_int *numbered = malloc(job->row_count * sizeof *numbered + 1);
    const talweg_status status =
        numbered ? stage_rows(&move->rows, &new_count, job, numbered) : TW_OUT_OF_MEMORY();
    free(numbered);
    TW_TRY(status);
    for (size_t i = 0; i < job->tensor_count; i++) {
        tw_move_choose(move, job->tensors[i]);
        TW_TRY(stage_values(&move->moved_tensors[job->tensors[i]->id], job, i, new_count));
        give_rows(job->tensors[i], job->row_count);
        TW_TRY(tw_check_shape(tw_group_of(job->tensors[i]), job->tensors[i]));
    }
    return TALWEG_OK;
}

static talweg_status select_rows(const request *job)
{
    for (size_t i = 0; i < job->tensor_count; i++)
        TW_TRY(check_tensor(job->tensors, i, job->row_count));
    talweg_optimizer *opt = job->tensors[0]->owner;
    TW_TRY(tw_check_in_place(opt, "select rows"));
    /* New rows have had no part in an average's lag. */
    for (size_t i = 0; i < job->tensor_count; i++)
        if (tw_has_params(job->tensors[i]))
            TW_TRY(tw_catch_up_average(job->tensors[i]));
    tw_move *move;
    TW_TRY(tw_move_create(&move, tw_model_of(opt), MOVE_ROWS));
    const talweg_status status = choose_tensors(move, job);
    if (status == TALWEG_OK)
        return tw_make_move(opt, move);
    tw_move_destroy(move);
    return status;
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
    return select_rows(&(request){tensors, tensor_count, row_count, rows, new_values});
}

talweg_status talweg_select_rows_on_device(talweg_tensor *const *tensors, size_t tensor_count,
                                           talweg_view rows, size_t row_count,
                                           const talweg_view *new_values)
{
    if (tensor_count == 0)
        return TALWEG_OK;
    TW_REQUIRE(tensors);
    if (row_count > 0)
        TW_REQUIRE(rows.buffer);
    return select_rows(&(request){tensors, tensor_count, row_count, .device_rows = rows,
                                  .device_values = new_values});
}

/* Stages a role that lies in Talweg's own buffers, in the format that the tensor now has for it. */
static talweg_status convert(tw_moved_tensor *moved, const talweg_tensor *tensor, unsigned role)
{
    talweg_tensor *was = &moved->was;
    if (!(was->layout.roles & ~was->layout.bound & ~was->loan.away & ROLE_BIT(role)))
        return TALWEG_OK;
    const char *source = tw_name_of_role(was, role == ROLE_PARAM ? tw_precise_param(was) : role);
    float *values = malloc(was->count * sizeof *values + 1);
    talweg_status status =
        values ? talweg_read(was, source, values, was->count) : TW_OUT_OF_MEMORY();
    if (status == TALWEG_OK)
        status = upload_values(moved->staged, tensor, role, values, was->count);
    free(values);
    return status;
}

static talweg_status move_to_layout(talweg_tensor *tensor, tw_layout layout, uint32_t changed)
{
    talweg_optimizer *opt = tensor->owner;
    TW_TRY(tw_check_rearrangeable(opt, "change the dtype of an allocated tensor"));
    tw_move *move;
    TW_TRY(tw_move_create(&move, tw_model_of(opt), MOVE_FORMATS));
    tw_move_choose(move, tensor);
    move->converted = tensor;
    tensor->layout = layout;
    tensor->viewed &= ~(changed & ROLE_BIT(ROLE_PARAM) ? changed | ROLE_BIT(ROLE_MASTER) : changed);
    talweg_status status = TALWEG_OK;
    for (unsigned role = ROLE_PARAM; role <= ROLE_GRAD && status == TALWEG_OK; role++)
        if (changed & ROLE_BIT(role))
            status = convert(&move->moved_tensors[tensor->id], tensor, role);
    if (status == TALWEG_OK)
        return tw_make_move(opt, move);
    tw_move_destroy(move);
    return status;
}

talweg_status talweg_reformat(talweg_tensor *tensor, const char *dtypes)
{
    TW_REQUIRE(tensor);
    TW_REQUIRE(dtypes);
    const uint8_t *formats = tensor->layout.formats;
    tw_spec spec = {"talweg_reformat",
                    2,
                    {&tw_common_options[OPTION_PARAM_DTYPE], &tw_common_options[OPTION_GRAD_DTYPE]},
                    {formats[ROLE_PARAM], formats[ROLE_GRAD]}};
    TW_TRY(tw_spec_parse(&spec, dtypes));
    TW_TRY(tensor->bank ? tw_settle(tensor->owner) : TALWEG_OK);
    talweg_tensor next = *tensor;
    uint32_t changed = 0;
    for (unsigned role = ROLE_PARAM; role <= ROLE_GRAD; role++) {
        next.layout.formats[role] = (uint8_t)spec.values[role];
        changed |= (uint32_t)(next.layout.formats[role] != formats[role]) << role;
    }
    next.layout = tw_layout_in(tw_group_of(tensor), &next);
    if (tensor->bank && changed)
        TW_TRY(move_to_layout(tensor, next.layout, changed));
    tensor->layout = next.layout;
    for (unsigned role = ROLE_PARAM; role <= ROLE_GRAD; role++)
        if (changed & tensor->layout.bound & ROLE_BIT(role))
            tw_tensor_rebind(tensor, role, (tw_binding){0});
    if (changed & ROLE_BIT(ROLE_GRAD))
        tensor->entries = 0;
    tw_bank_refresh(tensor);
    return TALWEG_OK;
}
