/* What drivers that take a bank a window at a time have in common. */
#include "drivers/driver.h"

bool tw_find_window(tw_position *out, const tw_bank *bank, tw_span tiles, tw_window last)
{
    size_t index = last.tensors.begin + last.tensors.count;
    if (last.elements.count > 0) {
        const tw_tensor_row *row = &bank->rows[index - 1];
        *out = (tw_position){index - 1,
                             last.elements.begin + last.elements.count - row->offsets[SPACE_STATE]};
        if (out->done < row->count)
            return true;
    }
    while (index < bank->tensor_count && bank->rows[index].first_tile < tiles.begin)
        index++;
    *out = (tw_position){index, 0};
    return index < bank->tensor_count && bank->rows[index].first_tile < tiles.begin + tiles.count;
}

tw_window tw_window_between(const tw_bank *bank, tw_position begin, tw_position end)
{
    const tw_tensor_row *first = &bank->rows[begin.index], *last = &bank->rows[end.index];
    const size_t tile = tw_tile_size(bank->profile);
    const size_t first_tile = first->first_tile + begin.done / tile;
    const size_t end_tile = last->first_tile + tw_max(tw_divide_up(end.done, tile), 1);
    const size_t first_element = first->offsets[SPACE_STATE] + begin.done;
    return (tw_window){{first_tile, end_tile - first_tile},
                       {first_element, last->offsets[SPACE_STATE] + end.done - first_element},
                       {begin.index, end.index + 1 - begin.index}};
}
