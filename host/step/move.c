#include "step/move.h"

#include <stdlib.h>

#include "step/sparse.h"
#include "store/values.h"

/* A bank that tensors leave. Its roles outlive it, until each has crossed. */
typedef struct tw_origin {
    tw_bank *bank; /* until the move has begun */
    tw_buffer roles[ROLE_COUNT];
    size_t capacity;
    tw_progress *progress;
} origin;

talweg_status tw_move_create(tw_move **out, tw_model model, tw_move_kind kind)
{
    size_t banks = 0;
    for (const tw_updater *updater = model.step->updaters; updater; updater = updater->next)
        banks++;
    tw_move *move = *out = calloc(1, sizeof *move);
    if (!move)
        return TW_OUT_OF_MEMORY();
    *move = (tw_move){kind, model, calloc(model.tensor_count + 1, sizeof(tw_moved_tensor)),
                      .origins = calloc(banks + 1, sizeof(origin))};
    if (move->moved_tensors && move->origins)
        return TALWEG_OK;
    tw_move_destroy(move);
    return TW_OUT_OF_MEMORY();
}

void tw_move_choose(tw_move *move, const talweg_tensor *tensor)
{
    move->moved_tensors[tensor->id] = (tw_moved_tensor){*tensor, .chosen = true};
}

static tw_moved_tensor *moved_at(const tw_move *move, const tw_bank *bank, size_t index)
{
    return &move->moved_tensors[bank->tensors[index]->id];
}

static size_t count_chosen(const tw_move *move, const tw_bank *bank)
{
    size_t count = 0;
    for (size_t i = 0; i < bank->tensor_count; i++)
        count += moved_at(move, bank, i)->chosen;
    return count;
}

static bool is_resized(const tw_move *move, const tw_moved_tensor *moved)
{
    return move->kind == MOVE_ROWS && moved->chosen;
}

/* Whether a role in the bank's own buffers gets another format. A master follows its weights. */
static bool is_converted(const tw_move *move, const talweg_tensor *tensor, unsigned role)
{
    const unsigned source = role == ROLE_MASTER ? ROLE_PARAM : role;
    const tw_layout *now = &tensor->layout, *was = &move->moved_tensors[tensor->id].was.layout;
    return tensor == move->converted && now->roles & ~now->bound & ROLE_BIT(role) &&
           now->formats[source] != was->formats[source];
}

static uint32_t roles_in(unsigned space)
{
    uint32_t roles = 0;
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        roles |= (uint32_t)(SPACE_OF(role) == space) << role;
    return roles;
}

/* The stash holds nothing between swaps. */
static bool holds(tw_bank *bank, unsigned role)
{
    return role != ROLE_STASH && tw_bank_buffer(bank, role)->handle;
}

static bool holds_space(tw_bank *bank, unsigned space)
{
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (SPACE_OF(role) == space && holds(bank, role))
            return true;
    return false;
}

/* Whether a view or a loan points into the space, from this bank or from one that shares it. */
static bool is_pinned(const tw_move *move, const tw_bank *bank, unsigned space)
{
    const uint32_t roles = roles_in(space);
    for (const tw_updater *other = move->model.step->updaters; other; other = other->next) {
        if (other->bank.space_ids[space] != bank->space_ids[space])
            continue;
        for (size_t i = 0; i < other->bank.tensor_count; i++) {
            const talweg_tensor *tensor = other->bank.tensors[i];
            if ((tensor->loan.copied | (move->kind == MOVE_ALL ? 0 : tensor->viewed)) & roles)
                return true;
        }
    }
    return false;
}

/* Whether the space has gaps to close, once the chosen tensors have left it. */
static bool frees_space(const tw_move *move, const tw_bank *bank, unsigned space)
{
    if (move->kind == MOVE_ALL)
        return tw_bank_has_gaps(bank, space);
    if (move->kind == MOVE_FORMATS)
        return false;
    if (move->kind == MOVE_ROLES) {
        const size_t chosen = count_chosen(move, bank);
        return space >= SPACE_STATE && chosen > 0 && chosen < bank->tensor_count;
    }
    for (const tw_updater *other = move->model.step->updaters; other; other = other->next)
        if (other->bank.space_ids[space] == bank->space_ids[space] &&
            count_chosen(move, &other->bank) > 0)
            return true;
    return false;
}

static bool repacks(const tw_move *move, tw_bank *bank, unsigned space)
{
    return holds_space(bank, space) && frees_space(move, bank, space) &&
           !is_pinned(move, bank, space);
}

static bool must_go(const tw_move *move, tw_bank *bank)
{
    for (unsigned space = 0; space < SPACE_COUNT; space++)
        if (repacks(move, bank, space))
            return true;
    return count_chosen(move, bank) > 0;
}

static talweg_status add_origin(tw_move *move, tw_bank *bank)
{
    origin *from = &move->origins[move->origin_count++];
    *from = (origin){bank, .capacity = bank->capacity[SPACE_STATE]};
    for (size_t i = 0; i < bank->tensor_count; i++) {
        tw_moved_tensor *moved = moved_at(move, bank, i);
        if (!moved->chosen)
            moved->was = *bank->tensors[i];
        moved->origin = from;
    }
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (holds(bank, role))
            TW_TRY(tw_buffer_share(&from->roles[role], tw_bank_buffer(bank, role)));
    from->progress = malloc(bank->tensor_count * sizeof *from->progress);
    return from->progress ? tw_read_progress(bank, 0, bank->tensor_count, from->progress)
                          : TW_OUT_OF_MEMORY();
}

/* Tensors that leave a bank one at a time, for the same formats, end up in one bank again. */
static bool is_sibling(const tw_move *move, tw_bank *bank)
{
    const talweg_tensor *tensor = move->converted;
    if (!tensor || bank == tensor->bank)
        return false;
    for (unsigned role = 0; role < ROLE_COUNT; role++) {
        const unsigned space = SPACE_OF(role);
        if (bank->space_ids[space] != tensor->bank->space_ids[space] ||
            bank->tensors[0]->layout.formats[role] != tensor->layout.formats[role] ||
            (tw_has_role(tensor, role) && !is_converted(move, tensor, role) &&
             tw_bank_buffer(bank, role)->handle != tw_bank_buffer(tensor->bank, role)->handle))
            return false;
    }
    return true;
}

static talweg_status inherit(const tw_move *move, tw_bank *bank, origin *from, unsigned space)
{
    tw_bank_inherit(bank, from->bank, space);
    const uint32_t roles = tw_bank_roles(bank) & roles_in(space);
    for (unsigned role = 0; role < ROLE_COUNT; role++)
        if (roles & ROLE_BIT(role) && from->roles[role].handle &&
            (from->bank == move->sibling || !is_converted(move, bank->tensors[0], role)))
            TW_TRY(tw_buffer_share(tw_bank_buffer(bank, role), &from->roles[role]));
    return TALWEG_OK;
}

/* Plans for the chosen tensors of one bank, or for its others. Resized ones inherit nothing, and
 * may come from several banks: for them `from` is NULL. `list` has room for all tensors. */
static talweg_status plan_party(tw_move *move, origin *from, bool chosen, talweg_tensor **list)
{
    size_t count = 0;
    for (size_t id = 0; id < move->model.tensor_count; id++) {
        const tw_moved_tensor *each = &move->moved_tensors[id];
        if ((each->chosen == chosen && (!from || each->origin == from)) ||
            (each->chosen && from && from->bank == move->sibling))
            list[count++] = move->model.tensors[id];
    }
    tw_updater **party = tw_end_of(&move->updaters);
    TW_TRY(tw_plan_updaters(party, move->model, list, count));
    if (*party && from && !chosen && move->kind != MOVE_ALL)
        tw_bank_reserve(&(*party)->bank, from->bank->spare_rows, from->bank->spare);
    for (unsigned space = 0; from && space < SPACE_COUNT; space++)
        if (move->converted ||
            (holds_space(from->bank, space) && !repacks(move, from->bank, space)))
            for (tw_updater *updater = *party; updater; updater = updater->next)
                TW_TRY(inherit(move, &updater->bank, from, space));
    return TALWEG_OK;
}

static talweg_status plan(tw_move *move, talweg_tensor **list)
{
    for (tw_updater *updater = move->model.step->updaters; updater; updater = updater->next) {
        if (!move->sibling && is_sibling(move, &updater->bank))
            move->sibling = &updater->bank;
        if (must_go(move, &updater->bank) || move->sibling == &updater->bank)
            TW_TRY(add_origin(move, &updater->bank));
    }
    for (origin *from = move->origins; from < move->origins + move->origin_count; from++) {
        TW_TRY(plan_party(move, from, false, list));
        if (move->kind == MOVE_ROLES || (move->converted && !move->sibling))
            TW_TRY(plan_party(move, from, true, list));
    }
    return move->kind == MOVE_ROWS ? plan_party(move, NULL, true, list) : TALWEG_OK;
}

static void find_progress(tw_progress *out, const tw_move *move, const talweg_tensor *tensor)
{
    const tw_moved_tensor *moved = &move->moved_tensors[tensor->id];
    *out = moved->origin->progress[moved->was.index];
    const uint32_t lost = moved->was.layout.roles & ~tensor->layout.roles;
    out->initialised &= ~(uint64_t)lost;
    if (lost)
        out->lead_rate = 0;
    if (lost & ROLE_BIT(ROLE_AVERAGE))
        out->idle_steps = out->average_lag = 0;
    if (moved->was.layout.stateless)
        tw_initialise_scalars(out, &move->model.groups[tensor->group]);
}

static talweg_status carry_progress(const tw_move *move, const tw_bank *bank)
{
    tw_progress *progress = malloc(bank->tensor_count * sizeof *progress);
    if (!progress)
        return TW_OUT_OF_MEMORY();
    for (size_t i = 0; i < bank->tensor_count; i++)
        find_progress(&progress[i], move, bank->tensors[i]);
    const talweg_status status = tw_write_progress(bank, 0, bank->tensor_count, progress);
    free(progress);
    return status;
}

/* The roles that no tensor of the bank has had. */
static uint32_t gained_roles(const tw_move *move, const tw_bank *bank)
{
    uint32_t roles = tw_bank_roles(bank);
    for (size_t i = 0; i < bank->tensor_count; i++)
        roles &= ~moved_at(move, bank, i)->was.layout.roles;
    return roles;
}

/* All of a new updater but the roles that have to cross. */
static talweg_status build(const tw_move *move, tw_updater *updater)
{
    tw_bank *bank = &updater->bank;
    const uint32_t gained = gained_roles(move, bank);
    for (size_t i = 0; i < bank->tensor_count; i++)
        bank->tensors[i]->scratch_size = 0;
    TW_TRY(tw_updater_allocate(updater));
    TW_TRY(tw_step_compile(move->model.step, updater));
    TW_TRY(carry_progress(move, bank));
    TW_TRY(tw_bank_provide(bank, gained ? tw_bank_roles(bank) : 0));
    for (size_t i = 0; i < bank->tensor_count; i++) {
        talweg_tensor *tensor = bank->tensors[i];
        TW_TRY(tw_initialise_roles(tensor, &move->model.groups[tensor->group],
                                   gained & tensor->layout.roles));
        TW_TRY(tw_make_room_for_entries(tensor, tensor->entries));
    }
    return TALWEG_OK;
}

/* Whether the bank needs a new buffer for the role, filled from its tensors' old ones. */
static bool crosses(const tw_bank *bank, unsigned role)
{
    return !(bank->inherited >> SPACE_OF(role) & 1) &&
           tw_bank_roles(bank) & ~bank->tensors[0]->layout.bound & ROLE_BIT(role);
}

static uint64_t bytes_to_come(tw_bank *bank, unsigned role)
{
    if (!(tw_bank_roles(bank) & ROLE_BIT(role)))
        return 0;
    const uint64_t own = role < BINDABLE_ROLES ? bank->own[role].bytes : 0;
    return tw_bank_role_bytes(bank, role) - bank->roles[role].bytes - own;
}

/* What an origin gives back once the role has crossed, if no bank but its own has the buffer. */
static uint64_t bytes_to_go(const origin *from, unsigned role)
{
    const tw_buffer *buffer = &from->roles[role];
    return buffer->owners && *buffer->owners == 2 ? buffer->bytes : 0;
}

static bool is_origin(const tw_move *move, const tw_bank *bank)
{
    return moved_at(move, bank, 0)->origin != NULL;
}

/* The most memory that the crossing adds at any time. The scratch is replaced first. */
static uint64_t peak_growth(const tw_move *move)
{
    uint64_t peak = tw_scratch_bytes(move->updaters, NULL), returned = 0;
    uint64_t taken = tw_scratch_growth(move->model.step, move->updaters);
    for (unsigned role = 0; role < ROLE_COUNT; role++) {
        for (tw_updater *updater = move->updaters; updater; updater = updater->next)
            taken += bytes_to_come(&updater->bank, role);
        peak = tw_max(peak, taken - tw_min(taken, returned));
        for (size_t i = 0; i < move->origin_count; i++)
            returned += bytes_to_go(&move->origins[i], role);
    }
    return peak;
}

static talweg_status prepare(tw_move *move)
{
    tw_step *step = move->model.step;
    TW_TRY(tw_check_model_fits(step->device, peak_growth(move)));
    size_t tiles = tw_count_tiles(move->updaters);
    for (const tw_updater *updater = step->updaters; updater; updater = updater->next)
        tiles += is_origin(move, &updater->bank) ? 0 : updater->bank.tile_count;
    TW_TRY(tw_buffer_enlarge(&step->partials, step->device, tiles * sizeof(cl_float4)));
    for (tw_updater *updater = move->updaters; updater; updater = updater->next)
        TW_TRY(build(move, updater));
    if (move->kind == MOVE_ROWS)
        TW_TRY(tw_compile_gather(step->device));
    return tw_try_room(step->device, peak_growth(move));
}

static void replace_updaters(tw_move *move)
{
    tw_updater **link = &move->model.step->updaters;
    while (*link) {
        tw_updater *updater = *link;
        if (is_origin(move, &updater->bank)) {
            *link = updater->next;
            updater->next = NULL;
            tw_updater_destroy(updater);
        } else {
            link = &updater->next;
        }
    }
    *link = move->updaters;
}

talweg_status tw_move_begin(tw_move *move)
{
    TW_TRY(tw_step_total_norms(move->model.step));
    talweg_tensor **list = malloc((move->model.tensor_count + 1) * sizeof(talweg_tensor *));
    const talweg_status status = list ? plan(move, list) : TW_OUT_OF_MEMORY();
    free(list);
    TW_TRY(status);
    TW_TRY(prepare(move));
    replace_updaters(move);
    for (size_t id = 0; id < move->model.tensor_count; id++)
        for (unsigned role = 0; role < BINDABLE_ROLES; role++)
            if (is_resized(move, &move->moved_tensors[id]))
                tw_binding_release(&move->moved_tensors[id].was.bindings[role]);
    move->begun = true;
    return TALWEG_OK;
}

/* The caller may yet set new rows in place, so their averages start as NaN, which stands for
 * whatever the weights are at the next step. */
static float fresh_value(const tw_layout *layout, const tw_group *group, unsigned role)
{
    if (layout->copies & ROLE_BIT(role))
        return layout->relative & ROLE_BIT(role) ? 0 : NAN;
    return tw_initial_value(group, role);
}

static talweg_status carry_role(const tw_move *move, const talweg_tensor *tensor, unsigned role)
{
    const tw_moved_tensor *moved = &move->moved_tensors[tensor->id];
    cl_mem staged = role <= ROLE_MASTER ? moved->staged[role].handle : NULL;
    const tw_place whole = {staged, role == ROLE_MASTER ? tensor->layout.span.begin : 0};
    if (is_converted(move, tensor, role))
        return staged ? tw_copy_from(tensor, role, whole) : tw_clear_role(tensor, role);
    if (!(moved->was.layout.roles & tensor->layout.roles & ROLE_BIT(role)))
        return TALWEG_OK;
    const tw_place old = {moved->origin->roles[role].handle, moved->was.offsets[SPACE_OF(role)],
                          moved->origin->capacity};
    if (!is_resized(move, moved))
        return tw_copy_from(tensor, role, old);
    const tw_selection selection = {
        .rows = move->rows.handle,
        .old_rows = tw_row_count(&moved->was),
        .new_values = staged,
        .fresh = fresh_value(&tensor->layout, &move->model.groups[tensor->group], role),
    };
    return tw_gather_rows(tensor, role, old, selection);
}

static talweg_status cross(tw_move *move, unsigned role)
{
    talweg_device *device = move->model.step->device;
    bool copied = false;
    for (tw_updater *updater = move->updaters; updater; updater = updater->next) {
        tw_bank *bank = &updater->bank;
        TW_TRY(tw_bank_provide(bank, tw_bank_roles(bank) & ROLE_BIT(role)));
        const bool all = crosses(bank, role);
        for (size_t i = 0; i < bank->tensor_count; i++)
            if (all || is_converted(move, bank->tensors[i], role)) {
                copied = true;
                TW_TRY(carry_role(move, bank->tensors[i], role));
            }
    }
    /* A driver frees a buffer only when the commands that use it have run. */
    if (copied)
        TW_TRY(tw_finish(device));
    for (size_t i = 0; i < move->origin_count; i++)
        tw_buffer_release(device, &move->origins[i].roles[role]);
    return TALWEG_OK;
}

talweg_status tw_move_finish(tw_move *move, const tw_group *groups)
{
    move->model.groups = groups;
    TW_TRY(tw_fit_scratch(move->model.step, NULL));
    for (; move->next_role < ROLE_COUNT; move->next_role++)
        TW_TRY(cross(move, move->next_role));
    return TALWEG_OK;
}

void tw_move_destroy(tw_move *move)
{
    if (!move)
        return;
    talweg_device *device = move->model.step->device;
    if (!move->begun)
        tw_updater_destroy(move->updaters);
    for (size_t id = 0; move->moved_tensors && id < move->model.tensor_count; id++) {
        tw_moved_tensor *moved = &move->moved_tensors[id];
        if (!move->begun && moved->was.bank)
            *move->model.tensors[id] = moved->was;
        for (size_t role = 0; role < TW_COUNT(moved->staged); role++)
            tw_buffer_release(device, &moved->staged[role]);
    }
    for (size_t i = 0; i < move->origin_count; i++) {
        for (unsigned role = 0; role < ROLE_COUNT; role++)
            tw_buffer_release(device, &move->origins[i].roles[role]);
        free(move->origins[i].progress);
    }
    tw_buffer_release(device, &move->rows);
    free(move->origins);
    free(move->moved_tensors);
    free(move);
}
