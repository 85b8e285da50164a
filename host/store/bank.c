#include "store/bank.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/array.h"
#include "base/number.h"
#include "store/format.h"

enum {
    COMBINED_ROLES = ROLE_BIT(ROLE_GRAD) | ROLE_BIT(ROLE_ROWS)
};

void tw_bank_init(tw_bank *bank, talweg_device *device, tw_profile profile, tw_layout layout)
{
    if (layout.partitioned) {
        layout.formats[ROLE_GRAD] = FORMAT_F32;
        layout.bound &= ~COMBINED_ROLES;
    }
    *bank = (tw_bank){device, .profile = tw_profile_for(&layout, profile), layout};
    for (unsigned space = 0; space < SPACE_COUNT; space++)
        bank->space_ids[space] = tw_next_serial();
}

/* A sparse tensor's tiles walk its gradient. An empty one has a tile too, which advances its count.
 */
static size_t tile_count(const tw_bank *bank, const talweg_tensor *tensor)
{
    const size_t elements =
        bank->layout.sparse
            ? tensor->entries * tw_round_up(tw_row_length(tensor), bank->profile.width)
            : tensor->layout.span.count;
    return tw_max(tw_divide_up(elements, tw_tile_size(bank->profile)), 1);
}

bool tw_bank_accepts(const tw_bank *bank, const talweg_tensor *tensor)
{
    const tw_layout *a = &bank->tensors[0]->layout, *b = &tensor->layout;
    if (a->bound != b->bound || (a->roles ^ b->roles) & SHAPED_ROLES ||
        memcmp(a->formats, b->formats, sizeof a->formats) != 0)
        return false;
    /* Leaves room for an fp32 role, which an option may ask for later. */
    const uint64_t limit =
        tw_min(bank->device->info.max_allocation / sizeof(float), TW_MAX_BANK_ELEMENTS);
    for (unsigned space = 0; space < SPACE_COUNT; space++)
        if (bank->capacity[space] + tw_padded_size(tensor, space) > limit)
            return false;
    return true;
}

talweg_status tw_check_buffer_size(const tw_device_info *device, const talweg_tensor *tensor,
                                   uint64_t bytes)
{
    if (bytes <= device->max_allocation)
        return TALWEG_OK;
    return TW_FAIL(TALWEG_NO_MEMORY,
                   "tensor \"%s\" is too large: it needs a buffer of %s, and %s allows %s; "
                   "split it into several",
                   tensor->name, tw_format_bytes(bytes).text, device->name,
                   tw_format_bytes(device->max_allocation).text);
}

talweg_status tw_bank_add(tw_bank *bank, talweg_tensor *tensor)
{
    for (unsigned role = 0; role < ROLE_COUNT; role++) {
        const size_t size = tw_padded_size(tensor, SPACE_OF(role));
        if (tensor->layout.roles & ~tensor->layout.bound & ROLE_BIT(role))
            TW_TRY(tw_check_buffer_size(&bank->device->info, tensor,
                                        tw_format_size(tensor->layout.formats[role], size)));
    }
    TW_TRY(TW_MAKE_ROOM(bank->tensors, bank->tensor_count));
    bank->tensors[bank->tensor_count++] = tensor;
    bank->tile_count += tile_count(bank, tensor);
    for (unsigned space = 0; space < SPACE_COUNT; space++)
        if (bank->spare_rows)
            bank->spare[space] -= tw_padded_size(tensor, space);
        else
            bank->capacity[space] += tw_padded_size(tensor, space);
    if (bank->spare_rows) {
        bank->spare_tiles -= tile_count(bank, tensor);
        bank->spare_rows--;
    }
    return TALWEG_OK;
}

void tw_bank_withdraw(tw_bank *bank)
{
    talweg_tensor *tensor = bank->tensors[--bank->tensor_count];
    bank->tile_count -= tile_count(bank, tensor);
    bank->spare_tiles += tile_count(bank, tensor);
    bank->spare_rows++;
    /* A place that it was given may hold its initial values, and stays a gap. */
    for (unsigned space = 0; !tensor->bank && space < SPACE_COUNT; space++)
        bank->spare[space] += tw_padded_size(tensor, space);
    tensor->bank = NULL;
}

void tw_bank_reserve(tw_bank *bank, size_t rows, const size_t elements[SPACE_COUNT])
{
    for (unsigned space = 0; rows > 0 && space < SPACE_COUNT; space++)
        bank->capacity[space] += bank->spare[space] = elements[space];
    bank->spare_rows = rows;
    bank->spare_tiles = rows + bank->spare[ROLE_PARAM] / tw_tile_size(bank->profile);
}

bool tw_bank_has_room(const tw_bank *bank, const talweg_tensor *tensor)
{
    const tw_layout *like = &bank->tensors[0]->layout;
    for (unsigned space = 0; space < SPACE_COUNT; space++)
        if (tw_padded_size(tensor, space) > bank->spare[space])
            return false;
    return bank->spare_rows > 0 && tensor->layout.roles == like->roles &&
           tensor->layout.features == like->features;
}

void tw_bank_inherit(tw_bank *bank, const tw_bank *from, unsigned space)
{
    bank->inherited |= 1U << space;
    bank->space_ids[space] = from->space_ids[space];
    bank->capacity[space] = from->capacity[space];
}

bool tw_bank_has_gaps(const tw_bank *bank, unsigned space)
{
    size_t used = 0;
    for (size_t i = 0; i < bank->tensor_count; i++)
        used += tw_padded_size(bank->tensors[i], space);
    return used < bank->capacity[space];
}

uint32_t tw_bank_roles(const tw_bank *bank)
{
    uint32_t roles = 0;
    for (size_t i = 0; i < bank->tensor_count; i++)
        roles |= bank->tensors[i]->layout.roles;
    return roles;
}

uint32_t tw_bank_shared_roles(const tw_bank *bank)
{
    uint32_t roles = ROLE_BIT(ROLE_COUNT) - 1;
    for (size_t i = 0; i < bank->tensor_count; i++)
        roles &= bank->tensors[i]->layout.roles;
    return roles;
}

uint8_t tw_bank_features(const tw_bank *bank)
{
    uint8_t features = 0;
    for (size_t i = 0; i < bank->tensor_count; i++)
        features |= bank->tensors[i]->layout.features;
    return features;
}

static bool is_combined(const tw_bank *bank, unsigned role)
{
    return bank->layout.partitioned && COMBINED_ROLES & ROLE_BIT(role);
}

static unsigned space_in(const tw_bank *bank, unsigned role)
{
    return bank->layout.partitioned && role == ROLE_GRAD ? SPACE_STATE : SPACE_OF(role);
}

static uint64_t kernel_bytes(const tw_bank *bank, unsigned role)
{
    if (bank->layout.bound & ROLE_BIT(role) || (is_combined(bank, role) && bank->layout.stateless))
        return 0;
    return tw_buffer_size(
        tw_format_size(bank->layout.formats[role], bank->capacity[space_in(bank, role)]));
}

static uint64_t own_bytes(const tw_bank *bank, unsigned role)
{
    if (!is_combined(bank, role) || bank->tensors[0]->layout.bound & ROLE_BIT(role))
        return 0;
    return tw_buffer_size(
        tw_format_size(bank->tensors[0]->layout.formats[role], bank->capacity[role]));
}

uint64_t tw_bank_role_bytes(const tw_bank *bank, unsigned role)
{
    return kernel_bytes(bank, role) + own_bytes(bank, role);
}

/* A sparse bank's tiles change with its gradients, so its kernels search the table instead. */
static size_t listed_tiles(const tw_bank *bank)
{
    return bank->layout.sparse ? 0 : bank->tile_count + bank->spare_tiles;
}

uint64_t tw_bank_table_bytes(const tw_bank *bank)
{
    return tw_buffer_size(listed_tiles(bank) * sizeof(tw_tile_row)) +
           tw_buffer_size(tw_most_rows(bank) * sizeof(tw_tensor_row)) +
           2 * tw_buffer_size(tw_most_rows(bank) * sizeof(tw_progress));
}

tw_buffer *tw_bank_buffer(tw_bank *bank, unsigned role)
{
    return is_combined(bank, role) ? &bank->own[role] : &bank->roles[role];
}

talweg_view tw_view(const talweg_tensor *tensor, unsigned role)
{
    if (tensor->layout.bound & ROLE_BIT(role))
        return tensor->bindings[role].view;
    return (talweg_view){tw_bank_buffer(tensor->bank, role)->handle,
                         tensor->offsets[SPACE_OF(role)]};
}

static void set_row(tw_bank *bank, size_t index, tw_tensor_row row)
{
    if (memcmp(&row, &bank->rows[index], sizeof row) == 0)
        return;
    bank->rows[index] = row;
    bank->stale = tw_cover(bank->stale, (tw_span){index, 1});
}

void tw_bank_refresh(talweg_tensor *tensor)
{
    if (!tensor->bank)
        return;
    tw_tensor_row row = tensor->bank->rows[tensor->index];
    row.offsets[ROLE_PARAM] = tw_view(tensor, ROLE_PARAM).offset + tensor->layout.span.begin;
    row.offsets[ROLE_GRAD] = tw_view(tensor, ROLE_GRAD).offset + tensor->layout.span.begin;
    row.offsets[ROLE_ROWS] = tw_view(tensor, ROLE_ROWS).offset;
    row.entries = tensor->entries;
    row.group = tensor->group;
    row.roles = tensor->layout.roles & ~tw_missing_roles(tensor);
    row.rests = tensor->rests;
    row.viewed = (tensor->viewed & ROLE_BIT(ROLE_SLOT) ? VIEWED_FIRST_SLOT : 0) |
                 (tensor->viewed & ROLE_BIT(ROLE_AVERAGE) ? VIEWED_AVERAGE : 0);
    for (unsigned role = 0; role < BINDABLE_ROLES; role++)
        if (is_combined(tensor->bank, role)) {
            row.offsets[role] = tensor->offsets[space_in(tensor->bank, role)];
            row.roles &= ~ROLE_BIT(role);
            if (!tensor->layout.stateless)
                row.roles |= tensor->layout.roles & ROLE_BIT(role);
        }
    set_row(tensor->bank, tensor->index, row);
    tensor->bank->unarranged |= tensor->bank->layout.bound != 0;
}

size_t tw_bank_share_scratch(tw_bank *bank)
{
    size_t used = 0;
    for (size_t i = 0; i < bank->tensor_count; i++) {
        tw_tensor_row row = bank->rows[i];
        row.scratch = used;
        set_row(bank, i, row);
        used += bank->tensors[i]->scratch_size;
    }
    return used;
}

static bool share_buffers(const tw_bank *bank, size_t a, size_t b)
{
    for (unsigned role = 0; role < BINDABLE_ROLES; role++)
        if (bank->layout.bound & ROLE_BIT(role) && bank->tensors[a]->bindings[role].view.buffer !=
                                                       bank->tensors[b]->bindings[role].view.buffer)
            return false;
    return true;
}

bool tw_bank_follows(const talweg_tensor *tensor, const talweg_tensor *before)
{
    return tensor->bank == before->bank && !tensor->layout.sparse &&
           tensor->index == before->index + 1 && tensor->rests == before->rests &&
           tensor->layout.features == before->layout.features &&
           share_buffers(tensor->bank, tensor->index, before->index);
}

/* Adds the tensor to the last batch, or to a new one, and returns its set of buffers there. */
static uint16_t join_batch(tw_bank *bank, uint32_t index)
{
    tw_batch *batch = &bank->batches[bank->batch_count - 1];
    size_t set = 0;
    while (set < batch->binding_count && !share_buffers(bank, batch->holders[set], index))
        set++;
    if (set == BINDINGS_PER_LAUNCH) {
        batch = &bank->batches[bank->batch_count++];
        *batch = (tw_batch){.tensors.begin = index};
        set = 0;
    }
    if (set == batch->binding_count)
        batch->holders[batch->binding_count++] = index;
    batch->tensors.count++;
    return set;
}

/* Numbers the tiles, and sorts the tensors into batches. */
static void arrange(tw_bank *bank)
{
    bank->batches[0] = (tw_batch){0};
    bank->batch_count = 1;
    bank->tile_count = 0;
    for (uint32_t index = 0; index < bank->tensor_count; index++) {
        tw_tensor_row row = bank->rows[index];
        row.binding = join_batch(bank, index);
        row.first_tile = bank->tile_count;
        row.tile_count = tile_count(bank, bank->tensors[index]);
        bank->tile_count += row.tile_count;
        set_row(bank, index, row);
    }
    bank->unarranged = false;
}

talweg_status tw_bank_sync(tw_bank *bank)
{
    if (bank->unarranged)
        arrange(bank);
    /* A sparse bank needs the rows of its tiles for their norms alone, and may well grow again. */
    const size_t bytes = bank->tile_count * sizeof(tw_tile_row);
    if (bank->layout.sparse && bytes > bank->tiles.bytes && tw_bank_features(bank) & NORM_FEATURES)
        TW_TRY(tw_buffer_enlarge(&bank->tiles, bank->device, 2 * bytes));
    return tw_bank_send_rows(bank);
}

talweg_status tw_bank_send_rows(tw_bank *bank)
{
    TW_TRY(tw_upload_table(bank->device, bank->table.handle, bank->stale.begin * sizeof *bank->rows,
                           bank->rows + bank->stale.begin, bank->stale.count * sizeof *bank->rows));
    bank->stale = (tw_span){0};
    return TALWEG_OK;
}

size_t tw_first_newcomer(const tw_bank *bank)
{
    size_t first = bank->tensor_count;
    while (first > 0 && bank->tensors[first - 1]->bank != bank)
        first--;
    return first;
}

/* Backwards, from where the spare room begins. */
static void lay_out(tw_bank *bank, uint32_t first)
{
    size_t taken[SPACE_COUNT] = {0}, tiles = bank->tile_count;
    for (uint32_t index = bank->tensor_count; index-- > first;) {
        talweg_tensor *tensor = bank->tensors[index];
        for (unsigned space = 0; space < SPACE_COUNT; space++) {
            taken[space] += tw_padded_size(tensor, space);
            if (first > 0 || !(bank->inherited >> space & 1))
                tensor->offsets[space] = bank->capacity[space] - bank->spare[space] - taken[space];
        }
        tensor->bank = bank;
        tensor->index = index;
        bank->rows[index] = (tw_tensor_row){
            .first = tensor->layout.span.begin,
            .count = tensor->layout.span.count,
            .row_count = tw_row_count(tensor),
            .row_length = tw_row_length(tensor),
            .matrix_rows = tw_matrix_rows(tensor),
            .matrix_columns = tw_matrix_columns(tensor),
            .first_tile = tiles -= tile_count(bank, tensor),
            .tile_count = tile_count(bank, tensor),
            .id = tensor->serial,
            .name_key = XXH32(tensor->name, strlen(tensor->name), 0),
        };
        for (unsigned space = SPACE_STATE; space < SPACE_COUNT; space++)
            bank->rows[index].offsets[space] = tensor->offsets[space];
        tw_bank_refresh(tensor);
    }
}

static talweg_status list_tiles(tw_bank *bank, uint32_t index)
{
    const uint32_t first = bank->rows[index].first_tile;
    const size_t count = bank->layout.sparse ? 0 : bank->tile_count - first;
    tw_tile_row *tiles = malloc(count * sizeof *tiles + 1);
    if (!tiles)
        return TW_OUT_OF_MEMORY();
    for (uint32_t i = 0; i < count; i++) {
        index += first + i == bank->rows[index].first_tile + bank->rows[index].tile_count;
        tiles[i] = (tw_tile_row){index};
    }
    const talweg_status status = tw_write_bytes(
        bank->device, bank->tiles.handle, first * sizeof *tiles, tiles, count * sizeof *tiles);
    free(tiles);
    return status;
}

static talweg_status create_tables(tw_bank *bank)
{
    const size_t rows = tw_most_rows(bank);
    TW_TRY(tw_buffer_create(&bank->tiles, bank->device, listed_tiles(bank) * sizeof(tw_tile_row)));
    TW_TRY(tw_buffer_create(&bank->table, bank->device, rows * sizeof(tw_tensor_row)));
    for (size_t copy = 0; copy < TW_COUNT(bank->progress); copy++)
        TW_TRY(tw_buffer_create(&bank->progress[copy], bank->device, rows * sizeof(tw_progress)));
    bank->rows = calloc(rows, sizeof *bank->rows);
    bank->batches = calloc(tw_most_batches(bank, rows), sizeof *bank->batches);
    return bank->rows && bank->batches ? TALWEG_OK : TW_OUT_OF_MEMORY();
}

talweg_status tw_bank_allocate(tw_bank *bank)
{
    const uint32_t first = tw_first_newcomer(bank);
    if (first == 0)
        TW_TRY(create_tables(bank));
    lay_out(bank, first);
    bank->unarranged = true;
    return list_tiles(bank, first);
}

static talweg_status provide(tw_buffer *buffer, const tw_bank *bank, unsigned role, uint64_t bytes)
{
    if (buffer->handle || bytes == 0)
        return TALWEG_OK;
    const bool is_slab = bank->slabs && role >= BINDABLE_ROLES && role != ROLE_STASH;
    return tw_buffer_create_with(buffer, bank->device, bytes,
                                 is_slab ? &bank->slabs->allocator : NULL, role == ROLE_STASH);
}

talweg_status tw_bank_provide(tw_bank *bank, uint32_t roles)
{
    for (unsigned role = 0; role < ROLE_COUNT; role++) {
        if (!(roles & ROLE_BIT(role)))
            continue;
        TW_TRY(provide(&bank->roles[role], bank, role, kernel_bytes(bank, role)));
        if (is_combined(bank, role))
            TW_TRY(provide(&bank->own[role], bank, role, own_bytes(bank, role)));
    }
    return TALWEG_OK;
}

void tw_bank_trim(tw_bank *bank)
{
    uint32_t wanted = ROLE_BIT(ROLE_STASH);
    for (size_t i = 0; i < bank->tensor_count; i++)
        wanted |= bank->tensors[i]->layout.roles | bank->tensors[i]->viewed;
    for (unsigned role = BINDABLE_ROLES; role < ROLE_COUNT; role++)
        if (!(wanted & ROLE_BIT(role)))
            tw_buffer_release(bank->device, &bank->roles[role]);
}

void tw_bank_release(tw_bank *bank)
{
    for (size_t i = 0; i < bank->tensor_count; i++)
        if (bank->tensors[i]->bank == bank)
            bank->tensors[i]->bank = NULL;
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        tw_buffer_release(bank->device, &bank->roles[role]);
    for (unsigned role = 0; role < BINDABLE_ROLES; role++)
        tw_buffer_release(bank->device, &bank->own[role]);
    tw_buffer_release(bank->device, &bank->sorted);
    tw_buffer_release(bank->device, &bank->tiles);
    tw_buffer_release(bank->device, &bank->table);
    tw_buffer_release(bank->device, &bank->progress[0]);
    tw_buffer_release(bank->device, &bank->progress[1]);
    free(bank->rows);
    free(bank->batches);
    free(bank->tensors);
}

talweg_status tw_read_progress(const tw_bank *bank, size_t first, size_t count, tw_progress *out)
{
    return tw_read_bytes(bank->device, bank->progress[bank->current].handle,
                         first * sizeof(tw_progress), out, count * sizeof(tw_progress));
}

talweg_status tw_write_progress(const tw_bank *bank, size_t first, size_t count,
                                const tw_progress *progress)
{
    /* A step need not visit tensors that have no state, so their two copies are kept alike. */
    for (unsigned copy = 0; copy < TW_COUNT(bank->progress); copy++)
        if (copy == bank->current || bank->layout.stateless)
            TW_TRY(tw_write_bytes(bank->device, bank->progress[copy].handle,
                                  first * sizeof(tw_progress), progress,
                                  count * sizeof(tw_progress)));
    return TALWEG_OK;
}

talweg_status tw_bank_pass_progress_on(const tw_bank *bank)
{
    return tw_copy_bytes(bank->device, bank->progress[!bank->current].handle, 0,
                         bank->progress[bank->current].handle, 0,
                         bank->tensor_count * sizeof(tw_progress));
}

talweg_status tw_bank_list_findings(const tw_bank *bank, uint8_t *findings)
{
    const size_t bytes = bank->tensor_count * sizeof(tw_progress);
    tw_progress *spare = malloc(bytes);
    const talweg_status status =
        spare ? tw_read_bytes(bank->device, bank->progress[!bank->current].handle, 0, spare, bytes)
              : TW_OUT_OF_MEMORY();
    for (size_t i = 0; i < bank->tensor_count && status == TALWEG_OK; i++)
        findings[bank->tensors[i]->id] = (uint8_t)spare[i].found;
    free(spare);
    return status;
}
